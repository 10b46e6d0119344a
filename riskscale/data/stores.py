"""Write and open Zarr stores: groups of arrays, such as an input, a model or a scan's summary.

    with replacing_store(location, "input", overwrite=False) as (draft, scratch):
        writer = StoreWriter(draft, "input")
        writer.put("features", ("sample", "feature"), vectors)
        writer.finish()

A store that riskscale writes carries a *mark*: a group attribute with its role, its format version and its variables.
The mark is written last, so an unfinished store is never taken for a whole one, and only a marked store is ever
replaced. ``open_store`` also opens other programs' stores, in Zarr 2 or 3, sharded or not.
"""

import base64
import hashlib
import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr

from riskscale.data.arrays import StoredArray, create_array, save_metadata, write_region
from riskscale.data.chunks import lost_chunk
from riskscale.data.coding import Coding
from riskscale.data.damage import reporting_damage
from riskscale.data.schema import MAIN, VARIABLES, axis_order
from riskscale.errors import InputError, check_format_version
from riskscale.runtime.location import Location, storage_errors
from riskscale.runtime.output import Output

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
        """Record the new shape of an array that has grown since it was created."""
        self.arrays[array.location.name] = array
        save_metadata(array)

    def remove(self, name: str) -> None:
        self.arrays.pop(name).location.remove()

    def put(self, name: str, dims: Sequence[str], values: np.ndarray) -> None:
        """Create an array and write all of it."""
        if values.dtype.kind in "OU":
            values = values.astype(np.dtypes.StringDType())
        write_region(self.create(name, dims, values.shape, values.dtype), (0,) * values.ndim, values)

    def finish(self, attributes: Mapping[str, Any] | None = None) -> None:
        """Write the mark, which makes the store complete, with any attributes that were not known at first."""
        self._attributes.update(attributes or {})
        mark = {"role": self._role, "format_version": FORMAT_VERSION, "complete": True, "variables": list(self.arrays)}
        group = {"zarr_format": 3, "node_type": "group", "attributes": {**self._attributes, MARK: mark}}
        (self.store / GROUP).write(json.dumps(group, indent=2, allow_nan=False).encode())


@dataclass(frozen=True)
class OpenStore:
    arrays: dict[str, StoredArray]
    attributes: dict[str, Any]

    def fingerprint(self) -> str:
        """A digest of the metadata and of each chunk file's size and time, which needs no chunk to be read."""
        digest = hashlib.sha256(json.dumps(self.attributes, sort_keys=True, default=str).encode())
        for name, array in sorted(self.arrays.items()):
            dtype = replace(array, coding=None).dtype
            digest.update(f"{name} {array.shape} {dtype} {array.metadata.fill_value!r}".encode())
            if (coding := array.coding) and name in (*MAIN, "mated_scores"):  # It changes what the values mean.
                digest.update(f"{coding.missing} {coding.scale} {coding.offset} {coding.is_unsigned}".encode())
            listed = array.location.files() if array.location.can_list else None
            for key, _ in array.files():
                stamp = (array.location / key).stamp() if listed is None else listed.get(key)
                if stamp is None and not array.allow_missing and (array.ours or name in VARIABLES):
                    raise lost_chunk(array.location / key, ours=array.ours)
                digest.update(f"{key} {stamp}".encode())
        return digest.hexdigest()


def open_store(store: Location, *, allow_missing: bool = False) -> OpenStore:
    store = Output(store, GROUP).current()
    try:
        with storage_errors(store), warnings.catch_warnings(action="ignore"):
            group = zarr.open_group(
                store.zarr_store(read_only=True), mode="r", use_consolidated=False if store.can_list else None
            )
            attributes = dict(group.attrs)
            mark: Any = attributes.get(MARK)
            ours = isinstance(mark, dict)
            if ours:
                check_mark(store, mark)
            arrays = _arrays(store, group, mark["variables"] if ours else None)
    except (InputError, ConnectionError):
        raise
    except zarr.errors.ContainsArrayError:
        raise InputError(f"{store} is a bare Zarr array, with no ids. Add them with 'riskscale import'.") from None
    except (FileNotFoundError, NotADirectoryError, zarr.errors.GroupNotFoundError):
        raise InputError(f"There is no Zarr store or .npz file at {store}. Check the path.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The metadata of {store} is damaged ({error}). Restore it.") from None
    # Where nothing is missing, xarray writes no fill value at all, and Zarr by itself always does.
    by_xarray = any(array.metadata.fill_value is None for array in arrays.values())
    return OpenStore(
        {
            name: StoredArray(
                store / name,
                array.metadata,
                _axes(name, array),
                ours,
                allow_missing and not ours,
                _coding(name, array, by_xarray),
            )
            for name, array in arrays.items()
        },
        attributes,
    )


def _arrays(store: Location, group: zarr.Group, written: list[str] | None) -> dict[str, zarr.Array]:
    """The group's arrays. ``written`` lists them if riskscale wrote the store, and then none may be missing."""
    if written is None and (store.can_list or group.metadata.consolidated_metadata):
        arrays = dict(group.arrays())
        # Zarr passes over a folder with no metadata, and an optional variable would silently stop applying.
        for name in sorted(VARIABLES.keys() - arrays.keys()) if store.can_list else ():
            if (store / name).files() and name not in group:
                raise InputError(f"The metadata of '{name}' is lost from {store}. Restore it, or remove the variable.")
        return arrays
    found = {name: group.get(name) for name in written or VARIABLES}
    arrays = {name: array for name, array in found.items() if isinstance(array, zarr.Array)}
    for name in written or ():
        if name not in arrays:
            raise InputError(f"The variable '{name}' is lost from {store}. Restore it, or write the store again.")
    return arrays


def is_bare_array(location: Location) -> bool:
    """Whether it is one Zarr array, and not a group."""
    try:
        return (
            bool((location / ".zarray").stamp()) or json.loads((location / GROUP).read() or b"")["node_type"] == "array"
        )
    except (ValueError, KeyError, TypeError):
        return False


def open_bare_array(location: Location, name: str, *, allow_missing: bool = False) -> OpenStore:
    """As though it were a store with one variable of this name."""
    errors = (ValueError, KeyError, TypeError)
    with reporting_damage(errors, f"The metadata of {location} is damaged", "Restore it."), storage_errors(location):
        array = zarr.open_array(location.zarr_store(read_only=True), mode="r")
    stored = StoredArray(
        location, array.metadata, _axes(name, array), False, allow_missing, _coding(name, array, False)
    )
    return OpenStore({name: stored}, {})


def _axes(name: str, array: zarr.Array) -> tuple[int, ...]:
    dims: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return axis_order(name, tuple(dims or [None] * array.ndim))


def _coding(name: str, array: zarr.Array, by_xarray: bool) -> Coding | None:
    """xarray keeps ``_FillValue`` as the array's own fill value in Zarr 2, and that of a float in base 64 in Zarr 3.

    A fill value of 0 is also Zarr's default, so it marks missing values only in a store that xarray wrote.
    """
    attributes: dict[str, Any] = dict(array.attrs)
    fill = array.metadata.fill_value
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes and (by_xarray or fill != 0):
        attributes.setdefault("_FillValue", fill)
    if isinstance(text := attributes.get("_FillValue"), str) and re.fullmatch(r"[A-Za-z0-9+/]{11}=", text):
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(text), "<f8")
    return Coding.of(attributes, array.dtype, name)
