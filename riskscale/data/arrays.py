"""Create Zarr arrays with checksums, and write blocks of them."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from riskscale.data.location import Location, storage_errors
from riskscale.data.stored import StoredArray

CHUNK_BYTES = 4 << 20

# Left to itself, Zarr skips a chunk that holds only the fill value, and it would look lost.
_CONFIG: Any = {"write_empty_chunks": True}


def rows_per_chunk(shape: Sequence[int], dtype: Any) -> int:
    return max(1, CHUNK_BYTES // max(1, np.dtype(dtype).itemsize * math.prod(shape[1:])))


def score_chunks(probes: int, templates: int) -> tuple[int, int]:
    """About a million scores, in a shape that suits the scan."""
    rows = min(probes, max(512, 2**20 // max(templates, 256)))
    return rows, min(templates, 2**20 // rows)


def create_array(location: Location, *layout: Any, **options: Any) -> StoredArray:
    """Takes the arguments of ``planned_array``. Chunks that are already there stay, until they are written again."""
    save_metadata(array := planned_array(location, *layout, **options))
    return array


def save_metadata(array: StoredArray) -> None:
    array.metadata_file.write(json.dumps(array.document, indent=2).encode())


def planned_array(
    location: Location,
    shape: Sequence[int],
    dtype: Any,
    chunks: Sequence[int] | None = None,
    *,
    dims: Sequence[str] | None = None,
    shards: Sequence[int] | None = None,
) -> StoredArray:
    dtype = np.dtype(dtype)
    chunks = chunks or (rows_per_chunk(shape, dtype), *shape[1:])[: len(shape)]
    if shards is None:
        chunks = [max(1, min(step, length)) for step, length in zip(chunks, shape, strict=True)]
    # Floats hardly compress, and take twice as long to read if they are.
    compressors = [Crc32cCodec()] if dtype.kind == "f" else [ZstdCodec(level=1), Crc32cCodec()]
    array = zarr.create_array(
        zarr.storage.MemoryStore(),
        shape=tuple(map(int, shape)),
        dtype=dtype if dtype.isnative else dtype.newbyteorder("="),
        chunks=tuple(map(int, chunks)),
        shards=tuple(map(int, shards)) if shards else None,
        compressors=compressors,
        dimension_names=dims,
    )
    return StoredArray(location, array.metadata, tuple(range(len(shape))))


def write_region(array: StoredArray, corner: Sequence[int], values: np.ndarray) -> None:
    """Write a block. Two tasks must never write to one chunk or shard: one of the writes would be lost."""
    path = zarr.storage.StorePath(array.location.zarr_store(read_only=False))
    region = tuple(slice(start, start + length) for start, length in zip(corner, values.shape, strict=True))
    with storage_errors(array.location):
        zarr.Array(zarr.AsyncArray(array.metadata, path, _CONFIG))[region] = values
