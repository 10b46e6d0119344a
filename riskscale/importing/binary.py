"""Refuse a binary file where text is expected, saying what it seems to be and what to convert it to.

This only chooses the error. Text in another encoding passes, and is told about ``--encoding`` when it is decoded.
"""

import codecs
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

from riskscale.errors import InputError
from riskscale.storage.damage import pickle_file

START_BYTES = 1 << 12  # So much of a file is examined.
_CONTROLS = re.compile(r"[\x00\x02-\x08\x0e-\x19]")  # The other control characters serve as separators or escapes.
_MOST_CONTROLS = 0.02  # As a share of text that is merely damaged. Of random bytes, 8% are such characters.
_WIDE_ENCODINGS = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_CONVERT = "Convert it to Parquet, CSV or .npz."
_UNPACK = "Unpack it first."


class _Kind(NamedTuple):
    what: str
    remedy: str = _CONVERT


_SPREADSHEET = _Kind("a spreadsheet", "Save it as CSV.")
_ARRAYS = _Kind("a file of arrays", "A table is needed here: convert it to CSV or Parquet.")
_BY_START = {
    rb"SQLite format 3\0": _Kind("an SQLite database", "Export the table to CSV or Parquet."),
    rb".{8}DUCK": _Kind("a DuckDB database", "Export the table to Parquet or CSV."),
    rb"PGDMP": _Kind("a dump of PostgreSQL", "Restore it, and export the table to CSV."),
    rb"\xd0\xcf\x11\xe0": _SPREADSHEET,
    rb"I(x[A-Z2]\w|w[A-Z]\w|HN\w|B[a-zA-Z]{2})...\0": _Kind(
        "a faiss index", "Convert it to .npy: numpy.save(path, index.reconstruct_n(0, index.ntotal))."
    ),
    rb"ORC": _Kind("an ORC table"),
    rb"Obj\x01": _Kind("an Avro file"),
    rb"%PDF-": _Kind("a PDF document", "Save the data as CSV."),
    rb"\x93NUMPY|\x89HDF|MATLAB \d": _ARRAYS,
    rb"\xfd7zXZ|7z\xbc\xaf|Rar!|\x04\x22\x4d\x18|BZh\d1AY|.{257}ustar": _Kind("a packed file", _UNPACK),
}
_BY_SUFFIX = {
    ".lance": _Kind("part of a Lance table"),
    **dict.fromkeys([".tfrecord", ".tfrecords"], _Kind("a TFRecord file")),
}


def refuse_binary(path: Path, start: bytes, encoding: str, compression: str | None) -> None:
    """``start`` is the first ``START_BYTES`` of the file, after any decompression."""
    if b"\0" not in start and _decoded(start, "utf-8") is not None:
        return
    if re.match(rb"\x80[\x02-\x05]", start):  # The opcode PROTO, and a version.
        raise pickle_file(path)
    if start.startswith(b"PK\x03\x04") and not compression:
        raise other_zip(path)
    kinds = [kind for mark, kind in _BY_START.items() if re.match(mark, start, re.DOTALL)]
    if not kinds and _is_text(start, encoding):
        return
    if compression:
        raise _error(
            path,
            _Kind(f"binary data in {compression}", "Unpack it, and if need be convert it to Parquet, CSV or .npz."),
        )
    kinds += [_BY_SUFFIX[part.suffix] for part in (path, *path.parents) if part.suffix in _BY_SUFFIX]
    raise _error(path, kinds[0] if kinds else None)


def other_zip(path: Path) -> InputError:
    """The error for a zip archive that is wanted as a table, or that holds no arrays."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        members = []
    if any(name.endswith("data.pkl") for name in members):  # As PyTorch saves.
        return pickle_file(path)
    if any(name.endswith(".npy") for name in members):
        return _error(path, _ARRAYS)
    return _error(path, _Kind("a spreadsheet or a zip archive", "Save it as CSV, or unpack it."))


def _error(path: Path, kind: _Kind | None) -> InputError:
    problem = f"{path} is binary, and its format is not recognised"
    if kind is None:
        return InputError(f"{problem}. {_CONVERT}")
    return InputError(f"{problem}: it seems to be {kind.what}. {kind.remedy}")


def _decoded(start: bytes, encoding: str) -> str | None:
    """None if the bytes are not in that encoding. They may end within a character."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(start)
    except UnicodeError:
        return None


def _has_few_controls(text: str) -> bool:
    return len(_CONTROLS.findall(text)) <= max(1, _MOST_CONTROLS * len(text))


def _is_text(start: bytes, given_encoding: str) -> bool:
    """Whether the bytes could be text in any encoding."""
    if _has_few_controls(start.decode("latin-1")):
        return True
    for encoding in (given_encoding, *_WIDE_ENCODINGS):
        text = _decoded(start, encoding)
        if text and _has_few_controls(text):
            # Most pairs of bytes are some character in UTF-16, so it takes a further sign.
            is_declared = encoding == given_encoding or text.startswith("\ufeff")
            is_largely_ascii = 4 * sum(map(str.isascii, text)) > len(text)
            if is_declared or is_largely_ascii:
                return True
    return False
