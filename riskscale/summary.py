"""What a scan leaves, in ``scan.zarr``: counts and best scores for each probe, and a histogram of the non-matches.

Everything after the scan reads this and nothing else. Its size grows with the probes, and not with the gallery.
"""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Self

import msgspec
import numpy as np

from riskscale.direction import Direction
from riskscale.errors import InputError, Notice
from riskscale.models.searches import Histogram
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, open_store


@dataclass(frozen=True)
class ScanSettings:
    """The choices that a scan depends on."""

    metric: str | None  # None for stored scores.
    higher_is_better: bool
    thresholds: tuple[float, ...]  # In the user's units.
    seed: int
    cohort: str | None = None  # The fingerprint of the cohort, if scores are normalised.

    @property
    def direction(self) -> Direction:
        return Direction(self.higher_is_better)

    @property
    def sign(self) -> int:
        """Multiplies a user's score into one for which higher is better, and back."""
        return 1 if self.higher_is_better else -1


def level_of(threshold: float, score_types: tuple[str, ...]) -> float:
    """What scores of these types are compared with, where higher is better.

    A float32 score of 2.8 is a little less than 2.8. It meets a threshold if it does so as it is written, in the
    fewest digits that tell it from its neighbours or in nine.
    """

    def level(name: str) -> float:
        if name not in ("float16", "float32") or abs(threshold) > float(np.finfo(name).max):
            return threshold
        score = np.dtype(name).type(threshold)
        written = float(score), float(np.format_float_scientific(score)), float(f"{float(score):.9g}")
        return float(score) if threshold <= max(written) else threshold

    return min(map(level, score_types), default=threshold)


def levels_of(settings: ScanSettings, score_types: tuple[str, ...]) -> np.ndarray:
    """What scores are compared with, for each threshold at which the scan counts every tester."""
    return np.array([level_of(settings.sign * value, score_types) for value in settings.thresholds], np.float64)


ROLE = "scan"
# For the backtests, the testers are dealt into folds. Fold t holds a hundredth of them, and with fold 10 + t a tenth.
DRAWS = 10

FOLDS = 2 * DRAWS


def _variable(*dims: str, score: bool = False, **default: Any) -> Any:
    return field(metadata={"dims": dims, "score": score}, **default)


@dataclass(frozen=True)
class ScanSummary:
    """Here, higher scores are always better. In ``scan.zarr`` they are in the user's own units.

    A field that is added needs a default, which stands for it in the stores that were written without it.
    """

    settings: ScanSettings
    enrolled: int  # Subjects in the gallery.
    notices: tuple[Notice, ...]

    probe_subject: np.ndarray = _variable("probe")
    probe_id: np.ndarray = _variable("probe")  # The row in the input, if it has no sample ids.
    has_mate: np.ndarray = _variable("probe")
    mated_score: np.ndarray = _variable("probe", score=True)  # NaN if failed or non-mated; -inf if not in its list.
    testers: np.ndarray = _variable("probe")
    missing: np.ndarray = _variable("probe")  # Other enrolled subjects with no score.
    above: np.ndarray = _variable("probe")
    tied: np.ndarray = _variable("probe")
    censored: np.ndarray = _variable("probe")  # Its candidate list ends too soon, so those two are lower bounds.
    accepted: np.ndarray = _variable("probe", "threshold")  # Testers at or above each threshold.
    mean: np.ndarray = _variable("probe", score=True)
    std: np.ndarray = _variable("probe")
    best_score: np.ndarray = _variable("probe", "best", score=True)  # NaN past the last tester.
    best_tester: np.ndarray = _variable("probe", "best")  # Positions in tester_id, or -1.
    tester_id: np.ndarray = _variable("listed_tester")  # Sorted, so that a position can settle a tie.

    edges: np.ndarray = _variable("edge", score=True)
    non_matches: np.ndarray = _variable("bin")

    # The probes that take part in the backtests (the panel), and their counts and best scores within each fold.
    panel_probe: np.ndarray = _variable("panel")
    fold_testers: np.ndarray = _variable("panel", "fold")
    fold_above: np.ndarray = _variable("panel", "fold")
    fold_tied: np.ndarray = _variable("panel", "fold")
    fold_best_score: np.ndarray = _variable("panel", "fold", "fold_best", score=True)
    fold_non_matches: np.ndarray = _variable("fold", "bin")

    score_types: tuple[str, ...] = ()  # Of stored scores.
    left_out: int = 0  # Mated probes that --ignore-same left without a mate. They were not scanned.
    square_norm: np.ndarray | None = _variable(
        "probe", default=None
    )  # For the dot product: a probe's score with itself.
    # Rising scores, and each probe's testers at or above them. They give FPIR where the lists of best testers end.
    ladder: np.ndarray | None = _variable("level", score=True, default=None)
    ladder_counts: np.ndarray | None = _variable("probe", "level", default=None)
    # Only a search for duplicates has these: the likely duplicates among the best testers, and the crowded records.
    set_aside: np.ndarray | None = _variable("probe", "best", default=None)
    crowded: np.ndarray | None = _variable("probe", default=None)

    def level(self, threshold: float) -> float:
        """What these scores are compared with, for a threshold in their direction."""
        return level_of(threshold, self.score_types)

    @property
    def histogram(self) -> Histogram:
        return Histogram(self.edges, self.non_matches)

    def write(self, store: Location) -> None:
        header = {each.name: getattr(self, each.name) for each in fields(self) if not each.metadata}
        writer = StoreWriter(store, ROLE, msgspec.to_builtins(header))
        for variable in (each for each in fields(self) if each.metadata and getattr(self, each.name) is not None):
            values = _turned(getattr(self, variable.name), variable, self.settings)
            writer.put(variable.name, variable.metadata["dims"], values)
        writer.put("threshold", ("threshold",), np.array(self.settings.thresholds, np.float64))
        writer.finish()

    @classmethod
    def read(cls, store: Location) -> Self:
        opened = open_store(store)
        held = [each for each in fields(cls) if each.name in (opened.arrays if each.metadata else opened.attributes)]
        if any(each not in held and each.default is each.default_factory is MISSING for each in fields(cls)):
            raise InputError(f"{store} is not the summary of a scan. Run the audit again with --overwrite.")
        found = {v.name: msgspec.convert(opened.attributes[v.name], v.type) for v in held if not v.metadata}
        found |= {v.name: _turned(opened.arrays[v.name].whole(), v, found["settings"]) for v in held if v.metadata}
        return cls(**found)


Summary = ScanSummary


def read_summary(store: Location) -> Summary:
    return ScanSummary.read(store)


def _turned(values: np.ndarray, variable: Any, settings: ScanSettings) -> np.ndarray:
    return -values if variable.metadata["score"] and not settings.higher_is_better else values
