"""A text file as blocks of whole lines, in UTF-8."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from riskscale.errors import InputError

MAX_LINE = 1 << 24
BLOCK = 1 << 24
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    compression: str | None

    @classmethod
    def of(cls, path: Path, encoding: str) -> "TextFile":
        try:
            name = codecs.lookup(encoding).name
            b"a".decode(name, "ignore")  # Some codecs are not for text.
        except LookupError:
            raise InputError(f"The encoding {encoding!r} is unknown. Try utf-8, utf-16 or cp1252.") from None
        start = magic(path)
        return cls(path, name, next((kind for mark, kind in _COMPRESSIONS.items() if start.startswith(mark)), None))

    @property
    def is_plain(self) -> bool:
        """Whether a place in the text is that place in the file."""
        return self.encoding == "utf-8" and not self.compression

    def blocks(self, start: int = 0, stop: int | None = None, size: int = BLOCK) -> Iterator[tuple[int, bytes]]:
        """Each with its place in the text."""
        with self._opened(start) as stream:
            rest = b""
            while more := stream.read(size if stop is None else min(size, stop - start - len(rest))):
                text = rest + more if rest else more
                end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
                if len(text) - end > MAX_LINE:
                    raise InputError(f"{self.where(start + end)} is over {MAX_LINE:,} bytes long. Use a binary format.")
                if end:
                    yield start, text[:end]
                start, rest = start + end, text[end:]
            if rest:
                yield start, rest

    def cuts(self, start: int, size: int) -> list[int]:
        """Starts of lines, about ``size`` apart."""
        cuts = [start]
        with self.path.open("rb") as file:
            for place in range(start + size, self.path.stat().st_size, size) if self.is_plain else ():
                file.seek(place)
                if file.readline(MAX_LINE).endswith(b"\n") and file.tell() > cuts[-1]:
                    cuts.append(file.tell())
        return cuts

    def where(self, place: int, lines_on: int = 0) -> str:
        before = sum(len(block.splitlines()) for _, block in self.blocks(0, place))
        return f"{self.path}, line {before + lines_on + 1}"

    @contextmanager
    def _opened(self, start: int) -> Iterator[Any]:
        try:
            with pa.input_stream(str(self.path), self.compression) as raw:
                stream = pa.transcoding_input_stream(raw, self.encoding, "utf-8")
                stream.seek(start) if self.is_plain else stream.read(start)
                yield stream
        except UnicodeError:
            raise not_text(self.path, self.encoding) from None
        except (OSError, pa.ArrowInvalid) as error:
            if not self.compression or getattr(error, "errno", None):
                raise
            raise InputError(f"{self.path} is damaged ({error}). Copy it again.") from None


def not_text(where: object, encoding: str) -> InputError:
    return InputError(
        f"{where} is not text in {encoding}. Save it as UTF-8, or pass --encoding, such as utf-16 or cp1252."
    )


def magic(path: Path, length: int = 8) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Check the path.")
    with path.open("rb") as file:
        return file.read(length)
