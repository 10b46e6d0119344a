"""An xarray Dataset as an input, whether in memory or lazy."""

import hashlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from riskscale.data.arrays import StoredArray, create_array, planned_array, rows_per_chunk, write_region
from riskscale.data.schema import Input, axis_order
from riskscale.runtime.location import Location


@dataclass(frozen=True)
class DatasetArray:
    variable: xr.Variable

    @property
    def shape(self) -> tuple[int, ...]:
        return self.variable.shape

    @property
    def dtype(self) -> np.dtype:
        dtype = self.variable.dtype
        return dtype if isinstance(dtype, np.dtype) else np.dtype(object)

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return self.variable.dims

    def whole(self) -> np.ndarray:
        return self.variable.to_numpy()

    def planned(self, scratch: Location) -> StoredArray:
        return planned_array(scratch, self.shape, self.dtype)

    def share(self, scratch: Location) -> StoredArray:
        array = create_array(scratch, self.shape, self.dtype)
        for start, slab in self.slabs():
            write_region(array, (start, *[0] * (slab.ndim - 1)), slab)
        return array

    def slabs(self) -> Iterator[tuple[int, np.ndarray]]:
        if not self.shape:
            yield 0, self.whole()
            return
        rows = 16 * rows_per_chunk(self.shape, self.dtype)
        for start in range(0, self.shape[0], rows):
            yield start, self.variable[start : start + rows].to_numpy()


def open_dataset(dataset: xr.Dataset) -> Input:
    variables = {}
    digest = hashlib.sha256(repr(sorted(dataset.attrs.items(), key=str)).encode())
    for name, variable in sorted((str(name), variable) for name, variable in dataset.variables.items()):
        dims = [variable.dims[axis] for axis in axis_order(name, variable.dims)]
        variables[name] = array = DatasetArray(variable.transpose(*dims))
        digest.update(f"{name} {array.shape} {array.dtype}".encode())
        for _, slab in array.slabs():
            digest.update(repr(slab.tolist()).encode() if slab.dtype.kind in "OT" else slab.tobytes())
    return Input("the Dataset", variables, dataset.attrs, digest.hexdigest())
