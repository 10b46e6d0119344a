"""Damaged input is named, and never audited."""

import json
import shutil

import numpy as np
import pytest

from riskscale import TBT, InputError, run_audit, simulate


def alter(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "altered": alter,
}


def refusal(source, out, **options):
    with pytest.raises(InputError) as error:
        run_audit(source, out, **options)
    assert not list(out.rglob("*"))
    return str(error.value)


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    store = tmp_path_factory.mktemp("pristine") / "input.zarr"
    simulate(store, subjects=20, probes=10, dim=8, chunk_rows=8)
    return store


@pytest.fixture
def ours(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "input.zarr")


@pytest.mark.parametrize("damage", ["deleted", "truncated", "altered"])
@pytest.mark.parametrize("chunk", ["features/c/1/0", "subject/c/0"])
def test_our_damaged_chunk_is_named_whatever_the_flags(chunk, damage, ours, tmp_path):
    DAMAGE[damage](ours / chunk)
    message = refusal(ours, tmp_path / "out", allow_missing_chunks=True)
    assert str(ours / chunk) in message
    assert "allow_missing_chunks=True" not in message


@pytest.mark.parametrize(
    ("layout", "damage"),
    [
        (layout, damage)
        for layout in ("v2", "v3", "sharded", "sharded-index-first", "v3-blosc", "sharded-index-first-blosc")
        for damage in DAMAGE
        if damage != "altered" or not layout.endswith(("v2", "blosc"))  # These have no checksum.
    ],
)
def test_a_foreign_damaged_chunk_is_named(layout, damage, scores, write_zarr, tmp_path):
    store = write_zarr(scores, layout)
    chunk = store / "scores" / ("1.0" if layout == "v2" else "c/1/0")
    DAMAGE[damage](chunk)
    message = refusal(store, tmp_path / "out", allow_missing_chunks=damage != "deleted")
    assert str(chunk) in message
    assert ("allow_missing_chunks=True" in message) == (damage == "deleted")


@pytest.mark.parametrize("damage", ["emptied", "truncated", "altered"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_is_named(save, damage, tmp_path):
    path = tmp_path / "input.npz"
    save(path, features=np.random.default_rng(0).normal(size=(400, 8)), subject=np.arange(400) // 2)
    DAMAGE[damage](path)
    assert f"{path} is damaged" in refusal(path, tmp_path / "out")


@pytest.mark.parametrize(
    ("change", "cause"), [({"complete": False}, "unfinished"), ({"format_version": 99}, "Upgrade")]
)
def test_unfinished_and_newer_stores_are_refused(change, cause, ours, tmp_path):
    group = json.loads((ours / "zarr.json").read_text())
    group["attributes"]["riskscale"] |= change
    (ours / "zarr.json").write_text(json.dumps(group))
    assert cause in refusal(ours, tmp_path / "out")


def test_a_lost_optional_variable_is_noticed(ours, tmp_path):
    shutil.rmtree(ours / "enrolled")
    assert "'enrolled' is lost" in refusal(ours, tmp_path / "out")


@pytest.mark.parametrize("file", ["zarr.json", "enrolled/zarr.json"])
def test_damaged_metadata_is_refused(file, ours, tmp_path):
    DAMAGE["truncated"](ours / file)
    assert "damaged" in refusal(ours, tmp_path / "out")


@pytest.mark.parametrize(("layout", "file"), [("v2", ".zarray"), ("v3", "zarr.json")])
def test_a_foreign_variable_that_lost_its_metadata_is_noticed(layout, file, scores, write_zarr, tmp_path):
    store = write_zarr(scores | {"compared": np.tri(16, dtype=bool)}, layout)
    (store / "compared" / file).unlink()
    assert "'compared'" in refusal(store, tmp_path / "out")


@pytest.mark.parametrize("damage", ["emptied", "halved"])
def test_a_damaged_mark_is_not_taken_for_an_absent_store(damage, tmp_path):
    features = np.random.default_rng(0).normal(size=(16, 3))
    TBT("pca-lda").fit(features, np.arange(16) // 4).save(tmp_path / "model")
    DAMAGE[damage](tmp_path / "model/zarr.json")
    with pytest.raises(InputError, match="model is damaged"):
        TBT.load(tmp_path / "model")
