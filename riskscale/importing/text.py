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
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.tables import Batch, Table, magic
from riskscale.storage.damage import reporting_damage

MAX_LINE = 1 << 24
BLOCK = 1 << 24
SPACES = " "  # As a delimiter: any run of spaces and tabs.
BLANK = b' \t\r\n,;|"'
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "NAN"]
PART_BYTES = 1 << 27
_WRAP = b"\f"  # Stands for a line break inside a cell.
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
        return cls(path, name, next((kind for mark, kind in _COMPRESSIONS.items() if start.startswith(mark)), None))

    @property
    def is_plain(self) -> bool:
        """Whether the file is already uncompressed UTF-8, so that we can seek in it."""
        return self.encoding == "utf-8" and not self.compression and not self.is_wrapped

    def blocks(self, start: int = 0, stop: int | None = None, size: int = BLOCK) -> Iterator[tuple[int, bytes]]:
        """Yield ``(place, lines)``, about ``size`` bytes at a time."""
        with self._opened(start) as stream:
            rest = b""
            while more := stream.read(size if stop is None else min(size, stop - start - len(rest))):
                text = rest + more if rest else more
                text = _unwrapped(text) if self.is_wrapped else text
                end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
                if len(text) - end > MAX_LINE:
                    raise InputError(f"{self.where(start + end)} is over {MAX_LINE:,} bytes long. Use a binary format.")
                if end:
                    yield start, text[:end]
                start, rest = start + end, text[end:]
            if rest:
                yield start, rest

    def cuts(self, start: int, size: int) -> list[int]:
        """Places at which to split the file among tasks: starts of lines, about ``size`` apart."""
        cuts = [start]
        with self.path.open("rb") as file:
            for place in range(start + size, self.path.stat().st_size, size) if self.is_plain else ():
                file.seek(place)
                if file.readline(MAX_LINE).endswith(b"\n") and file.tell() > cuts[-1]:
                    cuts.append(file.tell())
        return cuts

    def where(self, place: int, lines_on: int = 0) -> str:
        before = sum(len(block.splitlines()) + block.count(_WRAP) for _, block in self.blocks(0, place))
        return f"{self.path}, line {before + lines_on + 1}"

    @contextmanager
    def _opened(self, start: int) -> Iterator[Any]:
        errors = (OSError, pa.ArrowInvalid) if self.compression else ()
        try:
            with (
                reporting_damage(errors, f"{self.path} is damaged", "Copy it again."),
                pa.input_stream(str(self.path), self.compression) as raw,
            ):
                stream = pa.transcoding_input_stream(raw, self.encoding, "utf-8")
                stream.seek(start) if self.is_plain else stream.read(start)
                yield stream
        except UnicodeError:
            raise not_text(self.path, self.encoding) from None


@dataclass(frozen=True)
class TextTable(Table):
    file: TextFile
    delimiter: str
    decimal: str
    start: int  # The byte offset of the first row.
    stop: int | None = None

    def parts(self) -> Sequence[Self]:
        cuts = self.file.cuts(self.start, PART_BYTES)
        return [replace(self, start=start, stop=stop) for start, stop in zip(cuts, [*cuts[1:], None], strict=True)]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        types = {str(n): _ENCODED for n in text} | {str(n): pa.float64() for n in numbers}
        for place, block in self.file.blocks(self.start, self.stop):
            if table := self._as_it_is(block, types) or self._tidied(place, block, types):
                words = {n: _trimmed(table[str(n)].combine_chunks()) for n in text}
                values = {n: table[str(n)].to_numpy() for n in numbers}
                yield Batch(len(table), words, values, partial(self._where, place, block))

    def _parse(self, block: bytes, types: dict[str, pa.DataType]) -> pa.Table:
        names = [str(n) for n in range(len(self.numeric))]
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
        if not table or (b'"' in block and len(table) != block.count(b"\n") + (not block.endswith(b"\n"))):
            return None
        if self.delimiter == SPACES and any(column.null_count for column in table.columns):
            return None  # Between spaces a cell cannot be empty, so the row may be cut short.
        for column in table.columns[:4]:
            blank = column.type == _ENCODED and pc.any(pc.equal(_trimmed(column.chunk(0)).dictionary, "")).as_py()
            if blank or (column.null_count and _ENCODED not in types.values()):
                return None
        return table

    def _tidied(self, place: int, block: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
        """Parse the block without blank lines and extra spaces, or raise an error that names its first bad line."""
        lines = [line for line in block.splitlines() if line.strip(BLANK)]
        if self.delimiter == SPACES:
            lines = [b" ".join(line.split()) for line in lines]

        def parsed(some: list[bytes]) -> pa.Table | str:
            try:
                table = self._parse(b"\n".join([*some, b"\0" if some[-1].count(b'"') % 2 else b""]), types)
            except pa.ArrowInvalid as error:
                return str(error)
            return table if len(table) == len(some) else "a quotation mark is not closed"

        if not lines:
            return None
        if not isinstance(whole := parsed(lines), str):
            return whole
        row = bisect_left(range(len(lines)), True, key=lambda row: isinstance(parsed(lines[: row + 1]), str))
        cause, where = str(parsed(lines[: row + 1])), self._where(place, block, row)
        if "UTF8" in cause:
            raise not_text(where, self.file.encoding)
        if lines[row].count(b'"') % 2:
            cause = "a quotation mark is not closed"
        elif found := re.search(r"Expected (\d+) columns, got (\d+)", cause):
            cause = f"it has {found[2]} cells, and the other rows have {found[1]}"
        elif found := re.search(r"column #(\d+).*invalid value '(.*)'", cause, re.DOTALL):
            raise ImportOptionError(
                f"{where}: {found[2][:40]!r} in column {int(found[1]) + 1} is not a number (see also --decimal). "
                "Repair or remove that row."
            )
        raise InputError(f"{where}: {cause}. Repair or remove that row.")

    def _where(self, place: int, block: bytes, row: int) -> str:
        lines = block.splitlines()
        at = [n for n, line in enumerate(lines) if line.strip(BLANK)][row]
        return self.file.where(place, at + b"".join(lines[:at]).count(_WRAP))


def _unwrapped(text: bytes) -> bytes:
    """Put each row on one line. Its length stays the same, and so every place in the file does."""
    parts = text.split(b'"')
    parts[1::2] = [part.replace(b"\r", b" ").replace(b"\n", _WRAP) for part in parts[1::2]]
    return b'"'.join(parts)


def _trimmed(values: pa.DictionaryArray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(values.indices, pc.utf8_trim_whitespace(values.dictionary), safe=False)
