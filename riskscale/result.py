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
class Provenance:
    """What was audited. The fingerprint and the settings decide whether a rerun is the same audit."""

    input: str
    kind: str
    fingerprint: str
    settings: dict[str, Any]
    version: str
    finished: str


@dataclass(frozen=True)
class Forecasts:
    """Answers to questions about gallery sizes."""

    predictions: tuple[Prediction, ...]
    open_set: tuple[OpenSetRates, ...]
    operating_points: tuple[OperatingPoint, ...]
    capacities: tuple[Capacity, ...]
    backtests: tuple[Backtest, ...]
    warnings: tuple[Notice, ...]

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"


@dataclass(frozen=True)
class Result(Forecasts):
    counts: Counts
    measured: Measured
    fits: Fits
    provenance: Provenance
    format_version: int = FORMAT_VERSION
