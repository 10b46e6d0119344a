"""Open a file of arrays (``.npy``, ``.npz``, MATLAB, HDF5 or Zarr) as a dictionary of ``Array``s.

The type of file is told by its first bytes, not its name; ``.fvecs`` and ``.bvecs`` have no such bytes. Values
are read only when an array is sliced, so the file may be larger than memory.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from riskscale.data.arrays import StoredArray
from riskscale.data.damage import pickled, reporting_damage
from riskscale.data.importing.tables import magic
from riskscale.data.npz import DAMAGE, npz_arrays
from riskscale.data.stores import open_store
from riskscale.errors import InputError
from riskscale.runtime.location import Location

NPY, ZIP, MATLAB, HDF5 = b"\x93NUMPY", b"PK\x03\x04", b"MATLAB", b"\x89HDF\r\n\x1a\n"
MAX_LOADED = 1 << 28
_SLAB_VALUES = 1 << 23
_VECS = {".fvecs": "<f4", ".bvecs": "u1"}


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    is_text: bool
    read: Callable[[tuple[slice, ...]], np.ndarray]

    def whole(self) -> np.ndarray:
        if np.prod(self.shape, dtype=float) > MAX_LOADED:
            raise InputError(f"'{self.name}' has the shape {self.shape}; at most {MAX_LOADED:,} values can be loaded.")
        return self.read((slice(None),) * len(self.shape))

    def transposed(self) -> "Array":
        return Array(self.name, self.shape[::-1], self.is_text, lambda at: self.read(at[::-1]).T)

    @property
    def is_vector(self) -> bool:
        """Shapes such as 1 × n and n × 1 count too, since MATLAB has no other vectors."""
        return len(self.shape) > 0 and sum(length > 1 for length in self.shape) <= 1

    def vector(self) -> np.ndarray:
        if not self.is_vector:
            raise InputError(f"'{self.name}' has the shape {self.shape}, and must be one value for each row.")
        return self.whole().ravel()

    def slabs(self) -> Iterator[np.ndarray]:
        """All the rows in order, as many at a time as fit easily in memory."""
        if (width := math.prod(self.shape[1:])) > MAX_LOADED:
            raise InputError(f"'{self.name}' has {width:,} values in a row, and the limit is {MAX_LOADED:,}. Split it.")
        step = max(1, _SLAB_VALUES // max(1, width))
        for first in range(0, self.shape[0], step):
            yield self.read((slice(first, first + step), *[slice(None)] * (len(self.shape) - 1)))


def is_container(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))
    return path.suffix.lower() in _VECS or magic(path).startswith((NPY, ZIP, MATLAB, HDF5))


@contextmanager
def open_container(path: Path) -> Iterator[dict[str, Array]]:
    if not is_container(path):
        raise InputError(f"{path} is not a file of arrays. Save it as .npy, .npz, .mat or HDF5.")
    start = b"" if path.is_dir() else magic(path, 16)
    errors = (*DAMAGE, KeyError, TypeError, IndexError, RuntimeError)
    with reporting_damage(errors, f"{path} is damaged", "Save or copy it again."), ExitStack() as opened:
        if start and path.suffix.lower() in _VECS:
            yield {"features": _vecs(path)}
        elif start.startswith((HDF5, b"MATLAB 7.3")):
            import h5py

            yield _hdf5(opened.enter_context(h5py.File(path, "r")), matlab=start.startswith(MATLAB))
        elif start.startswith(ZIP):
            if not (found := npz_arrays(path)[0].items()):
                raise InputError(f"{path} is a spreadsheet or a zip archive. Save it as CSV, or unpack it.")
            yield {name: Array(name, a.shape, a.dtype.kind in "OSU", a.slicer(opened)) for name, a in found}
        elif start.startswith(NPY):
            yield _npy(path)
        else:
            yield _matlab(path) if start.startswith(MATLAB) else _zarr(path)


def _of(name: str, values: Any) -> Array:
    def read(at: tuple[slice, ...]) -> np.ndarray:
        return values.read(*at) if isinstance(values, StoredArray) else np.asarray(values[at])

    return Array(name, values.shape, values.dtype.kind in "OSUT", read)


def _npy(path: Path) -> dict[str, Array]:
    try:
        return {path.stem: _of(path.stem, np.load(path, mmap_mode="r", allow_pickle=False))}
    except ValueError as error:
        raise pickled(path, path.stem) if "objects" in str(error) else error from None


def _vecs(path: Path) -> Array:
    """As in faiss and the TEXMEX corpora: each row is its length as an int32, then its values."""
    width, dtype = int.from_bytes(magic(path, 4), "little"), np.dtype(_VECS[path.suffix.lower()])
    if not width or path.stat().st_size % (4 + width * dtype.itemsize):
        raise ValueError(f"it is not whole rows of {width:,} values")
    rows = np.memmap(path, [("width", "<i4"), ("values", dtype, (width,))], "r")

    def read(at: tuple[slice, ...]) -> np.ndarray:
        if (rows["width"][at[0]] != width).any():
            raise ValueError("its rows differ in length")
        return np.asarray(rows["values"][at])

    return Array("features", (len(rows), width), False, read)


def _zarr(path: Path) -> dict[str, Array]:
    location = Location.of(path)
    node = zarr.open(location.zarr_store(read_only=True), mode="r")
    if isinstance(node, zarr.Array):
        stored = {path.stem: StoredArray(location, node.metadata, tuple(range(node.ndim)), ours=False)}
    else:
        stored = open_store(location).arrays
    return {name: _of(name, array) for name, array in stored.items()} | _stated(node)


def _stated(node: Any) -> dict[str, Array]:
    """The attribute ``higher_is_better`` of an HDF5 or Zarr group, if it has one, as though it were an array."""
    name = "higher_is_better"
    if name not in node.attrs:
        return {}
    stated = np.array(node.attrs[name])
    if stated.dtype.kind in "SU" and (word := str(stated.astype(str)).lower()) in ("true", "false"):
        stated = np.array(word == "true")
    return {name: _of(name, stated)}


def _matlab(path: Path) -> dict[str, Array]:
    """Before version 7.3, an array can only be read whole."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    @cache
    def load(name: str, kind: str) -> np.ndarray:
        values = loadmat(path, variable_names=[name])[name]
        if kind == "cell":
            return np.array([str(cell.item()) if cell.size else "" for cell in values.ravel()]).reshape(values.shape)
        return np.char.rstrip(values) if kind == "char" else values

    def read(name: str, kind: str, at: tuple[slice, ...]) -> np.ndarray:
        return load(name, kind)[at]

    try:
        found = whosmat(path)
    except MatReadError as error:
        raise ValueError(error) from None
    arrays = {}
    for name, shape, kind in found:
        if kind in ("struct", "sparse", "object"):
            continue
        if np.prod(shape, dtype=float) > MAX_LOADED:
            raise InputError(f"'{name}' in {path} has over {MAX_LOADED:,} values. Save it with -v7.3, which streams.")
        arrays[name] = Array(name, shape, kind in ("cell", "char"), partial(read, name, kind))
    return arrays


def _hdf5(file: Any, *, matlab: bool) -> dict[str, Array]:
    import h5py

    arrays = _stated(file)

    def visit(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or name.startswith("#") or node.shape is None:
            return
        if node.external or node.is_virtual:
            raise InputError(f"'{name}' in {file.filename} lives in other files. Copy it into this one.")
        written = node.id.get_num_chunks() if node.chunks else bool(node.id.get_storage_size())
        if node.size and written < np.prod(np.ceil(np.divide(node.shape, node.chunks or node.shape))):
            arrays[name] = Array(name, node.shape, False, partial(_unwritten, name, file.filename))
        elif matlab and h5py.check_ref_dtype(node.dtype):  # A cell array: each cell refers to a dataset.
            arrays[name] = Array(
                name, node.shape, True, lambda at: np.vectorize(lambda ref: _word(file[ref][()]))(node[at])
            )
        elif matlab and node.attrs.get("MATLAB_class") == b"char":
            arrays[name] = Array(name, node.shape[1:], True, lambda at: np.array([*map(_word, node[()].T)])[at])
        else:
            arrays[name] = _of(name, node).transposed() if matlab else _of(name, node)

    file.visititems(visit)
    return arrays


def _word(codes: np.ndarray) -> str:
    """The text in a MATLAB cell, which holds UTF-16 codes or one number."""
    return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip() if codes.dtype == np.uint16 else str(codes.item())


def _unwritten(name: str, path: str, _: object) -> np.ndarray:
    raise InputError(f"Part of '{name}' in {path} was never written, and would read as the fill value. Write it again.")
