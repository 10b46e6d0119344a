"""Embeddings in a table: a column of subjects, and either a column for each feature or a column of lists."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskscale.data.formats import names, side_files
from riskscale.data.formats.batch import Table
from riskscale.data.formats.options import Options
from riskscale.data.formats.parsed import Column, Rows
from riskscale.data.formats.tables import open_table
from riskscale.errors import InputError


def read(path: Path, options: Options) -> Rows:
    table = open_table(path, options)
    header = table.header or [""] * len(table.numeric)
    roles = {role: names.find(role, header, options.columns, path) for role in ("subject", "sample_id", "enrolled")}
    if roles["subject"] is None and not options.labels and not options.subjects:
        if table.header or table.numeric[table.used[0]]:
            raise InputError(f"{path} has no column of subjects. Pass --columns subject=NAME, or --labels FILE.")
        roles["subject"] = table.used[0]
    text = {role: column for role, column in roles.items() if column is not None}
    rest = [n for n in table.used if n not in text.values() and (header[n] or not table.header)]
    features = _feature_columns(table, header, rest, options.columns.get("features"))
    chosen = set(features)
    attributes = {header[n]: n for n in rest if n not in chosen and header[n] not in roles}
    if "" in attributes:
        raise InputError(f"Column {attributes[''] + 1} of {path} is text. Add a header that names the columns.")
    parts: dict[str, list[Column]] = {name: [] for name in attributes | text}

    def slabs() -> Iterator[np.ndarray]:
        for batch in table.batches([*text.values(), *attributes.values()], features):
            for name, column in (attributes | text).items():
                values = batch.ids(column) if name in text else batch.text[column]
                parts[name].append(pa.array(batch.flags(column)) if name == "enrolled" else values.dictionary_decode())
            yield np.column_stack(list(batch.numbers.values()))

    def variables() -> dict[str, Column]:
        found = {
            name: pa.chunked_array(part).cast(pa.bool_() if name == "enrolled" else pa.large_string())
            for name, part in parts.items()
        }
        found = {name: column.combine_chunks() for name, column in found.items()}
        if options.labels:
            found["subject"] = side_files.read_labels(options.labels, options)
        return found

    notes = [f"The features are the columns {header[features[0]]!r} to {header[features[-1]]!r}."] * bool(table.header)
    return Rows("features", slabs(), variables, notes=table.notes + notes)


def _feature_columns(table: Table, header: Sequence[str], columns: list[int], pattern: str | None) -> list[int]:
    if pattern:
        found = [n for n in columns if fnmatchcase(header[n].casefold(), pattern.casefold())]
    else:
        lists = [n for n in columns if names.plain(header[n]) in names.NAMES["features"] and not table.numeric[n]]
        numbered = [n for n in columns if re.search(r"\d\W*$", header[n])]
        # Among numbered columns, another numeric one, such as an age, is an attribute.
        numeric = [n for n in columns if table.numeric[n]]
        found = lists[:1] or (numbered if 2 * len(numbered) > len(numeric) else numeric)
    if not found:
        raise InputError(f"{table.path} has no columns of features. Name them, as in --columns 'features=emb_*'.")
    return found
