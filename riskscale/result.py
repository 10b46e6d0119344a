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


@dataclass(frozen=True)
class Measured:
    cmc: tuple[CmcPoint, ...]
    eer: float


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
