"""What a reviewer needs of the strongest pairs: how many chance alone would give, and which belong together."""

from collections import defaultdict
from typing import Any

import numpy as np

from riskscale.neighbours.pairs import Candidates, Sampled

_MOST_CHANCE = 0.25  # The likely duplicates are the strongest pairs, of which chance would explain at most this share.


def by_chance(strengths: np.ndarray, sample: Sampled, records: int) -> np.ndarray:
    """How many pairs of at least each strength a gallery with no duplicates would have, or NaN if it is too small.

    Weak pairs are nearly all chance, and their number falls exponentially with strength. That line is fitted between
    the strengths at which there is a pair for every 4 records and for every 40, and extended.
    """
    # A strong pair is in the lists of both of its records.
    weak, weight = np.sort(sample.strength[sample.strength < 1])[::-1], records / max(1, len(sample.rows)) / 2
    first, last = len(sample.rows) // 20, len(sample.rows) // 2
    if first < 5 or last >= len(weak) or weak[last] == weak[first]:
        return np.full(len(strengths), np.nan)
    counts, edges = np.histogram(weak[first:last], 8)
    slope, height = np.polyfit((edges[1:] + edges[:-1]) / 2, np.log(counts + 0.5), 1, w=np.sqrt(counts + 0.5))
    if slope >= 0:
        return np.full(len(strengths), np.nan)
    expected = weight * np.exp(np.minimum(height + slope * strengths, 50)) / (-slope * (edges[1] - edges[0]))
    return np.where(strengths == 1, 0, expected)


def likely(strengths: np.ndarray, chance: np.ndarray) -> int:
    """How many of the strongest pairs are likely duplicates. Copies always are."""
    ranks = np.arange(1, len(strengths) + 1)
    return int(ranks[(chance <= _MOST_CHANCE * ranks) | (strengths == 1)].max(initial=0))


def group_numbers(pairs: Candidates) -> np.ndarray:
    """Number the groups of records that may be one person, from 1 for the strongest pair's.

    Two groups join only if most of the pairs between them are listed. So if a bad template X is paired with both A and
    B, who are not paired with each other, A and B stay apart. A pair that joins no groups has a number of its own.
    """
    links, listed = list(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True)), defaultdict(set)
    for a, b in links:
        listed[a].add(b)
        listed[b].add(a)
    group = {row: frozenset([row]) for row in listed}
    for a, b in links:
        ours, theirs = group[a], group[b]
        if ours != theirs and 2 * sum(len(listed[row] & theirs) for row in ours) > len(ours) * len(theirs):
            group |= dict.fromkeys(joined := ours | theirs, joined)
    numbers: dict[Any, int] = {}
    return np.array(
        [numbers.setdefault(group[a] if b in group[a] else (a, b), len(numbers) + 1) for a, b in links], int
    )
