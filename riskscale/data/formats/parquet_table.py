"""A table in Parquet."""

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

from riskscale.data.formats.batch import Batch
from riskscale.errors import InputError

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
        with _damage(path), parquet.ParquetFile(path) as file:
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
        with _damage(self.path), parquet.ParquetFile(self.path, page_checksum_verification=True) as file:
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
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        if isinstance(error, InputError) or getattr(error, "errno", None):
            raise
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write it again, with plain types.") from None
