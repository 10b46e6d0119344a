"""An object in a bucket as a file, for a reader that needs only some of its bytes, as Parquet's does."""

import io

from riskscale.storage.location import Location


class SeekableObject(io.RawIOBase):
    """Each read is one request. ``size`` comes from a listing, which spares another."""

    def __init__(self, location: Location, size: int) -> None:
        self._location = location
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        self._position = origin + offset
        return self._position

    def read_buffer(self, length: int) -> memoryview:
        """Arrow calls this in place of ``read``, and does not copy what it gets."""
        length = min(length, self._size - self._position)
        if length <= 0:
            return memoryview(b"")
        content = self._location.read_range(self._position, length)
        self._position += len(content)
        return content.data

    def read(self, length: int = -1) -> bytes:
        return bytes(self.read_buffer(self._size if length < 0 else length))
