"""Add to a table the columns that are not in its file, such as ``site`` for ``faces/site=north/part-0.parquet``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from riskscale.errors import InputError
from riskscale.importing.tables import Batch, TableFile


def with_columns(table: TableFile, values: Mapping[str, str]) -> TableFile:
    """The table with a column of text for each of these values, unless it has one of that name."""
    own_names = {name.casefold() for name in table.header}
    added = {name: value for name, value in values.items() if name.casefold() not in own_names}
    if not added:
        return table
    if not table.header:
        raise InputError(f"{table.path} has no header, and its folder gives the column {min(added)!r}. Add a header.")
    positions = range(len(table.header), len(table.header) + len(added))
    return _Partition(
        path=table.path,
        header=[*table.header, *added],
        numeric=[*table.numeric, *[False] * len(added)],
        used=[*table.used, *positions],
        lists=table.lists,
        notes=table.notes,
        file=table,
        values=dict(zip(positions, added.values(), strict=True)),
    )


@dataclass(frozen=True)
class _Partition(TableFile):
    file: TableFile
    values: dict[int, str]  # Of the added columns.

    @property
    def kind(self) -> str:
        return self.file.kind

    @property
    def opaque(self) -> list[int]:
        return self.file.opaque

    @property
    def binary(self) -> list[int]:
        return self.file.binary

    @property
    def metadata(self) -> dict[str, str]:
        return self.file.metadata

    @property
    def rows(self) -> int | None:
        return self.file.rows

    def type_of(self, column: int) -> str | None:
        return None if column in self.values else self.file.type_of(column)

    def parts(self) -> Sequence[Self]:
        return [replace(self, file=part) for part in self.file.parts()]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        own_text = [column for column in text if column not in self.values]
        own_numbers = [column for column in numbers if column not in self.values]
        if not own_text and not own_numbers:  # Some column must be read, to count the rows.
            own_text = [column for column in self.file.used if column not in (*self.lists, *self.opaque)][:1]
            own_numbers = [] if own_text else self.lists[:1]
        for batch in self.file.batches(own_text, own_numbers):
            first_word = np.zeros(batch.rows, np.int32)
            words = {
                column: pa.DictionaryArray.from_arrays(first_word, [value]) for column, value in self.values.items()
            }
            # In a Delta table, a file that is older than the column of vectors has none.
            missing = {column: np.full(batch.rows, np.nan, np.float32) for column in numbers if column in self.values}
            yield replace(batch, text=batch.text | words, numbers=batch.numbers | missing)
