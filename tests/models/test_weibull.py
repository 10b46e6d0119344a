import numpy as np
import pytest

from riskscale.models.weibull import Weibull

# Ho and Watters (2007), Table 3: rank-1 estimates at gallery sizes 200, 599 and 998.
TABLE_3 = [
    *[(0.89, 0.81, 0.77), (0.87, 0.80, 0.76), (0.87, 0.78, 0.73)],
    *[(0.92, 0.87, 0.84), (0.93, 0.89, 0.87), (0.91, 0.85, 0.82)],
    *[(0.76, 0.68, 0.64), (0.81, 0.74, 0.71), (0.78, 0.70, 0.66)],
    *[(0.91, 0.85, 0.82), (0.91, 0.86, 0.84), (0.91, 0.82, 0.78)],
    *[(0.90, 0.84, 0.81), (0.91, 0.86, 0.84), (0.91, 0.82, 0.78)],
]


def through(small, large):
    at_small, at_large = np.log(-np.log1p(-np.array([small, large])))
    shape = (at_small - at_large) / np.log(998 / 200)
    return Weibull(shape, np.log(1 / 200) - at_small / shape)


@pytest.mark.parametrize(("small", "middle", "large"), TABLE_3)
def test_equation_8_reproduces_table_3(small, middle, large):
    model = through(small, large)
    assert (model.rate(200, 1), model.rate(998, 1)) == pytest.approx((small, large))
    least, most = (through(small + error, large + error).rate(599, 1) for error in (-0.005, 0.005))
    assert least <= middle + 0.005
    assert most >= middle - 0.005


def test_rank_enters_as_a_share_of_the_gallery():
    model = Weibull(0.15, np.log(1e-6))
    assert model.rate(10_000, 10) == pytest.approx(1 - np.exp(-((1e-3 / 1e-6) ** 0.15)))
