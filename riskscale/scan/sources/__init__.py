"""What the scan consumes, wherever the scores come from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from riskscale.data.arrays import StoredArray
from riskscale.scan.index import Probes, Testers
from riskscale.scan.kernels.tally import Units


@dataclass(frozen=True)
class Tile:
    """Quick scores of some probes against some testers, higher being better and NaN meaning no comparison.

    Each is within its row's ``slack`` of the true score, which ``exact(rows, columns)`` gives in float64.
    The scan asks for that wherever the difference could matter, so no count depends on the tiling.
    """

    first_probe: int
    first_tester: int
    screen: np.ndarray
    slack: np.ndarray
    units: Units
    exact: Callable[[np.ndarray, np.ndarray], np.ndarray]


class TileSource(Protocol):
    @property
    def gallery(self) -> tuple[StoredArray, ...]:
        """The arrays that hold templates along ``gallery_axis``."""

    @property
    def gallery_axis(self) -> int: ...

    @property
    def block_probes(self) -> int:
        """How many probes a task should take."""

    @property
    def slab_templates(self) -> int:
        """How many templates a task should hold at once."""

    @property
    def cost(self) -> float:
        """The work of a comparison, where 1 is a product of 128 features."""

    def with_gallery(self, gallery: tuple[StoredArray, ...]) -> Self: ...

    def load(self, probes: Probes) -> np.ndarray:
        """Whatever the other methods need of these probes, read once."""

    def mated(self, probes: Probes, loaded: np.ndarray, mates: Testers) -> tuple[np.ndarray, np.ndarray]:
        """Each probe's best score against ``mates[probes.mate]``, and whether there was anything to compare."""

    def tiles(self, probes: Probes, loaded: np.ndarray, testers: Testers) -> Iterator[Tile]:
        """Every pair once. Each probe meets the testers in order."""
