"""A summary keeps what the scan found, and one that lacks a later field still opens."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest

from riskscale.errors import InputError
from riskscale.storage.location import Location
from riskscale.summary import ScanSummary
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
    group = json.loads((tmp_path / "zarr.json").read_bytes())
    del group["attributes"]["enrolled"]
    (tmp_path / "zarr.json").write_text(json.dumps(group))
    with pytest.raises(InputError, match="not the summary of a scan"):
        ScanSummary.read(Location.of(tmp_path))
