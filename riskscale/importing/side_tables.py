"""Open a side file as a table, and read its columns whole, as text."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.importing import headless
from riskscale.importing.layout import open_table
from riskscale.importing.tables import NEITHER, TableFile
from riskscale.inputs import names
from riskscale.options.data import FileOptions

ID_NAMES = frozenset(name for role in ("sample_id", "probe", "gallery") for name in names.NAMES[role])
SUBJECT_NAMES = frozenset(name for role in names.NAMES if role.endswith("subject") for name in names.NAMES[role])


def side_table(path: str, options: FileOptions) -> TableFile:
    return open_table(Path(path), FileOptions(encoding=options.encoding), numbers=False)


def whole_columns(table: TableFile, columns: list[int], *, optional: int = 0) -> list[pa.Array]:
    """Read columns into memory, as text. Only the last ``optional`` of them may have empty cells."""
    required = columns[: len(columns) - optional]
    parts: list[list[pa.Array]] = [[pa.array([], pa.large_string())] for _ in columns]
    for batch in table.batches(columns, []):
        for column, column_parts in zip(columns, parts, strict=True):
            values = batch.ids(column) if column in required else batch.text[column]
            column_parts.append(values.dictionary_decode().cast(pa.large_string()))
    return [pa.concat_arrays(column_parts) for column_parts in parts]


def whole_flags(table: TableFile, column: int) -> np.ndarray:
    flags = [batch.flags(column) for batch in table.batches([column], [])]
    return np.concatenate([np.empty(0, bool), *flags])


def holds_flags(table: TableFile, column: int) -> bool:
    """Whether a column begins with nothing but words for true and false."""
    batch = table.first_batch([column], [])
    return batch is not None and bool((batch.meanings(column) != NEITHER).all())


def named(table: TableFile, wanted: Collection[str]) -> list[int]:
    """The columns that have one of these names."""
    return [column for column, name in enumerate(table.header) if names.plain(name) in wanted]


def unnamed_columns(tables: Sequence[TableFile]) -> headless.Columns:
    """All the columns that hold anything, in the parts of a table that has no header."""
    positions = list(range(len(tables[0].numeric)))
    parts = [whole_columns(table, positions, optional=len(positions)) for table in tables]
    columns = {column: pa.concat_arrays([part[column] for part in parts]) for column in positions}
    return {column: values for column, values in columns.items() if pc.any(pc.not_equal(values, "")).as_py()}


def name_of(column: int) -> str:
    return f"column_{column + 1}"


def data_columns(table: TableFile) -> list[int]:
    """The columns that hold data, leaving out the row numbers that pandas and R add."""
    row_numbers = {
        column for column, name in enumerate(table.header) if names.is_unnamed(name) and table.numeric[column]
    }
    return [column for column in table.used if column not in row_numbers]
