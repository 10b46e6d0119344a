"""A whole audit with nothing to download."""

from riskscale.audit.run import run_audit
from riskscale.data.location import Location, PathLike
from riskscale.data.simulate import simulate
from riskscale.data.writer import read_mark
from riskscale.result import Result


def demo(out: PathLike = "riskscale-demo", *, workers: int | None = None, scheduler: str | None = None) -> Result:
    """Simulate 20,000 subjects into ``out/population.zarr``, and audit them into ``out``."""
    store = Location.of(out) / "population.zarr"
    if not (read_mark(store) or {}).get("complete"):
        simulate(store.url, subjects=20_000, probes=4_000, dim=128, workers=workers, scheduler=scheduler)
    return run_audit(
        store.url, out, sizes=(1e3, 2e4, 1e5, 1e6, 1e7), by="cluster", workers=workers, scheduler=scheduler
    )
