"""Read a Zarr store or an ``.npz`` where it lies. Commands come here through the ``Door``."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from riskscale.errors import InputError
from riskscale.inputs.names import as_features
from riskscale.inputs.npz import open_npz
from riskscale.inputs.schema import Input
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location
from riskscale.storage.stores import MARK, OpenStore, is_bare_array, open_bare_array, open_store
from riskscale.storage.variables import Variable

if TYPE_CHECKING:
    import numpy as np
    import xarray as xr

log = logging.getLogger("riskscale")
Source: TypeAlias = "str | os.PathLike[str] | xr.Dataset | np.ndarray | tuple[np.ndarray, Any]"


def locations(*sources: "Source | None") -> list[Location]:
    """The locations of the sources that are paths or URLs. Datasets, arrays and None are skipped."""
    return [Location.of(source) for source in sources if isinstance(source, str | os.PathLike)]


def open_in_place(location: Location, *, allow_missing_chunks: bool = False, unlabelled: bool = False) -> Input:
    return open_input(location.url, allow_missing_chunks=allow_missing_chunks, unlabelled=unlabelled)


def open_input(source: Source, *, allow_missing_chunks: bool = False, unlabelled: bool = False) -> Input:
    """With ``unlabelled``, features need no subjects, and may be a bare array."""
    if not isinstance(source, str | os.PathLike):
        from riskscale.inputs import dataset  # xarray takes a second to import, and only this case needs it.

        return dataset.open_dataset(dataset.as_dataset(source, unlabelled=unlabelled), unlabelled=unlabelled)
    location = Location.of(source)
    if location.is_local and location.stamp():
        return open_npz(Path(location.url), unlabelled=unlabelled)
    if not location.is_local and location.name.lower().endswith(".npz"):
        raise InputError(f"{location} is not on this machine. Download it, or convert it to a Zarr store.")
    if unlabelled and is_bare_array(location):
        store = open_bare_array(location, "features", allow_missing=allow_missing_chunks)
    else:
        store = open_store(location, allow_missing=allow_missing_chunks)
    if unlabelled and MARK not in store.attributes:  # An import has already decided each array's role.
        store = OpenStore.of(as_features(store.variables, location), store.attributes)
    return Input(str(location), store.variables, store.attributes, store.fingerprint(), store.fingerprint, unlabelled)


def warn_if_no_chunk_may_be_missing(source: object, variables: Iterable[Variable]) -> None:
    """For a caller who was given ``--allow-missing-chunks``."""
    if not any(isinstance(variable, StoredArray) and variable.allow_missing for variable in variables):
        log.warning(
            "--allow-missing-chunks has no effect on %s: it is only for Zarr stores that other programs wrote.",
            source,
        )
