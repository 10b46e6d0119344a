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

from riskscale.importing.rows import ID_PART, SEPARATOR, PairColumns, key_part, key_positions, read_pairs
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.storage.arrays import StoredArray, score_chunks, write_region
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter

SPILL_ROWS = 1 << 22  # A task holds about so many rows before it saves them.
BLOCK_CHUNKS = 8  # The chunks of the matrix that one task holds and writes.
_SMALL_FILE = 1 << 20  # In bytes. A smaller file is not worth a task of its own.
_FILES_A_TASK = 64  # So many small files share a task.
_RECORD = np.dtype([("cell", "<u4"), ("score", "<f8")])  # ``cell`` is a position in a flattened block.
_NO_KEYS = pa.array([], pa.large_string())


class Cells(NamedTuple):
    """Pairs, as places in the matrix and their scores."""

    row: np.ndarray
    column: np.ndarray  # ``ids.ABSENT`` for a search that found no candidate.
    score: np.ndarray

    def take(self, chosen: np.ndarray) -> "Cells":
        return Cells(self.row[chosen], self.column[chosen], self.score[chosen])


@dataclass(frozen=True)
class Spill:
    file: Location
    rows: int
    is_score: bool  # If not, its rows only say which pairs count, as Kaldi's trials do.
    is_float32: bool  # Whether its scores lose nothing as float32.

    def load(self, probes: pa.Array, templates: pa.Array) -> Cells:
        """The pairs, given the keys in the order of the rows and of the columns."""
        probe, gallery, score = (column.chunk(0) for column in _load(self.file).columns)
        return Cells(row=key_positions(probe, probes), column=key_positions(gallery, templates), score=score.to_numpy())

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
        return Spilled(
            spills=self.spills + other.spills, probes=probes, templates=templates, mates=self.mates + other.mates
        )


_NOTHING = Spilled(spills=[], probes=_NO_KEYS, templates=_NO_KEYS, mates=[_NO_KEYS])


class ConflictingScoresError(Exception):
    """The list gives one pair two scores. The arguments are the pair's row and column."""


def task_sources(sources: list[PairColumns]) -> list[list[PairColumns]]:
    """Large files are split, and small ones go together. Trials never share a task with scores."""
    small = []
    parts = []
    for source in sources:
        if source.score is not None and source.table.path.stat().st_size < _SMALL_FILE:
            small.append(source)
        else:
            parts += [replace(source, table=part) for part in source.table.parts()]
    groups = [small[first : first + _FILES_A_TASK] for first in range(0, len(small), _FILES_A_TASK)]
    return groups + [[part] for part in parts]


def spill_all(client: Client, tasks: list[list[PairColumns]], symmetric: bool, scratch: Location) -> Spilled:
    calls = [(sources, symmetric, scratch / f"rows-{task}") for task, sources in enumerate(tasks)]
    return sum((part for _, part in run_tasks(client, "Reading", _spill, calls)), _NOTHING)


def _spill(sources: list[PairColumns], symmetric: bool, stem: Location) -> Spilled:
    spilled = _NOTHING
    for number, rows in enumerate(_gathered(sources, symmetric)):
        file = Location(f"{stem}-{number}")
        _save(file, rows.select(["probe", "gallery", "score"]))
        score = rows["score"].to_numpy()
        with np.errstate(over="ignore"):
            is_float32 = np.array_equal(score, score.astype(np.float32), equal_nan=True)
        spilled += Spilled(
            spills=[Spill(file=file, rows=len(rows), is_score=sources[0].score is not None, is_float32=is_float32)],
            probes=rows["probe"].chunk(0).dictionary,
            templates=rows["gallery"].chunk(0).dictionary,
            mates=[_mates(rows)] if "mated" in rows.column_names else [],
        )
    return spilled


def _gathered(sources: list[PairColumns], symmetric: bool) -> Iterator[pa.Table]:
    """The pairs, in tables of about ``SPILL_ROWS`` rows."""
    held: list[pa.Table] = []
    for source in sources:
        for rows, _ in read_pairs(source, symmetric):
            held.append(rows)
            if sum(map(len, held)) >= SPILL_ROWS:
                joined = pa.concat_tables(held).combine_chunks()
                held = []  # Freed before the caller works on the copy.
                yield joined
    if held:
        yield pa.concat_tables(held).combine_chunks()


def _mates(rows: pa.Table) -> pa.Array:
    mated = rows.filter(rows["mated"])
    probe_ids = key_part(mated["probe"].combine_chunks().dictionary_decode(), ID_PART)
    template_ids = key_part(mated["gallery"].combine_chunks().dictionary_decode(), ID_PART)
    return pc.unique(pc.binary_join_element_wise(probe_ids, template_ids, pa.scalar(SEPARATOR, pa.large_string())))


def _save(file: Location, table: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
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
        rows, columns = matrix.shape
        chunk_rows, chunk_columns = matrix.chunks
        chunks_across = min(BLOCK_CHUNKS, math.ceil(columns / chunk_columns))
        height = min(rows, chunk_rows * (BLOCK_CHUNKS // chunks_across))
        width = min(columns, chunk_columns * chunks_across)
        return cls(height=height, width=width, down=math.ceil(rows / height), across=math.ceil(columns / width))

    def __len__(self) -> int:
        return self.down * self.across

    def corner(self, block: int) -> tuple[int, int]:
        """The row and the column of a block's first cell."""
        block_row, block_column = divmod(block, self.across)
        return block_row * self.height, block_column * self.width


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
    shape = (len(probes), len(templates))
    dims = ("probe", "gallery")
    dtype = "f4" if all(spill.is_float32 for spill in spills) else "f8"
    scores = writer.create("scores", dims, shape, dtype, score_chunks(*shape))
    compared = writer.create("compared", dims, shape, bool, scores.chunks)
    grid = Grid.of(scores)
    has_trials = not all(spill.is_score for spill in spills)
    for name, keys in (("probes", probes), ("templates", templates)):
        _save(scratch / name, pa.table([keys], ["key"]))
    offsets = np.array(run_all(client, "Sorting", _sort, [(spill, grid, scratch) for spill in spills]))
    calls = []
    for block, (starts, stops) in enumerate(pairwise(offsets.T)):
        with_records = np.flatnonzero(stops > starts)
        runs = [Run(spills[number], int(starts[number]), int(stops[number])) for number in with_records]
        calls.append((runs, grid, block, scores, compared, has_trials))
    counts: Counter[str] = Counter()
    for outcome in run_all(client, "Writing", _fill, calls):
        if isinstance(outcome, ConflictingScoresError):
            raise outcome
        counts += outcome
    return counts


def _load_keys(file: Location) -> pa.Array:
    return _load(file)["key"].chunk(0)


def _sort(spill: Spill, grid: Grid, scratch: Location) -> np.ndarray:
    """Write the sorted spill. Returns where each block's records begin in it, and where the last one's end."""
    row, column, score = spill.load(_load_keys(scratch / "probes"), _load_keys(scratch / "templates"))
    block_row = row // grid.height
    block_column = column // grid.width
    cell_in_block = (row - block_row * grid.height) * grid.width + (column - block_column * grid.width)
    narrowest_type = np.min_scalar_type(len(grid))  # Narrow integers sort far faster.
    block = (block_row * grid.across + block_column).astype(narrowest_type)
    order = np.argsort(block, kind="stable")
    records = np.empty(len(score), _RECORD)
    records["cell"] = cell_in_block[order]
    records["score"] = score[order]
    spill.sorted_file.write(records.view(np.uint8).data)
    records_in_block = np.bincount(block, minlength=len(grid))
    return np.append(0, np.cumsum(records_in_block))


def _fill(
    runs: list[Run], grid: Grid, block: int, scores: StoredArray, compared: StoredArray, has_trials: bool
) -> Counter[str] | ConflictingScoresError:
    """Write one block of the matrix, and count as ``write_matrix`` does."""
    top, left = grid.corner(block)
    values = np.full((grid.height, grid.width), np.nan, scores.dtype)
    is_scored = np.zeros(values.shape, bool)
    is_trial = np.zeros(values.shape, bool)
    for run in runs:
        cells, run_scores = run.read()
        if run.spill.is_score:
            is_scored.ravel()[cells] = True
            values.ravel()[cells] = run_scores
        else:
            is_trial.ravel()[cells] = True

    scored_runs = [run for run in runs if run.spill.is_score]
    repeated = sum(run.stop - run.start for run in scored_runs) - int(np.count_nonzero(is_scored))
    conflict = _conflicting_cell(scored_runs, values) if repeated else None
    if conflict is not None:
        row, column = divmod(conflict, grid.width)
        return ConflictingScoresError(top + row, left + column)

    inside = np.s_[: scores.shape[0] - top, : scores.shape[1] - left]  # A block at the edge overhangs the matrix.
    is_compared = (is_trial if has_trials else is_scored)[inside]
    write_region(scores, (top, left), values[inside])
    write_region(compared, (top, left), is_compared)
    counts = Counter(repeated=repeated, missing=is_compared.size - int(np.count_nonzero(is_compared)))
    if has_trials:
        counts["unlisted"] = int(np.count_nonzero(is_scored & ~is_trial))
        counts["unscored"] = int(np.count_nonzero(is_trial & ~is_scored))
    return counts


def _conflicting_cell(runs: list[Run], block: np.ndarray) -> int | None:
    """Read the runs again, to find a cell whose repeat does not agree with the score that was kept."""
    for run in runs:
        cells, scores = run.read()
        kept = block.ravel()[cells]
        differs = (kept != scores) & ~(np.isnan(kept) & np.isnan(scores))
        if differs.any():
            return int(cells[differs.argmax()])
    return None
