"""The same data gives the same audit in any container."""

import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, run_audit
from riskscale.inputs import ids
from riskscale.storage.location import Location
from riskscale.storage.variables import VARIABLES
from tests.inputs.opening import as_input

FORMS = [
    "v3-blosc",
    "sharded-index-first-blosc",
    "v2",
    "v2.T",
    "v3",
    "v3.T",
    "sharded",
    "sharded.T",
    "npz",
    "npz.T",
    "dataset.T",
    "lazy",
]


def dataset(arrays):
    return xr.Dataset({name: (VARIABLES[name][0], values) for name, values in arrays.items()})


def stored(arrays, form, write_zarr, tmp_path):
    layout, transposed = form.removesuffix(".T"), form.endswith(".T")
    if layout == "npz":
        arrays = {name: np.asarray(values, order="F" if transposed else "C") for name, values in arrays.items()}
        np.savez_compressed(tmp_path / "input.npz", **arrays)
        return tmp_path / "input.npz"
    if layout == "dataset":
        return dataset(arrays).transpose()
    if layout == "lazy":
        return xr.open_zarr(write_zarr(arrays), consolidated=False)
    return write_zarr(arrays, layout, transposed=transposed)


@pytest.fixture(scope="module")
def expected():
    return {}


@pytest.mark.parametrize("form", FORMS)
def test_scores_give_one_audit_in_any_form(form, scores, expected, write_zarr, tmp_path):
    def audit(source, out):
        result = run_audit(source, out, higher_is_better=True)
        return result.counts, result.measured, result.predictions, (out / "owners.csv").read_text()

    if not expected:
        expected["audit"] = audit(dataset(scores), tmp_path / "expected")
    found = audit(stored(scores, form, write_zarr, tmp_path), tmp_path / "out")
    assert found == expected["audit"]
    matrix = scores["scores"]
    assert found[1].cmc[0].best == pytest.approx((matrix.diagonal() == matrix.max(axis=1)).mean())


@pytest.mark.parametrize("form", FORMS)
def test_workers_read_the_same_features_from_any_form(form, write_zarr, tmp_path):
    features = np.random.default_rng(1).normal(size=(13, 6)).astype("f4")
    data = as_input(stored({"features": features, "subject": np.arange(13) // 2}, form, write_zarr, tmp_path))
    shared = data.variables["features"].share(Location.of(tmp_path / "scratch"))
    rows = np.array([0, 5, 12])
    np.testing.assert_array_equal(shared.whole(), features)
    np.testing.assert_array_equal(shared.read(rows, slice(1, 5)), features[rows, 1:5])
    np.testing.assert_array_equal(shared.points(rows, rows % 6), features[rows, rows % 6])


@pytest.mark.parametrize("layout", ["v2", "v3", "sharded", "sharded-index-first"])
def test_unwritten_zeros_need_the_flag_and_then_read_as_zeros(layout, scores, write_zarr, tmp_path):
    store = write_zarr(scores, layout, empty_chunks=False)
    with pytest.raises(InputError, match=r"scores/(0\.1|c/0/[01]) is missing.*allow_missing_chunks=True"):
        run_audit(store, tmp_path / "out")
    read = as_input(store, allow_missing_chunks=True).variables["scores"].whole()
    np.testing.assert_array_equal(read, scores["scores"])


def test_pickles_are_refused_unopened(scores, tmp_path):
    class Pickled:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.savez(tmp_path / "input.npz", **scores | {"probe_subject": np.array([Pickled()] * 16)})
    with pytest.raises(InputError, match=r"'probe_subject'.*pickled.*astype\(str\)"):
        run_audit(tmp_path / "input.npz", tmp_path / "out", higher_is_better=True)
    assert not (tmp_path / "unpickled").exists()


def test_leading_zeros_make_another_subject(scores, tmp_path):
    scores["gallery_subject"] = np.array(["007" if n == 7 else str(n) for n in range(16)])
    counts = run_audit(dataset(scores), tmp_path, higher_is_better=True).counts
    assert (counts.mated_probes, counts.non_mated_probes) == (15, 1)


@pytest.mark.parametrize("dtype", ["i1", ">i4", "u8", "f4", "U2", "S2", "T", "O"])
def test_seven_is_one_id_in_any_type(dtype):
    assert ids.as_text(np.array([7, 12]).astype(dtype), "subject").to_pylist() == ["7", "12"]


@pytest.mark.parametrize(
    "values",
    [[1, np.nan], [1.5], [2.0**60], ["a", None], np.array([1, "a"], object), np.array([1, 2.5], object), [b"\xff"]],
)
def test_doubtful_ids_are_refused(values):
    with pytest.raises(InputError, match="'subject'"):
        ids.as_text(np.asarray(values), "subject")
