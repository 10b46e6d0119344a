"""Turn a list of pairs, in any order and larger than memory, into the chunks of a score matrix.

The row and column of a pair are not known until every id has been seen, so the workers make three passes:

1. ``spill_all`` parses the list, and saves its rows to scratch files ("spills") of a few million rows each.
2. ``_sort`` orders each spill by the block of the matrix that its rows fall in.
3. ``_fill`` reads one block's rows from every sorted spill, and writes that block.

Dask's own shuffle works on pandas frames and restarts whenever a worker is lost. These passes need no pandas, and a
lost worker costs only its own tasks.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.importing.rows import SEPARATOR, PairColumns, key_part, read_pairs
from riskscale.inputs import ids
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.storage.arrays import StoredArray, score_chunks, write_region
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter

SPILL_ROWS = 1 << 22
BLOCK_CHUNKS = 8
_SMALL_FILE, _FILES_A_TASK = 1 << 20, 64
_RECORD = np.dtype([("cell", "<u4"), ("score", "<f8")])  # ``cell`` is a position in a flattened block.
_NO_KEYS = pa.array([], pa.large_string())


@dataclass(frozen=True)
class Spill:
    file: Location
    rows: int
    is_score: bool  # If not, its rows only say which pairs count, as Kaldi's trials do.
    is_float32: bool  # Whether its scores lose nothing as float32.

    def load(self, probes: pa.Array, templates: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each pair: its probe's position among these keys, its template's (or -1), and its score."""
        probe, gallery, score = (column.chunk(0) for column in _load(self.file).columns)
        row = ids.find(probe.dictionary, probes).astype(np.int32)[probe.indices.to_numpy()]
        column = ids.find(gallery.dictionary, templates).astype(np.int32)[gallery.indices.to_numpy()]
        return row, column, score.to_numpy()

    @property
    def sorted_file(self) -> Location:
        return Location(f"{self.file}-sorted")


@dataclass(frozen=True)
class Spilled:
    """Some spills, and the distinct keys in them."""

    spills: list[Spill]
    probes: pa.Array
    templates: pa.Array
    mates: list[pa.Array]  # For each row that is marked as mated, the two ids joined by ``SEPARATOR``.

    def __add__(self, other: "Spilled") -> "Spilled":
        probes = pc.unique(pa.chunked_array([self.probes, other.probes]))
        templates = pc.unique(pa.chunked_array([self.templates, other.templates]))
        return Spilled(self.spills + other.spills, probes, templates, self.mates + other.mates)


_NOTHING = Spilled([], _NO_KEYS, _NO_KEYS, [_NO_KEYS])


class ConflictingScoresError(Exception):
    """The list gives one pair two scores. The arguments are the pair's row and column."""


def task_sources(sources: list[PairColumns]) -> list[list[PairColumns]]:
    """Large files are split, and small ones go together."""
    small = [s for s in sources if s.score is not None and s.table.path.stat().st_size < _SMALL_FILE]
    large = [s for s in sources if s.score is None or s.table.path.stat().st_size >= _SMALL_FILE]
    groups = [small[first : first + _FILES_A_TASK] for first in range(0, len(small), _FILES_A_TASK)]
    return groups + [[replace(source, table=part)] for source in large for part in source.table.parts()]


def spill_all(client: Client, tasks: list[list[PairColumns]], symmetric: bool, scratch: Location) -> Spilled:
    calls = [(sources, symmetric, scratch / f"rows-{task}") for task, sources in enumerate(tasks)]
    return sum((part for _, part in run_tasks(client, "Reading", _spill, calls)), _NOTHING)


def _spill(sources: list[PairColumns], symmetric: bool, stem: Location) -> Spilled:
    spilled = _NOTHING
    for number, rows in enumerate(_gathered(sources, symmetric)):
        _save(file := Location(f"{stem}-{number}"), rows.select(["probe", "gallery", "score"]))
        score = rows["score"].to_numpy()
        with np.errstate(over="ignore"):
            is_float32 = np.array_equal(score, score.astype(np.float32), equal_nan=True)
        spill = Spill(file, len(rows), sources[0].score is not None, is_float32)
        mates = [_mates(rows)] if "mated" in rows.column_names else []
        spilled += Spilled([spill], rows["probe"].chunk(0).dictionary, rows["gallery"].chunk(0).dictionary, mates)
    return spilled


def _gathered(sources: list[PairColumns], symmetric: bool) -> Iterator[pa.Table]:
    """The pairs, in tables of about ``SPILL_ROWS`` rows."""
    held: list[pa.Table] = []
    for source in sources:
        for rows, _ in read_pairs(source, symmetric):
            held.append(rows)
            if sum(map(len, held)) >= SPILL_ROWS:
                joined, held = pa.concat_tables(held).combine_chunks(), []
                yield joined
    if held:
        yield pa.concat_tables(held).combine_chunks()


def _mates(rows: pa.Table) -> pa.Array:
    mated = rows.filter(rows["mated"])
    both = (key_part(mated[side].combine_chunks().dictionary_decode(), 1) for side in ("probe", "gallery"))
    return pc.unique(pc.binary_join_element_wise(*both, pa.scalar(SEPARATOR, pa.large_string())))


def _save(file: Location, table: pa.Table) -> None:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    file.write(memoryview(sink.getvalue()))


def _load(file: Location) -> pa.Table:
    return pa.ipc.open_stream(file.read_scratch()).read_all()


@dataclass(frozen=True)
class Grid:
    """The matrix divided into blocks, numbered row by row. A block is whole chunks, few enough for a task to hold."""

    height: int  # Of a block, in cells.
    width: int
    down: int  # Of the matrix, in blocks.
    across: int

    @classmethod
    def of(cls, matrix: StoredArray) -> Self:
        (rows, columns), (chunk_rows, chunk_columns) = matrix.shape, matrix.chunks
        chunks_across = min(BLOCK_CHUNKS, math.ceil(columns / chunk_columns))
        height = min(rows, chunk_rows * (BLOCK_CHUNKS // chunks_across))
        width = min(columns, chunk_columns * chunks_across)
        return cls(height, width, math.ceil(rows / height), math.ceil(columns / width))

    def __len__(self) -> int:
        return self.down * self.across


class Run(NamedTuple):
    """The records of one sorted spill that fall in one block."""

    spill: Spill
    start: int
    stop: int

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        content = self.spill.sorted_file.read_scratch(self.start * _RECORD.itemsize, self.stop * _RECORD.itemsize)
        records = np.frombuffer(content, _RECORD)
        return records["cell"].astype(np.intp), records["score"]


def write_matrix(
    client: Client, spills: list[Spill], probes: pa.Array, templates: pa.Array, writer: StoreWriter, scratch: Location
) -> Counter[str]:
    """Write ``scores`` and ``compared``, given the keys in the order of the rows and of the columns.

    Returns how many pairs are ``missing``, ``repeated``, ``unlisted`` (scored, but not among the trials) and
    ``unscored`` (the reverse).
    """
    shape, dims = (len(probes), len(templates)), ("probe", "gallery")
    dtype = "f4" if all(spill.is_float32 for spill in spills) else "f8"
    scores = writer.create("scores", dims, shape, dtype, score_chunks(*shape))
    compared = writer.create("compared", dims, shape, bool, scores.chunks)
    grid, has_trials = Grid.of(scores), not all(spill.is_score for spill in spills)
    for name, keys in (("probes", probes), ("templates", templates)):
        _save(scratch / name, pa.table([keys], ["key"]))
    offsets = np.array(run_all(client, "Sorting", _sort, [(spill, grid, scratch) for spill in spills]))
    calls = []
    for block, (starts, stops) in enumerate(pairwise(offsets.T)):
        runs = [Run(spills[n], int(starts[n]), int(stops[n])) for n in np.flatnonzero(stops > starts)]
        calls.append((runs, grid, block, scores, compared, has_trials))
    counts: Counter[str] = Counter()
    for found in run_all(client, "Writing", _fill, calls):
        if isinstance(found, ConflictingScoresError):
            raise found
        counts += found
    return counts


def _sort(spill: Spill, grid: Grid, scratch: Location) -> np.ndarray:
    """Write the sorted spill. Returns where each block's records begin in it, and where the last one's end."""
    row, column, score = spill.load(*(_load(scratch / name)["key"].chunk(0) for name in ("probes", "templates")))
    down, across = row // grid.height, column // grid.width
    cell = (row - down * grid.height) * grid.width + (column - across * grid.width)
    block = (down * grid.across + across).astype(np.min_scalar_type(len(grid)))  # Narrow integers sort far faster.
    order, records = np.argsort(block, kind="stable"), np.empty(len(score), _RECORD)
    records["cell"], records["score"] = cell[order], score[order]
    spill.sorted_file.write(records.view(np.uint8).data)
    return np.append(0, np.cumsum(np.bincount(block, minlength=len(grid))))


def _fill(
    runs: list[Run], grid: Grid, block: int, scores: StoredArray, compared: StoredArray, has_trials: bool
) -> Counter[str] | ConflictingScoresError:
    top, left = block // grid.across * grid.height, block % grid.across * grid.width
    values = np.full((grid.height, grid.width), np.nan, scores.dtype)
    scored, trials = np.zeros((2, *values.shape), bool)
    for run in runs:
        cells, found = run.read()
        if run.spill.is_score:
            scored.ravel()[cells] = True
            values.ravel()[cells] = found
        else:
            trials.ravel()[cells] = True
    runs = [run for run in runs if run.spill.is_score]
    counts = Counter(repeated=sum(run.stop - run.start for run in runs) - int(np.count_nonzero(scored)))
    if counts["repeated"]:  # Read again, to see whether each repeat agrees with the score that was kept.
        for cells, found in map(Run.read, runs):
            kept = values.ravel()[cells]
            if len(differ := np.flatnonzero((kept != found) & ~(np.isnan(kept) & np.isnan(found)))):
                row, column = divmod(int(cells[differ[0]]), grid.width)
                return ConflictingScoresError(top + row, left + column)
    inside = np.s_[: scores.shape[0] - top, : scores.shape[1] - left]  # A block at the edge overhangs the matrix.
    mask = (trials if has_trials else scored)[inside]
    write_region(scores, (top, left), values[inside])
    write_region(compared, (top, left), mask)
    counts["missing"] = mask.size - int(np.count_nonzero(mask))
    if has_trials:
        counts["unlisted"] = int(np.count_nonzero(scored & ~trials))
        counts["unscored"] = int(np.count_nonzero(trials & ~scored))
    return counts
