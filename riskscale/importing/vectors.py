"""Parse vectors that were printed as text, one in each cell.

These are all the same vector: ``[0.5, 2.0]``, NumPy's ``[0.5 2. ]``, PostgreSQL's ``{0.5,2}``, R's ``c(0.5, 2)``,
``tensor([0.5, 2.0], device='cuda:0')``, ``[np.float32(0.5), np.float32(2.0)]`` and ``0.5;2``.
A binary code may also be a string of bits, such as ``01101000``, hexadecimal digits, or one long integer.
"""

import re
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.importing.tables import Batch, numbers_of, with_failed_captures
from riskscale.importing.text import MISSING

_NO_VECTOR = pa.array([*MISSING, "[]", "{}", "()"])
# A shorter string is more likely a number or a name than a code.
_BITS = "[01]{16,}"
_FLOAT32 = np.dtype("<f4")
_USUAL_SHARE = 0.9  # Bytes are floats if at least this share of them, read so, have a usual size.
_INTEGER = r"-?\d{1,20}"
_DIGITS_OF_A_HASH = 18  # Of 64 random bits, 99% have at least so many.
_HEXADECIMAL = r"(\\x|0x)?([0-9a-fA-F]{2}){8,}"
_WRAPPING = (
    (r",\s*(dtype|device|grad_fn|requires_grad)=(?s:.*)", ""),  # A tensor's keywords, after its values.
    (r"np\.\w+\(([^()\[]*)\)", r"\1"),  # NumPy's type around each value.
    (r"^([a-zA-Z][\w.]*\(|[\[({\s])+", ""),  # The opening brackets, and any name before them.
)
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"


class Notation(Enum):
    """How a cell holds a vector."""

    NUMBERS = auto()
    BITS = auto()
    HEXADECIMAL = auto()
    INTEGER = auto()  # Of 64 bits, as databases keep a perceptual hash.
    BYTES = auto()  # Not as text, but as a binary type of Parquet or Arrow.
    FLOAT32 = auto()  # The same, where the bytes are those of floats.

    @property
    def is_text(self) -> bool:
        return self not in (Notation.BYTES, Notation.FLOAT32)


def notation_of_bytes(cells: np.ndarray) -> Notation:
    """Four bytes of a code, read as a float, are of a usual size less than one time in four."""
    present = cells[~np.isnan(cells).any(axis=1)].astype(np.uint8)
    if not present.size or present.shape[1] % _FLOAT32.itemsize:
        return Notation.BYTES
    with np.errstate(invalid="ignore"):
        sizes = np.abs(present.view(_FLOAT32))
        is_usual = (sizes > 1e-9) & (sizes < 1e6)
    are_floats = is_usual.sum() > _USUAL_SHARE * np.count_nonzero(sizes)
    return Notation.FLOAT32 if are_floats else Notation.BYTES


def as_float32(batch: Batch, column: int) -> np.ndarray:
    cells = np.column_stack([batch.numbers[column]])  # A column of nothing but NULL may have one dimension.
    has_vector = ~np.isnan(cells).all(axis=1)
    if not has_vector.any():
        return np.empty((batch.rows, 0), np.float32)
    batch.refuse(has_vector & bool(cells.shape[1] % _FLOAT32.itemsize), "its bytes are not whole floats. Repair it")
    return with_failed_captures(cells[has_vector].astype(np.uint8).view(_FLOAT32), has_vector)


def notation_of_codes(cells: list[str]) -> Notation | None:
    """None unless those of the cells that hold anything are all binary codes."""
    codes = [cell for cell in cells if cell not in MISSING]
    lengths = set(map(len, codes))

    def all_match(pattern: str) -> bool:
        return all(re.fullmatch(pattern, code) for code in codes)

    if len(lengths) == 1 and all_match(_BITS):
        return Notation.BITS
    if all_match(_INTEGER) and max(lengths, default=0) >= _DIGITS_OF_A_HASH:
        return Notation.INTEGER
    return Notation.HEXADECIMAL if len(lengths) == 1 and all_match(_HEXADECIMAL) else None


def parse_vectors(batch: Batch, column: int, notation: Notation) -> np.ndarray:
    """A row with no vector is all NaN. If no row has one, the matrix has no columns."""
    cells = batch.text[column].dictionary_decode()
    has_vector = ~np.asarray(pc.is_in(cells, _NO_VECTOR))
    rows = np.flatnonzero(has_vector)
    if not len(rows):
        return np.empty((batch.rows, 0), np.float32)
    with_vectors = Batch(rows=len(rows), text={}, numbers={}, where=lambda row: batch.where(int(rows[row])))
    parse = {
        Notation.NUMBERS: _from_numbers,
        Notation.BITS: _from_bits,
        Notation.HEXADECIMAL: _from_hexadecimal,
        Notation.INTEGER: _from_integers,
    }
    return with_failed_captures(parse[notation](cells.filter(has_vector), with_vectors), has_vector)


def _from_bits(cells: pa.Array, batch: Batch) -> np.ndarray:
    is_code = np.asarray(pc.match_substring_regex(cells, f"^{_BITS}$"))
    batch.refuse(~is_code, "the code is not a string of 0 and 1, as the others are. Repair it")
    return numbers_of(cells.cast(pa.large_binary()), batch.where) == ord("1")


def _from_hexadecimal(cells: pa.Array, batch: Batch) -> np.ndarray:
    is_code = np.asarray(pc.match_substring_regex(cells, f"^{_HEXADECIMAL}$"))
    batch.refuse(~is_code, "the code is not hexadecimal, as the others are. Repair it")
    digits = pc.replace_substring_regex(cells, r"^(\\x|0x)", "").to_pylist()
    return numbers_of(pa.array(map(bytes.fromhex, digits), pa.large_binary()), batch.where)


def _from_integers(cells: pa.Array, batch: Batch) -> np.ndarray:
    """Signed or not. The bytes are in the order of the same number's hexadecimal digits."""
    is_code = np.asarray(pc.match_substring_regex(cells, f"^{_INTEGER}$"))
    batch.refuse(~is_code, "the code is not an integer, as the others are. Repair it")
    integers = list(map(int, cells.to_pylist()))
    batch.refuse(np.array([not -(2**63) <= code < 2**64 for code in integers]), "the code has over 64 bits. Repair it")
    return np.array([code % 2**64 for code in integers], ">u8").view(np.uint8).reshape(len(cells), -1)


def _from_numbers(cells: pa.Array, batch: Batch) -> np.ndarray:
    is_shortened = pc.or_(pc.match_substring(cells, "..."), pc.match_substring(cells, "…"))
    batch.refuse(
        np.asarray(is_shortened),
        "the vector was printed with '...' in place of most of its values. Save it again in full, as with .tolist()",
    )
    for pattern, kept in _WRAPPING:
        cells = pc.replace_substring_regex(cells, pattern, kept)
    cells = pc.utf8_rtrim(cells, "])} \t\f\r\n")
    # Only one separator counts, so that a decimal comma cannot pass for one.
    separator = next((mark for mark in (";", "|", ", ", ",") if mark in cells[0].as_py()), None)
    if separator == ", ":
        cells = pc.replace_substring_regex(cells, r",[\f\r\n]", ", ")
    lists = pc.split_pattern(cells, separator) if separator else pc.ascii_split_whitespace(cells)
    return _as_numbers(lists, batch)


def _as_numbers(lists: pa.ListArray, batch: Batch) -> np.ndarray:
    """A matrix, from a list of words for each row of the batch."""
    words = pc.ascii_trim_whitespace(lists.flatten())
    try:
        values = words.cast(pa.float64())
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(words, _NUMBER)
        first_bad = max(0, pc.index(is_number, False).as_py())
        bad_row = pc.list_parent_indices(lists)[first_bad].as_py()
        batch.refuse(
            np.arange(batch.rows) == bad_row,
            f"{words[first_bad].as_py()[:40]!r} in the vector is not a number. Write it as [0.5, -1.25, 2.0]",
        )
        raise
    return numbers_of(pa.ListArray.from_arrays(lists.offsets, values), batch.where)
