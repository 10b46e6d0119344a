"""What a table offers, in text or Parquet: batches of rows, each of which can say where it came from.

A table in text. Arrow parses it; a block that is at all irregular is tidied, or its bad line is named.

A table in Parquet.

Open a table of either kind.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from riskscale.data.damage import not_text
from riskscale.data.importing.text import BLANK, MISSING, SPACES, Layout, TextFile, find_layout, magic
from riskscale.errors import InputError
from riskscale.options.data import FileOptions

_TRUTHS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y", "target", "genuine", "mated", "mate", "match", "same"], True),
    **dict.fromkeys(["0", "0.0", "-1", "false", "f", "no", "n", "nontarget", "impostor", "imposter"], False),
    **dict.fromkeys(["nonmated", "nonmate", "nonmatch", "different"], False),
}


@dataclass(frozen=True)
class Batch:
    rows: int
    text: dict[int, pa.DictionaryArray]
    numbers: dict[int, np.ndarray]  # NaN where empty. A list column has two dimensions.
    where: Callable[[int], str]

    def ids(self, column: int, needed: np.ndarray | None = None) -> pa.DictionaryArray:
        values = self.text[column]
        if pc.any(pc.equal(values.dictionary, "")).as_py():
            blank = np.asarray(pc.equal(values.dictionary, ""))[values.indices.to_numpy()]
            self.refuse(blank if needed is None else blank & needed, f"column {column + 1} has no id. Fill it in")
        return values

    def flags(self, column: int) -> np.ndarray:
        values = self.text[column]
        words = [re.sub(r"(?<=\w)[-_ ]", "", word.lower()) for word in values.dictionary.to_pylist()]
        meanings = np.array([_TRUTHS.get(word, -1) for word in words], np.int8)[values.indices.to_numpy()]
        self.refuse(meanings < 0, f"column {column + 1} is neither true nor false. Write 1 or 0")
        return meanings > 0

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise InputError(f"{self.where(int(bad.argmax()))}: {cause}.")


class Table(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def header(self) -> Sequence[str] | None: ...

    @property
    def numeric(self) -> Sequence[bool]: ...

    @property
    def used(self) -> list[int]:
        """The columns that hold anything."""

    @property
    def lists(self) -> list[int]:
        """The columns that hold a list in each row."""

    @property
    def notes(self) -> list[str]: ...

    def parts(self) -> Sequence[Self]:
        """The same rows, in pieces for tasks."""

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]: ...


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


PART_ROWS = 1 << 22


@dataclass(frozen=True)
class ParquetTable:
    path: Path
    header: Sequence[str]
    numeric: Sequence[bool]
    used: list[int]
    lists: list[int]
    groups: range
    starts: Sequence[int]  # The first row of each group of the file, and the number of rows.

    @classmethod
    def of(cls, path: Path) -> Self:
        with _parquet_errors(path), parquet.ParquetFile(path) as file:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            schema, starts = file.schema_arrow, np.cumsum([0, *sizes]).tolist()
            index = (schema.pandas_metadata or {}).get("index_columns", [])
        numeric = [pa.types.is_floating(t) or pa.types.is_integer(t) or pa.types.is_decimal(t) for t in schema.types]
        # pandas saves its index last. As in its CSV files, that comes first here, unless it only numbers the rows.
        ordered = sorted(range(len(numeric)), key=lambda n: schema.names[n] not in index)
        used = [n for n in ordered if not (numeric[n] and schema.names[n].startswith("__index_level"))]
        lists = [n for n in used if pa.types.is_nested(schema.types[n])]
        if not used:
            raise InputError(f"{path} has no columns. Check the file.")
        return cls(path, schema.names, numeric, used, lists, range(len(sizes)), starts)

    @property
    def notes(self) -> list[str]:
        return []

    def parts(self) -> Sequence[Self]:
        step = max(1, len(self.groups) * PART_ROWS // max(1, self.starts[-1]))
        return [replace(self, groups=self.groups[first : first + step]) for first in range(0, len(self.groups), step)]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        names, first = [self.header[n] for n in {*text, *numbers}], self.starts[self.groups.start]
        with _parquet_errors(self.path), parquet.ParquetFile(self.path, page_checksum_verification=True) as file:
            leaves = max(1, len(numbers)) * (1 if all(self.numeric[n] for n in numbers) else 512)
            for rows in file.iter_batches(max(16, 2**20 // leaves), self.groups, names, use_threads=False):
                where = partial(self._where, first)
                words = {n: _words(rows[self.header[n]]) for n in text}
                yield Batch(len(rows), words, {n: _values(rows[self.header[n]], where) for n in numbers}, where)
                first += len(rows)

    def _where(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1}"


def _words(column: pa.Array) -> pa.DictionaryArray:
    plain = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    encoded = plain.dictionary_encode(null_encoding="encode")
    words = encoded.dictionary
    if pa.types.is_floating(words.type):  # As pandas holds integers of which some are missing.
        words = pc.if_else(pc.is_nan(words), None, words)
        whole = pc.all(pc.and_(pc.equal(pc.floor(words), words), pc.less(pc.abs(words), 2.0**53))).as_py()
        words = words.cast(pa.int64()) if whole else words
    (words := words.cast(pa.string()).fill_null("")).validate(full=True)
    return pa.DictionaryArray.from_arrays(encoded.indices, pc.utf8_trim_whitespace(words))


def _values(column: pa.Array, where: Callable[[int], str]) -> np.ndarray:
    if not pa.types.is_nested(column.type):
        return column.cast(pa.float32() if column.type == pa.float32() else pa.float64()).to_numpy(zero_copy_only=False)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    if len(odd := np.flatnonzero(lengths != lengths.max())):
        raise InputError(f"{where(odd[0])} has {lengths[odd[0]]} features, and others have {lengths.max()}. Repair it.")
    return _values(column.flatten(), where).reshape(len(column), -1)


@contextmanager
def _parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        if isinstance(error, InputError) or getattr(error, "errno", None):
            raise
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write it again, with plain types.") from None


def is_parquet(path: Path) -> bool:
    return magic(path, 4) == b"PAR1"


def open_table(path: Path, options: FileOptions, *, numbers: bool = True) -> Table:
    if is_parquet(path):
        return ParquetTable.of(path)
    file = TextFile.of(path, options.encoding)
    layout = find_layout(file, options, numbers=numbers)
    return TextTable(file, layout, layout.start, None)
