"""Tiles from a stored matrix of scores, with a row for each probe and a column for each template.

The scores are exact already, so each tile's error is zero. Distances are negated, so that higher is always better. A
pair that the mask ``compared`` leaves out, or a sample against itself, becomes NaN.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import numpy as np

from riskscale.direction import Direction
from riskscale.errors import InputError
from riskscale.inputs.schema import Input, as_flags
from riskscale.scan.gallery import tester_starts
from riskscale.scan.index import Probes, Testers
from riskscale.scan.kernels.tally import Tile, Units
from riskscale.scan.kernels.vectors import per_tester
from riskscale.scan.samples import NOT_A_PROBE
from riskscale.scan.sources.pairs import mated_pairs
from riskscale.storage.arrays import StoredArray

_READ_SCORES = 1 << 23  # About how many scores a task holds at once.
_TILE_SCORES = 1 << 20  # They are counted this many at a time, since the kernel needs room to list every pair.
_READS_AHEAD = 3  # An object store is slow to answer, so a few small reads are kept under way.
LEAST_CHUNK = 1 << 16  # Smaller chunks are quicker to read many at a time.
_USUAL_ROWS = 4096  # Short chunks are taken together up to this many rows, for a task and for a read.
_USUAL_COLUMNS = 8192  # The same for narrow ones.
_MOST_ROWS = 16384  # In one read, even of a taller chunk.
_LAST_EXACT_INTEGER = 2**53  # In float64.


def oriented(scores: np.ndarray, direction: Direction) -> np.ndarray:
    """The same scores, without rounding, as floats for which higher is better."""
    if scores.dtype.kind in "iu" and scores.size:
        greatest_magnitude = max(int(scores.max()), -int(scores.min()))
        if greatest_magnitude > _LAST_EXACT_INTEGER:
            raise InputError(
                "Some integer scores are beyond ±2^53 and cannot be compared exactly. Shift or scale them."
            )
    floats = np.ascontiguousarray(scores, _float_type(scores.dtype))
    return direction.from_user(floats)


def _float_type(stored: np.dtype) -> np.dtype:
    """float32 if that holds every value of the type, and otherwise float64, in this machine's byte order."""
    return np.result_type(stored, np.float32).newbyteorder("=")


def score_types(data: Input) -> tuple[str, ...]:
    """The types in which the input holds its scores. Features have none: theirs are worked out in float64."""
    if data.kind == "features":
        return ()
    names = [data.main, "mated_scores"] if data.kind == "owner-tester" else [data.main]
    return tuple(sorted({data.variables[name].dtype.name for name in names}))


def _in_whole_chunks(length: int, chunk: int) -> int:
    """The length rounded down to whole chunks, but never to none."""
    return chunk * max(1, length // chunk)


@dataclass(frozen=True)
class StoredScores:
    gallery: tuple[StoredArray, ...]  # The scores and, if there is one, the mask of compared pairs.
    direction: Direction
    gallery_axis = 1
    cost = 1.0

    @property
    def block_probes(self) -> int:
        return _in_whole_chunks(_USUAL_ROWS, self._rows_per_read)

    @property
    def slab_templates(self) -> int:
        chunk_rows, chunk_columns = self._matrix.chunks
        columns = min(_USUAL_COLUMNS, _READ_SCORES // chunk_rows)
        return _in_whole_chunks(columns, chunk_columns)

    @property
    def _rows_per_read(self) -> int:
        """Whole chunks, since a chunk is decoded whole however little of it is needed."""
        chunk_rows, _ = self._matrix.chunks
        rows = min(_USUAL_ROWS, _READ_SCORES // self.slab_templates)
        return min(_MOST_ROWS, _in_whole_chunks(rows, chunk_rows))

    @property
    def _matrix(self) -> StoredArray:
        return self.gallery[0]

    @property
    def _compared(self) -> StoredArray | None:
        return self.gallery[1] if len(self.gallery) > 1 else None

    def load(self, probes: Probes) -> np.ndarray:
        """Nothing is needed of the probes but their rows."""
        return np.empty((len(probes), 0))

    def mated(self, probes: Probes, loaded: np.ndarray, mates: Testers) -> tuple[np.ndarray, np.ndarray]:
        best_scores = np.full(len(probes), np.nan)
        has_mate = np.zeros(len(probes), bool)
        for probe, template in mated_pairs(probes, mates):
            if self._compared:
                flags = self._compared.points(probes.rows[probe], mates.rows[template])
                was_compared = as_flags(flags, "compared")
                probe = probe[was_compared]
                template = template[was_compared]
            scores = self._matrix.points(probes.rows[probe], mates.rows[template])
            np.fmax.at(best_scores, probe, oriented(scores, self.direction))
            has_mate[probe] = True
        return best_scores, has_mate

    def tiles(self, probes: Probes, loaded: np.ndarray, testers: Testers) -> Iterator[Tile]:
        height, width = self._read_shape(probes, testers)
        regions = list(product(range(0, len(probes), height), testers.cuts(width)))
        reads = (
            partial(self._best_of_testers, probes.take(slice(first_probe, first_probe + height)), testers.span(*run))
            for first_probe, run in regions
        )
        results = _in_turn(reads, ahead=self._reads_ahead(height * width))
        for (first_probe, (first_tester, _)), scores in zip(regions, results, strict=True):
            yield from _exact_tiles(scores, first_probe, first_tester)

    def _reads_ahead(self, scores_per_read: int) -> int:
        if self._matrix.location.is_local:
            return 0
        reads_that_fit = _READ_SCORES // scores_per_read
        return min(_READS_AHEAD, reads_that_fit - 1)

    def _read_shape(self, probes: Probes, testers: Testers) -> tuple[int, int]:
        """How much to read at once: one chunk, if it can be read quickly without Zarr, and otherwise several."""
        chunk_rows, chunk_columns = self._matrix.chunks
        is_chunk_quick = self._matrix.quick is not None and chunk_rows * chunk_columns >= LEAST_CHUNK
        has_one_template_each = len(testers) == len(testers.rows)
        is_used_as_stored = has_one_template_each and self._compared is None
        if is_chunk_quick and is_used_as_stored and self._matrix.lines_up(probes.rows, testers.rows):
            return min(chunk_rows, self._rows_per_read), chunk_columns
        return self._rows_per_read, self.slab_templates

    def _best_of_testers(self, probes: Probes, testers: Testers) -> np.ndarray:
        """Each tester's best score. A run of testers passes the end of its slab by its last one, which may be huge."""
        slab = self.slab_templates
        if len(testers.rows) <= 2 * slab:
            return per_tester(self._read_scores(probes, testers, templates=slice(None)), testers.starts)

        # There are too many templates to read at once, so keep a running best over one slab after another.
        best_scores = np.full((len(probes), len(testers)), np.nan, _float_type(self._matrix.dtype))
        tester_of_template = testers.tester_of_template()
        for start in range(0, len(testers.rows), slab):
            templates = slice(start, start + slab)
            tester = tester_of_template[templates]
            so_far = best_scores[:, tester[0] : tester[-1] + 1]
            starts = tester_starts(tester)
            np.fmax(so_far, per_tester(self._read_scores(probes, testers, templates), starts), out=so_far)
        return best_scores

    def _read_scores(self, probes: Probes, testers: Testers, templates: slice) -> np.ndarray:
        columns = testers.rows[templates]
        scores = oriented(self._matrix.read(probes.rows, columns), self.direction)
        if self._compared:
            scores[~as_flags(self._compared.read(probes.rows, columns), "compared")] = np.nan
        template_sample = testers.sample[templates]
        if (template_sample != NOT_A_PROBE).any():
            is_same_sample = probes.sample[:, None] == template_sample
            scores[is_same_sample] = np.nan
        return scores


def _exact_tiles(scores: np.ndarray, first_probe: int, first_tester: int) -> Iterator[Tile]:
    """The scores, cut into bands of rows."""
    tile_rows = max(1, _TILE_SCORES // scores.shape[1])
    for top in range(0, len(scores), tile_rows):
        band = scores[top : top + tile_rows]
        yield Tile(
            first_probe=first_probe + top,
            first_tester=first_tester,
            screen=band,
            error=np.zeros(len(band)),
            units=Units(),
            exact=partial(_pick, band),
        )


def _in_turn(reads: Iterator[Callable[[], np.ndarray]], ahead: int) -> Iterator[np.ndarray]:
    """The result of each read, in order, while threads work on the next few."""
    if ahead < 1:
        for read in reads:
            yield read()
        return
    with ThreadPoolExecutor(ahead) as pool:
        under_way = deque(pool.submit(read) for read in islice(reads, ahead))
        for read in reads:
            under_way.append(pool.submit(read))
            yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()


def _pick(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return scores[rows, columns].astype(np.float64)
