"""Which of the strongest pairs belong together, so that a reviewer can judge them as one."""

from collections import defaultdict

import numpy as np

from riskscale.neighbours.cliques import NONE
from riskscale.neighbours.pairs import Candidates


def group_numbers(pairs: Candidates) -> np.ndarray:
    """Number the groups of records that may be one person, from 1 for the strongest pair's.

    A clique starts as a group. Two groups join only if most of the pairs between them are listed. So if a bad template
    X is paired with both A and B, who are not paired with each other, A and B stay apart. A pair that joins no groups
    has a number of its own.
    """
    links = list(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True))
    listed = defaultdict(set)
    cliques: dict[int, set[int]] = defaultdict(set)
    for (a, b), clique in zip(links, pairs.clique.tolist(), strict=True):
        listed[a].add(b)
        listed[b].add(a)
        if clique != NONE:
            cliques[clique].update((a, b))

    group = {row: frozenset([row]) for row in listed}
    for members in cliques.values():
        group.update(dict.fromkeys(members, frozenset(members)))
    for a, b in links:
        ours, theirs = group[a], group[b]
        if b not in ours and 2 * sum(len(listed[row] & theirs) for row in ours) > len(ours) * len(theirs):
            joined = ours | theirs
            group.update(dict.fromkeys(joined, joined))

    numbers: dict[frozenset[int] | tuple[int, int], int] = {}
    keys = [group[a] if b in group[a] else (a, b) for a, b in links]
    return np.array([numbers.setdefault(key, len(numbers) + 1) for key in keys], int)
