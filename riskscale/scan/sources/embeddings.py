"""Tiles from embeddings. Each is one matrix product, which is counted while it is in cache and never stored."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from riskscale.scan.index import Probes, Testers
from riskscale.scan.kernels import instructions
from riskscale.scan.kernels.tally import Tile
from riskscale.scan.kernels.vectors import Vectors, exact_scores, norms
from riskscale.scan.sources.approximate import Frame, InFloat32, InInt8, scale_for
from riskscale.scan.sources.pairs import mated_pairs
from riskscale.storage.arrays import StoredArray

log = logging.getLogger("riskscale")
Screening = Literal["auto", "int8", "float32"]
_SLAB_VALUES = 1 << 22
INT8_COST = 1 / 3  # The time of its product, against float32's.
MOST_RESCORED = 0.035  # If int8 leaves more than this share of the pairs to be scored exactly, float32 is quicker.
_FILLING_TESTERS = 32768  # Many more pairs are rescored over about this many testers, while the lists of the best fill.


@dataclass(frozen=True)
class _InMemory:
    """Vectors that a source can read as it would a stored array."""

    values: np.ndarray

    def __getattr__(self, name: str) -> Any:
        return getattr(self.values, "shape" if name == "chunks" else name)

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]


@dataclass(frozen=True)
class Embeddings:
    """``samples`` holds the probes. ``gallery`` is the same array, or a copy of it that is sorted by tester.

    For normalised scores, ``offsets`` has a value for each sample, and ``gallery`` ends with those of its own.
    ``screening`` says how approximate scores are worked out. With "auto", that is in int8 for as long as it pays.
    """

    samples: StoredArray
    gallery: tuple[StoredArray, ...]
    metric: int
    offsets: StoredArray | None = None
    screening: Screening = "float32"
    gallery_axis = 0

    @property
    def block_probes(self) -> int:
        return min(16384, max(16, 2 * _SLAB_VALUES // self._width))

    @property
    def slab_templates(self) -> int:
        rows = self.gallery[0].chunks[0]
        wanted = min(1 << 16, max(1, _SLAB_VALUES // self._width))
        return min(rows, 4 * wanted) * max(1, wanted // rows)

    @property
    def cost(self) -> float:
        in_float32 = max(0.25, self._width / 128)
        return in_float32 if self.screening == "float32" else INT8_COST * in_float32

    @property
    def starts_in_int8(self) -> bool:
        """On this machine."""
        return self.screening != "float32" and bool(instructions.available())

    @property
    def _width(self) -> int:
        return math.prod(self.samples.shape[1:])

    def load(self, probes: Probes) -> np.ndarray:
        return self.vectors(self.samples, probes.rows)

    def mated(self, probes: Probes, loaded: np.ndarray, mates: Testers) -> tuple[np.ndarray, np.ndarray]:
        best_scores = np.full(len(probes), np.nan)
        was_compared = np.zeros(len(probes), bool)
        searching = self._probe_vectors(probes, loaded)
        for first, stop in mates.cuts(self.slab_templates):
            slab = mates.span(first, stop)
            templates = self._template_vectors(slab)
            singly = np.arange(len(slab.rows) + 1)
            for probe, template in mated_pairs(probes, slab, first):
                scores = exact_scores(searching, templates, singly, self.metric, probe, template)
                np.fmax.at(best_scores, probe, scores)
                was_compared[probe] = True
        return best_scores, was_compared

    def tiles(self, probes: Probes, loaded: np.ndarray, testers: Testers) -> Iterator[Tile]:
        searching = self._probe_vectors(probes, loaded)
        frame = Frame.around(searching, self.metric, is_normalised=self.offsets is not None)
        in_int8 = self.starts_in_int8
        if self.screening == "int8" and not in_int8:
            _warn_of_processor()
        multiplier = None
        for first, stop in testers.cuts(self.slab_templates):
            slab = testers.span(first, stop)
            slab_vectors = self._template_vectors(slab)
            scale = min(frame.scale, scale_for(slab_vectors, self.metric))
            if multiplier is None or scale != multiplier.frame.scale:
                multiplier = _multiplier(replace(frame, scale=scale), searching, in_int8=in_int8)

            for low, high in slab.cuts(multiplier.tile_templates):
                templates = slab_vectors.take(slice(slab.starts[low], slab.starts[high]))
                starts = slab.starts[low : high + 1] - slab.starts[low]
                batch_sizes: list[int] = []
                for top, screen, error in multiplier.against(templates, starts):
                    exact = partial(exact_scores, searching.take(slice(top, None)), templates, starts, self.metric)
                    counted = partial(_counted, exact, batch_sizes)
                    yield Tile(top, first + low, screen, error, multiplier.frame.units, counted)

                rescored_share = sum(batch_sizes) / len(probes) / (high - low)
                if in_int8 and self.screening == "auto" and _is_too_many(rescored_share, testers_done=first + high):
                    in_int8 = False
                    multiplier = InFloat32(multiplier.frame, searching)

    def between(self, down: np.ndarray, across: np.ndarray) -> Iterator[Tile]:
        """The tiles of two sets of vectors that are in memory."""
        held: Any = _InMemory(across)
        rows = np.arange(len(down))
        columns = np.arange(len(across))
        probes = Probes(rows=rows, sample=rows, mate=rows)
        testers = Testers(rows=columns, starts=np.arange(len(across) + 1), sample=columns)
        return replace(self, samples=held, gallery=(held,)).tiles(probes, down, testers)

    def vectors(self, array: StoredArray, rows: np.ndarray) -> np.ndarray:
        dtype = np.result_type(array.dtype, np.float32).newbyteorder("=")
        return np.ascontiguousarray(array.read(rows), dtype).reshape(len(rows), self._width)

    def _probe_vectors(self, probes: Probes, loaded: np.ndarray) -> Vectors:
        offsets = self.offsets.read(probes.rows) if self.offsets else np.zeros(len(probes))
        return Vectors(loaded, norms(loaded, self.metric), offsets)

    def _template_vectors(self, testers: Testers) -> Vectors:
        values = self.vectors(self.gallery[0], testers.rows)
        offsets = self.gallery[-1].read(testers.rows) if self.offsets else np.zeros(len(values))
        return Vectors(values, norms(values, self.metric), offsets)


def _counted(exact: Callable[..., np.ndarray], counts: list[int], rows: np.ndarray, testers: np.ndarray) -> np.ndarray:
    counts.append(len(rows))
    return exact(rows, testers)


@cache  # Once in each process.
def _warn_of_processor() -> None:
    log.warning("The Dask setting riskscale.screening is int8, but this processor has no AVX2. Using float32.")


def _multiplier(frame: Frame, probes: Vectors, *, in_int8: bool) -> InFloat32 | InInt8:
    return InInt8(frame, probes, instructions.available()[0]) if in_int8 else InFloat32(frame, probes)


def _is_too_many(rescored_share: float, testers_done: int) -> bool:
    return rescored_share > MOST_RESCORED * (1 + _FILLING_TESTERS / testers_done)
