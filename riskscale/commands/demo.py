"""A whole audit, and a search for duplicates, with nothing to download."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from riskscale.commands.audit import run_audit
from riskscale.commands.duplicates import find_duplicates
from riskscale.commands.folder import AuditFolder
from riskscale.commands.simulate import Population, simulate
from riskscale.options import takes
from riskscale.options.audit import DemoOptions
from riskscale.result import Result
from riskscale.storage.location import Location
from riskscale.storage.stores import read_mark

log = logging.getLogger("riskscale")
# Among 100,000 people, at most 35% may be missed when 1% of searches for strangers raise a false alarm.
_REQUIREMENTS: dict[str, Any] = {"gates": {"greatest_fnir": {"fnir": 0.35, "fpir": 0.01, "size": 100_000}}}


@takes(DemoOptions)
def demo(options: DemoOptions) -> Result:
    """Simulate 20,000 subjects into ``out/population.zarr``, and audit them into ``out``, with one gate.

    Then search a gallery of 5,000, in which 30 people are enrolled twice, into ``out/duplicates``.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If the folder holds some other audit.

    Examples
    --------
    >>> riskscale.demo("riskscale-demo").rate(1e6)
    """
    store = Location.of(options.out) / "population.zarr"
    cluster: Any = {"workers": options.workers, "scheduler": options.scheduler}
    if not (read_mark(store) or {}).get("complete"):
        simulate(store.url, subjects=20_000, probes=4_000, dim=128, **cluster)
    people = Population(5000, 128, seed=0, noise=0.7)
    gallery = np.concatenate([people.templates(np.arange(5000)), people.probes(np.arange(30))])
    audit = AuditFolder(Location.of(options.out))
    is_of_earlier_release = audit.is_finished and audit.result().decision is None  # Its demo required nothing.
    requirements = {} if is_of_earlier_release else _REQUIREMENTS
    result = run_audit(store.url, options.out, sizes=(1e3, 2e4, 1e5, 1e6, 1e7), by="cluster", **requirements, **cluster)
    with _without_messages():
        find_duplicates(gallery, (audit.location / "duplicates").url, sizes=(5030, 1e5), **cluster)
    return result


@contextmanager
def _without_messages() -> Iterator[None]:
    """They would be taken for the audit's. The search's own page has its warnings."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)
