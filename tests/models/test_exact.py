import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from riskscale.models.binomial import within_rank
from riskscale.models.exact import hits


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
