"""Convert, match and hash the ids of subjects and samples.

Every id is held as Arrow text, whatever type it was saved in. So ``7``, ``7.0`` and ``"7"`` are one subject, and
``"007"`` is another.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError

_BATCH = 1 << 20


def as_text(values: np.ndarray, name: str) -> pa.Array:
    if values.dtype.kind == "f":
        if not ((np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)) & (values == np.round(values))).all():
            raise InputError(f"'{name}' holds missing, fractional or rounded ids. Use integers or text.")
        values = values.astype(np.int64)
    try:
        pieces = [_arrow(values[start : start + _BATCH], name) for start in range(0, len(values), _BATCH)]
    except (pa.ArrowException, OverflowError):
        raise InputError(f"'{name}' mixes kinds of id, or is not UTF-8. Use integers or text alone.") from None
    text = pa.concat_arrays(pieces) if pieces else pa.array([], pa.large_string())
    if text.null_count:
        raise InputError(f"'{name}' lacks {text.null_count:,} of its ids. Give every entry one.")
    return text


def _arrow(values: np.ndarray, name: str) -> pa.Array:
    if values.dtype.kind in "iu":
        return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False)).cast(pa.large_string())
    array = pa.array(values.tolist(), from_pandas=True)
    if pa.types.is_floating(array.type):
        return as_text(array.to_numpy(zero_copy_only=False), name)
    return array.cast(pa.large_string())


def number(ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Number the ids in order of first appearance. Returns each entry's number, and the distinct ids."""
    encoded = ids.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def find(ids: pa.Array, among: pa.Array) -> np.ndarray:
    """The position of each id in ``among``, which has no repeats, or -1. Memory grows with ``ids`` only."""
    numbers, distinct = number(ids)
    matched = pc.index_in(among, value_set=distinct).fill_null(-1).to_numpy()
    position = np.full(len(distinct), -1)
    position[matched[matched >= 0]] = np.flatnonzero(matched >= 0)
    return position[numbers]


def count(ids: pa.Array, among: pa.Array) -> np.ndarray:
    """How often each id occurs in ``among``: for example, how many templates each probe's subject has."""
    numbers, distinct = number(among)
    return np.append(np.bincount(numbers), 0)[find(ids, distinct)]  # An absent id is at -1, the appended 0.


def to_numpy(ids: pa.Array) -> np.ndarray:
    return np.array(ids.to_pylist(), dtype=np.dtypes.StringDType())


def hashes(ids: pa.Array, seed: int) -> np.ndarray:
    """A 64-bit hash of each id that is the same on every machine and in every release (FNV-1a, then mixed)."""
    offsets = np.frombuffer(ids.buffers()[1], np.int64)[ids.offset : ids.offset + len(ids) + 1]
    text = np.frombuffer(ids.buffers()[2] or b"", np.uint8)
    result = mix(np.full(len(ids), seed + 1, np.uint64))
    for first in range(0, len(ids), _BATCH):
        rows = np.arange(first, min(first + _BATCH, len(ids)))
        position = 0
        while len(rows := rows[offsets[rows] + position < offsets[rows + 1]]):
            result[rows] = (result[rows] ^ text[offsets[rows] + position]) * np.uint64(0x100000001B3)
            position += 1
    return mix(result)


def mix(state: np.ndarray) -> np.ndarray:
    """Spread every bit of a 64-bit word over all of it. Stored data depends on this staying as it is."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(31))
