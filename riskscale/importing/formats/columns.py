"""Give each column of a table of embeddings its use::

    subject,age,emb_0,emb_1,emb_2
    alice,31,0.12,-0.80,0.33

The features are a column of vectors, or a numbered series of columns, or else all the numeric columns. Other columns,
such as ``age`` here, become attributes. Where two readings are plausible, the user must choose.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias

import numpy as np

from riskscale.errors import ImportOptionError, InputError, NoSubjectsInFileError
from riskscale.importing.layout import is_vector
from riskscale.importing.rows import Wanted
from riskscale.importing.tables import TableFile
from riskscale.importing.vectors import Notation, notation_of_bytes, notation_of_codes
from riskscale.inputs import names
from riskscale.options.data import SAMPLE_ROLES, FileOptions

log = logging.getLogger("riskscale")
_SHORT = 5  # A series or a vector this short, such as a box or five landmarks, is not a rival to a longer one.
_FIRST_CELLS = 8  # So many distinct cells of a text column are examined for a vector.
_FEW_ROWS = 10  # With fewer rows, a column of whole numbers is no sign of anything.
_STEMS = set(names.NAMES["features"]) - {"x"}  # A series x1, x2 is more likely a box.
_NAMES_OF_CODES = {"hash", "phash", "dhash", "ahash", "whash", "code", "codes", "iriscode", "bits"}
_Group: TypeAlias = tuple[int, ...]  # The columns of a numbered series, or one column of vectors.
_CHOOSE = "Name the features, as in --columns 'features=emb_*'"


@dataclass(frozen=True)
class Columns:
    """What each column of the table is read as."""

    roles: dict[str, int]  # Those of ``SAMPLE_ROLES`` that the table has.
    attributes: dict[str, int]
    features: list[int]
    mask: int | None  # A column of vectors called so. It is the mask only if the features can be bits.
    notations: dict[int, Notation]  # Of the features or the mask, where a cell is a vector and not a list.
    left_out: list[int]


def choose_columns(table: TableFile, options: FileOptions, wanted: Wanted) -> Columns:
    header = table.header or [""] * len(table.numeric)
    roles = _named_roles(table, header, options, wanted)
    has_named_list = any(names.plain(header[column]) in _STEMS for column in table.lists)
    is_settled = has_named_list and "features" not in options.columns  # No other column need be decoded to tell.
    vector_lengths = {} if is_settled else _printed_vectors(table)
    has_side_subjects = options.subjects or options.labels
    key_role = "subject" if wanted.subjects and not has_side_subjects else "sample_id"
    first = table.used[0]
    first_is_text = not table.numeric[first] and first not in (*vector_lengths, *table.lists, *table.opaque)
    if key_role not in roles and first_is_text and names.is_unnamed(header[first]):
        roles[key_role] = first
    if key_role == "subject" and "subject" not in roles and not options.unlabelled:
        raise NoSubjectsInFileError(
            f"{table.path} has no column of subjects. Pass --columns subject=NAME, --labels FILE or --unlabelled."
        )

    without_role = [column for column in table.used if column not in roles.values()]
    data_columns = [column for column in without_role if not (table.header and names.is_unnamed(header[column]))]
    readable = [column for column in data_columns if column not in table.opaque]
    pattern = options.columns.get("features")
    mask = _mask_column(table, header, data_columns, vector_lengths)
    not_mask = [column for column in data_columns if column != mask]
    codes = _column_of_codes(table, header, not_mask, vector_lengths, pattern)
    features = list(codes)
    rivals: list[int] = []
    if not codes:
        candidates = [column for column in readable if column != mask]
        features, rivals = _feature_columns(table, header, candidates, vector_lengths, pattern)

    not_attributes = {*features, *rivals, *table.lists, mask}
    attributes = {names.attribute(header[column]): column for column in readable if column not in not_attributes}
    if "" in attributes:
        raise InputError(f"Column {attributes[''] + 1} of {table.path} is text. Add a header that names the columns.")
    attributes = {name: attributes[name] for name in wanted.among(attributes)}

    # A lone column of text can only be meant as vectors, even if its first cells do not look it.
    is_lone_text = len(features) == 1 and not table.numeric[features[0]] and features[0] not in table.lists
    printed = [column for column in features if column in vector_lengths or is_lone_text]
    notations = codes or dict.fromkeys(printed, Notation.NUMBERS)
    if mask is not None and mask not in (*table.lists, *table.binary):
        notations[mask] = Notation.NUMBERS if mask in vector_lengths else _notation(table, mask) or Notation.NUMBERS
    return Columns(
        roles={role: roles[role] for role in SAMPLE_ROLES if role in roles},
        attributes=attributes,
        features=_by_number(header, features),
        mask=mask,
        notations=notations,
        left_out=sorted(set(without_role) - {*features, *attributes.values(), mask}),
    )


def _named_roles(table: TableFile, header: list[str], options: FileOptions, wanted: Wanted) -> dict[str, int]:
    """The columns of subjects, sample ids and enrolment, as far as their names tell."""
    has_x = any(header[column].lower() == "x" and table.numeric[column] for column in table.used)
    if has_x and "subject" not in options.columns:  # Beside a number called x, y is a coordinate and not a label.
        header = ["" if name.lower() == "y" else name for name in header]
    if options.labels or options.subjects:
        options.refuse("subject", because="a side file gives the subjects")
    roles = {}
    for role in SAMPLE_ROLES:
        # A column of bytes called 'image' is no id, though one called 'subject' is.
        may_be_bytes = role == "subject" or role in options.columns
        unfit = {*table.lists, *table.opaque}.difference(table.binary if may_be_bytes else ())
        fit_names = ["" if column in unfit else name for column, name in enumerate(header)]
        if role == "sample_id":
            column = names.find_sample_id(fit_names, options.columns, table.path)
        else:
            column = names.find(role, fit_names, options.columns, table.path) if wanted.has(role) else None
        if column is not None:
            roles[role] = column
    return roles


def _column_of_codes(
    table: TableFile, header: Sequence[str], columns: list[int], printed: dict[int, int], pattern: str | None
) -> dict[int, Notation]:
    """The one column whose cells are binary codes, if it has a name for features and nothing else could be them."""
    if pattern:
        named = [column for column in columns if fnmatchcase(header[column].casefold(), pattern.casefold())]
    elif any(column in (*printed, *table.lists) for column in columns) or _numbered_series(table, header, columns):
        return {}
    else:
        named = [column for column in columns if names.plain(header[column]) in _STEMS]
        of_codes = [column for column in columns if names.plain(header[column]) in _NAMES_OF_CODES]
        if not named and of_codes and not _has_fractions(table, sorted(set(columns) - set(of_codes))):
            named = of_codes
    notation = _notation(table, named[0]) if len(named) == 1 else None
    return {named[0]: notation} if notation else {}


def _has_fractions(table: TableFile, columns: list[int]) -> bool:
    """Beside a hash, those are more likely the features. Whole numbers are more likely a picture's width or size."""
    numeric = [column for column in columns if table.numeric[column]]
    batch = table.first_batch([], numeric) if numeric else None
    return batch is not None and any((np.nan_to_num(values) % 1).any() for values in batch.numbers.values())


def _mask_column(table: TableFile, header: Sequence[str], columns: list[int], printed: dict[int, int]) -> int | None:
    """A column 'mask' with one value for each sample is an attribute."""
    for column in columns:
        if names.plain(header[column]) in names.MASKS and (
            column in (*table.lists, *printed) or _notation(table, column)
        ):
            return column
    return None


def _notation(table: TableFile, column: int) -> Notation | None:
    """How the column writes binary codes, if it does."""
    if column in table.binary:
        batch = table.first_batch([], [column])
        return notation_of_bytes(batch.numbers[column]) if batch else Notation.BYTES
    if column in (*table.lists, *table.opaque):
        return None
    batch = table.first_batch([column], [])
    return notation_of_codes(batch.text[column].dictionary[:_FIRST_CELLS].to_pylist()) if batch else None


def _by_number(header: Sequence[str], features: list[int]) -> list[int]:
    """Put each numbered series in the order of its numbers, so that files agree however they were saved."""
    by_stem = defaultdict(list)
    for column in features:
        by_stem[_stem(header[column])].append(column)
    in_order = {
        stem: iter(sorted(series, key=lambda column: names.natural_order(header[column])))
        for stem, series in by_stem.items()
    }
    return [next(in_order[_stem(header[column])]) for column in features]


def _stem(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def span(header: Sequence[str], columns: Sequence[int]) -> str:
    """For example: 'emb_0' to 'emb_127'."""
    ends = dict.fromkeys([columns[0], columns[-1]])
    return " to ".join(repr(header[column]) for column in ends)


def _printed_vectors(table: TableFile) -> dict[int, int]:
    """The text columns that hold vectors, each with about how many numbers its first vector has."""
    not_text = {*table.lists, *table.opaque}
    text_columns = [column for column in table.used if not table.numeric[column] and column not in not_text]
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
    lists = [column for column in columns if column in table.lists]
    not_numeric = [column for column in columns if not table.numeric[column]]
    named = [column for column in not_numeric if names.plain(header[column]) in names.NAMES["features"]]

    if pattern:
        features = _matching(header, columns, pattern)
    elif len(named) > 1 or (not named and len(lists) > 1):
        raise ImportOptionError(f"{table.path} has several columns of lists. Choose with --columns features=NAME.")
    elif named and (named[0] in vectors or not series):
        features = named
    else:
        for column in lists:
            batch = table.first_batch([], [column])
            lengths[(column,)] = batch.numbers[column][0].size if batch else 0
        features = _longest(table, header, lengths, numeric) if lengths else numeric
        _refuse_whole_numbers(table, header, [column for column in features if table.numeric[column]])
    if not features and columns and table.first_batch(columns[:1], []) is None:
        raise InputError(f"{table.path} has a header, and no rows. Check the file.")
    if not features:
        raise ImportOptionError(f"{table.path} has no columns of features. {_CHOOSE}.")
    in_long_groups = [column for group, length in lengths.items() if length > _SHORT for column in group]
    return features, in_long_groups


def _numbered_series(table: TableFile, header: Sequence[str], columns: list[int]) -> list[_Group]:
    """Groups of columns whose names differ only in their numbers, and of which some are numeric."""
    by_stem = defaultdict(list)
    for column in columns:
        if re.search(r"\d", header[column]):
            by_stem[_stem(header[column])].append(column)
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
        spans = [span(header, group) for group in (longest, *rivals[:3])]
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
