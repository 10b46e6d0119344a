"""How large may the gallery grow before a rate falls below a target, or FNIR rises above one?"""

from bisect import bisect_left
from collections.abc import Callable
from itertools import product

from riskscale.analysis.base import Analysis, without_mates
from riskscale.analysis.estimator import Estimator
from riskscale.analysis.thresholds import OpenSet
from riskscale.options.gates import MAX_SIZE
from riskscale.result import Capacity, OpenSetCapacity

# Every size of three significant digits.
_SIZES = [*range(2, 100), *(digits * 10**power for power in range(10) for digits in range(100, 1000)), MAX_SIZE]


@without_mates(())
def capacities(analysis: Analysis) -> tuple[Capacity, ...]:
    cases = product(analysis.asked.ranks, analysis.asked.target_rates)
    return tuple(found for rank, target in cases if (found := _capacity(analysis.estimator, target, rank)))


def _capacity(estimator: Estimator, target: float, rank: int) -> Capacity | None:
    """None if the answer lies among the sizes whose rates are not known."""
    measured = estimator.trials.searches.size
    sizes = sorted({*_SIZES, measured})
    if estimator.trials.searches.censored:
        sizes = sizes[
            bisect_left(sizes, True, key=lambda n: n > rank and not estimator.unknown_share("recommended", n, rank)) :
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


@without_mates(())
def open_set_capacities(analysis: Analysis) -> tuple[OpenSetCapacity, ...]:
    """At rank 1. A size whose FNIR is not known does not count as meeting the target."""
    sizes = sorted({*_SIZES, analysis.probes.size})
    if analysis.probes.searches.censored:  # Candidate lists seldom give the rates in a smaller gallery.
        sizes = sizes[sizes.index(analysis.probes.size) :]

    def largest(fpir: float, fnir: float, figure: str) -> int | None:
        def fails(size: int) -> bool:
            found = getattr(analysis.open_set.once(OpenSet.operating_point, fpir, size, 1).rates, figure, None)
            return found is None or found > fnir + 1e-12

        passing = bisect_left(sizes, True, key=fails)
        return sizes[passing - 1] if passing else None

    return tuple(
        OpenSetCapacity(fpir, fnir, largest(fpir, fnir, "fnir"), largest(fpir, fnir, "fnir_high"))
        for fpir, fnir in product(analysis.target_fpirs, analysis.asked.target_fnirs)
    )
