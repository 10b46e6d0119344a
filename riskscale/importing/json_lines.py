"""Read JSON lines as a table: each line is an object, and each key a column.

A key of a nested object is a column too: ``{"payload": {"subject": "ann"}}`` has the column ``subject``.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import pyarrow as pa
from pyarrow import json

from riskscale.errors import InputError
from riskscale.importing.tables import Batch, TableFile, holds_vectors, numbers_of, words_of
from riskscale.importing.text import TextFile
from riskscale.storage.damage import reporting_damage

JSON_LINES = "JSON lines"


@dataclass(frozen=True)
class JsonTable(TableFile):
    file: TextFile
    keys: list[str]  # Each column's full name, such as 'payload.subject'.
    other_lists: list[int]  # The columns that hold lists of anything but numbers.
    text_keys: pa.Schema  # Left to itself, Arrow would read text that looks like a date as one.

    @classmethod
    def of(cls, file: TextFile) -> Self:
        """The columns are the keys of the first block of lines."""
        _, first_block = next(file.blocks())
        rows = _parse(file, first_block, None)
        schema = _flat(rows).schema
        nested = [column for column, kind in enumerate(schema.types) if pa.types.is_nested(kind)]
        return cls(
            path=file.path,
            header=_short_names(schema.names),
            numeric=[pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in schema.types],
            used=list(range(len(schema))),
            lists=[column for column in nested if holds_vectors(schema.types[column])],
            notes=[],
            file=file,
            keys=schema.names,
            other_lists=[column for column in nested if not holds_vectors(schema.types[column])],
            text_keys=pa.schema(_dates_as_text(rows.schema)),
        )

    @property
    def kind(self) -> str:
        return JSON_LINES

    @property
    def opaque(self) -> list[int]:
        return self.other_lists

    def parts(self) -> Sequence[Self]:
        return [self]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        for place, block in self.file.blocks():
            if not block.strip():
                continue
            rows = _flat(_parse(self.file, block, self.text_keys))
            by_key = {key: rows[key].combine_chunks() for key in rows.column_names if rows[key].type != pa.null()}
            all_missing = pa.nulls(len(rows), pa.string())
            cells = {column: by_key.get(self.keys[column], all_missing) for column in (*text, *numbers)}
            where = partial(self._where, place, block)
            with reporting_damage((pa.ArrowException,), f"{self.path} has a value of the wrong type", "Repair it."):
                words = {column: words_of(cells[column]) for column in text}
                values = {column: numbers_of(cells[column], where) for column in numbers}
            yield Batch(rows=len(rows), text=words, numbers=values, where=where)

    def _where(self, place: int, block: bytes, row: int) -> str:
        filled_lines = [number for number, line in enumerate(block.splitlines()) if line.strip()]
        return self.file.where(place, filled_lines[min(row, len(filled_lines) - 1)])


def _short_names(keys: list[str]) -> list[str]:
    """The last part of each key, or the whole key where that part would not tell it from another."""
    last_parts = [key.split(".")[-1] for key in keys]
    counts = Counter(last_parts)
    return [last if counts[last] == 1 else key for last, key in zip(last_parts, keys, strict=True)]


def _parse(file: TextFile, block: bytes, schema: pa.Schema | None) -> pa.Table:
    options = json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        return json.read_json(pa.BufferReader(block), options, json.ParseOptions(explicit_schema=schema))
    except pa.ArrowException as error:
        raise InputError(
            f"{file.path} cannot be read as JSON lines ({error}). Write one object a line, with one type for each key."
        ) from None


def _flat(rows: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    return rows


def _dates_as_text(fields: Iterable[pa.Field]) -> list[pa.Field]:
    """The fields that were taken for dates, at any depth, with the type of text."""
    retyped = []
    for field in fields:
        if pa.types.is_struct(field.type):
            retyped.append(field.with_type(pa.struct(_dates_as_text(field.type))))
        elif pa.types.is_timestamp(field.type):
            retyped.append(field.with_type(pa.string()))
    return retyped
