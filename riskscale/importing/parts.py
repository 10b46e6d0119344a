"""Find the parts of a source: a file, the files below a folder, or those that match a pattern.

    source = find_source(Location.of("s3://bucket/faces/*/*.parquet"))
    source.parts[0].columns  # {"site": "north"}, for faces/site=north/part-0.parquet

The files are listed here, and not by ``pyarrow.dataset``, which has no patterns, cannot tell that a file has changed,
and passes over a broken link in silence. It reads the names of the folders.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Self

import pyarrow as pa

from riskscale.errors import InputChangedError, InputError
from riskscale.importing import lakehouse
from riskscale.importing.columnar import PARQUET, ParquetTable
from riskscale.inputs import names
from riskscale.storage.folders import files_below, is_litter
from riskscale.storage.location import Location
from riskscale.storage.seekable import SeekableObject

_JOB_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")  # Spark and Dask leave these beside a table's parts.
_DESCRIPTION = re.compile(r"(readme|licen[cs]e)[^/]*$|\.(md|ya?ml|toml|py|sh|log|crc|html|pdf)$", re.IGNORECASE)
_SHARD_OF_TOTAL = re.compile(r"(?P<series>.*?)\d+-of-(?P<total>\d+)\b")  # As in train-00001-of-00003.parquet.


@dataclass(frozen=True)
class Part:
    """One file of a source, as it was when it was listed."""

    location: Location
    name: str  # Its path below the source's folder.
    stamp: str
    columns: dict[str, str] = field(default_factory=dict)  # Values that all its rows have, unless it says otherwise.

    @property
    def size(self) -> int:
        return int(self.stamp.partition(":")[0])

    @cached_property
    def can_seek(self) -> bool:
        """Whether pieces of it can be read where it lies. Of the files in a bucket, only Parquet's can."""
        if self.location.is_local:
            return True
        if not self.location.can_list or self.size < len(PARQUET):
            return False
        return self.location.read_range(0, len(PARQUET)).tobytes() == PARQUET

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The file itself, or a temporary copy of a remote one."""
        with self.location.on_disk() as path, _named_by_url(path, self.location):
            yield path

    @contextmanager
    def in_bucket(self) -> Iterator[ParquetTable]:
        """A remote file for which ``can_seek`` holds. Only the columns that are read are fetched."""
        stand_in = Path(self.location.url)
        with _named_by_url(stand_in, self.location):
            yield ParquetTable.of(stand_in, SeekableObject(self.location, self.size))

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around the reading of the file. A change is reported in place of any damage that it seemed to cause."""
        try:
            yield
        except (InputError, FileNotFoundError):
            self._check_stamp()
            raise
        self._check_stamp()

    def _check_stamp(self) -> None:
        if self.location.stamp() != self.stamp:
            raise _changed(self.location, "changed")


@dataclass(frozen=True)
class Source:
    origin: Location  # As the user gave it.
    folder: Location  # Of a pattern, the fixed part.
    parts: list[Part]  # In natural order: 2 comes before 10.
    digest: str  # It changes whenever the parts do.
    notes: list[str] = field(default_factory=list)
    # The stamp of every file that was found. None for a version of a Delta table, which later files do not alter.
    listing: dict[Location, str] | None = None

    def without(self, others: Iterable[Location]) -> Self:
        """A side file may lie among the source's files. If there are no others, it is the source too."""
        excluded = {_resolved(location) for location in others}
        if not excluded:
            return self

        def is_excluded(location: Location) -> bool:
            return location in excluded or any(map(location.is_below, folders))

        folders = [location for location in excluded if not location.stamp()]
        parts = [part for part in self.parts if not is_excluded(_resolved(part.location))]
        return replace(self, parts=parts or self.parts)

    def of_table(self) -> Self:
        """Without the files that tools and people leave beside the parts of a table, which a note then names."""
        parts = _data_among(self.parts)
        notes = list(self.notes)
        if len(parts) > 1:
            notes.append(f"Read {len(parts):,} parts, from {parts[0].name!r} to {parts[-1].name!r}.")
        if left_out := sorted({part.name for part in self.parts} - {part.name for part in parts}):
            notes.append(f"Left out {len(left_out):,} file(s) beside the parts: {names.listing(left_out, 3)}.")
        return replace(self, parts=parts, notes=notes)

    def check_complete(self) -> None:
        """Refuse a folder that lacks some of 'part-1-of-3' and its like. A pattern may be meant to choose a few."""
        if self.folder == self.origin:
            _refuse_missing_shards(self.parts, self.folder)

    @property
    def largest(self) -> Part:
        """The part to learn the layout from, since it is not one of the empty ones that jobs leave."""
        return max(self.parts, key=lambda part: part.size)

    @contextmanager
    def on_disk(self) -> Iterator["Source"]:
        """The source itself, or a temporary copy of a remote one."""
        if self.origin.is_local:
            yield self
            return
        with TemporaryDirectory() as temporary, _named_by_url(Path(temporary), self.folder):
            folder = Location(temporary)
            copies = []
            for part in self.parts:
                copy = folder / part.name
                with part.unchanged():
                    part.location.download(Path(copy.url))
                copies.append(replace(part, location=copy, stamp=copy.stamp() or ""))
            origin = Location(temporary + self.origin.url.removeprefix(self.folder.url))
            yield replace(self, origin=origin, folder=folder, parts=copies, listing=None)

    def check_unchanged(self) -> None:
        """List the source again, and name a file that has come, gone or changed."""
        before = self.listing
        if before is None:
            return
        now = {part.location: part.stamp for part in _listed(self.origin)[1]}
        for location in before | now:
            if before.get(location) != now.get(location):
                what = "changed" if location in before and location in now else "was added or removed"
                raise _changed(location, what)


@contextmanager
def _named_by_url(path: Path, location: Location) -> Iterator[None]:
    """Within the block, an error about the stand-in for a remote file or folder names the file itself."""
    try:
        yield
    except InputError as error:
        if str(path) in error.with_flags:
            error.args = (error.with_flags.replace(str(path), location.url),)
        raise


def find_source(origin: Location) -> Source:
    """``origin`` is a file, a folder or a pattern."""
    if not origin.stamp() and lakehouse.is_delta_table(origin):
        files = lakehouse.delta_files(origin)
        parts = _in_natural_order([_part_of_table(origin, name, columns) for name, columns in files.items()])
        return Source(origin, origin, parts, _digest(parts))
    folder, parts = _listed(origin)
    if not parts:
        raise InputError(f"There is no file or Zarr store at {origin}. Check the path.")
    lakehouse.refuse_bare_files([part.location for part in parts])
    parts = _with_hive_columns(_in_natural_order(parts), folder, origin)
    return Source(origin, folder, parts, _digest(parts), listing={part.location: part.stamp for part in parts})


def _digest(parts: list[Part]) -> str:
    return hashlib.sha256(repr([(part.name, part.stamp, part.columns) for part in parts]).encode()).hexdigest()


def files_of(source: Path) -> list[Path]:
    """The parts of a source on a disk."""
    return [Path(part.location.url) for part in find_source(Location(str(source.absolute()))).parts]


def _listed(origin: Location) -> tuple[Location, list[Part]]:
    """The folder that the parts' names start from, and the parts."""
    if stamp := origin.stamp():
        return origin.parent, [Part(origin, origin.name, stamp)]
    if not origin.can_list:
        raise InputError(f"There is nothing at {origin}. Check the path.")
    folder = origin
    stamps = _stamps_below(folder, _is_not_data)
    if not stamps and "*" in origin.url:
        folder = Location(origin.url[: origin.url.index("*")]).parent
        stamps = _matching(folder, origin.url.removeprefix(folder.url).lstrip("/"))
    return folder, [Part(folder / name, name, stamp) for name, stamp in stamps.items()]


def _is_not_data(name: str) -> bool:
    return is_litter(name) or name.startswith((".", *_JOB_MARKERS))


def _stamps_below(
    folder: Location,
    passed_over: Callable[[str], bool],
    is_wanted: Callable[[str], bool] = bool,
    depth: int | None = None,
) -> dict[str, str]:
    """The stamp of each wanted file, by its path below the folder. ``depth`` only spares a disk a long walk."""
    if not folder.is_local:
        listed = folder.files().items()
        return {name: stamp for name, stamp in listed if not any(map(passed_over, name.split("/"))) and is_wanted(name)}
    stamps = {}
    for path in files_below(Path(folder.url), passed_over, depth):
        name = path.relative_to(folder.url).as_posix()
        if not is_wanted(name):
            continue
        stamp = Location(str(path)).stamp()
        if stamp is None:
            raise InputError(f"{path} is a broken link, or not a plain file. Repair or remove it.")
        stamps[name] = stamp
    return stamps


def _matching(folder: Location, pattern: str) -> dict[str, str]:
    """The files that match or, if none does, the files in the folders that match.

    As in a shell, a wildcard does not match the dot that begins a hidden name.
    """
    levels = pattern.split("/")
    spelled_out = [level for level in levels if _is_not_data(level)]

    def passed_over(name: str) -> bool:
        return _is_not_data(name) and not any(fnmatchcase(name, level) for level in spelled_out)

    def files_matching(levels: list[str]) -> dict[str, str]:
        depth = None if "**" in levels else len(levels)
        return _stamps_below(folder, passed_over, lambda name: _matches(name.split("/"), levels), depth)

    return files_matching(levels) or files_matching([*levels, "**", "*"])


def _matches(path: Sequence[str], levels: Sequence[str]) -> bool:
    """``**`` stands for any number of folders."""
    if not levels or not path:
        return not levels and not path
    if levels[0] == "**":
        return any(_matches(path[skipped:], levels[1:]) for skipped in range(len(path) + 1))
    return fnmatchcase(path[0], levels[0]) and _matches(path[1:], levels[1:])


def _in_natural_order(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: names.natural_order(part.name))


def _with_hive_columns(parts: list[Part], folder: Location, origin: Location) -> list[Part]:
    """A folder called ``site=north`` gives the column ``site``. So do those that a pattern spells out."""
    spelled_out = ""
    while "*" in origin.url and "=" in folder.name:
        spelled_out = f"{folder.name}/{spelled_out}"
        folder = folder.parent
    paths = [PurePosixPath(spelled_out + part.name) for part in parts]
    columns_of_folder = {parent: _hive_columns(parent) for parent in {path.parent for path in paths}}
    return [replace(part, columns=columns_of_folder[path.parent]) for part, path in zip(parts, paths, strict=True)]


def _hive_columns(folders: PurePosixPath) -> dict[str, str]:
    keys = dict.fromkeys(name.partition("=")[0] for name in folders.parts if "=" in name)
    if not keys:
        return {}
    from pyarrow import dataset  # It is slow to import.

    as_text = pa.schema([(key, pa.string()) for key in keys])  # Left to itself, Arrow would read the id 007 as 7.
    try:
        values = dataset.get_partition_keys(dataset.HivePartitioning(as_text).parse(f"/{folders}/"))
    except pa.ArrowInvalid as error:
        raise InputError(f"The folder {folders} cannot be read as a Hive partition ({error}). Rename it.") from None
    return {key: values.get(key) or "" for key in keys}


def _part_of_table(table: Location, name: str, columns: dict[str, str]) -> Part:
    stamp = (table / name).stamp()
    if stamp is None:
        raise InputError(f"{table / name} is missing, and the Delta table's log names it. Restore it.")
    return Part(table / name, name, stamp, columns)


def _data_among(parts: list[Part]) -> list[Part]:
    """As in Spark and ``pyarrow.dataset``, a name that begins with an underscore is a job's own file."""
    is_saved_dataset = any(PurePosixPath(part.name).name == "dataset_info.json" for part in parts)

    def is_data(part: Part) -> bool:
        path = PurePosixPath(part.name)
        is_of_job = any(name.startswith("_") and "=" not in name for name in path.parts)
        is_cache = is_saved_dataset and path.name.startswith("cache-")  # The same rows again, after a `map`.
        return not (is_of_job or is_cache or _DESCRIPTION.search(path.name))

    data = list(filter(is_data, parts))
    # Beside other files, JSON describes them. Alone, it holds the rows.
    not_json = [part for part in data if not part.name.lower().endswith(".json")]
    has_json_lines = any(".json" in part.name.lower() for part in not_json)
    return (data if has_json_lines else not_json) or data or parts


def _refuse_missing_shards(parts: list[Part], folder: Location) -> None:
    found: dict[tuple[str, int], list[str]] = {}
    for part in parts:
        if shard := _SHARD_OF_TOTAL.match(part.name):
            found.setdefault((shard["series"], int(shard["total"])), []).append(part.name)
    for (series, total), present in found.items():
        if len(present) < total:
            raise InputError(
                f"{folder} has only {len(present):,} of the {total:,} files that {present[0]!r} is one of. "
                f"Copy the others, or choose these with the pattern '{folder / series}*'."
            )


def _resolved(location: Location) -> Location:
    return Location.of(location.url) if location.is_local else location


def _changed(location: Location, what: str) -> InputChangedError:
    return InputChangedError(
        f"{location} {what} while the input was being read. Run the same command again once it is complete."
    )
