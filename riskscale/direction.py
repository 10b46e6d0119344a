"""The one place where the direction of scores is turned.

Users' scores are similarities or distances. Inside riskscale a higher score is always the better match, so distances
are negated on the way in, and negated again on the way out.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import numpy as np

Scores = TypeVar("Scores", float, "np.ndarray")


@dataclass(frozen=True)
class Direction:
    """Similarities pass through as they are, uncopied. An array must have a signed type."""

    higher_is_better: bool

    def from_user(self, scores: Scores) -> Scores:
        """Scores or thresholds in the user's units, turned so that higher is better."""
        return scores if self.higher_is_better else -scores

    def to_user(self, scores: Scores) -> Scores:
        """The inverse of ``from_user``."""
        return self.from_user(scores)
