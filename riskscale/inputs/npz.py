"""Read the arrays of an ``.npz`` a few rows at a time, so that the file may be larger than memory.

``numpy.load`` cannot do this: it loads each array of an archive whole, and ignores ``mmap_mode``.
"""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from riskscale.errors import InputError
from riskscale.inputs.schema import Input
from riskscale.storage.arrays import StoredArray, create_array, planned_array, rows_per_chunk, write_region
from riskscale.storage.damage import pickle_file, pickled, reporting_damage
from riskscale.storage.folders import is_litter
from riskscale.storage.location import Location
from riskscale.storage.variables import VARIABLES

DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, ValueError, TokenError, SyntaxError, NotImplementedError)
_METHODS = (ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA)  # Windows uses another, Deflate64, for large files.
_ENCRYPTED = 1  # A bit of a member's flags.


@dataclass(frozen=True)
class NpzArray:
    """One array of the archive, not yet read. It is a ``Variable``."""

    path: Path
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    dims = ()

    def whole(self) -> np.ndarray:
        with self._values() as stream:
            values = np.frombuffer(stream.read(), self.dtype)
            return values.reshape(self.shape, order="F" if self.fortran_order else "C")

    def planned(self, scratch: Location) -> StoredArray:
        array = planned_array(scratch, self.shape[::-1] if self.fortran_order else self.shape, self.dtype)
        return replace(array, axes=array.axes[::-1]) if self.fortran_order else array

    def share(self, scratch: Location) -> StoredArray:
        # Column-major data is its own transpose in row-major order, so it streams just as well.
        shape = self.shape[::-1] if self.fortran_order else self.shape
        rows = rows_per_chunk(shape, self.dtype)
        array = create_array(scratch, shape, self.dtype, (rows, *shape[1:]))
        with self._values() as stream:
            for start in range(0, shape[0], rows):
                content = stream.read(rows * math.prod(shape[1:]) * self.dtype.itemsize)
                slab = np.frombuffer(content, self.dtype).reshape(-1, *shape[1:])
                write_region(array, (start, *[0] * len(shape[1:])), slab)
        return self.planned(scratch)

    def slicer(self, opened: ExitStack) -> Callable[[tuple[slice, ...]], np.ndarray]:
        """Return a function that reads slices in bounded memory. It is quick if rows are asked for in order."""
        if len(self.shape) < 2:
            return lambda region: self.whole()[region]
        if self.fortran_order:
            read_transposed = replace(self, shape=self.shape[::-1], fortran_order=False).slicer(opened)
            return lambda region: read_transposed(region[::-1]).T
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        slab_rows = rows_per_chunk(self.shape, self.dtype)

        @cache
        def open_once() -> tuple[IO[bytes], int]:
            stream = opened.enter_context(self._values())
            return stream, stream.tell()

        def read(region: tuple[slice, ...]) -> np.ndarray:
            stream, header_bytes = open_once()
            rows = range(self.shape[0])[region[0]]
            offset = header_bytes + rows.start * row_bytes
            if stream.tell() != offset:
                stream.seek(offset)
            slabs = []
            for first in range(0, len(rows), slab_rows):
                count = min(slab_rows, len(rows) - first)
                values = np.frombuffer(stream.read(count * row_bytes), self.dtype)
                whole_rows = values.reshape(count, *self.shape[1:])
                slabs.append(whole_rows[:, *region[1:]].copy())
            return np.concatenate(slabs)

        return read

    @contextmanager
    def _values(self) -> Iterator[IO[bytes]]:
        """Open the array's member of the archive, at the first byte after its header."""
        if self.dtype.hasobject:
            raise pickled(self.path, self.member)
        with _archive(self.path) as archive, archive.open(self.member) as stream:
            read_npy_header(stream)
            yield stream


def open_npz(path: Path, *, unlabelled: bool = False) -> Input:
    variables, fingerprint = npz_arrays(path)
    return Input(
        name=str(path),
        variables=variables,
        attributes={},
        fingerprint=fingerprint,
        refingerprint=lambda: npz_arrays(path)[1],
        unlabelled=unlabelled,
    )


def npz_arrays(path: Path) -> tuple[dict[str, NpzArray], str]:
    """The arrays by name, and a fingerprint made from the checksums in the archive's directory."""
    arrays = {}
    with _archive(path) as archive:
        for member in archive.infolist():
            if is_litter(member.filename):
                continue
            if member.filename.endswith(".pkl"):  # As PyTorch saves.
                raise pickle_file(path)
            if member.filename.endswith(".npy"):
                name = member.filename.removesuffix(".npy")
                arrays[name] = _checked_array(path, archive, member, name)
        contents = sorted((member.filename, member.file_size, member.CRC) for member in archive.infolist())
    return arrays, hashlib.sha256(repr(contents).encode()).hexdigest()


def _checked_array(path: Path, archive: ZipFile, member: ZipInfo, name: str) -> NpzArray:
    """Pickled objects are an error at once only in one of our variables. Any other array may never be needed."""
    _check_can_unpack(path, member)
    with archive.open(member) as stream:
        shape, fortran_order, dtype = read_npy_header(stream)
        held_bytes = member.file_size - stream.tell()
    if dtype.hasobject:
        if name in VARIABLES:
            raise pickled(path, name)
    elif any(length < 0 for length in shape) or math.prod(shape) * dtype.itemsize != held_bytes:
        raise ValueError(f"'{name}' declares the shape {shape}, which does not match its size")
    return NpzArray(path=path, member=member.filename, shape=shape, dtype=dtype, fortran_order=fortran_order)


def _check_can_unpack(path: Path, member: ZipInfo) -> None:
    remedy = "Unpack it with the program that made it, and save the arrays with numpy.savez."
    if member.flag_bits & _ENCRYPTED:
        raise InputError(f"'{member.filename}' in {path} is encrypted. {remedy}")
    if member.compress_type not in _METHODS:
        raise InputError(
            f"'{member.filename}' in {path} is compressed by zip's method {member.compress_type}, "
            f"which Python cannot unpack. {remedy}"
        )


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def read_npy_header(stream: IO[bytes]) -> NpyHeader:
    """Leaves the stream at the first value."""
    version = npy.read_magic(stream)
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    return NpyHeader(*read(stream))


@contextmanager
def _archive(path: Path) -> Iterator[ZipFile]:
    problem = f"{path} is damaged or is not an .npz file"
    with reporting_damage(DAMAGE, problem, "Save or copy it again."), ZipFile(path) as archive:
        yield archive
