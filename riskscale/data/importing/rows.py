"""What a format's reader hands to the writer.

Write slabs of rows to a store, without knowing how many there will be.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from riskscale.data.arrays import StoredArray, rows_per_chunk, score_chunks, write_region
from riskscale.data.importing.tables import Table
from riskscale.data.schema import MAX_FEATURES, VARIABLES
from riskscale.data.stores import StoreWriter
from riskscale.errors import InputError

Column: TypeAlias = pa.Array | np.ndarray


@dataclass(frozen=True)
class Rows:
    """A matrix, embeddings or images. ``variables`` is called once all the slabs have been read."""

    main: str
    slabs: Iterable[np.ndarray]
    variables: Callable[[], dict[str, Column]]
    compared: Iterable[np.ndarray] | None = None
    higher_is_better: bool | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PairColumns:
    """A table with a row for each comparison, and the position of each role in it."""

    table: Table
    probe: int | str  # Text, if the whole table is of one probe.
    gallery: int
    score: int | None  # None for a list of the pairs that count.
    probe_subject: int | None = None
    gallery_subject: int | None = None
    mated: int | None = None
    attributes: tuple[int, ...] = ()  # Of the probe.
    status: tuple[int, int] | None = None  # A search's return code, and whether the row holds a candidate.
    may_be_empty: bool = False  # Whether a row with no score stands for a search that returned nothing.


@dataclass(frozen=True)
class Pairs:
    sources: list[PairColumns]
    higher_is_better: bool | None = None
    attribute_names: tuple[str, ...] = ()
    are_candidates: bool = False
    is_ranked: bool = False  # It has a column of ranks, as lists of best matches do.
    has_sample_ids: bool = True  # Whether an id on both sides could be one sample.
    subjects: str | None = None  # A file that the format itself provides.
    notes: list[str] = field(default_factory=list)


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
