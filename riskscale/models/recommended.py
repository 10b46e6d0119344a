"""The recommended forecast: a blend of five models that err in different ways."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any, Self

from riskscale.errors import CannotFitError
from riskscale.models.extension import Extension
from riskscale.models.latent import latent
from riskscale.models.probit import probit
from riskscale.models.tail import Tail
from riskscale.searches import Evidence, Fit

BY_COUNTS: dict[str, Fit] = {"latent": latent, "probit": probit}
BY_SCORES: dict[str, Fit] = {
    "tail": Tail(),
    "straightened tail": Tail(8, straightened=0.99),
    "straightened Pareto tail": Tail(8, pareto=True, straightened=0.8),
}
# Least squares on simulated populations of nine kinds. benchmarks/forecasts.py fits them again.
WEIGHTS = {"latent": 0.18, "probit": 0.47, "straightened Pareto tail": 0.35}
NEAR = 3  # Up to this growth, the straightened tail alone is more accurate than the blend.
# Up to the first number of misses, counts say too little and the score tail speaks alone. From the second, all vote.
FEW_MISSES, ENOUGH_MISSES = 10, 20
TAIL_CAP = 1.5  # An odd score scale can mislead the tail, so it may foresee only so many times the straightened misses.

Curve = Callable[[Any], float]


def _curves(fits: dict[str, Fit], evidence: Evidence) -> dict[str, Curve]:
    """The rank-1 rate of each model that can be fitted, scaled to start at the measured rate."""
    curves: dict[str, Curve] = {}
    for name, fit in fits.items():
        with suppress(CannotFitError):
            model = evidence.once(fit)
            scale = evidence.rate(evidence.size, 1) / max(model.rate(evidence.size, 1), 1e-300)
            curves[name] = lambda size, model=model, scale=scale: scale * model.rate(size, 1)  # type: ignore[misc]
    return curves


def _blend(opinions: dict[str, float]) -> float:
    """Half the median, which shrugs off a member that has gone wrong, and half a weighted mean, which varies less."""
    middle = median(opinions.values())
    return (middle + sum(weight * opinions.get(name, middle) for name, weight in WEIGHTS.items())) / 2


@dataclass(frozen=True)
class Recommended:
    evidence: Evidence
    members: dict[str, Curve]
    vote: float  # The weight of the blend, as against the score tail alone.

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        vote = min(1.0, max(0.0, (evidence.misses - FEW_MISSES) / (ENOUGH_MISSES - FEW_MISSES)))
        members = _curves(BY_SCORES, evidence)
        if vote or not members:
            members |= _curves(BY_COUNTS, evidence)
        if not members:
            raise CannotFitError("there are too few testers, or too few distinct scores, to extrapolate from")
        return cls(evidence, members, vote if "tail" in members else 1.0)

    def rate(self, size: int, rank: int) -> float:
        # However clean the scores look, the new testers may defeat half a probe more than were tried.
        unseen = max(0, size - self.evidence.size) / (size - 1) * 0.5 / (self.evidence.probes + 1)
        return Extension(self.evidence, self._rank_one).rate(size, rank) * (1 - unseen)

    def opinions(self, size: float) -> dict[str, float]:
        return {name: curve(size) for name, curve in self.members.items()}

    def _rank_one(self, size: float) -> float:
        then = self.opinions(size)
        first = then if size <= NEAR * self.evidence.size else self._near
        blended = first.get("straightened tail", _blend(first)) * _blend(then) / max(_blend(first), 1e-300)
        by_tail = max(then.get("tail", 0), 1 - TAIL_CAP * (1 - then.get("straightened tail", 0)))
        return self.vote * blended + (1 - self.vote) * by_tail

    @cached_property
    def _near(self) -> dict[str, float]:
        return self.opinions(NEAR * self.evidence.size)
