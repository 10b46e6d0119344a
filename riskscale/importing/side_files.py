"""Read side files: labels, a table of ``id, subject``, a list of mated pairs, or a table of attributes.

A side file supplies what the source lacks. It is small, and is read whole into memory, as text.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import containers
from riskscale.importing.layout import open_table
from riskscale.importing.rows import Column
from riskscale.importing.tables import TableFile, magic
from riskscale.importing.text import SPACES, TextFile, TextTable, not_text
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

_ID_NAMES = frozenset(name for role in ("sample_id", "probe", "gallery") for name in names.NAMES[role])
_SUBJECT_NAMES = frozenset(name for role in names.NAMES if role.endswith("subject") for name in names.NAMES[role])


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


def _whole_flags(table: TableFile, column: int) -> np.ndarray:
    flags = [batch.flags(column) for batch in table.batches([column], [])]
    return np.concatenate([np.empty(0, bool), *flags])


def _named(table: TableFile, wanted: Collection[str]) -> list[int]:
    """The columns that have one of these names."""
    return [column for column, name in enumerate(table.header) if names.plain(name) in wanted]


def read_labels(path: str, options: FileOptions) -> pa.Array:
    """One id a row: an ``.npy``, a file of lines, or the subject column of a table."""
    if magic(Path(path)).startswith(containers.NPY):
        with containers.open_container(Path(path)) as arrays:
            return ids.as_text(arrays[Path(path).stem].vector(), path)
    table = side_table(path, options)
    if isinstance(table, TextTable) and not table.header and table.delimiter == SPACES:
        _refuse_unnamed_columns(table)
        table = open_table(Path(path), FileOptions(encoding=options.encoding, delimiter="\t"), numbers=False)
    columns = _label_columns(table)
    if len(columns) == 1:
        [labels] = whole_columns(table, columns)
        if len(labels):
            return labels
    raise InputError(f"{path} must have one id a line, or a header with one column called 'subject'.")


def _label_columns(table: TableFile) -> list[int]:
    return _named(table, {"subject"}) or _named(table, _SUBJECT_NAMES) or _columns(table)


def _refuse_unnamed_columns(table: TableFile) -> None:
    """'Ann Lee' and 'person 7' are ids, but 'ann 2' or '17.jpg 4' may be two columns."""
    try:
        columns = [pc.unique(column) for column in whole_columns(table, table.used)]
    except InputError:  # The lines differ in their number of words, as names do.
        return
    varying = [column for column in columns if len(column) > 1]
    if len(varying) > 1 and any(pc.all(pc.match_substring_regex(column, r"\d")).as_py() for column in varying):
        raise InputError(
            f"{table.path} seems to have {len(columns)} columns. Add a header that calls one of them 'subject' or, "
            "if each line is one id, replace its spaces."
        )


def label_attributes(path: str | None, options: FileOptions) -> dict[str, pa.Array]:
    """The further columns of a file of labels. There are none if ``path`` is the name of an array."""
    if not path or not Path(path).is_file() or magic(Path(path)).startswith(containers.NPY):
        return {}
    table = side_table(path, options)
    taken = {*_label_columns(table), *table.lists}
    others = [column for column in _columns(table) if table.header and table.header[column] and column not in taken]
    if not others:
        return {}
    attributes = whole_columns(table, others, optional=len(others))
    return {table.header[column]: values for column, values in zip(others, attributes, strict=True)}


def label_variables(path: str | None, options: FileOptions, samples: pa.Array | None) -> dict[str, Column]:
    """The same, for embeddings, where a column may say what is enrolled, or show that the rows are in another order."""
    variables: dict[str, Column] = {}
    for name, values in label_attributes(path, options).items():
        if samples and names.plain(name) in _ID_NAMES and _is_reordered(values, samples):
            raise ImportOptionError(
                f"{path} has the samples in another order. Pass it as --subjects, which matches ids."
            )
        if path and names.plain(name) in names.NAMES["enrolled"]:
            table = side_table(path, options)
            variables["enrolled"] = _whole_flags(table, table.header.index(name))
        else:
            variables[names.attribute(name)] = values
    return variables


def _is_reordered(values: pa.Array, original: pa.Array) -> bool:
    return values != original and values.sort() == original.sort()


def _columns(table: TableFile) -> list[int]:
    """The columns that hold data, leaving out the row numbers that pandas and R add."""
    row_numbers = {
        column for column, name in enumerate(table.header) if names.is_unnamed(name) and table.numeric[column]
    }
    return [column for column in table.used if column not in row_numbers]


def _two_columns(table: TableFile, first: Collection[str], second: Collection[str]) -> list[int]:
    """Choose two columns by their names if those are familiar, and otherwise by their order."""
    named_first = _named(table, first)
    named_second = _named(table, second)
    others = [column for column in _columns(table) if column not in named_first + named_second]
    if named_first or named_second:
        return (named_first or others[:1]) + (named_second or others)
    return others


def read_subjects(path: str, options: FileOptions) -> tuple[pa.Array, pa.Array]:
    """Sample ids and their subjects: two columns or, in an ``.srt`` file, a line of samples for each subject."""
    if path.lower().endswith(".srt"):
        return _read_srt(path, options.encoding)
    table = side_table(path, options)
    columns = _two_columns(table, _ID_NAMES, _SUBJECT_NAMES)
    if len(columns) != 2:
        raise InputError(f"{path} must have two columns, or ones called 'id' and 'subject'.")
    samples, subjects = whole_columns(table, columns)
    return samples, subjects


def _read_srt(path: str, encoding: str) -> tuple[pa.Array, pa.Array]:
    """Each subject is named after the first sample on its line."""
    content = b"".join(block for _, block in TextFile.of(Path(path), encoding).blocks())
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_text(path, encoding) from None
    lines = [line.split() for line in text.splitlines()]
    samples = [sample for line in lines for sample in line]
    subjects = [line[0] for line in lines for _ in line]
    return pa.array(samples, pa.large_string()), pa.array(subjects, pa.large_string())


def look_up(wanted: pa.Array, keys: pa.Array, values: pa.Array, path: str) -> pa.Array:
    """The value for each wanted key. An absent key, or one with two values, is an error in the file at ``path``."""
    key_of_row, distinct_keys = ids.number(keys)
    value_of_row, _ = ids.number(values)
    _, first_row_of_key = np.unique(key_of_row, return_index=True)
    first_value_of_key = value_of_row[first_row_of_key]
    clashes = np.flatnonzero(value_of_row != first_value_of_key[key_of_row])
    if len(clashes):
        raise InputError(f"{path} lists {keys[clashes[0]].as_py()!r} twice, with different values. Keep one.")
    wanted_keys = ids.find(wanted, distinct_keys)
    absent = np.flatnonzero(wanted_keys == ids.ABSENT)
    if len(absent):
        raise InputError(f"{path} lacks {len(absent):,} ids, such as {wanted[absent[0]].as_py()!r}. Add them.")
    return values.take(first_row_of_key[wanted_keys])


def read_mates(path: str, options: FileOptions) -> tuple[pa.Array, pa.Array]:
    """The probe and the template of each mated pair. If there is a true-or-false column, only true rows count."""
    table = side_table(path, options)
    id_columns = _two_columns(table, names.NAMES["probe"], names.NAMES["gallery"])
    if len(id_columns) != 2:
        raise InputError(f"{path} must have two columns: a probe, and a template that is its mate.")
    probes, templates = whole_columns(table, id_columns)
    flag_columns = [column for column in _named(table, names.NAMES["mated"]) if column not in id_columns]
    if not flag_columns:
        return probes, templates
    is_mated = _whole_flags(table, flag_columns[0])
    return probes.filter(is_mated), templates.filter(is_mated)


def read_attributes(
    path: str, options: FileOptions, samples: pa.Array | None, subjects: pa.Array | None
) -> dict[str, pa.Array]:
    """Each sample's attributes, from a table keyed by sample id or by subject, whichever matches more samples."""
    table = side_table(path, options)
    subject_columns = _named(table, _SUBJECT_NAMES)
    wanted_by_key: dict[int, pa.Array] = {}
    if samples:
        wanted_by_key |= dict.fromkeys(_named(table, _ID_NAMES), samples)
    if subjects:
        wanted_by_key |= dict.fromkeys(subject_columns, subjects)
    if not wanted_by_key:
        raise InputError(f"{path} needs a header, with a column called 'subject' or 'sample_id', as the source has.")

    def count_matches(column: int) -> int:
        [keys] = whole_columns(table, [column], optional=1)
        return pc.sum(pc.is_in(wanted_by_key[column], keys)).as_py()

    key_column = max(wanted_by_key, key=count_matches)
    id_columns = [key_column, *subject_columns[:1]]
    others = [column for column in _columns(table) if column not in id_columns and table.header[column]]
    if not others:
        raise InputError(f"{path} has no column besides the ids. Add the attributes, under a header.")
    keys, *attributes = whole_columns(table, [key_column, *others], optional=len(others))
    return {
        names.attribute(table.header[column]): look_up(wanted_by_key[key_column], keys, values, path)
        for column, values in zip(others, attributes, strict=True)
    }
