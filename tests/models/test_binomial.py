"""The binomial models, in galleries so small that one tester more or less shows."""

import numpy as np
import pytest
from scipy import stats

from riskscale.errors import CannotFitError
from riskscale.models.binomial import Binomial, johnson, no_alarm
from riskscale.models.histogram import Histogram
from riskscale.models.searches import NonMatches, Searches
from tests.models.samples import counted

# Of 100 non-matches, 60 score 1, 30 score 2 and 10 score 3.
HISTOGRAM = Histogram(np.array([1.0, 2, 3]), np.array([0, 60, 0, 30, 0, 10, 0.0]))


@pytest.mark.parametrize(("size", "rank"), [(2, 1), (5, 1), (4, 2), (7, 3), (8, 4)])
def test_the_baseline_takes_each_risk_from_the_pooled_scores(size, rank):
    none = np.zeros(4, int)
    weights = np.array([1, 2, 3, 0.5])
    searches = Searches.of(np.array([2.0, 9, 3, 2]), none, none, NonMatches(None, none + 25, HISTOGRAM))
    expected = np.average(stats.binom.cdf(rank - 1, size - 1, [0.25, 0, 0.05, 0.25]), weights=weights)
    assert Binomial.fit(searches.weighted(weights)).rate(size, rank) == pytest.approx(expected)


def test_rounding_cannot_take_a_rate_past_one():
    assert Binomial(np.zeros(2), np.array([0.5, 0.5 + 1e-12])).rate(5, 1) == 1


def test_johnson_divides_each_count_by_the_probes_own_testers():
    searches = counted(np.array([0, 3]), np.array([10, 20]), tied=np.array([1, 2]))
    assert johnson(searches).rate(4, 1) == pytest.approx((0.95**3 + 0.8**3) / 2)
    with pytest.raises(CannotFitError, match="beyond the candidate lists"):
        johnson(counted(np.array([0, 3]), 10, censored=np.array([False, True])))


@pytest.mark.parametrize(("threshold", "fmr"), [(1, 1), (2, 0.4), (2.5, 0.1), (3, 0.1), (4, 0)])
def test_no_alarm_needs_every_tester_below_the_threshold(threshold, fmr):
    assert no_alarm(HISTOGRAM, threshold, 4) == pytest.approx((1 - fmr) ** 4)
