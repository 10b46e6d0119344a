"""A place on disk or in an object store. Tasks receive its name only, never a connection or a credential."""

import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import uuid4

import numpy as np
import obstore
import zarr.storage
from numcodecs import Zstd
from obstore.exceptions import AlreadyExistsError
from obstore.exceptions import BaseError as ObjectStoreError
from zarr.abc.store import Store

from riskscale.errors import InputError

PathLike = str | os.PathLike[str]
_BUNDLES = Zstd(level=-3, checksum=True)
_SCHEMES = ("s3", "gs", "az", "abfs", "http", "https")


class DamagedScratchError(OSError):
    """Work in progress that has to be done again."""


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL, of a file or of a folder."""

    url: str

    @classmethod
    def of(cls, path: PathLike) -> "Location":
        text = os.fspath(path)
        if not text:
            raise InputError("A path is empty. Name a file or a folder.")
        if "://" not in text:
            return cls(str(Path(text).expanduser().resolve()))
        parts = urlsplit(text)
        if parts.scheme == "file":
            return cls.of(unquote(parts.path))
        if parts.scheme not in _SCHEMES:
            raise InputError(f"{parts.scheme}:// is not supported. Use a path or one of: {', '.join(_SCHEMES)}.")
        if parts.password or parts.query:
            raise InputError("A URL may not hold a password or a query. Put credentials in the environment.")
        return cls(text.rstrip("/"))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def can_list(self) -> bool:
        return not self.url.startswith(("http://", "https://"))

    def zarr_store(self, *, read_only: bool) -> Store:
        if self.is_local:
            return zarr.storage.LocalStore(self.url, read_only=read_only)
        return zarr.storage.ObjectStore(_object_store(self.url), read_only=read_only)

    def read(self) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        try:
            if self.is_local:
                return Path(self.url).read_bytes()
            with self._object() as (store, key):
                return bytes(store.get(key).bytes())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def read_scratch(self, start: int = 0, stop: int | None = None) -> bytes:
        """Some or all of a file that another task has written."""
        try:
            if self.is_local:
                with Path(self.url).open("rb") as file:
                    file.seek(start)
                    return file.read(-1 if stop is None else stop - start)
            with self._object() as (store, key):
                return bytes(store.get(key).bytes() if stop is None else store.get_range(key, start=start, end=stop))
        except FileNotFoundError:
            raise FileNotFoundError(
                f"{self} is missing. Every worker must be able to read and write the output, and no other run "
                "may clear it."
            ) from None

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """This path itself, or a temporary copy of this remote file or folder."""
        if self.is_local:
            yield Path(self.url)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, self.name)
            names = [] if self.stamp() or not self.can_list else list(self.files())
            if not names and not self.stamp():
                raise InputError(f"There is nothing at {self}. Check the path.")
            for remote, path in [(self / name, copy / name) for name in names] or [(self, copy)]:
                path.parent.mkdir(parents=True, exist_ok=True)
                with remote._object() as (store, key), path.open("wb") as file:
                    file.writelines(store.get(key).stream())
            yield copy

    def write(self, content: bytes | memoryview) -> None:
        """Replace the file in one step: a reader sees all of the content or none of it."""
        if not self.is_local:
            with self._object() as (store, key):
                store.put(key, bytes(content))
            return
        path = Path(self.url)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid4().hex}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.url) from None  # A full disk's own error names no file.
        finally:
            partial.unlink(missing_ok=True)

    def create(self, content: bytes) -> bool:
        """Write a new file. Of several who try at once, exactly one succeeds."""
        if self.is_local:
            Path(self.url).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), Path(self.url).open("xb") as file:
                file.write(content)
                return True
        else:
            with self._object() as (store, key), suppress(AlreadyExistsError, FileExistsError):
                store.put(key, content, mode="create")
                return True
        return False

    def copy_to(self, target: "Location") -> None:
        """Replace ``target``, on the same disk or in the same bucket, in one step. It fails if this file is gone."""
        if not self.is_local:
            bucket = "/".join(self.url.split("/")[:3])
            with storage_errors(target):
                _object_store(bucket).copy(self.url[len(bucket) + 1 :], target.url[len(bucket) + 1 :])
            return
        # Made beside the source, so that clearing the source's folder also stops a copy that is under way.
        copy = Path(self.url).with_name(f".{uuid4().hex}.partial")
        try:
            copy.hardlink_to(self.url)
        except OSError:  # Some file systems have no links.
            shutil.copyfile(self.url, copy)
        Path(target.url).parent.mkdir(parents=True, exist_ok=True)
        copy.replace(target.url)

    def stamp(self) -> str | None:
        """Text that changes whenever the file is rewritten, or None if there is no such file."""
        if self.is_local:
            try:
                status = Path(self.url).stat()
            except (FileNotFoundError, NotADirectoryError):
                return None
            return f"{status.st_size}:{status.st_mtime_ns}" if S_ISREG(status.st_mode) else None
        if self.url.count("/") < 3:  # A whole bucket.
            return None
        try:
            with self._object() as (store, key):
                return _stamp(store.head(key))
        except FileNotFoundError:
            return None

    def files(self) -> dict[str, str]:
        """The stamp of every file below this folder, by relative name."""
        if self.is_local:
            stamps = {
                path.relative_to(self.url).as_posix(): Location(str(path)).stamp() for path in Path(self.url).rglob("*")
            }
            return {name: stamp for name, stamp in stamps.items() if stamp}
        with storage_errors(self):
            return {item["path"]: _stamp(item) for batch in _object_store(self.url).list() for item in batch}

    def folders(self) -> list[str]:
        """The names of the folders directly below this one."""
        if self.is_local:
            return [path.name for path in Path(self.url).glob("*") if path.is_dir()]
        with storage_errors(self):
            return [name.rstrip("/") for name in _object_store(self.url).list_with_delimiter()["common_prefixes"]]

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/")

    def remove(self) -> None:
        """Delete this file, or this folder with all that it holds."""
        if self.is_local:
            path = Path(self.url)
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            return
        with self._object() as (store, key):
            if keys := [f"{key}/{name}" for name in self.files()] + ([key] if self.stamp() else []):
                store.delete(keys)

    def remove_if_empty(self) -> None:
        """Delete this folder if it holds no file. An object store has no empty folders."""
        if self.is_local:
            for folder, _, _ in os.walk(self.url, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()

    def save_arrays(self, arrays: Mapping[str, Any]) -> None:
        """Write a checksummed bundle of arrays, for scratch use. Lists of best testers are mostly empty, and shrink."""
        arrays, buffer = {name: np.asarray(values) for name, values in arrays.items()}, io.BytesIO()
        buffer.write(json.dumps(list(arrays)).encode() + b"\n")
        for values in arrays.values():
            np.save(buffer, values, allow_pickle=False)
        self.write(_BUNDLES.encode(buffer.getbuffer()))

    def load_arrays(self) -> dict[str, np.ndarray]:
        try:
            buffer = io.BytesIO(_BUNDLES.decode(self.read_scratch()))
        except (RuntimeError, ValueError):
            self.remove()
            raise DamagedScratchError(
                f"{self} was damaged, and has been removed. Run the same command again."
            ) from None
        return {name: np.load(buffer, allow_pickle=False) for name in json.loads(buffer.readline())}

    @contextmanager
    def _object(self) -> Iterator[tuple[Any, str]]:
        folder, _, key = self.url.rpartition("/")
        with storage_errors(self):
            yield _object_store(folder), key


@contextmanager
def storage_errors(where: object) -> Iterator[None]:
    """Report an object store's failure as the outage that it is, so that it is never taken for bad data."""
    try:
        yield
    except ObjectStoreError as error:
        if "<Code>NoSuchBucket</Code>" in str(error):
            raise InputError(f"The bucket of {where} does not exist. Check its name, or create it.") from None
        cause = re.split(r"\n|<", str(error))[0]  # A server's own reply can quote the access key.
        raise ConnectionError(f"Cannot reach {where}: {cause}") from None


def _object_store(url: str) -> Any:
    settings = (item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_", "GOOGLE_")))
    return _connection(url, tuple(sorted(settings)))


@lru_cache(256)
def _connection(url: str, environment: tuple[tuple[str, str], ...]) -> Any:
    """The library reads the environment itself. It is an argument so that a change makes a new connection."""
    plain = url.startswith("http:") or any(
        "ENDPOINT" in name and value.startswith("http:") for name, value in environment
    )
    return obstore.store.from_url(url, client_options={"allow_http": True} if plain else None)


def _stamp(item: Any) -> str:
    return f"{item['size']}:{item['e_tag'] or item['last_modified']}"
