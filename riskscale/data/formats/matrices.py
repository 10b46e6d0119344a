"""A wide matrix of scores, with a row for each probe: in a table, or as an array."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.data import ids
from riskscale.data.formats import identities, side_files
from riskscale.data.formats.containers import Array
from riskscale.data.formats.options import Options
from riskscale.data.formats.parsed import Column, Rows
from riskscale.data.formats.tables import open_table
from riskscale.errors import InputError

CORNER = 64
_SLAB_VALUES = 1 << 23


def slabs_of(array: Array) -> Iterator[np.ndarray]:
    step = max(1, _SLAB_VALUES // max(1, int(np.prod(array.shape[1:]))))
    for first in range(0, array.shape[0], step):
        yield array.read((slice(first, first + step), *[slice(None)] * (len(array.shape) - 1)))


def matrix_ids(
    probes: pa.Array, gallery: pa.Array, corner: np.ndarray, options: Options, notes: list[str]
) -> dict[str, Column]:
    """The labels of rows and columns are subjects, unless a side file maps them to subjects."""
    if sides := identities.from_side_files(probes, gallery, options):
        return identities.id_variables(*sides, options, notes, shared=True)
    square, repeat = probes.equals(gallery), len(pc.unique(probes)) < len(probes)
    symmetric = square and np.allclose(
        corner, corner.T, rtol=1e-4, atol=1e-6 * np.abs(np.nan_to_num(corner)).max(), equal_nan=True
    )
    if options.all_against_all is None and square:
        if symmetric and not repeat and len(probes) > 4:
            raise InputError(
                "The matrix is symmetric and no label repeats, so the only mate of a row would be its own sample. "
                "Pass --subjects with each id's subject, or --no-all-against-all if rows and columns are other samples."
            )
        if repeat and not symmetric:
            raise InputError(f"The rows and the columns have the same labels. {identities.AMBIGUOUS}")
    if options.all_against_all or (options.all_against_all is None and symmetric and repeat):
        if not square:
            raise InputError("--all-against-all needs the same labels, in the same order, on the rows and the columns.")
        places = ids.as_text(np.arange(len(probes)), "row")
        notes.append("The matrix is all against all: its diagonal is left out.")
        return {"probe_subject": probes, "gallery_subject": gallery, "probe_id": places, "gallery_id": places}
    return {"probe_subject": probes, "gallery_subject": gallery}


def read_table(path: Path, options: Options) -> Rows:
    table = open_table(path, options)
    labels: list[pa.Array] = []
    corner: list[np.ndarray] = []
    probe_labels, gallery_labels = options.probe_labels or options.labels, options.gallery_labels or options.labels
    columns, notes = table.used, table.notes
    if gallery_labels:
        gallery = side_files.read_labels(gallery_labels, options)
    elif table.header:
        gallery = pa.array([table.header[n] for n in columns[0 if probe_labels else 1 :]], pa.large_string())
    else:
        raise InputError(f"{path} has no header of gallery ids. Add one, or pass --gallery-labels and --probe-labels.")
    has_ids = not probe_labels or (len(columns) == len(gallery) + 1 and bool(table.header))
    if len(columns) - has_ids != len(gallery) or not len(gallery):
        raise InputError(f"{path} has {len(columns) - has_ids:,} columns of scores, for {len(gallery):,} gallery ids.")

    def slabs() -> Iterator[np.ndarray]:
        for batch in table.batches(columns[:has_ids], columns[has_ids:]):
            labels.extend(batch.ids(n).dictionary_decode().cast(pa.large_string()) for n in columns[:has_ids])
            slab = np.column_stack(list(batch.numbers.values()))
            corner.extend(slab[: CORNER - len(corner), :CORNER].copy())
            yield slab

    def variables() -> dict[str, Column]:
        probes = side_files.read_labels(probe_labels, options) if probe_labels else pa.concat_arrays(labels)
        return matrix_ids(probes, gallery, np.array(corner), options, notes)

    return Rows("scores", slabs(), variables, notes=notes)
