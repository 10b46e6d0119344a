"""Turn spilled rows, in any order, into the chunks of a matrix: sort each spill by block, then fill each block."""

from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.data.arrays import StoredArray, score_chunks, write_region
from riskscale.data.importing.spill import Spill, load_table, save_table
from riskscale.data.stores import StoreWriter
from riskscale.runtime.location import Location
from riskscale.runtime.tasks import run_all

BLOCK_CHUNKS = 8
_RECORD = np.dtype([("cell", "<u4"), ("score", "<f8")])


@dataclass(frozen=True)
class Grid:
    """Blocks of whole chunks, each small enough for a task to hold."""

    shape: tuple[int, int]
    block: tuple[int, int]

    @classmethod
    def of(cls, shape: tuple[int, int], chunks: tuple[int, ...]) -> Self:
        across = min(BLOCK_CHUNKS, -(-shape[1] // chunks[1]))
        return cls(shape, (min(shape[0], chunks[0] * (BLOCK_CHUNKS // across)), min(shape[1], chunks[1] * across)))

    @property
    def across(self) -> int:
        return -(-self.shape[1] // self.block[1])

    def __len__(self) -> int:
        return -(-self.shape[0] // self.block[0]) * self.across


@dataclass(frozen=True)
class Filled:
    missing: int = 0  # Cells that do not count.
    repeated: int = 0
    unlisted: int = 0  # Scores of pairs that the list of trials does not have.
    unscored: int = 0  # Trials that have no score.
    clash: tuple[int, int] | None = None


def shuffle(
    client: Client, spills: list[Spill], probes: pa.Array, templates: pa.Array, writer: StoreWriter, scratch: Location
) -> list[Filled]:
    """Write ``scores`` and ``compared``. The keys are given in the order of the rows and of the columns."""
    shape, dims = (len(probes), len(templates)), ("probe", "gallery")
    dtype = "f4" if all(spill.is_float32 for spill in spills) else "f8"
    scores = writer.create("scores", dims, shape, dtype, score_chunks(*shape))
    compared, grid = writer.create("compared", dims, shape, bool, scores.chunks), Grid.of(shape, scores.chunks)
    for name, keys in (("probes", probes), ("templates", templates)):
        save_table(scratch / name, pa.table([keys], ["key"]))
    ends = np.array(run_all(client, "Sorting", _sort, [(spill, grid, scratch) for spill in spills]))
    calls = []
    for block in range(len(grid)):
        runs = [
            (spills[n], *ends[n, block : block + 2].tolist())
            for n in np.flatnonzero(np.diff(ends[:, block : block + 2]))
        ]
        calls.append((runs, grid, block, scores, compared, not all(spill.is_score for spill in spills)))
    return run_all(client, "Writing", _fill, calls)


def _sorted_file(spill: Spill) -> Location:
    return Location(f"{spill.file}-sorted")


def _sort(spill: Spill, grid: Grid, scratch: Location) -> np.ndarray:
    """Returns where each block's records begin, and where the last one's end."""
    probe, gallery, score = spill.load()
    row, column = (
        pc.index_in(side.dictionary, load_table(scratch / name)["key"]).to_numpy().astype(np.int64)
        for side, name in ((probe, "probes"), (gallery, "templates"))
    )
    height, width = grid.block
    place = (row // height * grid.across << 32 | row % height * width)[probe.indices.to_numpy()]
    place += (column // width << 32 | column % width)[gallery.indices.to_numpy()]
    block = (place >> 32).astype(np.min_scalar_type(len(grid)))
    order, records = np.argsort(block, kind="stable"), np.empty(len(score), _RECORD)
    records["cell"], records["score"] = place.astype(np.uint32)[order], score[order]
    _sorted_file(spill).write(records.view(np.uint8).data)
    return np.append(0, np.cumsum(np.bincount(block, minlength=len(grid))))


def _fill(
    runs: list[tuple[Spill, int, int]], grid: Grid, block: int, scores: StoredArray, mask: StoredArray, listed: bool
) -> Filled:
    def records(spill: Spill, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        found = np.frombuffer(
            _sorted_file(spill).read_scratch(start * _RECORD.itemsize, stop * _RECORD.itemsize), _RECORD
        )
        return found["cell"].astype(np.intp), found["score"]

    top, left = block // grid.across * grid.block[0], block % grid.across * grid.block[1]
    values = np.full(grid.block, np.nan, scores.dtype)
    scored, trials = np.zeros((2, *grid.block), bool)
    for run in runs:
        cells, found = records(*run)
        (scored if run[0].is_score else trials).ravel()[cells] = True
        if run[0].is_score:
            values.ravel()[cells] = found
    runs = [run for run in runs if run[0].is_score]
    repeated = sum(stop - start for _, start, stop in runs) - int(np.count_nonzero(scored))
    for cells, found in (records(*run) for run in runs if repeated):
        kept = values.ravel()[cells]
        if len(differ := np.flatnonzero((kept != found) & ~(np.isnan(kept) & np.isnan(found)))):
            row, column = divmod(int(cells[differ[0]]), grid.block[1])
            return Filled(clash=(top + row, left + column))
    inside = np.s_[: grid.shape[0] - top, : grid.shape[1] - left]
    counts = (trials if listed else scored)[inside]
    write_region(scores, (top, left), values[inside])
    write_region(mask, (top, left), counts)
    unlisted, unscored = (int(np.count_nonzero(a & ~b)) if listed else 0 for a, b in permutations((scored, trials)))
    return Filled(counts.size - int(np.count_nonzero(counts)), repeated, unlisted, unscored)
