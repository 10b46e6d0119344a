"""The names, dimensions and types under which the columns of a source are stored."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from riskscale.errors import InputError
from riskscale.importing.rows import Column
from riskscale.inputs import ids
from riskscale.inputs.schema import check_feature_count
from riskscale.storage.variables import VARIABLES

_LONGEST_NAME = 64  # Of a user's column, once it is stored as an array.


def stored_names(names: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """A user's name for a column is changed if need be to suit a folder. A changed name avoids all the others."""
    in_use = {*VARIABLES, *names, *taken}
    stored = {}
    for name in names:
        safe = re.sub(r"\W+", "_", name.strip().lower())
        safe = safe.lstrip("_")[:_LONGEST_NAME] or "column"
        while safe != name and safe in in_use:
            safe += "_"
        in_use.add(safe)
        stored[name] = safe
    return stored


def dims_of(name: str, count: int) -> tuple[str, ...]:
    """Of one of our variables, of a mask of bits, or of an attribute of samples."""
    if name in VARIABLES:
        dims, _ = VARIABLES[name]
        return dims
    return {1: ("sample",), 2: VARIABLES["features"][0], 3: VARIABLES["images"][0]}[count]


def check_numbers(name: str, rows: np.ndarray) -> None:
    """Check the first rows of a large variable."""
    if rows.dtype.kind not in "fiub" or rows.dtype.itemsize > 8:
        raise InputError(f"The {name} have the type {rows.dtype}. Convert them to real numbers.")
    if name in ("features", "images"):
        check_feature_count(rows[0].size)


def check_attribute(name: str, values: np.ndarray) -> None:
    dtype = values.dtype
    if dtype.kind in "cV" or (dtype.kind == "f" and dtype.itemsize > 8):
        raise InputError(f"'{name}' has the type {dtype}. Convert it to text or plain numbers, or remove it.")


def as_stored(column: Column, name: str) -> np.ndarray:
    if not isinstance(column, np.ndarray):
        return np.asarray(column) if column.type == pa.bool_() else ids.to_numpy(column)
    check_attribute(name, column)
    return ids.to_numpy(ids.as_text(column, name)) if column.dtype.kind in "SO" else column
