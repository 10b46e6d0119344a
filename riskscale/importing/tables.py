"""The interface that format readers use for any table.

A ``TableFile`` is read as ``Batch``es of rows, so it may be larger than memory. ``text.py``, ``json_lines.py`` and
``columnar.py`` implement it, and ``layout.open_table`` opens any kind.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError

NEITHER = -1  # The meaning of a word that is neither true nor false.
_FIRST_ROWS = 256  # A column counts as ids if so many rows have
_FEW_WORDS = 32  # more than so many words.
_SPARK_VECTOR = ["type", "size", "indices", "values"]  # The fields of the struct in which Spark ML keeps one.
_SPARK_SPARSE = 0  # A value of its field "type".
_TRUTHS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y", "target", "genuine", "mated", "mate", "match", "same"], True),
    **dict.fromkeys(["0", "0.0", "-1", "false", "f", "no", "n", "nontarget", "impostor", "imposter"], False),
    **dict.fromkeys(["nonmated", "nonmate", "nonmatch", "different"], False),
}


@dataclass(frozen=True)
class Batch:
    rows: int
    text: dict[int, pa.DictionaryArray]
    numbers: dict[int, np.ndarray]  # NaN where empty. A list column has two dimensions.
    where: Callable[[int], str]  # Names a row for an error, as in "scores.csv, line 7".

    def ids(self, column: int, needed: np.ndarray | None = None) -> pa.DictionaryArray:
        """A text column that may have no empty cell, or none in the rows marked ``needed``."""
        values = self.text[column]
        is_blank_word = pc.equal(values.dictionary, "")
        if pc.any(is_blank_word).as_py():
            is_blank = np.asarray(is_blank_word)[values.indices.to_numpy()]
            self.refuse(is_blank if needed is None else is_blank & needed, f"column {column + 1} has no id. Fill it in")
        return values

    def flags(self, column: int) -> np.ndarray:
        """A text column of words such as 'yes', '0' or 'impostor', as booleans."""
        meanings = self.meanings(column)
        self.refuse(meanings == NEITHER, f"column {column + 1} is neither true nor false. Write 1 or 0")
        return meanings == 1

    def meanings(self, column: int, more_words: Mapping[str, bool] | None = None) -> np.ndarray:
        """``meaning_of`` each row's word."""
        values = self.text[column]
        meaning_of_word = np.array([meaning_of(word, more_words) for word in values.dictionary.to_pylist()], np.int8)
        return meaning_of_word[values.indices.to_numpy()]

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        """Raise an error that names the first row marked ``bad``, if there is one."""
        if bad.any():
            raise InputError(f"{self.where(int(bad.argmax()))}: {cause}.")


@dataclass(frozen=True)
class TableFile(ABC):
    """An open table. Columns are known by their positions, since names may be absent or repeated."""

    path: Path
    header: list[str]  # Empty if the table has none.
    numeric: list[bool]  # For each column.
    used: list[int]  # The columns that hold anything.
    lists: list[int]  # The columns that hold a list of numbers in each row.
    notes: list[str]  # What to tell the user about how the file was read.

    @property
    def kind(self) -> str:
        """What the user would call the file's format."""
        return "text"

    @property
    def opaque(self) -> list[int]:
        """The columns that are neither numbers, text nor vectors, such as pictures."""
        return []

    @property
    def binary(self) -> list[int]:
        """Those of them that hold bytes. They can be read as text, if they are that, or as vectors."""
        return []

    @property
    def metadata(self) -> dict[str, str]:
        """What the file says about itself."""
        return {}

    @property
    def rows(self) -> int | None:
        """None if only reading them all would tell."""
        return None

    def type_of(self, column: int) -> str | None:
        """What the file declares a column to hold: "numbers", "text" or "vectors of TYPE". None if it does not."""
        return None

    def first_batch(self, text: Sequence[int], numbers: Sequence[int]) -> Batch | None:
        """None if the table has no rows."""
        return next(self.batches(text, numbers), None)

    @abstractmethod
    def parts(self) -> Sequence[Self]:
        """The same rows, divided into tables that separate tasks can read."""

    @abstractmethod
    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]:
        """Read some columns as text, and others as numbers."""


def meaning_of(word: str, more_words: Mapping[str, bool] | None = None) -> int:
    """1 for a word that means true, 0 for false, and ``NEITHER`` for any other."""
    plain = re.sub(r"(?<=\w)[-_ ]", "", word.lower())
    return _TRUTHS.get(plain, (more_words or {}).get(plain, NEITHER))


def words_of(column: pa.Array, *, is_of_samples: bool = False) -> pa.DictionaryArray:
    """An Arrow column of any type as text, with 7.0 written as 7 and a missing value as the empty string.

    In a table of samples, ids seldom come twice, and are not worth looking up. The dictionary may then have repeats.
    """
    is_encoded = pa.types.is_dictionary(column.type)
    plain = _without_views(column.dictionary).take(column.indices) if is_encoded else _without_views(column)
    if isinstance(plain, pa.ExtensionArray):
        plain = plain.storage
    if is_of_samples and len(pc.unique(plain[:_FIRST_ROWS])) > _FEW_WORDS:
        encoded = pa.DictionaryArray.from_arrays(np.arange(len(plain), dtype=np.int32), plain, safe=False)
    else:
        encoded = plain.dictionary_encode(null_encoding="encode")
    words = encoded.dictionary
    if pa.types.is_floating(words.type):  # As pandas holds integers of which some are missing.
        words = pc.if_else(pc.is_nan(words), None, words)
        is_whole = pc.equal(pc.floor(words), words)
        is_exact = pc.less(pc.abs(words), 2.0**53)  # Above this, a float64 cannot hold every integer.
        if pc.all(pc.and_(is_whole, is_exact)).as_py():
            words = words.cast(pa.int64())
    if pa.types.is_fixed_size_binary(words.type):  # Such as a UUID.
        words = pa.array([word and word.hex() for word in words.to_pylist()], pa.string())
    words = words.cast(pa.string())
    if words.null_count:
        words = words.fill_null("")
    words.validate(full=True)
    return pa.DictionaryArray.from_arrays(encoded.indices, pc.utf8_trim_whitespace(words), safe=False)


def _without_views(column: pa.Array) -> pa.Array:
    """Polars saves text as views, which few of Arrow's functions take."""
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def numbers_of(column: pa.Array, where: Callable[[int], str]) -> np.ndarray:
    """An Arrow column as floats or, if it holds vectors or bytes, as a matrix."""
    if holds_vectors(column.type) or holds_bytes(column.type):
        return _matrix_of(column, where)
    float_type = pa.float32() if column.type == pa.float32() else pa.float64()
    return column.cast(float_type).to_numpy(zero_copy_only=False)


def holds_vectors(kind: pa.DataType) -> bool:
    """Whether it is a list of numbers or of such lists, or Spark's vector."""
    if isinstance(kind, pa.BaseExtensionType):
        return holds_vectors(kind.storage_type)
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == _SPARK_VECTOR
    if not pa.types.is_nested(kind) or pa.types.is_map(kind) or pa.types.is_union(kind):
        return False
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return holds_vectors(kind.value_type) or any(test(kind.value_type) for test in tests)


def holds_bytes(kind: pa.DataType) -> bool:
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def _matrix_of(column: pa.Array, where: Callable[[int], str]) -> np.ndarray:
    """A row with no vector is all NaN. If no row has one, the matrix has no columns."""
    lists = _as_lists(column, where)
    counted = pc.list_value_length(lists)
    lengths = (counted.fill_null(0) if counted.null_count else counted).to_numpy()
    has_vector = lengths > 0
    rows_with_vector = np.flatnonzero(has_vector)
    if not len(rows_with_vector):
        return np.empty((len(lists), 0), np.float32)
    length = lengths.max()
    if (lengths[has_vector] != length).any():
        raise _uneven_error(lengths, where)
    values = _elements(lists.flatten(), lambda element: where(rows_with_vector[element // length]))
    return with_failed_captures(values.reshape(len(rows_with_vector), -1), has_vector)


def _uneven_error(lengths: np.ndarray, where: Callable[[int], str]) -> InputError:
    of_vectors = np.sort(lengths[lengths > 0])
    usual_length = of_vectors[len(of_vectors) // 2]
    row = int(np.argmax((lengths > 0) & (lengths != usual_length)))
    return InputError(f"{where(row)} has {lengths[row]} features, and others have {usual_length}. Repair it.")


def with_failed_captures(vectors: np.ndarray, has_vector: np.ndarray) -> np.ndarray:
    """Put a row of NaN wherever there is no vector. That turns integers into floats."""
    if has_vector.all():
        return vectors
    matrix = np.full((len(has_vector), vectors.shape[1]), np.nan, with_nan(vectors.dtype))
    matrix[has_vector] = vectors
    return matrix


def _as_lists(column: pa.Array, where: Callable[[int], str]) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        return _as_lists(column.storage, where)
    if holds_bytes(column.type):
        cells = column.cast(pa.large_binary()).fill_null(b"")
        _, offsets, content = cells.buffers()
        bounds = np.frombuffer(offsets, np.int64)[cells.offset : cells.offset + len(cells) + 1]
        return pa.LargeListArray.from_arrays(bounds, np.frombuffer(content, np.uint8))
    if not pa.types.is_struct(column.type):
        return column
    fields = dict(zip(_SPARK_VECTOR, column.flatten(), strict=True))
    sparse_row = pc.index(fields["type"], _SPARK_SPARSE).as_py()
    if sparse_row >= 0:
        raise InputError(f"{where(sparse_row)} has a sparse vector. Save it dense, as with Spark's vector_to_array.")
    return fields["values"]


def _elements(values: pa.Array, where: Callable[[int], str]) -> np.ndarray:
    """The numbers in some vectors. A type that may hold packed bits is kept."""
    if pa.types.is_floating(values.type):
        return values.to_numpy(zero_copy_only=False)
    if values.type == pa.uint64() and not values.null_count:  # Packed bits, which as bytes also fit in floats.
        return values.to_numpy().astype("<u8").view(np.uint8)
    may_be_bits = values.type in (pa.bool_(), pa.int8()) or pa.types.is_unsigned_integer(values.type)
    if not may_be_bits:
        return numbers_of(values, where)
    if values.null_count:
        values = values.cast(pa.from_numpy_dtype(with_nan(values.type.to_pandas_dtype())), safe=False)
    return values.to_numpy(zero_copy_only=False)


def with_nan(dtype: npt.DTypeLike) -> np.dtype:
    """The type in which to hold values of which some are missing."""
    return np.dtype(dtype) if np.dtype(dtype).kind == "f" else np.result_type(dtype, np.float32)


def magic(path: Path, length: int = 8) -> bytes:
    """The first bytes of a file, which tell its format."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Check the path.")
    with path.open("rb") as file:
        return file.read(length)
