"""Missing and packed values read the same by any route."""

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from riskscale import InputError, import_data
from riskscale.storage.variables import VARIABLES
from tests.inputs.opening import as_input

VALUES = np.array([[0.5, np.nan, 2.0], [np.nan, 1.5, 4.0], [3.0, 2.5, 1.0]])
IDS = np.arange(3)
INPUTS = [
    {"scores": VALUES, "mated_scores": VALUES[0]},
    {"features": VALUES, "subject": IDS},
    {
        "candidate_score": VALUES,
        "candidate_subject": np.tile(IDS, (3, 1)),
        "probe_subject": IDS,
        "gallery_subject": IDS,
    },
]
PACKED = {"dtype": "i2", "_FillValue": -1, "scale_factor": 0.5, "add_offset": -2.0}


def saved(path, arrays, encoding, version):
    dataset = xr.Dataset({name: (VARIABLES[name][0], values) for name, values in arrays.items()})
    coded = {name: dict(encoding) for name, values in arrays.items() if values.dtype.kind == "f"}
    dataset.to_zarr(path, zarr_format=version, encoding=coded, consolidated=False, write_empty_chunks=True)
    return list(coded)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("arrays", "encoding"),
    [
        *((arrays, PACKED) for arrays in INPUTS),
        (INPUTS[0], {"dtype": "f4", "_FillValue": -9999.9}),
        (INPUTS[0], {"missing_value": 1e20, "_FillValue": None}),
        (INPUTS[1], {"dtype": "u1", "_FillValue": 0, "scale_factor": 0.5}),
    ],
)
def test_a_store_reads_the_same_by_path_and_as_a_dataset(tmp_path, arrays, encoding, version):
    names = saved(path := tmp_path / "a.zarr", arrays, encoding, version)
    decoded, raw = (xr.open_zarr(path, consolidated=False, mask_and_scale=on) for on in (True, False))
    for source in (path, decoded, raw, raw.compute()):
        for name in names:
            np.testing.assert_array_equal(as_input(source).variables[name].whole(), arrays[name])
    np.testing.assert_array_equal(as_input(path).variables[names[0]].points(IDS[:2], IDS[1::-1]), [np.nan] * 2)


def test_only_a_coding_that_changes_values_changes_the_fingerprint(write_zarr):
    path = write_zarr({"features": VALUES, "subject": IDS})
    before, group = as_input(path).fingerprint, zarr.open_group(path)
    group["features"].attrs["_FillValue"], group["subject"].attrs["_FillValue"] = "AAAAAAAA+H8=", -1
    assert as_input(path).fingerprint == before and as_input(path).variables["subject"].whole().dtype == IDS.dtype
    group["features"].attrs["missing_value"] = 4
    assert as_input(path).fingerprint != before


def test_a_chunk_of_failures_that_was_left_out_needs_the_flag(tmp_path):
    saved(path := tmp_path / "a.zarr", INPUTS[0], PACKED, 2)
    (path / "scores" / "0.0").unlink()
    with pytest.raises(InputError, match="all fill value"):
        as_input(path)
    assert np.isnan(as_input(path, allow_missing_chunks=True).variables["scores"].whole()).all()


def test_netcdf_is_unpacked_and_read_by_its_dimensions(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["scores"] = np.nan_to_num(VALUES.T * 2, nan=-1).astype("i2")
        file["scores"].attrs.update(_FillValue=np.array([-1], "i2"), scale_factor=np.float32(0.5))
        for axis, dim in enumerate(["gallery", "probe"]):
            file.create_dataset(dim, (3,), "f4").make_scale("This is a netCDF dimension but not a netCDF variable.")
            file["scores"].dims[axis].attach_scale(file[dim])
            file[f"{dim}_subject"] = IDS
    import_data(tmp_path / "a.nc", tmp_path / "store")
    np.testing.assert_array_equal(as_input(tmp_path / "store").variables["scores"].whole(), VALUES)
