"""Read a Parquet or an Arrow file as a table. Only the columns that are asked for are decoded.

Arrow has two layouts: a file, which pandas calls Feather, and a stream, which Hugging Face's ``datasets`` saves.
"""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from riskscale.errors import InputError
from riskscale.importing.tables import Batch, TableFile, holds_bytes, holds_vectors, magic, numbers_of, words_of
from riskscale.storage.damage import reporting_damage
from riskscale.storage.seekable import SeekableObject

PARQUET = b"PAR1"  # The first bytes of each type of file.
ARROW_FILE = b"ARROW1"
ARROW_STREAM = b"\xff\xff\xff\xff"
_END_OF_STREAM = ARROW_STREAM + bytes(4)
PART_ROWS = 1 << 22  # At most about so many rows of a Parquet file go to one task,
PART_BYTES = 1 << 28  # and so many bytes.
_BATCH_VALUES = 1 << 21  # About so many numbers are held at once.
_TEXT_BATCH_ROWS = 1 << 14  # Where only text is read.
_LEAST_BATCH_ROWS = 16
_VALUES_IN_A_CELL = 512  # A guess, for a column of lists, whose width is not known until it is read.
_BUFFERS_BYTES = 1 << 24  # Of all the columns that are read. Without buffers, Arrow loads a whole row group.
_BUFFER_BYTES_RANGE = (1 << 18, 1 << 22)  # Of one column. Each filling is a request to an object store.


@dataclass(frozen=True)
class ColumnarTable(TableFile):
    schema: pa.Schema
    class_names: dict[int, pa.Array]  # For each column that holds the positions of names, those names.

    @classmethod
    def with_schema(cls, path: Path, schema: pa.Schema, **layout: Any) -> Self:
        header = schema.names
        types = schema.types
        class_names = _class_names(schema)
        numeric = [_holds_numbers(kind) and column not in class_names for column, kind in enumerate(types)]
        # pandas saves its index last. As in its CSV files, that comes first here, unless it only numbers the rows.
        index_names = (schema.pandas_metadata or {}).get("index_columns", [])
        index_first = sorted(range(len(header)), key=lambda column: header[column] not in index_names)
        row_numbers = {column for column in index_first if numeric[column] and _is_nameless_index(header[column])}
        used = [column for column in index_first if column not in row_numbers]
        if not used:
            raise InputError(f"{path} has no columns. Check the file.")
        lists = [column for column in used if holds_vectors(types[column])]
        return cls(
            path=path,
            header=header,
            numeric=numeric,
            used=used,
            lists=lists,
            notes=[],
            schema=schema,
            class_names=class_names,
            **layout,
        )

    @cached_property
    def opaque(self) -> list[int]:
        types = self.schema.types  # Arrow builds this list anew each time that it is asked for.
        return [column for column in self.used if column not in self.lists and _is_opaque(types[column])]

    @cached_property
    def binary(self) -> list[int]:
        types = self.schema.types
        return [column for column in self.used if holds_bytes(types[column])]

    @property
    def metadata(self) -> dict[str, str]:
        entries = (self.schema.metadata or {}).items()
        return {key.decode(errors="replace"): value.decode(errors="replace") for key, value in entries}

    def type_of(self, column: int) -> str | None:
        kind = self.schema.types[column]
        if pa.types.is_null(kind):
            return None
        if column in self.lists:
            element = _element_type(kind)
            return None if pa.types.is_null(element) else f"vectors of {element}"
        return "numbers" if self.numeric[column] else "text"

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        first_row = self._first_row
        with _reporting_damage(self.path, self.kind):
            for rows in self._record_batches(sorted({*text, *numbers}), self._batch_rows(numbers)):
                where = partial(self._where, first_row)
                yield Batch(
                    rows=len(rows),
                    text={column: self._words(rows[self.header[column]], column) for column in text},
                    numbers={column: numbers_of(rows[self.header[column]], where) for column in numbers},
                    where=where,
                )
                first_row += len(rows)

    def _words(self, values: pa.Array, column: int) -> pa.DictionaryArray:
        if column in self.class_names:
            positions = pc.if_else(pc.less(values, 0), None, values)  # -1 stands for no class.
            values = self.class_names[column].take(positions)
        return words_of(values, is_of_samples=bool(self.lists))

    @property
    def _first_row(self) -> int:
        return 0

    @abstractmethod
    def _record_batches(self, columns: list[int], most_rows: int) -> Iterator[pa.RecordBatch]:
        """None of them is empty."""

    def _batch_rows(self, numbers: Sequence[int]) -> int:
        if not numbers:
            return _TEXT_BATCH_ROWS
        if all(self.numeric[column] for column in numbers):
            values_in_row = len(numbers)
        else:
            values_in_row = len(numbers) * _VALUES_IN_A_CELL
        return max(_LEAST_BATCH_ROWS, _BATCH_VALUES // values_in_row)

    def _where(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1}"


@dataclass(frozen=True)
class ParquetTable(ColumnarTable):
    remote: SeekableObject | None  # What is read in place of ``path``, for a file in a bucket.
    groups: range
    starts: Sequence[int]  # The first row of each group of the file, and the number of rows.
    decoded_bytes: int
    footer: parquet.FileMetaData

    @classmethod
    def of(cls, path: Path, remote: SeekableObject | None = None) -> Self:
        with _reporting_damage(path, "Parquet"), parquet.ParquetFile(remote or path) as file:
            groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
            return cls.with_schema(
                path,
                file.schema_arrow,
                remote=remote,
                footer=file.metadata,
                groups=range(len(groups)),
                starts=np.cumsum([0, *(group.num_rows for group in groups)]).tolist(),
                decoded_bytes=sum(group.total_byte_size for group in groups),
            )

    @property
    def kind(self) -> str:
        return "Parquet"

    @property
    def rows(self) -> int:
        return self.starts[self.groups.stop] - self._first_row

    @property
    def _first_row(self) -> int:
        return self.starts[self.groups.start]

    def parts(self) -> Sequence[Self]:
        share_in_part = min(PART_ROWS / max(1, self.rows), PART_BYTES / max(1, self.decoded_bytes))
        groups_in_part = max(1, int(len(self.groups) * share_in_part))
        firsts = range(0, len(self.groups), groups_in_part)
        return [replace(self, groups=self.groups[first : first + groups_in_part]) for first in firsts]

    def _record_batches(self, columns: list[int], most_rows: int) -> Iterator[pa.RecordBatch]:
        if not self.rows:
            return
        names = [self.header[column] for column in columns]
        buffer_size = int(np.clip(_BUFFERS_BYTES // max(1, len(columns)), *_BUFFER_BYTES_RANGE))
        with parquet.ParquetFile(
            self.remote or self.path,
            metadata=self.footer,
            buffer_size=buffer_size,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            yield from file.iter_batches(most_rows, self.groups, names, use_threads=False)


@dataclass(frozen=True)
class ArrowTable(ColumnarTable):
    @classmethod
    def of(cls, path: Path) -> Self:
        with _reporting_damage(path, "Arrow"), _arrow_reader(path, []) as reader:
            return cls.with_schema(path, reader.schema)

    @property
    def kind(self) -> str:
        return "Arrow"

    def parts(self) -> Sequence[Self]:
        return [self]

    def _record_batches(self, columns: list[int], most_rows: int) -> Iterator[pa.RecordBatch]:
        with _arrow_reader(self.path, columns) as reader:
            is_stream = isinstance(reader, pa.RecordBatchReader)
            for saved in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                saved.validate(full=True)  # Arrow trusts the offsets in a file, and would read past its end.
                for first in range(0, len(saved), most_rows):
                    yield saved.slice(first, most_rows)


@contextmanager
def _arrow_reader(path: Path, columns: list[int]) -> Iterator[pa.RecordBatchStreamReader | pa.RecordBatchFileReader]:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=columns)
    with pa.OSFile(str(path)) as file:
        if magic(path).startswith(ARROW_FILE):
            yield pa.ipc.open_file(file, options=options)
            return
        # A stream that is cut between two batches would otherwise pass for a shorter one.
        last_bytes = file.read_at(len(_END_OF_STREAM), max(0, file.size() - len(_END_OF_STREAM)))
        if last_bytes != _END_OF_STREAM:
            raise ValueError("the mark of its end is missing")
        file.seek(0)
        yield pa.ipc.open_stream(file, options=options)


def open_columnar(path: Path) -> ColumnarTable | None:
    """None if the file is neither Parquet nor Arrow."""
    if not is_columnar(path):
        return None
    return ParquetTable.of(path) if magic(path).startswith(PARQUET) else ArrowTable.of(path)


def is_columnar(path: Path) -> bool:
    return magic(path).startswith((PARQUET, ARROW_FILE, ARROW_STREAM))


def _reporting_damage(path: Path, kind: str) -> AbstractContextManager[None]:
    errors = (pa.ArrowException, OSError, KeyError, ValueError)
    remedy = "If it was cut short, copy it again. Otherwise write it again, with plain types."
    return reporting_damage(errors, f"{path} cannot be read as {kind}", remedy)


def _class_names(schema: pa.Schema) -> dict[int, pa.Array]:
    """Hugging Face's ``ClassLabel`` is saved as a number, which may stand for another name in another file."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: pa.array(features[field.name]["names"], pa.string())
            for column, field in enumerate(schema)
            if pa.types.is_integer(field.type) and features.get(field.name, {}).get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, AttributeError, ValueError):  # Other programs write other metadata, or none.
        return {}


def _holds_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _element_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _element_type(kind.storage_type)
    if pa.types.is_struct(kind):  # Spark's vector.
        return _element_type(kind.field("values").type)
    return _element_type(kind.value_type) if pa.types.is_nested(kind) else kind


def _is_nameless_index(name: str) -> bool:
    """As pandas and Dask call it."""
    return name.startswith(("__index_level", "__null_dask_index"))


def _is_opaque(kind: pa.DataType) -> bool:
    """Whether its values have no form as text, or may have none, as the bytes of a picture."""
    if pa.types.is_dictionary(kind):
        return _is_opaque(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.extension_name != "arrow.uuid" and _is_opaque(kind.storage_type)
    if holds_bytes(kind) or pa.types.is_nested(kind):
        return True
    return not _can_cast_to_text(kind)


def _can_cast_to_text(kind: pa.DataType) -> bool:
    try:
        pa.nulls(1, kind).cast(pa.string())
    except pa.ArrowException:
        return False
    return True
