"""Rows as databases export them, and columns of every type."""

import logging
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from pyarrow import parquet

from riskscale import InputError, find_duplicates, fuse
from riskscale.inputs.door import Door
from riskscale.storage.location import Location
from tests.importing import samples as s
from tests.importing import tables as t
from tests.importing.tables import ROWS, SUBJECT, TABLE, VECTORS, assert_whole_table, in_parts
from tests.inputs.opening import as_input

SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
BYTES = np.random.default_rng(1).integers(256, size=(ROWS, 8), dtype="u1")
BITS = np.unpackbits(BYTES, axis=1)


def dense(vectors):
    return pa.array([vector and {"type": 1, "values": vector} for vector in vectors], SPARK)


def garble(path, name):
    """Overwrite a column's pages, so that decoding it would fail."""
    content = bytearray(Path(path).read_bytes())
    group = parquet.read_metadata(path).row_group(0)
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema.split(".")[0] == name:
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            content[start : start + chunk.total_compressed_size] = b"\xff" * chunk.total_compressed_size
    Path(path).write_bytes(content)
    return path


UNUSED = {
    "image": [{"bytes": b"\xff\xd8", "path": "a.jpg"}],
    "file": [b"\xff\xd8"],
    "tags": [["a", "b"]],
    "faces": [[{"x": 1}]],
    "exif": pa.array([[("iso", 100)]], pa.map_(pa.string(), pa.int32())),
    "landmarks": [[0.5] * 10],
}


@pytest.mark.parametrize("name", UNUSED)
def test_a_column_that_is_not_used_is_never_decoded(name, load):
    column = pa.concat_arrays([pa.array(UNUSED[name])] * ROWS)
    found = load(garble(t.save("a.parquet", TABLE.drop_columns("id").add_column(0, name, column)), name))
    assert_whole_table(found)
    assert f"Left out the columns '{name}'" in found["printed"]


def test_an_audit_decodes_only_the_attributes_that_it_needs(audit):
    table = t.with_column("Camera", ["a", "b"] * 30, t.with_column("caption", ["text"] * ROWS))
    source = t.save("a.parquet", table)
    with pytest.raises(InputError, match="They have: caption, camera"):
        audit(source, by="sex")
    assert audit(garble(source, "caption"), by="camera").cohorts
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        audit(source, by="caption")


def test_dates_and_uuids_are_text(load):
    people = [uuid.UUID(int=row % 20) for row in range(ROWS)]
    table = t.with_column("subject", pa.array([person.bytes for person in people], pa.uuid()))
    table = t.with_column("seen", pa.array([0] * ROWS, pa.timestamp("s")), table)
    found = load(t.save("a.parquet", table))
    assert found["subject"].tolist() == [person.hex for person in people]
    assert found["seen"][0].startswith("1970-01-01")


VECTOR_TYPES = {
    "list": lambda vectors: pa.array(vectors, pa.list_(pa.float32())),
    "large list": lambda vectors: pa.array(vectors, pa.large_list(pa.float64())),
    "batch of one": lambda vectors: pa.array([vector and [vector] for vector in vectors]),
    "spark": dense,
    "printed": lambda vectors: pa.array([str(vector) if vector else "\\N" for vector in vectors]),
}


@pytest.mark.parametrize("kind", VECTOR_TYPES)
def test_a_row_with_no_vector_is_a_failed_capture(kind, load):
    missing = [0, 7, 22, 23]  # The first row, all of one part, and some of another.
    vectors = [None if row in missing else vector for row, vector in enumerate(VECTORS.tolist())]
    found = load(in_parts(table=t.with_column("embedding", VECTOR_TYPES[kind](vectors))))
    expected = VECTORS.copy()
    expected[missing] = np.nan
    np.testing.assert_array_equal(found["features"], expected)
    assert "4 rows have no vector" in found["printed"]


def test_a_failed_capture_is_a_miss(audit):
    vectors = [*VECTORS[:59].tolist(), []]
    assert audit(t.save("a.parquet", t.with_column("embedding", vectors))).counts.failed_probes == 1


def test_a_tensor_is_a_vector_and_a_sparse_one_is_refused(load):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)
    assert_whole_table(load(t.save("a.parquet", t.with_column("embedding", tensors))))
    sparse = pa.array([{"type": 0, "size": 6, "indices": [1], "values": [2.0]}], SPARK)
    with pytest.raises(InputError, match="row 60 has a sparse vector"):
        load(t.save("a.parquet", t.with_column("embedding", pa.concat_arrays([dense(VECTORS[1:].tolist()), sparse]))))


CODES = {
    "bytes": (lambda code: bytes(code), pa.binary(), BYTES),
    "fixed bytes": (lambda code: bytes(code), pa.binary(8), BYTES),
    "uint8": (list, pa.list_(pa.uint8()), BYTES),
    "bool": (lambda code: np.unpackbits(code).astype(bool).tolist(), pa.list_(pa.bool_()), BITS),
    "bit string": (lambda code: "".join(map(str, np.unpackbits(code))), pa.string(), BITS),
    "bigint": (lambda code: int.from_bytes(code, signed=True), pa.int64(), BYTES),
    "unsigned": (int.from_bytes, pa.uint64(), BYTES),
    "bytea": (lambda code: "\\x" + bytes(code).hex(), pa.string(), BYTES),
}


@pytest.mark.parametrize("form", CODES)
def test_binary_codes_keep_their_bits_and_masks(form, load):
    as_cell, kind, expected = CODES[form]
    cells = [as_cell(code) for code in BYTES]
    table = t.with_column("mask", pa.array(cells[::-1], kind), t.with_column("embedding", pa.array(cells, kind)))
    found = load(in_parts(table=table))
    np.testing.assert_array_equal(found["features"], expected)
    np.testing.assert_array_equal(found["mask"], expected[::-1])
    assert found["features"].dtype.itemsize == 1

    cells[22] = None
    found = load(in_parts(table=t.with_column("embedding", pa.array(cells, kind))))
    assert np.isnan(found["features"][22]).all()
    np.testing.assert_array_equal(np.delete(found["features"], 22, 0), np.delete(expected, 22, 0))


def test_packed_words_keep_every_bit(load):
    words = BYTES.view("u8")
    table = t.with_column("embedding", pa.array(words.tolist(), pa.list_(pa.uint64())))
    found = load(in_parts(table=table))["features"]
    np.testing.assert_array_equal(found, BYTES)
    shorts = pa.array(BYTES.view("u2").tolist(), pa.list_(pa.uint16()))
    with pytest.raises(InputError, match="neither bits nor bytes"):
        load(in_parts(table=t.with_column("mask", shorts, t.with_column("embedding", shorts))))


def test_a_string_of_bits_in_text_is_not_one_large_number(load):
    frame = pd.DataFrame({"subject": SUBJECT, "embedding": ["".join(map(str, bits)) for bits in BITS], "mask": "yes"})
    found = load(s.csv("a.csv", frame))
    np.testing.assert_array_equal(found["features"], BITS)
    assert found["mask"].tolist() == ["yes"] * ROWS


def test_arrays_keep_their_masks(load):
    np.savez("a.npz", codes=BYTES, mask=BYTES[::-1], labels=SUBJECT)
    np.testing.assert_array_equal(load("a.npz")["mask"], BYTES[::-1])
    np.save("codes.npy", BYTES)
    np.save("masks.npy", ~BYTES)
    np.testing.assert_array_equal(
        load("codes.npy", mask="masks.npy", labels=s.labels("who.txt", SUBJECT))["mask"], ~BYTES
    )


@pytest.mark.parametrize("null", ["", "\\N", "NULL"])
def test_a_null_person_is_unlabelled(null, load):
    frame = pd.DataFrame({"personId": [null, *SUBJECT[1:-1], null], "embedding": VECTORS.tolist(), "site": "\\N"})
    found = load(s.csv("a.tsv", frame, sep="\t"))
    assert found["subject"].tolist() == ["", *SUBJECT[1:-1], ""]
    assert found["site"].tolist() == [""] * ROWS
    assert "2 samples have no subject" in found["printed"]


def test_a_row_of_totals_is_not_an_unlabelled_sample(load):
    frame = pd.DataFrame(VECTORS).add_prefix("f").assign(id=[*t.IDS[:-1], "Total"], subject=[*SUBJECT[:-1], ""])
    with pytest.raises(InputError, match="is 'Total'"):
        load(s.csv("a.csv", frame))


SPLIT = ["train"] * 10 + ["Query"] * 20 + ["database"] * 15 + ["query"] * 15


@pytest.mark.parametrize("form", ["table", "npz", "dataset"])
def test_a_split_says_what_is_enrolled(form, audit):
    variables = {"features": (("sample", "feature"), VECTORS), "subject": ("sample", SUBJECT)}
    np.savez("a.npz", features=VECTORS, subject=SUBJECT, Split=SPLIT)
    source = {
        "table": in_parts(table=t.with_column("split", SPLIT)),
        "npz": "a.npz",
        "dataset": xr.Dataset(variables | {"split": ("sample", SPLIT)}),
    }[form]
    by_hand = xr.Dataset(variables | {"enrolled": ("sample", np.array(SPLIT) == "database")})
    found = audit(source)
    expected = audit(by_hand.isel(sample=slice(10, None)))
    assert (found.counts, found.measured.cmc) == (expected.counts, expected.measured.cmc)
    assert found.counts.gallery_size == 15


def test_a_fusion_follows_the_split():
    source = t.save("a.parquet", t.with_column("split", SPLIT))
    other = t.save("b.parquet", t.with_column("embedding", (VECTORS + 1).tolist(), t.with_column("split", SPLIT)))
    fuse([source, other], "fused")
    assert as_input("fused").variables["scores"].shape == (35, 15)


@pytest.mark.parametrize("words", [["train", "test"], ["train", "query"]])
def test_a_split_without_both_sides_is_only_an_attribute(words, audit):
    assert audit(t.save("a.parquet", t.with_column("split", words * 30))).counts.mated_probes == 40


def test_a_job_says_what_it_understood(audit, caplog):
    caplog.set_level(logging.INFO, "riskscale")
    table = t.with_column("tags", [["a"]] * ROWS).rename_columns({"subject": "Person"})
    audit(in_parts(table=table), metric="dot")
    first, second, *_ = [record.message for record in caplog.records if record.name == "riskscale"]
    assert "60 vectors of 6 features, compared by the dot metric. The person is in 'Person'." in first
    assert "11 parts" in second
    assert "Left out the columns 'tags'" in second

    np.savez("a.npz", features=VECTORS, boxes=VECTORS[:, :4])
    find_duplicates("a.npz", "search")
    assert "No labels are used." in caplog.text
    assert "Left out the arrays 'boxes'" in caplog.text


def test_without_labels_they_keep_their_names():
    table = t.with_column("class", SUBJECT).rename_columns({"subject": "label"})
    np.savez("a.npz", emb=VECTORS, labels=SUBJECT)
    with Door(Location.of("scratch")) as door:
        assert set(door.open_without_labels(t.save("a.parquet", table)).variables) == {
            "features",
            "sample_id",
            "label",
            "class",
        }
        assert set(door.open_without_labels("a.npz").variables) == {"features", "labels"}


def test_the_metric_that_a_file_names_is_kept():
    np.savez("a.npz", emb=VECTORS, labels=SUBJECT, distance="L2")
    sources = ["a.npz", t.save("a.parquet", TABLE.replace_schema_metadata({"metric": "L2"}))]
    with Door(Location.of("scratch")) as door:
        assert [door.open(source).attributes["metric"] for source in sources] == ["L2", "L2"]


def test_a_class_label_is_read_as_its_name(load):
    import datasets

    rows = datasets.Dataset.from_dict(TABLE.to_pydict()).class_encode_column("subject")
    rows.map(lambda row: {"subject": -1} if row["id"] == "face 0" else {}).to_parquet("a.parquet")
    assert load("a.parquet")["subject"].tolist() == ["", *SUBJECT[1:]]


def test_text_as_views(load):
    subjects = pa.array(SUBJECT).dictionary_encode()
    as_views = pa.DictionaryArray.from_arrays(subjects.indices, subjects.dictionary.cast(pa.string_view()))
    table = t.with_column("subject", as_views, t.with_column("id", pa.array(t.IDS, pa.string_view())))
    assert_whole_table(load(t.save("a.arrow", table, t.stream)))


def test_the_bytes_of_floats_are_floats(load):
    found = load(in_parts(table=t.with_column("embedding", [None, *map(np.ndarray.tobytes, VECTORS[1:])])))
    np.testing.assert_array_equal(found["features"], [[np.nan] * 6, *VECTORS[1:]])
    assert "read as float32" in found["printed"]


def test_a_hash_is_the_features_only_if_no_measurements_are_beside_it(load):
    frame = pd.DataFrame({"subject": SUBJECT, "hash": [bytes(code).hex() for code in BYTES], "width": range(ROWS)})
    np.testing.assert_array_equal(load(s.csv("a.csv", frame))["features"], BYTES)
    measured = frame.assign(width=VECTORS[:, 0].astype("f8"), height=VECTORS[:, 1].astype("f8"))
    np.testing.assert_array_equal(load(s.csv("a.csv", measured))["features"], VECTORS[:, :2])


def test_a_mask_that_does_not_fit_stops_a_hamming_audit(audit):
    codes = t.with_column("embedding", pa.array(BYTES.tolist(), pa.list_(pa.uint8())))
    np.savez("a.npz", codes=BYTES, masks=BITS, labels=SUBJECT)
    for source in (t.save("a.parquet", t.with_column("masks", BITS.astype(bool).tolist(), codes)), "a.npz"):
        with pytest.raises(InputError, match="pack either both or neither"):
            audit(source, metric="hamming")


def test_only_a_labelled_row_must_say_whether_it_is_enrolled(load):
    table = t.with_column("enrolled", [None, *[True] * (ROWS - 1)])
    with pytest.raises(InputError, match=r"row 1: .* neither true nor false"):
        load(t.save("a.parquet", table))
    found = load(t.save("a.parquet", t.with_column("subject", [None, "None", *SUBJECT[2:]], table)))
    assert "'None' is taken for a person's name" in found["printed"]
