"""Find the parts of a source: a file, the files below a folder, or those that match a pattern.

source = find_source(Location.of("s3://bucket/faces/*/*.parquet"))
source.parts[0].columns  # {"site": "north"}, for faces/site=north/part-0.parquet
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Self

from riskscale.errors import InputChangedError, InputError
from riskscale.importing import conventions, lakehouse
from riskscale.importing.columnar import PARQUET, ParquetTable
from riskscale.importing.listing import list_files
from riskscale.inputs import names
from riskscale.storage.location import Location
from riskscale.storage.seekable import SeekableObject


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
        data = set(conventions.data_among([part.name for part in self.parts]))
        parts = [part for part in self.parts if part.name in data]
        if splits := conventions.splits_of([part.name for part in parts]):
            in_splits = zip(parts, splits, strict=True)
            parts = [replace(part, columns={"split": split} | part.columns) for part, split in in_splits]
        notes = list(self.notes)
        if len(parts) > 1:
            notes.append(f"Read {len(parts):,} parts, from {parts[0].name!r} to {parts[-1].name!r}.")
        if left_out := sorted({part.name for part in self.parts} - {part.name for part in parts}):
            notes.append(f"Left out {len(left_out):,} file(s) beside the parts: {names.listing(left_out, 3)}.")
        return replace(self, parts=parts, notes=notes)

    def check_complete(self) -> None:
        """Refuse a folder that lacks some of 'part-1-of-3' and its like. A pattern may be meant to choose a few."""
        if self.folder == self.origin:
            conventions.refuse_missing_shards([part.name for part in self.parts], self.folder)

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
    folder, stamps = list_files(origin)
    return folder, [Part(folder / name, name, stamp) for name, stamp in stamps.items()]


def _in_natural_order(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: names.natural_order(part.name))


def _with_hive_columns(parts: list[Part], folder: Location, origin: Location) -> list[Part]:
    """The folders that a pattern spells out count too."""
    spelled_out = ""
    is_pattern = folder != origin and not origin.stamp()
    while is_pattern and "=" in folder.name:
        spelled_out = f"{folder.name}/{spelled_out}"
        folder = folder.parent
    paths = [PurePosixPath(spelled_out + part.name) for part in parts]
    columns_of_folder = {parent: conventions.hive_columns(parent) for parent in {path.parent for path in paths}}
    return [replace(part, columns=columns_of_folder[path.parent]) for part, path in zip(parts, paths, strict=True)]


def _part_of_table(table: Location, name: str, columns: dict[str, str]) -> Part:
    stamp = (table / name).stamp()
    if stamp is None:
        raise InputError(f"{table / name} is missing, and the Delta table's log names it. Restore it.")
    return Part(table / name, name, stamp, columns)


def _resolved(location: Location) -> Location:
    return Location.of(location.url) if location.is_local else location


def _changed(location: Location, what: str) -> InputChangedError:
    return InputChangedError(
        f"{location} {what} while the input was being read. Run the same command again once it is complete."
    )
