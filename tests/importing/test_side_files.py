"""Side files without a header, with missing subjects, and in parts."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from riskscale import InputError, import_data
from riskscale.importing import side_files
from riskscale.options.data import FileOptions
from tests.importing import samples as s

FILES = [f"faces/{row}.jpg" for row in range(30)]
PEOPLE = [str(row % 10) for row in range(30)]
CAMERAS = [f"c{row % 2}" for row in range(30)]


def lines(*columns, separator=" ", path="side"):
    return s.labels(path, map(separator.join, zip(*columns, strict=True)))


def read_labels(path, **hints):
    return side_files.read_labels(path, FileOptions(), **hints).to_pylist()


@pytest.fixture
def vectors(caplog):
    caplog.set_level(logging.INFO, "riskscale")
    np.savez("e.npz", features=s.FEATURES, sample_id=FILES)
    return "e.npz"


@pytest.mark.parametrize("separator", " ,\t;")
@pytest.mark.parametrize("option", ["labels", "subjects"])
@pytest.mark.parametrize("order", [1, -1])
def test_paths_and_people_in_either_order(load, vectors, caplog, option, separator, order):
    store = load(vectors, **{option: lines(*[FILES, PEOPLE][::order], separator=separator)})
    assert store["subject"].tolist() == PEOPLE
    assert "has no header" in caplog.text
    assert f"column {1 + (order == 1)} as {'the labels' if option == 'labels' else 'their subjects'}" in caplog.text


def test_labels_of_one_sample_each_and_in_another_order(load, vectors):
    assert read_labels(lines(FILES[:10], PEOPLE[:10])) == PEOPLE[:10]
    with pytest.raises(InputError, match="another order"):
        load(vectors, labels=lines(FILES[::-1], PEOPLE))


@pytest.mark.parametrize(
    ("option", "columns", "cause"),
    [
        ("labels", [FILES, PEOPLE, CAMERAS], "columns 2 and 3 repeat"),
        ("labels", [PEOPLE, CAMERAS], "none has a file's name"),
        ("labels", [[f"a{row}" for row in range(30)], [f"b{row}" for row in range(30)]], "none repeats"),
        ("labels", [["my photo.jpg", *FILES[1:]], PEOPLE], "line 1.*separate the columns by commas"),
        ("subjects", [FILES, PEOPLE, CAMERAS], "columns 2 and 3 could be the subjects"),
        ("attributes", [CAMERAS, CAMERAS], "needs a header"),
    ],
)
def test_what_is_ambiguous_is_refused(load, vectors, option, columns, cause):
    with pytest.raises(InputError, match=cause):
        load(vectors, **{option: lines(*columns)}, **({"unlabelled": True} if option == "attributes" else {}))


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("a.jpg person\nb.jpg dog\nc.jpg dog", ["person", "dog", "dog"]),
        ("u1,test\nu2,b\nu3,b", ["test", "b", "b"]),
        ("ann\nbob\nuser\nbob", ["ann", "bob", "user", "bob"]),
        ("#1\n#2\nann\n#1", ["#1", "#2", "ann", "#1"]),
        ("Ann Lee\nBob Lee\nCy Wu", ["Ann Lee", "Bob Lee", "Cy Wu"]),
        ("# From the lab\nann\nbob", ["ann", "bob"]),
        ("Our people\nlabel\nann\nbob", ["ann", "bob"]),
        ("wav,speaker\na.wav,ann\nb.wav,ann", ["ann", "ann"]),
        (",0\n0,ann\n1,bob", ["ann", "bob"]),
        ("".join(f"{row}.jpg,\n" for row in range(250)) + "a.jpg,ann", [""] * 250 + ["ann"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_first_row_is_a_header_only_if_it_is_one(content, labels):
    assert read_labels(s.text("side", content)) == labels


def test_the_source_shows_that_a_familiar_first_line_is_a_label():
    assert read_labels(s.labels("side", ["test", "a"]), rows=[2]) == ["test", "a"]
    assert read_labels("side", rows=[1]) == ["a"]
    assert read_labels("side", listed=pa.array(["test"], pa.large_string())) == ["test", "a"]
    assert read_labels(s.labels("side", ["person", "a"]), rows=[2]) == ["a"]  # It is more likely one label short.
    labels = ["person", *map(str, range(300)), "person"]
    assert read_labels(s.labels("side", labels), rows=[302]) == labels


@pytest.mark.parametrize("null", ["", "\\N", "NULL"])
@pytest.mark.parametrize("option", ["labels", "subjects"])
@pytest.mark.parametrize("header", [[], ["id,subject"]])
def test_a_null_subject_is_unlabelled_among_embeddings(load, vectors, option, null, header):
    people = [null, *PEOPLE[1:-1], null]
    s.labels("side", header + [f"{file},{person}" for file, person in zip(FILES, people, strict=True)])
    store = load(vectors, **{option: "side"}, attributes=lines(PEOPLE[:10], "abababxyab", path="attributes"))
    assert store["subject"].tolist() == ["", *PEOPLE[1:-1], ""]
    assert "".join(store["column_2"]) == ("abababxyab" * 3)[1:-1]


def test_a_null_subject_is_an_error_among_scores(load):
    np.save("m.npy", s.SCORES)
    probes = s.labels("p", ["\\N", *s.PROBE_SUBJECT[1:]])
    with pytest.raises(InputError, match="p has no id, or NULL, for 1 of"):
        load("m.npy", probe_labels=probes, gallery_labels=s.labels("g", s.GALLERY_SUBJECT))
    who = lines(s.PROBE + s.GALLERY, ["", *s.PROBE_SUBJECT[1:], *s.GALLERY_SUBJECT], separator=",")
    with pytest.raises(InputError, match="side has no id, or NULL, for 1 of"):
        load(s.csv("a.csv", s.pairs()[["probe", "gallery", "score"]]), subjects=who)


@pytest.mark.parametrize("header", ["", "subject\r\n", "\ufeff"])
@pytest.mark.parametrize(
    ("rows", "labels", "told"),
    [
        ([3], ["a", "b", "a"], "Passed over 2 blank"),
        ([], ["a", "b", "a"], "Passed over 2 blank"),
        ([5], ["", "a", "", "b", "a"], "has 2 blank"),
        ([6], ["", "a", "", "b", "a", ""], "has 3 blank"),
        ([4], ["a", "b", "a"], "Passed over 2 blank"),
    ],
)
def test_the_number_of_rows_says_what_a_blank_line_is(caplog, header, rows, labels, told):
    assert read_labels(s.text("side", header + '\r\na\r\n""\r\nb\r\na\r\n\r\n'), rows=rows) == labels
    assert told in caplog.text


def test_a_blank_line_among_the_labels_of_an_array(load, vectors):
    people = [*PEOPLE[:5], "", *PEOPLE[6:]]
    assert load(vectors, labels=s.labels("side", people))["subject"].tolist() == people


@pytest.mark.parametrize("source", ["parts", "parts/labels_*"])
@pytest.mark.parametrize("kind", ["npy", "parquet", "csv", "txt"])
def test_labels_in_parts(load, vectors, source, kind):
    Path("parts").mkdir()
    table = pd.DataFrame({"path": FILES, "label": PEOPLE, "split": CAMERAS})
    for part in range(15):
        rows, path = table[2 * part : 2 * part + 2], f"parts/labels_{part}.{kind}"
        if kind == "npy":
            np.save(path, rows["label"].to_numpy(float))
        elif kind == "parquet":
            rows.to_parquet(path)
        elif kind == "csv":
            s.csv(path, rows.iloc[:, :: 1 if part % 2 else -1].rename(columns={"split": "camera"}))
        else:
            lines(rows["path"], rows["label"], path=path)
    labels = read_labels(source)
    further = side_files.label_attributes(source, FileOptions())
    assert labels == PEOPLE
    if kind == "parquet":
        assert further["split"].to_pylist() == CAMERAS
    else:
        assert load(vectors, labels=source)["subject"].tolist() == PEOPLE
    if kind == "csv":
        s.csv("parts/labels_7.csv", table[:2][["label"]])
        with pytest.raises(InputError, match=r"labels_7\.csv and .* have different columns"):
            read_labels(source)


def test_attributes_by_the_ids_that_match(load, vectors, caplog):
    options = {"labels": s.labels("labels", PEOPLE)}
    store = load(vectors, **options, attributes=lines(CAMERAS[::-1], FILES[::-1]))
    assert store["column_1"].tolist() == CAMERAS and "column 2 as the samples' ids" in caplog.text
    store = load(vectors, **options, attributes=lines(["spk", *PEOPLE[:10]], ["camera", *CAMERAS[:10]]))
    assert store["camera"].tolist() == CAMERAS


@pytest.mark.parametrize("columns", ["gallery probe", "probe gallery mated", "mated gallery probe"])
def test_mates_by_the_ids_that_match(load, columns):
    pairs = s.pairs().assign(mated=s.MATED.ravel().astype(int))
    mates = s.spaced("mates", pairs if "mated" in columns else pairs[pairs.mated == 1], columns)
    store = load(s.csv("a.csv", pairs[["probe", "gallery", "score"]]), mates=mates, higher_is_better=True)
    assert s.cmc_in(store) == pytest.approx(s.CMC)


@pytest.mark.parametrize("source", ["e.npz", "e.parquet"])
def test_further_columns_of_subjects_are_matched_by_id(load, caplog, source):
    np.savez("e.npz", features=s.FEATURES, sample_id=FILES, camera=CAMERAS)
    pd.DataFrame({"id": FILES, "embedding": list(s.FEATURES), "camera": CAMERAS}).to_parquet("e.parquet")
    split = ["gallery"] * 10 + ["query"] * 20
    enrolled = ["yes"] * 10 + ["no"] * 20
    table = pd.DataFrame({"id": FILES, "subject": PEOPLE, "split": split, "enrolled": enrolled, "Camera": "other"})
    table[::-1].to_csv("meta.csv", index=False)
    store = load(source, subjects="meta.csv")
    assert store["subject"].tolist() == PEOPLE
    assert store["split"].tolist() == split
    assert store["enrolled"].tolist() == [True] * 10 + [False] * 20
    assert store["camera"].tolist() == CAMERAS
    assert "Left out the column 'Camera' of meta.csv" in caplog.text


def test_a_further_column_of_subjects_with_two_values_for_an_id(load, vectors, caplog):
    table = pd.DataFrame({"id": FILES * 2, "subject": PEOPLE * 2, "side": ["gallery"] * 30 + ["query"] * 30})
    table.rename(columns={"side": "split"}).to_csv("split.csv", index=False)
    with pytest.raises(InputError, match="twice, with different values"):
        load(vectors, subjects="split.csv")
    table.to_csv("meta.csv", index=False)
    assert load(vectors, subjects="meta.csv")["subject"].tolist() == PEOPLE
    assert "Left out the column 'side'" in caplog.text


def test_further_columns_of_subjects_are_said_to_be_left_out_of_scores():
    scores = pd.DataFrame(np.eye(10), index=FILES[10:20], columns=FILES[:10])
    scores.to_csv("scores.csv")
    pd.DataFrame({"id": FILES, "subject": PEOPLE, "camera": CAMERAS}).to_csv("meta.csv", index=False)
    options = {"format": "matrix", "subjects": "meta.csv"}
    notes = import_data("scores.csv", "scores.zarr", **options).notes
    assert any("'camera' of --subjects" in note for note in notes)
    assert "camera" in import_data("scores.csv", "kept.zarr", attributes="meta.csv", **options).attributes
