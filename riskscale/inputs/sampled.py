"""A few rows of a large variable, by which to judge what its values are."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from riskscale.inputs.npz import NpzArray
from riskscale.storage.arrays import rows_per_chunk
from riskscale.storage.variables import Variable

_MOST_ROWS = 1024


def telling_rows(variable: Variable) -> np.ndarray:
    """The first rows that are not all blank, as (row, value). A file may start with many failed captures."""
    step = min(_MOST_ROWS, rows_per_chunk(variable.shape, variable.dtype))
    with ExitStack() as opened:
        read = _reader(variable, opened)
        for start in range(0, variable.shape[0], step):
            rows = read(slice(start, start + step))
            if (np.isfinite(rows) & (rows != 0)).any():
                break
    return rows.reshape(len(rows), -1)


def _reader(variable: Variable, opened: ExitStack) -> Callable[[slice], np.ndarray]:
    """A function that reads a slice of the rows and, where the variable allows, no others."""
    if isinstance(variable, NpzArray):
        read_region = variable.slicer(opened)
        other_axes = [slice(None)] * (len(variable.shape) - 1)
        return lambda rows: read_region((rows, *other_axes))
    return getattr(variable, "read", None) or variable.whole().__getitem__
