"""A synthetic population in which every sample depends on the seed and its own position alone.

Write a simulated population to a store, in parallel.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from riskscale.data.arrays import StoredArray, write_region
from riskscale.data.stores import StoreWriter, replacing_store
from riskscale.errors import InputError, whole_number
from riskscale.options import PathLike
from riskscale.runtime.location import Location
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all

_BLOCK = 1024  # Rows drawn from one random stream. Changing it would change every simulated store.
_CLUSTER_SHARES = np.array([0.34, 0.22, 0.16, 0.12, 0.09, 0.07])
_CLUSTER_VARIANCE = 0.12
_CENTRES, _IDENTITY, _CLUSTER, _HABIT, _NOISE, _QUALITY = range(6)


@dataclass(frozen=True)
class Population:
    """Subjects scatter around a few cluster centres, and samples around their subject.

    The scatter of a sample is log-normal, partly by subject and partly by sample, so that some people
    are always hard to match and some captures are poor. Probe ``p`` belongs to subject ``p % subjects``.
    """

    subjects: int
    dim: int
    seed: int
    noise: float = 1.0

    def clusters(self, subjects: np.ndarray) -> np.ndarray:
        draws = self._draw((_CLUSTER,), subjects, 1, "random")[:, 0]
        return np.searchsorted(np.cumsum(_CLUSTER_SHARES)[:-1], draws).astype(np.int32)

    def templates(self, subjects: np.ndarray) -> np.ndarray:
        return self._samples(subjects, subjects, role=0, scatter=0.6)

    def probes(self, probes: np.ndarray) -> np.ndarray:
        return self._samples(probes % self.subjects, probes, role=1, scatter=1.0)

    def _samples(self, subjects: np.ndarray, samples: np.ndarray, role: int, scatter: float) -> np.ndarray:
        identity = self._draw((_IDENTITY,), subjects, self.dim) * np.float32(np.sqrt(1 - _CLUSTER_VARIANCE))
        centres = self._draw((_CENTRES,), np.arange(len(_CLUSTER_SHARES)), self.dim)
        identity += (centres * np.float32(np.sqrt(_CLUSTER_VARIANCE)))[self.clusters(subjects)]
        quality = 0.2 * self._draw((_HABIT,), subjects, 1) + 0.3 * self._draw((_QUALITY, role), samples, 1)
        # More dimensions separate people better, so more noise keeps the matcher about as good at any width.
        level = self.noise * scatter * 1.05 * (self.dim / 128) ** (0.55 if self.dim < 128 else 0.36)
        return identity + self._draw((_NOISE, role), samples, self.dim) * (np.float32(level) * np.exp(quality))

    def _draw(
        self, stream: tuple[int, ...], positions: np.ndarray, width: int, law: str = "standard_normal"
    ) -> np.ndarray:
        values = np.empty((len(positions), width), np.float32)
        order = np.argsort(positions, kind="stable")
        blocks, starts = np.unique(positions[order] // _BLOCK, return_index=True)
        for block, rows in zip(blocks, np.split(order, starts[1:]), strict=False):
            generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(*stream, block)))
            offsets = positions[rows] % _BLOCK
            values[rows] = getattr(generator, law)((offsets.max() + 1, width), np.float32)[offsets]
        return values


_TASK_VALUES = 1 << 22


def simulate(
    store: PathLike,
    *,
    subjects: int,
    probes: int,
    dim: int,
    scores: bool = False,
    seed: int = 0,
    noise: float = 1.0,
    chunk_rows: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Write a clustered population with uneven sample quality, the same at any chunking.

    Each of ``subjects`` has one enrolled template, and ``probes`` is the total number of probes, dealt to
    the subjects in turn. The store holds ``dim``-dimensional features or, with ``scores``, their cosine
    similarities. ``noise`` multiplies the scatter of samples: below 1, the matcher is stronger.
    """
    if not 0 <= noise < math.inf:
        raise InputError(f"--noise must be a number of at least 0, not {noise!r}.")
    population = Population(
        whole_number(subjects, "--subjects", 2, 2**31 - 1),
        whole_number(dim, "--dim", 2, 16384),
        whole_number(seed, "--seed", 0),
        float(noise),
    )
    probes = whole_number(probes, "--probes", 1, 2**31 - 1)
    rows = None if chunk_rows is None else whole_number(chunk_rows, "--chunk-rows", 1)
    attributes = {"simulation": {**asdict(population), "probes": probes}}
    with (
        replacing_store(Location.of(store), "input", overwrite=overwrite) as (draft, scratch),
        cluster_for(scratch, [], workers, scheduler) as client,
    ):
        writer = StoreWriter(draft, "input", attributes | ({"higher_is_better": True} if scores else {}))
        arrays = (_score_arrays if scores else _feature_arrays)(writer, population, probes, rows)
        calls = [(array, make, corner, shape) for array, make in arrays for corner, shape in _regions(array)]
        run_all(client, "Simulating", _fill, calls)
        writer.finish()


_Arrays = list[tuple[StoredArray, Callable[..., np.ndarray]]]


def _feature_arrays(writer: StoreWriter, population: Population, probes: int, rows: int | None) -> _Arrays:
    samples, dim = population.subjects + probes, population.dim
    features = writer.create("features", ("sample", "feature"), (samples, dim), "f4", (rows, dim) if rows else None)
    return [
        (features, partial(_features, population)),
        (writer.create("subject", ("sample",), (samples,), "i8"), partial(_subjects, population)),
        (writer.create("enrolled", ("sample",), (samples,), bool), partial(np.greater, population.subjects)),
        (writer.create("cluster", ("sample",), (samples,), "i4"), partial(_clusters, population)),
    ]


def _score_arrays(writer: StoreWriter, population: Population, probes: int, rows: int | None) -> _Arrays:
    shape = (probes, population.subjects)
    scores = writer.create("scores", ("probe", "gallery"), shape, "f4", (rows or 512, 2048))
    return [
        (scores, partial(_scores, population)),
        (writer.create("probe_subject", ("probe",), shape[:1], "i8"), partial(_subjects, population)),
        (writer.create("gallery_subject", ("gallery",), shape[1:], "i8"), partial(_subjects, population)),
        (writer.create("cluster", ("probe",), shape[:1], "i4"), partial(_clusters, population)),
    ]


def _regions(array: StoredArray) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Runs of whole chunks down the first axis, so that no two tasks share a chunk."""
    step = (array.chunks[0] * max(1, _TASK_VALUES // math.prod(array.chunks)), *array.chunks[1:])
    corners = np.ndindex(*(-(-length // n) for length, n in zip(array.shape, step, strict=True)))
    starts = [np.multiply(corner, step) for corner in corners]
    return [(tuple(at.tolist()), tuple(np.minimum(step, array.shape - at).tolist())) for at in starts]


def _fill(array: StoredArray, make: Callable[..., np.ndarray], corner: tuple[int, ...], shape: tuple[int, ...]) -> None:
    write_region(array, corner, make(*(np.arange(at, at + n) for at, n in zip(corner, shape, strict=True))))


def _subjects(population: Population, rows: np.ndarray) -> np.ndarray:
    return rows % population.subjects


def _clusters(population: Population, rows: np.ndarray) -> np.ndarray:
    return population.clusters(rows % population.subjects)


def _features(population: Population, rows: np.ndarray, _: np.ndarray) -> np.ndarray:
    enrolled = rows < population.subjects
    return np.concatenate(
        [population.templates(rows[enrolled]), population.probes(rows[~enrolled] - population.subjects)]
    )


def _scores(population: Population, probes: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    return (_unit(population.probes(probes)) @ _unit(population.templates(subjects)).T).astype(np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors on a grid of 2^-24, whose float64 products are exact in whatever order BLAS sums them."""
    vectors = vectors.astype(np.float64)
    return np.round(vectors / np.linalg.norm(vectors, axis=1, keepdims=True) * 2**24) / 2**24
