"""A synthetic population in which every sample depends on the seed and its own position alone."""

from dataclasses import dataclass

import numpy as np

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
