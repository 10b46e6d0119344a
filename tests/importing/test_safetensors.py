"""Files that the safetensors library writes, and the metric that a container states."""

import json
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import zarr
from safetensors.numpy import save_file

from riskscale import InputError
from riskscale.importing.containers import open_container
from tests.importing import samples as s

LABELS = np.arange(30) % 10


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int8])
def test_a_matrix_of_any_type(load, small_pieces, dtype):
    features = (10 * s.FEATURES).astype(dtype)
    save_file({"embeddings": features, "labels": LABELS, "step": np.array(3), "none": np.ones((0, 2))}, "nameless")
    store = load("nameless")
    np.testing.assert_array_equal(store["features"], features.astype(float))
    assert store["subject"].tolist() == list(map(str, LABELS))


def test_scores_with_labels_and_a_direction_in_the_metadata(load):
    metadata = {"probe_subject": json.dumps(s.PROBE_SUBJECT), "gallery_subject": json.dumps(s.GALLERY_SUBJECT)}
    save_file({"scores": np.ascontiguousarray(s.SCORES.T)}, "s.safetensors", metadata | {"higher_is_better": "True"})
    store = load("s.safetensors")
    np.testing.assert_array_equal(store["scores"], s.SCORES)
    assert store["higher_is_better"] is True and store["probe_subject"].tolist() == s.PROBE_SUBJECT


@pytest.mark.parametrize("shape", [(6,), (1, 6)])
def test_one_tensor_for_each_id(load, small_pieces, shape):
    keys = [f"img{row}.jpg" for row in range(30)]
    save_file({key: row.reshape(shape) for key, row in zip(keys, s.FEATURES, strict=True)}, "e.safetensors")
    s.labels("who", [f"{key},{subject}" for key, subject in zip(keys, s.SUBJECT, strict=True)])
    store = load("e.safetensors", subjects="who")
    assert store["sample_id"].tolist() == keys and store["subject"].tolist() == s.SUBJECT
    np.testing.assert_array_equal(store["features"], s.FEATURES)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"fc.weight": s.FEATURES, "fc.bias": np.ones(30)}, "a model's weights, such as 'fc.bias'"),
        ({"a": np.ones(6), "b": np.ones(5)}, "'b' in .*e.safetensors has 5 values, and 'a' has 6"),
        ({"embeddings": s.FEATURES.astype(ml_dtypes.float8_e4m3fn)}, "its type is F8_E4M3"),
    ],
)
def test_refusals(load, tensors, message):
    save_file(tensors, "e.safetensors")
    with pytest.raises(InputError, match=message):
        load("e.safetensors", unlabelled=True)


def test_a_file_that_is_cut_short(load):
    save_file({"embeddings": s.FEATURES, "labels": LABELS}, "e.safetensors")
    whole = Path("e.safetensors").read_bytes()
    for length in (0, 5, 40, len(whole) - 1):
        with pytest.raises(InputError, match="cut short or damaged"):
            load(s.text("e.safetensors", whole[:length]))


def in_safetensors(attributes):
    save_file({"features": s.FEATURES}, "file", {key: str(value) for key, value in attributes.items()})


def in_hdf5(attributes):
    with h5py.File("file", "w") as file:
        file["train"] = s.FEATURES
        file.attrs.update({key: np.bytes_(value) for key, value in attributes.items()})


def on_a_dataset(attributes):
    with h5py.File("file", "w") as file:
        file.create_dataset("train", data=s.FEATURES).attrs.update(attributes)


def in_zarr(attributes):
    zarr.create_array("file", data=s.FEATURES, attributes=attributes)


@pytest.mark.parametrize("write", [in_safetensors, in_hdf5, on_a_dataset, in_zarr])
@pytest.mark.parametrize("key", ["metric", "distance", "distanceMetric", "metric_type", "space", "model"])
def test_a_stated_metric_is_an_array(write, key):
    write({key: "L2"})
    with open_container(Path("file")) as arrays:
        if key == "model":
            assert "metric" not in arrays
        else:
            assert arrays["metric"].is_text and arrays["metric"].shape == ()
            assert arrays["metric"].whole().item() == "L2"
