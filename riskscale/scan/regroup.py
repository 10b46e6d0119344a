"""Bring each tester's templates together when a store interleaves them.

Each piece of the gallery is copied once, sorted by tester, into small chunks. A run of testers is then
one short run in each piece, where before it was scattered over every chunk of the store.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from distributed import Client

from riskscale.data.arrays import StoredArray, create_array, write_region
from riskscale.runtime.location import Location
from riskscale.runtime.scratch import once
from riskscale.runtime.tasks import run_all
from riskscale.scan.index import Testers
from riskscale.scan.sources import TileSource

_WORTH_IT = 3  # Times that the scan would otherwise read each chunk.
_PIECE_VALUES = 1 << 24


def regroup(client: Client, source: TileSource, testers: Testers, scratch: Location) -> tuple[TileSource, Testers]:
    axis, rows = source.gallery_axis, testers.rows
    if (np.diff(rows) > 0).all():
        return source, testers
    chunk = rows // source.gallery[0].chunks[axis]
    slabs = [chunk[start : start + source.slab_templates] for start in range(0, len(rows), source.slab_templates)]
    if sum(len(np.unique(slab)) for slab in slabs) <= _WORTH_IT * len(np.unique(chunk)):
        return source, testers

    shard = list(source.gallery[0].shape)
    if axis:
        shard[0] = min(source.gallery[0].chunks[0], source.block_probes)
    across = math.prod(shard) // shard[axis]
    inner = max(1, min(256, _PIECE_VALUES // across // 64))
    shard[axis] = piece = inner * -(-min(len(rows), max(1, _PIECE_VALUES // across)) // inner)
    chunks = [inner if dim == axis else length for dim, length in enumerate(shard)]

    by_row = np.argsort(rows)
    order = np.concatenate([np.sort(by_row[start : start + piece]) for start in range(0, len(rows), piece)])
    copies, calls = [], []
    for number, array in enumerate(source.gallery):
        shape = [len(rows) if dim == axis else length for dim, length in enumerate(array.shape)]
        copies.append(copy := create_array(scratch / f"regrouped-{number}", shape, array.dtype, chunks, shards=shard))
        bands = [slice(top, top + shard[0]) for top in range(0, shape[0], shard[0])] if axis else [None]
        for start in range(0, len(rows), piece):
            calls += [(array, copy, band, start, rows[order[start : start + piece]]) for band in bands]
    once(scratch / "regrouped.done", partial(run_all, client, "Regrouping", _copy, calls))
    return source.with_gallery(tuple(copies)), replace(testers, rows=np.argsort(order))


def _copy(array: StoredArray, copy: StoredArray, band: slice | None, start: int, templates: np.ndarray) -> None:
    if band is None:
        write_region(copy, (start, *[0] * (len(array.shape) - 1)), array.read(templates))
    else:
        write_region(copy, (band.start, start), array.read(band, templates))
