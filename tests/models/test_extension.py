"""Rates at higher ranks beyond the measured size, and the part of the measured curve that models are fitted to."""

import math

import numpy as np
import pytest
from scipy import special

from riskscale.errors import CannotFitError
from riskscale.models.extension import Extension, end_of_curve
from tests.models.samples import counted

SLOPE = 0.03


@pytest.mark.parametrize(("size", "rank"), [(102, 2), (150, 7), (1001, 1), (1001, 2), (1001, 30), (10**6, 60)])
def test_every_rank_is_exact_if_the_rate_is_linear_in_the_logarithm_of_the_size(size, rank):
    """With risks of density SLOPE / p, a count of k has the share SLOPE / k."""
    shares = SLOPE / np.arange(1, 101)
    searches = counted(np.arange(101), 100).weighted(np.r_[1 - shares.sum(), shares])

    def rank_one(size):
        return 1 - shares.sum() - SLOPE * math.log((size - 1) / 100)

    spared = SLOPE * (special.digamma(rank) - special.digamma(1))
    assert Extension(searches, rank_one).rate(size, rank) == pytest.approx(rank_one(size) + spared, abs=1e-12)


def test_measured_sizes_are_counted_and_rates_stay_between_nothing_and_all():
    searches = counted(np.array([0, 0, 1, 5]), 10)
    assert Extension(searches, lambda _: 0.1).rate(11, 1) == 0.5
    assert Extension(searches, lambda _: 0.1).rate(6, 1) == pytest.approx((2 + 0.5 + 1 / 252) / 4)
    assert Extension(searches, lambda _: 7.0).rate(50, 2) == 1
    assert Extension(searches, lambda _: -7.0).rate(50, 2) == 0


def test_the_curve_runs_from_a_quarter_of_the_testers_and_its_end_weighs_tenfold():
    sizes, rates, weights = end_of_curve(counted(np.array([0, 1]), 1000))
    assert sizes == pytest.approx(250 * (1001 / 250) ** (np.arange(8) / 7), abs=0.5)
    assert rates == pytest.approx(1 - (sizes - 1) / 1000 / 2)
    assert weights.tolist() == [1] * 7 + [10]
    assert end_of_curve(counted(np.array([0, 1]), 3))[0].tolist() == [2, 3, 4]
    assert end_of_curve(counted(np.array([0, 1]), 14))[0][0] == 4


@pytest.mark.parametrize(
    ("above", "testers", "cause"),
    [([0, 1], 2, "fewer than four"), ([0, 1], 1, "fewer than four"), ([0, 0], 9, "no miss"), ([1, 1], 9, "no hit")],
)
def test_a_curve_needs_three_sizes_a_hit_and_a_miss(above, testers, cause):
    with pytest.raises(CannotFitError, match=cause):
        end_of_curve(counted(np.array(above), testers))


def test_a_curve_needs_lists_that_fix_its_smallest_size_within_a_thousandth():
    def with_one_unlisted(probes):
        """That mate is behind at least one tester, so in a quarter of the gallery it may be first 3 times in 4."""
        unlisted = np.arange(probes) == 0
        return counted(unlisted.astype(int), 1000, censored=unlisted)

    assert end_of_curve(with_one_unlisted(760))[1] == pytest.approx(1 - 1 / 760)
    with pytest.raises(CannotFitError, match="beyond the candidate lists"):
        end_of_curve(with_one_unlisted(740))
