import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from riskscale.models.binomial import within_rank
from riskscale.models.histogram import Histogram
from riskscale.models.hypergeometric import hits


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.sampled_from([3, 30, 3000]), st.integers(1, 12))
def test_hits_are_hypergeometric(seed, least, rank):
    rng = np.random.default_rng(seed)
    testers = least + rng.integers(0, 3, 8)
    above = (testers * rng.random(8) ** 4).astype(int)
    tied = np.minimum(rng.integers(0, 4, 8), testers - above)
    size = int(rng.integers(2, least + 2))
    expected = [
        stats.hypergeom.cdf(rank - 1, z, np.arange(a, a + t + 1), size - 1).mean()
        for a, t, z in zip(above, tied, testers, strict=True)
    ]
    assert hits(above, tied, testers, size, rank) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("rank", [1, 2, 10])
def test_known_risks_are_binomial(rank):
    risks = np.array([0, 1e-9, 1e-4, 0.3, 1])
    assert within_rank(risks, 9999, rank) == pytest.approx(stats.binom.cdf(rank - 1, 9999, risks), abs=1e-12)


@pytest.mark.parametrize(("size", "rank"), [(2, 1), (40, 1), (40, 3), (900, 12)])
def test_a_small_gallery_drawn_from_a_vast_one(size, rank):
    testers = 10**8
    above = np.array([0, 1, 50, 10**5, 3 * 10**6, 10**8 - 9])
    tied = np.array([7, 0, 1000, 0, 3, 9])
    expected = [
        stats.binom.cdf(rank - 1, size - 1, np.arange(a, a + t + 1) / testers).mean()
        for a, t in zip(above, tied, strict=True)
    ]
    assert hits(above, tied, np.full(6, testers), size, rank) == pytest.approx(expected, abs=2e-6)


def test_ties_count_half_in_the_pooled_tail():
    histogram = Histogram(np.array([1.0, 2.0]), np.array([10, 40, 20, 30, 0.0]))
    assert histogram.share_above(np.array([1, 1.5, 2, 3])) == pytest.approx([0.7, 0.4, 0.15, 0])
