"""How large must a pilot be to show that an error rate is within a limit?"""

import math
from bisect import bisect_left
from collections.abc import Callable

from scipy.special import betaincinv, ndtri

from riskscale.analysis.intervals import wilson_ends
from riskscale.errors import InputError
from riskscale.options import takes
from riskscale.options.audit import SampleSizeOptions
from riskscale.result import SampleSize

_MOST_SEARCHES = 10**15  # A float cannot count much further in ones.
_CONFIDENCE = 0.95  # One-sided, since only an upper limit is to be shown.
_CHANCE_OF_PASSING = 0.8  # A pilot of the size for a gate passes it four times in five.


@takes(SampleSizeOptions)
def sample_size(options: SampleSizeOptions) -> SampleSize:
    """Work out how many searches, each of a different person, a pilot needs to show an FPIR or an FNIR.

    With no errors, about 3 / rate searches show the rate with 95% confidence. More are needed if errors are expected.

    Returns
    -------
    SampleSize
        ``searches`` and ``owners`` are equal, since one person's searches tend to fail together. ``to_pass_gate`` is
        the larger number with which a gate, which goes by a two-sided interval, passes four times in five.

    Raises
    ------
    InputError
        Unless exactly one of ``fpir`` and ``fnir`` is given, and ``expected`` is far enough below it to be shown.

    Examples
    --------
    >>> riskscale.sample_size(fpir=0.003).searches
    998
    """
    limit = options.fpir or options.fnir or 0.0
    to_show_limit = _fewest(lambda searches: _binomial_upper_limit(options.expected, searches) <= limit)
    to_pass_gate = _fewest(lambda searches: _unlucky_high_end(options.expected, searches) <= limit)
    for_both = max(to_show_limit, to_pass_gate)
    if for_both == _MOST_SEARCHES:
        raise InputError(
            f"Showing that would take over {_MOST_SEARCHES:,} searches. "
            "Raise the rate to be shown, or lower --expected."
        )
    return SampleSize(searches=to_show_limit, owners=to_show_limit, to_pass_gate=for_both)


def _binomial_upper_limit(error_rate: float, searches: int) -> float:
    """The exact upper limit of the rate after k errors in n searches: the 95% quantile of Beta(k + 1, n − k)."""
    errors = error_rate * searches
    successes = (1 - error_rate) * searches
    return float(betaincinv(errors + 1, successes, _CONFIDENCE))


def _unlucky_high_end(error_rate: float, searches: int) -> float:
    """The high end of a gate's interval, if the pilot sees r + Φ⁻¹(0.8) · √(r(1 − r) / n) for a true rate of r."""
    standard_error = math.sqrt(error_rate * (1 - error_rate) / searches)
    unlucky_rate = error_rate + ndtri(_CHANCE_OF_PASSING) * standard_error
    _, high = wilson_ends(min(1.0, unlucky_rate), searches)
    return float(high)


def _fewest(is_enough: Callable[[int], bool]) -> int:
    """The fewest searches that are enough, or ``_MOST_SEARCHES`` if no smaller number is.

    It works up from small numbers, because some versions of SciPy give NaN for the quantiles of very large ones.
    """
    ceiling = 1
    while ceiling < _MOST_SEARCHES and not is_enough(ceiling):
        ceiling = min(2 * ceiling, _MOST_SEARCHES)
    numbers_too_few = bisect_left(range(1, ceiling), True, key=is_enough)
    return numbers_too_few + 1
