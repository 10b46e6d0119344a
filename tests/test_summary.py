"""A summary keeps what the scan found and its kind, and one that lacks a later field still opens."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import xarray as xr

from riskscale.errors import InputError
from riskscale.storage.location import Location
from riskscale.summary import GallerySummary, ScanSettings, ScanSummary, read_summary
from tests.analysis.by_hand import gallery_of
from tests.oracles import scores_dataset
from tests.scan.test_counts import scanned


@dataclass(frozen=True)
class Later(ScanSummary):
    note: str = "none"
    tags: list[str] = field(default_factory=list)
    extra: np.ndarray = field(metadata={"dims": ("extra",), "score": False}, default_factory=lambda: np.zeros(2))


@pytest.fixture(scope="module")
def summary():
    return scanned(scores_dataset(np.eye(3, dtype="f4"), np.arange(3), np.arange(3)), (3, 3))


@pytest.fixture(scope="module")
def gallery():
    distances = np.random.default_rng(0).random((5, 40))
    return replace(gallery_of(-distances), settings=ScanSettings("euclidean", False, (0.5,), 0))


@contextmanager
def stored_attributes(store):
    """Any change to them is written back."""
    group = json.loads((store / "zarr.json").read_bytes())
    yield group["attributes"]
    (store / "zarr.json").write_text(json.dumps(group))


def test_a_field_with_a_default_is_optional(tmp_path, summary):
    summary.write(old := Location.of(tmp_path / "old"))
    found = Later.read(old)
    assert (found.note, found.tags, found.extra.tolist()) == ("none", [], [0, 0])

    Later(**vars(summary), note="some", tags=["a"], extra=np.ones(1)).write(new := Location.of(tmp_path / "new"))
    found = Later.read(new)
    assert (found.note, found.tags, found.extra.tolist()) == ("some", ["a"], [1])
    assert ScanSummary.read(new).score_types == ("float32",)


def test_a_field_without_one_is_not(tmp_path, summary):
    summary.write(Location.of(tmp_path))
    with stored_attributes(tmp_path) as attributes:
        del attributes["enrolled"]
    with pytest.raises(InputError, match="not the summary of a scan"):
        ScanSummary.read(Location.of(tmp_path))


@pytest.mark.parametrize(("name", "value"), [("enrolled", "many"), ("settings", {"seed": 0}), ("notices", [1])])
def test_a_damaged_attribute_is_named(tmp_path, summary, name, value):
    summary.write(Location.of(tmp_path))
    with stored_attributes(tmp_path) as attributes:
        attributes[name] = value
    with pytest.raises(InputError, match=f"The attribute '{name}' of .* is damaged"):
        read_summary(Location.of(tmp_path))


@pytest.mark.parametrize(
    ("written", "kind", "has_mates", "version"),
    [("summary", ScanSummary, True, 1), ("gallery", GallerySummary, False, 2)],
)
def test_each_kind_is_read_back_whole(tmp_path, request, written, kind, has_mates, version):
    original = request.getfixturevalue(written)
    original.write(Location.of(tmp_path))
    read = read_summary(Location.of(tmp_path))
    assert (type(read), read.has_mates) == (kind, has_mates)
    np.testing.assert_equal(vars(read), vars(original))
    with stored_attributes(tmp_path) as attributes:
        mark = attributes["riskscale"]
    assert (mark["role"], mark["format_version"]) == ("scan", version)


def test_a_gallery_stores_the_users_distances_and_nothing_about_mates(tmp_path, gallery):
    gallery.write(Location.of(tmp_path))
    stored = xr.open_zarr(tmp_path, consolidated=False, chunks=None)
    assert not {"has_mate", "mated_score", "above", "fold_above"} & set(stored)
    np.testing.assert_array_equal(stored["best_score"], -gallery.best_score)
    np.testing.assert_array_equal(stored["tenth_best_score"], -gallery.tenth_best_score)


def test_a_summary_of_a_later_version_is_refused(tmp_path, gallery):
    gallery.write(Location.of(tmp_path))
    with stored_attributes(tmp_path) as attributes:
        attributes["riskscale"]["format_version"] = 3
    with pytest.raises(InputError, match="version 3, and this riskscale reads up to 2"):
        read_summary(Location.of(tmp_path))
