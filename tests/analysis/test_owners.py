"""The table of owners, and how far their misses go together."""

import csv
from collections import Counter
from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from riskscale.analysis.base import Analysis
from riskscale.analysis.owner_effect import owner_effect
from riskscale.analysis.owners import at_risk, owners_csv
from riskscale.analysis.probes import ProbeSet
from tests.analysis.by_hand import analysis_of, gallery_of, names, normal_scores, with_counts


def with_misses(by_owner):
    """A list for each owner, with 1 for a miss and NaN for a failed probe."""
    owner = np.repeat(np.arange(len(by_owner)), list(map(len, by_owner)))
    shuffled = np.random.default_rng(0).permutation(len(owner))
    return analysis_of(*with_counts(np.concatenate(by_owner)[shuffled], 5), owner=owner[shuffled])


def rows_of(analysis):
    return list(csv.DictReader(owners_csv(analysis).decode().splitlines()))


def test_the_correlation_is_the_intraclass_one_and_its_chance_that_of_all_the_shuffles():
    repeated = [[1, 1, 1, 0], [0, 0], [0, 0, 0, 1, 0, 0], [1, 1, 1], [0, 0, 0], [0, 1]]
    correlation, chance = owner_effect(with_misses([*repeated[:3], [1, np.nan, 1], *repeated[4:], [1], [0]]))
    sizes = np.array(list(map(len, repeated)))
    ratio = stats.f_oneway(*repeated).statistic
    typical = sizes.mean() - sizes.var(ddof=1) / sizes.sum()
    assert correlation == pytest.approx((ratio - 1) / (ratio - 1 + typical))

    def between(*groups, axis):
        return sum(group.sum(axis) ** 2 / group.shape[axis] for group in groups)

    expected = stats.permutation_test(repeated, between, alternative="greater", rng=0).pvalue
    assert chance == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("by_owner", "expected"),
    [
        ([[1, 1, 1]] * 10 + [[0, 0, 0]] * 10, (1, 1 / 500)),
        ([[1, 0]] * 2, (0, 1)),
        ([[1, 0, 0]] * 7, (0, 1)),
        ([[1, 0], [1], [0]], (None, None)),
        ([[1], [0]], (None, None)),
        ([[0, 0], [0, 0], [1]], (None, None)),
    ],
)
def test_owners_who_differ_wholly_or_not_at_all_or_cannot_show_it(by_owner, expected):
    assert owner_effect(with_misses(by_owner)) == pytest.approx(expected)


def test_of_very_many_probes_only_the_first_owners_are_shuffled(monkeypatch):
    monkeypatch.setattr("riskscale.analysis.owner_effect._SHUFFLED_PROBES", 4)
    assert owner_effect(with_misses([[1, 1], [0, 0], [1, 0], [1, 0]]))[0] == 1


def test_an_owners_miss_rate_is_moved_towards_everyones():
    by_owner = [[1, 1, np.nan, 0], [0, 0], [1], [0] * 6, [np.nan] * 3, [1, 1, 1, 1, 0]]
    analysis = with_misses(by_owner)
    found, expected = at_risk(analysis), {}
    assert 0.2 < found.owner_correlation < 0.8
    for name, outcomes in zip(names("owner", range(6)), by_owner, strict=True):
        probes, own = len(outcomes), np.nan_to_num(outcomes, nan=1).mean()
        weight = probes * found.owner_correlation / (1 + (probes - 1) * found.owner_correlation)
        expected[name] = weight * own + (1 - weight) * 11 / 21
    assert {row.owner: row.expected_miss_rate for row in found.owners} == pytest.approx(expected)
    assert [row.owner for row in found.owners] == sorted(expected, key=expected.get, reverse=True)


def test_each_column_is_a_mean_over_the_owners_scored_probes():
    mated, others = (scores.round() for scores in normal_scores(31, 9, 1, failed=2))
    others[5::4, 0] = np.nan
    owner = np.r_[np.arange(30) % 10, 99]
    rows = {row["owner"]: row for row in rows_of(analysis_of(mated, others, owner=owner, strangers=[30]))}
    above, tied = (others > mated[:, None]).sum(axis=1), (others == mated[:, None]).sum(axis=1)
    testers, count = (~np.isnan(others)).sum(axis=1), above + tied / 2
    first = [
        stats.hypergeom.pmf(0, z, np.arange(a, a + t + 1), 8).mean()
        for z, a, t in zip(testers, above, tied, strict=True)
    ]
    assert len(rows) == 10
    for number, name in enumerate(names("owner", range(10))):
        scored = (owner == number) & ~np.isnan(mated)
        expected = {
            "probes": 3,
            "failed_probes": number < 2,
            "testers": testers[scored].mean(),
            "mean_count": count[scored].mean(),
            "risk": (count / testers)[scored].mean(),
            "rank1_rate": np.sum(first, where=scored) / 3,
        }
        assert [float(rows[name][column]) for column in expected] == pytest.approx(list(map(float, expected.values())))
        nearest = names("tester", np.argsort(-np.nanmax(others[owner == number], axis=0), kind="stable")[:3])
        assert [rows[name][f"confuser_{place}"] for place in (1, 2, 3)] == nearest.tolist()


def test_owners_of_one_probe_go_by_risk_and_an_unknown_risk_comes_first():
    found = at_risk(analysis_of(*with_counts([0, 1, 7, 2, np.nan], 10), listed=4))
    expected = [("owner00002", None, 0), ("owner00004", None, 0), ("owner00003", 0.2, 0), ("owner00001", 0.1, 0)]
    assert [(row.owner, row.risk, row.rank1_rate) for row in found.owners] == [*expected, ("owner00000", 0, 1)]
    assert [row.expected_miss_rate for row in found.owners] == pytest.approx([0.8] * 5)


def test_the_20_worst_owners_are_listed_with_the_20_testers_nearest_to_most_owners():
    mated, others = normal_scores(60, 70, 1)
    found = at_risk(analysis_of(mated, others))
    nearest = [tuple(names("tester", row)) for row in np.argsort(-others)[:, :3]]
    worst = np.argsort(-(others > mated[:, None]).sum(axis=1), kind="stable")[:20]
    assert [(row.owner, row.confusers) for row in found.owners] == [(f"owner{n:05}", nearest[n]) for n in worst]
    times = Counter(sorted(np.ravel(nearest)))
    assert list(map(astuple, found.confusers)) == times.most_common(20)


def test_a_tester_near_one_owner_is_no_frequent_confuser_and_a_short_list_leaves_blanks():
    analysis = analysis_of([9, 9], [[3, 2, np.nan], [3, np.nan, 2]])
    found = at_risk(analysis)
    assert [row.confusers for row in found.owners] == [("tester00000", "tester00001"), ("tester00000", "tester00002")]
    assert list(map(astuple, found.confusers)) == [("tester00000", 2)]
    assert [row["confuser_3"] for row in rows_of(analysis)] == ["", ""]


def test_the_100_strongest_duplicates_are_listed_and_all_are_counted():
    mated, others = normal_scores(110, 30, 50)
    others[:105, 7] = 45
    analysis = analysis_of(mated, others, owner=np.arange(110) + 100_000)
    found = at_risk(analysis)
    assert (len(found.suspected_duplicates), found.suspected_duplicate_count) == (100, 105)
    assert Counter(row["suspected_duplicate"] for row in rows_of(analysis)) == {"tester00007": 105, "": 5}


def test_a_gallery_without_labels_has_no_owners():
    summary = gallery_of(normal_scores(20, 19)[1])
    found = at_risk(Analysis(ProbeSet.of(summary)))
    assert (found.owners, found.confusers, found.suspected_duplicate_count) == ((), (), 0)
