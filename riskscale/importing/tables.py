"""The interface that format readers use for any table, and its implementation for Parquet.

A ``Table`` is read as ``Batch``es of rows, so it may be larger than memory. ``text.py`` has the implementation for
text files, and ``layout.open_table`` opens either kind.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from riskscale.errors import InputError
from riskscale.storage.damage import reporting_damage

PART_ROWS = 1 << 22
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
    where: Callable[[int], str]  # Names a row for an error, as in "scores.csv, line 7".

    def ids(self, column: int, needed: np.ndarray | None = None) -> pa.DictionaryArray:
        """A text column that may have no empty cell, or none in the rows marked ``needed``."""
        values = self.text[column]
        if pc.any(pc.equal(values.dictionary, "")).as_py():
            blank = np.asarray(pc.equal(values.dictionary, ""))[values.indices.to_numpy()]
            self.refuse(blank if needed is None else blank & needed, f"column {column + 1} has no id. Fill it in")
        return values

    def flags(self, column: int) -> np.ndarray:
        """A text column of words such as 'yes', '0' or 'impostor', as booleans."""
        meanings = self.meanings(column)
        self.refuse(meanings < 0, f"column {column + 1} is neither true nor false. Write 1 or 0")
        return meanings > 0

    def meanings(self, column: int) -> np.ndarray:
        """1 for a word that means true, 0 for false, and -1 for any other."""
        values = self.text[column]
        words = [re.sub(r"(?<=\w)[-_ ]", "", word.lower()) for word in values.dictionary.to_pylist()]
        return np.array([_TRUTHS.get(word, -1) for word in words], np.int8)[values.indices.to_numpy()]

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        """Raise an error that names the first row marked ``bad``, if there is one."""
        if bad.any():
            raise InputError(f"{self.where(int(bad.argmax()))}: {cause}.")


@dataclass(frozen=True)
class Table(ABC):
    """An open table. Columns are known by their positions, since names may be absent or repeated."""

    path: Path
    header: list[str]  # Empty if the table has none.
    numeric: list[bool]  # For each column.
    used: list[int]  # The columns that hold anything.
    lists: list[int]  # The columns that hold a list in each row.
    notes: list[str]  # What to tell the user about how the file was read.

    @abstractmethod
    def parts(self) -> Sequence[Self]:
        """The same rows, divided into tables that separate tasks can read."""

    @abstractmethod
    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        """Read some columns as text, and others as numbers."""


@dataclass(frozen=True)
class ParquetTable(Table):
    groups: range
    starts: Sequence[int]  # The first row of each group of the file, and the number of rows.

    @classmethod
    def of(cls, path: Path) -> Self:
        with _parquet_file(path) as file:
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
        return cls(path, schema.names, numeric, used, lists, [], range(len(sizes)), starts)

    def parts(self) -> Sequence[Self]:
        step = max(1, len(self.groups) * PART_ROWS // max(1, self.starts[-1]))
        return [replace(self, groups=self.groups[first : first + step]) for first in range(0, len(self.groups), step)]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        names, first = [self.header[n] for n in {*text, *numbers}], self.starts[self.groups.start]
        with _parquet_file(self.path) as file:
            row_values = max(1, len(numbers)) * (1 if numbers and all(self.numeric[n] for n in numbers) else 512)
            for rows in file.iter_batches(max(16, 2**20 // row_values), self.groups, names, use_threads=False):
                where = partial(self._where, first)
                words = {n: words_of(rows[self.header[n]]) for n in text}
                yield Batch(len(rows), words, {n: numbers_of(rows[self.header[n]], where) for n in numbers}, where)
                first += len(rows)

    def _where(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1}"


def words_of(column: pa.Array) -> pa.DictionaryArray:
    """An Arrow column of any type as text, with 7.0 written as 7 and a missing value as the empty string."""
    plain = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    encoded = plain.dictionary_encode(null_encoding="encode")
    words = encoded.dictionary
    if pa.types.is_floating(words.type):  # As pandas holds integers of which some are missing.
        words = pc.if_else(pc.is_nan(words), None, words)
        whole = pc.all(pc.and_(pc.equal(pc.floor(words), words), pc.less(pc.abs(words), 2.0**53))).as_py()
        words = words.cast(pa.int64()) if whole else words
    (words := words.cast(pa.string()).fill_null("")).validate(full=True)
    return pa.DictionaryArray.from_arrays(encoded.indices, pc.utf8_trim_whitespace(words))


def numbers_of(column: pa.Array, where: Callable[[int], str]) -> np.ndarray:
    if not pa.types.is_nested(column.type):
        return column.cast(pa.float32() if column.type == pa.float32() else pa.float64()).to_numpy(zero_copy_only=False)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    if len(odd := np.flatnonzero(lengths != lengths.max())):
        raise InputError(f"{where(odd[0])} has {lengths[odd[0]]} features, and others have {lengths.max()}. Repair it.")
    return numbers_of(column.flatten(), where).reshape(len(column), -1)


@contextmanager
def _parquet_file(path: Path) -> Iterator[parquet.ParquetFile]:
    errors = (pa.ArrowException, OSError, KeyError, ValueError)
    with (
        reporting_damage(errors, f"{path} cannot be read as Parquet", "Write it again, with plain types."),
        parquet.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        yield file


def is_parquet(path: Path) -> bool:
    return magic(path, 4) == b"PAR1"


def magic(path: Path, length: int = 8) -> bytes:
    """The first bytes of a file, which tell its format."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Check the path.")
    with path.open("rb") as file:
        return file.read(length)
