"""Open a Zarr store (v2 or v3, sharded or not), and check that none of its chunks is lost."""

import hashlib
import json
import warnings
from dataclasses import dataclass
from typing import Any

import zarr

from riskscale.data.location import Location, storage_errors
from riskscale.data.output import Output
from riskscale.data.schema import VARIABLES, axis_order
from riskscale.data.stored import StoredArray
from riskscale.data.strict import lost_chunk
from riskscale.data.writer import GROUP, MARK, check_mark
from riskscale.errors import InputError


@dataclass(frozen=True)
class OpenStore:
    arrays: dict[str, StoredArray]
    attributes: dict[str, Any]

    def fingerprint(self) -> str:
        """A digest of the metadata and of each chunk file's size and time, which needs no chunk to be read."""
        digest = hashlib.sha256(json.dumps(self.attributes, sort_keys=True, default=str).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.shape} {array.dtype} {array.metadata.fill_value!r}".encode())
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
    return OpenStore(
        {
            name: StoredArray(store / name, array.metadata, _axes(name, array), ours, allow_missing and not ours)
            for name, array in arrays.items()
        },
        attributes,
    )


def _arrays(store: Location, group: zarr.Group, written: list[str] | None) -> dict[str, zarr.Array]:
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


def _axes(name: str, array: zarr.Array) -> tuple[int, ...]:
    if name in VARIABLES and {"scale_factor", "add_offset"} & set(array.attrs):
        raise InputError(f"'{name}' is packed with scale_factor or add_offset. Save it again without them.")
    dims: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return axis_order(name, tuple(dims or [None] * array.ndim))
