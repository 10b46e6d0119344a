"""How large must a pilot be to show that an error rate is within a limit?"""

import math
from bisect import bisect_left
from collections.abc import Callable

from scipy.special import betaincinv, ndtri

from riskscale.analysis.intervals import wilson
from riskscale.errors import InputError
from riskscale.options import takes
from riskscale.options.audit import SampleSizeOptions
from riskscale.result import SampleSize

_MOST = 10**15  # A float cannot count much further in ones.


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
    limit, expected = options.fpir or options.fnir or 0.0, options.expected

    def shows(searches: int) -> bool:
        """Whether the exact binomial upper limit is low enough, if the expected number of errors occurs."""
        return bool(betaincinv(expected * searches + 1, (1 - expected) * searches, 0.95) <= limit)

    def passes(searches: int) -> bool:
        errors = expected + ndtri(0.8) * math.sqrt(expected * (1 - expected) / searches)
        return (wilson(min(1.0, errors), searches).high or 0) <= limit

    searches, for_gate = _fewest(shows), _fewest(passes)
    if max(searches, for_gate) == _MOST:
        raise InputError(
            f"Showing that would take over {_MOST:,} searches. Raise the rate to be shown, or lower --expected."
        )
    return SampleSize(searches, searches, max(searches, for_gate))


def _fewest(is_enough: Callable[[int], bool]) -> int:
    """The fewest searches that are enough, or ``_MOST`` if no smaller number is.

    It works up from small numbers, because some versions of SciPy give NaN for the quantiles of very large ones.
    """
    ceiling = 1
    while ceiling < _MOST and not is_enough(ceiling):
        ceiling = min(2 * ceiling, _MOST)
    return 1 + bisect_left(range(1, ceiling), True, key=is_enough)
