"""The one way in which riskscale writes a Zarr store: checksummed, versioned, and marked complete last."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from riskscale.data.arrays import create_array, save_metadata, write_region
from riskscale.data.location import Location
from riskscale.data.stored import StoredArray
from riskscale.errors import InputError, check_format_version

FORMAT_VERSION = 1
MARK = "riskscale"  # The group attribute that holds a store's role, format version and state.


def read_mark(store: Location) -> dict[str, Any] | None:
    """What riskscale noted on a store that it wrote, or None for anything else."""
    try:
        mark = json.loads((store / "zarr.json").read() or b"{}")["attributes"][MARK]
    except (ValueError, KeyError, TypeError):
        return None
    return mark if isinstance(mark, dict) else None


def check_mark(store: Location, mark: Mapping[str, Any]) -> None:
    check_format_version(mark.get("format_version"), FORMAT_VERSION, store)
    if not mark.get("complete"):
        raise InputError(f"{store} is unfinished: the command that wrote it did not end. Run that command again.")


def check_target(store: Location, role: str, *, overwrite: bool) -> None:
    """Refuse to write over anything but an unfinished store or, when asked, a finished one of this role."""
    if not store.can_list:
        raise InputError(f"{store} is read-only. Write to a path or an object store.")
    if not store.is_local and store.url.count("/") < 3:
        raise InputError(f"{store} is a whole bucket. Name a folder in it.")
    for parent in Path(store.url).parents if store.is_local else ():
        if parent.is_file():
            raise InputError(f"{parent} is a file, so nothing can be written below it. Choose another path.")
    mark = read_mark(store)
    if mark is None or mark.get("role") != role:
        # A run that is killed in its very first write leaves a partial file, and no mark.
        if store.stamp() or any(not re.fullmatch(r"\.[0-9a-f]{32}\.partial", name) for name in store.files()):
            raise InputError(f"{store} exists and is not a riskscale {role} store. Choose another path.")
    elif mark.get("complete") and not overwrite:
        raise InputError(f"{store} already holds a finished store. Choose another path, or pass --overwrite.")


class StoreWriter:
    """Starts an empty store in place of whatever ``check_target`` allowed."""

    def __init__(self, store: Location, role: str, attributes: Mapping[str, Any] | None = None) -> None:
        self.store, self._role, self._attributes = store, role, dict(attributes or {})
        self.arrays: dict[str, StoredArray] = {}
        self._mark(complete=False)
        for name in {name.split("/")[0] for name in store.files()} - {"zarr.json"}:
            (store / name).remove()

    @classmethod
    @contextmanager
    def replacing(cls, store: Location, role: str, attributes: Mapping[str, Any]) -> Iterator["StoreWriter"]:
        """Finishes the store, or removes it if that fails. On a disk, an old store stays until the new one is whole."""
        aside = store.is_local and (read_mark(store) or {}).get("complete")
        writer = cls(Location(f"{store}.{uuid4().hex[:8]}.riskscale-work") if aside else store, role, attributes)
        try:
            yield writer
        except BaseException:
            with suppress(OSError):
                writer.store.remove()
            raise
        writer.finish()
        if aside:
            store.remove()
            Path(writer.store.url).rename(store.url)

    def create(
        self,
        name: str,
        dims: Sequence[str],
        shape: Sequence[int],
        dtype: Any,
        chunks: Sequence[int] | None = None,
    ) -> StoredArray:
        """An empty array, for tasks to fill with ``write_region``."""
        self.arrays[name] = create_array(self.store / name, shape, dtype, chunks, dims=dims)
        return self.arrays[name]

    def save_shape(self, array: StoredArray) -> None:
        """Of an array that has grown since it was created."""
        self.arrays[array.location.name] = array
        save_metadata(array)

    def remove(self, name: str) -> None:
        self.arrays.pop(name).location.remove()

    def put(self, name: str, dims: Sequence[str], values: np.ndarray) -> None:
        if values.dtype.kind in "OU":
            values = values.astype(np.dtypes.StringDType())
        write_region(self.create(name, dims, values.shape, values.dtype), (0,) * values.ndim, values)

    def finish(self) -> None:
        self._mark(complete=True)

    def _mark(self, *, complete: bool) -> None:
        mark = {
            "role": self._role,
            "format_version": FORMAT_VERSION,
            "complete": complete,
            "variables": list(self.arrays),
        }
        group = {"zarr_format": 3, "node_type": "group", "attributes": {**self._attributes, MARK: mark}}
        (self.store / "zarr.json").write(json.dumps(group, indent=2, allow_nan=False).encode())
