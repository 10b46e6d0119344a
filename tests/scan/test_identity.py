"""A probe and a template are one sample if they have one id and one vector, and only then."""

import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, run_audit, train_tbt
from riskscale.inputs.joined import join
from riskscale.scan.index import build_index
from riskscale.scan.labels import near_mates
from tests.inputs.opening import as_input
from tests.inputs.test_joined import QUICK, assert_counts
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset
from tests.scan.test_counts import scanned

RNG = np.random.default_rng(0)
SUBJECT, NUMBER = np.arange(60) // 2, np.arange(60)
PEOPLE = RNG.normal(size=(30, 8))
GALLERY, PROBES = (PEOPLE[SUBJECT] + 0.8 * RNG.normal(size=(60, 8)) for _ in range(2))
IS_COPY = NUMBER % 7 == 0
SOME_COPIES = np.where(IS_COPY[:, None], GALLERY, PROBES)


def numbered(vectors, subject=SUBJECT, number=NUMBER, **others):
    return features_dataset(vectors, subject, sample_id=("sample", number), **others)


def joined(gallery, probes, *distractors):
    return join(as_input(gallery), [as_input(file, unlabelled=True) for file in distractors], as_input(probes))


def one_sample(data):
    """The rows of each probe and template that are taken for one sample."""
    index = build_index(data)
    probe, template = np.nonzero(index.probes.sample[:, None] == index.testers.sample)
    return sorted(zip(index.probes.rows[probe].tolist(), index.testers.rows[template].tolist(), strict=True))


def test_files_that_each_number_their_samples_from_zero(tmp_path):
    result = run_audit(numbered(GALLERY), tmp_path, probes=numbered(PROBES), **QUICK)
    assert_counts(tmp_path, BruteForce.of(score_matrix(PROBES, GALLERY, "cosine"), SUBJECT, SUBJECT))
    assert "numbered-separately" in {notice.code for notice in result.warnings}


@pytest.mark.parametrize("number", [NUMBER, NUMBER % 2, NUMBER * 0], ids=["by file", "by subject", "all the same"])
@pytest.mark.parametrize("files", [1, 2])
def test_only_the_copies_are_one_sample(number, files):
    if files == 2:
        data = joined(numbered(GALLERY, number=number), numbered(SOME_COPIES, number=number))
    else:
        both = np.vstack([GALLERY, SOME_COPIES]), np.tile(SUBJECT, 2), np.tile(number, 2)
        data = as_input(numbered(*both, enrolled=("sample", np.arange(120) < 60)))
    assert one_sample(data) == [(60 + row, row) for row in NUMBER[IS_COPY]]


def test_a_copy_is_found_though_the_other_ids_fall_across_subjects():
    order = np.r_[0, np.roll(NUMBER[1:], 5)]
    assert one_sample(joined(numbered(GALLERY), numbered(SOME_COPIES[order], SUBJECT[order]))) == [(60, 0)]


@pytest.mark.parametrize("copy", [GALLERY.astype("f4"), GALLERY.astype("f2"), GALLERY * (1 + 1e-7)])
def test_a_copy_may_be_rounded(copy):
    assert one_sample(joined(numbered(GALLERY), numbered(copy))) == [(60 + row, row) for row in NUMBER]


def test_vectors_far_from_the_origin_are_told_apart():
    assert one_sample(joined(numbered(GALLERY + 1e9), numbered(PROBES + 1e9))) == []


def test_a_sample_under_two_subjects_is_refused_but_failed_captures_are_not():
    def strangers(vectors):
        return numbered(vectors).drop_vars("subject")

    others = RNG.normal(size=(60, 8))
    assert one_sample(joined(numbered(GALLERY), numbered(PROBES), strangers(others), strangers(-others))) == []
    others[4] = PROBES[4]
    with pytest.raises(InputError, match="1 probes have the 'sample_id' and the vector"):
        one_sample(joined(numbered(GALLERY), numbered(PROBES), strangers(others)))
    others[9] = PROBES[4]
    others[5] = 0
    probes = np.where(np.isin(NUMBER, [5, 9])[:, None], others, PROBES)
    assert len(build_index(joined(numbered(GALLERY), numbered(probes), strangers(others))).probes) == 60


def test_with_ignore_same_and_a_transform(tmp_path):
    model = train_tbt((GALLERY, SUBJECT), tmp_path / "model", method="eigenfaces", dim=5)
    of_gallery, of_probes = NUMBER % 2, RNG.choice([0, 1, 2, np.nan], 60)
    gallery, probes = numbered(GALLERY, day=("sample", of_gallery)), numbered(SOME_COPIES, day=("sample", of_probes))
    run_audit(gallery, tmp_path / "out", probes=probes, ignore_same="day", transform=tmp_path / "model", **QUICK)

    own = SUBJECT[:, None] == SUBJECT
    skipped = own & (of_probes[:, None] == of_gallery) | np.diag(IS_COPY)
    kept = (own & ~skipped).any(axis=1)
    scores = score_matrix(*(model.transform(x).astype("f4") for x in (SOME_COPIES, GALLERY)), "euclidean")
    truth = BruteForce.of(np.where(skipped, np.nan, scores)[kept], SUBJECT[kept], SUBJECT)
    found = xr.open_zarr(tmp_path / "out/scan.zarr", consolidated=False)
    np.testing.assert_allclose(-found.mated_score, truth.mated, rtol=1e-5)


@pytest.mark.parametrize(
    ("scores", "is_doubted"),
    [
        (score_matrix(PROBES, GALLERY, "cosine"), True),
        (score_matrix(GALLERY, GALLERY, "cosine"), False),
        (score_matrix(GALLERY, GALLERY, "cosine") * (1 - np.eye(60)), False),
    ],
    ids=["two files", "all against all", "with a blank diagonal"],
)
def test_stored_scores_that_look_numbered_separately(scores, is_doubted):
    names = {"probe_id": ("probe", NUMBER), "gallery_id": ("gallery", NUMBER)}
    notices = scanned(scores_dataset(scores, SUBJECT, SUBJECT, **names), (60, 60)).notices
    assert [(notice.code, notice.message[:14]) for notice in notices] == [
        ("skipped-mates", "60 mated pairs")
    ] * is_doubted


def test_stored_scores_whose_ids_fall_across_subjects():
    names = {"probe_id": ("probe", NUMBER % 2), "gallery_id": ("gallery", NUMBER % 2)}
    [notice] = build_index(as_input(scores_dataset(np.eye(60), SUBJECT, SUBJECT, **names))).notices
    assert notice.message.startswith("60 templates")
    assert "60 mated pairs" in notice.message

    owners = scores_dataset(np.eye(60), SUBJECT, SUBJECT + 30, mated_scores=("probe", NUMBER), **names)
    assert [notice.code for notice in build_index(as_input(owners)).notices] == ["shared-sample-id"]


@pytest.mark.parametrize(("form", "count"), [("{:02}", 20), ("{}.0", 20), ("{} ", 20), ("x{}", 0)])
def test_subjects_that_are_padded_in_one_file(form, count):
    padded = [form.format(subject) if subject < 10 else str(subject) for subject in SUBJECT]
    notices = near_mates(build_index(joined((GALLERY, padded), (PROBES, SUBJECT))))
    assert [notice.message.split()[0] for notice in notices] == [str(count)] * bool(count)
