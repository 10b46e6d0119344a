"""Which values of a Zarr array are missing. An array that the job does not use never has a say in that."""

import base64
import logging
import re
from typing import Any

import numpy as np
import zarr

from riskscale.storage.coding import Coding
from riskscale.storage.location import Location
from riskscale.storage.metadata import Document

log = logging.getLogger("riskscale")


def ids_show_xarray(documents: dict[str, Document]) -> bool:
    """Whether both sides' ids of a matrix lack a fill value, as xarray writes them and as Zarr by default does not."""
    ids = [documents.get(name, {}) for name in ("probe_subject", "gallery_subject")]
    return all(own.get("fill_value", 0) is None and "_ARRAY_DIMENSIONS" in own.get("attributes", {}) for own in ids)


def coding_of(name: str, array: zarr.Array, *, by_xarray: bool = False) -> Coding | None:
    """xarray keeps ``_FillValue`` as the array's own fill value in Zarr 2, and that of a float in base 64 in Zarr 3.

    A fill value of 0 is also Zarr's default. It marks missing values only if xarray wrote the store, or in a packed
    array, where 0 is no score but the lowest code, which is commonly set aside for them.
    """
    attributes: dict[str, Any] = dict(array.attrs)
    fill = array.metadata.fill_value
    if _follows_xarray(array) and (fill != 0 or (_is_zero_unclear(array) and (by_xarray or _is_packed(array)))):
        attributes.setdefault("_FillValue", fill)
    if isinstance(text := attributes.get("_FillValue"), str) and re.fullmatch(r"[A-Za-z0-9+/]{11}=", text):
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(text), "<f8")
    return Coding.of(attributes, array.dtype, name)


def _follows_xarray(array: zarr.Array) -> bool:
    return array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs


def _is_packed(array: zarr.Array) -> bool:
    return "scale_factor" in array.attrs or "add_offset" in array.attrs


def _is_zero_unclear(array: zarr.Array) -> bool:
    """Whether its metadata is the same as xarray writes for ``_FillValue=0``, and as Zarr writes by default."""
    says_itself = "_FillValue" in array.attrs or "missing_value" in array.attrs
    return _follows_xarray(array) and array.dtype.kind in "fiu" and array.metadata.fill_value == 0 and not says_itself


def warn_if_zero_is_unclear(location: Location, name: str, array: zarr.Array, *, by_xarray: bool) -> None:
    """Only for scores and features, where it changes the rates."""
    is_measured = name == "mated_scores" or (array.ndim == 2 and name not in ("compared", "candidate_subject"))
    if is_measured and _is_zero_unclear(array):
        log.warning(
            "%s has the fill value 0, which in Zarr 2 may or may not mark missing values. Its zeros are read as %s. "
            "To settle it, give the array the attribute missing_value: 0 if zeros are missing, or NaN if they are not.",
            location,
            "missing" if by_xarray or _is_packed(array) else "values",
        )
