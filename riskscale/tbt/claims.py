"""Error rates of verification, from distances.

A *claim* says that a probe is a given subject. It is genuine if that is so, and an impostor's otherwise. As in the
paper's equation 2, a claim is accepted if its distance is below the threshold.

>>> Claims(genuine=np.array([1.0, 2.0]), impostor=np.array([6.0, 7.0])).equal_error()
(4.0, 0.0)
"""

from dataclasses import dataclass
from typing import Self

import numpy as np


def distances(probes: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """The Euclidean distance of each probe to each template."""
    squares = probes @ (-2 * templates.T)
    squares += np.einsum("ij,ij->i", probes, probes)[:, None]
    squares += np.einsum("ij,ij->i", templates, templates)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


@dataclass(frozen=True)
class Claims:
    """The distances of genuine and of impostor claims, each sorted."""

    genuine: np.ndarray
    impostor: np.ndarray

    @classmethod
    def of(cls, distances: np.ndarray, is_genuine: np.ndarray) -> Self:
        return cls(np.sort(distances[is_genuine]), np.sort(distances[~is_genuine]))

    def far(self, threshold: np.ndarray | float) -> np.ndarray:
        """The false accept rate."""
        return np.searchsorted(self.impostor, threshold) / len(self.impostor)

    def frr(self, threshold: np.ndarray | float) -> np.ndarray:
        """The false reject rate."""
        return 1 - np.searchsorted(self.genuine, threshold) / len(self.genuine)

    def equal_error(self) -> tuple[float, float]:
        """The threshold at which FAR and FRR are closest, and the equal error rate, which is their mean there."""
        # The rates cross among the impostors that lie between two successive genuine distances.
        after = int(np.count_nonzero(self.far(self.genuine) < self.frr(self.genuine)))
        # They may be closest just below the first of the two, so the genuine distance before it counts too.
        first = np.searchsorted(self.genuine, self.genuine[max(0, after - 1)])
        genuine = self.genuine[max(0, first - 1) : after + 1]
        low, high = np.searchsorted(self.impostor, genuine[[0, -1]])
        seen = np.unique(
            np.r_[genuine, self.impostor[max(0, low - 1) : high + 1 if after < len(self.genuine) else None]]
        )
        middles = np.r_[(seen[1:] + seen[:-1]) / 2, seen[-1]]
        thresholds = np.r_[seen[0], np.maximum(middles, np.nextafter(seen, np.inf))]  # A middle can round down.
        far, frr = self.far(thresholds), self.frr(thresholds)
        best = np.abs(far - frr).argmin()
        return float(thresholds[best]), float(far[best] + frr[best]) / 2
