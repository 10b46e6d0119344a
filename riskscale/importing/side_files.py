"""Read side files: labels, a table of ``id, subject``, a list of mated pairs, or a table of attributes.

A side file supplies what the source lacks. It is small, and is read whole into memory, as text. Its columns are
found by their names or, if it has no header, by ``headless``.
"""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.importing import headless
from riskscale.importing.labels import label_attributes, label_variables, read_labels
from riskscale.importing.rows import Column
from riskscale.importing.side_tables import (
    ID_NAMES,
    SUBJECT_NAMES,
    data_columns,
    holds_flags,
    name_of,
    named,
    side_table,
    unnamed_columns,
    whole_columns,
    whole_flags,
)
from riskscale.importing.tables import TableFile
from riskscale.importing.text import TextFile, not_text
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

__all__ = [
    "columns_beside_subjects",
    "label_attributes",
    "label_variables",
    "look_up",
    "read_attributes",
    "read_labels",
    "read_mates",
    "read_subjects",
    "refuse_unlabelled",
    "side_table",
    "subject_variables",
    "whole_columns",
]

log = logging.getLogger("riskscale")


def _two_columns(
    table: TableFile, first: Collection[str], second: Collection[str], ignored: Collection[int] = ()
) -> list[int]:
    """Choose two columns by their names if those are familiar, and otherwise by their order."""
    named_first = [column for column in named(table, first) if column not in ignored]
    named_second = named(table, second)
    others = [column for column in data_columns(table) if column not in {*named_first, *named_second, *ignored}]
    if named_first or named_second:
        return (named_first or others[:1]) + (named_second or others)
    return others


def read_subjects(path: str, options: FileOptions, *, wanted: pa.Array | None = None) -> tuple[pa.Array, pa.Array]:
    """Sample ids and their subjects: two columns or, in an ``.srt`` file, a line of samples for each subject.

    A missing subject is ``UNLABELLED``. ``wanted`` are the source's ids, which help to tell the columns apart.
    """
    if path.lower().endswith(".srt"):
        return _read_srt(path, options.encoding)
    table = side_table(path, options)
    unnamed = {} if table.header else unnamed_columns([table])
    if len(unnamed) > 1:
        columns = list(headless.of_subjects(path, unnamed, wanted))
        headless.tell(path, dict(zip(columns, ["the ids", "their subjects"], strict=True)))
    else:
        columns = _id_and_subject_columns(table)
    if len(columns) != 2:
        raise InputError(f"{path} must have two columns, or ones called 'id' and 'subject'.")
    samples, subjects = whole_columns(table, columns, optional=1)
    return samples, ids.as_subjects(subjects, path)


def _id_and_subject_columns(table: TableFile) -> list[int]:
    """A name such as 'enrolled' may head ids. Beside two other columns, it says what is enrolled."""
    flag_columns = named(table, names.NAMES["enrolled"]) if len(data_columns(table)) > 2 else []
    return _two_columns(table, ID_NAMES, SUBJECT_NAMES, ignored=flag_columns)


def columns_beside_subjects(path: str, options: FileOptions) -> dict[str, int]:
    """The position of each named column in a table of subjects, other than the ids and the subjects."""
    if path.lower().endswith(".srt"):
        return {}
    table = side_table(path, options)
    if not table.header:
        return {}
    taken = {*_id_and_subject_columns(table), *table.lists, *table.opaque}
    others = [column for column in data_columns(table) if table.header[column] and column not in taken]
    return {table.header[column]: column for column in others}


def subject_variables(path: str, options: FileOptions, samples: pa.Array, held: Collection[str]) -> dict[str, Column]:
    """The further columns of a table of subjects, for each of ``samples``, less those that the source has ``held``."""
    further = columns_beside_subjects(path, options)
    if not further:
        return {}
    table = side_table(path, options)
    keys, subjects = read_subjects(path, options)
    look_up(samples, keys, subjects, path)  # Raises if a sample is absent.
    plain_held = set(map(names.plain, held))
    variables: dict[str, Column] = {}
    for heading, column in further.items():
        is_flags = names.plain(heading) in names.NAMES["enrolled"]
        name = "enrolled" if is_flags else names.attribute(heading)
        if names.plain(name) in plain_held:
            log.warning("Left out the column %r of %s: the source has its own.", heading, path)
        elif is_flags:
            variables[name] = np.asarray(look_up(samples, keys, pa.array(whole_flags(table, column)), path))
        else:
            [values] = whole_columns(table, [column], optional=1)
            try:
                variables[name] = look_up(samples, keys, values, path)
            except InputError as error:  # An id has two values.
                if names.plain(name) == "split":  # An audit without it would enrol other samples.
                    raise
                log.warning("Left out the column %r: %s", heading, error)
    return variables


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


def refuse_unlabelled(subjects: pa.Array, path: object) -> None:
    """Embeddings may lack a subject, but a score cannot be called mated or not without one."""
    is_unlabelled = np.asarray(pc.equal(subjects, ids.UNLABELLED))
    if is_unlabelled.any():
        raise InputError(
            f"{path} has no id, or NULL, for {is_unlabelled.sum():,} of the probes or templates. "
            "With scores, each needs one. Fill them in."
        )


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


def read_mates(
    path: str, options: FileOptions, *, probes: pa.Array | None = None, templates: pa.Array | None = None
) -> tuple[pa.Array, pa.Array]:
    """The probe and the template of each mated pair. If there is a true-or-false column, only true rows count.

    ``probes`` and ``templates`` are the ids that have scores, which help to tell the columns apart.
    """
    table = side_table(path, options)
    if table.header or len(table.used) < 2:
        id_columns = _two_columns(table, names.NAMES["probe"], names.NAMES["gallery"])
        flag_columns = [column for column in named(table, names.NAMES["mated"]) if column not in id_columns]
    else:
        id_columns, flag_columns = _unnamed_mates(path, table, probes, templates)
    if len(id_columns) != 2:
        raise InputError(f"{path} must have two columns: a probe, and a template that is its mate.")
    mated_probes, mated_templates = whole_columns(table, id_columns)
    if not flag_columns:
        return mated_probes, mated_templates
    is_mated = whole_flags(table, flag_columns[0])
    return mated_probes.filter(is_mated), mated_templates.filter(is_mated)


def _unnamed_mates(
    path: str, table: TableFile, probes: pa.Array | None, templates: pa.Array | None
) -> tuple[list[int], list[int]]:
    """The columns of probes and templates, and any third, which can only say whether the pair is mated."""
    columns = unnamed_columns([table])
    if len(columns) > 3:
        raise InputError(f"{path} has {len(columns)} columns. Add a header that calls two 'probe' and 'template'.")
    flag_columns = [column for column in columns if holds_flags(table, column)] if len(columns) == 3 else []
    if len(flag_columns) == 1:
        del columns[flag_columns[0]]
    id_columns = list(headless.of_mates(path, columns, probes, templates))
    flag_columns = [column for column in {*columns, *flag_columns} if column not in id_columns]
    meanings = ["the probes", "the templates", "whether they are mates"]
    headless.tell(path, dict(zip([*id_columns, *flag_columns], meanings, strict=False)))
    return id_columns, flag_columns


def read_attributes(
    path: str, options: FileOptions, samples: pa.Array | None, subjects: pa.Array | None
) -> dict[str, pa.Array]:
    """Each sample's attributes, from a table keyed by sample id or by subject, whichever matches more samples."""
    table = side_table(path, options)
    read = _named_keys_and_attributes if table.header else _unnamed_keys_and_attributes
    wanted, keys, attributes = read(path, table, samples, subjects)
    if not attributes:
        raise InputError(f"{path} has no column besides the ids. Add the attributes, under a header.")
    is_known = pc.not_equal(wanted, ids.UNLABELLED)  # A sample with no subject has none of a subject's attributes.
    known = wanted.filter(is_known)
    return {
        names.attribute(name): ids.with_nulls(look_up(known, keys, values, path), np.asarray(is_known)).fill_null("")
        for name, values in attributes.items()
    }


class _Keyed(NamedTuple):
    wanted: pa.Array  # The source's ids or subjects, whichever the keys are.
    keys: pa.Array
    attributes: dict[str, pa.Array]


def _named_keys_and_attributes(
    path: str, table: TableFile, samples: pa.Array | None, subjects: pa.Array | None
) -> _Keyed:
    subject_columns = named(table, SUBJECT_NAMES)
    wanted_by_key: dict[int, pa.Array] = {}
    if samples:
        wanted_by_key |= dict.fromkeys(named(table, ID_NAMES), samples)
    if subjects:
        wanted_by_key |= dict.fromkeys(subject_columns, subjects)
    if not wanted_by_key:
        raise InputError(f"{path} needs a header, with a column called 'subject' or 'sample_id', as the source has.")

    def count_matches(column: int) -> int:
        [keys] = whole_columns(table, [column], optional=1)
        return headless.matches(keys, wanted_by_key[column])

    key_column = max(wanted_by_key, key=count_matches)
    id_columns = [key_column, *subject_columns[:1]]
    others = [column for column in data_columns(table) if column not in id_columns and table.header[column]]
    keys, *attributes = whole_columns(table, [key_column, *others], optional=len(others))
    by_name = {table.header[column]: values for column, values in zip(others, attributes, strict=True)}
    return _Keyed(wanted_by_key[key_column], keys, by_name)


def _unnamed_keys_and_attributes(
    path: str, table: TableFile, samples: pa.Array | None, subjects: pa.Array | None
) -> _Keyed:
    columns = unnamed_columns([table])
    wanted = {kind: values for kind, values in (("samples' ids", samples), ("subjects", subjects)) if values}
    key_column, kind = headless.of_attributes(path, columns, wanted)
    keys = columns.pop(key_column)
    if headless.begins_with_headings(keys, columns, wanted[kind]):
        return _Keyed(wanted[kind], keys[1:], {values[0].as_py(): values[1:] for values in columns.values()})
    meanings = {column: f"the attribute {name_of(column)!r}" for column in columns}
    headless.tell(path, {key_column: f"the {kind}"} | meanings)
    return _Keyed(wanted[kind], keys, {name_of(column): values for column, values in columns.items()})
