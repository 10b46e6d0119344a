"""The fused store keeps the inputs' attributes, and the user is told of what it cannot keep."""

import json

import numpy as np
import pytest
import zarr

from riskscale import fuse, run_audit
from riskscale.fusion.attributes import by_subject
from tests.fusion.cases import IDS, codes, dataset, matrix, message, opened
from tests.oracles import features_dataset

SCORES = matrix(0, size=30)
SEX = np.array(["f", "m", "m"] * 10, object)


def test_an_audit_by_groups_finds_the_false_candidates_that_it_does_in_the_input(tmp_path):
    """A matcher that is fused with itself ranks every pair as it does alone."""
    rng = np.random.default_rng(0)
    subject = np.tile(np.arange(60), 3)
    vectors = rng.normal(size=(60, 8))[subject] + rng.normal(0, 0.3, (180, 8))
    band = (subject % 3).astype(float)
    band[:5] += 1
    band[subject == 7] = np.nan
    more = {"enrolled": np.arange(180) < 120, "sample_id": np.arange(180), "band": band}
    data = features_dataset(vectors, subject, **{name: ("sample", values) for name, values in more.items()})
    fusion = fuse([data, data.isel(sample=rng.permutation(180))], tmp_path / "f", method="z")
    assert codes(fusion) == ["mixed-attribute"]
    assert "differ in band." in message(fusion, "mixed-attribute")
    tables = []
    for number, source in enumerate([data, tmp_path / "f"]):
        [cohorts] = run_audit(source, tmp_path / f"audit-{number}", by="band", sizes=60, target_fpirs=0.3).cohorts
        tables.append(set(cohorts.false_candidates))
    assert len(tables[0]) == 4 * 5 and tables[1] == tables[0]


def test_attributes_and_ids_come_from_any_input_in_the_order_of_the_first(tmp_path):
    site = np.array(["north", None, "south"] * 10, object)
    first = dataset(SCORES, gallery_sex=("gallery", SEX), sex=("probe", SEX), age=("gallery", np.arange(30)))
    more = {"probe_id": ("probe", 100 + np.arange(30)), "site": ("probe", site), "camera": ("probe", SEX.astype("S"))}
    second = dataset(SCORES, 1, gallery_sex=("gallery", SEX), sex=("probe", SEX), **more)
    assert not fuse([first, second], tmp_path / "f").warnings
    fused = opened(tmp_path / "f")
    assert fused.gallery_sex.values.tolist() == fused.sex.values.tolist() == fused.camera.values.tolist() == list(SEX)
    assert (fused.gallery_age.dims, fused.gallery_age.values.tolist()) == (("gallery",), list(range(30)))
    assert fused.site.values.tolist() == ["north", "", "south"] * 10
    assert fused.probe_id.values.tolist() == [str(100 + n) for n in range(30)]


@pytest.mark.parametrize(("name", "side", "whom"), [("sex", "probe", "probes"), ("gallery_sex", "gallery", "subjects")])
def test_a_conflict_between_inputs_is_told(tmp_path, name, side, whom):
    other = np.r_[["m", "f"], SEX[2:]]
    fusion = fuse([dataset(SCORES, **{name: (side, values)}) for values in (SEX, other)], tmp_path / "f")
    assert f"'{name}' differs between input 1 and input 2 for 2 {whom}" in message(fusion, "attribute-conflict")
    assert opened(tmp_path / "f")[name].values.tolist() == list(SEX)


def test_features_give_each_side_its_own_values_and_pass_on_their_warnings(tmp_path):
    vectors = np.tile(np.random.default_rng(1).normal(size=(30, 8)), (2, 1))
    rows = np.arange(60)
    more = {"gallery_day": rows, "id": rows, "probe_day": -rows, "probe_site": rows, "trained_on": rows < 3}
    data = features_dataset(vectors, np.tile(IDS[:30], 2), **{name: ("sample", own) for name, own in more.items()})
    fusion = fuse([dataset(SCORES), data], tmp_path / "f")
    fused = opened(tmp_path / "f")
    assert fused.gallery_day.values.tolist() == fused.gallery_site.values.tolist() == list(range(30))
    assert fused.probe_day.values.tolist() == (-rows[30:]).tolist()
    assert codes(fusion) == ["attribute-left-out", "trained-on"] and "gallery_id" not in fused
    assert message(fusion, "trained-on").startswith("In input 2: ")


def test_a_subject_whose_templates_disagree_is_mixed():
    starts = np.array([0, 2, 3, 6, 8])
    values, is_mixed = by_subject(np.array([1, 1, np.nan, 2, 2, 2, np.nan, np.nan]), starts)
    np.testing.assert_array_equal(values, [1, np.nan, 2, np.nan])
    assert not is_mixed
    values, is_mixed = by_subject(np.array([1, 1, np.nan, 2, 2, 1, 3, np.nan]), starts)
    assert is_mixed and values.tolist() == ["1.0", "", "(mixed)", "(mixed)"]


def test_an_attribute_that_cannot_be_decoded_is_left_out(tmp_path):
    data = dataset(SCORES).assign(age=("probe", np.arange(30)))
    data.to_zarr(tmp_path / "a.zarr", consolidated=False)
    metadata = json.loads((tmp_path / "a.zarr/age/zarr.json").read_bytes())
    metadata["codecs"].append({"name": "no-such-codec"})
    (tmp_path / "a.zarr/age/zarr.json").write_text(json.dumps(metadata), "utf-8")
    fusion = fuse([tmp_path / "a.zarr", dataset(SCORES)], tmp_path / "f")
    assert "no-such-codec" in message(fusion, "attribute-left-out")
    assert "age" not in zarr.open(tmp_path / "f")
