"""A whole audit, and a search for duplicates, with nothing to download."""

from typing import Any

import numpy as np

from riskscale.commands.audit import run_audit
from riskscale.commands.duplicates import find_duplicates
from riskscale.commands.simulate import Population, simulate
from riskscale.options import takes
from riskscale.options.audit import DemoOptions
from riskscale.result import Result
from riskscale.storage.location import Location
from riskscale.storage.stores import read_mark


@takes(DemoOptions)
def demo(options: DemoOptions) -> Result:
    """Simulate 20,000 subjects into ``out/population.zarr``, and audit them into ``out``.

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
    result = run_audit(store.url, options.out, sizes=(1e3, 2e4, 1e5, 1e6, 1e7), by="cluster", **cluster)
    find_duplicates(gallery, (Location.of(options.out) / "duplicates").url, sizes=(5030, 1e5), **cluster)
    return result
