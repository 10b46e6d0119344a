"""The number of chance pairs, on lists whose law is known."""

import numpy as np
import pytest

from riskscale.neighbours import levels
from riskscale.neighbours.chance import by_chance, least_likely, least_set_aside, within_found
from riskscale.neighbours.pairs import Sampled

SPACING = 0.1


def chance_heights(count, spacing=SPACING, seed=0):
    """Neighbours that are scattered at random, so that on average a record has exp(-h / spacing) above the height h."""
    return -spacing * np.log(np.random.default_rng(seed).exponential(size=(count, 16)).cumsum(axis=1))


def sample_of(height, in_clique=False, is_crowded=False):
    in_clique = np.broadcast_to(in_clique, height.shape)
    is_crowded = np.broadcast_to(is_crowded, len(height))
    return Sampled(np.arange(len(height)), None, None, 1 - np.exp(-height), is_crowded, in_clique)


def at(counts, height):
    return counts[levels.of_heights(np.array(height))]


def test_levels_keep_the_order_of_strengths_and_only_copies_reach_the_top():
    strengths = np.array([levels.WEAKEST, -1, 0, 0.002, 0.5, 1 - 1e-8, levels.STRONGEST, 1])
    level = levels.of_strengths(strengths)
    assert level[0] == 0 and (np.diff(level) > 0).all()
    assert level[-2:].tolist() == [levels.COPIES - 1, levels.COPIES]
    assert level[4] - level[2] == pytest.approx(1000 * np.log(2), abs=1)
    assert level[-2] - level[-3] == pytest.approx(1000 * np.log(10), abs=1)
    assert level[2] == pytest.approx(1000 * np.log(10), abs=1)
    assert levels.of_heights(np.array([99.0])).tolist() == [levels.COPIES - 1]
    assert levels.heights(np.array([0, 0.75])) == pytest.approx([0, np.log(4)])


def test_a_level_is_reached_by_those_above_it():
    reaching = levels.reaching(np.array([0, 2, 2, 3]))
    assert reaching[:5].tolist() == [4, 3, 3, 1, 0] and len(reaching) == levels.COPIES + 1


def test_chance_pairs_follow_the_true_law():
    chance = by_chance(sample_of(chance_heights(30_000)), 30_000)
    spacings = np.array([-1, 0, 1, 3, 5, 7])
    ratio = at(chance, SPACING * spacings) / (30_000 * np.exp(-spacings) / 2)
    assert (ratio > 0.97).all() and (ratio < [1.03, 1.06, 1.15, 1.6, 2.3, 3.3]).all()  # The tail errs on the high side.
    assert chance[0] == pytest.approx(30_000 * 16 / 2, rel=0.003) and chance[levels.COPIES] == 0


def test_a_region_of_low_dimension_keeps_its_heavier_tail():
    height = np.vstack([chance_heights(9000), chance_heights(1000, 2 * SPACING, seed=1)])
    true = (9000 * np.exp(-8) + 1000 * np.exp(-4)) / 2
    assert true < at(by_chance(sample_of(height), 10_000), 8 * SPACING) < 2.3 * true


@pytest.mark.parametrize("others", [1, 2])
def test_duplicates_are_not_taken_for_chance(others):
    height = chance_heights(10_000)
    clean = by_chance(sample_of(height), 10_000)
    height[:5000] = np.hstack([np.full((5000, others), 12 * SPACING), height[:5000, :-others]])
    chance = by_chance(sample_of(height), 10_000)
    assert at(chance, 4 * SPACING) == pytest.approx(at(clean, 4 * SPACING), rel=0.5)
    assert at(chance, 11 * SPACING) < 5  # Of 2,500 or more.


def test_the_pairs_of_a_clique_are_not_chance_and_its_other_pairs_are():
    height = chance_heights(1000)
    in_clique = np.zeros(height.shape, bool)
    in_clique[:500, :5] = True
    height[in_clique] = 12 * SPACING
    chance = by_chance(sample_of(height, in_clique), 1000)
    assert at(chance, 11 * SPACING) < 0.1
    assert chance[0] == pytest.approx((~in_clique).sum() / 2, rel=0.01)


def test_a_sample_speaks_for_all_the_records():
    sample = sample_of(chance_heights(2000))
    assert at(by_chance(sample, 50_000), 0) == pytest.approx(50_000 / 2, rel=0.1)


@pytest.mark.parametrize(("pairs", "is_judged"), [(7, False), (8, True)])
def test_a_list_that_is_too_short_to_judge_counts_as_it_is(pairs, is_judged):
    height = chance_heights(200)
    height[:, pairs:] = np.nan
    height[:50, 0] = 30 * SPACING
    assert at(by_chance(sample_of(height), 200), 29 * SPACING) == (0 if is_judged else 25)


@pytest.mark.parametrize(("ordinary", "is_known"), [(99, False), (100, True)])
def test_too_few_records_give_no_estimate(ordinary, is_known):
    chance = by_chance(sample_of(chance_heights(120), is_crowded=np.arange(120) >= ordinary), 120)
    assert np.isfinite(chance).tolist() == [is_known] * (levels.COPIES + 1)


def counts(*level_and_count):
    """How many reach each level, if there are this many at each of these."""
    total = np.zeros(levels.COPIES + 1)
    for level, count in level_and_count:
        total[: level + 1] += count
    return total


def test_chance_gives_no_more_than_the_pairs_that_are_not_already_duplicates():
    found = counts((10, 100), (20, 5), (30, 20), (40, 1))
    estimate = counts((10, 30), (20, 40), (30, 1), (40, 2))
    assert within_found(found, estimate)[[40, 30, 20, 10]].tolist() == [1, 3, 26 - 18, 73]
    assert np.isnan(within_found(found, np.full(len(found), np.nan))).all()


@pytest.mark.parametrize(("chance_at_20", "least"), [(2, 20), (2.01, 30)])
def test_likely_pairs_go_down_to_where_chance_explains_a_quarter(chance_at_20, least):
    found = counts((10, 50), (20, 4), (30, 3), (40, 1))
    chance = counts((10, 50), (20, chance_at_20 - 0.5), (40, 0.5))  # The strongest pair alone would not be likely.
    assert least_likely(found, chance) == least


def test_copies_are_likely_whatever_chance_gives():
    found = counts((10, 5), (levels.COPIES, 2))
    for chance in (counts((levels.COPIES, 100)), np.full(len(found), np.nan)):
        assert least_likely(found, chance) == least_set_aside(found, chance) == levels.COPIES
    assert least_likely(counts((levels.COPIES - 1, 1)), counts()) == levels.COPIES - 1
    assert least_likely(counts((0, 1)), counts()) == 0


@pytest.mark.parametrize(("chance_at_20", "is_set_aside"), [(4.9, True), (5.1, False)])
def test_likely_pairs_are_set_aside_while_most_are_true(chance_at_20, is_set_aside):
    found = counts((20, 10), (30, 100))
    chance = counts((20, chance_at_20))
    assert least_likely(found, chance) == 20
    assert found[least_set_aside(found, chance)] == (110 if is_set_aside else 100)


def test_a_pair_that_is_not_likely_is_never_set_aside():
    found = counts((20, 100), (30, 10))
    assert least_set_aside(found, counts((20, 40))) == 30
