"""How often a safe threshold is safe on real data, and whether the advice to add distractors gives one.

Each set is audited with random tenths and hundredths of its testers. The true FPIR is counted in the whole gallery,
once for the pilot's own searches, and once for those of people whom a pilot of half the size has not seen.
"""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.forecasts import analyse
from benchmarks.harness import print_table
from benchmarks.public import owner_tester
from benchmarks.real import BIOMETRIC, DRAWS, LEAST_TESTERS
from riskscale.analysis.base import Analysis
from riskscale.analysis.gates import gates
from riskscale.analysis.safe import full_point
from riskscale.options.gates import Gates, GreatestFpir
from riskscale.result import OperatingPoint
from riskscale.runtime.cluster import connect

SETS = [*BIOMETRIC, "omniglot", "places", "verses", "glyphs"]
GROWTHS = (10, 100)
TARGETS = (0.3, 0.1, 0.01)
MOST_PROBES = 10_000  # At 100 times, an FPIR of 0.1 takes 3,700.
SEED = 11
OWN = "its own searches"
UNSEEN = "other people's"


def pilot(mated: np.ndarray, scores: np.ndarray, owners: np.ndarray, columns: np.ndarray) -> Analysis:
    """The last column stands in for a probe's own subject, wherever that is among the others."""
    some = scores[:, columns]
    return analyse(mated, np.where(np.isnan(some), some[:, -1:], some)[:, :-1], owners)


def passes_gate(analysis: Analysis, point: OperatingPoint) -> bool:
    gate = GreatestFpir(fpir=point.target_fpir, size=point.size, threshold=point.safe_threshold)
    [verdict] = gates(Analysis(analysis.probes, gates=Gates(greatest_fpir=(gate,)), whole=analysis))
    return verdict.passed


def outcomes(name: str) -> Iterator[dict[str, object]]:
    mated, scores, owners = owner_tester(name, MOST_PROBES)
    size = scores.shape[1]
    peaks = np.nanmax(scores, axis=1)
    everyone = np.ones(len(mated), bool)
    for growth in (growth for growth in GROWTHS if (size - 1) // growth >= LEAST_TESTERS):
        for draw in range(DRAWS):
            rng = np.random.default_rng([SEED, growth, draw])
            columns = rng.permutation(size)
            testers = (size - 1) // growth
            half = np.isin(owners, rng.permutation(np.unique(owners))[::2])
            for truth_of, seen, judged in ((OWN, everyone, everyone), (UNSEEN, half, ~half)):
                searches = mated[seen], scores if seen.all() else scores[seen], owners[seen]
                analysis = pilot(*searches, columns[: testers + 1])
                for target in TARGETS:
                    point = full_point(analysis.open_set, target, size, 1)
                    row = {"set": name, "growth": growth, "truth of": truth_of, "target": target}
                    if point.safe_threshold is not None:
                        row["safe held"] = np.mean(peaks[judged] >= point.safe_threshold) <= target
                        row["estimate held"] = np.mean(peaks[judged] >= point.threshold) <= target
                        row["gate passed"] = passes_gate(analysis, point)
                    elif point.shortfall.more_distractors and truth_of == OWN and draw < 2:  # Each is a larger scan.
                        larger = pilot(*searches, columns[: testers + 1 + point.shortfall.more_distractors])
                        row["advice worked"] = full_point(larger.open_set, target, size, 1).safe_threshold is not None
                    yield row


def share(outcomes: pd.Series) -> str:
    known = outcomes.dropna().astype(bool)
    return f"{known.mean():.1%} of {len(known)}" if len(known) else "none given"


def main() -> None:
    logging.disable(logging.WARNING)
    with connect() as client, client.as_current():
        found = pd.DataFrame([row for name in SETS for row in outcomes(name)])
    rows = [
        [truth_of, f"{growth}×", str(len(some)), share(some["safe held"]), share(some["estimate held"])]
        for (truth_of, growth), some in found.groupby(["truth of", "growth"])
    ]
    print_table(["True FPIR of", "Growth", "Cases", "Within the target: safe", "The estimated threshold"], rows)
    for column in ("set", "target"):
        rows = [
            [str(key), share(some["safe held"]), share(some["advice worked"])] for key, some in found.groupby(column)
        ]
        print_table([column.title(), "The safe threshold holds", "The advised distractors give one"], rows)
    print_table(["The gate passes", "The advice works"], [[share(found["gate passed"]), share(found["advice worked"])]])


if __name__ == "__main__":
    main()
