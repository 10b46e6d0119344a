"""What a model is given, and what it gives back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from riskscale.models.histogram import Histogram


@dataclass(frozen=True)
class Evidence:
    """The mated probes that did not fail. Higher scores are better."""

    mated: np.ndarray
    above: np.ndarray
    tied: np.ndarray
    testers: np.ndarray
    histogram: Histogram

    @cached_property
    def size(self) -> int:
        """The measured gallery size: the largest at which every probe's rate is known."""
        return int(self.testers.min()) + 1

    @property
    def count(self) -> np.ndarray:
        """Testers that beat the mate, ties counting half."""
        return self.above + self.tied / 2


class Forecast(Protocol):
    def rate(self, size: int, rank: int) -> float:
        """The share of probes whose mate is within ``rank`` in a gallery of ``size``, where rank < size."""


class CannotFitError(Exception):
    """The evidence does not support this model. The message says why."""
