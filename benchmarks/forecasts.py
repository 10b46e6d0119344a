"""How accurate the forecasts are, and how honest their intervals, on simulated populations."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from benchmarks import populations
from benchmarks.harness import print_table
from riskscale.analysis.base import Analysis
from riskscale.analysis.intervals import Estimate
from riskscale.analysis.probes import ProbeSet
from riskscale.inputs.dataset import open_dataset
from riskscale.models import MODELS
from riskscale.runtime.cluster import connect
from riskscale.scan.graph import scan
from riskscale.scan.index import build_index
from riskscale.scan.plan import scan_settings
from riskscale.storage.location import Location

POPULATION_SEED = 11
NAMES = [name for name in MODELS if name not in ("exact", "grother-phillips")]


@dataclass(frozen=True)
class Outcome:
    source: str
    growth: int
    truth: float
    rates: dict[str, float | None]
    recommended: Estimate


def analyse(mated: np.ndarray, scores: np.ndarray, owners: np.ndarray | None = None) -> Analysis:
    """The real scan and reduction, without the files."""
    variables = {"scores": (("probe", "gallery"), scores), "mated_scores": ("probe", mated)}
    data = open_dataset(xr.Dataset(variables | ({} if owners is None else {"probe_subject": ("probe", owners)})))
    with connect() as client, tempfile.TemporaryDirectory() as scratch:
        settings = scan_settings(data, None, True, (), 0)
        return Analysis(ProbeSet.of(scan(client, data, build_index(data), settings, Location.of(scratch))))


def outcome(analysis: Analysis, source: str, growth: int, size: int, truth: float) -> Outcome:
    estimator = analysis.estimator
    rates = {name: estimator.rate(name, size, 1) for name in NAMES}
    return Outcome(source, growth, truth, rates, estimator.estimate("recommended", size, 1))


def simulated(cases: Iterable[populations.Case], growths: list[int]) -> Iterator[Outcome]:
    for case in cases:
        analysis = analyse(case.mated, case.scores)
        for growth in growths:
            size = growth * case.scores.shape[1] + 1
            yield outcome(analysis, case.kind, growth, size, case.truth(size))


def rmse(errors: Iterable[float]) -> float:
    return 100 * float(np.sqrt(np.mean(np.square(list(errors)))))


def accuracy(groups: dict[str, list[Outcome]]) -> None:
    rows = [
        [f"`{name}`"]
        + [
            f"{rmse(o.rates[name] - o.truth for o in some if o.rates[name] is not None):.2f}"
            for some in groups.values()
        ]
        for name in NAMES
    ]
    print_table(["Rank-1 RMSE, in points", *groups], rows)
    covered = [np.mean([o.recommended.low <= o.truth <= o.recommended.high for o in some]) for some in groups.values()]
    widths = [np.mean([o.recommended.high - o.recommended.low for o in some]) for some in groups.values()]
    rows = [
        ["Coverage", *(f"{c:.0%}" for c in covered)],
        ["Mean width, in points", *(f"{100 * w:.1f}" for w in widths)],
    ]
    print_table(["95% intervals", *groups], rows)


def strong_matchers() -> None:
    outcomes = list(simulated(populations.strong(150, POPULATION_SEED), [100]))
    ratios = np.array([(1 - o.recommended.rate) / max(1 - o.truth, 1e-12) for o in outcomes])
    covered = np.mean([o.recommended.low <= o.truth <= o.recommended.high for o in outcomes])
    row = [str(len(ratios)), f"{np.mean((ratios >= 0.5) & (ratios <= 2)):.0%}", f"{covered:.0%}"]
    print_table(["Strong matchers", "Miss rate at 100× within a factor of 2", "Coverage"], [row])


def main() -> None:
    logging.disable(logging.WARNING)
    with connect() as client, client.as_current():
        known = list(simulated(populations.ordinary(216, POPULATION_SEED), [10, 100, 1000]))
        groups = {f"Simulated {growth}×": [o for o in known if o.growth == growth] for growth in (10, 100, 1000)}
        accuracy(groups)
        strong_matchers()


if __name__ == "__main__":
    main()
