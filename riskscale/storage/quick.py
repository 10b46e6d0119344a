"""Read whole chunks of floats in the calling thread, from a file or a shard, on a disk or in an object store.

Zarr would copy a chunk once or twice more, on one thread for the whole process, which takes as long as scanning it.
Only the usual codecs are read here. Anything else, and any chunk that is absent or unsound, is left to Zarr, whose
reading is checked for lost chunks and names the damage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numcodecs
import numpy as np

from riskscale.storage.checksums import without_checksum
from riskscale.storage.chunks import CHECKSUM, RAW, Document, file_shape, last_shard
from riskscale.storage.location import Location

if TYPE_CHECKING:
    from zarr.core.metadata import ArrayMetadata

_FLOATS = {"float16": "<f2", "float32": "<f4", "float64": "<f8"}
_COMPRESSORS = {"zstd": numcodecs.Zstd(), "blosc": numcodecs.Blosc()}


@dataclass(frozen=True)
class QuickReader:
    location: Location
    metadata: "ArrayMetadata"
    document: Document
    shard: Document | None
    codecs: list[str]  # Those that follow the bytes.
    indexes: dict[str, np.ndarray] = field(default_factory=dict)  # Of the shards that have been read from.

    @classmethod
    def of(cls, location: Location, metadata: "ArrayMetadata") -> "QuickReader | None":
        """None unless it is a Zarr 3 array of little-endian floats, with at most one compressor and a checksum."""
        document: Document = metadata.to_dict()
        shard = last_shard(document) if len(document.get("codecs", ())) == 1 else None
        first, *rest = (shard or document).get("codecs", [None])
        names = [codec["name"] for codec in rest]
        is_usual = names in ([*one, *two] for one in ([], ["zstd"], ["blosc"]) for two in ([], [CHECKSUM["name"]]))
        if first == RAW and is_usual and str(document["data_type"]) in _FLOATS and document["shape"]:
            return cls(location, metadata, document, shard, names)
        return None

    @property
    def _chunk(self) -> Sequence[int]:
        return self.shard["chunk_shape"] if self.shard else file_shape(self.document)

    def read(self, selectors: tuple[slice | np.ndarray, ...]) -> np.ndarray | None:
        """The values, if the selectors choose exactly one chunk or, on a disk, any run of rows from a stack of them.

        An object store is slow to answer, so several chunks are left to Zarr, which asks for them all at once.
        """
        rows, *others = selectors
        values = self._read_chunk(selectors)
        if values is not None or not self.location.is_local or not isinstance(rows, slice):
            return values
        start, stop, stride = rows.indices(self.document["shape"][0])
        if stride != 1 or start >= stop:
            return None
        chunk_rows = self._chunk[0]
        pieces = []
        for first in range(start - start % chunk_rows, stop, chunk_rows):
            chunk = self._read_chunk((slice(first, first + chunk_rows), *others))
            if chunk is None:
                return None
            pieces.append(chunk[max(0, start - first) : stop - first])
        return np.concatenate(pieces)

    def _read_chunk(self, selectors: tuple[slice | np.ndarray, ...]) -> np.ndarray | None:
        """The values, if the selectors choose exactly one chunk and it is sound."""
        chunk = self._chunk
        position = []
        inside = []
        for selector, step, length in zip(selectors, chunk, self.document["shape"], strict=True):
            if not isinstance(selector, slice):
                return None
            start, stop, stride = selector.indices(length)
            if stride != 1 or start % step or stop != min(start + step, length) or start >= stop:
                return None
            position.append(start // step)
            inside.append(slice(stop - start))
        try:
            data = self._stored(np.array(position), np.floor_divide(file_shape(self.document), chunk))
            for codec in reversed(self.codecs):
                data = without_checksum(data) if codec == CHECKSUM["name"] else _decompressed(data, codec)
            values = data.view(_FLOATS[self.document["data_type"]]).reshape(chunk)
        except ConnectionError:
            raise
        except (OSError, ValueError, RuntimeError):
            return None
        return (values if values.flags.writeable else values.copy())[tuple(inside)]

    def _stored(self, position: np.ndarray, in_a_file: np.ndarray) -> np.ndarray:
        key = self.metadata.encode_chunk_key(tuple((position // in_a_file).tolist()))
        file = self.location / key
        if not self.shard:
            return file.read_range()
        if key not in self.indexes:
            has_checksum = len(self.shard["index_codecs"]) > 1
            size = 16 * math.prod(in_a_file) + 4 * has_checksum
            index = file.read_range(-int(size) if self.shard["index_location"] == "end" else 0, int(size))
            self.indexes[key] = (without_checksum(index) if has_checksum else index).view("<u8").reshape(*in_a_file, 2)
        start, length = self.indexes[key][tuple(position % in_a_file)].tolist()
        if start >= 2**62 or not 0 < length < 2**31:
            raise ValueError("the chunk is absent")
        return file.read_range(start, length)


def _decompressed(data: np.ndarray, codec: str) -> np.ndarray:
    # Blosc trusts the length in its header, and would decode whatever memory follows a short chunk.
    if not len(data) or (codec == "blosc" and int.from_bytes(data[12:16].tobytes(), "little") != len(data)):
        raise ValueError("the chunk is short")
    return np.frombuffer(_COMPRESSORS[codec].decode(data), np.uint8)
