"""A quick read of one local chunk that is nothing but its values and a checksum, as our own floats are.

Zarr copies every chunk once more, on one thread for the whole process, and that costs as much as scanning it.
"""

import math
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from riskscale.data.strict import CHECKSUM, RAW, file_shape

_FLOATS = {"float16": "<f2", "float32": "<f4", "float64": "<f8"}


def is_plain(metadata: Any) -> bool:
    document = metadata.to_dict()
    return list(document.get("codecs", ())) == [RAW, CHECKSUM] and str(document["data_type"]) in _FLOATS


def read_chunk(folder: str, metadata: Any, selectors: tuple[slice | np.ndarray, ...]) -> np.ndarray | None:
    """None unless the selectors choose just one chunk and it is sound. Zarr then reads it, or finds the fault."""
    document = metadata.to_dict()
    chunk, position, inside = file_shape(document), [], []
    for selector, step, length in zip(selectors, chunk, document["shape"], strict=True):
        if not isinstance(selector, slice):
            return None
        start, stop, stride = selector.indices(length)
        if stride != 1 or start % step or stop != min(start + step, length):
            return None
        position.append(start // step)
        inside.append(slice(stop - start))
    dtype = np.dtype(_FLOATS[document["data_type"]])
    try:
        data = np.fromfile(Path(folder, metadata.encode_chunk_key(tuple(position))), np.uint8)
    except OSError:
        return None
    values, checksum = data[:-4], int.from_bytes(data[-4:].tobytes(), "little")
    if len(values) != math.prod(chunk) * dtype.itemsize or google_crc32c.value(values) != checksum:
        return None
    return values.view(dtype).reshape(chunk)[tuple(inside)]
