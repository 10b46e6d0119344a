"""--ignore-same goes by what an attribute means, whatever name and type each side gives it."""

import numpy as np
import pytest

from riskscale import InputError, run_audit
from riskscale.inputs.joined import join
from riskscale.options.audit import Selection
from riskscale.scan.index import build_index
from tests.inputs.opening import as_input
from tests.inputs.test_joined import QUICK, assert_counts
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset

RNG = np.random.default_rng(0)
ENROLLED, SEARCHED = np.arange(40) // 2, np.arange(30) % 22
GALLERY_DAY, PROBE_DAY = RNG.integers(2, size=40), RNG.integers(2, size=30)
GALLERY, PROBES = RNG.normal(size=(40, 6)), RNG.normal(size=(30, 6))
OWN = SEARCHED[:, None] == ENROLLED
IGNORED = OWN & (PROBE_DAY[:, None] == GALLERY_DAY)
KEPT = ~OWN.any(axis=1) | (OWN & ~IGNORED).any(axis=1)
DAYS = np.array(["2024-01-31", "2024-02-01"], "M8[D]")
SAME_MEANING = {
    "bool, int": ([False, True], [0, 1]),
    "bool, float": ([False, True], [0.0, 1.0]),
    "bool, text": ([False, True], ["false", "TRUE"]),
    "float32, float64": (np.array([0.1, 1 / 3], "f4"), [0.1, 1 / 3]),
    "float32, widened": (np.array([0.1, 0.2], "f4"), np.array([0.1, 0.2], "f4").astype("f8")),
    "float32, text": (np.array([0.1, 2], "f4"), ["0.10", "2.0"]),
    "int, text": ([1, 12], ["01", " 12"]),
    "long int, text": ([2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)]),
    "numbers as text": (["1", "2"], ["1.0", "2.0"]),
    "bytes, text": (np.array(["é".encode(), b"b"]), ["é", "b"]),
    "objects": (np.array([b"a", b"b"], object), np.array(["a", "b"], object)),
    "days, nanoseconds": (DAYS, DAYS.astype("M8[ns]")),
    "days, times": (DAYS, DAYS + np.timedelta64(9, "h")),
    "months, days": (DAYS.astype("M8[M]"), DAYS),
    "days, text": (DAYS, ["2024-01-31 00:00:00", "2024-02-01T08:15"]),
    "days, int": (DAYS, [20240131, 20240201]),
    "durations": (np.array([1, 2], "m8[D]"), np.array([24, 48], "m8[h]")),
}


def opened(tmp_path, name, **arrays):
    """An .npz keeps each type as it is, but cannot hold objects."""
    if any(values.dtype == object for values in arrays.values()):
        dims = {key: "gallery" if "gallery" in key else "probe" if "probe" in key else "sample" for key in arrays}
        others = {key: (dims[key], values) for key, values in arrays.items() if "day" in key}
        if "scores" in arrays:
            return as_input(scores_dataset(arrays["scores"], SEARCHED, ENROLLED, **others))
        return as_input(features_dataset(arrays["features"], arrays["subject"], **others))
    np.savez(tmp_path / name, **arrays)
    return as_input(tmp_path / name)


def indexed(tmp_path, kind, of_probes, of_gallery):
    if kind == "scores":
        sides = {"probe_subject": SEARCHED, "gallery_subject": ENROLLED}
        data = opened(tmp_path, "s.npz", scores=OWN * 1.0, **sides, probe_day=of_probes, gallery_day=of_gallery)
    else:
        gallery = opened(tmp_path, "g.npz", features=GALLERY, subject=ENROLLED, day=of_gallery)
        data = join(gallery, [], opened(tmp_path, "p.npz", features=PROBES, subject=SEARCHED, day=of_probes))
    return build_index(data, Selection(ignore_same="day"))


@pytest.mark.parametrize("kind", ["features", "scores"])
@pytest.mark.parametrize("types", SAME_MEANING)
def test_the_same_meaning_in_another_type_rules_out_the_same_pairs(tmp_path, kind, types):
    for one, other in (SAME_MEANING[types], SAME_MEANING[types][::-1]):
        index = indexed(tmp_path, kind, np.asarray(one)[PROBE_DAY], np.asarray(other)[GALLERY_DAY])
        of_probes, of_templates = index.occasions
        assert index.left_out == (~KEPT).sum() > 0
        np.testing.assert_array_equal(OWN[KEPT] & (of_probes[:, None] == of_templates), IGNORED[KEPT])
        assert not index.notices


@pytest.mark.parametrize("kind", ["features", "scores"])
@pytest.mark.parametrize(
    ("one", "other"),
    [([1, 2], ["Monday", "Tuesday"]), (DAYS, [1, 2]), (np.array([20240103, 20240104], "f4"), [20240103, 20240104])],
    ids=["names", "dates", "too long for float32"],
)
def test_types_that_cannot_be_compared_are_refused(tmp_path, kind, one, other):
    with pytest.raises(InputError, match="cannot compare the probes' day"):
        indexed(tmp_path, kind, np.asarray(one)[PROBE_DAY], np.asarray(other)[GALLERY_DAY])


@pytest.mark.parametrize("kind", ["features", "scores"])
def test_no_effect_and_missing_values_are_told(tmp_path, kind):
    [notice] = indexed(tmp_path, kind, PROBE_DAY, GALLERY_DAY + 2).notices
    assert notice.code == "nothing-ignored"
    of_probes = np.where(np.isin(np.arange(30), [0, 1, 2, 20]), np.nan, PROBE_DAY)  # Probe 20 has no mate.
    [notice] = indexed(tmp_path, kind, of_probes, np.where(np.arange(40) < 5, "", GALLERY_DAY.astype(str))).notices
    assert notice.code == "missing-attribute"
    assert notice.message.startswith("3 of 28 mated probes and 5 of their subjects' 40 templates")


def test_text_in_one_variable_is_never_read_as_numbers():
    version = ("sample", ["1.1", "1.1", "1.10", "1.10"])
    data = as_input(features_dataset(np.eye(4), [0, 1, 0, 1], version=version))
    assert build_index(data, Selection(ignore_same="version")).left_out == 0


@pytest.mark.parametrize("lacking", ["gallery", "probes"])
def test_a_file_that_lacks_the_attribute_is_named(tmp_path, lacking):
    files = {"gallery": (GALLERY, ENROLLED), "probes": (PROBES, SEARCHED)}
    for name, (vectors, subject) in files.items():
        np.savez(tmp_path / name, features=vectors, subject=subject, **{"date" if name == lacking else "day": subject})
    with pytest.raises(InputError, match=rf"'day' is not an attribute of .*{lacking}\.npz\. They have: date"):
        run_audit(tmp_path / "gallery.npz", tmp_path / "out", probes=tmp_path / "probes.npz", ignore_same="day")


def test_an_audit_with_another_spelling_and_type_in_each_file(tmp_path):
    gallery = features_dataset(GALLERY, ENROLLED, Day=("sample", GALLERY_DAY))
    probes = features_dataset(PROBES, SEARCHED.astype("S"), day=("sample", PROBE_DAY == 1))
    strangers = RNG.normal(size=(20, 6))
    asked = {"distractors": strangers, "ignore_same": "day", "by": "day", **QUICK}
    result = run_audit(gallery, tmp_path, probes=probes, **asked)

    scores = score_matrix(PROBES, np.vstack([GALLERY, strangers]), "cosine")
    scores[:, :40][IGNORED] = np.nan
    assert_counts(tmp_path, BruteForce.of(scores[KEPT], SEARCHED[KEPT], np.r_[ENROLLED, 100:120]))
    [cohorts] = result.cohorts
    assert [group.name for group in cohorts.groups] == ["False", "True"]
    days = GALLERY_DAY.reshape(20, 2).sum(axis=1)
    shares = {"False": (days == 0).sum(), "True": (days == 2).sum(), "(mixed)": (days == 1).sum(), "(missing)": 20}
    found = {cell.candidate_group: cell.gallery_share for cell in cohorts.false_candidates}
    assert found == {name: count / 40 for name, count in shares.items()}
    assert "missing-attribute" not in {notice.code for notice in result.warnings}
