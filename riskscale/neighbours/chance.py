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
_LEAST_RECORDS = 100  # Fewer give no estimate.
_ORDINARY = 0.9  # A rise that is wider than this share of the spacings may be a duplicate's.
_TAIL_SHARES = np.geomspace(1, 1e-6, 60)  # Where the law of a rise is cut into parts.


def by_chance(sample: Sampled, records: int) -> np.ndarray:
    """For each level, how many pairs that are not duplicates reach it. It is NaN if the gallery is too small to say.

    ``records`` is the number from which the sample was drawn.
    """
    if np.count_nonzero(~sample.is_crowded) < _LEAST_RECORDS:
        return np.full(levels.COPIES + 1, np.nan)
    height = levels.heights(np.where(sample.in_clique, np.nan, sample.strength))
    height = -np.sort(-height)  # Each record's highest first, and NaN last.
    has_spacings = ~np.isnan(height[:, _SUSPECT + _SPACINGS])

    # Later pairs are taken for chance as they are, and so are the first of a record that has too few to judge them by.
    is_taken_for_chance = ~np.isnan(height)
    is_taken_for_chance[has_spacings, :_SUSPECT] = False
    listings_reaching = levels.reaching(levels.of_heights(height[is_taken_for_chance]))
    if has_spacings.any():
        listings_reaching = listings_reaching + _first_pairs_by_chance(height[has_spacings])
    pairs_reaching = listings_reaching / 2  # A strong pair is in the lists of both of its records.
    return pairs_reaching * records / len(sample.rows)


def _first_pairs_by_chance(height: np.ndarray) -> np.ndarray:
    """For each level, how many of these records' first pairs would reach it by chance.

    A duplicate has taken the place of a chance pair, which is counted further down. So only the pairs with an ordinary
    rise count here, and they stand in for the few that have a wide one by chance.
    """
    suspect_heights = height[:, :_SUSPECT]
    later_heights = height[:, _SUSPECT : _SUSPECT + _SPACINGS + 1]
    later_places = _SUSPECT + 1 + np.arange(_SPACINGS)
    spacings = later_places * -np.diff(later_heights)

    widest_ordinary = np.quantile(spacings, _ORDINARY)
    rises = suspect_heights - later_heights[:, :1]
    record_of_pair, _ = np.nonzero(rises <= widest_ordinary)
    reaching = _reaching_after_rise(later_heights[record_of_pair, 0], spacings[record_of_pair].sum(axis=1))
    ordinary_share = np.mean(spacings <= widest_ordinary)
    return reaching / ordinary_share


def _reaching_after_rise(base_height: np.ndarray, total_spacing: np.ndarray) -> np.ndarray:
    """For each level, how many pairs are expected to reach it, if each rises above its base by one more spacing.

    One of ``n`` exponential spacings is over the share ``x`` of their total with the chance ``(1 − x)^(n − 1)``,
    whatever their mean. So each record has a law of its own, as it must where some regions are denser than others.
    """
    reaching = np.zeros(levels.COPIES + 1)
    for upper_tail_share, lower_tail_share in pairwise(_TAIL_SHARES):
        chance_of_rise = upper_tail_share - lower_tail_share
        chance_of_wider_rise = (upper_tail_share + lower_tail_share) / 2
        share_of_total = 1 - chance_of_wider_rise ** (1 / (_SPACINGS - 1))
        risen_height = base_height + share_of_total * total_spacing
        reaching += chance_of_rise * levels.reaching(levels.of_heights(risen_height))
    return reaching


def within_found(found: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Lower an estimate of chance pairs to what the pairs that were found leave room for.

    The estimate errs on the high side, most of all in many dimensions. But the duplicates that reach a level reach
    every lower one too, so chance can have given only the rest.
    """
    excess_over_chance = np.maximum(found - chance, 0)
    duplicates_reaching = np.maximum.accumulate(excess_over_chance[::-1])[::-1]
    return found - duplicates_reaching


def least_likely(found: np.ndarray, chance: np.ndarray) -> int:
    """The level of the weakest likely duplicate, given how many pairs reach each level. Copies are always likely."""
    pairs_at_level = -np.diff(found, append=0)
    are_mostly_duplicates = chance <= _MOST_CHANCE * found
    likely_levels = np.flatnonzero((pairs_at_level > 0) & are_mostly_duplicates)
    return int(likely_levels.min(initial=levels.COPIES))


def least_set_aside(found: np.ndarray, chance: np.ndarray) -> int:
    """The level down to which a likely pair is more probably a duplicate than not.

    The last of the likely pairs are mostly chance. They are the false alarms that a threshold is set by, so to set them
    aside too would make it too lenient.
    """
    lowest_likely_level = least_likely(found, chance)
    # Of the pairs that reach a level, `found - chance` are duplicates, and `chance` are not.
    duplicates_less_chance = np.nan_to_num(found - 2 * chance)
    return lowest_likely_level + int(duplicates_less_chance[lowest_likely_level:].argmax())
