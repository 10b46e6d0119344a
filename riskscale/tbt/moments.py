"""All that training needs to know of the samples: their scatter matrix, and each class's count and centre.

These can be summed piece by piece, so a million samples are read once and never held together. Samples can also be
subtracted, so cross-validation needs no second read.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse


@dataclass
class Scatter:
    """The count, the mean and the sum of outer products about the mean, of some samples.

    Centring keeps merges accurate, however far the samples are from the origin.
    """

    count: int
    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def of(cls, samples: np.ndarray) -> Self:
        centred = samples - (mean := samples.mean(axis=0))
        return cls(len(samples), mean, centred.T @ centred)

    def merged(self, other: Self, sign: int = 1) -> Self:
        """With the other's samples added or, if ``sign`` is -1, taken away."""
        added = sign * other.count
        count, step = self.count + added, other.mean - self.mean
        matrix = self.matrix + sign * other.matrix + np.outer(step, step * (self.count * added / count))
        return type(self)(count, self.mean + step * (added / count), matrix)


def class_sums(samples: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes present, and the sum of each one's samples."""
    classes, place = np.unique(labels, return_inverse=True)
    return classes, sparse.csr_array((np.ones(len(labels)), (place, np.arange(len(labels))))) @ samples


@dataclass(frozen=True)
class Moments:
    scatter: Scatter
    counts: np.ndarray
    centres: np.ndarray  # Less the mean of all samples.

    @classmethod
    def of(cls, scatter: Scatter, counts: np.ndarray, sums: np.ndarray) -> Self:
        """The sums become the centres in place: with many classes, they are the largest array there is."""
        sums /= counts[:, None]
        sums -= scatter.mean
        return cls(scatter, counts, sums)

    def without(self, samples: np.ndarray, labels: np.ndarray) -> Self:
        """The moments that remain when these samples are held out."""
        classes, removed = class_sums(samples, labels)
        sums = self.centres + self.scatter.mean
        sums *= self.counts[:, None]
        sums[classes] -= removed
        counts = self.counts - np.bincount(labels, minlength=len(self.counts))
        return self.of(self.scatter.merged(Scatter.of(samples), -1), counts, sums)

    @cached_property
    def between(self) -> np.ndarray:
        """The scatter between classes: the paper's Sb."""
        steps = range(0, len(self.counts), 8192)
        blocks = (self.centres[at : at + 8192] * np.sqrt(self.counts[at : at + 8192, None]) for at in steps)
        return sum((block.T @ block for block in blocks), np.zeros_like(self.scatter.matrix))

    @cached_property
    def principal(self) -> tuple[np.ndarray, np.ndarray]:
        """The scatter along each principal axis on which samples vary, the greatest first, and those axes."""
        values, axes = np.linalg.eigh(self.scatter.matrix)
        kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1]
        return values[kept], axes[:, kept]

    @cached_property
    def principal_between(self) -> np.ndarray:
        """Sb in the coordinates of the principal axes."""
        return self.principal[1].T @ self.between @ self.principal[1]

    @property
    def rank(self) -> int:
        return len(self.principal[0])

    @property
    def most_pca(self) -> int:
        """With more principal components than this, the within-class scatter is singular."""
        return max(1, min(self.rank, self.scatter.count - len(self.counts)))

    def spread(self, transform: np.ndarray) -> float:
        """The root mean square length of the transformed centres. In this unit, a threshold suits another fit too."""
        return float(np.sqrt(max(np.vdot(transform, self.between @ transform), 0) / self.scatter.count))
