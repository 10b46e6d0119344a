"""In another program's store, an unused array never decides how another is read, and errors name the real fault."""

import json
import shutil
from functools import partial

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from numcodecs.registry import codec_registry

from riskscale import TBT, InputError, apply_tbt, import_data, run_audit, verify
from tests.inputs.opening import as_input
from tests.oracles import scores_dataset

QUICK = {"sizes": [10], "ranks": [1], "target_rates": []}
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
UNDECODABLE = {
    "codec of Zarr 2": ("v2", {"compressor": {"id": "imagecodecs_jpegxl"}}),
    "filter of Zarr 2": ("v2", {"filters": [{"id": "imagecodecs_delta"}]}),
    "pickled objects": ("v2", {"dtype": "|O", "filters": [{"id": "pickle"}]}),
    "codec of Zarr 3": ("v3", {"codecs": [BYTES, {"name": "imagecodecs_jpegxl"}]}),
    "data type": ("v3", {"data_type": "float8_e4m3"}),
    "storage transformer": ("v3", {"storage_transformers": [{"name": "manifest"}]}),
}


def edit_metadata(array, changes):
    file = array / ".zarray" if (array / ".zarray").exists() else array / "zarr.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def add_array(store, name, changes=None, **options):
    """An array with a value for each of the 16 probes."""
    zarr.open_group(store).create_array(name, data=np.arange(16) % 2 + 1, **options)
    edit_metadata(store / name, changes or {})


def scores_of(source):
    return as_input(source).variables["scores"].whole()


@pytest.mark.parametrize("attributes", [{}, {"_ARRAY_DIMENSIONS": ["probe"]}])
def test_a_null_fill_value_elsewhere_leaves_zero_scores_alone(attributes, scores, write_zarr, tmp_path):
    store = write_zarr(scores, "v2")
    add_array(store, "unrelated", fill_value=None, attributes=attributes)
    assert (scores["scores"] == 0).any()
    np.testing.assert_array_equal(scores_of(store), scores["scores"])
    import_data(store, tmp_path / "imported")
    np.testing.assert_array_equal(scores_of(tmp_path / "imported"), scores["scores"])


@pytest.mark.parametrize("without_fill", ["probe_subject", "gallery_subject"])
def test_so_does_one_on_the_ids_of_one_side(without_fill, scores, write_zarr):
    store = write_zarr(scores, "v2")
    edit_metadata(store / without_fill, {"fill_value": None})
    np.testing.assert_array_equal(scores_of(store), scores["scores"])


def test_zero_stays_missing_in_a_matrix_that_xarray_wrote(tmp_path, caplog):
    values = np.array([[5, np.nan], [2, 1]])
    encoding = {"scores": {"dtype": "u1", "_FillValue": 0}}
    scores_dataset(values, [0, 1], ["0", "1"]).to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding=encoding)
    np.testing.assert_array_equal(scores_of(tmp_path / "a.zarr"), values)
    assert "read as missing" in caplog.text


def test_a_packed_array_says_for_itself_that_zero_is_missing(tmp_path):
    values = np.array([[0.5, np.nan], [2.0, 1.0]])
    dataset = xr.Dataset({"scores": (("probe", "gallery"), values), "mated_scores": ("probe", [1.0, 2.0])})
    encoding = {"scores": {"dtype": "u1", "_FillValue": 0, "scale_factor": 0.5}}
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding=encoding, consolidated=False)
    np.testing.assert_array_equal(scores_of(tmp_path / "a.zarr"), values)


@pytest.mark.parametrize(("missing_value", "zero_reads_as"), [(0, np.nan), ("NaN", 0)])
def test_an_unclear_zero_is_warned_of_until_it_is_settled(missing_value, zero_reads_as, scores, write_zarr, caplog):
    store = write_zarr(scores, "v2")
    as_input(store)
    [warning] = caplog.messages
    assert f"{store / 'scores'} has the fill value 0" in warning
    assert "read as values" in warning

    caplog.clear()
    zarr.open_array(store / "scores").attrs["missing_value"] = missing_value
    np.testing.assert_array_equal(scores_of(store), np.where(scores["scores"] == 0, zero_reads_as, scores["scores"]))
    assert not caplog.messages


@pytest.mark.parametrize(("layout", "changes"), UNDECODABLE.values(), ids=UNDECODABLE)
def test_an_undecodable_array_stops_only_what_reads_it(layout, changes, scores, write_zarr, tmp_path):
    store = write_zarr(scores, layout)
    add_array(store, "extra", changes)
    np.testing.assert_array_equal(scores_of(store), scores["scores"])
    assert "'extra', which cannot be decoded" in str(import_data(store, tmp_path / "imported"))
    with pytest.raises(InputError, match="extra cannot be decoded"):
        as_input(store).variables["extra"].whole()

    edit_metadata(store / "scores", changes)
    for job in (as_input, verify, partial(import_data, store=tmp_path / "refused")):
        with pytest.raises(InputError, match="scores cannot be decoded") as refusal:
            job(store)
        assert "damaged" not in str(refusal.value)


def test_audit_and_verify_pass_over_an_undecodable_attribute(scores, write_zarr, tmp_path, caplog):
    store = write_zarr(scores)
    add_array(store, "site", {"data_type": "float8_e4m3"})
    assert run_audit(store, tmp_path / "audit", **QUICK).counts.probes == 16
    with pytest.raises(InputError, match=r"site cannot be decoded.*float8_e4m3"):
        run_audit(store, tmp_path / "by-site", by="site", **QUICK)
    assert verify(store).arrays == 3
    assert "'site' is not checked" in caplog.text


def test_a_transform_names_what_it_leaves_out(write_zarr, tmp_path, caplog):
    features = np.random.default_rng(0).normal(size=(16, 3))
    subjects = np.arange(16) // 4
    store = write_zarr({"features": features, "subject": subjects})
    add_array(store, "site", {"data_type": "float8_e4m3"})
    zarr.open_group(store).create_array("boxes", data=np.ones((16, 4)))
    TBT("pca-lda").fit(features, subjects).save(tmp_path / "model")
    apply_tbt(tmp_path / "model", store, tmp_path / "out")
    assert set(as_input(tmp_path / "out").variables) == {"features", "subject", "trained_on"}
    assert "Left out 'site'" in caplog.text
    assert "Left out 'boxes'" in caplog.text


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
def test_a_codec_that_zarr_misses_only_as_it_reads_is_not_corruption(scores, write_zarr):
    if "zfpy" in codec_registry:
        pytest.skip("zfpy is installed")
    store = write_zarr(scores)
    edit_metadata(store / "scores", {"codecs": [{"name": "numcodecs.zfpy", "configuration": {}}]})
    with pytest.raises(InputError, match=r"scores cannot be decoded.*zfpy"):
        scores_of(store)


def test_a_bad_scale_factor_stops_only_what_reads_its_array(scores, write_zarr):
    store = write_zarr(scores)
    add_array(store, "extra", attributes={"scale_factor": "none"})
    np.testing.assert_array_equal(scores_of(store), scores["scores"])
    with pytest.raises(InputError, match="scale_factor of 'extra' is not a number"):
        as_input(store).variables["extra"].whole()


@pytest.mark.parametrize("layout", ["v2", "v3"])
@pytest.mark.parametrize("content", ["", "{", "[]", "{}", '{"zarr_format": 3, "shape": "wide"}'])
def test_damaged_metadata_is_still_damage_and_names_its_array(layout, content, scores, write_zarr):
    store = write_zarr(scores, layout)
    add_array(store, "extra")
    (store / "extra" / (".zarray" if layout == "v2" else "zarr.json")).write_text(content)
    with pytest.raises(InputError, match="extra is damaged"):
        as_input(store)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("layout", ["v2", "v3"])
def test_consolidated_metadata_on_a_web_server_is_read_array_by_array(layout, scores, write_zarr, served):
    store = write_zarr(scores, layout)
    add_array(store, "site")
    add_array(store, "extra")
    zarr.consolidate_metadata(store)
    file = store / (".zmetadata" if layout == "v2" else "zarr.json")
    document = json.loads(file.read_text())
    if layout == "v2":
        document["metadata"]["extra/.zarray"]["compressor"] = {"id": "imagecodecs_jpegxl"}
    else:
        document["consolidated_metadata"]["metadata"]["extra"]["data_type"] = "float8_e4m3"
    file.write_text(json.dumps(document))

    variables = as_input(f"{served}/{store.name}").variables
    np.testing.assert_array_equal(variables["scores"].whole(), scores["scores"])
    np.testing.assert_array_equal(variables["site"].whole(), np.arange(16) % 2 + 1)
    with pytest.raises(InputError, match="extra cannot be decoded"):
        variables["extra"].whole()


def test_an_attribute_that_lost_its_metadata_is_named(scores, write_zarr, caplog):
    store = write_zarr(scores)
    add_array(store, "gallery_sex")
    (store / "gallery_sex/zarr.json").unlink()
    (store / "notes").mkdir()
    (store / "notes/readme.txt").touch()
    as_input(store)
    [warning] = caplog.messages
    assert "'gallery_sex' is lost" in warning


def test_a_mask_behind_a_broken_link_is_not_passed_over(scores, write_zarr, tmp_path):
    store = write_zarr(scores | {"compared": np.tri(16, dtype=bool)})
    shutil.rmtree(store / "compared")
    (store / "compared").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="'compared' is lost"):
        as_input(store)


def test_an_hdf5_filter_that_is_not_installed_is_not_damage(tmp_path):
    unregistered_filter = 32999
    features = np.random.default_rng(0).normal(size=(6, 3))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["features"] = features
        file["subject"] = np.arange(6) // 2
        file.create_dataset("elsewhere", (6,), "f4", external=[(str(tmp_path / "raw.bin"), 0, 24)])
        for name, shape in (("age", (6,)), ("packed", (6, 3))):
            options = {"chunks": shape, "compression": unregistered_filter, "allow_unknown_filter": True}
            file.create_dataset(name, shape, "f4", **options).id.write_direct_chunk((0,) * len(shape), b"compressed")
    imported = import_data(tmp_path / "a.h5", tmp_path / "store")
    assert "'age', 'elsewhere', 'packed', which cannot be decoded" in str(imported)
    np.testing.assert_array_equal(as_input(tmp_path / "store").variables["features"].whole(), features)
    with pytest.raises(InputError, match=f"'packed' in .* cannot be decoded .*filter {unregistered_filter}"):
        import_data(tmp_path / "a.h5", tmp_path / "refused", key="packed")
