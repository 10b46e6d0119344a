"""A text file as blocks of whole lines, in UTF-8.

Work out from its first lines how a table was saved: its separator, decimal mark and header.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from riskscale.data.damage import not_text
from riskscale.data.importing.names import KNOWN, plain
from riskscale.errors import InputError
from riskscale.options.data import FileOptions

MAX_LINE = 1 << 24
BLOCK = 1 << 24
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    compression: str | None

    @classmethod
    def of(cls, path: Path, encoding: str) -> "TextFile":
        try:
            name = codecs.lookup(encoding).name
            b"a".decode(name, "ignore")  # Some codecs are not for text.
        except LookupError:
            raise InputError(f"The encoding {encoding!r} is unknown. Try utf-8, utf-16 or cp1252.") from None
        start = magic(path)
        return cls(path, name, next((kind for mark, kind in _COMPRESSIONS.items() if start.startswith(mark)), None))

    @property
    def is_plain(self) -> bool:
        """Whether a place in the text is that place in the file."""
        return self.encoding == "utf-8" and not self.compression

    def blocks(self, start: int = 0, stop: int | None = None, size: int = BLOCK) -> Iterator[tuple[int, bytes]]:
        """Each with its place in the text."""
        with self._opened(start) as stream:
            rest = b""
            while more := stream.read(size if stop is None else min(size, stop - start - len(rest))):
                text = rest + more if rest else more
                end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
                if len(text) - end > MAX_LINE:
                    raise InputError(f"{self.where(start + end)} is over {MAX_LINE:,} bytes long. Use a binary format.")
                if end:
                    yield start, text[:end]
                start, rest = start + end, text[end:]
            if rest:
                yield start, rest

    def cuts(self, start: int, size: int) -> list[int]:
        """Starts of lines, about ``size`` apart."""
        cuts = [start]
        with self.path.open("rb") as file:
            for place in range(start + size, self.path.stat().st_size, size) if self.is_plain else ():
                file.seek(place)
                if file.readline(MAX_LINE).endswith(b"\n") and file.tell() > cuts[-1]:
                    cuts.append(file.tell())
        return cuts

    def where(self, place: int, lines_on: int = 0) -> str:
        before = sum(len(block.splitlines()) for _, block in self.blocks(0, place))
        return f"{self.path}, line {before + lines_on + 1}"

    @contextmanager
    def _opened(self, start: int) -> Iterator[Any]:
        try:
            with pa.input_stream(str(self.path), self.compression) as raw:
                stream = pa.transcoding_input_stream(raw, self.encoding, "utf-8")
                stream.seek(start) if self.is_plain else stream.read(start)
                yield stream
        except UnicodeError:
            raise not_text(self.path, self.encoding) from None
        except (OSError, pa.ArrowInvalid) as error:
            if not self.compression or getattr(error, "errno", None):
                raise
            raise InputError(f"{self.path} is damaged ({error}). Copy it again.") from None


def magic(path: Path, length: int = 8) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Check the path.")
    with path.open("rb") as file:
        return file.read(length)


MAX_COLUMNS = 1 << 18
SPACES = " "  # As a delimiter: any run of spaces and tabs.
BLANK = b' \t\r\n,;|"'
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "NAN"]
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 1 << 20


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    header: tuple[str, ...] | None
    start: int  # Where the rows begin.
    numeric: tuple[bool, ...]  # For each column.
    empty: tuple[bool, ...]
    passed_over: int  # Lines of text above the header or, if there is none, of comments.


def find_layout(file: TextFile, options: FileOptions, *, numbers: bool = True) -> Layout:
    """Without ``numbers``, it is a table of ids, whose header is known only by its names."""
    places, lines = _first_lines(file)
    delimiter, rows = _split(lines, options.delimiter, numbers)
    width = _usual_width(rows)
    if width > MAX_COLUMNS:
        raise InputError(f"{file.path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Use a binary format.")
    body = [row for row in rows[len(rows) // 2 :] if len(row) == width]
    columns = [[cell for cell in column if cell not in MISSING] for column in zip(*body, strict=True)]
    numeric = [2 * sum(map(is_number, cells)) >= len(cells) for cells in columns]
    empty = [not any(column) for column in zip(*body, strict=True)]
    known = KNOWN | set(map(plain, options.columns.values()))
    at, header = _header(rows, body, numeric if numbers else None, empty, known), None
    first = next((n for n, line in enumerate(lines) if not line.startswith("#")), 0) if at is None else at + 1
    if at is not None:
        names = rows[at][:width]
        # R leaves out the name of the first column, and some programs end each row with a separator.
        header = tuple([*names, ""][:width] if len(names) == width or empty[-1] else ["", *names])
    cells = [row[n] for row in rows[first:] if len(row) == width for n in range(width) if numeric[n]]
    decimal = options.decimal or (_decimal(file, cells, delimiter) if numbers else ".")
    if decimal not in (".", ","):
        raise InputError(f"--decimal is '.' or ',', not {decimal!r}.")
    return Layout(delimiter, decimal, header, places[first], tuple(numeric), tuple(empty), first if at is None else at)


def is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER.fullmatch(cell))


def _first_lines(file: TextFile) -> tuple[list[int], list[str]]:
    """Those that are not blank, and their places, with one more place for the end."""
    places, lines, place = [], [], 0
    for _, block in file.blocks(size=_SAMPLE_BYTES):
        for line in block.splitlines(keepends=True):
            mark = len(codecs.BOM_UTF8) if not place and line.startswith(codecs.BOM_UTF8) else 0
            if line[mark:].strip(BLANK):
                try:
                    lines.append(line[mark:].decode().rstrip("\r\n"))
                except UnicodeDecodeError:
                    raise not_text(file.where(place), file.encoding) from None
                if "\0" in lines[-1]:
                    raise not_text(file.where(place), file.encoding)
                places.append(place + mark)
            place += len(line)
            if len(lines) == _SAMPLE_LINES:
                return [*places, place], lines
        if place > (_SAMPLE_BYTES if len(lines) > 16 else 4 * MAX_LINE):
            break
    if not lines:
        raise InputError(f"{file.path} is empty. Check the file.")
    return [*places, place], lines


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES and '"' not in line:
        return line.split()
    try:
        line = " ".join(line.split()) if delimiter == SPACES else line
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:
        return [line]


def _usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]


def _split(lines: list[str], given: str | None, numbers: bool) -> tuple[str, list[list[str]]]:
    if given is not None:
        delimiter = {"tab": "\t", "\\t": "\t", "space": SPACES}.get(given.lower(), given)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise InputError(f"--delimiter is one character, 'tab' or 'space', not {given!r}.")
        return delimiter, [_cells(line, delimiter) for line in lines]
    for delimiter in ("\t", ";", "|", ",", SPACES):
        rows = [_cells(line, delimiter) for line in lines]
        body = rows[len(rows) // 2 :]
        if _usual_width(rows) > 1 and (not numbers or any(is_number(cell) for row in body for cell in row)):
            return delimiter, rows
    return _split(lines, None, False) if numbers else (",", [_cells(line, ",") for line in lines])


def _header(
    rows: list[list[str]], body: list[list[str]], numeric: list[bool] | None, empty: list[bool], known: frozenset[str]
) -> int | None:
    """Of the full rows above the first row of data, the one with the most familiar names."""
    filled = [n for n, blank in enumerate(empty) if not blank]
    fractions = any(_is_fraction(cell) for row in body for cell in row)
    candidates: dict[int, int] = {}
    for at, row in enumerate(rows):
        is_full = len(row) >= len(empty) - 1 and not any(row[len(empty) :])
        if not is_full or sum(map(bool, row)) < max(min(2, len(filled)), len(filled) - 1):
            continue
        familiar = sum(plain(cell) in known for cell in row if len(cell) > 1)
        if _is_data(row, rows[at + 1 :], numeric or [False] * len(empty), bool(candidates)):
            is_header = False
        elif numeric is None:
            is_header = familiar > 1 or (familiar == 1 and plain(row[-1]) != "target")  # As in Kaldi's trials.
        elif len(row) < len(empty):
            is_header = familiar > 0 or (all(numeric[1:]) and len(row) > 2 and not any(map(_is_fraction, row)))
        else:
            cells = [row[n] for n in filled if numeric[n]]
            is_header = familiar > 0 or not row[filled[0]] or not all(is_number(c) or c in MISSING for c in cells)
            # Columns that are merely numbered, above rows of fractions.
            numbered = cells[1:]
            is_header |= fractions and len(set(numbered)) == len(numbered) > 3 and all(map(str.isdecimal, numbered))
        if is_header:
            candidates[at] = familiar
        elif len(row) == len(empty) and (numeric is not None or at > 4):
            break
    if numeric is None and candidates and candidates[best := max(candidates, key=candidates.__getitem__)] < 2:
        return best if not any(len(row) == len(empty) and all(row) for row in rows[:best]) or len(empty) == 1 else None
    return max(candidates, key=candidates.__getitem__, default=None)


def _is_data(row: list[str], below: list[list[str]], numeric: list[bool], has_header: bool) -> bool:
    """A row that is malformed, or whose id is a word such as 'test', must not be passed over as the header."""
    if len(row) != len(numeric):
        return False
    cells = [cell for cell, is_numeric in zip(row, numeric, strict=True) if is_numeric and cell]
    if 2 * sum(map(_is_fraction, cells)) > len(cells) and (has_header or (row[0] and plain(row[0]) not in KNOWN)):
        return True
    ids = [n for n, cell in enumerate(row) if cell and not numeric[n]]
    others = (other for other in below if len(other) == len(row) and (other != row or len(row) == 1))
    return sum(plain(cell) in KNOWN for cell in row) < 2 and any(other[n] == row[n] for other in others for n in ids)


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip("+-").isdecimal()


def _decimal(file: TextFile, cells: list[str], delimiter: str) -> str:
    marked = {mark: [cell for cell in cells if mark in cell and is_number(cell)] for mark in ",."}
    mark = "," if len(marked[","]) > len(marked["."]) else "."
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}")
    if marked[mark] and (mark == "," or delimiter == ";") and all(map(grouped.fullmatch, marked[mark])):
        raise InputError(
            f"In {file.path}, {marked[mark][0]!r} could be a fraction or a number of thousands. "
            f"Pass --decimal '{mark}' if it is a fraction, or save the file without thousands separators."
        )
    return mark
