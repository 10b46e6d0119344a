"""A label that is nobody is fused column by column, or the user is told why not."""

import numpy as np
import pytest

from riskscale import InputError, fuse, run_audit
from riskscale.cli import main
from riskscale.fusion.labels import doubted_labels
from riskscale.inputs.dataset import open_dataset
from riskscale.scan.index import build_index
from tests.fusion.cases import IDS, codes, message, opened, z_sum
from tests.oracles import features_dataset, score_matrix, scores_dataset

PROBES = np.r_[IDS[:30], ["-1", "-1"]]
GALLERY = np.random.default_rng(0).permutation(np.r_[IDS[:30], ["-1"] * 20])
IS_MATE = (PROBES[:, None] == GALLERY) & (GALLERY != "-1")
MATRICES = [np.random.default_rng(seed).normal(size=IS_MATE.shape) + 1.5 * IS_MATE for seed in (1, 2)]
FIRST, SECOND = (scores_dataset(scores, PROBES, GALLERY) for scores in MATRICES)
NAMES = np.array([f"image {n}" for n in range(50)])
BACKWARDS = {"gallery": slice(None, None, -1)}


def named(data, names=NAMES):
    return data.assign(gallery_id=("gallery", names))


@pytest.mark.parametrize(
    "inputs",
    [
        [FIRST, SECOND],
        [named(FIRST), named(SECOND).isel(BACKWARDS)],
        [named(FIRST), SECOND],
        [named(FIRST), named(SECOND, np.arange(50))],
        [named(FIRST, np.zeros(50, int)), named(SECOND, np.zeros(50, int))],
    ],
    ids=["by position", "by id", "one has ids", "other ids", "repeated ids"],
)
def test_columns_of_nobody_stay_apart(tmp_path, inputs):
    fusion = fuse(inputs, tmp_path / "f", method="z")
    fused = opened(tmp_path / "f")
    np.testing.assert_allclose(fused.scores, z_sum(MATRICES, IS_MATE), atol=1e-5)
    assert fused.gallery_subject.values.tolist() == GALLERY.tolist()
    assert "'-1' may not be one person. Each of its templates keeps a column" in message(fusion, "junk-label")


def test_an_audit_can_take_them_as_distractors(tmp_path):
    fuse([FIRST, SECOND], tmp_path / "f", method="z")
    result = run_audit(tmp_path / "f", tmp_path / "audit", as_distractors=-1, sizes=50, target_fpirs=0.1)
    best = z_sum(MATRICES, IS_MATE)[:30].argmax(axis=1)
    assert result.counts.gallery_size == 50
    assert result.measured.cmc[0].rate == pytest.approx(np.mean(GALLERY[best] == PROBES[:30]))


def test_as_distractors_makes_each_a_subject(tmp_path):
    for number, data in enumerate([FIRST, SECOND]):
        data.to_zarr(tmp_path / f"{number}.zarr", consolidated=False)
    inputs = [str(tmp_path / "0.zarr"), str(tmp_path / "1.zarr")]
    assert main(["fuse", *inputs, "--out", str(tmp_path / "f"), "--method", "z", "--as-distractors", "-1"]) == 0
    fused = opened(tmp_path / "f")
    np.testing.assert_allclose(fused.scores, z_sum([scores[:30] for scores in MATRICES], IS_MATE[:30]), atol=1e-5)
    subjects = [f"-1 #{n}" if label == "-1" else label for n, label in enumerate(GALLERY)]
    assert fused.gallery_subject.values.tolist() == subjects
    assert not fused.attrs["fusion"]["warnings"]


def test_a_label_can_be_left_out_of_the_one_input_that_has_it(tmp_path):
    real = GALLERY != "-1"
    inputs = [FIRST.isel(probe=slice(30), gallery=real), SECOND.isel(BACKWARDS)]
    assert not fuse(inputs, tmp_path / "f", method="z", leave_out=-1).warnings
    expected = z_sum([scores[:30, real] for scores in MATRICES], IS_MATE[:30, real])
    np.testing.assert_allclose(opened(tmp_path / "f").scores, expected, atol=1e-5)
    for flag in ("leave_out", "as_distractors"):
        with pytest.raises(InputError, match="No sample of any input has the label '-2'"):
            fuse(inputs, tmp_path / "g", **{flag: [-1, -2]})


def test_columns_that_cannot_be_matched_are_never_merged_in_silence(tmp_path):
    inputs = [FIRST, SECOND.isel(BACKWARDS)]
    fusion = fuse(inputs, tmp_path / "f")
    assert fusion.subjects == 31 and "are merged into one column" in message(fusion, "junk-label")
    with pytest.raises(InputError, match="cannot be matched"):
        fuse(inputs, tmp_path / "g", as_distractors=-1)


def test_every_sample_of_nobody_among_features_is_enrolled_beside_subjects_of_two_templates(tmp_path):
    rng = np.random.default_rng(3)
    subject = np.r_[[-1] * 6, np.tile(np.arange(20), 3)]
    enrolled = np.r_[[True, False] * 3, np.arange(60) < 40]
    inputs = []
    matrices = []
    for order in (np.arange(66), rng.permutation(66)):
        vectors = rng.normal(size=(66, 8)) + 2 * rng.normal(size=(21, 8))[subject]
        more = {"enrolled": ("sample", enrolled), "sample_id": ("sample", np.arange(66))}
        inputs.append(features_dataset(vectors, subject, **more).isel(sample=order))
        scores = score_matrix(vectors[46:], vectors[:46], "cosine")
        matrices.append(np.hstack([scores[:, :6], np.maximum(scores[:, 6:26], scores[:, 26:])]))
    fuse(inputs, tmp_path / "f", method="z", as_distractors=-1)
    np.testing.assert_allclose(opened(tmp_path / "f").scores, z_sum(matrices, np.eye(20, 26, 6, bool)), atol=1e-5)


@pytest.mark.parametrize(
    ("more", "doubted"),
    [
        (["0", "0", "otherwise", "a-1"], set()),
        (["-1", "Unknown", "N/A"], {"-1", "Unknown", "N/A"}),
        (["-1", "-2", "-3", "-4"], set()),
        (["misc"] * 20, {"misc"}),
        (["s0"] * 20, set()),
    ],
)
def test_which_labels_are_doubted_without_a_look_at_their_scores(more, doubted):
    data = scores_dataset(np.zeros((10, 10 + len(more))), IDS[:10], np.r_[IDS[:10], more])
    assert doubted_labels(build_index(open_dataset(data))) == doubted


@pytest.mark.parametrize(("alike", "warnings"), [(3.6, ["junk-label"]), (4.4, [])])
def test_a_crowded_label_with_probes_goes_by_its_scores(tmp_path, alike, warnings):
    """Non-matches score about 100 and mates 108. The label has most of the probes."""
    probes = np.r_[IDS[:15], ["misc"] * 20]
    gallery = np.r_[IDS[:15], ["misc"] * 10]
    rng = np.random.default_rng(4)
    scores = 100 + rng.normal(0, 0.1, (35, 25)) + (probes[:, None] == gallery) * np.where(gallery == "misc", alike, 8)
    scores[0, 0] = np.nan
    strong = 100 + rng.normal(0, 0.1, (35, 25)) + (probes[:, None] == gallery) * 8
    fusion = fuse([scores_dataset(own, probes, gallery) for own in (scores, strong)], tmp_path / "f")
    assert (fusion.subjects, codes(fusion)) == (16, warnings)
    assert all("'misc' has far more samples" in notice.message for notice in fusion.warnings)


def test_any_other_merging_of_templates_is_mentioned(tmp_path, caplog):
    caplog.set_level("INFO", "riskscale")
    single = scores_dataset(MATRICES[0][:10, :10], IDS[:10], IDS[:10])
    fuse([single, single], tmp_path / "f")
    assert "become one column" not in caplog.text
    fuse([single, single.isel(gallery=[0, *range(10)])], tmp_path / "g")
    assert "become one column" in caplog.text
