"""Make a synthetic population for demos, tests and benchmarks, and write it to a store in parallel.

Each sample depends only on the seed and on its own position. Any task can therefore make any rows, and the store
is the same however the work is divided.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product

import numpy as np

from riskscale.options import takes
from riskscale.options.data import SimulateOptions
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all
from riskscale.storage.arrays import StoredArray, write_region
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, replacing_store

log = logging.getLogger("riskscale")
_TASK_VALUES = 1 << 22
_BLOCK = 1024  # Rows drawn from one random stream. Changing it would change every simulated store.
_CLUSTER_SHARES = np.array([0.34, 0.22, 0.16, 0.12, 0.09, 0.07])
_CLUSTER_VARIANCE = 0.12
_CENTRES, _IDENTITY, _CLUSTER, _HABIT, _NOISE, _QUALITY, _RELATED, _IN_COMMON = range(8)
_KINSHIP = 0.5
_LIKENESS = 0.9  # The shares of their variance that relatives, and near copies, have in common.
_FAMILY = 4
_PAIR = 2  # The members of a family, and of a pair of near copies.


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
    families: float = 0.0
    near_copies: float = 0.0

    def clusters(self, subjects: np.ndarray) -> np.ndarray:
        draws = self._draw((_CLUSTER,), subjects, 1, "random")[:, 0]
        return np.searchsorted(np.cumsum(_CLUSTER_SHARES)[:-1], draws).astype(np.int32)

    def templates(self, subjects: np.ndarray) -> np.ndarray:
        return self._samples(subjects, subjects, role=0, scatter=0.6)

    def probes(self, probes: np.ndarray) -> np.ndarray:
        return self._samples(probes % self.subjects, probes, role=1, scatter=1.0)

    def has_related(self, members: int, share: float) -> bool:
        """Whether chance made any two subjects alike, among the groups of so many members."""
        groups = self._groups(members)
        with_second_member = min(groups, self.subjects - groups)
        for first in range(0, with_second_member, _BLOCK):
            some = np.arange(first, min(first + _BLOCK, with_second_member))
            if self._is_related(some, members, share).any():
                return True
        return False

    def _groups(self, members: int) -> int:
        return -(-self.subjects // members)

    def _is_related(self, groups: np.ndarray, members: int, share: float) -> np.ndarray:
        return self._draw((_RELATED, members), groups, 1, "random")[:, 0] < share

    def _samples(self, subjects: np.ndarray, samples: np.ndarray, role: int, scatter: float) -> np.ndarray:
        identity = self._draw((_IDENTITY,), subjects, self.dim)
        for members, share, alike in ((_FAMILY, self.families, _KINSHIP), (_PAIR, self.near_copies, _LIKENESS)):
            if share:  # The members of a group lie far apart, so a pilot of the first subjects meets few of them.
                group = subjects % self._groups(members)
                related = self._is_related(group, members, share)
                common = self._draw((_IN_COMMON, members), group[related], self.dim)
                identity[related] = math.sqrt(alike) * common + math.sqrt(1 - alike) * identity[related]
        identity *= np.float32(np.sqrt(1 - _CLUSTER_VARIANCE))
        centres = self._draw((_CENTRES,), np.arange(len(_CLUSTER_SHARES)), self.dim)
        identity += (centres * np.float32(np.sqrt(_CLUSTER_VARIANCE)))[self.clusters(subjects)]
        quality = 0.2 * self._draw((_HABIT,), subjects, 1) + 0.3 * self._draw((_QUALITY, role), samples, 1)
        # More dimensions separate people better, so more noise keeps the matcher about as good at any width.
        level = self.noise * scatter * 1.05 * (self.dim / 128) ** (0.55 if self.dim < 128 else 0.36)
        return identity + self._draw((_NOISE, role), samples, self.dim) * (np.float32(level) * np.exp(quality))

    def _draw(
        self, stream: tuple[int, ...], positions: np.ndarray, width: int, law: str = "standard_normal"
    ) -> np.ndarray:
        """``width`` random values for each position. A position always gets the same values from the same stream."""
        values = np.empty((len(positions), width), np.float32)
        order = np.argsort(positions, kind="stable")
        blocks, starts = np.unique(positions[order] // _BLOCK, return_index=True)
        for block, rows in zip(blocks, np.split(order, starts[1:]), strict=False):
            generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(*stream, block)))
            offsets = positions[rows] % _BLOCK
            values[rows] = getattr(generator, law)((offsets.max() + 1, width), np.float32)[offsets]
        return values


@takes(SimulateOptions)
def simulate(options: SimulateOptions) -> None:
    """Write a synthetic population to a Zarr store, to try riskscale without real data.

    Subjects fall into a few clusters, and the quality of samples varies. The values depend on the seed, and not on
    the chunks or the number of workers.

    Returns
    -------
    None
        The store is the result. Pass its path to ``run_audit``.

    Raises
    ------
    InputError
        If an option is out of range, or the store may not be replaced.

    Examples
    --------
    >>> riskscale.simulate("people.zarr", subjects=2_000, probes=500, dim=64)
    """
    population = Population(
        options.subjects, options.dim, options.seed, options.noise, options.families, options.near_copies
    )
    for flag, members, share in (
        ("--families", _FAMILY, options.families),
        ("--near-copies", _PAIR, options.near_copies),
    ):
        if share and not population.has_related(members, share):
            log.warning("%s has no effect: by chance, no subject was chosen. Raise it, or --subjects.", flag)
    attributes: dict[str, object] = {"simulation": {**asdict(population), "probes": options.probes}}
    if options.scores:
        attributes["higher_is_better"] = True
    create_arrays = _score_arrays if options.scores else _feature_arrays
    with (
        replacing_store(Location.of(options.store), "input", overwrite=options.overwrite) as (draft, scratch),
        cluster_for(scratch, [], options.workers, options.scheduler) as client,
    ):
        writer = StoreWriter(draft, "input", attributes)
        arrays = create_arrays(writer, population, options.probes, options.chunk_rows)
        calls = [(array, make, region) for array, make in arrays for region in _regions(array)]
        run_all(client, "Simulating", _fill, calls)
        writer.finish()


_Arrays = list[tuple[StoredArray, Callable[..., np.ndarray]]]


def _feature_arrays(writer: StoreWriter, population: Population, probes: int, rows: int | None) -> _Arrays:
    samples = population.subjects + probes
    dim = population.dim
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


def _regions(array: StoredArray) -> Iterator[tuple[range, ...]]:
    """The positions that each task writes. They cover whole chunks, since two tasks must never share a chunk."""
    steps = (array.chunks[0] * max(1, _TASK_VALUES // math.prod(array.chunks)), *array.chunks[1:])
    axes = zip(map(range, array.shape), steps, strict=True)
    return product(*([axis[start : start + step] for start in axis[::step]] for axis, step in axes))


def _fill(array: StoredArray, make: Callable[..., np.ndarray], region: tuple[range, ...]) -> None:
    positions = [np.arange(axis.start, axis.stop) for axis in region]
    write_region(array, [axis.start for axis in region], make(*positions))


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
    """Unit vectors, rounded to multiples of 2^-24 so that their dot products are exact in any order of summation."""
    vectors = vectors.astype(np.float64)
    return np.round(vectors / np.linalg.norm(vectors, axis=1, keepdims=True) * 2**24) / 2**24
