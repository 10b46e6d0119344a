"""The points behind the figures."""

import numpy as np
import pytest
from scipy import stats

from riskscale.analysis.curves import _distributions, _open_set_sizes, _thinned, curve_sizes, curves
from riskscale.analysis.safe import full_point
from riskscale.result import Curve
from tests.analysis.by_hand import analysis_of, normal_scores, with_counts
from tests.models.samples import normal_quantiles


def test_sizes_are_evenly_spaced_on_each_side_of_the_measured_one_and_reach_tenfold():
    assert curve_sizes(2**16, 2**31) == [2**power for power in range(1, 32)]
    assert curve_sizes(300, 50)[-1] == 3000


@pytest.mark.parametrize(
    ("testers", "asked", "largest", "expected"),
    [
        (104, [2], 1_050_000, [10, 105, 1050, 10_500, 105_000, 1_050_000]),
        (99, [9, 10, 2000, 4900, 10**6], 10**6, [10, 100, 2000, 4900, 10_000, 100_000, 10**6]),
        (99, [150, 5100], 10**6, [10, 100, 150, 1000, 5100, 100_000, 10**6]),
        (9, [810], 810, [2, 10, 30, 90, 270, 810]),
    ],
)
def test_operating_points_are_at_a_few_sizes_that_give_way_to_any_asked_within_a_factor_of_two(
    testers, asked, largest, expected
):
    assert _open_set_sizes(analysis_of(*with_counts([0], testers), {"sizes": asked}), largest) == expected


@pytest.mark.parametrize("along_x", [True, False])
def test_a_curve_keeps_120_points_that_are_even_on_logarithmic_axes(along_x):
    moving, still = np.arange(50, 100_001) / 100_000, np.zeros(99_951)
    curve = _thinned(moving, still) if along_x else _thinned(still, moving)
    kept = curve.x if along_x else curve.y
    assert kept == pytest.approx(np.geomspace(0.0005, 1, 120), abs=1.01e-5)
    assert (kept[0], kept[-1]) == (0.0005, 1)


def test_a_leap_from_zero_takes_few_of_the_points_and_values_keep_seven_digits():
    rising = np.r_[0, np.geomspace(np.exp(-4), 1, 5000)]
    assert len(_thinned(rising, np.ones(5001)).x) == pytest.approx(120 * 4 / 5 + 1, abs=1)
    assert _thinned(np.array([1 / 3]), np.array([200 / 3])) == Curve((0.3333333,), (66.66667,))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_distributions_are_the_shares_in_60_bins_that_leave_out_sentinels(sign):
    mated, others = 15 + 2 * normal_quantiles(1001), 10 + normal_quantiles(1001 * 20)
    others = np.random.default_rng(0).permutation(np.r_[-9999, others[1:]]).reshape(1001, 20)
    of_mated, of_others = _distributions(analysis_of(mated, others, sign=sign).probes)
    middles = sign * np.array(of_mated.x)
    half = (middles[1] - middles[0]) / 2
    low, high = stats.norm.ppf(0.005, 10), mated[995]
    assert (len(middles), of_others.x) == (60, of_mated.x)
    assert middles[-1] + half == pytest.approx(high + (high - low) / 20, abs=0.02)
    assert middles[0] - half == pytest.approx(low - (high - low) / 20, abs=0.15)
    assert of_mated.y == pytest.approx((np.abs(mated - middles[:, None]) < half).mean(axis=1))
    assert of_others.y == pytest.approx((np.abs(others.ravel() - middles[:, None]) < half).mean(axis=1), abs=0.005)


@pytest.mark.parametrize(("top", "width"), [(8, 1), (63, 1), (64, 2), (130, 3)])
def test_whole_scores_get_bins_that_each_hold_as_many_values(top, width):
    others = np.tile(np.arange(3, 7), (top - 2, 1))
    of_mated, _ = _distributions(analysis_of(np.arange(3, top + 1), others).probes)
    last = top - (top > 102)  # The outer half percent is left out.
    first_in_bin = np.arange(3, last + 1, width)
    assert of_mated.x == pytest.approx(first_in_bin + (width - 1) / 2)
    assert of_mated.y[:-1] == pytest.approx([width / (top - 2)] * (len(first_in_bin) - 1))


def test_bins_are_for_whole_scores_only_if_both_kinds_are_whole():
    whole = np.tile(np.arange(3.0, 8), (5, 1))
    for mated, others in ((whole[0], whole + 0.25), (whole[0] + 0.25, whole)):
        assert len(_distributions(analysis_of(mated, others).probes)[0].x) == 60


@pytest.mark.parametrize(("mated", "other"), [(1, 1), (1e38, -1e38), (1e38, 1)])
def test_scores_without_a_range_have_no_distributions(mated, other):
    assert _distributions(analysis_of([mated] * 3, np.full((3, 4), other)).probes) == (Curve(), Curve())


def test_if_every_mated_score_is_a_sentinel_the_non_matches_are_still_shown():
    of_mated, of_others = _distributions(analysis_of([1e38] * 3, np.tile(np.arange(4), (3, 1))).probes)
    assert of_mated.x == of_others.x == (0, 1, 2, 3)
    assert not any(of_mated.y)


@pytest.mark.parametrize("listed", [None, 6])
def test_each_figure_gets_its_own_points(listed):
    mated, others = normal_scores(40, 19, 1.5, failed=4)
    analysis = analysis_of(mated, others, {"sizes": [20, 500], "target_fpirs": [0.25]}, strangers=[39], listed=listed)
    found, sizes = curves(analysis), curve_sizes(20, 500)
    cases = [(name, size, 1) for name in ("recommended", "weibull", "binomial") for size in sizes]
    assert [(row.model, row.size, row.rank) for row in found.scaling] == cases
    assert [row.rate for row in found.scaling] == [analysis.estimator.rate(*case) for case in cases]
    points = [full_point(analysis.open_set, 0.25, size, 1) for size in (2, 20, 45, 100, 224, 500)]
    assert list(found.operating_points) == points
    assert found.open_set == _thinned(*analysis.open_set.curve())
    if listed:
        assert found.risk == found.det == found.mated_scores == found.non_match_scores == Curve()
        return
    assert (found.mated_scores, found.non_match_scores) == _distributions(analysis.probes)
    risks = ((others > mated[:, None]).sum(axis=1)[4:39] + 0.5) / 20
    assert found.risk.x == pytest.approx(np.unique(risks))
    assert found.risk.y == pytest.approx([np.mean(risks <= risk) for risk in np.unique(risks)])
    assert (found.det.x[0], found.det.y[0], found.det.x[-1], found.det.y[-1]) == pytest.approx(
        (0, 1, 1, 4 / 39), abs=0.03
    )
    assert (np.diff(found.det.x) >= 0).all() and (np.diff(found.det.y) <= 0).all()
