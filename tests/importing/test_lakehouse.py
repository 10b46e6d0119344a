"""A table with a log is read through that log, or refused by name. Its bare files are never read."""

import json
import sys
from pathlib import Path

import pytest
from deltalake import DeltaTable, write_deltalake

from riskscale import InputError
from tests.importing import samples as s
from tests.importing import tables as t
from tests.importing.tables import IDS, SUBJECT, TABLE, assert_whole_table


def rows_of(found):
    return [IDS.index(name) for name in found["sample_id"].tolist()]


@pytest.mark.parametrize(
    "options",
    [{}, {"partition_by": ["site"]}, {"configuration": {"delta.enableDeletionVectors": "true"}}],
    ids=["plain", "partitioned", "deletion vectors allowed"],
)
def test_deleted_people_stay_deleted(options, load):
    sites = ["a b/c%20", "007", None] * 20
    write_deltalake("lake/faces", t.with_column("site", sites), **options)
    DeltaTable("lake/faces").delete(f"subject = '{SUBJECT[3]}'")
    found = load("lake/faces")
    rows = rows_of(found)
    assert sorted(rows) == [row for row in range(t.ROWS) if SUBJECT[row] != SUBJECT[3]]
    assert_whole_table(found, rows)
    assert found["site"].tolist() == [sites[row] or "" for row in rows]


def test_a_column_that_was_added_later_is_empty_in_the_older_rows(load):
    write_deltalake("faces", TABLE[:50])
    write_deltalake("faces", t.with_column("camera", ["new"] * 10, TABLE[50:]), mode="append", schema_mode="merge")
    found = load("faces")
    assert found["camera"].tolist() == ["new" if row >= 50 else "" for row in rows_of(found)]


def test_an_audit_follows_the_version_of_the_table():
    from riskscale import run_audit

    write_deltalake("faces", TABLE)
    run_audit("faces", "audit", sizes=[10])
    DeltaTable("faces").delete(f"subject = '{SUBJECT[3]}'")
    with pytest.raises(InputError, match="overwrite"):
        run_audit("faces", "audit", sizes=[10])


@pytest.mark.parametrize("source", ["lake", "lake/faces/*/*.parquet", "lake/faces/site=a", "lake/**/*.parquet"])
def test_the_files_of_a_delta_table_are_refused(source, load):
    write_deltalake("lake/faces", t.with_column("site", ["a"] * t.ROWS), partition_by=["site"])
    with pytest.raises(InputError, match="lake/faces is a Delta table"):
        load(source)


def test_a_table_in_a_folder_with_the_name_of_a_partition_is_refused_too(load):
    write_deltalake("lake/model=1", TABLE)
    with pytest.raises(InputError, match="model=1 is a Delta table"):
        load("lake")


def test_without_the_extra_the_table_is_named(load, monkeypatch):
    write_deltalake("faces", TABLE)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"is a Delta table.*extra 'delta'"):
        load("faces")


def test_rows_that_a_deletion_vector_removes_are_not_read(load):
    write_deltalake("faces", TABLE, configuration={"delta.enableDeletionVectors": "true"})
    log = Path("faces/_delta_log/00000000000000000000.json")
    actions = [json.loads(line) for line in log.read_text("utf-8").splitlines()]
    [added] = [action["add"] for action in actions if "add" in action]
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 4, "sizeInBytes": 40}
    added["deletionVector"] = vector | {"cardinality": 6}
    log.write_text("\n".join(map(json.dumps, actions)), "utf-8")
    with pytest.raises(InputError, match="deletion vectors"):
        load("faces")


def test_a_lost_file_and_a_damaged_log_are_named(load):
    write_deltalake("faces", TABLE)
    [file] = Path("faces").glob("*.parquet")
    file.unlink()
    with pytest.raises(InputError, match=f"{file.name} is missing"):
        load("faces")
    s.text("faces/_delta_log/00000000000000000000.json", "{")
    with pytest.raises(InputError, match="The log of the Delta table"):
        load("faces")


@pytest.mark.parametrize("source", ["faces", "faces/data", "faces/data/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "kind"), [("metadata/00001-a.metadata.json", "an Iceberg"), (".hoodie/hoodie.properties", "a Hudi")]
)
def test_other_tables_with_a_log_are_named(source, marker, kind, load):
    t.save("faces/data/0.parquet")
    assert_whole_table(load(source))
    s.text(f"faces/{marker}", "{}")
    with pytest.raises(InputError, match=f"faces is {kind} table"):
        load(source)
