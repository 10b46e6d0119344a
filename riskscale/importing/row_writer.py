"""Write the large variables of ``Rows`` to a store, in this process, as they are read."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from riskscale.errors import InputError
from riskscale.importing.rows import Rows
from riskscale.importing.variables import check_numbers, dims_of
from riskscale.storage.arrays import rows_per_chunk, score_chunks, write_region
from riskscale.storage.stores import StoreWriter

_HELD_VALUES = 1 << 24  # A band of whole rows is held before it is written. This bounds its size for a matrix.


def write_rows(rows: Rows, writer: StoreWriter) -> None:
    _append(writer, rows.main, rows.slabs)
    if rows.compared:
        _append(writer, "compared", rows.compared)
    if rows.mask:
        _append(writer, "mask", rows.mask)


def _append(writer: StoreWriter, name: str, slabs: Iterable[np.ndarray]) -> None:
    """Append slabs to a new variable. The array grows as they come, since a text file does not say how long it is."""
    slabs = iter(slabs)
    first = next(slabs, None)
    if first is None or not first.size:
        raise InputError(f"There are no {name} in the file. Check it.")
    check_numbers(name, first)
    dims = dims_of(name, first.ndim)
    width = first[0].size
    if dims[0] == "probe":
        chunks: tuple[int, ...] = score_chunks(max(1, _HELD_VALUES // width), width)
    else:
        chunks = (rows_per_chunk(first.shape, first.dtype), *first.shape[1:])
    array = None
    rows_written = 0
    for band in _bands(chain([first], slabs), chunks[0]):
        if array is None:
            array = writer.create(name, dims, band.shape, band.dtype, chunks)
        array = array.resized((rows_written + len(band), *band.shape[1:]))
        corner = (rows_written, *[0] * (band.ndim - 1))
        write_region(array, corner, band)
        rows_written += len(band)
    assert array
    writer.save_shape(array)


def _bands(slabs: Iterator[np.ndarray], chunk_rows: int) -> Iterator[np.ndarray]:
    """Regroup slabs so that each, but for the last, is a whole number of chunks of ``chunk_rows`` rows."""
    held = []
    held_rows = 0
    row_shape = None
    for slab in slabs:
        row_shape = row_shape or slab.shape[1:]
        if slab.shape[1:] != row_shape:
            raise InputError(f"Some rows have {slab[0].size:,} values, and earlier ones have {np.prod(row_shape):,}.")
        held.append(slab)
        held_rows += len(slab)
        if held_rows >= chunk_rows:
            joined = np.concatenate(held)
            in_whole_chunks = held_rows - held_rows % chunk_rows
            yield joined[:in_whole_chunks]
            held = [joined[in_whole_chunks:]]
            held_rows -= in_whole_chunks
    if held_rows:
        yield np.concatenate(held)
