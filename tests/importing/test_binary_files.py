"""A binary file is told that it is one, and text in another encoding is told about the encoding."""

import gzip
import io
import lzma
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import orc
from scipy.io import savemat

from riskscale import InputError
from tests.importing import samples as s

NOISE = np.random.default_rng(0).bytes(5000)
CSV = s.embeddings().to_csv(index=False)


def sqlite():
    with closing(sqlite3.connect(":memory:")) as database:
        s.embeddings().to_sql("faces", database)
        return database.serialize()


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def zipped(member):
    def write(stream):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(member, "content")

    return written(write)


def tar(stream):
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))


FILES = {
    "a.db": (sqlite, "SQLite database. Export"),
    "a.orc": (lambda: written(lambda stream: orc.write_table(pa.table(s.pairs()), stream)), "ORC table. Convert"),
    "a.xlsx": (lambda: zipped("xl/workbook.xml"), "spreadsheet.*Save it as CSV"),
    "a.xls": (lambda: b"\xd0\xcf\x11\xe0" + NOISE, "spreadsheet. Save it as CSV"),
    "a.index": (lambda: b"IxF2\6\0\0\0" + s.FEATURES.tobytes(), "faiss index.*reconstruct_n"),
    "a.avro": (lambda: b"Obj\1" + CSV.encode()[:500] + b"\0", "Avro"),
    "a.tfrecord": (lambda: NOISE, "TFRecord"),
    "t.lance/data": (lambda: NOISE, "Lance"),
    "a.tar": (lambda: written(tar), "Unpack"),
    "a.csv.xz": (lambda: lzma.compress(CSV.encode()), "Unpack"),
    "a.gz": (lambda: gzip.compress(NOISE), "gzip. Unpack it, and"),
    "noise.csv": (lambda: NOISE, "Convert it to Parquet"),
    "short": (lambda: NOISE[:64], "Convert it to Parquet"),
    "floats": (lambda: s.FEATURES.astype("f4").tobytes(), "Convert it to Parquet"),
    "integers": (lambda: np.arange(30).tobytes(), "Convert it to Parquet"),
    "zeros": (lambda: bytes(5000), "Convert it to Parquet"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_binary_source_or_side_file(load, name):
    content, advice = FILES[name]
    s.text(name, content())
    np.savez("e.npz", features=s.FEATURES, sample_id=np.arange(30))
    attempts = [(name, {}), (name, {"encoding": "cp1252"}), ("e.npz", {"labels": name}), ("e.npz", {"subjects": name})]
    for source, options in attempts:
        with pytest.raises(InputError, match=f"{name} is binary, and its format is not recognised.*{advice}"):
            load(source, **options)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_in_another_encoding(load, encoding, pack):
    s.text("a.csv", pack(CSV.encode(encoding)))
    with pytest.raises(InputError, match=r"is not text in utf-8.*encoding"):
        load("a.csv")
    assert load("a.csv", encoding=encoding)["subject"].tolist() == s.SUBJECT


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "gbk"])
def test_labels_in_chinese(load, encoding):
    labels = [chr(0x4E00 + row % 10) * 3 for row in range(30)]
    s.text("labels", "\n".join(labels).encode(encoding))
    np.save("e.npy", s.FEATURES)
    assert load("e.npy", labels="labels", encoding=encoding)["subject"].tolist() == labels


def test_a_matlab_array_of_an_unknown_class(load):
    content = bytearray(written(lambda stream: savemat(stream, {"s": {"fea": s.FEATURES}})))
    content[content.rindex(b"\6\0\0\0\x08\0\0\0\6") + 8] = 99  # The class, among the flags of the inner array.
    with pytest.raises(InputError, match="is damaged"):
        load(s.text("a.mat", bytes(content)))
