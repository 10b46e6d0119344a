"""A table or an array in parts gives the store that one file would, and a part that does not fit is named."""

import logging
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

from riskscale import InputError, import_data, run_audit
from riskscale.errors import InputChangedError
from riskscale.importing import census, columnar, sample_writer
from riskscale.inputs.door import Door
from riskscale.storage import arrays
from riskscale.storage.location import Location
from tests.importing import samples as s
from tests.importing import tables as t
from tests.importing.tables import (
    IDS,
    SUBJECT,
    TABLE,
    VECTORS,
    assert_whole_table,
    in_parts,
    json_lines,
    npy,
    npz,
    printed,
    stream,
    wide,
)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    """Five vectors, or four ids, so that chunks lie inside parts and across them."""
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 120)
    monkeypatch.setattr(sample_writer, "CHUNK_BYTES", 120)
    monkeypatch.setattr(sample_writer, "_FEWEST_TASKS", 4)


def by_dask(write):
    frame = pd.DataFrame(VECTORS.astype("f8")).add_prefix("f").assign(subject=SUBJECT)
    write(dd.from_pandas(frame, npartitions=12, sort=False))
    return "faces"


def by_datasets():
    import datasets

    rows = datasets.Dataset.from_dict(TABLE.to_pydict() | {"image": [{"bytes": b"\xff", "path": None}] * t.ROWS})
    rows.cast_column("image", datasets.Image()).save_to_disk("faces", num_shards=3)
    stream(TABLE, "faces/cache-0123.arrow")
    return "faces"


def with_other_files():
    for name in ("README.md", "_SUCCESS", ".part-0.parquet.crc", "info.json", "_committed_1"):
        s.text(f"faces/{name}", "notes")
    t.save("faces/_temporary/0/part-0.parquet")
    return in_parts()


LAYOUTS = {
    "parquet": in_parts,
    "row groups": lambda: t.save("a.parquet", write=lambda table, path: parquet.write_table(table, path, 7)),
    "feather": lambda: in_parts("{}.feather", feather.write_feather),
    "arrow stream": lambda: in_parts("{}.arrow", stream),
    "csv": lambda: in_parts("{}.csv", wide),
    "csv of a spreadsheet": lambda: in_parts("{}.csv", lambda *part: wide(*part, sep=";", decimal=",")),
    "vectors in gzip": lambda: in_parts("{}.csv.gz", printed),
    "json lines": lambda: in_parts("{}.json", json_lines),
    "npz": lambda: in_parts("shard{}.npz", npz),
    "pattern": lambda: t.save("faces/other.parquet") and in_parts() + "/part-*",
    "pattern with no star": lambda: in_parts("{:02}.parquet", folder="faces [2]") + "/[01]?.parquet",
    "pattern of folders": lambda: t.save("faces/x/0.parquet") and in_parts("day{}/0.parquet") + "/day*",
    "pattern at any depth": lambda: t.save("faces/a/x.pq") and in_parts("a/b/{}.parquet") + "/**/*.parquet",
    "beside other files": with_other_files,
    "dask parquet": lambda: by_dask(lambda frame: frame.to_parquet("faces", write_metadata_file=True)),
    "dask csv": lambda: by_dask(lambda frame: frame.to_csv("faces")),
    "datasets": by_datasets,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_parts_give_one_store(layout, load, monkeypatch):
    monkeypatch.setattr(columnar, "PART_ROWS", 15)
    found = load(LAYOUTS[layout]())
    assert_whole_table(found)
    assert "40 probes, 40 with a mate; 20 enrolled subjects" in found["printed"]
    assert zarr.open_array("store/subject")[:].tolist() == SUBJECT  # Zarr itself reads the chunks too.
    assert not Path("store/.riskscale-work").exists()


def test_the_files_that_are_passed_over_are_named(load):
    assert "Left out 4 file(s) beside the parts: 'README.md', '_committed_1'" in load(with_other_files())["printed"]


def test_shards_take_their_labels_from_a_file_among_them(load):
    labels = s.labels("faces/labels.txt", SUBJECT)
    assert_whole_table(load(in_parts("emb_{}.npy", npy), labels=labels))
    with pytest.raises(InputError, match=r"labels\.txt is empty or not a file of arrays"):
        load("faces", unlabelled=True)
    with pytest.raises(InputError, match="has no subject ids"):
        load("faces/*.npy")
    with pytest.raises(InputError, match="has 59 labels"):
        load("faces/*.npy", labels=s.labels("short.txt", SUBJECT[1:]))


def test_side_files_are_matched_to_the_ids_of_all_the_parts(load):
    who = s.csv("who.csv", pd.DataFrame({"id": IDS, "subject": SUBJECT})[::-1])
    ages = s.csv("ages.csv", pd.DataFrame({"id": IDS, "age": range(t.ROWS)})[::-1])
    found = load(in_parts(table=TABLE.drop_columns("subject")), subjects=who, attributes=ages)
    assert_whole_table(found)
    assert found["age"].tolist() == [str(age) for age in range(t.ROWS)]


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, t.ROWS), max_size=4), is_text=st.booleans())
def test_any_cuts_give_the_same_rows(cuts, is_text):
    folder = f"{'-'.join(map(str, cuts))}-{is_text}"
    in_parts("{}", wide if is_text else parquet.write_table, cuts=[0, *sorted(cuts), t.ROWS], folder=folder)
    import_data(folder, "store", overwrite=True)
    assert_whole_table({name: array[:] for name, array in zarr.open_group("store").arrays()})


@pytest.mark.parametrize("pattern", ["faces", "faces/*/*/*.parquet"])
def test_hive_folders_give_columns(pattern, load):
    names = ["007", "a/b c", None] * 20
    table = t.with_column("enrolled", [True] * 10 + [False] * 50, t.with_column("subject", names))
    parquet.write_to_dataset(table, "faces", partition_cols=["enrolled", "subject"])
    found = load(pattern)
    rows = [IDS.index(name) for name in found["sample_id"].tolist()]
    assert sorted(rows) == list(range(t.ROWS))
    assert found["subject"].tolist() == [names[row] or "" for row in rows]
    assert found["enrolled"].tolist() == [row < 10 for row in rows]
    assert "33 probes, 33 with a mate; 2 enrolled subjects" in found["printed"]
    assert load("faces/enrolled=true/*")["enrolled"].tolist() == [True] * 10


def test_hive_folders_give_the_subjects_of_wide_tables_and_leave_scores_alone(load):
    for row in range(3):
        s.csv(f"faces/person={row}/0.csv", pd.DataFrame(VECTORS[row::3]).add_prefix("f"))
    assert load("faces")["subject"].tolist() == ["0"] * 20 + ["1"] * 20 + ["2"] * 20
    s.spaced("scores/run=1/dev", s.pairs(), "gallery_subject probe_subject probe score")
    assert load("scores")["scores"].shape == s.SCORES.shape


def test_hive_folders_give_the_subjects_of_shards(load):
    for row in range(3):
        t.save(f"faces/person=0{row}/emb.npy", TABLE.slice(row * 20, 20), npy)
    assert load("faces")["subject"].tolist() == ["00"] * 20 + ["01"] * 20 + ["02"] * 20


def test_numbered_columns_are_matched_between_the_gallery_and_the_probes(audit):
    vectors = np.random.default_rng(0).normal(size=(20, 12))
    frame = pd.DataFrame(vectors).add_prefix("emb_").assign(subject=range(20))
    probes = s.csv("probes.csv", frame[sorted(frame.columns)].assign(emb_0=vectors[:, 0] + 0.01))
    assert audit(s.csv("gallery.csv", frame), probes=probes).measured.cmc[0].rate == 1


def cut_short(path, keep):
    Path(path).write_bytes(Path(path).read_bytes()[:keep])


def cut_between_batches(path):
    with pa.ipc.open_stream(Path(path).read_bytes()) as reader:
        stream(pa.Table.from_batches([reader.read_next_batch()]), path)
    cut_short(path, -8)


FEW = TABLE.slice(0, 3)
NARROW = t.with_column("embedding", pa.array([[1, 2]] * 3, pa.list_(pa.float32())), FEW)
PARQUET = ("{}.parquet", parquet.write_table)
MISFITS = {
    "cut short": (PARQUET, lambda path: cut_short(path, -20), "cannot be read as Parquet"),
    "no bytes": (PARQUET, lambda path: cut_short(path, 0), "is empty"),
    "stream cut short": (("{}.arrow", stream), cut_between_batches, "mark of its end"),
    "npy cut short": (("{}.npy", npy), lambda path: cut_short(path, -4), "is damaged"),
    "other width": (PARQUET, lambda path: t.save(path, NARROW), "has 2 features"),
    "npy of other width": (("{}.npy", npy), lambda path: np.save(path, VECTORS[:3, :2]), "2 float32"),
    "npy of other type": (("{}.npy", npy), lambda path: np.save(path, VECTORS[:3].astype("i1")), "6 int8"),
    "npz without labels": (("{}.npz", npz), lambda path: np.savez(path, emb=VECTORS[:3]), "lacks the array"),
    "column lacking": (PARQUET, lambda path: t.save(path, FEW.drop_columns("id")), "lacks the column 'id'"),
    "column added": (PARQUET, lambda path: t.save(path, t.with_column("age", [1] * 3, FEW)), "the column 'age'"),
    "numbers for ids": (PARQUET, lambda path: t.save(path, t.with_column("subject", [1] * 3, FEW)), "holds numbers"),
    "other type": (PARQUET, lambda path: t.save(path, t.with_column("embedding", [[1] * 6] * 3, FEW)), "of int64"),
    "other format": (PARQUET, lambda path: printed(FEW, path), "is text"),
    "other series": (("{}.csv", wide), lambda path: s.text(path, "subject,emb_0\na,0.5\n"), "lacks the column"),
    "broken link": (PARQUET, lambda path: Path(f"{path}2").symlink_to("nowhere"), "broken link"),
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_a_part_that_does_not_fit_is_named_and_nothing_is_left(misfit):
    (name, write), spoil, message = MISFITS[misfit]
    in_parts(name, write)
    spoil(part := f"faces/{name.format(5)}")
    with pytest.raises(InputError, match=message) as raised:
        import_data("faces", "store", unlabelled=True)
    assert part in str(raised.value)
    assert not Path("store").exists()


def test_a_missing_one_of_so_many_parts_is_refused(load):
    in_parts("train-0000{}-of-00003.parquet", cuts=(0, 30, 60))
    with pytest.raises(InputError, match="only 2 of the 3 files"):
        load("faces")
    assert_whole_table(load("faces/train-*"))


@pytest.fixture
def on_reading(monkeypatch):
    """Calls a function with the name of each part, as a task starts to read it."""

    def install(hook):
        copy_piece = sample_writer._copy_piece

        def hooked(reader, piece, streams):
            hook(piece.part.name)
            return copy_piece(reader, piece, streams)

        monkeypatch.setattr(sample_writer, "_copy_piece", hooked)
        monkeypatch.setattr(sample_writer, "_TASK_BYTES", 0)  # A task for each part.

    return install


@pytest.mark.parametrize("changed", ["part-9.parquet", "part-0.parquet", "part-99.parquet"])
def test_a_part_that_changes_or_comes_during_the_run_is_named(changed, on_reading):
    on_reading(lambda name: name == "part-9.parquet" and t.save(f"faces/{changed}", FEW))
    with pytest.raises(InputChangedError, match=changed):
        import_data(in_parts(), "store")
    assert not Path("store").exists()


def fail_at_the_ninth_reading(on_reading):
    """Returns the list to which each part's name is added as it is read."""
    read = []

    def fail_once(name):
        read.append(name)
        if len(read) == 9:
            raise ConnectionError("The storage is down.")

    on_reading(fail_once)
    return read


def through_door(source, _):
    with Door(Location.of("store/.riskscale-work")) as door:
        return {name: variable.whole() for name, variable in door.open(source).variables.items()}


@pytest.mark.parametrize("run", [lambda source, load: load(source), through_door])
@pytest.mark.parametrize("layout", ["parquet", "csv"])
def test_a_stopped_import_reads_only_what_was_left(layout, run, load, on_reading, caplog, client):
    source = LAYOUTS[layout]()
    read = fail_at_the_ninth_reading(on_reading)
    with pytest.raises(ConnectionError):
        run(source, load)
    while client.run(lambda dask_worker: len(dask_worker.active_threads)) != dict.fromkeys(client.nthreads(), 0):
        pass
    first, *others = sorted(Path("store").glob(".riskscale-work/*/parts/*.step"))
    assert len(others) >= 5
    cut_short(first, 10)  # As a loss of power may leave it.

    read_before = len(read)
    caplog.set_level(logging.INFO, "riskscale")
    assert_whole_table(run(source, load))
    assert len(read) - read_before == 11 - len(others)
    assert "Resuming the import" in caplog.text
    assert not [path for path in Path("store").glob(".riskscale-work/**/*") if path.is_file()]


def test_damaged_scratch_files_are_written_again(load, monkeypatch):
    save_run = sample_writer._save_run
    damaged = []

    def damage_the_first(file, values):
        save_run(file, values)
        if not damaged:
            damaged.append(file)
            cut_short(f"{file}.step", 10)

    monkeypatch.setattr(sample_writer, "_save_run", damage_the_first)
    assert_whole_table(load(in_parts()))
    assert damaged


def test_a_checkpoint_is_not_used_once_a_part_has_changed(load, on_reading):
    fail_at_the_ninth_reading(on_reading)
    in_parts(table=t.with_column("subject", SUBJECT[::-1]))
    with pytest.raises(ConnectionError):
        load("faces")
    assert_whole_table(load(in_parts(table=t.with_column("subject", SUBJECT))))


@example([("a", True), ("\0a", True), ("a" * 9, False), ("", False)], True)
@given(st.lists(st.tuples(st.text("a\0é", max_size=11), st.booleans()), min_size=1, max_size=40), st.booleans())
def test_the_counts_are_those_of_a_brute_force(samples, says_what_is_enrolled):
    subjects, flags = map(list, zip(*samples, strict=True))
    columns = {"subject": subjects, "embedding": [[1.0, 2.0]] * len(samples)}
    source = t.save("a.parquet", pa.table(columns | ({"enrolled": flags} if says_what_is_enrolled else {})))
    if not says_what_is_enrolled:
        flags = [subject not in subjects[:row] for row, subject in enumerate(subjects)]
    enrolled = {subject for subject, flag in zip(subjects, flags, strict=True) if flag and subject}
    probes = [subject for subject, flag in zip(subjects, flags, strict=True) if not flag and subject]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(census, "_PIECE_ROWS", 16)
        found = import_data(source, "store", overwrite=True)
    assert (found.probes, found.subjects) == (len(probes), len(enrolled))
    assert found.mated_probes == sum(subject in enrolled for subject in probes)


def test_an_audit_may_be_written_into_the_folder_of_its_parts():
    import_data(in_parts(), "faces/store")
    first = run_audit("faces", "faces/audit", sizes=[10])
    assert run_audit("faces", "faces/audit", sizes=[10]).provenance == first.provenance


def test_a_part_that_repeats_another_is_named(load, caplog):
    load(in_parts())
    assert not caplog.messages
    t.save("faces/all.parquet")
    load("faces")
    assert "all.parquet and" in caplog.text


@pytest.mark.parametrize("name", ["{}/data-0.parquet", "data/{}-00000-of-00001.parquet"])
def test_the_names_of_the_parts_may_be_their_split(name, load):
    for split, first in (("train", 0), ("query", 20), ("gallery", 45)):
        t.save(f"faces/{name.format(split)}", TABLE.slice(first, 15))
    assert "15 probes, 10 with a mate; 15 enrolled subjects" in load("faces")["printed"]


def test_a_part_with_a_null_has_the_same_people(load):
    """pandas writes its ids as floats, Spark leaves out the key, and a column of nothing else has no true type."""
    frame = pd.DataFrame({"subject": [7, 8, 7, None, None], "embedding": VECTORS[:5].tolist()})
    s.csv("csv/0", frame[:2].astype({"subject": int}))
    s.csv("csv/1", frame[2:])
    assert load("csv")["subject"].tolist() == ["7", "8", "7", "", ""]

    s.text("json/0", frame[:3].to_json(orient="records", lines=True))
    s.text("json/1", frame[3:][["embedding"]].to_json(orient="records", lines=True))
    assert load("json")["subject"].tolist() == ["7", "8", "7", "", ""]

    t.save("faces/0.parquet")
    t.save("faces/1.parquet", t.with_column("subject", [np.nan] * 3, FEW))
    assert load("faces")["subject"].tolist() == [*SUBJECT, "", "", ""]


def test_named_features_in_another_order_are_refused(audit):
    frame = pd.DataFrame(VECTORS[:, :3], columns=["height", "reach", "stride"]).assign(subject=SUBJECT)
    with pytest.raises(InputError, match=r"'stride' is feature 1 of .*probes\.csv"):
        audit(s.csv("gallery.csv", frame), probes=s.csv("probes.csv", frame.iloc[:, ::-1]))
