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
from riskscale.importing.tables import Batch, Table, numbers_of, words_of
from riskscale.importing.text import TextFile
from riskscale.storage.damage import reporting_damage


@dataclass(frozen=True)
class JsonTable(Table):
    file: TextFile
    keys: list[str]  # Each column's full name, such as 'payload.subject'.
    text_keys: pa.Schema  # Left to itself, Arrow would read text that looks like a date as one.

    @classmethod
    def of(cls, file: TextFile) -> Self:
        """The columns are the keys of the first block of lines."""
        rows = _parse(file, next(file.blocks())[1], None)
        text_keys, schema = pa.schema(_text_fields(rows.schema)), _flat(rows).schema
        short = [key.split(".")[-1] for key in schema.names]
        counts, columns = Counter(short), list(range(len(short)))
        header = [name if counts[name] == 1 else key for name, key in zip(short, schema.names, strict=True)]
        numeric = [pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in schema.types]
        lists = [n for n in columns if pa.types.is_nested(schema.types[n])]
        return cls(file.path, header, numeric, columns, lists, [], file, schema.names, text_keys)

    def parts(self) -> Sequence[Self]:
        return [self]

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        for place, block in self.file.blocks():
            if not block.strip():
                continue
            rows, where = _flat(_parse(self.file, block, self.text_keys)), partial(self._where, place, block)
            held = {key: rows[key].combine_chunks() for key in rows.column_names if rows[key].type != pa.null()}
            column = {n: held.get(self.keys[n], pa.nulls(len(rows), pa.string())) for n in (*text, *numbers)}
            with reporting_damage((pa.ArrowException,), f"{self.path} has a value of the wrong type", "Repair it."):
                words = {n: words_of(column[n]) for n in text}
                values = {n: numbers_of(column[n], where) for n in numbers}
            yield Batch(len(rows), words, values, where)

    def _where(self, place: int, block: bytes, row: int) -> str:
        lines = [n for n, line in enumerate(block.splitlines()) if line.strip()]
        return self.file.where(place, lines[min(row, len(lines) - 1)])


def _parse(file: TextFile, block: bytes, schema: pa.Schema | None) -> pa.Table:
    options = json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        return json.read_json(pa.BufferReader(block), options, json.ParseOptions(explicit_schema=schema))
    except pa.ArrowException as error:
        raise InputError(
            f"{file.path} cannot be read as JSON lines ({error}). Write one object a line, with one type for each key."
        ) from None


def _flat(rows: pa.Table) -> pa.Table:
    return _flat(rows.flatten()) if any(map(pa.types.is_struct, rows.schema.types)) else rows


def _text_fields(fields: Iterable[pa.Field]) -> list[pa.Field]:
    return [
        field.with_type(pa.struct(_text_fields(field.type)) if pa.types.is_struct(field.type) else pa.string())
        for field in fields
        if pa.types.is_struct(field.type) or pa.types.is_timestamp(field.type)
    ]
