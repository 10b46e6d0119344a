"""The gallery is the same in any number of pieces, and the client holds only the testers that it needs."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import riskscale
from riskscale.inputs import ids
from riskscale.options.audit import Selection
from riskscale.runtime.pieces import Site, load
from riskscale.scan import gallery, index
from riskscale.scan.labels import similar_ids
from riskscale.storage.location import Location
from riskscale.summary import ScanSummary
from tests.inputs.opening import as_input


def samples(rng, people, count):
    names = np.array([f"{rng.choice(['a', 'B', 'é', 'Z'])}{n}" for n in range(people)] + ["junk", "bad"], object)
    who = rng.permutation(np.r_[0, 0, 1, 1, people, people + 1, rng.integers(0, people + 2, count)])
    features = rng.integers(-2, 3, (people + 2, 6))[who] + rng.integers(-1, 2, (len(who), 6))  # With many ties.
    return xr.Dataset(
        {
            "features": (("sample", "feature"), features.astype("f4")),
            "subject": ("sample", names[who]),
            "sample_id": ("sample", rng.permutation(len(who))),
            "camera": ("sample", rng.choice([2, 10, 30], len(who))),
            "trained_on": ("sample", rng.random(len(who)) < 0.1),
        }
    )


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), rows=st.sampled_from([3, 17, 64, 1000]), says_enrolled=st.booleans())
def test_any_pieces_give_the_gallery_that_a_loop_does(tmp_path_factory, seed, rows, says_enrolled):
    rng = np.random.default_rng(seed)
    dataset = samples(rng, int(rng.integers(2, 50)), int(rng.integers(0, 70)))
    subjects = dataset["subject"].values.tolist()
    enrolled = np.array([subjects.index(name) == row for row, name in enumerate(subjects)])
    if says_enrolled:  # Each subject's last sample, and some that are neither its first nor its last.
        last = np.array([name not in subjects[row + 1 :] for row, name in enumerate(subjects)])
        dataset["enrolled"] = "sample", (enrolled := last | ~enrolled & (rng.random(len(last)) < 0.5))
    templates, probes = defaultdict(list), []
    for row, name in enumerate(subjects):
        if name == "junk":
            templates[f"junk #{row}"].append(row)
        elif name != "bad":
            (templates[name] if enrolled[row] else probes).append(row)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gallery, "PIECE_ROWS", rows)
        patch.setattr(gallery, "FOLD_TESTERS", 5)
        patch.setattr(index, "PILOT_TESTERS", 1)
        site = Site(Location.of(tmp_path_factory.mktemp("index")))
        found = index.build_index(as_input(dataset), Selection(leave_out=("bad",), as_distractors=("junk",)), 3, site)

    names, table = list(templates), load(sum(found.gallery.pieces, ()))
    expected = [(row, name, n, sorted(names).index(name)) for n, name in enumerate(names) for row in templates[name]]
    assert list(zip(*table.select(["row", "subject", "tester", "place"]).to_pydict().values(), strict=True)) == expected
    assert found.gallery.in_order == ((order := [each[0] for each in expected]) == sorted(order))
    assert found.gallery.fold_hashes.tolist() == sorted(ids.hashes(pa.array(names, pa.large_string()), 3).tolist())[:5]
    assert found.probes.rows.tolist() == probes
    assert found.numbered_probes().mate.tolist() == [names.index(subjects[row]) for row in probes]
    for held, number in enumerate(found.numbers):
        assert found.testers.span(held, held + 1).rows.tolist() == templates[names[number]]
    assert found.gallery.ids_at(np.arange(len(names))[::2]).tolist() == sorted(names)[::2]


def test_the_client_holds_the_mates_and_few_others(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "PIECE_ROWS", 1000)
    subjects = np.char.add("p", np.r_[np.arange(5000), 700, 4100, 700].astype(str)).astype(object)
    subjects[[2000, 3000]], subjects[[2600, 2700, 2800]] = ["P9", "P4999"], "many"
    dataset = xr.Dataset(
        {
            "features": (("sample", "feature"), np.ones((5003, 1))),
            "subject": ("sample", subjects),
            "enrolled": ("sample", np.arange(5003) < 5000),
        }
    )
    found = index.build_index(as_input(dataset), site=Site(Location.of(tmp_path)))
    assert len(found.gallery) == 4998
    assert {"p700", "p4100", "many"} < set(found.tester_id.to_pylist())
    assert len(found.testers) < 530
    assert all(isinstance(file, Location) for piece in found.gallery.pieces for file in piece)
    assert [notice.message[:13] for notice in similar_ids(found)] == ["2 subject ids"]


@pytest.mark.parametrize("joined", [False, True])
def test_an_audit_is_the_same_with_its_gallery_on_the_workers(tmp_path, monkeypatch, client, joined):
    rng = np.random.default_rng(0)
    dataset = samples(rng, 150, 500)
    dataset["enrolled"] = "sample", rng.random(dataset.sizes["sample"]) < 0.6
    encoding = {"features": {"chunks": (8, 6)}, "subject": {"chunks": (50,)}}
    dataset.to_zarr(tmp_path / "in.zarr", encoding=encoding, write_empty_chunks=True, consolidated=False)
    asked = {"by": "camera", "ignore_same": "camera", "leave_out": "bad", "thresholds": 0.9, "sizes": 1000}
    asked |= {"distractors": [rng.integers(-2, 3, (700, 6))]} if joined else {}
    monkeypatch.setattr("riskscale.scan.sources.features._SLAB_VALUES", 6 * 16)  # So that it is regrouped.
    whole = riskscale.run_audit(tmp_path / "in.zarr", tmp_path / "whole", **asked)
    monkeypatch.setattr(gallery, "PIECE_ROWS", 100)
    pieces = riskscale.run_audit(tmp_path / "in.zarr", tmp_path / "pieces", **asked)

    one, other = (ScanSummary.read(Location.of(tmp_path / name / "scan.zarr")) for name in ("whole", "pieces"))
    for name in ("above", "tied", "mated_score", "best_tester", "tester_id", "fold_above", "non_matches"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name)
    assert one.notices == other.notices
    assert "trained-on" in [notice.code for notice in one.notices]
    assert whole.cohorts[0].false_candidates == pieces.cohorts[0].false_candidates != []
