"""Rates as deployed: through the user's own index, which loses mates that an exact search finds.

Up to the measured size, the lists say where each mate is. The loss grows with the gallery, by a law that could not be
found, so a forecast allows only for today's, and is the best case.
"""

from dataclasses import dataclass, field

from riskscale.analysis.estimator import Estimator
from riskscale.analysis.intervals import UNKNOWN, Estimate
from riskscale.errors import Notice


@dataclass(frozen=True)
class DeployedEstimator(Estimator):
    """Beyond the measured size, a rate is the exact search's, times the share of its hits that the index keeps."""

    exact: Estimator = field(kw_only=True)
    list_length: int = field(kw_only=True)  # Nobody is found beyond that rank.

    def rate(self, name: str, size: int, rank: int) -> float | None:
        rank = min(rank, self.list_length)
        if size <= self._measured_size:
            return super().rate(name, size, rank)
        exact_rate = self.exact.rate(name, size, rank)
        return None if exact_rate is None else exact_rate * self._share_kept(rank)

    def estimate(self, name: str, size: int, rank: int) -> Estimate:
        rank = min(rank, self.list_length)
        if size <= self._measured_size:
            return super().estimate(name, size, rank)
        forecast = self.exact.once(Estimator.estimate, name, size, rank).if_known()
        measured = self.estimate("exact", self._measured_size, rank).if_known()
        if forecast is None or measured is None:
            return UNKNOWN
        kept = self._share_kept(rank)
        rate = forecast.rate * kept
        # No gallery does better than a smaller one.
        low = min(forecast.low * kept, measured.low)
        high = min(forecast.high * kept, measured.high)
        return Estimate(rate, low, max(rate, high))

    def _share_kept(self, rank: int) -> float:
        """At most 1: an index that is lucky, and loses the mate's rivals, cannot be counted on to stay so."""
        deployed_rate = self.rate("exact", self._measured_size, rank) or 0.0
        exact_rate = self.exact.rate("exact", self._measured_size, rank)
        return min(1.0, deployed_rate / exact_rate) if exact_rate else 1.0


def best_case(measured_size: int) -> Notice:
    return Notice(
        "best-case",
        f"Beyond {measured_size:,}, the figures through the index allow only for the mates that it loses today. It "
        "will lose more, so they are the best case, and no gate passes on them. Measure it at that size.",
    )
