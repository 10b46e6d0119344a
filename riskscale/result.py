"""The result of an audit, field for field as in ``result.json``. Rates are fractions."""

from dataclasses import dataclass
from typing import Any

import msgspec

from riskscale.errors import Notice

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Counts:
    probes: int
    mated_probes: int
    non_mated_probes: int
    failed_probes: int  # Mated probes that count as misses.
    left_out_probes: int  # Mated probes with too few testers to count at all.
    owners: int
    gallery_size: int
    comparisons: int


@dataclass(frozen=True)
class CmcPoint:
    rank: int
    rate: float
    best: float
    worst: float
    low: float
    high: float


@dataclass(frozen=True)
class Measured:
    cmc: tuple[CmcPoint, ...]
    eer: float | None  # None for candidate lists.


@dataclass(frozen=True)
class WeibullFit:
    shape: float
    scale: float
    log_scale: float
    r2: float


@dataclass(frozen=True)
class BetaFit:
    alpha: float
    beta: float
    r2: float


@dataclass(frozen=True)
class Fits:
    weibull: WeibullFit | None
    beta: BetaFit | None


@dataclass(frozen=True)
class Prediction:
    model: str
    size: int
    rank: int
    rate: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class OpenSetRates:
    model: str
    size: int
    rank: int
    threshold: float
    fpir_non_mated: float | None  # On the truly non-mated probes alone.
    fpir: float | None  # None, with bounds, where the scan's counts do not fix it.
    fpir_low: float | None
    fpir_high: float | None
    fnir: float | None
    fnir_low: float | None
    fnir_high: float | None


@dataclass(frozen=True)
class OperatingPoint:
    """The most lenient threshold that keeps FPIR within a target, if there is one, and the rates at it."""

    target_fpir: float
    size: int
    rank: int
    threshold: float | None
    rates: OpenSetRates | None


@dataclass(frozen=True)
class Capacity:
    """The largest gallery that meets a target, to three digits. None if even a gallery of two does not."""

    target_rate: float
    rank: int
    size: int | None  # By the recommended rate.
    safe_size: int | None  # By the low end of its interval.


@dataclass(frozen=True)
class Backtest:
    """How a model that was given only some testers forecast the measured rank-1 rate."""

    model: str
    testers: int
    size: int
    draws: int  # In which the model could be fitted.
    rate: float
    bias: float | None  # The mean of forecast minus measured.
    rmse: float | None


@dataclass(frozen=True)
class Group:
    name: str
    owners: int
    mated_probes: int
    too_small: bool  # To be judged. It takes no part in the disparities.
    predictions: tuple[Prediction, ...]
    open_set: tuple[OpenSetRates, ...]


@dataclass(frozen=True)
class Disparity:
    """The worst group's error rate, divided by the overall one. ``high`` is the most that any group's might be."""

    figure: str  # "miss" (at rank 1), "fpir" or "fnir".
    size: int
    group: str
    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Cohorts:
    attribute: str
    size: int  # The measured one.
    threshold: float | None  # Shared by every group.
    groups: tuple[Group, ...]
    disparities: tuple[Disparity, ...]


@dataclass(frozen=True)
class OwnerAtRisk:
    owner: str
    probes: int
    risk: float | None
    rank1_rate: float | None
    confusers: tuple[str, ...]


@dataclass(frozen=True)
class Confuser:
    tester: str
    owners: int  # That have it among their three nearest.


@dataclass(frozen=True)
class Duplicate:
    """A tester that scores as the owner's own templates do, and far above the other testers."""

    owner: str
    tester: str
    probes: int  # In which it did so.
    score: float
    mated_score: float


@dataclass(frozen=True)
class AtRisk:
    """The heads of the lists. ``owners.csv`` has every owner."""

    owners: tuple[OwnerAtRisk, ...]
    confusers: tuple[Confuser, ...]
    suspected_duplicates: tuple[Duplicate, ...]
    suspected_duplicate_count: int


@dataclass(frozen=True)
class Curve:
    x: tuple[float, ...] = ()
    y: tuple[float, ...] = ()


@dataclass(frozen=True)
class Curves:
    """What the figures show. A curve is empty where the input cannot give it."""

    scaling: tuple[Prediction, ...]
    risk: Curve  # The share of probes at or below each risk.
    mated_scores: Curve  # The share in each bin, by its middle.
    non_match_scores: Curve
    det: Curve  # FNMR against FMR.
    open_set: Curve  # FNIR against FPIR, at the measured size.


@dataclass(frozen=True)
class Verdict:
    gate: str
    passed: bool
    limit: float
    value: float | None  # The cautious end of the interval.
    message: str


@dataclass(frozen=True)
class Provenance:
    """What was audited. The fingerprint and the settings decide whether a rerun is the same audit."""

    input: str
    kind: str
    fingerprint: str
    settings: dict[str, Any]
    version: str
    finished: str


class Document:
    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"


@dataclass(frozen=True)
class Forecasts(Document):
    """Answers to questions about gallery sizes."""

    predictions: tuple[Prediction, ...]
    open_set: tuple[OpenSetRates, ...]
    operating_points: tuple[OperatingPoint, ...]
    capacities: tuple[Capacity, ...]
    backtests: tuple[Backtest, ...]
    warnings: tuple[Notice, ...]


@dataclass(frozen=True)
class Result(Forecasts):
    counts: Counts
    measured: Measured
    fits: Fits
    cohorts: tuple[Cohorts, ...]
    at_risk: AtRisk
    gates: tuple[Verdict, ...]
    provenance: Provenance
    curves: Curves
    format_version: int = FORMAT_VERSION

    @property
    def passed(self) -> bool:
        """Whether every gate was passed."""
        return all(verdict.passed for verdict in self.gates)


@dataclass(frozen=True)
class Difference:
    """The new rate minus the old one, at one size."""

    size: int
    rank: int
    measured: bool  # By both audits. Otherwise it rests on forecasts, and owners are not paired.
    old: float
    new: float
    difference: float
    low: float
    high: float
    verdict: str  # "worse", "better" or "no significant change".


@dataclass(frozen=True)
class Crossing:
    size: int
    better_beyond: str  # "old" or "new".
    measured: bool


@dataclass(frozen=True)
class Comparison(Document):
    differences: tuple[Difference, ...]
    shared_owners: int
    crossings: tuple[Crossing, ...]  # Of the rank-1 curves.
    old_size: int  # As measured.
    new_size: int
    old_curve: tuple[Prediction, ...]
    new_curve: tuple[Prediction, ...]


@dataclass(frozen=True)
class Entry:
    name: str
    finished: str
    gallery_size: int
    owners: int
    passed: bool
    rate: float | None  # At rank 1 and the history's size.
    low: float | None
    high: float | None
    change: Difference | None  # Since the entry before.


@dataclass(frozen=True)
class History(Document):
    size: int
    audits: tuple[Entry, ...]
