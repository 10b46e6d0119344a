"""Read embeddings from CSV, Parquet or JSON lines, a row for each sample::

    subject,age,emb_0,emb_1,emb_2
    alice,31,0.12,-0.80,0.33

The features are a column of vectors, or a numbered series of columns, or else all the numeric columns. Other columns,
such as ``age`` here, become attributes. Where two readings are plausible, the user must choose.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError, NoSubjectsInFileError
from riskscale.importing import side_files
from riskscale.importing.layout import is_vector, open_table
from riskscale.importing.rows import Column, Rows
from riskscale.importing.tables import Batch, TableFile
from riskscale.importing.vectors import parse_vectors
from riskscale.inputs import names
from riskscale.options.data import SAMPLE_ROLES, FileOptions

log = logging.getLogger("riskscale")
_SHORT = 5  # A series or a vector this short, such as a box or five landmarks, is not a rival to a longer one.
_FIRST_CELLS = 8  # So many distinct cells of a text column are examined for a vector.
_FEW_ROWS = 10  # With fewer rows, a column of whole numbers is no sign of anything.
_STEMS = set(names.NAMES["features"]) - {"x"}  # A series x1, x2 is more likely a box.
_Group: TypeAlias = tuple[int, ...]  # The columns of a numbered series, or one column of vectors.
_CHOOSE = "Name the features, as in --columns 'features=emb_*'"


@dataclass(frozen=True)
class _Columns:
    """What each column of the table is read as."""

    roles: dict[str, int]  # Those of ``SAMPLE_ROLES`` that the table has.
    attributes: dict[str, int]
    features: list[int]
    printed: list[int]  # Those of the features whose cells are vectors, written as text.

    def batches(self, table: TableFile) -> Iterator[Batch]:
        text = [*self.roles.values(), *self.attributes.values(), *self.printed]
        numbers = [column for column in self.features if column not in self.printed]
        return table.batches(text, numbers)

    def variables_in(self, batch: Batch) -> dict[str, pa.Array]:
        variables = {name: batch.text[column].dictionary_decode() for name, column in self.attributes.items()}
        for role, column in self.roles.items():
            words = batch.ids(column)  # This refuses an empty cell, in a column of flags too.
            variables[role] = pa.array(batch.flags(column)) if role == "enrolled" else words.dictionary_decode()
        return variables

    def features_in(self, batch: Batch) -> np.ndarray:
        values = [
            parse_vectors(batch, column) if column in self.printed else batch.numbers[column]
            for column in self.features
        ]
        return np.column_stack(values)


def read(path: Path, options: FileOptions) -> Rows:
    table = open_table(path, options)
    columns = _choose_columns(table, options)
    parts: dict[str, list[pa.Array]] = {name: [] for name in columns.attributes | columns.roles}

    def slabs() -> Iterator[np.ndarray]:
        for batch in columns.batches(table):
            for name, values in columns.variables_in(batch).items():
                parts[name].append(values)
            yield columns.features_in(batch)

    def variables() -> dict[str, Column]:
        joined = {}
        for name, arrays in parts.items():
            kind = pa.bool_() if name == "enrolled" else pa.large_string()
            joined[name] = pa.chunked_array(arrays).cast(kind).combine_chunks()
        if "subject" in joined:
            names.refuse_totals(joined["subject"][-1].as_py(), path)
        if options.labels:
            joined["subject"] = side_files.read_labels(options.labels, options)
        return joined

    return Rows(main="features", slabs=slabs(), variables=variables, notes=table.notes)


def _choose_columns(table: TableFile, options: FileOptions) -> _Columns:
    """Give each column its use, and say in the table's notes which are features and which are left out."""
    header = table.header or [""] * len(table.numeric)
    roles = _named_roles(table, header, options)
    vector_lengths = _printed_vectors(table)
    key_role = "sample_id" if options.subjects or options.labels else "subject"
    first = table.used[0]
    first_is_index = names.is_unnamed(header[first]) and not table.numeric[first] and first not in vector_lengths
    if key_role not in roles and first_is_index:
        roles[key_role] = first
    if key_role == "subject" and "subject" not in roles and not options.unlabelled:
        raise NoSubjectsInFileError(
            f"{table.path} has no column of subjects. Pass --columns subject=NAME, --labels FILE or --unlabelled."
        )

    without_role = [column for column in table.used if column not in roles.values()]
    data_columns = [column for column in without_role if not (table.header and names.is_unnamed(header[column]))]
    features, rivals = _feature_columns(table, header, data_columns, vector_lengths, options.columns.get("features"))
    not_attributes = {*features, *rivals, *table.lists}
    attributes = {names.attribute(header[column]): column for column in data_columns if column not in not_attributes}
    if "" in attributes:
        raise InputError(f"Column {attributes[''] + 1} of {table.path} is text. Add a header that names the columns.")

    if table.header:
        table.notes.append(f"The features are in {len(features):,} column(s): {_span(header, features)}.")
    if left_out := sorted(set(without_role) - {*features, *attributes.values()}):
        described = [header[column] or f"number {column + 1}" for column in left_out]
        table.notes.append(f"Left out the columns {names.listing(described)}.")
    # A lone column of text can only be meant as vectors, even if its first cells do not look it.
    is_lone_text = len(features) == 1 and not table.numeric[features[0]] and features[0] not in table.lists
    return _Columns(
        roles={role: roles[role] for role in SAMPLE_ROLES if role in roles},
        attributes=attributes,
        features=features,
        printed=[column for column in features if column in vector_lengths or is_lone_text],
    )


def _named_roles(table: TableFile, header: list[str], options: FileOptions) -> dict[str, int]:
    """The columns of subjects, sample ids and enrolment, as far as their names tell."""
    has_x = any(header[column].lower() == "x" and table.numeric[column] for column in table.used)
    if has_x and "subject" not in options.columns:  # Beside a number called x, y is a coordinate and not a label.
        header = ["" if name.lower() == "y" else name for name in header]
    roles = {role: names.find(role, header, options.columns, table.path) for role in SAMPLE_ROLES}
    if options.labels or options.subjects:
        options.refuse("subject", because="a side file gives the subjects")
    return {role: column for role, column in roles.items() if column is not None}


def _span(header: Sequence[str], columns: Sequence[int]) -> str:
    """For example: 'emb_0' to 'emb_127'."""
    ends = sorted({columns[0], columns[-1]})
    return " to ".join(repr(header[column]) for column in ends)


def _printed_vectors(table: TableFile) -> dict[int, int]:
    """The text columns that hold vectors, each with about how many numbers its first vector has."""
    text_columns = [column for column in table.used if not table.numeric[column] and column not in table.lists]
    batch = table.first_batch(text_columns, []) if text_columns else None
    if batch is None:
        return {}
    lengths = {}
    for column in text_columns:
        first_cells = batch.text[column].dictionary[:_FIRST_CELLS].to_pylist()
        if vector := next(filter(is_vector, first_cells), None):
            words_with_digits = re.findall(r"[^\s,;|]*\d[^\s,;|]*", vector)
            lengths[column] = len(words_with_digits)
    return lengths


def _feature_columns(
    table: TableFile, header: Sequence[str], columns: list[int], printed: dict[int, int], pattern: str | None
) -> tuple[list[int], list[int]]:
    """The columns of features, and those of any other long series or vector, which would make poor attributes."""
    numeric = [column for column in columns if table.numeric[column]]
    vectors = [column for column in columns if column in table.lists or column in printed]
    series = _numbered_series(table, header, [column for column in columns if column not in vectors])
    lengths = {group: len(group) for group in series}
    for column in vectors:
        lengths[(column,)] = printed.get(column, _SHORT + 1)  # A list counts as long until it is measured.
    not_numeric = [column for column in columns if not table.numeric[column]]
    named = [column for column in not_numeric if names.plain(header[column]) in names.NAMES["features"]]

    if pattern:
        features = _matching(header, columns, pattern)
    elif len(named) > 1 or (not named and len(table.lists) > 1):
        raise ImportOptionError(f"{table.path} has several columns of lists. Choose with --columns features=NAME.")
    elif named and (named[0] in vectors or not series):
        features = named
    else:
        for column in table.lists:
            batch = table.first_batch([], [column])
            lengths[(column,)] = batch.numbers[column][0].size if batch else 0
        features = _longest(table, header, lengths, numeric) if lengths else numeric
        _refuse_whole_numbers(table, header, [column for column in features if table.numeric[column]])
    if not features:
        raise ImportOptionError(f"{table.path} has no columns of features. {_CHOOSE}.")
    in_long_groups = [column for group, length in lengths.items() if length > _SHORT for column in group]
    return features, in_long_groups


def _numbered_series(table: TableFile, header: Sequence[str], columns: list[int]) -> list[_Group]:
    """Groups of columns whose names differ only in their numbers, and of which some are numeric."""
    by_stem = defaultdict(list)
    for column in columns:
        if re.search(r"\d", header[column]):
            by_stem[re.sub(r"\d+", "0", header[column])].append(column)
    groups = [tuple(group) for group in by_stem.values() if len(group) > 1]
    return [group for group in groups if any(table.numeric[column] for column in group)]


def _matching(header: Sequence[str], columns: list[int], patterns: str) -> list[int]:
    """The columns that match any of the patterns, which are joined by bars."""
    matches = {
        pattern: {column for column in columns if fnmatchcase(header[column].casefold(), pattern.casefold())}
        for pattern in patterns.split("|")
    }
    matching_any = set().union(*matches.values())
    for pattern, matched in matches.items():
        if matching_any and not matched:
            log.warning("%r in --columns features has no effect: it matches no column.", pattern)
    return [column for column in columns if column in matching_any]


def _longest(table: TableFile, header: Sequence[str], lengths: dict[_Group, int], numeric: list[int]) -> list[int]:
    """The longest series or vector, if nothing else in the table could be the features, or a part of them."""
    longest, *shorter = sorted(lengths, key=lambda group: -lengths[group])
    named_as_features = [group for group in lengths if re.sub(r"\d", "", names.plain(header[group[0]])) in _STEMS]
    if named_as_features == [longest]:
        return list(longest)
    harmless_length = min(_SHORT, lengths[longest] / 2)
    rivals = [group for group in shorter if lengths[group] > harmless_length]
    rivals += [group for group in shorter if group in named_as_features and group not in rivals]
    in_no_group = sorted(set(numeric).difference(*lengths))
    if len(in_no_group) >= lengths[longest]:
        rivals.append(tuple(in_no_group))
    if rivals:
        spans = [_span(header, group) for group in (longest, *rivals[:3])]
        raise ImportOptionError(
            f"In {table.path}, the features could be {', or '.join(spans)}, or all of them. {_CHOOSE}; "
            "join patterns with |."
        )
    return list(longest)


def _refuse_whole_numbers(table: TableFile, header: Sequence[str], columns: list[int]) -> None:
    """Among fractions, a column of whole numbers is more likely a row number, a label or an age than a feature."""
    batch = table.first_batch([], columns) if columns else None
    if batch is None or batch.rows < _FEW_ROWS:
        return
    finite = {column: values[np.isfinite(values)] for column, values in batch.numbers.items()}
    whole_columns = [column for column in columns if not (finite[column] % 1).any()]
    if 2 * len(whole_columns) > len(columns):
        return
    for column in whole_columns:
        is_constant_or_binary = len(np.unique(finite[column])) <= 2
        if not is_constant_or_binary:
            name = header[column] or column + 1
            raise ImportOptionError(
                f"Column {name!r} of {table.path} holds whole numbers among fractions, so it may "
                f"not be a feature. {_CHOOSE}, or 'features=*' if it is one."
            )
