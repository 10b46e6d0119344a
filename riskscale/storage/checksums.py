"""The checksum that ends a file, as in Zarr's codec crc32c: four bytes, little-endian. All arrays here are of uint8."""

from collections.abc import Iterable

import google_crc32c
import numpy as np

_BYTES = 4


def with_checksum(pieces: Iterable[np.ndarray]) -> list[memoryview]:
    """The pieces of a file, and then their checksum, ready to be written without being joined."""
    content = list(pieces)
    checksum = 0
    for piece in content:
        checksum = google_crc32c.extend(checksum, piece)
    return [*(piece.data for piece in content), memoryview(checksum.to_bytes(_BYTES, "little"))]


def without_checksum(data: np.ndarray) -> np.ndarray:
    """Raises ``ValueError`` if the checksum is wrong."""
    content = data[:-_BYTES]
    if len(data) < _BYTES or google_crc32c.value(content) != int.from_bytes(data[-_BYTES:].tobytes(), "little"):
        raise ValueError("the checksum differs")
    return content
