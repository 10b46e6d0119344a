"""Write single chunks of a ``planned_array`` whose chunks are whole rows, in the calling thread.

Zarr would encode them on one thread for the whole process, and make several copies of each id on the way.
"""

from collections.abc import Sequence

import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.storage.arrays import ZSTD_LEVEL, StoredArray
from riskscale.storage.checksums import with_checksum
from riskscale.storage.location import Location

_COMPRESSOR = numcodecs.Zstd(ZSTD_LEVEL)


def write_chunk(array: StoredArray, number: int, slabs: Sequence[np.ndarray | pa.Array]) -> None:
    """The slabs together are the chunk's rows. Text comes as Arrow arrays."""
    is_text = isinstance(slabs[0], pa.Array)
    content = _as_vlen_utf8(pa.concat_arrays(slabs)) if is_text else [_as_bytes(slab) for slab in slabs]
    if array.dtype.kind != "f":
        content = [np.frombuffer(_COMPRESSOR.encode(np.concatenate(content)), np.uint8)]
    _file(array, number).write(with_checksum(content))


def _file(array: StoredArray, number: int) -> Location:
    return array.location / array.metadata.encode_chunk_key((number, *[0] * (len(array.axes) - 1)))


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return values.astype(values.dtype.newbyteorder("<"), order="C", copy=False).ravel().view(np.uint8)


def _as_vlen_utf8(text: pa.Array) -> list[np.ndarray]:
    """Zarr's codec for text: the number of values, and then each one's length and bytes. The numbers are uint32."""
    lengths = pc.binary_length(text).to_numpy().astype("<u4")
    length_fields = pa.Array.from_buffers(pa.binary(lengths.itemsize), len(text), [None, pa.py_buffer(lengths)])
    kind = pa.large_binary()
    records = pc.binary_join_element_wise(length_fields.cast(kind), text.cast(kind), pa.scalar(b"", kind))
    _, _, joined = records.buffers()
    count = np.array([len(text)], "<u4").view(np.uint8)
    return [count, np.frombuffer(joined, np.uint8, count=lengths.nbytes + int(lengths.sum()))]
