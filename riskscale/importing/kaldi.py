"""Read Kaldi's embeddings: an archive (ark), binary or text, or a script (scp) that points into archives.

``kaldi_native_io`` decodes each vector. Finding the vectors is done here, because the library's readers of whole tables
run the commands in a script, and take an archive that is cut short for a complete one. The library is only ever given
the absolute path of a plain file, with the offset of an entry that has been checked.
"""

import codecs
import os
import re
import struct
from array import array
from collections.abc import Iterator
from enum import IntEnum
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from riskscale.errors import InputError

START_BYTES = 1 << 12  # Enough for a key and what follows it.
_MAX_LINE = 1 << 24  # In bytes.
_BINARY = b"\0B"
_KEY = re.compile(rb"\s*([^\x00-\x20]+)[ \t]")
_BINARY_ARCHIVE = re.compile(rb"\s*[^\x00-\x20]+ (\0B[FDC\4]|PKL\x80|NPY.{2,9}NUMPY)", re.DOTALL)
# With punctuation in the key, or just before the bracket, the line is more likely of CSV or JSON.
_TEXT_ARCHIVE = re.compile(rb'\s*[^\x00-\x20",;]+(?<![|:\[]) +\[\s+([-+]?\.?\d|nan|\])')
_SCRIPT = re.compile(rb"\s*\S+[ \t]+[^\r\n]+\.ark:\d+\s*(\n|$)")
_NOT_FINITE = re.compile(rb"nan|inf", re.IGNORECASE)
_SAVE_VECTORS = "Save each embedding as one vector of floats."
_OTHER_KINDS = {  # What kaldiio and Kaldi may put in an archive, by its first bytes.
    b"PKL": "is a pickle (PKL), which could run code and is never loaded",
    b"NPY": "is in NumPy's format (NPY), which may hold a pickle and is not Kaldi's",
    b"\x93NUMPY": "is in NumPy's format (NPY), which may hold a pickle and is not Kaldi's",
    **dict.fromkeys([b"RIFF", b"fLaC", b"AUDIO"], "is audio"),
    _BINARY + b"\4": "holds integers, as an alignment does",
}


class _Kind(IntEnum):
    FloatVector = 0  # The first four are the names of the library's classes.
    DoubleVector = 1
    FloatMatrix = 2
    DoubleMatrix = 3
    FAILED = 4  # An empty vector, or text with NaN, about which the library would print a warning for each value.


class _Encoding(NamedTuple):
    kind: _Kind
    header: struct.Struct  # It gives the number of rows, for a matrix, and then the width.
    value_bytes: int
    column_bytes: int = 0


_ENCODINGS = {
    b"FV ": _Encoding(_Kind.FloatVector, struct.Struct("<xI"), 4),
    b"DV ": _Encoding(_Kind.DoubleVector, struct.Struct("<xI"), 8),
    b"FM ": _Encoding(_Kind.FloatMatrix, struct.Struct("<xIxI"), 4),
    b"DM ": _Encoding(_Kind.DoubleMatrix, struct.Struct("<xIxI"), 8),
    b"CM ": _Encoding(_Kind.FloatMatrix, struct.Struct("<8xII"), 1, column_bytes=8),  # These three are compressed.
    b"CM2 ": _Encoding(_Kind.FloatMatrix, struct.Struct("<8xII"), 2),
    b"CM3 ": _Encoding(_Kind.FloatMatrix, struct.Struct("<8xII"), 1),
}
_LONGEST_HEADER = 22  # Of a binary entry, in bytes.


class _Entry(NamedTuple):
    key: str
    archive: Path
    offset: int
    kind: _Kind
    width: int


class _Place(NamedTuple):
    """What one line of a script says."""

    key: str
    archive: Path
    offset: int


def is_kaldi(path: Path, start: bytes) -> bool:
    """``start`` is the file's first ``START_BYTES``."""
    return path.suffix.lower() == ".ark" or _is_archive(start) or _is_script(path, start)


def _is_archive(start: bytes) -> bool:
    return bool(_BINARY_ARCHIVE.match(start) or _TEXT_ARCHIVE.match(start.removeprefix(codecs.BOM_UTF8)))


def _is_script(path: Path, start: bytes) -> bool:
    return not _is_archive(start) and (path.suffix.lower() == ".scp" or bool(_SCRIPT.match(start)))


def _is_script_file(path: Path) -> bool:
    with path.open("rb") as file:
        return _is_script(path, file.read(START_BYTES))


def archives_of(path: Path) -> list[Path]:
    """The files that a script points into. Any other path has none."""
    if not path.is_file() or not _is_script_file(path):
        return []
    return list(dict.fromkeys(place.archive for place in _places(path)))


class Vectors:
    """The vectors of an archive or a script, as a matrix. Only their keys and offsets are held in memory."""

    def __init__(self, path: Path) -> None:
        self._archives: list[Path] = []
        self._offsets = array("q")
        self._kinds = bytearray()
        keys = []
        first = None  # The first entry that has values.
        for entry in _script_entries(path) if _is_script_file(path) else _archive_entries(path):
            if entry.width:
                first = first or entry
                _check_width(entry, first)
            keys.append(entry.key)
            self._archives.append(entry.archive)
            self._offsets.append(entry.offset)
            self._kinds.append(entry.kind)
        if first is None:
            raise InputError(f"{path} has no vectors. Check the file.")
        has_doubles = _Kind.DoubleVector in self._kinds or _Kind.DoubleMatrix in self._kinds
        self.keys = np.array(keys, np.dtypes.StringDType())
        self.shape = (len(keys), first.width)
        self.dtype = np.dtype(np.float64 if has_doubles else np.float32)

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        rows = range(self.shape[0])[region[0]]
        values = np.full((len(rows), self.shape[1]), np.nan, self.dtype)
        for position, row in enumerate(rows):
            if self._kinds[row] != _Kind.FAILED:
                values[position] = self._vector(row)
        return values[:, *region[1:]]

    def _vector(self, row: int) -> np.ndarray:
        import kaldi_native_io

        archive = self._archives[row]
        decoder = getattr(kaldi_native_io, _Kind(self._kinds[row]).name)
        try:
            return decoder.read(f"{archive}:{self._offsets[row]}").numpy().reshape(self.shape[1])
        except (RuntimeError, ValueError):  # Its messages are about its own source code.
            raise InputError(
                f"The entry {self.keys[row]!r} of {archive} is damaged, or has a value that is not a plain number "
                "such as -0.25. Write or copy the file again."
            ) from None


def _check_width(entry: _Entry, first: _Entry) -> None:
    if entry.width != first.width:
        raise InputError(
            f"The entry {entry.key!r} of {entry.archive} has {entry.width:,} values, and {first.key!r} has "
            f"{first.width:,}. Embeddings must all have one width, and come from one model."
        )


def _archive_entries(path: Path) -> Iterator[_Entry]:
    archive = path.absolute()
    size = path.stat().st_size
    with path.open("rb") as file:
        place = len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0
        while place < size:
            file.seek(place)
            start = file.read(START_BYTES)
            if start.isspace():
                place += len(start)
                continue
            key = _KEY.match(start)
            if key is None:
                raise InputError(
                    f"{path} is cut short, damaged or not a Kaldi archive: no entry begins at byte {place:,}. "
                    "Write or copy it again."
                )
            name = key[1].decode(errors="backslashreplace")
            entry, place = _entry_at(file, _Place(name, archive, place + key.end()), size)
            yield entry


def _script_entries(script: Path) -> Iterator[_Entry]:
    for archive, places in groupby(_places(script), key=lambda place: place.archive):
        size = archive.stat().st_size
        with archive.open("rb") as file:
            for place in places:
                entry, _ = _entry_at(file, place, size)
                yield entry


def _places(script: Path) -> Iterator[_Place]:
    find_archive = cache(partial(_find_archive, script))
    with script.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, _MAX_LINE), ""), 1):
            words = line.strip().split(maxsplit=1)
            if not words:
                continue
            where = f"{script}, line {number}"
            if len(words) == 1 or not "".join(words).isprintable():
                raise InputError(f"{where} is not 'KEY ARCHIVE:OFFSET' in UTF-8. Repair or remove it.")
            key, target = words
            _refuse_other_targets(target, where)
            with_offset = re.fullmatch(r"(.+):([0-9]{1,18})", target)
            name, offset = with_offset.groups() if with_offset else (target, 0)
            yield _Place(key, find_archive(name), int(offset))


def _refuse_other_targets(target: str, where: str) -> None:
    remedy = "Write the vectors to an archive, as copy-vector does, and name that."
    if target.startswith("|") or re.search(r"\|\s*(:\d+)?$", target):
        raise InputError(f"{where} is a command, {target[:80]!r}, and commands are never run. {remedy}")
    if target == "-":
        raise InputError(f"{where} is '-', the standard input, which is never read. {remedy}")
    if re.search(r"\[[\d:, ]*\]$", target):
        raise InputError(f"{where} asks for a range of an entry, and only whole vectors are read. {remedy}")


def _find_archive(script: Path, name: str) -> Path:
    """Kaldi takes a relative path from the working folder. A script that was moved has its archives beside it."""
    choices = list(dict.fromkeys([Path(name).absolute(), (script.parent / name).absolute()]))
    found = [path for path in choices if os.path.isfile(path)]  # noqa: PTH113  (Path raises if a name is too long.)
    if not found:
        raise InputError(
            f"{script} points into {name!r}, and there is no file at {' or '.join(map(str, choices))}. "
            "Run from the folder in which it was written, correct its paths, or name the archive itself."
        )
    if not found[0].samefile(found[-1]):
        raise InputError(
            f"{script} points into {name!r}, which could be {found[0]} or {found[1]}. "
            "Run from the script's folder, or write the paths in full."
        )
    return found[0]


def _entry_at(file: BinaryIO, place: _Place, size: int) -> tuple[_Entry, int]:
    """The entry at a place in an archive of ``size`` bytes, and the offset of its end."""
    file.seek(min(place.offset, size))
    start = file.read(_LONGEST_HEADER)
    for mark, what in _OTHER_KINDS.items():
        if start.startswith(mark):
            raise InputError(f"{_described(place)} {what}. {_SAVE_VECTORS}")
    if start.startswith(_BINARY) or start == _BINARY[:1]:
        kind, width, length = _binary_layout(start, place)
    else:
        file.seek(min(place.offset, size))
        kind, width, length = _text_layout(file, place)
    if place.offset + length > size:
        raise _cut_short(place)
    return _Entry(*place, kind if width else _Kind.FAILED, width), place.offset + length


def _binary_layout(start: bytes, place: _Place) -> tuple[_Kind, int, int]:
    """An entry's kind, its width, and its length in bytes."""
    token, space, rest = start.removeprefix(_BINARY).partition(b" ")
    encoding = _ENCODINGS.get(token + space)
    if encoding is None and len(start) == _LONGEST_HEADER:
        raise _not_a_vector(place)
    if encoding is None or len(rest) < encoding.header.size:
        raise _cut_short(place)
    *matrix_rows, width = encoding.header.unpack_from(rest)
    rows = matrix_rows[0] if matrix_rows else 1
    if rows > 1:
        raise _frames(place)
    header_bytes = len(start) - len(rest) + encoding.header.size
    length = header_bytes + width * (rows * encoding.value_bytes + encoding.column_bytes)
    return encoding.kind, rows * width, length


def _text_layout(file: BinaryIO, place: _Place) -> tuple[_Kind, int, int]:
    """The same, for ``[ 1 2 ]``. A matrix has a line break after its bracket, and one after each row."""
    line = file.readline(_MAX_LINE)
    if not line.strip() and not file.read(1):
        raise _cut_short(place)
    if not line.lstrip().startswith(b"["):
        raise _not_a_vector(place)
    is_matrix = line.strip() == b"["
    row = file.readline(_MAX_LINE) if is_matrix else line.lstrip().removeprefix(b"[")
    values, bracket, after = row.partition(b"]")
    if after.strip():
        raise InputError(f"{_described(place)} has more after its ']'. End each entry's line with a line feed.")
    if not bracket:
        has_more_rows = is_matrix and file.read(1)
        raise _frames(place) if has_more_rows else _cut_short(place)
    kind = _Kind.FloatMatrix if is_matrix else _Kind.FloatVector
    return _Kind.FAILED if _NOT_FINITE.search(values) else kind, len(values.split()), file.tell() - place.offset


def _described(place: _Place) -> str:
    return f"The entry {place.key[:80]!r}, at byte {place.offset:,} of {place.archive},"


def _cut_short(place: _Place) -> InputError:
    return InputError(f"{_described(place)} is cut short. Write or copy the file again.")


def _not_a_vector(place: _Place) -> InputError:
    return InputError(
        f"{_described(place)} is not a vector: the file is damaged, holds something else, or was written after its "
        f"script. {_SAVE_VECTORS}"
    )


def _frames(place: _Place) -> InputError:
    return InputError(
        f"{_described(place)} is a matrix of several rows, such as the frames of an utterance. "
        "Extract one embedding for each utterance, such as an x-vector, and name that file."
    )
