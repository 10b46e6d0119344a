"""Read the metadata of a store's arrays, each by itself.

Zarr's own listing of a group fails if it cannot decode any one array, and with the same errors as for damage. Here,
metadata that has the form of the specification is sound. If Zarr still refuses it, the array is ``Undecodable``, which
matters only to a job that uses it.
"""

import json
import logging
import re
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import zarr
from zarr.storage import MemoryStore, StorePath

from riskscale.errors import InputError
from riskscale.storage.chunks import Document
from riskscale.storage.damage import reporting_damage, undecodable
from riskscale.storage.folders import is_litter
from riskscale.storage.location import Location
from riskscale.storage.variables import VARIABLES, Undecodable

log = logging.getLogger("riskscale")
_CHUNK_KEY = re.compile(r"c|(c[./])?\d+([./]\d+)*")


@dataclass(frozen=True)
class _Zarr2Array:
    """The fields that the specification requires, whatever the codecs and the data type."""

    shape: list[int]
    chunks: list[int]
    dtype: str | list[object]
    compressor: dict[str, object] | None
    order: str
    attributes: dict[str, object]


@dataclass(frozen=True)
class _Zarr3Array:
    node_type: Literal["array"]
    shape: list[int]
    data_type: str | dict[str, object]
    chunk_grid: dict[str, object]
    chunk_key_encoding: str | dict[str, object]
    codecs: list[str | dict[str, object]]
    fill_value: object


def damaged_metadata(location: Location) -> AbstractContextManager[None]:
    """Report the errors of parsing JSON, or of finding a required field in it, as damage."""
    errors = (ValueError, KeyError, TypeError, AttributeError, msgspec.ValidationError)
    return reporting_damage(errors, f"The metadata of {location} is damaged", "Restore it.")


def read_document(node: Location, zarr_format: int) -> Document | None:
    """The metadata of an array or of a group. None if there is none."""
    with damaged_metadata(node):
        if zarr_format == 3:
            content = (node / "zarr.json").read()
            return None if content is None else json.loads(content) | {"zarr_format": 3}
        if (content := (node / ".zarray").read()) is None:
            return {"zarr_format": 2, "node_type": "group"} if (node / ".zgroup").stamp() else None
        attributes = (node / ".zattrs").read()
        return _of_zarr_2(json.loads(content), {} if attributes is None else json.loads(attributes))


def _of_zarr_2(array: Document, attributes: object) -> Document:
    return array | {"zarr_format": 2, "attributes": attributes}


def is_array(document: Document) -> bool:
    return document.get("node_type") != "group"


def named_documents(store: Location, zarr_format: int, names: Iterable[str]) -> dict[str, Document]:
    """The metadata of those of the names that have any."""
    found = {name: read_document(store / name, zarr_format) for name in names}
    return {name: document for name, document in found.items() if document is not None}


def member_documents(store: Location, zarr_format: int) -> dict[str, Document]:
    """The metadata of everything directly in another program's store."""
    if not store.can_list:
        return _consolidated(store, zarr_format) or named_documents(store, zarr_format, VARIABLES)
    folders = sorted(name for name in store.folders() if not is_litter(name))
    documents = named_documents(store, zarr_format, folders)
    lost = [name for name in folders if name not in documents and _was_an_array(store / name)]
    for name in lost + _broken_links(store):
        if name in VARIABLES:  # An optional variable would silently stop applying.
            raise InputError(f"The metadata of '{name}' is lost from {store}. Restore it, or remove the variable.")
        log.warning("The metadata of '%s' is lost from %s, so it is left out.", name, store)
    return documents


def _was_an_array(folder: Location) -> bool:
    """Whether a folder without metadata has the files of a variable, or any chunks."""
    files = [name for name in folder.files() if not is_litter(name)]
    return bool(files) if folder.name in VARIABLES else any(map(_CHUNK_KEY.fullmatch, files))


def _broken_links(store: Location) -> list[str]:
    paths = Path(store.url).iterdir() if store.is_local else ()
    return sorted(path.name for path in paths if path.is_symlink() and not path.exists())


def _consolidated(store: Location, zarr_format: int) -> dict[str, Document]:
    """The copy of its members' metadata that a store may keep, for servers that cannot list folders."""
    with damaged_metadata(store):
        if zarr_format == 3:
            group = read_document(store, 3) or {}
            documents = (group.get("consolidated_metadata") or {}).get("metadata", {})
        else:
            content = (store / ".zmetadata").read()
            files = {} if content is None else json.loads(content)["metadata"]
            names = [path.removesuffix("/.zarray") for path in files if path.endswith("/.zarray")]
            documents = {name: _of_zarr_2(files[f"{name}/.zarray"], files.get(f"{name}/.zattrs", {})) for name in names}
        return {name: document for name, document in documents.items() if "/" not in name}


def parse_array(location: Location, document: Document) -> zarr.Array | Undecodable:
    """The array as Zarr understands it. It has metadata only: ``StoredArray`` reads the chunks."""
    with damaged_metadata(location):
        msgspec.convert(document, _Zarr2Array if document["zarr_format"] == 2 else _Zarr3Array)
    if (grid := document.get("chunk_grid", {}).get("name", "regular")) != "regular":
        return _undecodable(document, f"{location} has a {grid} chunk grid. Save it again with chunks of one shape.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return zarr.Array.from_dict(StorePath(MemoryStore()), document)
    except (ValueError, KeyError, TypeError, ImportError, NotImplementedError) as error:
        return _undecodable(document, undecodable(location, error))


def _undecodable(document: Document, problem: str) -> Undecodable:
    dims = document.get("dimension_names") or document.get("attributes", {}).get("_ARRAY_DIMENSIONS") or ()
    return Undecodable(tuple(document["shape"]), tuple(dims), problem)
