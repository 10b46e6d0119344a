"""What is wrong is named, and never costs a store."""

import io
import logging
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from riskscale import InputError, import_data
from riskscale.importing import layout, text
from tests.importing import samples as s
from tests.importing.samples import csv, pairs
from tests.inputs.opening import as_input

UP = {"higher_is_better": True}


def altered(source, line, change):
    rows = Path(source).read_text().splitlines()
    rows[line - 1] = change(rows[line - 1])
    return s.text("bad.txt", "\n".join(rows))


TABLES = {
    "list": lambda: (csv("a", pairs()), {}, ",", [2, 210, 221]),
    "bob": lambda: (s.spaced("a", pairs(), "gallery_subject probe_subject probe score"), {}, " ", [1, 220]),
    "wide": lambda: (csv("a", s.wide(), index=True), UP, ",", [2, 23]),
    "wide, no header": lambda: (
        csv("a", s.wide(), index=True, header=False),
        {"gallery_labels": s.labels("g", s.GALLERY_SUBJECT), "format": "matrix"},
        ",",
        [1],
    ),
    "embeddings": lambda: (csv("a", s.embeddings()), {}, ",", [2, 31]),
    "embeddings, no header": lambda: (csv("a", s.embeddings(), header=False), {}, ",", [1]),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_malformed_row_is_named(load, small_pieces, name):
    source, options, separator, places = TABLES[name]()
    changes = [
        lambda row: row + "x",
        lambda row: row + separator + "1",
        lambda row: row.rpartition(separator)[0],
        lambda row: '"' + row,
    ]
    for line in places:
        for change in changes:
            with pytest.raises(InputError, match=rf"bad.txt, line {line}:"):
                load(altered(source, line, change), **options)


def test_lines_are_counted_through_titles_and_empty_rows(load, small_pieces):
    table = pairs()
    table.loc[215, "gallery"] = ""
    with pytest.raises(InputError, match="line 435: column 3 has no id"):
        load(s.text("a.csv", "Title\n\n" + table.to_csv(index=False, lineterminator="\r\n\r\n")))


def test_a_file_cut_after_a_space_is_not_a_failed_comparison(load):
    source = s.spaced("a", pairs(), "gallery_subject probe_subject probe score")
    with pytest.raises(InputError, match="line 220"):
        load(altered(source, 220, lambda row: row.rpartition(" ")[0] + " "))


@pytest.mark.parametrize("format", ["list", "candidates"])
def test_a_pair_with_two_scores_names_both_rows(load, small_pieces, format):
    options = {"gallery_labels": s.labels("g", s.GALLERY_SUBJECT)} if format == "candidates" else {}
    csv("parts/a.csv", pairs())
    csv("parts/b.csv", pairs()[[n in (3, 205) for n in range(220)]])
    assert "22 probes" in load("parts", **options)["printed"]
    csv("parts/b.csv", pairs()[205:206].assign(score=9.5))
    with pytest.raises(InputError, match=r"(?=.*a.csv, line 207)(?=.*9.5 \(\S*b.csv, line 2\))"):
        load("parts", **options)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.DataFrame(s.SCORES, columns=range(100, 110)), UP, "no first column of probe ids"),
        (s.wide().reset_index(drop=True).assign(subject=1).iloc[:, ::-1].reset_index(names="id"), UP, "not a gallery"),
        (pd.DataFrame(s.SCORES[:10], *[range(100, 110)] * 2).reset_index(names="subject"), {}, "embeddings or matrix"),
        (pd.concat([s.wide(), s.wide().sum().to_frame("Total").T]).reset_index(), UP, "last row .* is 'Total'"),
        (s.wide().reset_index(names="probe").assign(remarks="checked"), UP, "line 2: 'checked' in column 12"),
        (pairs().assign(probe_subject="nobody"), {}, "No probe .* has a mate"),
        (pairs()[["gallery", "probe", "score"]], {"format": "pyeer"}, "format list"),
    ],
)
def test_columns_are_not_taken_for_what_they_are_not(load, table, options, message):
    with pytest.raises(InputError, match=message):
        load(csv("a.csv", table), **options)


def test_a_square_array_could_be_either(load):
    np.save("a.npy", s.SCORES[:10])
    with pytest.raises(InputError, match="format embeddings or matrix"):
        load("a.npy", labels=s.labels("l.txt", s.GALLERY_SUBJECT))


@pytest.mark.parametrize(
    ("source", "options", "flag"),
    [
        ("list.csv", {"subjects": "subjects.csv"}, "--subjects"),
        ("list.csv", {"mask": "a.npz"}, "--mask"),
        ("list.csv", {"columns": {"enrolled": "probe"}}, "--columns enrolled"),
        ("bare.csv", {"subjects": "subjects.csv", "mates": "subjects.csv"}, "--mates"),
        ("list.parquet", {"decimal": ","}, "--decimal"),
        ("wide.csv", {"symmetric": True, **UP}, "--symmetric"),
        ("wide.csv", {"mask": "a.npz", **UP}, "--mask"),
        ("vectors.csv", {"key": "x"}, "--key"),
        ("vectors.csv", {"format": "embeddings", "higher_is_better": False}, "--lower-is-better"),
        ("a.npz", {"resize": (2, 2)}, "--resize"),
        ("a.npz", {"encoding": "cp1252"}, "--encoding"),
        ("a.mtx", {"all_against_all": False}, "--no-all-against-all"),
    ],
)
def test_a_flag_is_never_ignored(load, source, options, flag):
    csv("list.csv", pairs())
    csv("bare.csv", pairs()[["probe", "gallery", "score"]])
    csv("wide.csv", s.wide(), index=True)
    csv("vectors.csv", s.embeddings())
    pairs().to_parquet("list.parquet")
    np.savez("a.npz", features=s.FEATURES, labels=s.SUBJECT)
    s.openbr(s.SCORES, np.where(s.MATED, 0xFF, 0x7F))
    s.subjects_file()
    with pytest.raises(InputError) as refused:
        load(source, **options)
    assert refused.value.with_flags.startswith(f"{flag} would have no effect")


def test_pickles_are_refused(load):
    np.save("a.npy", np.array([{}, {}]))
    np.savez("a.npz", features=s.FEATURES, labels=np.array(s.SUBJECT, object))
    with zipfile.ZipFile("a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps([1]))
    for source in (s.text("a.dat", pickle.dumps([1])), s.text("a.pkl", pickle.dumps([1], 0)), "a.npy", "a.npz", "a.pt"):
        with pytest.raises(InputError, match="could run code"):
            load(source, **{"labels": s.labels("l", "ab")} if source == "a.npy" else {})


def test_a_declared_size_is_checked_before_it_is_allocated(load):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2, 10**12)})
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("features.npy", header.getvalue())
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("features", (2, 10**12), "f8", chunks=(1, 100))
    for source in (s.text("a.npy", header.getvalue()), "a.npz", "a.h5"):
        with pytest.raises(InputError, match=r"damaged|the limit is"):
            load(source, labels=s.labels("l", "ab"))
    with pytest.raises(InputError, match="declares 999,999,999 × 999,999,999"):
        load(s.text("a.mtx", b"S2\na\nb\nMF 999999999 999999999 xV4\x12\n0000"))
    with pytest.raises(InputError, match="pixels"):
        load(Path(s.text("faces/a/1.pgm", b"P5 5000 5000 255 ")).parents[1])


def test_text_has_limits(load, monkeypatch):
    monkeypatch.setattr(layout, "MAX_COLUMNS", 6)
    with pytest.raises(InputError, match="7 columns, and the limit is 6"):
        load(csv("a.csv", s.embeddings()))
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    with pytest.raises(InputError, match="line 2 is over 1,000 bytes"):
        load(s.text("a.csv", "a,b\n" + "1" * 2000))


class Interrupt(logging.Handler):
    """Stands for Ctrl-C while chunks are being written, and notes what a kill at that moment would leave."""

    def emit(self, record):
        if record.args[:2] == ("Writing", 1):
            self.finished = [p.parent.name for p in Path().glob("*/zarr.json") if '"complete": true' in p.read_text()]
            raise KeyboardInterrupt


@pytest.mark.parametrize("has_old_store", [False, True])
def test_a_failed_import_leaves_what_was_there(load, caplog, has_old_store):
    if has_old_store:
        load(csv("old.csv", s.embeddings()))
    source, bad = csv("a.csv", pairs()), altered(csv("b.csv", s.embeddings()), 31, lambda row: row + "x")
    before, logger = set(Path().iterdir()), logging.getLogger("riskscale.progress")
    with pytest.raises(InputError, match="line 31"):
        load(bad)
    caplog.set_level(logging.INFO, logger.name)
    logger.addHandler(interrupt := Interrupt())
    try:
        with pytest.raises(KeyboardInterrupt):
            load(source)
    finally:
        logger.removeHandler(interrupt)
    assert interrupt.finished == ["store"] * has_old_store and set(Path().iterdir()) == before
    if has_old_store:
        np.testing.assert_array_equal(as_input("store").variables["features"].whole(), s.FEATURES)
        with pytest.raises(InputError, match="overwrite=True"):
            import_data(source, "store")


@pytest.mark.parametrize("header", [True, False])
def test_a_unicode_minus_is_named(load, header):
    table = s.embeddings().assign(**{"subject": [f"s{row % 10}" for row in range(30)]})
    table[list(range(6))] = -abs(s.FEATURES)
    s.text("a.csv", table.to_csv(index=False, header=header).replace("-", "−"))
    with pytest.raises(InputError, match=f"line {1 + header}: .* has a Unicode minus sign"):
        load("a.csv", format="embeddings")
