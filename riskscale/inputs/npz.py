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
    """One array of the archive, not yet read. It is a ``schema.Variable``."""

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
            return lambda at: self.whole()[at]
        if self.fortran_order:
            transposed = replace(self, shape=self.shape[::-1], fortran_order=False).slicer(opened)
            return lambda at: transposed(at[::-1]).T
        row_bytes, step = math.prod(self.shape[1:]) * self.dtype.itemsize, rows_per_chunk(self.shape, self.dtype)

        @cache
        def start() -> tuple[IO[bytes], int]:
            return (stream := opened.enter_context(self._values())), stream.tell()

        def read(at: tuple[slice, ...]) -> np.ndarray:
            (stream, origin), rows = start(), range(self.shape[0])[at[0]]
            if stream.tell() != (place := origin + rows.start * row_bytes):
                stream.seek(place)
            slabs = []
            for first in range(0, len(rows), step):
                count = min(step, len(rows) - first)
                values = np.frombuffer(stream.read(count * row_bytes), self.dtype)
                slabs.append(values.reshape(count, *self.shape[1:])[:, *at[1:]].copy())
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
    return Input(str(path), variables, {}, fingerprint, lambda: npz_arrays(path)[1], unlabelled)


def npz_arrays(path: Path) -> tuple[dict[str, NpzArray], str]:
    """The arrays by name, and a fingerprint made from the checksums in the archive's directory."""
    variables = {}
    with _archive(path) as archive:
        for member in archive.infolist():
            if is_litter(member.filename):
                continue
            if member.filename.endswith(".pkl"):  # As PyTorch saves.
                raise pickle_file(path)
            if not member.filename.endswith(".npy"):
                continue
            _check_can_unpack(path, member)
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as stream:
                shape, fortran_order, dtype = read_npy_header(stream)
                if dtype.hasobject and name in VARIABLES:
                    raise pickled(path, name)
                declared = math.prod(shape) * dtype.itemsize if min(shape, default=0) >= 0 else None
                if not dtype.hasobject and declared != member.file_size - stream.tell():
                    raise ValueError(f"'{name}' declares the shape {shape}, which does not match its size")
            variables[name] = NpzArray(path, member.filename, shape, dtype, fortran_order)
        contents = sorted((member.filename, member.file_size, member.CRC) for member in archive.infolist())
    return variables, hashlib.sha256(repr(contents).encode()).hexdigest()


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
