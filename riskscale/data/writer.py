"""The one way in which riskscale writes a Zarr store: checksummed, versioned, and marked complete last."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from riskscale.data.arrays import create_array, save_metadata, write_region
from riskscale.data.location import Location
from riskscale.data.output import Output
from riskscale.data.stored import StoredArray
from riskscale.errors import InputError, check_format_version

FORMAT_VERSION = 1
MARK = "riskscale"  # The group attribute that holds a store's role, format version and state.
GROUP = "zarr.json"


def read_mark(store: Location) -> dict[str, Any] | None:
    """What riskscale noted on a store that it wrote, or None for anything else."""
    try:
        mark = json.loads((Output(store, GROUP).current() / GROUP).read() or b"{}")["attributes"][MARK]
    except (ValueError, KeyError, TypeError):
        return None
    return mark if isinstance(mark, dict) else None


def check_mark(store: Location, mark: Mapping[str, Any]) -> None:
    check_format_version(mark.get("format_version"), FORMAT_VERSION, store)
    if not mark.get("complete"):
        raise InputError(f"{store} is unfinished: the command that wrote it did not end. Run that command again.")


def replaceable_files(store: Location, role: str, *, overwrite: bool) -> set[str]:
    """The files that riskscale wrote there. Only an unfinished store, or on request a finished one, may be replaced."""
    mark, files = read_mark(store) or {}, Output(store, GROUP).files()
    own = {name for name in files if re.search(r"\.[0-9a-f]{32}\.partial$", name)}  # A write that was cut short.
    if mark.get("role") != role:
        if store.stamp() or files - own:
            raise InputError(f"{store} exists and is not a riskscale {role} store. Choose another path.")
        return own
    if mark.get("complete") and not overwrite:
        raise InputError(f"{store} already holds a finished store. Choose another path, or pass --overwrite.")
    variables = "|".join(map(re.escape, mark.get("variables", ()))) if mark.get("complete") else "[^/]+"
    return own | {GROUP} | set(filter(re.compile(rf"({variables})/(zarr\.json|c(/\d+)*)").fullmatch, files))


def replacing_store(
    store: Location, role: str, inputs: Iterable[Location] = (), *, overwrite: bool
) -> AbstractContextManager[tuple[Location, Location]]:
    """Yields a folder in which to write the new store, and one for scratch files. See ``Output.replacing``."""
    if not store.is_local and store.url.count("/") < 3:
        raise InputError(f"{store} is a whole bucket. Name a folder in it.")
    output = Output(store, GROUP)

    def check() -> set[str]:
        output.check_inputs({GROUP}, inputs)
        output.check_inputs(old := replaceable_files(store, role, overwrite=overwrite), inputs)
        return old

    return output.replacing(check)


class StoreWriter:
    """Writes a store in a folder that holds nothing else, such as a draft."""

    def __init__(self, store: Location, role: str, attributes: Mapping[str, Any] | None = None) -> None:
        self.store, self._role, self._attributes = store, role, dict(attributes or {})
        self.arrays: dict[str, StoredArray] = {}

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
        mark = {"role": self._role, "format_version": FORMAT_VERSION, "complete": True, "variables": list(self.arrays)}
        group = {"zarr_format": 3, "node_type": "group", "attributes": {**self._attributes, MARK: mark}}
        (self.store / GROUP).write(json.dumps(group, indent=2, allow_nan=False).encode())
