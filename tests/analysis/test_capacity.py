"""The largest gallery that keeps a rate."""

from dataclasses import astuple
from types import SimpleNamespace

import pytest

from riskscale.analysis.capacity import _capacity, capacities, open_set_capacities
from riskscale.analysis.intervals import Estimate
from tests.analysis.by_hand import analysis_of, normal_scores, with_counts


def failing_beyond(size, safe_size):
    """An estimator whose rate, and the low end of its interval, drop from just 0.9 after these sizes."""

    def estimate(_, at, rank):
        return Estimate(0.9 if at <= size else 0.899, 0.9 - 1e-15 if at <= safe_size else 0.899, 1)

    searches = SimpleNamespace(size=12_345, censored=None)
    return SimpleNamespace(
        trials=SimpleNamespace(searches=searches), estimate=estimate, rate=lambda *case: estimate(*case).rate
    )


@pytest.mark.parametrize(
    ("true_size", "given"),
    [
        *[(1, None), (2, 2), (3, 3), (99, 99), (100, 100), (999, 999), (1009, 1000), (1010, 1010), (12_344, 12_300)],
        *[(12_399, 12_345), (7_654_321, 7_650_000), (10**12 - 1, 999 * 10**9), (10**15, 10**12)],
    ],
)
def test_a_capacity_is_rounded_down_to_three_digits_or_the_measured_size(true_size, given):
    assert astuple(_capacity(failing_beyond(true_size, 1), 0.9, 3))[:4] == (0.9, 3, given, None)
    assert astuple(_capacity(failing_beyond(10**15, true_size), 0.9, 3))[:4] == (0.9, 3, 10**12, given)


def test_without_a_forecast_only_a_capacity_below_the_measured_size_is_known():
    """Half of the mates are behind one of two testers, so the rates at sizes 2 and 3 are 0.75 and 0.5."""
    analysis = analysis_of(*with_counts([0, 1] * 100, 2), {"target_rates": [0.8, 0.75, 0.6, 0.5, 0.4]})
    assert [astuple(found)[:4] for found in capacities(analysis)] == [
        (0.8, 1, None, None),
        (0.75, 1, 2, None),
        (0.6, 1, 2, 2),
    ]


def test_candidate_lists_give_a_capacity_only_if_the_least_size_that_they_fix_is_safe():
    mated, others = normal_scores(150, 60, 3)
    lists = analysis_of(mated, others, listed=8).estimator
    fixed = next(size for size in range(2, 62) if lists.rate("recommended", size, 1) is not None)
    safe = lists.estimate("recommended", fixed, 1).low
    assert 2 < fixed < 61
    assert _capacity(lists, safe, 1).safe_size == fixed
    assert _capacity(lists, safe + 1e-6, 1) is None
    assert _capacity(lists, 0.1, 9) is None
    found = _capacity(lists, 0.5, 2)
    assert lists.rate("recommended", found.size, 2) >= 0.5 > lists.rate("recommended", found.size * 1.011, 2)


@pytest.mark.parametrize("listed", [None, 8])
def test_an_open_set_capacity_is_where_fnir_passes_the_target(listed):
    asked = {"target_fpirs": [0.2], "target_fnirs": [0.6, 1e-6]}
    analysis = analysis_of(*normal_scores(150, 60, 3.3), asked, listed=listed)
    found, impossible = open_set_capacities(analysis)
    assert astuple(impossible)[:4] == (0.2, 1e-6, None, None)
    assert (found.target_fpir, found.target_fnir) == (0.2, 0.6)
    for size, figure in ((found.size, "fnir"), (found.safe_size, "fnir_high")):
        next_size = size + 10 ** max(0, len(str(size)) - 3)
        at, past = (getattr(analysis.open_set.operating_point(0.2, n, 1).rates, figure) for n in (size, next_size))
        assert at <= 0.6 < past


@pytest.mark.parametrize("listed", [None, 1])
def test_an_open_set_capacity_counts_only_sizes_whose_fnir_is_known(listed):
    """The only false matches score 0, and one mate in ten is below them. Three subjects give no forecast."""
    mated, others = with_counts([0] * 90 + [2] * 10, 2)
    asked = {"target_fpirs": [0.1], "target_fnirs": [0.1, 0.099]}
    met, missed = open_set_capacities(analysis_of(mated, others, asked, listed=listed))
    assert (met.size, met.safe_size, missed.size) == (3, None, None)
