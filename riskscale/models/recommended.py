"""The recommended forecast: a blend of models that err in opposite directions.

``lead`` tends to forecast too many misses, and ``latent`` too few. Where too few misses were seen to fit ``latent``,
``tail`` takes its place.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from riskscale.errors import CannotFitError
from riskscale.models.extension import Extension
from riskscale.models.latent import latent
from riskscale.models.lead import lead
from riskscale.models.searches import Fit, Searches
from riskscale.models.tail import tail

LEAD_WEIGHT = 0.64  # By least squares on real data. benchmarks/real.py fits it again, leaving out each set in turn.
FEW_MISSES, ENOUGH_MISSES = 10, 20  # Between these, `latent` takes over from `tail`.
TAIL_RATIO = 2  # An odd score scale can mislead `tail`, so its new misses are held within this factor of `lead`'s.


@dataclass(frozen=True)
class Recommended:
    searches: Searches
    members: dict[str, Callable[[Any], float]]  # The rank-1 rate of each, scaled to start at the measured rate.
    weights: dict[str, float]

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        enough = min(1.0, max(0.0, (searches.misses - FEW_MISSES) / (ENOUGH_MISSES - FEW_MISSES)))
        fits: dict[str, tuple[Fit, float]] = {
            "lead": (lead, enough * LEAD_WEIGHT + (1 - enough) / 2),
            "tail": (tail, (1 - enough) / 2),
            "latent": (latent, enough * (1 - LEAD_WEIGHT)),
        }
        members: dict[str, Callable[[Any], float]] = {}
        weights = {}
        for name, (fit, weight) in fits.items():
            with suppress(CannotFitError):
                if weight or (name == "latent" and not members):
                    model = searches.once(fit)
                    scale = searches.rate(searches.size, 1) / max(model.rate(searches.size, 1), 1e-300)
                    members[name] = lambda size, model=model, scale=scale: scale * model.rate(size, 1)  # type: ignore[misc]
                    weights[name] = weight or 1.0
        if not members:
            raise CannotFitError("there are too few testers, or too few distinct scores, to extrapolate from")
        return cls(searches, members, weights)

    def rate(self, size: int, rank: int) -> float:
        # However clean the scores look, the new testers may defeat half a probe more than were tried.
        unseen = max(0, size - self.searches.size) / (size - 1) * 0.5 / (self.searches.probes + 1)
        return Extension(self.searches, self._rank_one).rate(size, rank) * (1 - unseen)

    def member_rates(self, size: float) -> dict[str, float]:
        rates = {name: curve(size) for name, curve in self.members.items()}
        if rates.keys() >= {"lead", "tail"}:
            measured = self.searches.rate(self.searches.size, 1)
            lost = measured - rates["lead"]
            rates["tail"] = min(max(rates["tail"], measured - lost * TAIL_RATIO), measured - lost / TAIL_RATIO)
        return rates

    def _rank_one(self, size: float) -> float:
        total = sum(self.weights[name] * rate for name, rate in self.member_rates(size).items())
        return total / sum(self.weights.values())
