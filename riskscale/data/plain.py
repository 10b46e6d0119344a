"""A quick read of one local chunk that is nothing but its values and a checksum, as our own floats are.

Zarr copies every chunk once more, on one thread for the whole process, and that costs as much as scanning it.
"""

import math
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from zarr.codecs import BytesCodec, Crc32cCodec


def is_plain(metadata: Any) -> bool:
    codecs = (BytesCodec(endian="little"), Crc32cCodec())
    return metadata.zarr_format == 3 and metadata.codecs == codecs and metadata.dtype.to_native_dtype().kind == "f"


def read_chunk(folder: str, metadata: Any, selectors: tuple[slice | np.ndarray, ...]) -> np.ndarray | None:
    """None unless the selectors choose just one chunk and it is sound. Zarr then reads it, or finds the fault."""
    chunk, position, inside = metadata.chunk_grid.chunk_shape, [], []
    for selector, step, length in zip(selectors, chunk, metadata.shape, strict=True):
        if not isinstance(selector, slice):
            return None
        start, stop, stride = selector.indices(length)
        if stride != 1 or start % step or stop != min(start + step, length):
            return None
        position.append(start // step)
        inside.append(slice(stop - start))
    dtype = metadata.dtype.to_native_dtype().newbyteorder("<")
    try:
        data = np.fromfile(Path(folder, metadata.encode_chunk_key(tuple(position))), np.uint8)
    except OSError:
        return None
    values, checksum = data[:-4], int.from_bytes(data[-4:].tobytes(), "little")
    if len(values) != math.prod(chunk) * dtype.itemsize or google_crc32c.value(values) != checksum:
        return None
    return values.view(dtype).reshape(chunk)[tuple(inside)]
