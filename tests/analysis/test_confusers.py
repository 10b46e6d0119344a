"""The rule for suspected duplicates, on both sides of each of its limits."""

import math
from dataclasses import astuple

import numpy as np
import pytest

from riskscale.analysis.confusers import nearest_confusers, suspected_duplicates
from tests.analysis.by_hand import analysis_of, normal_scores


def ordinary(probes, testers=20, scale=2.5):
    """Scores whose j-th gap is scale / j, as in an exponential tail."""
    return np.tile(7.3 - scale * np.r_[0, np.cumsum(1 / np.arange(1, testers))], (probes, 1))


def planted(leads, owns, testers=20, probes=10):
    """The first probes' best testers and mates stand so many scales above the first score that cannot be suspect."""
    others = ordinary(probes, testers)
    rest = others[0, 2 if testers >= 8 else 1]
    mated = np.full(probes, rest + 0.1)
    mated[: len(owns)] = rest + 2.5 * np.array(owns)
    others[: len(leads), 0] = rest + 2.5 * np.array(leads)
    return mated, others


def suspects(mated, others, **layout):
    found = suspected_duplicates(analysis_of(mated, others, **layout))
    return [(int(row.owner[-5:]), int(row.tester[-5:]), row.probes) for row in found]


@pytest.mark.parametrize("testers", [3, 4, 7, 8, 20])
@pytest.mark.parametrize(
    ("lead", "own", "is_suspect"),
    [(3.02, 3, True), (2.98, 3, False), (6.02, 10, True), (5.98, 10, False), (9, 1.82, True), (9, 1.78, False)],
)
def test_a_suspect_is_three_scales_clear_and_60_percent_of_the_way_to_a_mate_that_is_clear_too(
    lead, own, is_suspect, testers
):
    assert suspects(*planted([lead], [own], testers)) == [(0, 0, 1)] * is_suspect


def test_among_many_probes_a_suspect_must_be_further_out():
    far = math.log(400) - 1
    assert suspects(*planted([far - 0.02, far + 0.02], [far + 0.5] * 2, probes=400)) == [(1, 0, 1)]


@pytest.mark.parametrize(("testers", "found"), [(7, []), (8, [(0, 0, 1), (0, 1, 1)])])
def test_two_testers_may_both_be_suspect_unless_the_gallery_is_tiny(testers, found):
    mated, others = planted([9], [10], testers)
    others[0, 1] = others[0, 0] - 0.5
    assert suspects(mated, others) == found


@pytest.mark.parametrize(("lead", "is_suspect"), [(6.05, True), (5.95, False)])
def test_the_scale_is_half_the_probes_own_and_half_the_usual_one_among_the_best_16(lead, is_suspect):
    mated, others = planted([], [])
    others[0] = ordinary(1, scale=3 * 2.5)
    others[:, 16:] -= 1000
    others[0, 0] = mated[0] = others[0, 2] + 2.5 * lead
    mated[0] += 0.1
    assert suspects(mated, others) == [(0, 0, 1)] * is_suspect


@pytest.mark.parametrize(("lead", "is_suspect"), [(3.02, True), (2.98, False)])
def test_with_two_testers_the_scale_is_the_usual_gap(lead, is_suspect):
    assert suspects(*planted([lead], [3.5], testers=2)) == [(0, 0, 1)] * is_suspect
    assert suspects([9.5] * 10, ordinary(10, testers=1)) == []


def test_an_exact_tie_is_a_copy_unless_scores_are_whole_or_others_tie_too():
    others = ordinary(7)
    others[2] += 8 - others[2, 0]
    others[3, 9] = others[3, 8]
    others[4] -= 20
    mated = others[:, 0].copy()
    mated[1] = others[1, 1]
    mated[5] += 1e-9
    mated[6] -= 1e-9
    assert sorted(suspects(mated, others)) == [(0, 0, 1), (1, 1, 1), (4, 0, 1)]


@pytest.mark.parametrize(
    ("suspect_in", "clear_without", "is_listed"),
    [(1, 0, True), (1, 1, True), (1, 2, False), (3, 3, True), (3, 4, False)],
)
def test_a_tester_is_listed_if_suspect_in_half_of_the_owners_clear_probes(suspect_in, clear_without, is_listed):
    """All twelve probes are one owner's. Where the tester is suspect, only it is clear."""
    mated, others = planted([9] * suspect_in, [2] * suspect_in + [3.02] * clear_without + [2.98] * 3, probes=12)
    assert suspects(mated, others, owner=[4] * 12) == [(4, 0, suspect_in)] * is_listed


@pytest.mark.parametrize("sign", [1, -1])
def test_the_strongest_come_first_with_the_scores_of_their_best_probe(sign):
    mated, others = planted([0, 7, 8, 9, 7.5], [0, 10, 10.5, 11, 11.5])
    mated[0] = np.nan
    others[4] = np.roll(others[4], 6)
    analysis = analysis_of(mated, others, owner=[0, 3, 2, 3, 2, 5, 6, 7, 8, 9], sign=sign)
    assert list(map(astuple, suspected_duplicates(analysis))) == [
        ("owner00003", "tester00000", 2, sign * others[3, 0], sign * mated[3]),
        ("owner00002", "tester00000", 1, sign * others[2, 0], sign * mated[2]),
        ("owner00002", "tester00006", 1, sign * others[4, 6], sign * mated[4]),
    ]


def test_an_owners_nearest_are_the_three_testers_with_the_best_score_against_any_probe():
    mated, others = (scores.round(1) for scores in normal_scores(60, 9))
    owner = np.random.default_rng(0).permutation(np.arange(60) // 3)
    best = np.array([others[owner == number].max(axis=0) for number in range(20)])
    found = nearest_confusers(analysis_of(mated, others, owner=owner).probes, owner)
    assert found.tolist() == np.argsort(-best, kind="stable")[:, :3].tolist()
