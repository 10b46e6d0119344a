"""FPIR is the strangers' rate. Probes with their mates removed help only while they score alike."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from riskscale import run_audit
from riskscale.analysis.base import Grouping
from riskscale.analysis.changes import open_set_differences
from riskscale.analysis.cohorts import cohorts
from riskscale.analysis.omissions import omissions
from riskscale.analysis.strangers import gap_to_strangers, p_value_of_rates
from riskscale.text import layout, tables
from tests.analysis.by_hand import analysis_of, normal_scores, summary_of, wilson_limits
from tests.oracles import scores_dataset

MATED, STRANGERS, TESTERS = 2000, 500, 50
IS_STRANGER = np.arange(MATED + STRANGERS) >= MATED


def audit(shift, seed=0, asked=None, groupings=(), sign=1):
    """The strangers' scores are higher by ``shift``. Also returns each search's best non-match."""
    mated, others = normal_scores(MATED + STRANGERS, TESTERS, seed=seed)
    others[IS_STRANGER] += shift
    found = analysis_of(mated, others, asked, groupings, strangers=np.flatnonzero(IS_STRANGER), sign=sign)
    return found, others.max(axis=1)


def test_strangers_who_score_alike_are_pooled_and_also_given_alone():
    analysis, peaks = audit(0)
    row = analysis.open_set.row(3, TESTERS + 1, 1)
    rate = (peaks[IS_STRANGER] >= 3).mean()
    assert not list(omissions(analysis.probes))
    assert (row.fpir, row.fpir_non_mated) == pytest.approx(((peaks >= 3).mean(), rate))
    assert (row.fpir_non_mated_low, row.fpir_non_mated_high) == pytest.approx(wilson_limits(rate, STRANGERS), rel=0.002)


@pytest.mark.parametrize("shift", [0.6, -0.6])
@pytest.mark.parametrize("size", [TESTERS + 1, 4 * TESTERS])
def test_the_threshold_holds_for_strangers_who_differ(shift, size):
    analysis, _ = audit(shift)
    row = analysis.open_set.operating_point(0.05, size, 1).rates
    true_fpir = 1 - special.ndtr(row.threshold - shift) ** size
    assert true_fpir == pytest.approx(0.05, abs=0.025)
    assert (row.fpir, row.fpir_low, row.fpir_high) == (
        row.fpir_non_mated,
        row.fpir_non_mated_low,
        row.fpir_non_mated_high,
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_the_warning_gives_both_rates(sign):
    analysis, peaks = audit(0.6, sign=sign)
    [notice] = omissions(analysis.probes)
    threshold = analysis.probes.stranger_gap.threshold
    assert notice.code == "strangers-differ" and f"threshold of {sign * threshold:.6g}, " in notice.message
    assert f" {(peaks[IS_STRANGER] >= threshold).mean():.1%} of the searches for true strangers" in notice.message
    assert f" {(peaks[~IS_STRANGER] >= threshold).mean():.1%} of those for enrolled" in notice.message
    assert "the 500 searches for strangers alone" in notice.message


def share_told_apart(draw_peaks, owner, is_stranger, trials):
    blank = summary_of(np.ones(len(owner)), np.zeros((len(owner), 1)), strangers=np.flatnonzero(is_stranger))
    everyone = np.ones(len(owner), bool)
    summaries = (replace(blank, best_score=draw_peaks()[:, None]) for _ in range(trials))
    return np.mean([gap_to_strangers(summary, everyone, owner, 2) is not None for summary in summaries])


@pytest.mark.parametrize("searches_each", [1, 10])
def test_kinds_that_are_alike_are_seldom_told_apart(searches_each):
    """One person's searches raise their alarms together, and must not count as many."""
    rng = np.random.default_rng(0)
    owner = np.arange(1000) // searches_each

    def draw():
        return rng.normal(size=1000)[owner] + 0.1 * rng.normal(size=1000)

    assert share_told_apart(draw, owner, np.arange(1000) < 300, 300) <= 0.02


def test_a_difference_in_the_tail_alone_is_found():
    rng = np.random.default_rng(0)
    look_alikes = 4.0 * (np.arange(2500) >= 2485)  # Three in a hundred strangers.
    assert share_told_apart(lambda: rng.normal(size=2500) + look_alikes, np.arange(2500), IS_STRANGER, 20) >= 0.9


@pytest.mark.parametrize("code", [-9999, np.nan])
def test_a_difference_is_found_where_nearly_every_search_returns_nothing(code):
    peaks = np.where(np.arange(2500) >= 2488, 1.0, code)
    assert share_told_apart(lambda: peaks, np.arange(2500), IS_STRANGER, 1) == 1


@pytest.mark.parametrize(("alarms", "is_told_apart"), [(3, False), (4, True)])
def test_the_level_of_the_test(alarms, is_told_apart):
    """If all k alarms fall on a fifth of the searches, p is 2 / 5 ** k: 0.016, or 0.0032."""
    peaks = 1.0 * (np.arange(2500) >= 2500 - alarms)
    assert share_told_apart(lambda: peaks, np.arange(2500), IS_STRANGER, 1) == is_told_apart


def test_that_a_stranger_meets_one_more_subject_is_no_difference():
    rng = np.random.default_rng(0)
    others = rng.normal(size=(8000, 2))
    others[:4000, 1] = np.nan
    assert analysis_of(np.full(8000, 3), others, strangers=range(4000, 8000)).probes.stranger_gap is None


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 30), (9, 2), (2, 40), (5, 0), (3, 12)])
def test_the_p_value_is_that_of_the_binomial(first, second):
    law = stats.binom(first + second, 0.2)
    expected = min(1, 2 * min(law.cdf(first), law.sf(first - 1)))
    assert p_value_of_rates(first / 100, 100, second / 400, 400) == pytest.approx(expected)


def test_a_group_without_strangers_then_has_no_fpir():
    group = np.where(np.arange(2500) < 1000, 0, np.where(np.arange(2500) < 2300, 1, 2))
    grouping = Grouping("site", ["enrolled", "both", "strangers"], group)
    analysis, peaks = audit(0.6, asked={"thresholds": 3.2, "sizes": TESTERS + 1}, groupings=[grouping])
    [found] = cohorts(analysis)
    rows = [each.open_set[0] for each in found.groups]
    assert rows[0].fpir is None and rows[0].fnir > 0
    assert [row.fpir for row in rows[1:]] == pytest.approx(
        [(peaks[2000:2300] >= 3.2).mean(), (peaks[2300:] >= 3.2).mean()]
    )
    assert rows[2].fpir_non_mated_low < rows[2].fpir_non_mated < rows[2].fpir_non_mated_high


@pytest.mark.parametrize("order", [1, -1])
def test_audits_are_compared_by_the_same_kind_of_search(order):
    (alike, peaks), (differing, others) = audit(0), audit(0.6)
    [change] = open_set_differences(*[alike, differing][::order], TESTERS + 1, (), [3.0])
    expected = [(best[IS_STRANGER] >= 3).mean() for best in (peaks, others)]
    assert [change.old, change.new][::order] == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, 0.7])
def test_gates_and_tables_go_by_the_strangers(tmp_path, shift):
    scores = np.random.default_rng(0).normal(size=(2500, 100))
    subject = np.where(IS_STRANGER, np.arange(2500), np.arange(2500) % 100)
    scores += 5 * (subject[:, None] == np.arange(100)) + shift * IS_STRANGER[:, None]
    gate = {"greatest_fpir": {"fpir": 0.04, "size": 100, "threshold": 4.0}}
    result = run_audit(scores_dataset(scores, subject, np.arange(100)), tmp_path, sizes=100, ranks=1, gates=gate)
    assert result.passed == (not shift)
    for point in result.operating_points if shift else ():
        assert (scores[IS_STRANGER].max(axis=1) >= point.threshold).mean() <= point.target_fpir
    text = layout.as_text(tables.answers(result))
    assert "FPIR of strangers" in text and ("strangers alone" in text) == (not shift)
