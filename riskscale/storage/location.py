"""``Location``: a file or a folder, on disk or in an object store, with the same methods for both.

    folder = Location.of("s3://bucket/audit")
    (folder / "result.json").write(b"{}")

A location is only a name, so a task can be given one without a connection or a credential. Each process connects by
itself, through obstore, with the keys in its own environment.

Local files do not go through obstore's ``LocalStore``. It neither lists nor writes names such as ``run#2``, and its
errors lack the ``errno`` that tells a full disk from a corrupt file.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from uuid import uuid4

import numpy as np
import obstore
import zarr.storage
from obstore.exceptions import AlreadyExistsError, NotSupportedError
from obstore.exceptions import BaseError as ObjectStoreError
from obstore.store import ObjectStore
from zarr.abc.store import Store

from riskscale.errors import InputError
from riskscale.options import PathLike
from riskscale.storage.folders import files_below, is_litter

_VARIABLE_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_", "abfs": "AZURE_", "abfss": "AZURE_"}
_SCHEMES = (*_VARIABLE_PREFIXES, "http", "https")
_CLIENT_OPTIONS = (
    "allow_invalid_certificates|(connect_|read_|pool_idle_)?timeout|default_content_type|http[12]_only|user_agent|"
    "http2_keep_alive_(interval|timeout|while_idle)|pool_max_idle_per_host|proxy_(url|ca_certificate|excludes)|"
    "randomize_addresses"
)
_WEB = ("http://", "https://")
_RANGE_BYTES = 16 << 20


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL, of a file or of a folder. A key in a bucket is literal text, with no escapes."""

    url: str

    @classmethod
    def of(cls, path: PathLike) -> "Location":
        """Check a path or a URL from a user, and make it absolute."""
        text = os.fspath(path)
        if not text:
            raise InputError("A path is empty. Name a file or a folder.")
        if "://" not in text:
            return cls(str(Path(text).expanduser().resolve()))
        scheme, _, rest = text.partition("://")
        scheme = scheme.lower()
        if scheme == "file":
            host, slash, key = rest.partition("/")
            if host not in ("", "localhost"):
                raise InputError("A file URL names no host. Start it with file:///, or give a path.")
            return cls.of(unquote(slash + key))
        return cls(_checked_url(scheme, rest))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.removesuffix('/')}/{name}")

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    def is_below(self, folder: "Location") -> bool:
        return self.url.startswith(f"{folder.url}/")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def may_be_pattern(self) -> bool:
        return self.can_list and any(wildcard in self.url for wildcard in "*?[")

    @property
    def can_list(self) -> bool:
        return not self.url.startswith(_WEB)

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
        """Some or all of a file that another task has written. Unlike ``read``, it fails if the file is missing."""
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
                remote.download(path)
            yield copy

    def download(self, path: Path) -> None:
        """Copy this remote file to a disk."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(self._pieces())

    def _pieces(self) -> Iterator[bytes | memoryview]:
        """A big file comes by ranges, because obstore allows one request only a few minutes."""
        with self._object() as (store, key):
            first = store.head(key)
            if (size := first["size"]) > _RANGE_BYTES:
                for start in range(0, size, _RANGE_BYTES):
                    try:
                        piece = store.get(key, options={"range": (start, min(start + _RANGE_BYTES, size))})
                    except NotSupportedError:  # Some web servers have no ranges.
                        if start:
                            raise
                        break
                    if _stamp(piece.meta) != _stamp(first):
                        raise OSError(f"{self} changed while it was being read. Run the same command again.")
                    yield memoryview(piece.bytes())
                else:
                    return
            yield from store.get(key).stream()

    def read_range(self, start: int = 0, length: int | None = None) -> np.ndarray:
        """Bytes, from the end if ``start`` is negative. There are none if the server cannot send such a range."""
        if self.is_local:
            offset = start if start >= 0 else max(0, Path(self.url).stat().st_size + start)
            return np.fromfile(self.url, np.uint8, -1 if length is None else length, offset=offset)
        options: obstore.GetOptions = {}
        if start < 0:
            options["range"] = {"suffix": -start}
        elif length:
            options["range"] = (start, start + length)
        with self._object() as (store, key), suppress(NotSupportedError):
            return np.frombuffer(memoryview(store.get(key, options=options).bytes()), np.uint8)
        return np.empty(0, np.uint8)

    def write(self, content: bytes | memoryview | list[memoryview]) -> None:
        """Replace the file in one step: a reader sees all of the content or none of it. It may come in pieces."""
        pieces: list[bytes | memoryview] = [*content] if isinstance(content, list) else [content]
        if not self.is_local:
            with self._object() as (store, key):
                store.put(key, b"".join(pieces))
            return
        path = Path(self.url)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                file.writelines(pieces)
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
        """The stamp of every file below this folder, by relative name. On a disk, through links and without litter."""
        if self.is_local:
            paths = files_below(Path(self.url), passed_over=is_litter)
            stamps = {path.relative_to(self.url).as_posix(): Location(str(path)).stamp() for path in paths}
            return {name: stamp for name, stamp in stamps.items() if stamp}
        with storage_errors(self):
            items = [item for batch in _object_store(self.url).list() for item in batch]
        # Consoles mark a folder with an empty object "name/", which obstore lists without its slash.
        folders = {""} | {item["path"].rpartition("/")[0] for item in items}
        return {
            item["path"]: _stamp(item)
            for item in items
            if item["size"] or (item["path"] not in folders and (self / item["path"]).stamp())
        }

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
        """Delete this file, or this folder with all that it holds. Of a link, only the link is deleted."""
        if self.is_local:
            path = Path(self.url)
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            return
        with self._object() as (store, key):
            keys = [f"{key}/{name}" for name in self.files()]
            if self.stamp():
                keys.append(key)
            if keys:
                store.delete(keys)

    def discard(self) -> None:
        """Remove it if possible. A failure to tidy up must not hide an earlier error, nor spoil a result."""
        with suppress(OSError):
            self.remove()

    def remove_if_empty(self) -> None:
        """Delete this folder if it holds no file. An object store has no empty folders."""
        if self.is_local:
            for folder, _, _ in os.walk(self.url, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()

    @contextmanager
    def _object(self) -> Iterator[tuple[ObjectStore, str]]:
        folder, _, key = self.url.rpartition("/")
        with storage_errors(self):
            yield _object_store(folder), unquote(key) if self.url.startswith(_WEB) else key


def locations(*sources: object) -> list[Location]:
    """The locations of the sources that are paths or URLs. Datasets, arrays and None are skipped."""
    return [Location.of(source) for source in sources if isinstance(source, str | os.PathLike)]


def _checked_url(scheme: str, rest: str) -> str:
    """Refuse a URL that holds a secret, or that obstore would take to mean some other object."""
    if scheme not in _SCHEMES:
        raise InputError(f"{scheme}:// is not supported. Use a path or one of: {', '.join(_SCHEMES)}.")
    url = f"{scheme}://{rest.rstrip('/')}"
    host = rest.partition("/")[0]
    web = url.startswith(_WEB)
    if re.search(":.*@", host) or re.search(r"\?" if web else r"\?.*=", rest):
        raise InputError("A URL may not hold a password or a query. Put credentials in the environment.")
    try:
        parts = urlsplit(f"//{host}")
        sound = parts.hostname and parts.port != 0 and parts.netloc == host and " " not in host
    except ValueError:
        sound = False
    # obstore would drop a fragment (#) and resolve dots.
    if not sound or re.search(r"[\x00-\x1f]|//|" + ("#" if web else r"/\.\.?(/|$)"), rest.rstrip("/")):
        shown = url.rpartition("@")[2]  # What comes before it could be a password with a slash in it.
        raise InputError(f"The URL {shown!r} is malformed. Write it as {scheme}://NAME/FOLDER/FILE.")
    return url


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


def _settings() -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_", "GOOGLE_"))))


def _object_store(url: str) -> ObjectStore:
    return _connection(url, _settings())


@lru_cache(256)
def _connection(url: str, environment: tuple[tuple[str, str], ...]) -> ObjectStore:
    """A cached client. obstore reads the environment itself: it is an argument so that a change misses the cache."""
    scheme, _, rest = url.partition("://")
    options: Any = client_options(url) or None
    if scheme in _VARIABLE_PREFIXES:
        bucket, slash, key = rest.partition("/")
        url = f"{scheme}://{bucket}{slash}{quote(os.fsencode(key))}"
    try:
        return obstore.store.from_url(url, client_options=options)
    except (ValueError, ObjectStoreError) as error:  # Nothing has been sent yet, so this is no outage.
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot use {url} ({cause}). Check the URL, and the settings of its storage.") from None


def client_options(url: str) -> dict[str, object]:
    """What a client of the store needs besides the environment: leave to use plain HTTP, where the user chose that."""
    scheme, _, _ = url.partition("://")
    if scheme == "http":
        return {"allow_http": True}
    prefix = _VARIABLE_PREFIXES.get(scheme)
    has_http_endpoint = any("ENDPOINT" in name and value.startswith("http:") for name, value in _settings())
    if not prefix or not has_http_endpoint:
        return {}
    # Once it is given one option for its client, obstore drops all that the environment holds.
    return {"allow_http": True} | {
        name.removeprefix(prefix).lower(): value
        for name, value in _settings()
        if re.fullmatch(f"{prefix}({_CLIENT_OPTIONS})", name, re.IGNORECASE)
    }


def _stamp(item: "obstore.ObjectMeta") -> str:
    return f"{item['size']}:{item['e_tag'] or item['last_modified']}"
