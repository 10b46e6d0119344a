"""Write slabs of rows to a store, without knowing how many there will be."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from riskscale.data.arrays import rows_per_chunk, score_chunks, write_region
from riskscale.data.schema import MAX_FEATURES, VARIABLES
from riskscale.data.stored import StoredArray
from riskscale.data.writer import StoreWriter
from riskscale.errors import InputError

_HELD_VALUES = 1 << 24


def write_rows(writer: StoreWriter, name: str, slabs: Iterable[np.ndarray]) -> StoredArray:
    first = next(slabs := iter(slabs), None)
    if first is None or not first.size:
        raise InputError(f"There are no {name} in the file. Check it.")
    if first.dtype.kind not in "fiub" or first.dtype.itemsize > 8:
        raise InputError(f"The {name} have the type {first.dtype}. Convert them to real numbers.")
    dims, width = VARIABLES[name][0], first[0].size
    if dims[0] == "probe":
        chunks: tuple[int, ...] = score_chunks(max(1, _HELD_VALUES // width), width)
    elif width > MAX_FEATURES:
        raise InputError(f"A sample has {width:,} features, and the limit is {MAX_FEATURES:,}. Reduce them.")
    else:
        chunks = (rows_per_chunk(first.shape, first.dtype), *first.shape[1:])
    array, count = None, 0
    for band in _bands(chain([first], slabs), chunks[0]):
        array = array or writer.create(name, dims, band.shape, band.dtype, chunks)
        array = array.resized((count + len(band), *band.shape[1:]))
        write_region(array, (count, *[0] * (band.ndim - 1)), band)
        count += len(band)
    assert array
    writer.save_shape(array)
    return array


def _bands(slabs: Iterator[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    """The same rows, in whole chunks."""
    held, count, shape = [], 0, None
    for slab in slabs:
        if slab.shape[1:] != (shape := shape or slab.shape[1:]):
            raise InputError(f"Some rows have {slab[0].size:,} values, and earlier ones have {np.prod(shape):,}.")
        held.append(slab)
        if (count := count + len(slab)) >= rows:
            joined, whole = np.concatenate(held), count - count % rows
            yield joined[:whole]
            held, count = [joined[whole:]], count % rows
    if count:
        yield np.concatenate(held)
