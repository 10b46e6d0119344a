"""The choices that a scan depends on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskscale.data.schema import Input
from riskscale.errors import InputError, whole_number

MAX_THRESHOLDS = 32
_METRICS = ("cosine", "euclidean", "dot")


@dataclass(frozen=True)
class ScanSettings:
    metric: str | None  # None for stored scores.
    higher_is_better: bool
    thresholds: tuple[float, ...]  # In the user's units.
    seed: int

    @property
    def sign(self) -> int:
        """Multiplies a user's score into one for which higher is better, and back."""
        return 1 if self.higher_is_better else -1


def scan_settings(
    data: Input, metric: str | None, higher_is_better: bool | None, thresholds: Sequence[float], seed: int
) -> ScanSettings:
    """Check the user's choices against the input, and fill in what the input itself says."""
    if data.kind == "features":
        metric = (metric or "cosine").lower()
        if metric not in _METRICS:
            raise InputError(f"The metric {metric!r} is unknown. Choose one of: {', '.join(_METRICS)}.")
        if higher_is_better == (metric == "euclidean"):
            raise InputError(f"The {metric} metric has the opposite direction. Drop the direction flag for features.")
        higher_is_better = metric != "euclidean"
    elif metric is not None:
        raise InputError("--metric is for features, and this input holds scores. Drop it.")
    elif higher_is_better is None and (higher_is_better := data.stated_direction()) is None:
        raise InputError(
            f"{data.name} does not state its score direction. Pass --higher-is-better for similarities or "
            "--lower-is-better for distances, or set 'higher_is_better' in the input."
        )
    if higher_is_better not in (True, False):
        raise InputError(f"higher_is_better must be True or False, not {higher_is_better!r}.")
    return ScanSettings(metric, bool(higher_is_better), check_thresholds(thresholds), whole_number(seed, "--seed", 0))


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
    """Those of the thresholds at which the scan counts in full."""
    return np.array([level_of(settings.sign * value, score_types) for value in settings.thresholds], np.float64)


def check_thresholds(thresholds: Sequence[float]) -> tuple[float, ...]:
    if len(thresholds) > MAX_THRESHOLDS or not all(map(math.isfinite, thresholds)):
        raise InputError(f"--thresholds takes at most {MAX_THRESHOLDS} finite numbers.")
    return tuple(sorted(set(map(float, thresholds))))
