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
    pair_rows = list(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True))
    group_of_row = _groups(pair_rows, pairs.clique.tolist())

    number_of_group: dict[frozenset[int] | tuple[int, int], int] = {}
    numbers = []
    for first, second in pair_rows:
        is_within_group = second in group_of_row[first]
        group = group_of_row[first] if is_within_group else (first, second)
        if group not in number_of_group:
            number_of_group[group] = len(number_of_group) + 1
        numbers.append(number_of_group[group])
    return np.array(numbers, int)


def _groups(pair_rows: list[tuple[int, int]], clique_of_pair: list[int]) -> dict[int, frozenset[int]]:
    """The group of each record that is in a pair. The strongest pairs come first."""
    partners: dict[int, set[int]] = defaultdict(set)
    clique_members: dict[int, set[int]] = defaultdict(set)
    for (first, second), clique in zip(pair_rows, clique_of_pair, strict=True):
        partners[first].add(second)
        partners[second].add(first)
        if clique != NONE:
            clique_members[clique].update((first, second))

    group_of_row = {row: frozenset([row]) for row in partners}
    for members in clique_members.values():
        group_of_row.update(dict.fromkeys(members, frozenset(members)))
    for first, second in pair_rows:
        first_group = group_of_row[first]
        second_group = group_of_row[second]
        if second not in first_group and _are_mostly_paired(first_group, second_group, partners):
            joined_group = first_group | second_group
            group_of_row.update(dict.fromkeys(joined_group, joined_group))
    return group_of_row


def _are_mostly_paired(group: frozenset[int], other_group: frozenset[int], partners: dict[int, set[int]]) -> bool:
    listed_pairs = sum(len(partners[row] & other_group) for row in group)
    possible_pairs = len(group) * len(other_group)
    return 2 * listed_pairs > possible_pairs
