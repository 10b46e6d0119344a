"""Open a file of arrays (``.npy``, ``.npz``, MATLAB, HDF5, Zarr, safetensors or Kaldi's) as a dictionary of ``Array``s.

The type of file is told by its first bytes, not its name; ``.fvecs`` and ``.bvecs`` have no such bytes. Values
are read only when an array is sliced, so the file may be larger than memory.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from riskscale.errors import InputError
from riskscale.importing import binary, kaldi, tensors
from riskscale.importing.tables import magic
from riskscale.inputs.names import METRIC_KEYS, listing, plain
from riskscale.inputs.npz import DAMAGE, npz_arrays, read_npy_header
from riskscale.storage.arrays import StoredArray
from riskscale.storage.coding import CODING_KEYS, Coding
from riskscale.storage.damage import pickled, reporting_damage, undecodable
from riskscale.storage.location import Location
from riskscale.storage.stores import is_bare_array, open_bare_array, open_store
from riskscale.storage.variables import axis_order

if TYPE_CHECKING:
    import h5py

Region: TypeAlias = tuple[slice, ...]
NPY = b"\x93NUMPY"  # The first bytes of each type of file.
ZIP = b"PK\x03\x04"
MATLAB = b"MATLAB"
HDF5 = b"\x89HDF\r\n\x1a\n"
MAX_LOADED = 1 << 28  # The most values that are held in memory as one array or one row.
_SLAB_VALUES = 1 << 23  # About so many values are read at once from an array that is streamed.
_NETCDF_FILL = 9.969209968386869e36  # What netCDF writes for a masked float, if no other value is declared.
_VECS = {".fvecs": "<f4", ".bvecs": "u1"}


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    is_text: bool
    read: Callable[[Region], np.ndarray]
    can_decode: bool = True  # If not, ``read`` says why. Such an array is left out unless it is needed.

    def whole(self) -> np.ndarray:
        if np.prod(self.shape, dtype=float) > MAX_LOADED:
            raise InputError(f"'{self.name}' has the shape {self.shape}; at most {MAX_LOADED:,} values can be loaded.")
        return self.read((slice(None),) * len(self.shape))

    def transposed(self) -> "Array":
        return replace(self, shape=self.shape[::-1], read=lambda region: self.read(region[::-1]).T)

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
        width = math.prod(self.shape[1:])
        if width > MAX_LOADED:
            raise InputError(f"'{self.name}' has {width:,} values in a row, and the limit is {MAX_LOADED:,}. Split it.")
        slab_rows = max(1, _SLAB_VALUES // max(1, width))
        whole_row = [slice(None)] * (len(self.shape) - 1)
        for first in range(0, self.shape[0], slab_rows):
            yield self.read((slice(first, first + slab_rows), *whole_row))


class _Sliceable(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, region: Region, /) -> Any: ...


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
    start = magic(path, kaldi.START_BYTES)
    if path.suffix.lower() in _VECS or start.startswith((NPY, ZIP, MATLAB, HDF5)):
        return True
    return tensors.is_safetensors(path, start) or kaldi.is_kaldi(path, start)


@contextmanager
def open_container(path: Path) -> Iterator[dict[str, Array]]:
    if not is_container(path):
        raise InputError(f"{path} is not a file of arrays. Save it as .npy, .npz, .mat or HDF5.")
    start = b"" if path.is_dir() else magic(path, 16)
    errors = (*DAMAGE, KeyError, TypeError, IndexError, RuntimeError)
    with reporting_damage(errors, f"{path} is damaged", "Save or copy it again."), ExitStack() as opened:
        if path.is_file() and path.suffix.lower() in _VECS:
            yield {"features": _vecs(path)}
        elif start.startswith((HDF5, b"MATLAB 7.3")):
            import h5py

            yield _hdf5(opened.enter_context(h5py.File(path, "r")), matlab=start.startswith(MATLAB))
        elif start.startswith(ZIP):
            yield _npz(path, opened)
        elif start.startswith(NPY):
            yield _npy(path)
        elif start.startswith(MATLAB):
            yield _matlab(path)
        elif path.is_dir():
            yield _zarr(path)
        elif tensors.is_safetensors(path, start):
            yield _safetensors(path, opened)
        else:
            vectors = kaldi.Vectors(path)
            yield {"features": _of("features", vectors), "sample_id": _of("sample_id", vectors.keys)}


def _of(name: str, values: "StoredArray | _Sliceable") -> Array:
    def read(region: Region) -> np.ndarray:
        return values.read(*region) if isinstance(values, StoredArray) else np.asarray(values[region])

    return Array(name, values.shape, is_text=values.dtype.kind in "OSUT", read=read)


def _npz(path: Path, opened: ExitStack) -> dict[str, Array]:
    members, _ = npz_arrays(path)
    if not members:
        raise binary.other_zip(path)
    return {
        name: Array(name, member.shape, is_text=member.dtype.kind in "OSU", read=member.slicer(opened))
        for name, member in members.items()
    }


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
    width = int.from_bytes(magic(path, 4), "little")
    dtype = np.dtype(_VECS[path.suffix.lower()])
    row_bytes = 4 + width * dtype.itemsize
    if not width or path.stat().st_size % row_bytes:
        raise ValueError(f"it is not whole rows of {width:,} values")
    rows = np.memmap(path, [("width", "<i4"), ("values", dtype, (width,))], "r")

    def read(region: Region) -> np.ndarray:
        if (rows["width"][region[0]] != width).any():
            raise ValueError("its rows differ in length")
        return np.asarray(rows["values"][region])

    return Array("features", (len(rows), width), is_text=False, read=read)


def _safetensors(path: Path, opened: ExitStack) -> dict[str, Array]:
    contents = tensors.open_tensors(path, opened)
    arrays = _stated(contents.metadata)
    for name, values in contents.arrays.items():
        if isinstance(values, tensors.Tensor) and not values.can_decode:
            arrays[name] = _undecodable(name, values.shape, values.problem)
        else:
            arrays[name] = _of(name, values)
    return arrays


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
    return _stated(attributes) | arrays


def _unreadable(name: str, shape: tuple[int, ...], problem: str, *, is_text: bool = False) -> Array:
    """An array that is an error only if it is read."""

    def refuse(_: Region) -> np.ndarray:
        raise InputError(problem)

    return Array(name, shape, is_text=is_text, read=refuse)


def _undecodable(name: str, shape: tuple[int, ...], problem: str) -> Array:
    return replace(_unreadable(name, shape, problem), can_decode=False)


def _stated(attributes: Mapping[str, object]) -> dict[str, Array]:
    """What a file's attributes say of the direction and the metric, as though they were arrays."""
    return _stated_direction(attributes) | _stated_metric(attributes)


def _stated_metric(attributes: Mapping[str, object]) -> dict[str, Array]:
    key_of_plain_name = {plain(str(key)): key for key in attributes}
    for name in map(plain, METRIC_KEYS):
        word = attributes[key_of_plain_name[name]] if name in key_of_plain_name else None
        if isinstance(word, np.ndarray) and word.size == 1:
            word = word.item()
        if isinstance(word, bytes):
            word = word.decode(errors="replace")
        if isinstance(word, str) and word.strip():
            return {"metric": _of("metric", np.array(word.strip()))}
    return {}


def _stated_direction(attributes: Mapping[str, object]) -> dict[str, Array]:
    name = "higher_is_better"
    if name not in attributes:
        return {}
    stated = np.array(attributes[name])
    if stated.dtype.kind in "SU":
        word = str(stated.astype(str)).lower()
        if word in ("true", "false"):
            stated = np.array(word == "true")
    return {name: _of(name, stated)}


def _matlab(path: Path) -> dict[str, Array]:
    """Before version 7.3, an array can only be read whole. The field ``fea`` of a struct ``s`` is called ``s/fea``."""
    from scipy.io.matlab import MatReadError, varmats_from_mat

    try:
        with path.open("rb") as file:
            variables = varmats_from_mat(file)  # One by one, since SciPy cannot list a file that holds an object.
    except MatReadError as error:
        raise ValueError(error) from None
    arrays: dict[str, Array] = {}
    for name, stream in variables:
        if name:  # The nameless one holds the contents of the objects.
            arrays |= _matlab_variable(name, stream, path)
    return arrays


def _matlab_variable(name: str, stream: IO[bytes], path: Path) -> dict[str, Array]:
    """The arrays in one variable: itself, its fields if it is a struct, or none if it is of no use to an import."""
    from scipy.io import loadmat, whosmat

    @cache
    def load() -> np.ndarray:
        try:
            return loadmat(stream)[name]
        except UnboundLocalError:  # As SciPy fails on an unknown class of array.
            raise ValueError(f"'{name}' is of no known type") from None
        except MemoryError:  # A damaged length gives this too.
            raise InputError(f"'{name}' in {path} is damaged, or too large to load. Save it with -v7.3.") from None

    if name == "None":  # SciPy's name for any object. Its own is in the first field.
        own_name = load()[0][0].decode("latin-1")
        return {own_name: _object(own_name, path)}
    _, shape, kind = whosmat(stream)[0]
    if np.prod(shape, dtype=float) > MAX_LOADED:
        raise InputError(f"'{name}' in {path} has over {MAX_LOADED:,} values. Save it with -v7.3, which streams.")
    if kind == "struct":
        return _fields(name, load(), path)
    if kind == "opaque":
        return {name: _object(name, path)}
    if kind in ("sparse", "object", "function"):
        return {}
    return {name: Array(name, shape, is_text=kind in ("cell", "char"), read=lambda region: _plain(load()[region]))}


def _plain(values: np.ndarray) -> np.ndarray:
    """A MATLAB array, with its cells as text and without the spaces that pad a matrix of characters."""
    if values.dtype.hasobject:
        return np.array([str(cell.item()) if cell.size else "" for cell in values.ravel()]).reshape(values.shape)
    return np.char.rstrip(values) if values.dtype.kind == "U" else values


def _fields(prefix: str, struct: np.ndarray, path: Path) -> dict[str, Array]:
    """The fields of a struct. In an array of structs, each element gives a row."""
    from scipy.io.matlab import MatlabOpaque

    if not struct.size or not struct.dtype.names:
        return {}
    arrays = {}
    for field in struct.dtype.names:
        name = f"{prefix}/{field}"
        cells = list(struct[field].ravel("F"))
        if isinstance(cells[0], MatlabOpaque):
            arrays[name] = _object(name, path)
        elif not all(type(cell) is np.ndarray for cell in cells):
            continue
        elif not cells[0].dtype.names:
            arrays[name] = _stacked(name, cells, path)
        elif len(cells) == 1:  # A struct within a struct.
            arrays |= _fields(name, cells[0], path)
    return arrays


def _stacked(name: str, cells: list[np.ndarray], path: Path) -> Array:
    """One field, given its value in each element of an array of structs."""
    if len({cell.size for cell in cells}) > 1:
        shape = (len(cells), cells[0].size) if cells[0].size > 1 else (1,)
        return _unreadable(name, shape, f"'{name}' in {path} differs in size between elements. Make them agree.")
    values = cells[0] if len(cells) == 1 else np.array([cell.ravel("F") for cell in cells])
    array = _of(name, values)
    return replace(array, read=lambda region: _plain(array.read(region)))


def _object(name: str, path: object) -> Array:
    """A string, a table or another object, whose layout MathWorks does not publish. It fails only if it is needed."""
    problem = f"'{name}' in {path} is a MATLAB object, such as a string array. Save it as cellstr(...), or as numbers."
    return _unreadable(name, (1,), problem, is_text=True)


def _hdf5(file: "h5py.File", *, matlab: bool) -> dict[str, Array]:
    import h5py

    arrays = _stated(file.attrs)

    def visit(name: str, node: "h5py.Group | h5py.Dataset") -> None:
        is_matlab_internal = name.startswith("#")
        if not isinstance(node, h5py.Dataset) or is_matlab_internal or node.shape is None:
            return
        netcdf_name = bytes(np.bytes_(node.attrs.get("NAME", b"")))
        if not netcdf_name.startswith(b"This is a netCDF dimension but not"):
            arrays[name] = _hdf5_array(file, name, node, matlab=matlab)
        if len(node.shape) == 2 and "metric" not in arrays:
            arrays.update(_stated_metric(node.attrs))

    file.visititems(visit)
    return arrays


def _hdf5_array(file: "h5py.File", name: str, node: "h5py.Dataset", *, matlab: bool) -> Array:
    where = f"'{name}' in {file.filename}"
    if problem := _why_undecodable(node, where):
        return _undecodable(name, node.shape[::-1] if matlab else node.shape, problem)
    if _is_partly_unwritten(node):
        problem = f"Part of {where} was never written, and would read as the fill value. Write it again."
        return _unreadable(name, node.shape, problem)
    if matlab:
        return _matlab_hdf5_array(file, name, node)
    array = _decoded(name, node)
    netcdf_dims = tuple(dim[0].name.split("/")[-1] if len(dim) else None for dim in node.dims)
    is_transposed = axis_order(name.split("/")[-1], netcdf_dims) == (1, 0)
    return array.transposed() if is_transposed else array


def _is_partly_unwritten(node: "h5py.Dataset") -> bool:
    if not node.size:
        return False
    if not node.chunks:
        return not node.id.get_storage_size()
    chunks_along_axes = np.ceil(np.divide(node.shape, node.chunks))
    return bool(node.id.get_num_chunks() < np.prod(chunks_along_axes))


def _matlab_hdf5_array(file: "h5py.File", name: str, node: "h5py.Dataset") -> Array:
    """A variable of a file saved with -v7.3, which holds each array transposed."""
    import h5py

    def read_cells(region: Region) -> np.ndarray:
        """Each cell refers to a dataset."""
        return np.vectorize(lambda reference: _word(file[reference][()]))(node[region])

    def read_characters(region: Region) -> np.ndarray:
        return np.array([_word(codes) for codes in node[()].T])[region]

    if "MATLAB_object_decode" in node.attrs:
        return _object(name, file.filename)
    if h5py.check_ref_dtype(node.dtype):
        return Array(name, node.shape, is_text=True, read=read_cells)
    if node.attrs.get("MATLAB_class") == b"char":
        return Array(name, node.shape[1:], is_text=True, read=read_characters)
    return _decoded(name, node).transposed()


def _why_undecodable(node: "h5py.Dataset", where: str) -> str | None:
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


def _decoded(name: str, node: "h5py.Dataset") -> Array:
    """An HDF5 dataset, with its missing values as NaN and its packed values unpacked."""
    array = _of(name, node)
    attributes = {key: node.attrs[key] for key in CODING_KEYS if key in node.attrs}
    if node.dtype.kind == "f" and float(node.fillvalue) == _NETCDF_FILL:
        attributes.setdefault("_FillValue", node.fillvalue)
    try:
        coding = Coding.of(attributes, node.dtype, name)
    except InputError as error:  # It is raised again if the array is read.
        return _undecodable(name, node.shape, error.with_flags)
    return replace(array, read=lambda region: coding.decode(array.read(region))) if coding else array


def _word(codes: np.ndarray) -> str:
    """The text in a MATLAB cell, which holds UTF-16 codes or one number."""
    if codes.dtype == np.uint16:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip()
    return str(codes.item())
