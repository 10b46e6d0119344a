"""Read a score matrix from CSV or Parquet, with a row for each probe and a column for each template::

    probe,alice,bob
    alice,0.91,0.20

The labels are subjects, unless a side file maps them to subjects. ``matrix_ids`` also serves files of arrays.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import identities
from riskscale.importing.layout import is_number, open_table
from riskscale.importing.rows import Column, Rows, is_float_limit
from riskscale.importing.tables import Table
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

CORNER = 64
_ID_NAMES = {name for role in ("probe", "probe_subject", "subject", "sample_id") for name in names.NAMES[role]} - {"y"}


def matrix_ids(
    probes: pa.Array, gallery: pa.Array, corner: np.ndarray, options: FileOptions, notes: list[str]
) -> dict[str, Column]:
    """The variables of ids and subjects for a matrix with these labels.

    A symmetric matrix with the same labels on both sides is all against all. Symmetry is judged from ``corner``, the
    first ``CORNER`` rows and columns.
    """
    if sides := identities.from_side_files(probes, gallery, options, notes, shared=True):
        for side, kind in ((probes, "rows"), (gallery, "columns")):
            if (counts := np.bincount((numbered := ids.number(side))[0])).max() > 1:
                twice = numbered[1][counts.argmax()].as_py()
                raise InputError(f"Two {kind} have the id {twice!r}. Give each sample an id of its own.")
        return identities.id_variables(*sides, options, notes, shared=True)
    square, repeat = probes.equals(gallery), len(pc.unique(probes)) < len(probes)
    scale = np.abs(corner[np.isfinite(corner)]).max(initial=0)
    symmetric = square and np.allclose(corner, corner.T, rtol=1e-4, atol=1e-6 * scale, equal_nan=True)
    if options.all_against_all is None and square:
        if symmetric and not repeat and len(probes) > 4:
            raise ImportOptionError(
                "The matrix is symmetric and no label repeats, so the only mate of a row would be its own sample. "
                "Pass --subjects with each id's subject, or --no-all-against-all if rows and columns are other samples."
            )
        if repeat and not symmetric:
            raise ImportOptionError(f"The rows and the columns have the same labels. {identities.AMBIGUOUS}")
    if options.all_against_all or (options.all_against_all is None and symmetric and repeat):
        if not square:
            raise ImportOptionError(
                "--all-against-all needs the same labels, in the same order, on the rows and the columns."
            )
        places = ids.as_text(np.arange(len(probes)), "row")
        notes.append("The matrix is all against all: its diagonal is left out.")
        return {"probe_subject": probes, "gallery_subject": gallery, "probe_id": places, "gallery_id": places}
    return {"probe_subject": probes, "gallery_subject": gallery}


def without_failures(
    slabs: Iterable[np.ndarray], notes: list[str], *, both_signs: bool = False
) -> Iterator[np.ndarray]:
    """The scores, with NaN for the -FLT_MAX that OpenBR gives to a failed comparison. Among distances, FLT_MAX too."""
    count = 0
    for slab in slabs:
        failed = is_float_limit(np.abs(slab) if both_signs else -slab)
        count += int(failed.sum())
        yield np.where(failed, np.nan, slab)
    if count:
        notes.append(f"{count:,} scores are at the limit of a float32, and count as failed comparisons.")


def read_table(path: Path, options: FileOptions) -> Rows:
    table = open_table(path, options)
    labels: list[pa.Array] = []
    corner: list[np.ndarray] = []
    lengths: list[int] = []
    probe_labels, gallery_labels = options.probe_labels or options.labels, options.gallery_labels or options.labels
    notes, given = table.notes, identities.read_labels(gallery_labels, options) if gallery_labels else None
    columns, has_ids = _columns(table, probe_labels is not None, given)
    gallery = given or pa.array([table.header[n] for n in columns[has_ids:]], pa.large_string())

    def slabs() -> Iterator[np.ndarray]:
        for batch in table.batches(columns[:has_ids], columns[has_ids:]):
            labels.extend(batch.ids(n).dictionary_decode().cast(pa.large_string()) for n in columns[:has_ids])
            slab = np.column_stack(list(batch.numbers.values()))
            corner.extend(slab[: CORNER - len(corner), :CORNER].copy())
            lengths.append(len(slab))
            yield slab

    def variables() -> dict[str, Column]:
        probes = identities.read_labels(probe_labels, options) if probe_labels else pa.concat_arrays(labels)
        names.refuse_totals(probes[-1].as_py(), path)
        if len(probes) != sum(lengths):
            raise InputError(f"{path} has {sum(lengths):,} rows, for {len(probes):,} probe ids. They must match.")
        return matrix_ids(probes, gallery, np.array(corner), options, notes)

    return Rows("scores", without_failures(slabs(), notes), variables, notes=notes)


def _columns(table: Table, rows_are_labelled: bool, gallery: pa.Array | None) -> tuple[list[int], bool]:
    """The columns to read, and whether the first of them holds ids, not scores."""
    columns, header, path = table.used, table.header, table.path
    if not header:
        if gallery is None:
            raise ImportOptionError(f"{path} has no header of gallery ids. Add one, or pass --gallery-labels.")
        has_ids = not rows_are_labelled or not table.numeric[columns[0]]
    else:
        named = [n for n in columns if names.plain(header[n]) in _ID_NAMES and n in (*columns[:2], columns[-1])]
        if named and table.numeric[columns[0]]:  # The ids may follow row numbers, or come last.
            columns = [named[0], *(n for n in columns[names.is_unnamed(header[columns[0]]) :] if n != named[0])]
        corner = header[columns[0]]
        has_ids = names.is_unnamed(corner) or names.plain(corner) in _ID_NAMES or not table.numeric[columns[0]]
        if not has_ids and not rows_are_labelled and is_number(corner):
            raise ImportOptionError(
                f"{path} has no first column of probe ids. Add one with a name, or pass --probe-labels."
            )
        has_ids |= not rows_are_labelled or (gallery is not None and len(columns) == len(gallery) + 1)
        for n in columns[has_ids:] if gallery is None else ():
            if names.is_unnamed(header[n]) or (n in columns[:2] and names.plain(header[n]) in _ID_NAMES):
                raise ImportOptionError(
                    f"Column {n + 1} of {path} is headed {header[n]!r}, which is not a gallery id. Keep one column of "
                    "probe ids, and give their subjects with --subjects."
                )
    if (count := len(columns) - has_ids) < 1 or (gallery is not None and count != len(gallery)):
        raise InputError(f"{path} has {count:,} columns of scores, for {len(gallery or ()):,} gallery ids. Check both.")
    return columns, has_ids
