import numpy as np
import pytest

from riskscale.neighbours.groups import group_numbers
from riskscale.neighbours.pairs import Candidates


def groups(links, cliques=None):
    first, second = np.array(links).T
    clique = np.array(cliques or [-1] * len(links))
    return group_numbers(Candidates(first, second, None, None, None, clique)).tolist()


def test_one_bad_template_does_not_chain_strangers():
    assert groups([(0, 9), (1, 9), (2, 9), (3, 4), (3, 5), (4, 5)]) == [1, 2, 3, 4, 4, 4]


@pytest.mark.parametrize(
    ("between", "numbers"),
    [
        ([(0, 2), (1, 3)], [1, 2, 3, 4]),
        ([(0, 2), (1, 3), (0, 3)], [1, 1, 1, 1, 1]),
    ],
)
def test_two_groups_join_if_over_half_of_the_pairs_between_them_are_listed(between, numbers):
    assert groups([(0, 1), (2, 3), *between]) == numbers


@pytest.mark.parametrize(("listed", "joins"), [(2, False), (3, True)])
def test_a_record_joins_a_group_of_five_by_three_pairs(listed, joins):
    chain = [(0, 1), (1, 2), (2, 3), (3, 4)]
    numbers = groups(chain + [(row, 9) for row in range(listed)], [7] * 4 + [-1] * listed)
    assert numbers == [1] * 4 + ([1, 1, 1] if joins else [2, 3])


def test_a_clique_is_one_group_though_few_of_its_pairs_are_listed():
    assert groups([(0, 1), (2, 3), (4, 5), (6, 7), (8, 9)], [0, 1, 0, 1, -1]) == [1, 2, 1, 2, 3]
