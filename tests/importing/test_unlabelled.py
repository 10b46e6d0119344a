"""Features open without subjects on request, and keep those that they have."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.io import savemat

from riskscale import InputError, import_data
from riskscale.inputs import ids
from riskscale.inputs.door import Door
from riskscale.storage.location import Location
from tests.importing import samples as s

X = s.FEATURES.astype("f4")
TABLE = pd.DataFrame(X.astype("f8")).add_prefix("f")


def saved(path, write, *arguments, **options):
    write(path, *arguments, **options)
    return path


def vecs(rows=X):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows)


def group(**arrays):
    for name, values in arrays.items():
        zarr.open_group("a.zarr").create_array(name, data=values)
    return "a.zarr"


def opened(source, unlabelled=True):
    with Door(Location.of("scratch")) as door:
        data = door.open(source, unlabelled=unlabelled)
        return {name: variable.whole() for name, variable in data.variables.items()}, data


BARE = {
    "array": lambda: X,
    "npy": lambda: saved("a.npy", np.save, X),
    "npz": lambda: saved("a.npz", np.savez, features=X),
    "npz, any name": lambda: saved("a.npz", np.savez, X),
    "fvecs": lambda: s.text("a.fvecs", vecs()),
    "mat": lambda: saved("a.mat", savemat, {"fea": X}),
    "hdf5": lambda: s.hdf5("a.h5", train=X),
    "csv": lambda: s.csv("a.csv", TABLE.assign(id=range(30), x=1, y=2)),
    "csv, no header": lambda: s.csv("a.csv", TABLE, header=False),
    "parquet": lambda: saved("a.parquet", TABLE.to_parquet),
    "zarr group": lambda: group(embeddings=X),
    "zarr v2": lambda: saved("a.zarr", zarr.create_array, data=X, zarr_format=2),
    "zarr v3": lambda: saved("a.zarr", zarr.create_array, data=X),
    "zarr imported": lambda: import_data(BARE["npy"](), "a.zarr", unlabelled=True) and "a.zarr",
}


@pytest.mark.parametrize("name", BARE)
def test_features_open_without_subjects_only_on_request(name):
    found, data = opened(source := BARE[name]())
    np.testing.assert_array_equal(found["features"], X)
    assert "subject" not in found
    assert not name.startswith("zarr") or "a.zarr" in data.shared_files[0].url
    with pytest.raises(InputError):
        opened(source, unlabelled=False)


@pytest.mark.parametrize(
    "source",
    [
        lambda: (X, list(range(30))),
        lambda: saved("a.npz", np.savez, features=X, y=np.arange(30)),
        lambda: group(features=X, labels=np.arange(30)),
        lambda: xr.Dataset({"features": (("a", "b"), X), "label": ("a", np.arange(30))}),
        lambda: s.csv("a.csv", TABLE.assign(person=range(30))),
    ],
)
def test_subjects_are_kept(source):
    assert ids.as_text(opened(source())[0]["subject"], "").to_pylist() == [str(n) for n in range(30)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: s.text("a.fvecs", vecs()[:-4]), "not whole rows"),
        (lambda: s.text("a.fvecs", vecs([X[0], X[1, :2], X[2, :3]])), "differ in length"),
        (lambda: (X, ["a"]), "for 30 rows"),
        (lambda: X[0], "a row for each sample"),
        (lambda: s.csv("a.csv", s.pairs()), "holds scores"),
    ],
)
def test_what_is_not_features_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        opened(source())
