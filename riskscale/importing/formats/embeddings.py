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
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError, NoSubjectsInFileError
from riskscale.importing import identities
from riskscale.importing.layout import is_vector, open_table
from riskscale.importing.rows import Column, Rows
from riskscale.importing.tables import Table
from riskscale.importing.vectors import parse_vectors
from riskscale.inputs import names
from riskscale.options.data import SAMPLE_ROLES, FileOptions

log = logging.getLogger("riskscale")
_SHORT = 5  # A series or a vector this short, such as a box or five landmarks, is not a rival to a longer one.
_CHOOSE = "Name the features, as in --columns 'features=emb_*'"


def read(path: Path, options: FileOptions) -> Rows:
    table = open_table(path, options)
    header = table.header or [""] * len(table.numeric)
    # Beside a number called x, y is a coordinate and not a label.
    has_point = "subject" not in options.columns and any(
        header[n].lower() == "x" and table.numeric[n] for n in table.used
    )
    offered = ["" if has_point and name.lower() == "y" else name for name in header]
    roles = {role: names.find(role, offered, options.columns, path) for role in SAMPLE_ROLES}
    if options.labels or options.subjects:
        options.refuse("subject", because="a side file gives the subjects")
    printed = _printed_vectors(table)
    first, key = table.used[0], "sample_id" if options.subjects or options.labels else "subject"
    if roles[key] is None and names.is_unnamed(header[first]) and not table.numeric[first] and first not in printed:
        roles[key] = first
    if roles["subject"] is None and key == "subject" and not options.unlabelled:
        raise NoSubjectsInFileError(
            f"{path} has no column of subjects. Pass --columns subject=NAME, --labels FILE or --unlabelled."
        )
    text = {role: column for role, column in roles.items() if column is not None}
    others = [n for n in table.used if n not in text.values()]
    rest = [n for n in others if not (table.header and names.is_unnamed(header[n]))]
    features, rivals = _feature_columns(table, header, rest, printed, options.columns.get("features"))
    chosen, notes = {*features, *rivals, *table.lists}, table.notes
    attributes = {names.attribute(header[n]): n for n in rest if n not in chosen}
    if "" in attributes:
        raise InputError(f"Column {attributes[''] + 1} of {path} is text. Add a header that names the columns.")
    if table.header:
        span = " to ".join(repr(header[n]) for n in sorted({features[0], features[-1]}))
        notes.append(f"The features are in {len(features):,} column(s): {span}.")
    if left_out := sorted(set(others) - {*features, *attributes.values()}):
        notes.append(f"Left out the columns {names.listing([header[n] or f'number {n + 1}' for n in left_out])}.")
    parts: dict[str, list[Column]] = {name: [] for name in attributes | text}

    def slabs() -> Iterator[np.ndarray]:
        cells = [
            n
            for n in features
            if n in printed or (len(features) == 1 and not table.numeric[n] and n not in table.lists)
        ]
        numbers = [n for n in features if n not in cells]
        for batch in table.batches([*text.values(), *attributes.values(), *cells], numbers):
            for name, column in (attributes | text).items():
                values = batch.ids(column) if name in text else batch.text[column]
                parts[name].append(pa.array(batch.flags(column)) if name == "enrolled" else values.dictionary_decode())
            yield np.column_stack([parse_vectors(batch, n) if n in cells else batch.numbers[n] for n in features])

    def variables() -> dict[str, Column]:
        found = {
            name: pa.chunked_array(part).cast(pa.bool_() if name == "enrolled" else pa.large_string())
            for name, part in parts.items()
        }
        found = {name: column.combine_chunks() for name, column in found.items()}
        if "subject" in found:
            names.refuse_totals(found["subject"][-1].as_py(), path)
        if options.labels:
            found["subject"] = identities.read_labels(options.labels, options)
        return found

    return Rows("features", slabs(), variables, notes=notes)


def _printed_vectors(table: Table) -> dict[int, int]:
    """The text columns that hold vectors, each with about how many numbers its first vector has."""
    columns = [n for n in table.used if not table.numeric[n] and n not in table.lists]
    if not columns or not (batch := next(table.batches(columns, []), None)):
        return {}
    cells = {n: next(filter(is_vector, batch.text[n].dictionary[:8].to_pylist()), None) for n in columns}
    return {n: len(re.findall(r"[^\s,;|]*\d[^\s,;|]*", cell)) for n, cell in cells.items() if cell}


def _feature_columns(
    table: Table, header: Sequence[str], columns: list[int], printed: dict[int, int], pattern: str | None
) -> tuple[list[int], list[int]]:
    """The columns of features, and those of any other long series or vector, which would make poor attributes."""
    numeric, vectors = [n for n in columns if table.numeric[n]], [n for n in columns if n in (*table.lists, *printed)]
    stems = defaultdict(list)
    for n in columns:
        if re.search(r"\d", header[n]) and n not in vectors:
            stems[re.sub(r"\d+", "0", header[n])].append(n)
    groups = [tuple(series) for series in stems.values() if len(series) > 1 and any(table.numeric[n] for n in series)]
    lengths = {group: len(group) for group in groups} | {(n,): printed.get(n, _SHORT + 1) for n in vectors}
    named = [n for n in columns if names.plain(header[n]) in names.NAMES["features"] and not table.numeric[n]]
    if pattern:
        found = _matching(header, columns, pattern)
    elif len(named) > 1 or (not named and len(table.lists) > 1):
        raise ImportOptionError(f"{table.path} has several columns of lists. Choose with --columns features=NAME.")
    elif named and (named[0] in vectors or not groups):
        found = named
    else:
        for n in table.lists:
            lengths[n,] = next((batch.numbers[n][0].size for batch in table.batches([], [n])), 0)
        found = _longest(table, header, lengths, numeric) if lengths else numeric
        _refuse_whole_numbers(table, header, [n for n in found if table.numeric[n]])
    if not found:
        raise ImportOptionError(f"{table.path} has no columns of features. {_CHOOSE}.")
    return found, [n for group, length in lengths.items() if length > _SHORT for n in group]


def _matching(header: Sequence[str], columns: list[int], patterns: str) -> list[int]:
    """The columns that match any of the patterns, which are joined by bars."""
    matches = {
        pattern: {n for n in columns if fnmatchcase(header[n].casefold(), pattern.casefold())}
        for pattern in patterns.split("|")
    }
    found = [n for n in columns if any(n in matched for matched in matches.values())]
    for pattern, matched in matches.items():
        if found and not matched:
            log.warning("%r in --columns features has no effect: it matches no column.", pattern)
    return found


def _longest(table: Table, header: Sequence[str], lengths: dict[tuple[int, ...], int], numeric: list[int]) -> list[int]:
    """The longest series or vector, if nothing else in the table could be the features, or a part of them."""
    best, *others = sorted(lengths, key=lambda group: -lengths[group])
    loose = sorted(set(numeric).difference(*lengths))
    named = [g for g in lengths if re.sub(r"\d", "", names.plain(header[g[0]])) in {*names.NAMES["features"]} - {"x"}]
    rivals = [group for group in others if lengths[group] > min(_SHORT, lengths[best] / 2)]
    rivals += [group for group in others if group in named and group not in rivals]
    rivals += [tuple(loose)] * (len(loose) >= lengths[best])
    if rivals and named != [best]:
        spans = [" to ".join(repr(header[n]) for n in sorted({g[0], g[-1]})) for g in (best, *rivals[:3])]
        raise ImportOptionError(
            f"In {table.path}, the features could be {', or '.join(spans)}, or all of them. {_CHOOSE}; "
            "join patterns with |."
        )
    return list(best)


def _refuse_whole_numbers(table: Table, header: Sequence[str], columns: list[int]) -> None:
    """Among fractions, a column of whole numbers is more likely a row number, a label or an age than a feature."""
    if not columns or not (batch := next(table.batches([], columns), None)) or batch.rows < 10:
        return
    values = {n: column[np.isfinite(column)] for n, column in batch.numbers.items()}
    whole = [n for n in columns if not (values[n] % 1).any()]
    if 2 * len(whole) <= len(columns) and (odd := [n for n in whole if len(np.unique(values[n])) > 2]):
        raise ImportOptionError(
            f"Column {header[odd[0]] or odd[0] + 1!r} of {table.path} holds whole numbers among fractions, so it may "
            f"not be a feature. {_CHOOSE}, or 'features=*' if it is one."
        )
