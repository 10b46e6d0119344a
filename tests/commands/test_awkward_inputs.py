"""Inputs that have misled users of other tools, each with its right answer."""

import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, run_audit
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset

NAN = np.nan


@pytest.fixture
def audit(tmp_path):
    return lambda dataset, **options: run_audit(dataset, tmp_path, **options)


def mate_first(rows, subjects=None, **others):
    """Every probe is the first column's subject, unless ``subjects`` says otherwise."""
    return scores_dataset(rows, subjects or [0] * len(rows), np.arange(len(rows[0])), **others)


def warning(result, code):
    return next(notice.message for notice in result.warnings if notice.code == code)


def test_ties_are_broken_at_random(audit):
    first = audit(mate_first([[0.5, 0.5, 0.5]])).measured.cmc[0]
    assert (first.rate, first.best, first.worst) == pytest.approx((1 / 3, 1, 0))


def test_a_failed_probe_is_a_miss_at_every_size_and_rank(audit):
    result = audit(mate_first([[0.9, 0.1], [NAN, 0.1]]), sizes=[2, 5], ranks=[1, 10])
    assert (result.measured.cmc[0].rate, result.counts.failed_probes) == (0.5, 1)
    assert max(p.rate for p in result.predictions if p.rate is not None) == 0.5


def test_zero_vectors_are_never_a_success(audit):
    with pytest.raises(InputError, match="All 3 mated probes failed"):
        audit(features_dataset(np.vstack([np.eye(3), np.zeros((3, 3))]), [0, 1, 2, 0, 1, 2]))


def test_a_template_that_cannot_be_compared_leaves_the_gallery(audit):
    features = np.vstack([np.eye(4), np.eye(4)])
    features[0] = 0
    result = audit(features_dataset(features, [0, 1, 2, 3] * 2))
    assert (result.measured.cmc[0].rate, result.counts.failed_probes, result.counts.gallery_size) == (0.75, 1, 3)


def test_a_probe_with_no_mate_is_not_a_miss(audit):
    result = audit(mate_first([[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]], [0, 0, 7]))
    assert (result.measured.cmc[0].rate, result.counts.non_mated_probes) == (0.5, 1)


def test_the_best_of_several_mates_counts(audit):
    dataset = scores_dataset([[9, 8, 3, 2, 1], [1, 2, 5, 4, 3]], [0, 0], [0, 0, 1, 2, 3])
    assert [point.rate for point in audit(dataset).measured.cmc[:4]] == [0.5, 0.5, 0.5, 1]


def test_two_templates_of_one_tester_count_once(audit):
    assert [point.rate for point in audit(scores_dataset([[5, 9, 8, 1]], [0], [0, 1, 1, 2])).measured.cmc[:2]] == [0, 1]


def test_a_sample_never_meets_itself(audit):
    # The first sample's score with itself is not its best, so dropping the best score would be wrong.
    scores = [[5, 2, 9, 0], [8, 9, 1, 0], [0, 1, 9, 7], [8, 1, 7, 9]]
    names = {"probe_id": ("probe", list("abcd")), "gallery_id": ("gallery", list("abcd"))}
    assert audit(scores_dataset(scores, [0, 0, 1, 1], [0, 0, 1, 1], **names)).measured.cmc[0].rate == 0.5


def test_distances_declared_as_similarities(audit):
    assert "--lower-is-better" in warning(audit(mate_first([[0.1, 0.8, 0.9], [0.2, 0.7, 0.6]])), "worse-than-chance")


def test_rates_are_averaged_over_probes(audit):
    assert audit(mate_first([[2, 1], [2, 1], [2, 1]], [0, 0, 1])).measured.cmc[0].rate == pytest.approx(2 / 3)


def test_the_owner_under_another_id_is_a_tester(audit):
    features = np.array([[1, 0.1], [1, 0.1], [0, 1], [1, 0.2]], "f4")
    first = audit(features_dataset(features, ["a", "alias", "b", "a"])).measured.cmc[0]
    assert (first.worst, first.rate, first.best) == (0, 0.5, 1)


@pytest.mark.parametrize(("dtype", "offset"), [("f2", 0), ("u1", 200), ("f4", 1e5), ("f8", 1e9)])
@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_narrow_types_and_far_vectors_give_the_float64_answer(audit, dtype, offset, metric):
    rng, subject = np.random.default_rng(0), np.tile(np.arange(80), 2)
    features = (rng.integers(0, 30, (80, 6))[subject] + rng.integers(0, 14, (160, 6)) + offset).astype(dtype)
    truth = BruteForce.of(score_matrix(features[80:], features[:80], metric), subject[:80], subject[:80])
    result = audit(features_dataset(features, subject), metric=metric)
    assert result.measured.cmc[0].rate == pytest.approx(np.mean((truth.above == 0) / (truth.tied + 1)))


def test_pairs_that_were_not_compared_are_not_zeros(audit):
    compared = (("probe", "gallery"), [[True, True, True, False], [True] * 4])
    result = audit(mate_first([[-1, -2, -3, 0], [-1, -2, -3, -4]], compared=compared))
    assert (result.measured.cmc[0].rate, result.counts.gallery_size) == (1, 3)
    assert warning(result, "missing-comparisons").startswith("1 non-mated")


def test_one_probe_with_few_testers_does_not_shrink_the_gallery(audit):
    scores = np.tile(np.arange(20.0)[::-1], (30, 1))
    scores[0, 3:] = NAN
    counts = audit(mate_first(scores)).counts
    assert (counts.gallery_size, counts.left_out_probes) == (20, 1)


def test_owner_tester_scores(audit):
    dataset = xr.Dataset({"scores": (("probe", "gallery"), [[3, 4], [1, 4]]), "mated_scores": ("probe", [2, 2])})
    result = audit(dataset, higher_is_better=False)
    assert (result.measured.cmc[0].rate, result.counts.gallery_size, result.counts.owners) == (0.5, 3, 2)
