"""Use an xarray Dataset as an input, whether it is in memory or lazy.

A lazy Dataset, such as the output of a model run with Dask, may be costly to compute. ``computed_once`` has the
workers write its large variables to scratch space, and everything after that reads the copy.
"""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import xarray as xr

from riskscale.errors import InputError, NoSubjectsError
from riskscale.inputs.names import as_features
from riskscale.inputs.schema import Input
from riskscale.runtime.scratch import cluster_for
from riskscale.storage.arrays import StoredArray, create_array, planned_array, rows_per_chunk, write_region
from riskscale.storage.coding import Coding
from riskscale.storage.location import Location
from riskscale.storage.variables import axis_order


@dataclass(frozen=True)
class DatasetArray:
    """One variable of a Dataset. It is a ``schema.Variable``."""

    variable: xr.Variable
    shape: tuple[int, ...]
    dtype: np.dtype
    dims: tuple[Hashable, ...]

    def read(self, *rows: slice) -> np.ndarray:
        return self.variable[rows].to_numpy()

    def whole(self) -> np.ndarray:
        return self.variable.load().to_numpy()

    def planned(self, scratch: Location) -> StoredArray:
        return planned_array(scratch, self.shape, self.dtype)

    def share(self, scratch: Location) -> StoredArray:
        array = create_array(scratch, self.shape, self.dtype)
        for rows in self.row_slices():
            write_region(array, (rows.start, *[0] * len(self.shape[1:])), self.read(rows))
        return array

    def row_slices(self) -> Iterator[slice]:
        """About 64 MiB each. The fingerprint of a text variable depends on where they end."""
        step = 16 * rows_per_chunk(self.shape, self.dtype)
        return (slice(start, start + step) for start in range(0, self.shape[0], step))


def as_dataset(source: object, *, unlabelled: bool = False) -> xr.Dataset:
    """A Dataset itself, or one made of an array of features or of a pair ``(features, subjects)``."""
    if isinstance(source, xr.Dataset):
        return source
    features, subjects = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    if not isinstance(features, np.ndarray):
        raise InputError(
            "An input is a path, a URL, an xarray Dataset, or a NumPy array of features in a pair "
            f"(features, subjects), not a {type(features).__name__}."
        )
    if features.ndim != 2:
        raise InputError(f"The features have the shape {features.shape}, and must have a row for each sample.")
    variables: dict[str, Any] = {"features": (("sample", "feature"), features)}
    if subjects is not None:
        # NumPy would turn a NaN among text into the id 'nan'.
        labels = np.asarray(subjects, object if isinstance(subjects, list | tuple) else None)
        if labels.shape != features.shape[:1]:
            raise InputError(f"The subjects have the shape {labels.shape}, for {len(features):,} rows. Give each one.")
        variables["subject"] = ("sample", labels)
    elif not unlabelled:
        raise NoSubjectsError("An array of features does not say who is who. Pass the pair (features, subjects).")
    return xr.Dataset(variables)


def open_dataset(dataset: xr.Dataset, *, read_large: bool = True, unlabelled: bool = False) -> Input:
    """Read the Dataset in this process to take its fingerprint or, without ``read_large``, leave that empty."""
    arrays = _arrays(dataset, unlabelled)
    fingerprint = _fingerprint(dataset, arrays, {}) if read_large else ""
    return Input("the Dataset", arrays, dataset.attrs, fingerprint, unlabelled=unlabelled)


def computed_once(
    dataset: xr.Dataset, scratch: Location, workers: int | None, scheduler: str | None, *, unlabelled: bool = False
) -> Input:
    """Compute the lazy variables on the workers: matrices of numbers into ``scratch``, and the rest into memory."""
    arrays = _arrays(dataset, unlabelled)
    # A malformed Dataset is refused before any work.
    data = Input("the Dataset", arrays, dataset.attrs, "", unlabelled=unlabelled)
    copies = {}
    writes = []
    small = {}
    for number, (name, array) in enumerate(arrays.items()):
        if array.variable._in_memory:
            continue
        if len(array.shape) > 1 and all(array.shape) and array.dtype.kind in "fiub" and array.dtype.itemsize <= 8:
            dims = [str(dim) for dim in array.dims]
            copies[name] = copy = create_array(scratch / str(number), array.shape, array.dtype, dims=dims)
            blocks = array.variable.chunk(dict(zip(array.dims, copy.chunks, strict=True))).data
            writes.append(blocks.map_blocks(_write_block, copy, meta=np.empty((0,) * blocks.ndim)))
        else:
            small[name] = array.variable
    if writes or small:
        with cluster_for(scratch, [], workers, scheduler) as client:
            # In one graph, a step that several variables depend on runs only once.
            _, small = dask.compute(writes, small, scheduler=client)
    arrays |= {name: replace(arrays[name], variable=variable.load()) for name, variable in small.items()}
    return replace(data, variables={**arrays, **copies}, fingerprint=_fingerprint(dataset, arrays, copies))


def _write_block(block: np.ndarray, copy: StoredArray, block_info: Any = None) -> np.ndarray:
    write_region(copy, [start for start, _ in block_info[0]["array-location"]], block)
    return np.empty((0,) * block.ndim)


def _arrays(dataset: xr.Dataset, unlabelled: bool) -> dict[str, DatasetArray]:
    arrays = {}
    for name in sorted(dataset.variables, key=str):
        variable = dataset.variables[name]
        variable = variable.transpose(*(variable.dims[axis] for axis in axis_order(str(name), variable.dims)))
        variable = _decoded(variable, name)
        dtype = variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)
        arrays[str(name)] = DatasetArray(variable, variable.shape, dtype, variable.dims)
    return as_features(arrays, "the Dataset") if unlabelled else arrays


def _decoded(variable: xr.Variable, name: Hashable) -> xr.Variable:
    """Apply ``_FillValue`` and the like. They are still among the attributes only if xarray has not applied them."""
    if not isinstance(variable.dtype, np.dtype) or not (coding := Coding.of(variable.attrs, variable.dtype, name)):
        return variable
    if variable._in_memory or variable.ndim < 2:
        return xr.Variable(variable.dims, coding.decode(variable.to_numpy()))
    blocks = (variable if variable.chunks else variable.chunk("auto")).data
    return xr.Variable(variable.dims, blocks.map_blocks(coding.decode, dtype=coding.dtype))


def _fingerprint(dataset: xr.Dataset, arrays: Mapping[str, DatasetArray], copies: Mapping[str, StoredArray]) -> str:
    """A hash of the attributes and of every value. Finished audits record it, so it must never change."""
    digest = hashlib.sha256(repr(sorted(dataset.attrs.items(), key=str)).encode())
    for name, array in arrays.items():
        digest.update(f"{name} {array.shape} {array.dtype}".encode())
        slabs: Iterable[np.ndarray]
        if name in copies:  # A copy has this machine's byte order, which the original may not.
            slabs = (copies[name].read(rows).astype(array.dtype, copy=False) for rows in array.row_slices())
        else:
            slabs = map(array.read, array.row_slices()) if array.shape else [array.whole()]
        for slab in slabs:
            digest.update(repr(slab.tolist()).encode() if slab.dtype.kind in "OT" else slab.tobytes())
    return digest.hexdigest()
