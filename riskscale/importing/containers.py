"""Open a file of arrays (``.npy``, ``.npz``, MATLAB, HDF5 or Zarr) as a dictionary of ``Array``s.

The type of file is told by its first bytes, not its name; ``.fvecs`` and ``.bvecs`` have no such bytes. Values
are read only when an array is sliced, so the file may be larger than memory.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from riskscale.errors import InputError
from riskscale.importing.tables import magic
from riskscale.inputs.names import listing
from riskscale.inputs.npz import DAMAGE, npz_arrays, read_npy_header
from riskscale.storage.arrays import StoredArray
from riskscale.storage.coding import CODING_KEYS, Coding
from riskscale.storage.damage import pickled, reporting_damage, undecodable
from riskscale.storage.location import Location
from riskscale.storage.stores import is_bare_array, open_bare_array, open_store
from riskscale.storage.variables import axis_order

NPY, ZIP, MATLAB, HDF5 = b"\x93NUMPY", b"PK\x03\x04", b"MATLAB", b"\x89HDF\r\n\x1a\n"
MAX_LOADED = 1 << 28
_SLAB_VALUES = 1 << 23
_NETCDF_FILL = 9.969209968386869e36  # What netCDF writes for a masked float, if no other value is declared.
_VECS = {".fvecs": "<f4", ".bvecs": "u1"}


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    is_text: bool
    read: Callable[[tuple[slice, ...]], np.ndarray]
    can_decode: bool = True  # If not, ``read`` says why. Such an array is left out unless it is needed.

    def whole(self) -> np.ndarray:
        if np.prod(self.shape, dtype=float) > MAX_LOADED:
            raise InputError(f"'{self.name}' has the shape {self.shape}; at most {MAX_LOADED:,} values can be loaded.")
        return self.read((slice(None),) * len(self.shape))

    def transposed(self) -> "Array":
        return replace(self, shape=self.shape[::-1], read=lambda at: self.read(at[::-1]).T)

    @property
    def is_vector(self) -> bool:
        """Shapes such as 1 × n and n × 1 count too, since MATLAB has no other vectors."""
        return len(self.shape) > 0 and sum(length > 1 for length in self.shape) <= 1

    def is_attribute_of(self, rows: int) -> bool:
        """Whether it gives one value for each of so many rows."""
        return self.can_decode and self.is_vector and math.prod(self.shape) == rows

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


def left_out(arrays: Mapping[str, Array]) -> list[str]:
    """The notes that tell the user of arrays that are not imported."""
    unused = [name for name, array in arrays.items() if array.can_decode]
    undecoded = [name for name, array in arrays.items() if not array.can_decode]
    notes = []
    if unused:
        notes.append(f"Left out the arrays {listing(unused)}.")
    if undecoded:
        notes.append(f"Left out the arrays {listing(undecoded)}, which cannot be decoded here.")
    return notes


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
    except ValueError:
        if _holds_objects(path):
            raise pickled(path, path.stem) from None
        raise


def _holds_objects(npy: Path) -> bool:
    """False also if the header is too damaged to say."""
    with npy.open("rb") as file:
        try:
            return read_npy_header(file).dtype.hasobject
        except ValueError:
            return False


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
    if is_bare_array(location):
        store = open_bare_array(location, path.stem)
        attributes = store.arrays[path.stem].document["attributes"] if store.arrays else {}
    else:
        store = open_store(location)
        attributes = store.attributes
    arrays = {name: _of(name, array) for name, array in store.arrays.items()}
    arrays |= {name: _undecodable(name, array.shape, array.problem) for name, array in store.undecodable.items()}
    return arrays | _stated(attributes)


def _undecodable(name: str, shape: tuple[int, ...], problem: str) -> Array:
    return Array(name, shape, False, partial(_refuse, problem), can_decode=False)


def _stated(attributes: Mapping[str, Any]) -> dict[str, Array]:
    """The attribute ``higher_is_better`` of an HDF5 or Zarr group, if it has one, as though it were an array."""
    name = "higher_is_better"
    if name not in attributes:
        return {}
    stated = np.array(attributes[name])
    if stated.dtype.kind in "SU" and (word := str(stated.astype(str)).lower()) in ("true", "false"):
        stated = np.array(word == "true")
    return {name: _of(name, stated)}


def _matlab(path: Path) -> dict[str, Array]:
    """Before version 7.3, an array can only be read whole. The field ``fea`` of a struct ``s`` is called ``s/fea``."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError, varmats_from_mat

    @cache
    def load(name: str, stream: IO[bytes]) -> np.ndarray:
        return loadmat(stream)[name]

    def read(name: str, stream: IO[bytes], at: tuple[slice, ...]) -> np.ndarray:
        return _plain(load(name, stream)[at])

    try:
        with path.open("rb") as file:
            variables = varmats_from_mat(file)  # One by one, since SciPy cannot list a file that holds an object.
    except MatReadError as error:
        raise ValueError(error) from None
    arrays = {}
    for name, stream in variables:
        if name == "None":  # SciPy's name for any object. Its own is in the first field.
            name = load(name, stream)[0][0].decode("latin-1")
            arrays[name] = _object(name, path)
        elif name:  # The nameless one holds the contents of the objects.
            _, shape, kind = whosmat(stream)[0]
            if np.prod(shape, dtype=float) > MAX_LOADED:
                raise InputError(
                    f"'{name}' in {path} has over {MAX_LOADED:,} values. Save it with -v7.3, which streams."
                )
            if kind == "struct":
                arrays |= _fields(name, load(name, stream), path)
            elif kind == "opaque":
                arrays[name] = _object(name, path)
            elif kind not in ("sparse", "object", "function"):
                arrays[name] = Array(name, shape, kind in ("cell", "char"), partial(read, name, stream))
    return arrays


def _plain(values: np.ndarray) -> np.ndarray:
    """A MATLAB array, with its cells as text and without the spaces that pad a matrix of characters."""
    if values.dtype.hasobject:
        return np.array([str(cell.item()) if cell.size else "" for cell in values.ravel()]).reshape(values.shape)
    return np.char.rstrip(values) if values.dtype.kind == "U" else values


def _fields(prefix: str, struct: np.ndarray, path: Path) -> dict[str, Array]:
    """The fields of a struct. In an array of structs, each element gives a row."""
    from scipy.io.matlab import MatlabOpaque

    arrays = {}
    for field in struct.dtype.names or () if struct.size else ():
        name, cells = f"{prefix}/{field}", list(struct[field].ravel("F"))
        if isinstance(cells[0], MatlabOpaque):
            arrays[name] = _object(name, path)
        elif not all(type(cell) is np.ndarray for cell in cells):
            continue
        elif cells[0].dtype.names:
            arrays |= _fields(name, cells[0], path) if len(cells) == 1 else {}
        elif len({cell.size for cell in cells}) > 1:
            size, problem = cells[0].size, f"'{name}' in {path} differs in size between elements. Make them agree."
            arrays[name] = Array(name, (len(cells), size) if size > 1 else (1,), False, partial(_refuse, problem))
        else:
            values = _of(name, cells[0] if len(cells) == 1 else np.array([cell.ravel("F") for cell in cells]))
            arrays[name] = replace(values, read=partial(lambda read, at: _plain(read(at)), values.read))
    return arrays


def _object(name: str, path: object) -> Array:
    """A string, a table or another object, whose layout MathWorks does not publish. It fails only if it is needed."""
    problem = f"'{name}' in {path} is a MATLAB object, such as a string array. Save it as cellstr(...), or as numbers."
    return Array(name, (1,), True, partial(_refuse, problem))


def _refuse(problem: str, _: object) -> np.ndarray:
    raise InputError(problem)


def _hdf5(file: Any, *, matlab: bool) -> dict[str, Array]:
    import h5py

    arrays = _stated(file.attrs)

    def visit(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or name.startswith("#") or node.shape is None:
            return
        if bytes(np.bytes_(node.attrs.get("NAME", b""))).startswith(b"This is a netCDF dimension but not"):
            return
        if problem := _why_undecodable(node, f"'{name}' in {file.filename}"):
            arrays[name] = _undecodable(name, node.shape[::-1] if matlab else node.shape, problem)
            return
        written = node.id.get_num_chunks() if node.chunks else bool(node.id.get_storage_size())
        if node.size and written < np.prod(np.ceil(np.divide(node.shape, node.chunks or node.shape))):
            problem = f"Part of '{name}' in {file.filename} was never written, and would read as the fill value."
            arrays[name] = Array(name, node.shape, False, partial(_refuse, f"{problem} Write it again."))
        elif matlab and "MATLAB_object_decode" in node.attrs:
            arrays[name] = _object(name, file.filename)
        elif matlab and h5py.check_ref_dtype(node.dtype):  # A cell array: each cell refers to a dataset.
            arrays[name] = Array(
                name, node.shape, True, lambda at: np.vectorize(lambda ref: _word(file[ref][()]))(node[at])
            )
        elif matlab and node.attrs.get("MATLAB_class") == b"char":
            arrays[name] = Array(name, node.shape[1:], True, lambda at: np.array([*map(_word, node[()].T)])[at])
        else:
            array = _decoded(name, node)
            dims = tuple(dim[0].name.split("/")[-1] if len(dim) else None for dim in node.dims)  # As netCDF names them.
            arrays[name] = array.transposed() if matlab or axis_order(name.split("/")[-1], dims) == (1, 0) else array

    file.visititems(visit)
    return arrays


def _why_undecodable(node: Any, where: str) -> str | None:
    """Why a sound HDF5 dataset cannot be read, if it cannot."""
    import h5py

    if node.external or node.is_virtual:
        return f"{where} lives in other files. Copy it into this one."
    settings = node.id.get_create_plist()
    filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
    for position, code in enumerate(filters):
        if not h5py.h5z.filter_avail(code) and node.id.get_num_chunks():
            was_skipped = node.id.get_chunk_info(0).filter_mask >> position & 1  # As when the writer lacked it too.
            if not was_skipped:
                return undecodable(where, f"it needs HDF5's filter {code}")
    return None


def _decoded(name: str, node: Any) -> Array:
    """An HDF5 dataset, with its missing values as NaN and its packed values unpacked."""
    array, attributes = _of(name, node), {key: node.attrs[key] for key in CODING_KEYS if key in node.attrs}
    if node.dtype.kind == "f" and float(node.fillvalue) == _NETCDF_FILL:
        attributes.setdefault("_FillValue", node.fillvalue)
    try:
        coding = Coding.of(attributes, node.dtype, name)
    except InputError as error:  # It is raised again if the array is read.
        return _undecodable(name, node.shape, error.with_flags)
    return replace(array, read=lambda at: coding.decode(array.read(at))) if coding else array


def _word(codes: np.ndarray) -> str:
    """The text in a MATLAB cell, which holds UTF-16 codes or one number."""
    return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip() if codes.dtype == np.uint16 else str(codes.item())
