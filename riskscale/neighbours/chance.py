"""How many pairs of each strength chance alone gives, and so which pairs are likely duplicates.

The pairs themselves cannot say, since many of them may be duplicates. But duplicates take only the first place or two
among a record's pairs, unless they make a clique. With the heights of those pairs in falling order, the *spacings*
``k (h[k] - h[k + 1])`` all have about the same exponential law by chance, and so has the rise of each earlier pair over
the ``k``-th. So the spacings from a record's third pair on say how far above that pair chance puts its first two.
"""

from itertools import pairwise

import numpy as np

from riskscale.neighbours import levels
from riskscale.neighbours.pairs import Sampled

_MOST_CHANCE = 0.25  # The likely duplicates are the strongest pairs, of which chance would explain at most this share.
_SUSPECT = 2  # How many of a record's first pairs may be duplicates.
_SPACINGS = 5  # Fewer are noisy, and those further down say less about the first pairs.
_LEAST_RECORDS = 100
_ORDINARY = 0.9  # A rise that is wider than this share of the spacings may be a duplicate's.
_TAIL_SHARES = np.geomspace(1, 1e-6, 60)  # Where the law of a rise is cut into parts.


def by_chance(sample: Sampled, records: int) -> np.ndarray:
    """For each level, how many pairs that are not duplicates reach it. It is NaN if the gallery is too small to say.

    ``records`` is the number from which the sample was drawn.
    """
    if np.count_nonzero(~sample.is_crowded) < _LEAST_RECORDS:
        return np.full(levels.COPIES + 1, np.nan)
    height = -np.sort(-levels.heights(np.where(sample.in_clique, np.nan, sample.strength)))
    has_spacings = ~np.isnan(height[:, _SUSPECT + _SPACINGS])
    # Later pairs are taken for chance as they are, and so are the first of a record that has too few to judge them by.
    as_they_are = ~np.isnan(height)
    as_they_are[has_spacings, :_SUSPECT] = False
    listings = levels.reaching(levels.of_heights(height[as_they_are]))
    if has_spacings.any():
        listings = listings + _first_pairs(height[has_spacings])
    return listings / 2 * records / len(sample.rows)  # A strong pair is in the lists of both of its records.


def _first_pairs(height: np.ndarray) -> np.ndarray:
    """For each level, how many of these records' first pairs would reach it by chance.

    A duplicate has taken the place of a chance pair, which is counted further down. So only the pairs with an ordinary
    rise count here, and they stand in for the few that have a wide one by chance.
    """
    later = height[:, _SUSPECT : _SUSPECT + _SPACINGS + 1]
    spacings = (_SUSPECT + 1 + np.arange(_SPACINGS)) * -np.diff(later)
    widest = np.quantile(spacings, _ORDINARY)
    rises = height[:, :_SUSPECT] - later[:, :1]
    record = (rises <= widest).nonzero()[0]
    base = later[record, 0]
    total = spacings[record].sum(axis=1)

    # One of n exponential spacings is over the share x of their total with a chance of (1 - x) ** (n - 1), whatever
    # their mean. So each record has a law of its own, as it must where some regions are denser than others.
    reaching = np.zeros(levels.COPIES + 1)
    for upper, lower in pairwise(_TAIL_SHARES):
        share = 1 - ((upper + lower) / 2) ** (1 / (_SPACINGS - 1))
        reaching += (upper - lower) * levels.reaching(levels.of_heights(base + share * total))
    return reaching / np.mean(spacings <= widest)


def within_found(found: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Lower an estimate of chance pairs to what the pairs that were found leave room for.

    The estimate errs on the high side, most of all in many dimensions. But the duplicates that reach a level reach
    every lower one too, so chance can have given only the rest.
    """
    excess = np.maximum(found - chance, 0)
    duplicates = np.maximum.accumulate(excess[::-1])[::-1]
    return found - duplicates


def least_likely(found: np.ndarray, chance: np.ndarray) -> int:
    """The level of the weakest likely duplicate, given how many pairs reach each level. Copies are always likely."""
    has_pairs = np.diff(found, append=0) < 0
    return int(np.flatnonzero(has_pairs & (chance <= _MOST_CHANCE * found)).min(initial=levels.COPIES))


def least_set_aside(found: np.ndarray, chance: np.ndarray) -> int:
    """The level down to which a likely pair is more probably a duplicate than not.

    The last of the likely pairs are mostly chance. They are the false alarms that a threshold is set by, so to set them
    aside too would make it too lenient.
    """
    likely = least_likely(found, chance)
    true_less_false = np.nan_to_num(found - 2 * chance)[likely:]
    return likely + int(true_less_false.argmax())
