"""How large the gallery may grow before a rate falls below a target."""

from bisect import bisect_left
from collections.abc import Callable

from riskscale.analysis.estimator import Estimator
from riskscale.audit.questions import MAX_SIZE
from riskscale.result import Capacity

# Every size of three significant digits.
_SIZES = [*range(2, 100), *(digits * 10**power for power in range(10) for digits in range(100, 1000)), MAX_SIZE]


def capacity(estimator: Estimator, target: float, rank: int) -> Capacity | None:
    """None if the answer lies among the sizes whose rates are not known."""
    measured = estimator.trials.evidence.size
    sizes = sorted({*_SIZES, measured})
    if estimator.trials.evidence.censored:
        sizes = sizes[
            bisect_left(sizes, True, key=lambda n: n > rank and not estimator.doubt("recommended", n, rank)) :
        ]
        if not sizes or (estimator.estimate("recommended", sizes[0], rank).low or 0) < target:
            return None
    if estimator.rate("recommended", MAX_SIZE, rank) is None:
        sizes = sizes[: sizes.index(measured) + 1]
        if (estimator.rate("recommended", measured, rank) or 0) >= target:
            return None

    def largest(rate_at: Callable[[int], float | None]) -> int | None:
        passing = bisect_left(sizes, True, key=lambda size: (rate_at(size) or 0) < target - 1e-12)
        return sizes[passing - 1] if passing else None

    return Capacity(
        target,
        rank,
        largest(lambda size: estimator.rate("recommended", size, rank)),
        largest(lambda size: estimator.estimate("recommended", size, rank).low),
    )
