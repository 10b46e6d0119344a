"""Each group's rates, and the gaps between groups, in cases that can be counted by hand."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from riskscale.analysis.base import Analysis, Grouping
from riskscale.analysis.cohorts import _disparities, cohorts
from riskscale.analysis.probes import ProbeSet
from riskscale.options.audit import Questions
from riskscale.result import Group, Prediction
from tests.analysis.by_hand import analysis_of, gallery_of, normal_scores, wilson_limits


def group_with(name, misses, owners):
    low, high = wilson_limits(1 - misses / owners, owners)
    predictions = [
        Prediction("recommended", 9, 1, 1 - misses / owners, low, high),
        Prediction("recommended", 9, 2, 1, 1, 1),
    ]
    return Group(name, owners, owners, False, tuple(predictions), ())


def gap_between(**counts):
    """For each group, its misses and its owners."""
    overall = group_with("", *np.sum(list(counts.values()), axis=0))
    gaps = list(_disparities(overall, [group_with(name, *count) for name, count in counts.items()]))
    return gaps[0] if gaps else None


def test_the_gap_between_two_groups_shares_5_percent_among_three_figures_and_two_directions():
    """With counts this large, the logarithm of the ratio is normal."""
    gap = gap_between(a=(300_000, 10**6), b=(100_000, 10**6))
    reach = stats.norm.isf(0.05 / 3 / 2) * np.sqrt(0.7 / 300_000 + 0.9 / 100_000)
    assert np.log([gap.over_best / gap.over_best_low, gap.over_best_high / gap.over_best]) == pytest.approx(
        [reach, reach], rel=1e-3
    )


def test_the_worst_group_is_set_against_the_whole_the_best_and_the_geometric_mean():
    gap = gap_between(a=(20, 200), b=(400, 1000), c=(9, 30))
    whole = 429 / 1230
    assert (gap.figure, gap.size, gap.group, gap.best_group) == ("miss", 9, "b", "a")
    expected = np.array([0.4, wilson_limits(0.4, 1000)[0], wilson_limits(0.3, 30)[1]]) / whole
    assert (gap.ratio, gap.low, gap.high) == pytest.approx(expected)
    assert (gap.over_best, gap.over_geometric_mean) == pytest.approx((4, 0.4 / stats.gmean([0.1, 0.4, 0.3])))
    assert gap.gini == pytest.approx(2 * (0.3 + 0.2 + 0.1) / (2 * 9 * 0.8 / 3) * 3 / 2)


def test_a_group_without_errors_counts_as_having_half_of_one():
    gap = gap_between(a=(0, 50), b=(16, 100))
    assert (gap.gini, gap.over_geometric_mean) == pytest.approx((1, 0.16 / stats.gmean([0.01, 0.16])))
    assert gap.over_best is gap.over_best_high is None
    assert gap_between(a=(0, 50), b=(1, 1000)).over_geometric_mean == pytest.approx(1)


def test_a_gap_needs_errors_and_a_spread_needs_two_groups():
    assert gap_between(a=(0, 50), b=(0, 50)) is None
    alone = gap_between(a=(5, 50))
    assert (alone.ratio, alone.gini) == (pytest.approx(1), None)
    whole, flawless = group_with("", 5, 200), [group_with(name, 0, 50) for name in "ab"]
    assert [(gap.ratio, gap.gini) for gap in _disparities(whole, flawless)] == [(0, None)]
    assert list(_disparities(whole, [])) == []


SITES = {"good": 30, "small": 29, "broken": 31, "visitor": 20, "poor": 40}
SITE = np.repeat(np.arange(5), list(SITES.values()))


def by_site(sign=1, **asked):
    """There are 12 testers, of whom the first three are of the kind x."""
    mated, others = normal_scores(150, 12)
    mated[SITE == 2] = np.nan
    mated[SITE == 4] -= 2
    others[0, 0] = 2.2  # Just at the threshold.

    def kinds(testers):
        return np.where(testers < "tester00003", "x", "y")

    grouping = Grouping("site", list(SITES), SITE, {"x": 0.25, "y": 0.75}, kinds)
    layout = {"strangers": np.flatnonzero(SITE == 3), "sign": sign}
    [found] = cohorts(analysis_of(mated, others, {"sizes": [13], **asked}, [grouping], **layout))
    return mated, others, found


@pytest.mark.parametrize("sign", [1, -1])
def test_each_group_is_counted_at_the_strictest_threshold(sign):
    mated, others, found = by_site(sign, thresholds=[sign * 1.5, sign * 2.2], ranks=[3])
    above, alarm = (others > mated[:, None]).sum(axis=1), others.max(axis=1) >= 2.2
    assert (found.size, found.threshold) == (13, sign * 2.2)
    assert [(group.owners, group.mated_probes) for group in found.groups] == [(n, n) for n in (30, 29, 31, 0, 40)]
    assert [group.too_small for group in found.groups] == [False, True, False, True, False]
    for number, group in enumerate(found.groups):
        members, [row] = number == SITE, group.open_set
        assert (row.size, row.rank, row.threshold) == (13, 1, sign * 2.2)
        assert row.fpir == pytest.approx(alarm[members].mean())
        assert row.fpir_non_mated == (row.fpir if group.name == "visitor" else None)
        rates = [np.mean(((above < rank) & ~np.isnan(mated))[members]) for rank in (1, 3)]
        fnir = 1 - np.mean(((above == 0) & (mated >= 2.2))[members])
        expected = [None] * 3 if group.name == "visitor" else [*rates, fnir]
        assert [*(each.rate for each in group.predictions), row.fnir] == pytest.approx(expected)
    assert found.groups[2].predictions[0].high == pytest.approx(wilson_limits(0, 31)[1])
    assert {gap.figure: gap.group for gap in found.disparities if gap.figure != "fpir"} == {
        "miss": "broken",
        "fnir": "broken",
    }

    of_kind = {"x": others.argmax(axis=1) < 3, "y": others.argmax(axis=1) >= 3}
    table = []
    for number, (site, searches) in enumerate(SITES.items()):
        for kind, share in (("x", 0.25), ("y", 0.75)):
            alarms = (alarm & of_kind[kind] & (number == SITE)).sum()
            table.append((site, kind, searches, alarms, alarms / searches, share))
    assert list(map(astuple, found.false_candidates)) == table


@pytest.mark.parametrize(("targets", "alarms"), [((), 1), ((0.3, 0.1), 15)])
def test_without_a_threshold_the_groups_share_that_of_the_least_target(targets, alarms):
    _, others, found = by_site(target_fpirs=targets)
    assert (others.max(axis=1) >= found.threshold).sum() == alarms


def test_if_no_threshold_meets_the_target_the_groups_have_only_their_rates():
    grouping = Grouping("half", ["a", "b"], np.arange(4) // 2, {"x": 1}, lambda testers: testers)
    [found] = cohorts(analysis_of([0, 0, np.nan, np.nan], np.ones((4, 3)), {"sizes": [2]}, [grouping]))
    assert (found.threshold, found.false_candidates) == (None, ())
    assert [([row.size for row in group.predictions], group.open_set) for group in found.groups] == [([2, 4], ())] * 2


def test_groups_of_a_gallery_without_labels_have_only_false_alarms():
    _, others = normal_scores(70, 69)
    probes = ProbeSet.of(gallery_of(others))
    grouping = Grouping("half", ["a", "b"], np.arange(70) // 40)
    [found] = cohorts(Analysis(probes, Questions(sizes=[70], thresholds=[2.5]), [grouping]))
    alarm = others.max(axis=1) >= 2.5
    assert [(group.owners, group.predictions) for group in found.groups] == [(40, ()), (30, ())]
    assert [group.open_set[0].fpir for group in found.groups] == pytest.approx([alarm[:40].mean(), alarm[40:].mean()])
    assert [gap.figure for gap in found.disparities] == ["fpir"]
