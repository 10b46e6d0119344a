"""A search for duplicates whose ``scan.zarr`` has format version 1 serves as a new search of the same gallery does.

``searches/version-1.tar.xz`` was written by commit b222b9d, with the options below, from 500 simulated records, 20
duplicates and 18 blanks. Unlike the searches in the releases' own archives, it has backtests and records to set aside.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from riskscale import compare, find_duplicates, history, predict
from riskscale.storage.location import Location
from riskscale.storage.stores import read_mark
from riskscale.summary import GallerySummary, read_summary

OPTIONS = {"metric": "euclidean", "thresholds": [2.5], "pairs": 30}


@pytest.fixture(scope="module")
def searches(tmp_path_factory):
    """A folder with the searches ``old`` and ``new``."""
    folder = tmp_path_factory.mktemp("version-1")
    with tarfile.open(Path(__file__).parent / "searches/version-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    find_duplicates(folder / "gallery.npy", folder / "searches/new", **OPTIONS)
    return folder / "searches"


def test_its_summary_is_that_of_a_gallery(searches):
    stores = [Location.of(searches / name / "scan.zarr") for name in ("old", "new")]
    assert [read_mark(store)["format_version"] for store in stores] == [1, 2]
    old, new = map(read_summary, stores)
    assert type(old) is type(new) is GallerySummary
    assert old.crowded.any() and old.set_aside[~old.crowded].any()
    for name in ("probe_subject", "probe_id", "testers", "panel_probe", "nearest_row", "set_aside", "crowded"):
        np.testing.assert_array_equal(getattr(old, name), getattr(new, name), name)
    np.testing.assert_allclose(old.best_score, new.best_score)
    np.testing.assert_allclose(old.tenth_best_score, new.tenth_best_score)


def test_it_predicts_the_same(searches):
    questions = {"sizes": [50, 538, 5000], "target_fpirs": [0.2], "searches": 1000}
    old = predict(searches / "old", **questions)
    new = predict(searches / "new", **questions)
    assert old.open_set_backtests and old.open_set != old.open_set_without_duplicates
    for name in ("open_set", "open_set_without_duplicates", "operating_points", "open_set_backtests", "workloads"):
        for old_row, new_row in zip(old.table(name).values, new.table(name).values, strict=True):
            assert old_row.tolist() == pytest.approx(new_row.tolist(), nan_ok=True), name


def test_nothing_has_changed_since_it(searches):
    comparison = compare(searches / "old", searches / "new")
    [compared] = comparison.open_set_differences
    assert comparison.shared_owners == 538
    assert compared.old > 0 and compared.difference == 0

    entries = history(searches).audits
    assert {entry.name for entry in entries} == {"old", "new"}
    assert [entry.fpir for entry in entries] == [compared.old] * 2
    assert [change.difference for change in entries[-1].open_set_changes] == [0]


def test_it_is_brought_up_to_date(searches, tmp_path):
    records = np.load(searches.parent / "gallery.npy")
    grown = np.r_[records, records[50:53] + 0.01]
    updated = find_duplicates(grown, tmp_path / "updated", since=searches / "old", **OPTIONS)
    searched_in_full = find_duplicates(grown, tmp_path / "full", **OPTIONS)
    assert "full-search" not in {notice.code for notice in updated.warnings}
    new_pairs = {(pair.id_a, pair.id_b) for pair in updated.duplicates.strongest if pair.new}
    assert new_pairs == {("50", "538"), ("51", "539"), ("52", "540")}
    assert updated.open_set_without_duplicates == searched_in_full.open_set_without_duplicates
