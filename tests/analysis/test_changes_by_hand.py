"""The interval of a change, and the gates, against paired statistics worked out here."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from riskscale.analysis.base import Grouping
from riskscale.analysis.changes import difference, open_set_differences
from riskscale.analysis.cohorts import cohorts
from riskscale.analysis.comparison import comparison
from riskscale.analysis.gates import gates
from riskscale.analysis.paired_errors import PairedErrors
from riskscale.options.audit import CompareOptions
from riskscale.options.gates import Gates
from tests.analysis.by_hand import Z_OF_95, analysis_of, normal_scores, wilson_limits, with_counts

MATED, OTHERS = normal_scores(600, 50, 3)
PEAKS = OTHERS.max(axis=1)
FIRST = MATED > PEAKS


def paired_reach(old, new, z=Z_OF_95):
    """Half the width of the interval for the mean change. One event is allowed for, even if none is seen."""
    return z * math.sqrt(np.var(new - 1.0 * old) / len(old) + 1 / len(old) ** 2)


@pytest.fixture(scope="module")
def usual():
    return analysis_of(MATED, OTHERS)


def test_what_an_owner_adds_to_both_audits_cancels():
    old, new = np.array([0.1, 0.2, -0.3]), np.array([-0.4, 0.1, 0.0, 0.3])
    expected = math.sqrt((0.1 - 0.1) ** 2 + 0.2**2 + (-0.3 + 0.4) ** 2 + 0.3**2 + 1 / 12)
    assert PairedErrors(old, new, np.array([1, -1, 0])).deviation_of_change == pytest.approx(expected)


@pytest.mark.parametrize(("shift", "verdict"), [(-0.3, "worse"), (0.005, "no significant change"), (0.3, "better")])
@pytest.mark.parametrize("chance", [0.025, 0.001])
def test_a_measured_change_in_the_rate(usual, shift, verdict, chance):
    found = difference(usual, analysis_of(MATED + shift, OTHERS), 51, 1, chance)
    later = MATED + shift > PEAKS
    change, reach = later.mean() - FIRST.mean(), paired_reach(FIRST, later, stats.norm.isf(chance))
    assert (found.difference, found.low, found.high) == pytest.approx((change, change - reach, change + reach))
    assert (found.verdict, found.measured) == (verdict, True)


def test_an_owners_probes_count_together_and_failures_are_misses():
    owner = np.arange(600) // 3
    failing = np.where(np.arange(600) < 30, np.nan, MATED)
    found = difference(*(analysis_of(mated, OTHERS, owner=owner) for mated in (MATED, failing)), 51, 1)
    old, new = ((mated > PEAKS).reshape(200, 3).mean(axis=1) for mated in (MATED, failing))
    assert found.high - found.difference == pytest.approx(paired_reach(old, new))


@pytest.mark.parametrize(("shift", "verdict"), [(0.3, "worse"), (-0.3, "better")])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_measured_change_in_fpir(shift, verdict, sign):
    audits = (analysis_of(MATED, OTHERS + each, sign=sign) for each in (0, shift))
    [found] = open_set_differences(*audits, 51, (), [sign * 2.8])
    old, new = PEAKS >= 2.8, PEAKS + shift >= 2.8
    assert (found.old, found.new, found.verdict) == (old.mean(), new.mean(), verdict)
    assert (found.figure, found.threshold, found.rank) == ("fpir", sign * 2.8, 1)
    assert found.high - found.difference == pytest.approx(paired_reach(old, new))


def test_a_change_in_fnir_varies_as_its_interval_says():
    """Between independent audits of one system, in which two thirds of the variance is the threshold's own."""
    audits = [
        analysis_of(
            3.1 + 0.4 * np.random.default_rng(seed).normal(size=500),
            normal_scores(500, 20, seed=99 + seed)[1],
            owner=500 * seed + np.arange(500),
        )
        for seed in range(40)
    ]
    found = [next(open_set_differences(audits[seed - 1], audits[seed], 21, [0.1], ())) for seed in range(40)]
    threshold = stats.norm.ppf(0.9 ** (1 / 20))
    fnir = np.mean([row.new for row in found])
    slope = stats.norm.pdf(threshold, 3.1, 0.4) / (20 * 0.9 * stats.norm.pdf(threshold) / stats.norm.cdf(threshold))
    deviation = math.sqrt(2 * (fnir * (1 - fnir) + slope**2 * 0.1 * 0.9) / 500)
    assert np.mean([row.high - row.difference for row in found]) == pytest.approx(Z_OF_95 * deviation, rel=0.2)
    assert np.std([row.difference for row in found]) == pytest.approx(deviation, rel=0.3)


@pytest.mark.parametrize(("first_owner", "correlation"), [(0, 0.9), (600, 0)])
def test_forecasts_are_combined_by_how_far_the_same_owners_fail(usual, first_owner, correlation):
    again = analysis_of(MATED + 0.01, OTHERS, owner=first_owner + np.arange(600))
    found = difference(usual, again, 500, 1, 0.005)
    old, new = (audit.estimator.estimate("recommended", 500, 1) for audit in (usual, again))

    def reach(first, second):
        return stats.norm.isf(0.005) / Z_OF_95 * math.sqrt(first**2 + second**2 - 2 * correlation * first * second)

    assert not found.measured
    assert found.difference - found.low == pytest.approx(reach(new.rate - new.low, old.high - old.rate))
    assert found.high - found.difference == pytest.approx(reach(new.high - new.rate, old.rate - old.low))


def test_a_change_is_at_most_everything():
    best, worst = (analysis_of(*with_counts([count] * 5, 3)) for count in (0, 3))
    assert (difference(best, worst, 4, 1).low, difference(worst, best, 4, 1).high) == (-1, 1)


@pytest.mark.parametrize(("order", "better"), [(1, "new"), (-1, "old")])
def test_curves_cross_where_the_rates_are_equal(order, better):
    """Half the mates are beaten by one tester in 400, or a fifth by them all: 1 - (M - 1) / 800 is 0.8 at 161."""
    even, uneven = (
        analysis_of(*with_counts(above, 400)) for above in (np.arange(500) % 2, 400 * (np.arange(500) < 100))
    )
    found = comparison(dict([("a", even), ("b", uneven)][::order]), CompareOptions("a", "b"))
    [crossing] = found.crossings
    assert (crossing.size, crossing.better_beyond, crossing.measured) == (pytest.approx(161, abs=1), better, True)
    assert (found.shared_owners, found.old_curve[-1].size, found.new_curve[-1].size) == (500, 401_000, 401_000)


def judged(analysis, earlier=(), **table):
    loaders = [(name, lambda audit=audit: audit) for name, audit in dict(earlier).items()]
    return gates(replace(analysis, gates=Gates.of(table), earlier=loaders))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("margin", [0, 1e-9])
def test_each_gate_passes_just_at_the_cautious_end(sign, margin):
    analysis = analysis_of(MATED, OTHERS, sign=sign)
    row, point = analysis.open_set.row(2.8, 51, 2), analysis.open_set.operating_point(0.1, 51, 2).rates
    low = analysis.estimator.estimate("recommended", 51, 1).low
    assert (low, row.fpir_high) == pytest.approx(
        (wilson_limits(FIRST.mean(), 600)[0], wilson_limits((PEAKS >= 2.8).mean(), 600)[1]), rel=1e-3
    )
    found = judged(
        analysis,
        least_rate={"rate": low + margin, "size": 51},
        greatest_fpir={"fpir": row.fpir_high - margin, "size": 51, "threshold": sign * 2.8},
        greatest_fnir=[
            {"fnir": row.fnir_high - margin, "size": 51, "threshold": sign * 2.8, "rank": 2},
            {"fnir": point.fnir_high - margin, "size": 51, "fpir": 0.1, "rank": 2},
        ],
    )
    assert [verdict.value for verdict in found] == [low, row.fpir_high, row.fnir_high, point.fnir_high]
    assert {(verdict.passed, verdict.basis, verdict.conclusive) for verdict in found} == {(not margin, "count", True)}
    assert (
        f"at least {100 * low:g}%" in found[0].message and f"low end of its interval is {low:.3%}" in found[0].message
    )
    assert "an FPIR of 10% must be at most" in found[3].message and "high end" in found[3].message


def test_a_gate_without_a_figure_fails_as_inconclusive(usual):
    [found] = judged(usual, greatest_fnir={"fnir": 1, "size": 52, "fpir": 1e-6})
    assert (found.passed, found.value, found.basis, found.conclusive) == (False, None, "forecast", False)


def with_groups(misses, owners=300):
    """Each group has this many misses, and nobody raises a false alarm."""
    above = np.concatenate([np.arange(owners) < count for count in misses])
    grouping = Grouping("site", list("abc"[: len(misses)]), np.arange(len(above)) // owners)
    return analysis_of(*with_counts(above, 2), {"thresholds": 0.25, "sizes": 3}, [grouping])


def test_the_cohort_gate_fails_only_for_a_gap_that_is_shown():
    analysis = with_groups([30, 120])
    gap = cohorts(analysis)[0].disparities[0]
    limits = gap.over_best_low - 0.01, gap.over_best_low + 1e-9, gap.over_best_high - 0.01, gap.over_best_high + 1e-9
    found = [judged(analysis, greatest_cohort_ratio=limit)[0] for limit in limits]
    assert [(each.passed, each.conclusive) for each in found] == [
        (False, True),
        (True, False),
        (True, False),
        (True, True),
    ]
    assert [each.value for each in found] == pytest.approx([gap.over_best_low] * 4)
    assert ["cannot tell for the miss rate or FNIR" in each.message for each in found] == [False, True, True, False]
    assert "highest for 'b', and lowest for 'a'" in found[0].message


@pytest.mark.parametrize(("misses", "owners", "passed"), [([0, 0], 30, True), ([5, 5], 29, False), ([9], 99, False)])
def test_the_cohort_gate_without_errors_or_groups_cannot_tell(misses, owners, passed):
    [found] = judged(with_groups(misses, owners), greatest_cohort_ratio=2)
    assert (found.passed, found.conclusive, found.value) == (passed, False, None)
    assert ("lack of errors" if passed else "fewer than two groups") in found.message


def test_no_drop_reports_the_audit_since_which_each_figure_is_worst(usual):
    earlier = {"weak": analysis_of(MATED - 1, OTHERS), "strong": analysis_of(MATED + 1, OTHERS), "lost": None}
    [found] = judged(usual, earlier, no_drop=True)
    later = MATED + 1 > PEAKS
    assert found.value == pytest.approx(
        FIRST.mean() - later.mean() + paired_reach(later, FIRST, stats.norm.isf(0.025 / 3))
    )
    assert not found.passed and found.message.count("Since strong, the best of 2 earlier audits") == 2
    assert "compared with lost" in found.message and "--baseline" in found.message
    [alone] = judged(usual, {"weak": earlier["weak"]}, no_drop=True)
    assert alone.passed and alone.conclusive and "best of" not in alone.message and "--baseline" not in alone.message


@pytest.mark.parametrize(
    ("audits", "more_alarms", "passed"), [(1, 6, True), (1, 7, False), (3, 8, True), (3, 9, False)]
)
def test_no_drop_shares_its_chance_among_the_audits_and_the_figures(audits, more_alarms, passed):
    """With k more alarms, z is k / √(k - k²/60 + 1). It must pass 2.58 for two figures, or 2.94 for six."""

    def with_alarms(count):
        analysis = analysis_of(np.full(60, 9), np.where(np.arange(60) < count, 1.0, 0.0)[:, None] - [0, 1])
        summary = analysis.probes.summary
        summary = replace(
            summary,
            settings=replace(summary.settings, thresholds=(0.5,)),
            accepted=(summary.best_score >= 0.5).sum(axis=1, keepdims=True),
        )
        return replace(analysis, probes=replace(analysis.probes, summary=summary))

    [found] = judged(with_alarms(more_alarms), dict.fromkeys("abc"[:audits], with_alarms(0)), no_drop=True)
    assert found.passed == passed


def test_no_drop_with_nothing_to_compare(usual):
    [first], [lost] = judged(usual, no_drop=True), judged(usual, {"a": None, "b": None}, no_drop=True)
    assert (first.passed, first.conclusive, lost.passed, lost.conclusive) == (True, False, False, False)
    assert lost.message.startswith("Since b, ") and first.limit == lost.limit == 0
