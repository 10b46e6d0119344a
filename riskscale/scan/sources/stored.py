"""Tiles from a stored matrix of scores, with a row for each probe and a column for each template.

The scores are exact already, so each tile's error is zero. Distances are negated, so that higher is always better. A
pair that the mask ``compared`` leaves out, or a sample against itself, becomes NaN.
"""

import math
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
from riskscale.scan.sources.pairs import mated_pairs
from riskscale.storage.arrays import StoredArray

_READ_SCORES = 1 << 23
_TILE_SCORES = 1 << 20
_READS_AHEAD = 3
LEAST_CHUNK = 1 << 16  # Smaller chunks are quicker to read many at a time.


def oriented(scores: np.ndarray, direction: Direction) -> np.ndarray:
    """The same scores, without rounding, as floats for which higher is better."""
    if scores.dtype.kind in "iu" and scores.size and max(int(scores.max()), -int(scores.min())) > 2**53:
        raise InputError("Some integer scores are beyond ±2^53 and cannot be compared exactly. Shift or scale them.")
    floats = np.ascontiguousarray(scores, _float_type(scores.dtype))
    return direction.from_user(floats)


def _float_type(stored: np.dtype) -> np.dtype:
    return np.result_type(stored, np.float32).newbyteorder("=")


def score_types(data: Input) -> tuple[str, ...]:
    """The types in which the input holds its scores. Features have none: theirs are worked out in float64."""
    names = {"features": [], "owner-tester": [data.main, "mated_scores"]}.get(data.kind, [data.main])
    return tuple(sorted({data.variables[name].dtype.name for name in names}))


@dataclass(frozen=True)
class StoredScores:
    gallery: tuple[StoredArray, ...]  # The scores and, if there is one, the mask of compared pairs.
    direction: Direction
    gallery_axis = 1
    cost = 1.0

    @property
    def block_probes(self) -> int:
        return self._band * max(1, 4096 // self._band)

    @property
    def slab_templates(self) -> int:
        rows, columns = self.gallery[0].chunks
        return columns * max(1, min(8192, _READ_SCORES // rows) // columns)

    @property
    def _band(self) -> int:
        """Rows read at once: whole chunks, since a chunk is decoded whole however little of it is needed."""
        rows = self.gallery[0].chunks[0]
        return min(16384, rows * max(1, min(4096, _READ_SCORES // self.slab_templates) // rows))

    def load(self, probes: Probes) -> np.ndarray:
        return np.empty((len(probes), 0))

    def mated(self, probes: Probes, loaded: np.ndarray, mates: Testers) -> tuple[np.ndarray, np.ndarray]:
        best = np.full(len(probes), np.nan)
        compared = np.zeros(len(probes), bool)
        for probe, template in mated_pairs(probes, mates):
            counts = np.ones(len(probe), bool)
            for mask in self.gallery[1:]:
                counts &= as_flags(mask.points(probes.rows[probe], mates.rows[template]), "compared")
            scores = self.gallery[0].points(probes.rows[probe[counts]], mates.rows[template[counts]])
            np.fmax.at(best, probe[counts], oriented(scores, self.direction))
            compared[probe[counts]] = True
        return best, compared

    def tiles(self, probes: Probes, loaded: np.ndarray, testers: Testers) -> Iterator[Tile]:
        height, width = self._read_shape(probes, testers)
        places = list(product(range(0, len(probes), height), testers.cuts(width)))
        reads = (partial(self._read, probes.take(slice(top, top + height)), testers.span(*cut)) for top, cut in places)
        # An object store is slow to answer, so a few small reads are kept under way.
        ahead = 0 if self.gallery[0].location.is_local else min(_READS_AHEAD, _READ_SCORES // (height * width) - 1)
        for (top, (first, _)), scores in zip(places, _in_turn(reads, ahead), strict=True):
            step = max(1, _TILE_SCORES // scores.shape[1])
            for row in range(0, len(scores), step):
                screen = scores[row : row + step]
                yield Tile(top + row, first, screen, np.zeros(len(screen)), Units(), partial(_pick, screen))

    def _read_shape(self, probes: Probes, testers: Testers) -> tuple[int, int]:
        """How much to read at once: one chunk, if it can be read quickly without Zarr, and otherwise several."""
        scores, *masks = self.gallery
        one_template_each = len(testers) == len(testers.rows)
        is_quick = scores.quick and math.prod(scores.chunks) >= LEAST_CHUNK
        if is_quick and not masks and one_template_each and scores.lines_up(probes.rows, testers.rows):
            return min(scores.chunks[0], self._band), scores.chunks[1]
        return self._band, self.slab_templates

    def _read(self, probes: Probes, testers: Testers) -> np.ndarray:
        """Each tester's best score. A run of testers passes the end of its slab by its last one, which may be huge."""
        slab = self.slab_templates
        if len(testers.rows) <= 2 * slab:
            return per_tester(self._scores(probes, testers, slice(None)), testers.starts)
        best = np.full((len(probes), len(testers)), np.nan, _float_type(self.gallery[0].dtype))
        tester_of_template = np.repeat(np.arange(len(testers)), np.diff(testers.starts))
        for start in range(0, len(testers.rows), slab):
            templates = slice(start, start + slab)
            tester = tester_of_template[templates]
            so_far = best[:, tester[0] : tester[-1] + 1]
            np.fmax(so_far, per_tester(self._scores(probes, testers, templates), tester_starts(tester)), out=so_far)
        return best

    def _scores(self, probes: Probes, testers: Testers, templates: slice) -> np.ndarray:
        columns = testers.rows[templates]
        scores = oriented(self.gallery[0].read(probes.rows, columns), self.direction)
        for mask in self.gallery[1:]:
            scores[~as_flags(mask.read(probes.rows, columns), "compared")] = np.nan
        if (testers.sample[templates] >= 0).any():
            scores[probes.sample[:, None] == testers.sample[templates]] = np.nan
        return scores


def _in_turn(reads: Iterator[Callable[[], np.ndarray]], ahead: int) -> Iterator[np.ndarray]:
    if ahead < 1:
        yield from (read() for read in reads)
        return
    with ThreadPoolExecutor(ahead) as pool:
        waiting = deque(map(pool.submit, islice(reads, ahead)))
        while waiting:
            waiting.extend(map(pool.submit, islice(reads, 1)))
            yield waiting.popleft().result()


def _pick(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return scores[rows, columns].astype(np.float64)
