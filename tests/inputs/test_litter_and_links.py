"""What file managers leave beside the data changes nothing, and neither does a link in place of a folder."""

import os
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from riskscale import InputError, import_data, simulate
from riskscale.inputs.door import Door
from riskscale.storage.location import Location
from tests.inputs.opening import as_input

APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        "
FEATURES = np.random.default_rng(0).normal(size=(6, 3))
SUBJECTS = np.arange(6) // 2


def strew_litter(folder):
    for path in list(folder.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(APPLE_DOUBLE)
        for copy in (folder / "__MACOSX" / path.relative_to(folder), path.parent / "@eaDir" / path.name):
            if path.is_file():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(APPLE_DOUBLE)
        for name in (".DS_Store", "Thumbs.db", "desktop.ini"):
            path.with_name(name).write_bytes(APPLE_DOUBLE)


def read_directly(source, tmp_path, name="features"):
    """As an audit opens its input."""
    with Door(Location.of(tmp_path / "scratch")) as door:
        data = door.open(source)
        return data.variables[name].whole()


def link_elsewhere(folder, tmp_path):
    moved = folder.rename(tmp_path / f"moved-{folder.name}")
    folder.symlink_to(moved)
    return moved


def write_faces(folder):
    images = np.random.default_rng(0).integers(0, 256, (4, 5, 5), np.uint8)
    for number, image in enumerate(images):
        path = folder / f"s{number // 2}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return images


@pytest.mark.parametrize("inside", ["", "data/"])
def test_an_npz_that_the_finder_zipped(inside, tmp_path):
    (tmp_path / "loose" / inside).mkdir(parents=True)
    np.save(tmp_path / "loose" / inside / "features.npy", FEATURES)
    np.save(tmp_path / "loose" / inside / "subject.npy", SUBJECTS)
    strew_litter(tmp_path / "loose")
    shutil.move(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "loose"), tmp_path / "a.npz")
    np.testing.assert_array_equal(read_directly(tmp_path / "a.npz", tmp_path), FEATURES)
    assert import_data(tmp_path / "a.npz", tmp_path / "store").notes == ()


@pytest.mark.parametrize(("field", "value", "cause"), [("compress_type", 9, "method 9"), ("flag_bits", 1, "encrypted")])
def test_an_npz_that_python_cannot_unpack_is_not_called_damaged(field, value, cause, tmp_path):
    np.savez(tmp_path / "a.npz", features=FEATURES, subject=SUBJECTS)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        setattr(archive.getinfo("features.npy"), field, value)
        archive.comment = b"Makes it write its directory again."
    with pytest.raises(InputError, match=cause) as refusal:
        as_input(tmp_path / "a.npz")
    assert "is damaged" not in str(refusal.value)


@pytest.mark.parametrize("layout", ["v2", "v3"])
def test_litter_in_a_store(layout, write_zarr):
    store = write_zarr({"features": FEATURES, "subject": SUBJECTS}, layout)
    before = as_input(store).fingerprint
    strew_litter(store)
    (store / "enrolled").mkdir()  # The Finder's file outlives a variable that was removed.
    (store / "enrolled/.DS_Store").touch()
    data = as_input(store)
    assert set(data.variables) == {"features", "subject"}
    assert data.fingerprint == before


@pytest.mark.parametrize("pattern", ["", "*/*.png", "**/*"])
def test_litter_among_images(pattern, tmp_path):
    images = write_faces(tmp_path / ".hidden/faces")
    strew_litter(tmp_path / ".hidden/faces")
    assert import_data(tmp_path / ".hidden/faces" / pattern, tmp_path / "store").notes == ()
    np.testing.assert_array_equal(as_input(tmp_path / "store").variables["images"].whole(), images)


@pytest.mark.parametrize(("prefix", "pattern"), [("", ""), ("", "*.csv"), ("", "*"), (".part", ".part*")])
def test_litter_among_the_parts_of_a_list(prefix, pattern, tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for probe in range(3):
        rows = [f"s{probe},s{subject},{int(probe == subject)}" for subject in range(3)]
        (parts / f"{prefix}{probe}.csv").write_text("\n".join(["probe_subject,gallery_subject,similarity", *rows]))
    strew_litter(parts)
    (parts / "_SUCCESS").touch()
    np.testing.assert_array_equal(read_directly(parts / pattern, tmp_path, "scores"), np.eye(3))


def test_litter_does_not_make_an_output_folder_someone_elses(tmp_path):
    (tmp_path / ".DS_Store").write_bytes(APPLE_DOUBLE)
    simulate(tmp_path, subjects=3, probes=3, dim=2)
    assert as_input(tmp_path).sizes["sample"] == 6
    assert (tmp_path / ".DS_Store").read_bytes() == APPLE_DOUBLE


@pytest.mark.parametrize("folder", ["scores", "scores/c", "scores/c/1"])
def test_a_linked_folder_of_chunks(folder, scores, write_zarr, tmp_path):
    store = write_zarr(scores)
    before = as_input(store).fingerprint
    moved = link_elsewhere(store / folder, tmp_path)
    data = as_input(store, allow_missing_chunks=False)
    assert data.fingerprint == before
    np.testing.assert_array_equal(data.variables["scores"].whole(), scores["scores"])

    # With chunks allowed to be missing, a change behind the link must still be seen.
    os.utime(next(path for path in moved.rglob("0") if path.is_file()), (0, 0))
    assert as_input(store, allow_missing_chunks=True).fingerprint != before


def test_subjects_that_are_all_links_and_a_link_that_leads_in_a_circle(tmp_path):
    images = write_faces(faces := tmp_path / "faces")
    for subject in list(faces.iterdir()):
        link_elsewhere(subject, tmp_path)
    (faces / "s0/all").symlink_to(faces)
    np.testing.assert_array_equal(read_directly(faces, tmp_path, "images"), images)


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(tmp_path, monkeypatch):
    """The superuser may list any folder, so the refusal is made here."""
    write_faces(tmp_path / "faces")
    scandir = os.scandir

    def refusing(folder):
        if str(folder).endswith("faces/s1"):
            raise PermissionError(13, "Permission denied", str(folder))
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(PermissionError, match="faces/s1"):
        import_data(tmp_path / "faces", tmp_path / "store")


def test_overwriting_never_writes_where_a_link_leads(tmp_path):
    def contents(folder):
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    sizes = {"subjects": 3, "probes": 3, "dim": 2}
    simulate(store := tmp_path / "store", **sizes)
    simulate(tmp_path / "expected", seed=1, **sizes)
    chunks = link_elsewhere(store / "features/c", tmp_path)
    before = contents(chunks)
    simulate(store, seed=1, overwrite=True, **sizes)
    assert contents(chunks) == before
    np.testing.assert_array_equal(read_directly(store, tmp_path), read_directly(tmp_path / "expected", tmp_path))

    variable = link_elsewhere(store / "features", tmp_path)
    before = contents(variable)
    with pytest.raises(InputError, match="features is in the way"):
        simulate(store, seed=2, overwrite=True, **sizes)
    assert contents(variable) == before
