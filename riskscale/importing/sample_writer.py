"""Write ``Samples`` to a store on the workers, so that neither vectors nor ids pass through the client.

1. Each part says how many rows it has, if its metadata tells. That gives each piece its first row in the store.
2. A task reads one piece, and writes the chunks that lie wholly inside it. The rows on either side, which share a chunk
   with another piece, go to scratch files as *runs*. So do all the rows of a piece whose first row is not yet known.
3. The remaining chunks are put together from the runs.

So Parquet and arrays are read once, and most of their rows are written once. A finished piece is a step of the
checkpoint, and a stopped import does not read it again.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from riskscale.errors import InputError
from riskscale.importing.parts import Part
from riskscale.importing.rows import Column, PartReader, Samples
from riskscale.importing.variables import check_attribute, check_numbers, dims_of, stored_names
from riskscale.runtime.checkpoint import Parts, Step
from riskscale.runtime.pieces import Site, column, keep, load
from riskscale.storage.arrays import CHUNK_BYTES, StoredArray, planned_array, rows_per_chunk
from riskscale.storage.damage import DamagedFileError
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter
from riskscale.storage.whole_chunks import write_chunk

T = TypeVar("T")
log = logging.getLogger("riskscale")
_TEXT = np.dtypes.StringDType()
_SMALL_JOBS_IN_TASK = 16  # Opening one part or joining one chunk would not repay the start of a task.


class _Piece(NamedTuple):
    part: Part
    number: int  # Within the part.
    rows: int | None  # None until it has been read, if the part's metadata does not say.
    first_row: int | None  # In the store.
    step: Step


class _Cut(NamedTuple):
    """Some rows of a run."""

    file: Location
    start: int
    stop: int


@dataclass(frozen=True)
class _Done:
    """What the task of a piece leaves in its step."""

    rows: int
    failed_captures: int
    runs: np.ndarray  # For each: the number of its variable, its first row within the piece, and its length.

    @classmethod
    def load(cls, step: Step) -> "_Done":
        saved = step.load()
        return cls(int(saved["rows"]), int(saved["failed_captures"]), saved["runs"])


def write_samples(samples: Samples, writer: StoreWriter, site: Site) -> int:
    """Returns how many rows have no vector. ``site`` has the checkpoint, and ``writer`` a folder that lasts as long."""
    assert site.scratch
    names = stored_names(samples.example, taken=())
    arrays = {name: _planned(writer.store / names[name], name, values) for name, values in samples.example.items()}
    pieces = _pieces(samples.source.parts, survey(samples, site), Parts(site.scratch))
    done = _write_pieces(samples.reader, pieces, arrays, site)
    rows = sum(record.rows for record in done)
    if not rows:
        raise InputError(f"There are no features in {samples.source.origin}. Check it.")
    created = []
    for name, array in arrays.items():
        shape = (rows, *array.shape[1:])
        created.append(writer.create(names[name], dims_of(name, len(shape)), shape, array.dtype, array.chunks))
    cuts = _cuts_by_chunk(pieces, done, created)
    _in_groups(replace(site, stage="Joining"), _join_chunks, list(cuts.items()), created)
    return sum(record.failed_captures for record in done)


def _write_pieces(reader: PartReader, pieces: list[_Piece], arrays: dict[str, StoredArray], site: Site) -> list[_Done]:
    assert site.scratch
    calls = {piece.step: (reader, piece, arrays) for piece in pieces}
    undone = Parts(site.scratch).undone(calls)
    if len(undone) < len(calls):
        log.info("Resuming the import: %d of %d pieces were read already.", len(calls) - len(undone), len(calls))
    return replace(site, stage="Importing").run(_resume_piece, list(calls.values()))


def survey(samples: Samples, site: Site) -> list[list[int | None]]:
    """The rows in each piece of each part. A Parquet file that is cut short, or has other columns, is found here."""
    groups = _in_groups(replace(site, stage="Opening"), _piece_rows, samples.source.parts, samples.reader)
    return [rows for group in groups for rows in group]


def _in_groups(site: Site, task: Callable[..., T], items: Sequence[object], *arguments: object) -> list[T]:
    firsts = range(0, len(items), _SMALL_JOBS_IN_TASK)
    return site.run(task, [(items[first : first + _SMALL_JOBS_IN_TASK], *arguments) for first in firsts])


def _piece_rows(parts: list[Part], reader: PartReader) -> list[list[int | None]]:
    rows = []
    for part in parts:
        with part.unchanged():
            rows.append(reader.piece_rows(part))
    return rows


def _planned(location: Location, name: str, example: Column) -> StoredArray:
    """An array of one chunk. It is enough to write any whole chunk with."""
    if isinstance(example, np.ndarray):
        check = check_attribute if example.ndim == 1 else check_numbers
        check(name, example)
        shape = (rows_per_chunk(example.shape, example.dtype), *example.shape[1:])
        return planned_array(location, shape, example.dtype, shape)
    bytes_in_row = max(_TEXT.itemsize, example.nbytes // len(example) - np.dtype(np.int64).itemsize)
    shape = (1 << max(0, int(math.log2(CHUNK_BYTES / bytes_in_row))),)  # So that all the text lines up.
    return planned_array(location, shape, _TEXT, shape)


def _pieces(parts: list[Part], piece_rows: list[list[int | None]], steps: Parts) -> list[_Piece]:
    pieces: list[_Piece] = []
    first_row: int | None = 0
    for part, counts in zip(parts, piece_rows, strict=True):
        for number, rows in enumerate(counts):
            pieces.append(_Piece(part, number, rows, first_row, steps.step(len(pieces))))
            first_row = None if first_row is None or rows is None else first_row + rows
    return pieces


def _resume_piece(reader: PartReader, piece: _Piece, arrays: dict[str, StoredArray]) -> _Done:
    with suppress(FileNotFoundError, DamagedFileError):  # A machine that loses power may leave a damaged record.
        return _Done.load(piece.step)
    done = _write_piece(reader, piece, arrays)
    piece.step.save(vars(done))
    return done


def _write_piece(reader: PartReader, piece: _Piece, arrays: dict[str, StoredArray]) -> _Done:
    streams = {name: _Stream(piece, number, array) for number, (name, array) in enumerate(arrays.items())}
    failed_captures = 0
    with piece.part.unchanged():
        for variables in reader.read(piece.part, piece.number):
            for name, values in variables.items():
                streams[name].add(values)
            if "features" in variables:
                failed_captures += _count_failed(np.asarray(variables["features"]))
        for stream in streams.values():
            stream.close()
        rows = _common_length(streams, piece)
    runs = np.array([run for stream in streams.values() for run in stream.runs], np.int64).reshape(-1, 3)
    return _Done(rows, failed_captures, runs)


def _count_failed(features: np.ndarray) -> int:
    """A row with no vector is all NaN, so its first value tells."""
    return int(np.isnan(features[:, 0]).sum())


def _common_length(streams: dict[str, "_Stream"], piece: _Piece) -> int:
    rows = next(iter(streams.values())).written if piece.rows is None else piece.rows
    for name, stream in streams.items():
        if stream.written != rows:
            raise InputError(
                f"'{name}' in {piece.part.location} has {stream.written:,} values for {rows:,} rows. They must match."
            )
    return rows


@dataclass
class _Stream:
    """Takes one variable's rows of a piece as they come, and writes them out at the end of each chunk."""

    piece: _Piece
    variable: int
    array: StoredArray
    written: int = 0
    held: list[Column] = field(default_factory=list)
    runs: list[tuple[int, int, int]] = field(default_factory=list)  # As in ``_Done``.

    def add(self, values: Column) -> None:
        chunk_rows = self.array.shape[0]
        while len(values):
            row = (self.piece.first_row or 0) + self.written + sum(map(len, self.held))
            to_end_of_chunk = chunk_rows - row % chunk_rows
            self.held.append(values[:to_end_of_chunk])
            if len(values) >= to_end_of_chunk:
                self.close()
            values = values[to_end_of_chunk:]

    def close(self) -> None:
        """Write what is held."""
        if not self.held:
            return
        rows = sum(map(len, self.held))
        chunk_rows = self.array.shape[0]
        if self.piece.first_row is not None and rows == chunk_rows:
            write_chunk(self.array, (self.piece.first_row + self.written) // chunk_rows, self.held)
        else:
            _save_run(_run_file(self.piece, self.variable, self.written), _joined(self.held))
            self.runs.append((self.variable, self.written, rows))
        self.written += rows
        self.held = []


def _joined(values: list[Column]) -> Column:
    if len(values) == 1:
        return values[0]
    return np.concatenate(values) if isinstance(values[0], np.ndarray) else pa.concat_arrays(values)


def _run_file(piece: _Piece, variable: int, first: int) -> Location:
    checkpoint = piece.step.location.parent.parent
    return checkpoint / "runs" / f"{piece.step.location.name}-{variable}-{first}"


def _save_run(file: Location, values: Column) -> None:
    if isinstance(values, np.ndarray):
        Step(file).save({"values": values}, compress=False)
    else:
        keep(pa.table({"values": values}), file)


def _load_run(file: Location, array: StoredArray) -> Column:
    return column(load((file,)), "values") if array.dtype == _TEXT else Step(file).load()["values"]


def _cuts_by_chunk(
    pieces: list[_Piece], done: list[_Done], arrays: list[StoredArray]
) -> dict[tuple[int, int], list[_Cut]]:
    """For each variable and chunk that is not yet written, the rows of runs that make it up, in order."""
    cuts = defaultdict(list)
    first_of_piece = 0
    for piece, record in zip(pieces, done, strict=True):
        for variable, first, length in record.runs.tolist():
            file = _run_file(piece, variable, first)
            for chunk, start, stop in _split(first_of_piece + first, length, arrays[variable].chunks[0]):
                cuts[variable, chunk].append(_Cut(file, start, stop))
        first_of_piece += record.rows
    return cuts


def _split(first_row: int, length: int, chunk_rows: int) -> Iterator[tuple[int, int, int]]:
    """Each chunk that a run touches, with the start and the stop of its rows in that chunk."""
    for chunk in range(first_row // chunk_rows, math.ceil((first_row + length) / chunk_rows)):
        start = chunk * chunk_rows - first_row
        yield chunk, max(0, start), min(length, start + chunk_rows)


def _join_chunks(chunks: list[tuple[tuple[int, int], list[_Cut]]], arrays: list[StoredArray]) -> None:
    for (variable, chunk), cuts in chunks:
        array = arrays[variable]
        slabs = [_load_run(cut.file, array)[cut.start : cut.stop] for cut in cuts]
        lacking = array.chunks[0] - sum(map(len, slabs))  # Zarr stores the last chunk at its full length too.
        write_chunk(array, chunk, [*slabs, _padding(array, lacking)])


def _padding(array: StoredArray, rows: int) -> Column:
    if array.dtype == _TEXT:
        return pa.repeat(pa.scalar("", pa.large_string()), rows)
    return np.zeros((rows, *array.shape[1:]), array.dtype)
