"""Read a table of text, such as CSV, in blocks of whole lines. The file may be compressed, in any encoding.

Arrow parses each block as it is, which is quick. If that fails or looks doubtful, we remove blank lines and extra
spaces and try again. If that fails too, we bisect the block to name the first bad line, which Arrow does not.
"""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import binary
from riskscale.importing.tables import Batch, TableFile, magic
from riskscale.storage.damage import reporting_damage

MAX_LINE = 1 << 24  # In bytes.
BLOCK = 1 << 24  # About so many bytes are parsed at once.
SPACES = " "  # As a delimiter: any run of spaces and tabs.
BLANK = b' \t\r\n,;|"'  # A line of nothing but these is an empty row.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", "None", "NaN", "nan", "NAN"]
MINUSES = "\u2212\u2013"  # The minus sign and the en dash, which word processors put in place of '-'.
PART_BYTES = 1 << 27  # About so much of a file goes to one task.
_WRAP = b"\f"  # Stands for a line break inside a cell.
_OPEN_QUOTE = "a quotation mark is not closed"
_ENCODED = pa.dictionary(pa.int32(), pa.string())
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}


def not_text(where: object, encoding: str) -> ImportOptionError:
    return ImportOptionError(
        f"{where} is not text in {encoding}. Save it as UTF-8, or pass --encoding, such as utf-16 or cp1252."
    )


@dataclass(frozen=True)
class TextFile:
    """A text file as UTF-8 bytes. A ``place`` is a byte offset in that text, after decompressing and recoding."""

    path: Path
    encoding: str
    compression: str | None
    is_wrapped: bool = False  # Whether quoted cells run over several lines, as NumPy prints a long vector.

    @classmethod
    def of(cls, path: Path, encoding: str) -> "TextFile":
        try:
            name = codecs.lookup(encoding).name
            b"a".decode(name, "ignore")  # Some codecs are not for text.
        except LookupError:
            raise InputError(f"The encoding {encoding!r} is unknown. Try utf-8, utf-16 or cp1252.") from None
        start = magic(path)
        compression = next((kind for mark, kind in _COMPRESSIONS.items() if start.startswith(mark)), None)
        file = cls(path, name, compression)
        with file._decompressed() as stream:
            binary.refuse_binary(path, stream.read(binary.START_BYTES), name, compression)
        return file

    @property
    def is_plain(self) -> bool:
        """Whether the file is already uncompressed UTF-8, so that we can seek in it."""
        return self.encoding == "utf-8" and not self.compression and not self.is_wrapped

    def blocks(self, start: int = 0, stop: int | None = None, size: int = BLOCK) -> Iterator[tuple[int, bytes]]:
        """Yield ``(place, lines)``, about ``size`` bytes at a time."""
        place = start
        part_line = b""
        with self._opened(start) as stream:
            while True:
                wanted = size if stop is None else min(size, stop - place - len(part_line))
                more = stream.read(wanted)
                if not more:
                    break
                text = part_line + more if part_line else more
                if self.is_wrapped:
                    text = _unwrapped(text)
                end = _end_of_whole_lines(text)
                if len(text) - end > MAX_LINE:
                    raise InputError(f"{self.where(place + end)} is over {MAX_LINE:,} bytes long. Use a binary format.")
                if end:
                    yield place, text[:end]
                place += end
                part_line = text[end:]
            if part_line:
                yield place, part_line

    def cuts(self, start: int, size: int) -> list[int]:
        """Places at which to split the file among tasks: starts of lines, about ``size`` apart."""
        cuts = [start]
        if not self.is_plain:
            return cuts
        with self.path.open("rb") as file:
            for place in range(start + size, self.path.stat().st_size, size):
                file.seek(place)
                rest_of_line = file.readline(MAX_LINE)
                if rest_of_line.endswith(b"\n") and file.tell() > cuts[-1]:
                    cuts.append(file.tell())
        return cuts

    def where(self, place: int, lines_on: int = 0) -> str:
        lines_before = sum(len(block.splitlines()) + block.count(_WRAP) for _, block in self.blocks(0, place))
        return f"{self.path}, line {lines_before + lines_on + 1}"

    @contextmanager
    def _decompressed(self) -> Iterator[pa.NativeFile]:
        errors = (OSError, pa.ArrowInvalid) if self.compression else ()
        with (
            reporting_damage(errors, f"{self.path} is damaged", "Copy it again."),
            pa.input_stream(str(self.path), self.compression) as stream,
        ):
            yield stream

    @contextmanager
    def _opened(self, start: int) -> Iterator[pa.NativeFile]:
        try:
            with self._decompressed() as raw:
                stream = pa.transcoding_input_stream(raw, self.encoding, "utf-8")
                if self.is_plain:
                    stream.seek(start)
                else:
                    stream.read(start)
                yield stream
        except UnicodeError:
            raise not_text(self.path, self.encoding) from None


@dataclass(frozen=True)
class TextTable(TableFile):
    file: TextFile
    delimiter: str
    decimal: str
    start: int  # The byte offset of the first row.
    stop: int | None = None

    def parts(self) -> Sequence[Self]:
        cuts = self.file.cuts(self.start, PART_BYTES)
        return [replace(self, start=start, stop=stop) for start, stop in zip(cuts, [*cuts[1:], None], strict=True)]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        types = {str(column): _ENCODED for column in text} | {str(column): pa.float64() for column in numbers}
        for place, block in self.file.blocks(self.start, self.stop):
            table = self._as_it_is(block, types) or self._tidied(place, block, types)
            if table:
                yield Batch(
                    rows=len(table),
                    text={column: _trimmed(table[str(column)].combine_chunks()) for column in text},
                    numbers={column: table[str(column)].to_numpy() for column in numbers},
                    where=partial(self._where, place, block),
                )

    def _parse(self, block: bytes, types: dict[str, pa.DataType]) -> pa.Table:
        names = [str(column) for column in range(len(self.numeric))]
        return csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            csv.ParseOptions(delimiter=self.delimiter),
            csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=self.decimal
            ),
        )

    def _as_it_is(self, block: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
        """Parse the block unchanged. None means that it needs tidying, or has a bad line."""
        try:
            table = self._parse(block, types)
        except pa.ArrowInvalid:
            return None
        if not table:
            return None
        if b'"' in block and len(table) != _count_lines(block):
            return None  # A quotation mark that is not closed may have joined some lines.
        if self.delimiter == SPACES and any(column.null_count for column in table.columns):
            return None  # Between spaces a cell cannot be empty, so the row may be cut short.
        has_text = _ENCODED in types.values()
        for column in table.columns[:4]:  # An empty row shows in every column, so a few are enough.
            has_empty_word = column.type == _ENCODED and _has_empty_word(column.chunk(0))
            if has_empty_word or (column.null_count and not has_text):
                return None
        return table

    def _tidied(self, place: int, block: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
        """Parse the block without blank lines and extra spaces, or raise an error that names its first bad line."""
        lines = [line for line in block.splitlines() if line.strip(BLANK)]
        if not lines:
            return None
        if self.delimiter == SPACES:
            lines = [b" ".join(line.split()) for line in lines]
        table = self._table_or_complaint(lines, types)
        if not isinstance(table, str):
            return table

        def fails_by(row: int) -> bool:
            return isinstance(self._table_or_complaint(lines[: row + 1], types), str)

        bad_row = bisect_left(range(len(lines)), True, key=fails_by)
        complaint = str(self._table_or_complaint(lines[: bad_row + 1], types))
        raise self._bad_row_error(self._where(place, block, bad_row), lines[bad_row], complaint)

    def _table_or_complaint(self, lines: list[bytes], types: dict[str, pa.DataType]) -> pa.Table | str:
        # Arrow lets a quotation mark stay open at the very end, so such a line gets one more after it.
        ending = b"\0" if lines[-1].count(b'"') % 2 else b""
        try:
            table = self._parse(b"\n".join([*lines, ending]), types)
        except pa.ArrowInvalid as error:
            return str(error)
        return table if len(table) == len(lines) else _OPEN_QUOTE

    def _bad_row_error(self, where: str, line: bytes, complaint: str) -> InputError:
        """Put Arrow's complaint in plain words. Its errors have one type and no fields, so only their text tells."""
        remedy = "Repair or remove that row."
        if "UTF8" in complaint:
            return not_text(where, self.file.encoding)
        if line.count(b'"') % 2:
            return InputError(f"{where}: {_OPEN_QUOTE}. {remedy}")
        if wrong_width := re.search(r"Expected (\d+) columns, got (\d+)", complaint):
            expected, actual = wrong_width.groups()
            return InputError(f"{where}: it has {actual} cells, and the other rows have {expected}. {remedy}")
        if wrong_cell := re.search(r"column #(\d+).*invalid value '(.*)'", complaint, re.DOTALL):
            column, cell = wrong_cell.groups()
            if set(cell) & set(MINUSES):
                return InputError(f"{where}: {cell[:40]!r} has a Unicode minus sign. Replace each of them with '-'.")
            return ImportOptionError(
                f"{where}: {cell[:40]!r} in column {int(column) + 1} is not a number (see also --decimal). {remedy}"
            )
        return InputError(f"{where}: {complaint}. {remedy}")

    def _where(self, place: int, block: bytes, row: int) -> str:
        lines = block.splitlines()
        filled_lines = [number for number, line in enumerate(lines) if line.strip(BLANK)]
        lines_above = filled_lines[row]
        breaks_in_cells = b"".join(lines[:lines_above]).count(_WRAP)
        return self.file.where(place, lines_above + breaks_in_cells)


def _end_of_whole_lines(text: bytes) -> int:
    """The offset after the last line break, or 0 if there is none."""
    if b"\n" in text:
        return text.rindex(b"\n") + 1
    return text.rfind(b"\r", 0, -1) + 1  # A carriage return at the very end may be the first half of CR LF.


def _count_lines(block: bytes) -> int:
    breaks = block.count(b"\n")
    return breaks if block.endswith(b"\n") else breaks + 1


def _has_empty_word(values: pa.DictionaryArray) -> bool:
    return bool(pc.any(pc.equal(_trimmed(values).dictionary, "")).as_py())


def _unwrapped(text: bytes) -> bytes:
    """Put each row on one line. Its length stays the same, and so every place in the file does."""
    parts = text.split(b'"')
    quoted = slice(1, None, 2)
    parts[quoted] = [cell.replace(b"\r", b" ").replace(b"\n", _WRAP) for cell in parts[quoted]]
    return b'"'.join(parts)


def _trimmed(values: pa.DictionaryArray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(values.indices, pc.utf8_trim_whitespace(values.dictionary), safe=False)
