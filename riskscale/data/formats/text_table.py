"""A table in text. Arrow parses it; a block that is at all irregular is tidied, or its bad line is named."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from riskscale.data.formats.batch import Batch
from riskscale.data.formats.layout import BLANK, MISSING, SPACES, Layout
from riskscale.data.formats.lines import TextFile, not_text
from riskscale.errors import InputError

PART_BYTES = 1 << 27
_ENCODED = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class TextTable:
    file: TextFile
    layout: Layout
    start: int
    stop: int | None

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def header(self) -> Sequence[str] | None:
        return self.layout.header

    @property
    def numeric(self) -> Sequence[bool]:
        return self.layout.numeric

    @property
    def used(self) -> list[int]:
        return [n for n, empty in enumerate(self.layout.empty) if not empty or (self.header and self.header[n])]

    @property
    def lists(self) -> list[int]:
        return []

    @property
    def notes(self) -> list[str]:
        lines = self.layout.passed_over
        return [f"Passed over {lines} line(s) of title or comment at the top of {self.path.name}."] if lines else []

    def parts(self) -> Sequence[Self]:
        cuts = self.file.cuts(self.start, PART_BYTES)
        return [replace(self, start=start, stop=stop) for start, stop in zip(cuts, [*cuts[1:], None], strict=True)]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        types = {str(n): _ENCODED for n in text} | {str(n): pa.float64() for n in numbers}
        for place, block in self.file.blocks(self.start, self.stop):
            table = self._as_it_is(block, types) or self._tidied(place, block, types)
            if table:
                columns = {n: table[str(n)].combine_chunks() for n in (*text, *numbers)}
                yield Batch(
                    len(table),
                    {n: _trimmed(columns[n]) for n in text},
                    {n: columns[n].to_numpy(zero_copy_only=False) for n in numbers},
                    partial(self._where, place, block),
                )

    def _parse(self, block: bytes, types: dict[str, pa.DataType]) -> pa.Table:
        names = [str(n) for n in range(len(self.numeric))]
        return csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            csv.ParseOptions(delimiter=self.layout.delimiter),
            csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=self.layout.decimal
            ),
        )

    def _as_it_is(self, block: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
        """None if anything at all is irregular."""
        try:
            table = self._parse(block, types)
        except pa.ArrowInvalid:
            return None
        if not table or (b'"' in block and len(table) != block.count(b"\n") + (not block.endswith(b"\n"))):
            return None
        if self.layout.delimiter == SPACES and any(column.null_count for column in table.columns):
            return None  # Between spaces a cell cannot be empty, so the row may be cut short.
        for column in table.columns[:4]:
            blank = column.type == _ENCODED and pc.any(pc.equal(_trimmed(column.chunk(0)).dictionary, "")).as_py()
            if blank or (column.null_count and _ENCODED not in types.values()):
                return None
        return table

    def _tidied(self, place: int, block: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
        lines = [line for line in block.splitlines() if line.strip(BLANK)]
        if self.layout.delimiter == SPACES:
            lines = [b" ".join(line.split()) for line in lines]

        def parsed(some: list[bytes]) -> pa.Table | str:
            try:
                table = self._parse(b"\n".join([*some, b"\0" if some[-1].count(b'"') % 2 else b""]), types)
            except pa.ArrowInvalid as error:
                return str(error)
            return table if len(table) == len(some) else "a quotation mark is not closed"

        if not lines or not isinstance(whole := parsed(lines), str):
            return whole if lines else None
        row = bisect_left(range(len(lines)), True, key=lambda row: isinstance(parsed(lines[: row + 1]), str))
        cause, where = str(parsed(lines[: row + 1])), self._where(place, block, row)
        if "UTF8" in cause:
            raise not_text(where, self.file.encoding)
        if lines[row].count(b'"') % 2:
            cause = "a quotation mark is not closed"
        elif found := re.search(r"Expected (\d+) columns, got (\d+)", cause):
            cause = f"it has {found[2]} cells, and the other rows have {found[1]}"
        elif found := re.search(r"column #(\d+).*invalid value '(.*)'", cause, re.DOTALL):
            cause = f"{found[2][:40]!r} in column {int(found[1]) + 1} is not a number (see also --decimal)"
        raise InputError(f"{where}: {cause}. Repair or remove that row.")

    def _where(self, place: int, block: bytes, row: int) -> str:
        return self.file.where(place, [n for n, line in enumerate(block.splitlines()) if line.strip(BLANK)][row])


def _trimmed(values: pa.DictionaryArray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(values.indices, pc.utf8_trim_whitespace(values.dictionary), safe=False)
