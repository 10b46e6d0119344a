"""``--average``, against averages that are made in a loop and scored by brute force."""

from collections import defaultdict

import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, compare, plan, run_audit, train_tbt
from riskscale.options.audit import Selection
from riskscale.scan import gallery
from riskscale.scan.averaging import means
from riskscale.scan.averaging.groups import group_samples
from riskscale.scan.index import build_index
from riskscale.scan.plan import scan_settings
from riskscale.storage.location import Location
from tests.inputs.opening import as_input
from tests.inputs.test_joined import QUICK, assert_counts
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset

RNG = np.random.default_rng(0)
PEOPLE = RNG.normal(size=(24, 8))
ENROLLED, SEARCHED = RNG.permutation(np.arange(100) % 20), RNG.permutation(np.arange(96) % 24)
# Their lengths differ, so normalising them first would give other averages.
GALLERY, PROBES = (
    (PEOPLE[who] + 0.7 * RNG.normal(size=(len(who), 8))) * RNG.uniform(1, 5, (len(who), 1))
    for who in (ENROLLED, SEARCHED)
)
GALLERY_VIDEO, PROBE_VIDEO = RNG.integers(2, size=100), RNG.integers(2, size=96)


def samples(features, subject, **columns):
    return features_dataset(features, subject, **{name: ("sample", values) for name, values in columns.items()})


def loop(features, subject, values=None):
    """The averages, their subjects and their rows. Without values, each subject is one group."""
    groups = defaultdict(list)
    for row, person in enumerate(subject):
        value = 0 if values is None else values[row]
        groups[person, ("alone", row) if np.isnan(value) else value].append(row)
    averages = []
    for rows in groups.values():
        captured = [features[row].astype(float) for row in rows if np.isfinite(features[row]).all()]
        averages.append(np.mean(captured, axis=0) if captured else np.full(features.shape[1], np.nan))
    return np.array(averages), np.array([person for person, _ in groups]), list(groups.values())


def told(result):
    return {notice.code: notice.message for notice in result.warnings}


def scanned(out):
    return xr.open_zarr(out / "scan.zarr", consolidated=False)


def test_by_subject_keeps_the_probes_and_is_another_audit(tmp_path):
    integers = [np.clip(features * 15, -127, 127).astype("i1") for features in (GALLERY, PROBES)]
    options = {"probes": (integers[1], SEARCHED), "metric": "euclidean", **QUICK}
    result = run_audit((integers[0], ENROLLED), tmp_path / "mean", average="subject", **options)
    templates, subjects, _ = loop(integers[0], ENROLLED)
    scores = score_matrix(integers[1], templates.astype("f4"), "euclidean")
    brute = BruteForce.of(scores, SEARCHED, subjects)
    np.testing.assert_allclose(-scanned(tmp_path / "mean").mated_score, brute.mated, rtol=1e-12)
    np.testing.assert_array_equal(scanned(tmp_path / "mean").above, brute.above)
    assert "100 enrolled samples into 20 templates" in told(result)["averaged"]
    assert plan((integers[0], ENROLLED), probes=options["probes"], average="subject").comparisons == scores.size

    assert run_audit((integers[0], ENROLLED), tmp_path / "mean", average="Subject", **options) == result
    with pytest.raises(InputError, match=r"other settings \(average\)"):
        run_audit((integers[0], ENROLLED), tmp_path / "mean", **options)
    run_audit((integers[0], ENROLLED), tmp_path / "all", **options)
    np.testing.assert_array_equal(scanned(tmp_path / "mean").probe_id, scanned(tmp_path / "all").probe_id)
    assert compare(tmp_path / "all", tmp_path / "mean").shared_owners == 20


def test_by_attribute_in_many_pieces_with_failures_and_missing_values(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "PIECE_ROWS", 64)
    monkeypatch.setattr(means, "_TASK_CHUNKS", 2)
    monkeypatch.setattr("riskscale.storage.arrays.CHUNK_BYTES", 9 * 8 * 8)
    monkeypatch.setattr("riskscale.scan.sources.embeddings.Embeddings.slab_templates", 20)
    video = np.where(np.arange(100) % 25 == 0, np.nan, GALLERY_VIDEO)
    enrolled, searched = GALLERY.copy(), PROBES.copy()
    enrolled[(ENROLLED == 3) & (np.arange(100) != np.flatnonzero(ENROLLED == 3)[0]), 2] = np.nan
    searched[(SEARCHED == 5) | (np.arange(96) % 11 == 0)] = np.nan
    store = samples(enrolled, ENROLLED, video=video).chunk(sample=10)
    store.to_zarr(tmp_path / "gallery.zarr", consolidated=False)
    probes = samples(searched, SEARCHED, Video=PROBE_VIDEO.astype(str))
    strangers = RNG.normal(size=(30, 8))
    rules = {"distractors": strangers, "leave_out": 0, "as_distractors": 1, "average": "VIDEO"}
    result = run_audit(tmp_path / "gallery.zarr", tmp_path / "out", probes=probes, **rules, **QUICK)

    is_person, is_probe = ENROLLED > 1, SEARCHED > 1
    templates, subjects, groups = loop(enrolled[is_person], ENROLLED[is_person], video[is_person])
    averages, owners, probe_groups = loop(searched[is_probe], SEARCHED[is_probe], PROBE_VIDEO[is_probe])
    others = np.concatenate([enrolled[ENROLLED == 1], searched[SEARCHED == 1], strangers])
    scores = score_matrix(averages, np.concatenate([templates, others]), "cosine")
    assert_counts(tmp_path / "out", BruteForce.of(scores, owners, np.r_[subjects, 100 + np.arange(len(others))]))
    assert result.counts.failed_probes >= (owners == 5).sum() > 0

    failures = [np.isnan(enrolled[is_person][rows]).any(axis=1) for rows in groups]
    failures += [np.isnan(searched[is_probe][rows]).any(axis=1) for rows in probe_groups]
    passed_over = sum(failed.sum() for failed in failures if not failed.all())
    assert told(result)["failed-captures"].startswith(f"{passed_over} samples")
    assert told(result)["missing-attribute"].startswith(f"{np.isnan(video[is_person]).sum()} samples")
    assert "copied-probes" not in told(result)


def test_an_attribute_that_varies_within_an_average(tmp_path):
    """No probe meets an average that holds a sample from one of its cameras, and --by calls such a probe mixed."""
    gallery_camera = GALLERY_VIDEO
    probe_camera = np.where(np.arange(96) % 2, PROBE_VIDEO, 2 + (SEARCHED % 2) * (np.arange(96) % 4))
    result = run_audit(
        samples(GALLERY, ENROLLED, video=GALLERY_VIDEO, camera=gallery_camera),
        tmp_path,
        probes=samples(PROBES, SEARCHED, video=PROBE_VIDEO, camera=probe_camera),
        **{"average": "video", "ignore_same": "camera", "by": "camera", **QUICK},
    )
    templates, subjects, groups = loop(GALLERY, ENROLLED, GALLERY_VIDEO)
    averages, owners, probe_groups = loop(PROBES, SEARCHED, PROBE_VIDEO)
    cameras = [set(probe_camera[rows]) for rows in probe_groups]
    shares_camera = np.array([[bool(own & set(gallery_camera[rows])) for rows in groups] for own in cameras])
    is_mate = owners[:, None] == subjects
    is_kept = ~is_mate.any(axis=1) | (is_mate & ~shares_camera).any(axis=1)
    scores = np.where(is_mate & shares_camera, np.nan, score_matrix(averages, templates, "cosine"))
    assert_counts(tmp_path, BruteForce.of(scores[is_kept], owners[is_kept], subjects))
    assert result.counts.left_out_probes == (~is_kept).sum() > 0

    is_mixed = np.array([len(own) > 1 for own in cameras]) & is_kept
    mixed = result.cohorts[0].groups[-1]
    assert (mixed.name, mixed.mated_probes) == ("(mixed)", (is_mixed & (owners < 20)).sum())
    assert f"within {is_mixed.sum()} averaged probes" in told(result)["mixed-attribute"]


def test_samples_are_transformed_then_averaged_then_normalised(tmp_path):
    model = train_tbt((GALLERY, ENROLLED), tmp_path / "model", method="eigenfaces", dim=5, equalise=True)
    cohort = RNG.normal(size=(15, 8))
    options = {"transform": tmp_path / "model", "normalise": cohort, "metric": "cosine", "average": "subject"}
    run_audit((GALLERY, ENROLLED), tmp_path / "out", probes=(PROBES, SEARCHED), **options, **QUICK)
    templates, subjects, _ = loop(model.transform(GALLERY), ENROLLED)
    probes = model.transform(PROBES)
    offsets = [
        np.sort(score_matrix(x, model.transform(cohort), "cosine"))[:, -10:].mean(1) / 2 for x in (probes, templates)
    ]
    brute = BruteForce.of(score_matrix(probes, templates, "cosine") - np.add.outer(*offsets), SEARCHED, subjects)
    np.testing.assert_allclose(scanned(tmp_path / "out").mated_score, brute.mated, atol=1e-5)


def test_a_sample_does_not_meet_an_average_that_holds_it(tmp_path):
    data = samples(GALLERY, ENROLLED, video=GALLERY_VIDEO, sample_id=np.arange(100))
    with pytest.raises(InputError, match="100 probes are enrolled too"):
        run_audit(data, tmp_path / "refused", probes=data, average="subject")
    with pytest.raises(InputError, match="1 probes are enrolled too"):
        run_audit(data, tmp_path / "refused", probes=data.isel(sample=[0]), average="subject")

    result = run_audit(data, tmp_path / "same", probes=data, average="video", **QUICK)
    averages, subjects, _ = loop(GALLERY, ENROLLED, GALLERY_VIDEO)
    scores = score_matrix(averages, averages, "cosine") + np.diag(np.full(len(averages), np.nan))
    assert_counts(tmp_path / "same", BruteForce.of(scores, subjects, subjects))
    assert "copied-probes" not in told(result)

    without_ids = np.r_[GALLERY[:7], PROBES], np.r_[ENROLLED[:7], SEARCHED]
    result = run_audit((GALLERY, ENROLLED), tmp_path / "copies", probes=without_ids, average="subject", **QUICK)
    assert told(result)["copied-probes"].startswith("7 samples")


def grouped(data, **rules):
    data = as_input(data)
    return group_samples(data, build_index(data, Selection(**rules)), Selection(**rules))


@pytest.mark.parametrize(
    ("rules", "codes"),
    [
        ({"average": "subject"}, ["no-effect"]),
        ({"average": "row"}, ["no-effect"]),
        ({"average": "video"}, ["averaged", "split-groups"]),
        ({"average": "video", "ignore_same": "video"}, ["averaged"]),
    ],
)
def test_what_is_said_of_one_file_whose_first_samples_are_enrolled(rules, codes):
    averaging = grouped(samples(GALLERY, ENROLLED, video=GALLERY_VIDEO, row=np.arange(100)), **rules)
    assert [notice.code for notice in averaging.index.notices] == codes
    assert averaging.index.gallery.templates == 20


def test_a_resumed_audit_does_not_average_again(tmp_path, client, monkeypatch):
    data = samples(GALLERY, ENROLLED, video=GALLERY_VIDEO)
    opened = as_input(data)
    arguments = client, opened, grouped(data, average="video"), scan_settings(opened, None, None, (), 0)
    first, _ = means.averaged(*arguments, Location.of(tmp_path))
    vectors = first.variables["features"].whole()
    monkeypatch.delattr(means, "run_all")
    second, _ = means.averaged(*arguments, Location.of(tmp_path))
    np.testing.assert_array_equal(second.variables["features"].whole(), vectors)


def test_overlaps_that_the_scan_cannot_follow_are_refused():
    """The second probe may meet the first template, though a chain of shared cameras links them."""
    columns = {"enrolled": [1, 1, 1, 1, 0, 0, 0], "video": [0, 1, 1, 0, 2, 2, 3], "camera": [0, 1, 2, 0, 0, 1, 2]}
    with pytest.raises(InputError, match="camera varies within the groups"):
        grouped(samples(GALLERY[:7], [0, 0, 0, 1, 0, 0, 0], **columns), average="video", ignore_same="camera")


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (scores_dataset(np.eye(3), range(3), range(3)), {}, "needs features"),
        ((GALLERY > 0, ENROLLED), {"metric": "hamming"}, "a mean of bits is no code"),
        (samples(GALLERY, ENROLLED, video=GALLERY_VIDEO), {"average": "clip"}, "They have: video.*'subject'"),
    ],
)
def test_refusals(tmp_path, data, options, cause):
    with pytest.raises(InputError, match=cause):
        run_audit(data, tmp_path / "out", **{"average": "subject", **options})
