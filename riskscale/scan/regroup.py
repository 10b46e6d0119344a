"""Copy the gallery with each tester's templates together, if the store has them scattered.

A store that is sorted by camera, say, has a subject's templates in many chunks, and every task would read them all.
So each large stretch of the gallery is sorted by tester, and copied to scratch as one shard of small chunks. A run of
testers is then a few chunks of each shard.
"""

import math
from dataclasses import replace

import numpy as np
from distributed import Client

from riskscale.runtime.checkpoint import Step
from riskscale.runtime.pieces import Piece, load, numbers
from riskscale.runtime.tasks import run_all
from riskscale.scan.gallery import Gallery
from riskscale.scan.sources import TileSource
from riskscale.storage.arrays import StoredArray, create_array, write_shard
from riskscale.storage.location import Location

_MOST_READS = 3  # The gallery is regrouped if the scan would read each of its chunks more often than this.
_SHARD_VALUES = 1 << 24  # One task holds a shard in memory.
_LEAST_CHUNKS = 64  # In a full shard, so that a run of testers reads little more than its own templates.
_MOST_CHUNK_TEMPLATES = 256  # For the same reason, where the templates are short.


def regroup_gallery(
    client: Client, source: TileSource, gallery: Gallery, scratch: Location
) -> tuple[TileSource, Gallery]:
    """``regroup``, which the client needs every template's row for, unless the workers find that it is not needed."""
    if gallery.in_order:
        return source, gallery
    chunks_read = np.concatenate(gallery.each(_chunks_read_for_piece, source))
    if not _is_scattered(chunks_read):
        return source, gallery
    old_rows = np.concatenate(gallery.each(_rows_of_piece))
    source, new_rows = regroup(client, source, old_rows, scratch)
    return source, gallery.saved(scratch / "moved", new_rows)


def _rows_of_piece(piece: Piece) -> np.ndarray:
    return numbers(load(piece), "row")


def _chunks_read_for_piece(piece: Piece, source: TileSource) -> np.ndarray:
    return _chunks_read(_rows_of_piece(piece), source)


def _chunks_read(rows: np.ndarray, source: TileSource) -> np.ndarray:
    """The chunks that the scan would read for these templates. A chunk is listed once for each slab that needs it."""
    templates_in_chunk = source.gallery[0].chunks[source.gallery_axis]
    chunk_of_template = rows // templates_in_chunk
    slab = source.slab_templates
    by_slab = [np.unique(chunk_of_template[start : start + slab]) for start in range(0, len(rows), slab)]
    return np.concatenate(by_slab)


def _is_scattered(chunks_read: np.ndarray) -> bool:
    return len(chunks_read) > _MOST_READS * len(np.unique(chunks_read))


def regroup(client: Client, source: TileSource, rows: np.ndarray, scratch: Location) -> tuple[TileSource, np.ndarray]:
    """``rows`` are the templates, in the order of the scan. Returns a source and rows to use in place of these."""
    is_in_order = (np.diff(rows) > 0).all()
    if is_in_order or not _is_scattered(_chunks_read(rows, source)):
        return source, rows
    axis = source.gallery_axis
    shard_shape, chunk_shape = _layout_of_copy(source, len(rows))
    shard_starts = range(0, len(rows), shard_shape[axis])

    # A shard takes templates that lie together in the store, and holds them in the order of the scan.
    by_stored_row = np.argsort(rows)
    in_shards = [np.sort(by_stored_row[start : start + shard_shape[axis]]) for start in shard_starts]

    step = Step(scratch / "regrouped")
    copies = []
    calls = []
    for number, array in enumerate(source.gallery):
        shape = list(array.shape)
        shape[axis] = len(rows)
        copy = create_array(
            step.location / str(number), shape, array.dtype, chunk_shape[: len(shape)], shards=shard_shape[: len(shape)]
        )
        copies.append(copy)
        for start, templates in zip(shard_starts, in_shards, strict=True):
            calls += [(array, copy, band, start, rows[templates]) for band in _bands(shape, shard_shape, axis)]

    def copy_shards() -> None:
        run_all(client, "Regrouping", _copy_shard, calls)

    step.do(copy_shards)
    new_rows = np.argsort(np.concatenate(in_shards))
    return replace(source, gallery=tuple(copies)), new_rows


def _layout_of_copy(source: TileSource, templates: int) -> tuple[list[int], list[int]]:
    """The shapes of a shard and of a chunk."""
    stored = source.gallery[0]
    axis = source.gallery_axis
    shard_shape = list(stored.shape)
    if axis == 1:  # In a matrix of scores, a shard holds only a band of the probes.
        shard_shape[0] = min(stored.chunks[0], source.block_probes)
    values_in_template = math.prod(shard_shape) // shard_shape[axis]
    templates_that_fit = max(1, _SHARD_VALUES // values_in_template)
    templates_in_chunk = max(1, min(_MOST_CHUNK_TEMPLATES, templates_that_fit // _LEAST_CHUNKS))
    chunks_in_shard = math.ceil(min(templates, templates_that_fit) / templates_in_chunk)
    shard_shape[axis] = chunks_in_shard * templates_in_chunk
    chunk_shape = list(shard_shape)
    chunk_shape[axis] = templates_in_chunk
    return shard_shape, chunk_shape


def _bands(shape: list[int], shard_shape: list[int], gallery_axis: int) -> list[slice | None]:
    """The probes of each row of shards, in a matrix of scores. Features have no such bands."""
    if gallery_axis == 0:
        return [None]
    return [slice(top, top + shard_shape[0]) for top in range(0, shape[0], shard_shape[0])]


def _copy_shard(array: StoredArray, copy: StoredArray, band: slice | None, start: int, templates: np.ndarray) -> None:
    if band is None:
        corner = [start] + [0] * (len(array.shape) - 1)
        write_shard(copy, corner, array.read(templates))
    else:
        write_shard(copy, [band.start, start], array.read(band, templates))
