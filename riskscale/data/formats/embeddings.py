"""Read embeddings from CSV or Parquet, a row for each sample::

    subject,age,emb_0,emb_1,emb_2
    alice,31,0.12,-0.80,0.33

The features are a column of lists, or a numbered series of columns, or else all the numeric columns. Other columns,
such as ``age`` here, become attributes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskscale.data.importing import identities, names
from riskscale.data.importing.layout import open_table
from riskscale.data.importing.rows import Column, Rows
from riskscale.data.importing.tables import Table
from riskscale.errors import InputError
from riskscale.options.data import SAMPLE_ROLES, FileOptions


def read(path: Path, options: FileOptions) -> Rows:
    table = open_table(path, options)
    header = table.header or [""] * len(table.numeric)
    roles = {role: names.find(role, header, options.columns, path) for role in SAMPLE_ROLES}
    if options.labels or options.subjects:
        options.refuse("subject", because="a side file gives the subjects")
    first, key = table.used[0], "sample_id" if options.subjects or options.labels else "subject"
    if roles[key] is None and names.is_unnamed(header[first]) and not table.numeric[first]:
        roles[key] = first
    if roles["subject"] is None and key == "subject" and not options.unlabelled:
        raise InputError(
            f"{path} has no column of subjects. Pass --columns subject=NAME, --labels FILE or --unlabelled."
        )
    text = {role: column for role, column in roles.items() if column is not None}
    others = [n for n in table.used if n not in text.values()]
    rest = [n for n in others if not (table.header and names.is_unnamed(header[n]))]
    features = _feature_columns(table, header, rest, options.columns.get("features"))
    chosen, notes = {*features, *table.lists}, table.notes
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
        if "subject" in found:
            names.refuse_totals(found["subject"][-1].as_py(), path)
        if options.labels:
            found["subject"] = identities.read_labels(options.labels, options)
        return found

    return Rows("features", slabs(), variables, notes=notes)


def _feature_columns(table: Table, header: Sequence[str], columns: list[int], pattern: str | None) -> list[int]:
    if pattern:
        found = [n for n in columns if fnmatchcase(header[n].casefold(), pattern.casefold())]
    else:
        lists = [n for n in table.lists if names.plain(header[n]) in names.NAMES["features"]] or table.lists
        if len(lists) > 1:
            raise InputError(f"{table.path} has several columns of lists. Choose with --columns features=NAME.")
        # Among a numbered series, any other numeric column, such as 'age' or 'camera2', is an attribute.
        stems = {n: re.sub(r"\d+", "0", header[n]) for n in columns if re.search(r"\d", header[n])}
        counts, numeric = Counter(stems.values()), [n for n in columns if table.numeric[n]]
        series = [n for n, stem in stems.items() if counts[stem] > 1]
        found = lists or (series if 2 * len(series) > len(numeric) else numeric)
    if not found:
        raise InputError(f"{table.path} has no columns of features. Name them, as in --columns 'features=emb_*'.")
    return found
