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
from riskscale.importing import identities, side_files
from riskscale.importing.layout import is_number, open_table
from riskscale.importing.rows import Column, Rows, is_float_limit
from riskscale.importing.tables import TableFile
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

CORNER = 64  # So many rows and columns are examined to see whether a matrix is symmetric.
_TINY = 4  # A matrix of so few rows may be symmetric without being all against all.
_ID_NAMES = {name for role in ("probe", "probe_subject", "subject", "sample_id") for name in names.NAMES[role]} - {"y"}


def matrix_ids(
    probes: pa.Array, gallery: pa.Array, corner: np.ndarray, options: FileOptions, notes: list[str]
) -> dict[str, Column]:
    """The variables of ids and subjects for a matrix with these labels.

    A symmetric matrix with the same labels on both sides is all against all. Symmetry is judged from ``corner``, the
    first ``CORNER`` rows and columns.
    """
    side_files.refuse_unlabelled(probes, options.probe_labels or options.labels or "The source")
    side_files.refuse_unlabelled(gallery, options.gallery_labels or options.labels or "The source")
    if sides := identities.from_side_files(probes, gallery, options, notes, shared=True):
        _refuse_repeated_ids(probes, "rows")
        _refuse_repeated_ids(gallery, "columns")
        return identities.id_variables(*sides, options, notes, shared=True)
    variables = {"probe_subject": probes, "gallery_subject": gallery}
    if _is_all_against_all(probes, gallery, corner, options.all_against_all):
        row_numbers = ids.as_text(np.arange(len(probes)), "row")
        variables |= {"probe_id": row_numbers, "gallery_id": row_numbers}
        notes.append("The matrix is all against all: its diagonal is left out.")
    return variables


def _refuse_repeated_ids(sample_ids: pa.Array, kind: str) -> None:
    numbers, distinct = ids.number(sample_ids)
    counts = np.bincount(numbers)
    if counts.max() > 1:
        commonest = distinct[counts.argmax()].as_py()
        raise InputError(f"Two {kind} have the id {commonest!r}. Give each sample an id of its own.")


def _is_all_against_all(probes: pa.Array, gallery: pa.Array, corner: np.ndarray, stated: bool | None) -> bool:
    """As the user has ``stated``, or else as the labels and the scores show. If they leave a doubt, it raises."""
    has_same_labels = probes.equals(gallery)
    if stated and not has_same_labels:
        raise ImportOptionError(
            "--all-against-all needs the same labels, in the same order, on the rows and the columns."
        )
    if stated is not None:
        return stated
    if not has_same_labels:
        return False
    labels_repeat = len(pc.unique(probes)) < len(probes)
    largest_score = np.abs(corner[np.isfinite(corner)]).max(initial=0)
    is_symmetric = np.allclose(corner, corner.T, rtol=1e-4, atol=1e-6 * largest_score, equal_nan=True)
    if is_symmetric and not labels_repeat and len(probes) > _TINY:
        raise ImportOptionError(
            "The matrix is symmetric and no label repeats, so the only mate of a row would be its own sample. "
            "Pass --subjects with each id's subject, or --no-all-against-all if rows and columns are other samples."
        )
    if labels_repeat and not is_symmetric:
        raise ImportOptionError(f"The rows and the columns have the same labels. {identities.AMBIGUOUS}")
    return is_symmetric and labels_repeat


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
    probe_file = options.probe_labels or options.labels
    gallery_file = options.gallery_labels or options.labels
    given_gallery = side_files.read_labels(gallery_file, options) if gallery_file else None
    id_columns, score_columns = _columns(table, probe_file is not None, given_gallery)
    gallery = given_gallery or pa.array([table.header[column] for column in score_columns], pa.large_string())
    notes = table.notes
    # These are gathered while the scores are read.
    row_ids: list[pa.Array] = []
    corner: list[np.ndarray] = []
    slab_rows: list[int] = []

    def slabs() -> Iterator[np.ndarray]:
        for batch in table.batches(id_columns, score_columns):
            row_ids.extend(batch.ids(column).dictionary_decode().cast(pa.large_string()) for column in id_columns)
            slab = np.column_stack(list(batch.numbers.values()))
            corner.extend(slab[: CORNER - len(corner), :CORNER].copy())
            slab_rows.append(len(slab))
            yield slab

    def variables() -> dict[str, Column]:
        if probe_file:
            probes = side_files.read_labels(probe_file, options, rows=[sum(slab_rows)])
        else:
            probes = pa.concat_arrays(row_ids)
        names.refuse_totals(probes[-1].as_py(), path)
        if len(probes) != sum(slab_rows):
            raise InputError(f"{path} has {sum(slab_rows):,} rows, for {len(probes):,} probe ids. They must match.")
        return matrix_ids(probes, gallery, np.array(corner), options, notes)

    return Rows(main="scores", slabs=without_failures(slabs(), notes), variables=variables, notes=notes)


def _columns(table: TableFile, rows_are_labelled: bool, gallery: pa.Array | None) -> tuple[list[int], list[int]]:
    """The column of probe ids, in a list that is empty if there is none, and the columns of scores."""
    if table.header:
        columns = _with_ids_first(table)
        has_ids = _first_holds_ids(table, columns, rows_are_labelled, gallery)
    elif gallery is None:
        raise ImportOptionError(f"{table.path} has no header of gallery ids. Add one, or pass --gallery-labels.")
    else:
        columns = table.used
        has_ids = not rows_are_labelled or not table.numeric[columns[0]]
    id_columns = columns[:1] if has_ids else []
    score_columns = columns[len(id_columns) :]
    if gallery is None:
        _check_headings_are_gallery_ids(table, score_columns, leading=columns[:2])
    if not score_columns or (gallery is not None and len(score_columns) != len(gallery)):
        raise InputError(
            f"{table.path} has {len(score_columns):,} columns of scores, for {len(gallery or ()):,} gallery ids. "
            "Check both."
        )
    return id_columns, score_columns


def _with_ids_first(table: TableFile) -> list[int]:
    """The columns to read. The ids may follow row numbers, which are then dropped, or come last."""
    columns = table.used
    outer_columns = (*columns[:2], columns[-1])
    named_as_ids = [column for column in outer_columns if names.plain(table.header[column]) in _ID_NAMES]
    if not named_as_ids or not table.numeric[columns[0]]:
        return columns
    id_column = named_as_ids[0]
    has_row_numbers = names.is_unnamed(table.header[columns[0]])
    others = columns[1:] if has_row_numbers else columns
    return [id_column, *(column for column in others if column != id_column)]


def _first_holds_ids(table: TableFile, columns: list[int], rows_are_labelled: bool, gallery: pa.Array | None) -> bool:
    heading = table.header[columns[0]]
    if names.is_unnamed(heading) or names.plain(heading) in _ID_NAMES or not table.numeric[columns[0]]:
        return True
    if rows_are_labelled:
        return gallery is not None and len(columns) == len(gallery) + 1
    if is_number(heading):
        raise ImportOptionError(
            f"{table.path} has no first column of probe ids. Add one with a name, or pass --probe-labels."
        )
    return True


def _check_headings_are_gallery_ids(table: TableFile, score_columns: list[int], leading: list[int]) -> None:
    for column in score_columns:
        heading = table.header[column]
        if names.is_unnamed(heading) or (column in leading and names.plain(heading) in _ID_NAMES):
            raise ImportOptionError(
                f"Column {column + 1} of {table.path} is headed {heading!r}, which is not a gallery id. "
                "Keep one column of probe ids, and give their subjects with --subjects."
            )
