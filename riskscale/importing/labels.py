"""Read labels: a subject for each row of the source, in its order, and any further columns.

They may be in one file, or in the parts of a folder or a pattern.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import containers, headless
from riskscale.importing.blank_labels import with_blank_lines
from riskscale.importing.layout import open_table
from riskscale.importing.parts import files_of
from riskscale.importing.rows import Column
from riskscale.importing.side_tables import (
    ID_NAMES,
    SUBJECT_NAMES,
    data_columns,
    name_of,
    named,
    side_table,
    unnamed_columns,
    whole_columns,
    whole_flags,
)
from riskscale.importing.tables import TableFile
from riskscale.importing.text import SPACES, TextTable
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

_ALSO_LABELS = {"test", "search", "model", "reference"}  # These head a column of ids less often than they are in one.


def read_labels(
    path: str, options: FileOptions, *, rows: Collection[int] = (), listed: pa.Array | None = None
) -> pa.Array:
    """One id a row, from arrays, files of lines, or the subject column of tables. A missing one is ``UNLABELLED``.

    ``rows`` are the numbers of labels that would fit the source. Without them, a blank line cannot count as a row.
    ``listed`` are some ids that the labels must include.
    """
    parts = files_of(Path(path))
    if all(map(containers.is_container, parts)):
        return pa.concat_arrays([_labels_in_array(part) for part in parts])
    tables = _label_tables(parts, options)
    if tables[0].header:
        labels = pa.concat_arrays([_named_labels(table) for table in tables])
        is_one_column = len(data_columns(tables[0])) == 1
    else:
        columns = unnamed_columns(tables)
        is_one_column = len(columns) == 1
        label_column, id_column = _label_and_id_columns(path, columns, listed)
        labels = columns[label_column]
        if not is_one_column:
            of_ids = {} if id_column is None else {id_column: "the samples' ids"}
            headless.tell(path, {label_column: "the labels"} | of_ids)
    labels = ids.as_subjects(labels, path)
    text_tables = [table for table in tables if isinstance(table, TextTable)]
    if is_one_column and len(text_tables) == len(tables) and listed is None:
        labels = with_blank_lines(labels, text_tables, rows, path)
    if is_one_column and len(tables) == len(text_tables) == 1 and tables[0].header:
        [column] = data_columns(tables[0])
        heading = pa.array([tables[0].header[column]], labels.type)
        if _is_first_label(heading, labels, rows, listed):
            labels = pa.concat_arrays([heading, labels])
    if not len(labels):
        raise _not_labels(path)
    return labels


def _is_first_label(heading: pa.Array, labels: pa.Array, rows: Collection[int], listed: pa.Array | None) -> bool:
    """Whether what was taken for a header, such as 'test' or 'person', is shown by the source to be a label."""
    if listed is not None:
        return bool(headless.matches(listed, heading))
    if len(labels) in rows or len(labels) + 1 not in rows:
        return False
    is_usual_heading = names.plain(heading[0].as_py()) in {*SUBJECT_NAMES, *ID_NAMES} - _ALSO_LABELS
    return not is_usual_heading or bool(headless.matches(labels, heading))


def _not_labels(path: object) -> InputError:
    return InputError(f"{path} must have one id a line, or a header with one column called 'subject'.")


def _labels_in_array(path: Path) -> pa.Array:
    with containers.open_container(path) as arrays:
        vectors = [name for name, array in arrays.items() if array.is_vector]
        chosen = [name for name in vectors if names.plain(name) in SUBJECT_NAMES] or vectors
        if len(chosen) != 1:
            held = ", ".join(f"{name!r} {array.shape}" for name, array in list(arrays.items())[:12])
            raise InputError(f"{path} holds {held}, and must hold one value for each row, alone or as 'subject'.")
        return ids.as_subjects(arrays[chosen[0]].vector(), str(path))


def _label_tables(parts: list[Path], options: FileOptions) -> list[TableFile]:
    """The parts of a table of labels. They must have the same columns."""
    first = side_table(str(parts[0]), options)
    is_spaced = isinstance(first, TextTable) and not first.header and first.delimiter == SPACES
    if is_spaced and not _words_are_columns(first, options):
        tables = [_as_lines(part, options) for part in parts]
    else:
        tables = [first, *(side_table(str(part), options) for part in parts[1:])]
    first = tables[0]
    for table in tables[1:]:
        if sorted(table.header) != sorted(first.header) or len(table.numeric) != len(first.numeric):
            raise InputError(f"{table.path} and {first.path} have different columns. Give every file the same.")
    return tables


def _as_lines(path: Path, options: FileOptions) -> TableFile:
    return open_table(path, FileOptions(encoding=options.encoding, delimiter="\t"), numbers=False)


def _words_are_columns(table: TableFile, options: FileOptions) -> bool:
    """'Ann Lee' and 'person 7' are ids, but 'ann 2' or '17.jpg 4' may be two columns."""
    try:
        columns = [pc.unique(column) for column in whole_columns(table, table.used)]
    except InputError as error:  # The lines differ in their number of words, as names do.
        [lines] = whole_columns(_as_lines(table.path, options), [0], optional=1)
        if pc.any(pc.match_substring_regex(lines, rf"{headless.FILE_SUFFIX} +\S")).as_py():
            raise error.adding("If a name has spaces or a label is missing, separate the columns by commas.") from None
        return False
    varying = [column for column in columns if len(column) > 1]
    return len(varying) > 1 and any(map(headless.look_like_ids, varying))


def _label_columns(table: TableFile) -> list[int]:
    return named(table, {"subject"}) or named(table, SUBJECT_NAMES) or data_columns(table)


def _named_labels(table: TableFile) -> pa.Array:
    columns = _label_columns(table)
    if len(columns) != 1:
        raise _not_labels(table.path)
    [labels] = whole_columns(table, columns, optional=1)
    return labels


def _label_and_id_columns(path: str, columns: headless.Columns, listed: pa.Array | None) -> tuple[int, int | None]:
    if not columns:
        raise _not_labels(path)
    return headless.of_labels(path, columns, listed) if len(columns) > 1 else (next(iter(columns)), None)


def _tables_beside_labels(path: str | None, options: FileOptions) -> list[TableFile]:
    """The tables of labels. There are none if the labels are arrays, or ``path`` is the name of one."""
    if not path or not (Path(path).exists() or "*" in path):
        return []
    parts = files_of(Path(path))
    return [] if all(map(containers.is_container, parts)) else _label_tables(parts, options)


def label_attributes(path: str | None, options: FileOptions, *, listed: pa.Array | None = None) -> dict[str, pa.Array]:
    """The further columns of a file of labels. Without a header, they are called 'id', or by their positions."""
    tables = _tables_beside_labels(path, options)
    if not path or not tables or len(tables[0].numeric) == 1:
        return {}
    if tables[0].header:
        parts = [_named_attributes(table) for table in tables]
        return {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}
    columns = unnamed_columns(tables)
    label_column, id_column = _label_and_id_columns(path, columns, listed)
    del columns[label_column]
    return {"id" if column == id_column else name_of(column): values for column, values in columns.items()}


def _named_attributes(table: TableFile) -> dict[str, pa.Array]:
    taken = {*_label_columns(table), *table.lists, *table.opaque}
    others = [column for column in data_columns(table) if table.header[column] and column not in taken]
    attributes = whole_columns(table, others, optional=len(others)) if others else []
    return {table.header[column]: values for column, values in zip(others, attributes, strict=True)}


def label_variables(path: str | None, options: FileOptions, samples: pa.Array | None) -> dict[str, Column]:
    """The same, for embeddings, where a column may say what is enrolled, or show that the rows are in another order."""
    variables: dict[str, Column] = {}
    for name, values in label_attributes(path, options).items():
        if samples and names.plain(name) in ID_NAMES and _is_reordered(values, samples):
            raise ImportOptionError(
                f"{path} has the samples in another order. Pass it as --subjects, which matches ids."
            )
        if names.plain(name) in names.NAMES["enrolled"]:
            tables = _tables_beside_labels(path, options)
            variables["enrolled"] = np.concatenate([whole_flags(table, table.header.index(name)) for table in tables])
        else:
            variables[names.attribute(name)] = values
    return variables


def _is_reordered(values: pa.Array, original: pa.Array) -> bool:
    return values != original and values.sort() == original.sort()
