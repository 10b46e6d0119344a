"""Which pairs count: not a sample with itself, nor those that were not compared, nor a subject's lesser entries."""

import numpy as np
import pytest

from riskscale.scan import binning
from tests.oracles import BruteForce, lists_dataset, scores_dataset
from tests.scan.test_counts import assert_agrees, scanned


def test_a_sample_is_not_its_own_mate_and_pairs_that_were_not_compared_do_not_count():
    rng, subject = np.random.default_rng(0), np.arange(30) // 3
    scores, compared = rng.random((30, 30)) + np.eye(30), (rng.random((30, 30)) < 0.6) | np.eye(30, dtype=bool)
    names = {"probe_id": ("probe", np.arange(30)), "gallery_id": ("gallery", np.arange(30))}
    dataset = scores_dataset(scores, subject, subject, compared=(("probe", "gallery"), compared), **names)
    truth = BruteForce.of(np.where(compared & (scores < 1), scores, np.nan), subject, subject)
    summary = scanned(dataset, (16, 16), thresholds=[0.5])
    assert_agrees(summary, truth, 0.5)
    assert summary.panel_probe.tolist() == np.flatnonzero(~np.isnan(truth.mated)).tolist() != list(range(30))


def test_a_subject_that_is_listed_twice_counts_once():
    scores, gallery = np.array([[5.5, 9.5, 8.5, 1.5]]), np.array([0, 1, 1, 2])
    summary = scanned(lists_dataset(scores, [0], gallery, 4), (1, 4), thresholds=[8])
    assert (summary.above[0], summary.accepted[0, 0], summary.best_score[0, :2].tolist()) == (1, 1, [9.5, 1.5])


@pytest.mark.parametrize(
    ("row", "censored"),
    [([5, 9, 7, 1, 0], False), ([5, 9, 5, 1, 0], True), ([5, 9, 9, 1, 0], True), ([2, 9, 7, 5, 0], True)],
    ids=["last and alone", "last in a tie", "last among coarse scores", "not listed"],
)
def test_a_mate_at_the_end_of_its_list_may_stand_lower(row, censored):
    assert scanned(lists_dataset(np.array([row], float), [0], np.arange(5), 3), (1, 3)).censored[0] == censored


def test_the_sampled_pairs_do_not_fall_in_step_with_the_subjects(monkeypatch):
    monkeypatch.setattr(binning, "SAMPLED_PAIRS", 120 * 120 // 4)
    who = np.arange(120)
    scores = ((who[:, None] + who) % 2).astype("f8")  # As when two kinds of people take turns.
    histogram = scanned(scores_dataset(scores, who, who), (120, 120)).histogram
    assert histogram.share_above(np.ones(1), ties=1)[0] == pytest.approx(0.5, abs=0.02)
