"""The recommended forecast: a blend of five models that err in different ways.

Two are fitted to the counts of misses, and three to the tail of the non-match scores. A *gaussianised* tail first maps
the scores so that, pooled, they are normal, which removes the effect of a vendor's score scale.
"""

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
from riskscale.searches import Fit, Searches

BY_COUNTS: dict[str, Fit] = {"latent": latent, "probit": probit}
BY_SCORES: dict[str, Fit] = {
    "tail": Tail(),
    "gaussianised tail": Tail(8, gaussianised=0.99),
    "gaussianised Pareto tail": Tail(8, pareto=True, gaussianised=0.8),
}
# Least squares on simulated populations of nine kinds. benchmarks/forecasts.py fits them again.
WEIGHTS = {"latent": 0.18, "probit": 0.47, "gaussianised Pareto tail": 0.35}
NEAR = 3  # Up to this growth, the gaussianised tail alone is more accurate than the blend.
# Up to the first number of misses, the counts say too little, and only the score tail is used. From the second,
# only the blend is.
FEW_MISSES, ENOUGH_MISSES = 10, 20
# An odd score scale can mislead the tail, so it may forecast at most this many times the misses of
# the gaussianised tail.
TAIL_CAP = 1.5

Curve = Callable[[Any], float]


def _curves(fits: dict[str, Fit], searches: Searches) -> dict[str, Curve]:
    """The rank-1 rate of each model that can be fitted, scaled to start at the measured rate."""
    curves: dict[str, Curve] = {}
    for name, fit in fits.items():
        with suppress(CannotFitError):
            model = searches.once(fit)
            scale = searches.rate(searches.size, 1) / max(model.rate(searches.size, 1), 1e-300)
            curves[name] = lambda size, model=model, scale=scale: scale * model.rate(size, 1)  # type: ignore[misc]
    return curves


def _blend(member_rates: dict[str, float]) -> float:
    """Half the median, which ignores a member that has gone wrong, and half a weighted mean, which varies less."""
    middle = median(member_rates.values())
    return (middle + sum(weight * member_rates.get(name, middle) for name, weight in WEIGHTS.items())) / 2


@dataclass(frozen=True)
class Recommended:
    searches: Searches
    members: dict[str, Curve]
    blend_weight: float  # The weight of the blend, as against the score tail alone.

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        blend_weight = min(1.0, max(0.0, (searches.misses - FEW_MISSES) / (ENOUGH_MISSES - FEW_MISSES)))
        members = _curves(BY_SCORES, searches)
        if blend_weight or not members:
            members |= _curves(BY_COUNTS, searches)
        if not members:
            raise CannotFitError("there are too few testers, or too few distinct scores, to extrapolate from")
        return cls(searches, members, blend_weight if "tail" in members else 1.0)

    def rate(self, size: int, rank: int) -> float:
        # However clean the scores look, the new testers may defeat half a probe more than were tried.
        unseen = max(0, size - self.searches.size) / (size - 1) * 0.5 / (self.searches.probes + 1)
        return Extension(self.searches, self._rank_one).rate(size, rank) * (1 - unseen)

    def member_rates(self, size: float) -> dict[str, float]:
        return {name: curve(size) for name, curve in self.members.items()}

    def _rank_one(self, size: float) -> float:
        then = self.member_rates(size)
        first = then if size <= NEAR * self.searches.size else self._near
        blended = first.get("gaussianised tail", _blend(first)) * _blend(then) / max(_blend(first), 1e-300)
        by_tail = max(then.get("tail", 0), 1 - TAIL_CAP * (1 - then.get("gaussianised tail", 0)))
        return self.blend_weight * blended + (1 - self.blend_weight) * by_tail

    @cached_property
    def _near(self) -> dict[str, float]:
        return self.member_rates(NEAR * self.searches.size)
