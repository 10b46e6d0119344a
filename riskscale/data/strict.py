"""A Zarr store that will not pass off a lost chunk as the fill value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.codecs import ShardingCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import WrapperStore

from riskscale.data.location import Location, storage_errors
from riskscale.errors import InputError

_ABSENT = 2**64 - 1  # The offset that a shard's index gives to a chunk that was never written.


def lost_chunk(chunk: object, *, ours: bool) -> InputError:
    remedy = "Restore it, or write the store again."
    if not ours:
        remedy += " If absent chunks are meant to read as the fill value, pass --allow-missing-chunks."
    return InputError(f"Chunk {chunk} is missing. {remedy}")


@dataclass(frozen=True)
class ShardLayout:
    """Enough of a sharded array's geometry to tell which inner chunks a shard must hold."""

    shape: tuple[int, ...]
    shard: tuple[int, ...]
    codec: ShardingCodec

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(outer // inner for outer, inner in zip(self.shard, self.codec.chunk_shape, strict=True))

    def index_request(self) -> ByteRequest:
        checksums = len(self.codec.index_codecs) - 1
        size = 16 * math.prod(self.grid) + 4 * checksums
        return SuffixByteRequest(size) if self.codec.index_location.value == "end" else RangeByteRequest(0, size)

    def extent(self, index: bytes) -> int:
        """The byte at which the last inner chunk ends."""
        entries = np.frombuffer(index, "<u8", 2 * math.prod(self.grid)).reshape(-1, 2)
        return int(entries[entries[:, 0] != _ABSENT].sum(axis=1).max(initial=0))

    def is_whole(self, key: str, index: bytes) -> bool:
        position = [int(part) for part in key.replace(".", "/").split("/")[-len(self.shape) :]]
        inside = tuple(
            slice(0, -(-(length - at * outer) // inner))
            for length, at, outer, inner in zip(self.shape, position, self.shard, self.codec.chunk_shape, strict=True)
        )
        offsets = np.frombuffer(index, "<u8", 2 * math.prod(self.grid))[::2].reshape(self.grid)
        return not (offsets[inside] == _ABSENT).any()


class StrictStore(WrapperStore[Store]):
    """The chunks of one array. Metadata is read elsewhere, so every key asked for here must exist."""

    def __init__(self, array: Location, metadata: Any, *, ours: bool, allow_missing: bool) -> None:
        super().__init__(array.zarr_store(read_only=True))
        self._array, self._ours, self._allow_missing = array, ours, allow_missing
        self._whole_shards: set[str] = set()
        codecs: Any = metadata.codecs if metadata.zarr_format == 3 else [metadata.compressor]
        self._blosc = type(codecs[-1]).__name__ in ("Blosc", "BloscCodec")
        self._layout = None
        if len(codecs) == 1 and isinstance(codecs[0], ShardingCodec):
            self._layout = ShardLayout(metadata.shape, metadata.chunk_grid.chunk_shape, codecs[0])

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        with storage_errors(self._array / key):
            value = await self._store.get(key, prototype, byte_range)
            if value is None:
                if self._allow_missing:
                    return None
                raise lost_chunk(self._array / key, ours=self._ours)
            if not len(value):
                raise ValueError("it is empty")
            # Blosc trusts the length in its header, and would decode whatever memory follows a short chunk.
            if self._blosc and int.from_bytes(value[12:16].to_bytes(), "little") != len(value):
                raise ValueError("its length is not the one in its header")
            if self._layout and key not in self._whole_shards:
                await self._check_shard(key, self._layout, prototype)
                self._whole_shards.add(key)
            return value

    async def _check_shard(self, key: str, layout: ShardLayout, prototype: BufferPrototype) -> None:
        index = await self._store.get(key, prototype, layout.index_request())
        if index is not None and layout.extent(index.to_bytes()) > await self._store.getsize(key):
            raise ValueError("it is shorter than its index says")
        if index is None or not (self._allow_missing or layout.is_whole(key, index.to_bytes())):
            raise lost_chunk(f"inside shard {self._array / key}", ours=self._ours)
