"""The recommended forecast: a blend of models that err in opposite directions.

``lead`` tends to forecast too many misses, and ``latent`` too few. Where too few misses were seen to fit ``latent``,
``tail`` takes its place.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from riskscale.errors import CannotFitError
from riskscale.models.binomial import Binomial
from riskscale.models.clamps import NEARLY_ZERO
from riskscale.models.extension import Extension
from riskscale.models.latent import latent
from riskscale.models.lead import lead
from riskscale.models.searches import Searches
from riskscale.models.tail import tail

LEAD_WEIGHT = 0.64  # By least squares on real data. benchmarks/real.py fits it again, leaving out each set in turn.
FEW_MISSES = 10  # Up to this many, `latent` cannot be trusted.
ENOUGH_MISSES = 20  # By this many, it has taken over from `tail`.
TAIL_RATIO = 2  # The new misses that `tail` forecasts are held within this factor of `lead`'s.
_OVERLOOKED_MISSES = 0.5  # However clean the scores look, a test can overlook rare failures.

RankOne = Callable[[float], float]  # The rank-1 rate at a size.
_MEMBERS: dict[str, Callable[[Searches], Extension | Binomial]] = {"lead": lead, "tail": tail, "latent": latent}


@dataclass(frozen=True)
class Recommended:
    searches: Searches
    members: dict[str, RankOne]  # Each is scaled to start at the measured rate.
    weights: dict[str, float]

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        weights = _weights_for(searches.misses)
        members = _fitted_members(searches, list(weights))
        if not members and "latent" not in weights:  # It needs no scores, so it is the last resort.
            weights = {"latent": 1.0}
            members = _fitted_members(searches, ["latent"])
        if not members:
            raise CannotFitError("there are too few testers, or too few distinct scores, to extrapolate from")
        return cls(searches, members, weights={name: weights[name] for name in members})

    def rate(self, size: int, rank: int) -> float:
        """``blend × (1 − share of the testers that are new × 0.5 / (probes + 1))``, which never reaches 1."""
        blended_rate = Extension(self.searches, self._blended_rank_one).rate(size, rank)
        new_tester_share = max(0, size - self.searches.size) / (size - 1)
        overlooked_share = new_tester_share * _OVERLOOKED_MISSES / (self.searches.probes + 1)
        return blended_rate * (1 - overlooked_share)

    def member_rates(self, size: float) -> dict[str, float]:
        """The rank-1 rate that each of the blended models forecasts, by its name in ``MODELS``."""
        rates = {name: rate_at(size) for name, rate_at in self.members.items()}
        # An odd scale of scores can mislead the model named "tail", so the one named "lead" bounds it.
        if "lead" in rates and "tail" in rates:
            measured_rate = self.searches.measured_rate
            lost_by_lead = measured_rate - rates["lead"]
            least_rate = measured_rate - lost_by_lead * TAIL_RATIO
            greatest_rate = measured_rate - lost_by_lead / TAIL_RATIO
            rates["tail"] = min(max(rates["tail"], least_rate), greatest_rate)
        return rates

    def _blended_rank_one(self, size: float) -> float:
        weighted_sum = sum(self.weights[name] * rate for name, rate in self.member_rates(size).items())
        return weighted_sum / sum(self.weights.values())


def _weights_for(misses: float) -> dict[str, float]:
    """Half ``lead`` and half ``tail`` with few misses, changing gradually to ``lead`` and ``latent``."""
    changeover = (misses - FEW_MISSES) / (ENOUGH_MISSES - FEW_MISSES)
    changeover = min(1.0, max(0.0, changeover))
    weights = {
        "lead": changeover * LEAD_WEIGHT + (1 - changeover) / 2,
        "tail": (1 - changeover) / 2,
        "latent": changeover * (1 - LEAD_WEIGHT),
    }
    return {name: weight for name, weight in weights.items() if weight != 0}


def _fitted_members(searches: Searches, names: list[str]) -> dict[str, RankOne]:
    """Those of the named models that can be fitted."""
    members = {}
    for name in names:
        with suppress(CannotFitError):
            model = searches.once(_MEMBERS[name])
            members[name] = _from_measured_rate(model, searches)
    return members


def _from_measured_rate(model: Extension | Binomial, searches: Searches) -> RankOne:
    """The model's rank-1 rate, scaled to equal the measured rate at the measured size."""
    scale = searches.measured_rate / max(model.rate(searches.size, 1), NEARLY_ZERO)

    def rank_one(size: float) -> float:
        return scale * model.rate(size, 1)

    return rank_one
