"""FPIR, its interval and the threshold for a target, against closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from riskscale.analysis.base import Analysis
from riskscale.analysis.intervals import Estimate, never_falling
from riskscale.analysis.probes import ProbeSet
from riskscale.summary import ScanSettings
from tests.analysis.by_hand import Z_OF_95, analysis_of, gallery_of, normal_scores, summary_of, wilson_limits

MATED, OTHERS = normal_scores(2000, 100)
PEAKS = np.sort(OTHERS.max(axis=1))


def alarms_of(others=OTHERS, mated=MATED, settings=None, **layout):
    summary = summary_of(mated[: len(others)], others, **layout)
    summary = replace(summary, settings=settings or summary.settings)
    return replace(Analysis(ProbeSet.of(summary)).open_set.alarms, bias_per_decade=0)


@pytest.fixture(scope="module")
def alarms():
    return alarms_of()


def events(fpir):
    return -math.log1p(-fpir)


def log_reach(count, decades, bias=0.0, unseen=0.0, added=(0, 1)):
    """How far a count may be out, down and up: Garwood's limits, and 0.12 for each decade, added in quadrature."""
    down = math.log(count / stats.gamma.ppf(0.025, count + added[0]))
    up = math.log(stats.gamma.ppf(0.975, count + added[1]) / count)
    model = Z_OF_95 * math.hypot(0.12 * decades, bias * decades, unseen)
    return math.hypot(down, model), math.hypot(up, model)


@pytest.mark.parametrize("size", [2, 30, 101])
@pytest.mark.parametrize("threshold", [2.5, 3.5])
def test_a_counted_rate_is_hypergeometric(size, threshold):
    alarms = alarms_of(OTHERS[:300], strangers=range(100))
    drawn = np.minimum(np.where(np.arange(300) < 100, size, size - 1), 100)
    chances = stats.hypergeom.sf(0, 100, (OTHERS[:300] >= threshold).sum(axis=1), drawn)
    assert alarms.rate(threshold, size) == pytest.approx(chances.mean())
    assert alarms.is_counted(threshold, size) and not alarms.is_counted(threshold, 102)
    assert alarms.growth(size) == pytest.approx((size - 2 / 3) / 100)


def test_the_counted_interval_is_wilsons_and_a_score_at_the_threshold_is_accepted(alarms):
    assert alarms.seen(PEAKS[-100]) == 100
    assert alarms.fpir(PEAKS[-100], 101) == pytest.approx((0.05, *wilson_limits(0.05, 2000)), rel=1e-3)


def test_a_list_that_is_cut_short_gives_bounds(alarms):
    """Each search has about 69 testers above this threshold, and lists 32."""
    assert alarms.rate(-0.5, 2) is None and not alarms.is_counted(-0.5, 2)
    assert alarms.fpir(-0.5, 2) == pytest.approx((None, 0.32, 1), abs=0.002)
    assert alarms.rate(-0.5, 101) == 1 and alarms.is_counted(-0.5, 101)


def test_a_threshold_that_the_scan_counted_is_exact_at_any_size(alarms):
    settings = ScanSettings(None, True, (-0.5, 0.0), 0)
    accepted = (OTHERS[:, :, None] >= [-0.5, 0.0]).sum(axis=1)
    counted = replace(alarms, probes=ProbeSet.of(replace(alarms.probes.summary, settings=settings, accepted=accepted)))
    for threshold in settings.thresholds:
        assert counted.rate(threshold, 2) == pytest.approx((threshold <= OTHERS).mean())
        assert counted.is_counted(threshold, 2) and not counted.is_counted(threshold, 102)


@pytest.mark.parametrize("threshold", [-1.6, -1, -0.7, -0.2, 0.2, 0.3])
def test_other_counts_are_read_between_the_levels_of_the_ladder(alarms, threshold):
    ladder = np.array([-1, -0.3, 0.1])
    summary = replace(alarms.probes.summary, ladder=ladder, ladder_counts=(OTHERS[:, :, None] >= ladder).sum(axis=1))
    read = replace(alarms, probes=ProbeSet.of(summary))
    assert read.rate(threshold, 2) == pytest.approx(special.ndtr(-threshold), abs=0.006)
    assert not read.is_counted(threshold, 2)
    assert read.threshold_for(0.8, 2) == pytest.approx(special.ndtri(0.2), abs=0.05)


@pytest.mark.parametrize(("decades", "bias"), [(1, 0), (2, 0), (1, 0.3), (2, -0.1)])
def test_a_forecast_allows_for_poisson_noise_and_for_the_error_of_the_model(decades, bias):
    alarms = replace(alarms_of(OTHERS[:, :99]), bias_per_decade=bias)
    threshold, size = 3.9, 10 ** (2 + decades)
    rate, low, high = alarms._fpir_at_one_size(threshold, size)
    count = alarms.tail.expected(threshold, 10)
    assert low < 1 - special.ndtr(threshold) ** size < high and count >= alarms.seen(threshold) > 3
    down, up = log_reach(count, math.log10((size - 1) / 99), bias)
    assert math.log(events(rate) / events(low)) == pytest.approx(down, rel=0.005)
    assert math.log(events(high) / events(rate)) == pytest.approx(up, rel=0.005)


def test_with_no_alarm_seen_the_bound_is_the_rule_of_three(alarms):
    rate, low, high = alarms.fpir(7, 102)
    assert rate < 1e-8 and low == 0
    assert high == pytest.approx(-math.log(0.025) / 2000, rel=0.03)


def test_repeating_each_search_adds_no_certainty():
    """The five searches of one person raise their alarms together."""
    once = alarms_of(OTHERS[:400])
    repeated = alarms_of(np.repeat(OTHERS[:400], 5, axis=0), owner=np.arange(2000) // 5)
    apart = alarms_of(np.repeat(OTHERS[:400], 5, axis=0))

    def width(alarms, size):
        _, low, high = alarms.fpir(3.2, size)
        return math.log(events(high) / events(low))

    for size in (101, 120):
        assert width(repeated, size) == pytest.approx(width(once, size), rel=0.03)
        assert width(apart, size) == pytest.approx(width(once, size) / 5**0.5, rel=0.1)
    assert repeated.fpir(7, 120).high == pytest.approx(once.fpir(7, 120).high, rel=0.05)


@pytest.mark.parametrize("size", [5, 40, 101])
@pytest.mark.parametrize("target", [0.003, 0.05, 0.3])
def test_a_counted_threshold_is_the_most_lenient_score_that_meets_the_target(alarms, target, size):
    threshold = alarms.threshold_for(target, size)
    next_below = np.r_[OTHERS.ravel(), MATED]
    next_below = next_below[next_below < threshold].max()
    assert alarms.rate(threshold, size) <= target + 1e-12 < alarms.rate(next_below, size)
    assert float(f"{threshold:.9g}") == threshold


def test_no_threshold_is_given_if_every_score_fails_the_target():
    assert alarms_of(np.full((50, 3), 9.0)).threshold_for(0.5, 4) is None
    assert alarms_of(np.full((50, 9), 9.0)).fpir(9, 100) == (None, None, None)


@pytest.mark.parametrize("size", [102, 1000, 10_000])
def test_a_forecast_threshold_is_near_the_truth_and_rounded_to_the_strict_side(alarms, size):
    threshold = alarms.threshold_for(0.1, size)
    assert threshold == pytest.approx(special.ndtri(0.9 ** (1 / size)), abs=0.12)
    assert alarms.rate(threshold, size) <= 0.1 < alarms.rate(threshold - 0.001, size)
    assert round(threshold, 3) == threshold


def test_whole_scores_get_a_whole_threshold():
    alarms = alarms_of(np.rint(10 * OTHERS))
    threshold = alarms.threshold_for(0.1, 1000)
    assert threshold % 1 == 0 and alarms.rate(threshold, 1000) <= 0.1 < alarms.rate(threshold - 1, 1000)


def test_a_target_needs_half_an_alarm(alarms):
    assert alarms.threshold_for(0.5 / 2000, 1000) > 4
    assert alarms.threshold_for(0.49 / 2000, 1000) is None


@pytest.mark.parametrize(("metric", "perfect"), [("cosine", 1), ("euclidean", 0), ("dot", None)])
def test_no_threshold_lies_beyond_a_perfect_score(metric, perfect):
    scores = (perfect or 0) + (OTHERS - 5) / 10
    settings = ScanSettings(metric, metric != "euclidean", (), 0)
    alarms = alarms_of(scores, settings=settings)
    assert alarms.threshold_for(0.1, 10**4) == pytest.approx((perfect or 0) - 0.075, abs=0.02)
    assert (alarms.threshold_for(0.1, 10**9) is None) == (perfect is not None)
    assert alarms_of(scores, settings=replace(settings, cohort="normalised")).threshold_for(0.1, 10**9) is not None


def test_the_range_of_a_counted_threshold_is_that_of_the_count(alarms):
    lenient, strict = alarms.threshold_range(0.02, 101, alarms.threshold_for(0.02, 101))
    limits = stats.gamma.ppf([0.975, 0.025], 40.5)
    assert (alarms.seen(lenient), alarms.seen(strict)) == tuple(np.floor(limits))
    # Of two alarms expected, there could be under one, which no threshold among these scores can show.
    assert alarms.threshold_range(0.001, 101, alarms.threshold_for(0.001, 101))[1] == math.inf
    assert alarms.threshold_range(0.002, 101, alarms.threshold_for(0.002, 101))[1] < math.inf


@pytest.mark.parametrize("size", [500, 20_000])
def test_the_range_of_a_forecast_threshold_widens_where_few_alarms_were_seen(alarms, size):
    threshold = alarms.threshold_for(0.1, size)
    count = alarms.tail.expected(threshold, size / 100)
    unseen = 0.8 * max(0, math.log10(10 / count))
    assert (unseen > 0) == (size > 500)
    alarm_count = 2000 * alarms.tail.fpir_of_count(count, 1)
    down, up = log_reach(alarm_count, math.log10((size - 1) / 100), unseen=unseen, added=(0.5, 0.5))
    lenient, strict = alarms.threshold_range(0.1, size, threshold)
    assert math.log(events(alarms.rate(lenient, size)) / events(0.1)) == pytest.approx(up, rel=0.03)
    assert math.log(events(0.1) / events(alarms.rate(strict, size))) == pytest.approx(down, rel=0.03)


def test_two_records_that_are_each_others_nearest_count_as_one():
    """In a gallery without labels, they raise one alarm between them."""
    others = np.repeat(OTHERS[:300], np.where(np.arange(300) < 100, 2, 1), axis=0)
    alarms = Analysis(ProbeSet.of(gallery_of(others))).open_set.alarms
    assert alarms.owner.max() + 1 == 300 and (alarms.owner[:200:2] == alarms.owner[1:200:2]).all()
    assert 0 < alarms.threshold_for(0.001, 101) - others.max() < 1e-4
    # A few lists that are cut short leave the rate known, if its bounds are within a tenth.
    assert alarms.rate(0.8, 5) == pytest.approx(1 - special.ndtr(0.8) ** 4, abs=0.01)
    assert alarms.rate(0.4, 5) is None


@pytest.mark.parametrize("seed", range(3))
def test_low_ends_do_not_fall_as_the_gallery_grows(seed):
    open_set = analysis_of(*normal_scores(400, 60, 4.5, seed=seed)).open_set
    sizes = [61, 62, *np.geomspace(70, 1e8, 40).astype(int).tolist()]
    rows = [open_set.operating_point(0.01, size, 1).rates for size in sizes]
    fpirs = [open_set.alarms.fpir(3.5, size) for size in sizes]
    assert (np.diff([row.fnir_low for row in rows]) >= 0).all()
    assert (np.diff([fpir.low for fpir in fpirs]) >= 0).all()
    assert all(row.fnir_low <= row.fnir for row in rows)


@pytest.mark.parametrize(
    ("size", "low"),
    [(20, 0.3), (50, 0.1), (70, 0.1), (100, 0.1), (1000, 0.2), (2000, 0.2), (10**4, 0.2), (3 * 10**4, 0.2)],
)
def test_a_low_end_holds_from_the_measured_size_or_a_power_of_ten(size, low):
    lows = {50: 0.1, 100: 0.05, 1000: 0.2, 10**4: 0.15, 10**5: None}

    def estimate(size):
        return Estimate(None, None, None) if size == 10**5 else Estimate(0.5, lows.get(size, 0.3), 0.9)

    assert never_falling(estimate, size, 50) == (0.5, low, 0.9)


@pytest.mark.parametrize("size", [51, 99, 100, 101, 300, 999, 4000])
def test_a_low_end_that_rises_with_its_rate_is_left_alone(size):
    def estimate(size):
        return Estimate(-math.expm1(-size / 1000), -math.expm1(-size / 3000), 1.0)

    assert never_falling(estimate, size, 50) == pytest.approx(estimate(size))
