"""One array of a Zarr store, which a task can read a piece of."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath

from riskscale.data import plain
from riskscale.data.location import Location
from riskscale.data.strict import StrictStore
from riskscale.errors import InputError

Selector = slice | np.ndarray


@dataclass(frozen=True)
class StoredArray:
    """Reads never hide a lost or corrupt chunk. ``axes`` gives the stored axis behind each of this one's."""

    location: Location
    metadata: Any
    axes: tuple[int, ...]
    ours: bool = True
    allow_missing: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_array"}

    @cached_property
    def _array(self) -> zarr.Array:
        store = StrictStore(self.location, self.metadata, ours=self.ours, allow_missing=self.allow_missing)
        return zarr.Array(zarr.AsyncArray(self.metadata, StorePath(store)))

    @property
    def _file_shape(self) -> tuple[int, ...]:
        return self.metadata.chunk_grid.chunk_shape

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.metadata.shape[axis] for axis in self.axes)

    @property
    def dims(self) -> tuple[Any, ...]:
        return tuple(
            getattr(self.metadata, "dimension_names", None) or self.metadata.attributes.get("_ARRAY_DIMENSIONS", ())
        )

    @property
    def metadata_file(self) -> Location:
        return self.location / ("zarr.json" if self.metadata.zarr_format == 3 else ".zarray")

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of the least piece that can be read."""
        return tuple(self._array.chunks[axis] for axis in self.axes)

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    @cached_property
    def is_plain(self) -> bool:
        """Whether reading exactly one chunk is quicker than reading several."""
        return self.location.is_local and bool(self.axes) and plain.is_plain(self.metadata)

    def lines_up(self, *positions: np.ndarray) -> bool:
        """Whether the positions along each axis start on a chunk and run on without a gap."""
        return all(
            isinstance(run := _as_slice(at), slice) and run.start % step == 0
            for at, step in zip(positions, self.chunks, strict=True)
        )

    def read(self, *selectors: Selector) -> np.ndarray:
        """The rows (and columns, and so on) chosen by slices or by arrays of positions."""
        stored = self._stored([*map(_as_slice, selectors), *[slice(None)] * (len(self.axes) - len(selectors))])
        values = plain.read_chunk(self.location.url, self.metadata, stored) if self.is_plain else None
        if values is None:
            values = self._get(self._array.oindex if self.axes else self._array, stored)
        return np.transpose(values, self.axes)

    def points(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Single cells of a matrix, reading only the chunks that hold them."""
        if not len(rows):
            return np.empty(0, self.dtype)
        return self._get(self._array.vindex, self._stored([rows, columns]))

    def whole(self) -> np.ndarray:
        return self.read()

    def planned(self, scratch: Location) -> "StoredArray":
        return self

    share = planned

    def files(self) -> Iterator[tuple[str, tuple[slice, ...]]]:
        """The name of each chunk or shard file, with the stored region that it covers."""
        counts = [-(-length // step) for length, step in zip(self.metadata.shape, self._file_shape, strict=True)]
        for position in itertools.product(*map(range, counts)):
            region = (slice(at * n, (at + 1) * n) for at, n in zip(position, self._file_shape, strict=True))
            yield self.metadata.encode_chunk_key(position), tuple(region)

    def _stored(self, chosen: list[Selector]) -> tuple[Selector, ...]:
        return tuple(chosen[axis] for axis in np.argsort(self.axes))

    def _get(self, indexer: Any, stored: tuple[Selector, ...]) -> np.ndarray:
        try:
            return np.asarray(indexer[stored])
        except (InputError, ConnectionError, PermissionError, MemoryError):
            raise
        except Exception:  # Each codec has errors of its own, and none of them names the chunk.
            self._name_corrupt_chunk(stored)
            raise

    def _name_corrupt_chunk(self, stored: tuple[Selector, ...]) -> None:
        wanted = [np.zeros(length, bool) for length in self.metadata.shape]
        for mask, selector in zip(wanted, stored, strict=True):
            mask[selector] = True
        for key, region in self.files():
            try:
                if all(mask[part].any() for mask, part in zip(wanted, region, strict=True)):
                    self._array[region]
            except (InputError, ConnectionError, PermissionError, MemoryError):
                raise
            except Exception as error:
                if getattr(error, "errno", None):
                    raise
                cause = str(error).partition("\n")[0].partition(". ")[0]
                raise InputError(
                    f"Chunk {self.location / key} is corrupt ({cause}). Restore it, or write the store again."
                ) from None


def _as_slice(selector: Selector) -> Selector:
    """Zarr copies a slice several times as fast as a list of the same positions."""
    if isinstance(selector, np.ndarray) and len(selector) and (np.diff(selector) == 1).all():
        return slice(int(selector[0]), int(selector[-1]) + 1)
    return selector
