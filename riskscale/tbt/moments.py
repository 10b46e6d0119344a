"""All that training needs to know of the samples: their scatter matrix, and each class's count and centre.

These can be summed piece by piece, so a million samples are read once and never held together. Samples can also be
subtracted, so cross-validation needs no second read.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

_BLOCK_CLASSES = 8192  # The centres are weighted this many at a time, since a copy of them all may be large.
_ROUNDING_ERROR = 1e-12  # An axis with less than this share of the greatest scatter is taken to have none.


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
        mean = samples.mean(axis=0)
        centred = samples - mean
        return cls(count=len(samples), mean=mean, matrix=centred.T @ centred)

    def merged(self, other: Self) -> Self:
        """With the other's samples added: S = S₁ + S₂ + dd' n₁n₂ / (n₁ + n₂), where d is the gap between the means."""
        count = self.count + other.count
        gap = other.mean - self.mean
        mean = self.mean + gap * (other.count / count)
        matrix = self.matrix + other.matrix + np.outer(gap, gap * (self.count * other.count / count))
        return type(self)(count=count, mean=mean, matrix=matrix)

    def without(self, other: Self) -> Self:
        """With the other's samples taken away, which is the same as merging a negative number of them."""
        return self.merged(type(self)(count=-other.count, mean=other.mean, matrix=-other.matrix))


class ClassSums(NamedTuple):
    classes: np.ndarray  # Those that are present, in rising order.
    sums: np.ndarray  # Of each one's samples.


def class_sums(samples: np.ndarray, labels: np.ndarray) -> ClassSums:
    classes, class_of_sample = np.unique(labels, return_inverse=True)
    membership = sparse.csr_array((np.ones(len(labels)), (class_of_sample, np.arange(len(labels)))))
    return ClassSums(classes, membership @ samples)


class PrincipalAxes(NamedTuple):
    """The axes on which the samples vary, the greatest first."""

    scatters: np.ndarray  # Along each axis.
    axes: np.ndarray  # As columns.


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
        return self.of(self.scatter.without(Scatter.of(samples)), counts, sums)

    @cached_property
    def between(self) -> np.ndarray:
        """The scatter between classes, Sb = Σ count × centre × centre' (equation 3)."""
        between = np.zeros_like(self.scatter.matrix)
        for first in range(0, len(self.counts), _BLOCK_CLASSES):
            classes = slice(first, first + _BLOCK_CLASSES)
            weighted_centres = self.centres[classes] * np.sqrt(self.counts[classes, None])
            between += weighted_centres.T @ weighted_centres
        return between

    @cached_property
    def principal(self) -> PrincipalAxes:
        scatters, axes = np.linalg.eigh(self.scatter.matrix)  # The least comes first.
        varying = np.flatnonzero(scatters > _ROUNDING_ERROR * scatters[-1])
        greatest_first = varying[::-1]
        return PrincipalAxes(scatters[greatest_first], axes[:, greatest_first])

    @cached_property
    def principal_between(self) -> np.ndarray:
        """Sb in the coordinates of the principal axes."""
        axes = self.principal.axes
        return axes.T @ self.between @ axes

    @property
    def rank(self) -> int:
        return len(self.principal.scatters)

    @property
    def most_pca(self) -> int:
        """With more principal components than this, the within-class scatter is singular."""
        samples_less_classes = self.scatter.count - len(self.counts)
        return max(1, min(self.rank, samples_less_classes))

    def spread(self, transform: np.ndarray) -> float:
        """The root mean square length of the transformed centres. In this unit, a threshold suits another fit too."""
        sum_of_squares = max(np.vdot(transform, self.between @ transform), 0)
        return float(np.sqrt(sum_of_squares / self.scatter.count))
