"""The interface that format readers use for any table, and its implementation for Parquet.

A ``TableFile`` is read as ``Batch``es of rows, so it may be larger than memory. ``text.py`` has the implementation for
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

PART_ROWS = 1 << 22  # About so many rows of a Parquet file go to one task.
NEITHER = -1  # The meaning of a word that is neither true nor false.
_BATCH_VALUES = 1 << 20  # About so many numbers of a Parquet file are held at once.
_LEAST_BATCH_ROWS = 16
_VALUES_IN_A_CELL = 512  # A guess, for a column of lists or of text, whose width is not known until it is read.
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
        is_blank_word = pc.equal(values.dictionary, "")
        if pc.any(is_blank_word).as_py():
            is_blank = np.asarray(is_blank_word)[values.indices.to_numpy()]
            self.refuse(is_blank if needed is None else is_blank & needed, f"column {column + 1} has no id. Fill it in")
        return values

    def flags(self, column: int) -> np.ndarray:
        """A text column of words such as 'yes', '0' or 'impostor', as booleans."""
        meanings = self.meanings(column)
        self.refuse(meanings == NEITHER, f"column {column + 1} is neither true nor false. Write 1 or 0")
        return meanings == 1

    def meanings(self, column: int) -> np.ndarray:
        """1 for a word that means true, 0 for false, and ``NEITHER`` for any other."""
        values = self.text[column]
        words = [re.sub(r"(?<=\w)[-_ ]", "", word.lower()) for word in values.dictionary.to_pylist()]
        meaning_of_word = np.array([_TRUTHS.get(word, NEITHER) for word in words], np.int8)
        return meaning_of_word[values.indices.to_numpy()]

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        """Raise an error that names the first row marked ``bad``, if there is one."""
        if bad.any():
            raise InputError(f"{self.where(int(bad.argmax()))}: {cause}.")


@dataclass(frozen=True)
class TableFile(ABC):
    """An open table. Columns are known by their positions, since names may be absent or repeated."""

    path: Path
    header: list[str]  # Empty if the table has none.
    numeric: list[bool]  # For each column.
    used: list[int]  # The columns that hold anything.
    lists: list[int]  # The columns that hold a list in each row.
    notes: list[str]  # What to tell the user about how the file was read.

    def first_batch(self, text: Sequence[int], numbers: Sequence[int]) -> Batch | None:
        """None if the table has no rows."""
        return next(self.batches(text, numbers), None)

    @abstractmethod
    def parts(self) -> Sequence[Self]:
        """The same rows, divided into tables that separate tasks can read."""

    @abstractmethod
    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        """Read some columns as text, and others as numbers."""


@dataclass(frozen=True)
class ParquetTable(TableFile):
    groups: range
    starts: Sequence[int]  # The first row of each group of the file, and the number of rows.

    @classmethod
    def of(cls, path: Path) -> Self:
        with _parquet_file(path) as file:
            group_rows = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            schema = file.schema_arrow
            index_names = (schema.pandas_metadata or {}).get("index_columns", [])
        header = schema.names
        types = schema.types
        numeric = [
            pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind) for kind in types
        ]
        # pandas saves its index last. As in its CSV files, that comes first here, unless it only numbers the rows.
        index_first = sorted(range(len(header)), key=lambda column: header[column] not in index_names)
        used = [
            column for column in index_first if not (numeric[column] and header[column].startswith("__index_level"))
        ]
        if not used:
            raise InputError(f"{path} has no columns. Check the file.")
        return cls(
            path=path,
            header=header,
            numeric=numeric,
            used=used,
            lists=[column for column in used if pa.types.is_nested(types[column])],
            notes=[],
            groups=range(len(group_rows)),
            starts=np.cumsum([0, *group_rows]).tolist(),
        )

    def parts(self) -> Sequence[Self]:
        total_rows = max(1, self.starts[-1])
        groups_in_part = max(1, len(self.groups) * PART_ROWS // total_rows)
        firsts = range(0, len(self.groups), groups_in_part)
        return [replace(self, groups=self.groups[first : first + groups_in_part]) for first in firsts]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        names = [self.header[column] for column in {*text, *numbers}]
        first_row = self.starts[self.groups.start]
        with _parquet_file(self.path) as file:
            for rows in file.iter_batches(self._batch_rows(numbers), self.groups, names, use_threads=False):
                where = partial(self._where, first_row)
                yield Batch(
                    rows=len(rows),
                    text={column: words_of(rows[self.header[column]]) for column in text},
                    numbers={column: numbers_of(rows[self.header[column]], where) for column in numbers},
                    where=where,
                )
                first_row += len(rows)

    def _batch_rows(self, numbers: Sequence[int]) -> int:
        if numbers and all(self.numeric[column] for column in numbers):
            values_in_row = len(numbers)
        else:
            values_in_row = max(1, len(numbers)) * _VALUES_IN_A_CELL
        return max(_LEAST_BATCH_ROWS, _BATCH_VALUES // values_in_row)

    def _where(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1}"


def words_of(column: pa.Array) -> pa.DictionaryArray:
    """An Arrow column of any type as text, with 7.0 written as 7 and a missing value as the empty string."""
    plain = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    encoded = plain.dictionary_encode(null_encoding="encode")
    words = encoded.dictionary
    if pa.types.is_floating(words.type):  # As pandas holds integers of which some are missing.
        words = pc.if_else(pc.is_nan(words), None, words)
        is_whole = pc.equal(pc.floor(words), words)
        is_exact = pc.less(pc.abs(words), 2.0**53)  # Above this, a float64 cannot hold every integer.
        if pc.all(pc.and_(is_whole, is_exact)).as_py():
            words = words.cast(pa.int64())
    words = words.cast(pa.string()).fill_null("")
    words.validate(full=True)
    return pa.DictionaryArray.from_arrays(encoded.indices, pc.utf8_trim_whitespace(words))


def numbers_of(column: pa.Array, where: Callable[[int], str]) -> np.ndarray:
    """An Arrow column as floats. A column of lists, which must be equally long, gives a matrix."""
    if not pa.types.is_nested(column.type):
        float_type = pa.float32() if column.type == pa.float32() else pa.float64()
        return column.cast(float_type).to_numpy(zero_copy_only=False)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    short_rows = np.flatnonzero(lengths != lengths.max())
    if len(short_rows):
        row = short_rows[0]
        raise InputError(f"{where(row)} has {lengths[row]} features, and others have {lengths.max()}. Repair it.")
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
