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
    """The Euclidean distance of each probe p to each template t, as the root of |p|² − 2 p·t + |t|²."""
    squares = probes @ (-2 * templates.T)
    squares += np.einsum("ij,ij->i", probes, probes)[:, None]
    squares += np.einsum("ij,ij->i", templates, templates)
    np.maximum(squares, 0, out=squares)  # Rounding can leave a square below zero.
    return np.sqrt(squares, out=squares)


@dataclass(frozen=True)
class Claims:
    """The distances of genuine and of impostor claims, each sorted."""

    genuine: np.ndarray
    impostor: np.ndarray

    @classmethod
    def of(cls, distances: np.ndarray, is_genuine: np.ndarray) -> Self:
        return cls(genuine=np.sort(distances[is_genuine]), impostor=np.sort(distances[~is_genuine]))

    def far(self, threshold: np.ndarray | float) -> np.ndarray:
        """The false accept rate."""
        return np.searchsorted(self.impostor, threshold) / len(self.impostor)

    def frr(self, threshold: np.ndarray | float) -> np.ndarray:
        """The false reject rate."""
        return 1 - np.searchsorted(self.genuine, threshold) / len(self.genuine)

    def equal_error(self) -> tuple[float, float]:
        """The threshold at which FAR and FRR are closest, and the equal error rate, which is their mean there."""
        thresholds = _thresholds_around(self._distances_near_crossing())
        far = self.far(thresholds)
        frr = self.frr(thresholds)
        closest = np.abs(far - frr).argmin()
        return float(thresholds[closest]), float(far[closest] + frr[closest]) / 2

    def _distances_near_crossing(self) -> np.ndarray:
        """The distinct distances, in rising order, around the threshold at which FAR overtakes FRR."""
        # The rates cross among the impostors that lie between two successive genuine distances.
        after_crossing = int(np.count_nonzero(self.far(self.genuine) < self.frr(self.genuine)))
        before_crossing = np.searchsorted(self.genuine, self.genuine[max(0, after_crossing - 1)])  # First of its ties.
        # They may be closest just below the first of the two, so the genuine distance before it counts too.
        genuine = self.genuine[max(0, before_crossing - 1) : after_crossing + 1]

        first_impostor = np.searchsorted(self.impostor, genuine[0])
        last_impostor = np.searchsorted(self.impostor, genuine[-1])
        crosses_above_every_genuine = after_crossing == len(self.genuine)
        stop = None if crosses_above_every_genuine else last_impostor + 1
        impostor = self.impostor[max(0, first_impostor - 1) : stop]
        return np.union1d(genuine, impostor)


def _thresholds_around(rising: np.ndarray) -> np.ndarray:
    """A threshold that accepts none of these distances, one in each gap between them, and one that accepts all."""
    middles = np.append((rising[1:] + rising[:-1]) / 2, rising[-1])
    just_above = np.nextafter(rising, np.inf)  # A middle can round down to the distance below it.
    return np.append(rising[0], np.maximum(middles, just_above))
