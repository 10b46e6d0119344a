"""The points of the risk distribution, and the least squares that fit laws to them."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

from riskscale.errors import CannotFitError
from riskscale.models import beta, weibull
from riskscale.models.least_squares import least_squares
from riskscale.models.risk import regress, risk_points
from tests.models.samples import counted


def test_a_tie_counts_half_and_a_probe_without_weight_makes_no_point():
    searches = counted(np.array([0, 0, 2, 5, 9]), 9, tied=np.array([0, 1, 2, 0, 0]))
    risk, share = risk_points(searches.weighted(np.array([4, 0.5, 2, 0, 1.5])))
    assert risk == pytest.approx([0.05, 0.1, 0.35, 0.95])
    assert share == pytest.approx(np.array([4, 4.5, 6.5, 8]) / 8)


@pytest.mark.parametrize(("tied", "counts"), [(0, [0, 2, 14]), (2, [1, 2, 14]), (3, [1, 2.5, 14])])
def test_counts_among_other_numbers_of_testers_are_scaled_to_the_usual_number(tied, counts):
    """The mean is 14 testers. 1 of 5 is 2.4 of 14 by the points' own rule, and 1.5 of 18 is 1.2."""
    searches = counted(np.array([0, 1, 39]), np.array([18, 5, 39]), tied=np.array([tied, 0, 0]))
    risk, _ = risk_points(searches.weighted(np.array([19.0, 17, 3])))
    assert risk == pytest.approx((np.array(counts) + 0.5) / 15)


def test_points_need_every_rank_and_a_fit_needs_three_points():
    with pytest.raises(CannotFitError, match="beyond the candidate lists"):
        risk_points(counted(np.array([0, 3]), 9, censored=np.array([False, True])))
    for above in ([0, 0], [0, 1]):
        with pytest.raises(CannotFitError, match="fewer than three"):
            weibull.Weibull.fit(counted(np.array(above), 9))
    assert weibull.Weibull.fit(counted(np.array([0, 1, 2]), 9)).r2 > 0.9


@pytest.mark.parametrize("start", [[0, 0], [0.7, 0.1], [1, -1]])
def test_a_linear_problem_is_solved_in_a_few_steps(start):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(20, 2)) @ [[3, 2], [0, 7]]
    values = design @ [0.6, -0.4] + rng.normal(size=20)
    found = least_squares(lambda point: design @ point - values, start, most_steps=4)
    assert found == pytest.approx(np.linalg.lstsq(design, values)[0], abs=1e-7)


def test_a_curved_valley_is_followed_to_its_end():
    def rosenbrock(point):
        return np.array([10 * (point[1] - point[0] ** 2), 1 - point[0]])

    assert least_squares(rosenbrock, [-1.2, 1], most_steps=40) == pytest.approx([1, 1], abs=1e-5)
    assert least_squares(rosenbrock, [1, 1], most_steps=1).tolist() == [1, 1]
    with pytest.raises(CannotFitError, match="did not converge"):
        least_squares(rosenbrock, [-1.2, 1], most_steps=5)


def test_a_parameter_without_effect_stays_and_a_vast_one_is_found():
    assert least_squares(lambda point: point[:1] - 2, [0, 5]) == pytest.approx([2, 5])
    assert least_squares(lambda _: np.ones(3), [0, 5]).tolist() == [0, 5]
    assert least_squares(lambda point: point / 1e12 - [1, 2], [0.9e12, 2.1e12]) == pytest.approx([1e12, 2e12])


def test_no_step_is_longer_than_one_plus_a_quarter_of_the_parameter():
    """A longer one could land on a plateau."""
    tried = []

    def residuals(point):
        tried.append(point[0])
        return point - [100, 0]

    assert least_squares(residuals, [0, 0]) == pytest.approx([100, 0], abs=1e-4)
    shares_of_the_limit = np.diff(tried) / (1 + np.array(tried[:-1]) / 4)
    assert 0.8 < shares_of_the_limit.max() <= 1


def test_a_fit_ends_when_a_step_gains_less_than_the_tolerance():
    """Each step halves the first parameter, so it gains 15/16 of that part of the cost."""

    def residuals(point):
        return np.array([point[0] ** 2, point[1], 3])

    for tolerance in (1e-3, 1e-6):
        last = least_squares(residuals, [1, 0], tolerance)[0]
        assert 15 * last**4 <= tolerance * 9.1 < 15 * (2 * last) ** 4


def line(risk, slope, intercept):
    return slope * risk + intercept


def test_many_points_are_thinned_evenly():
    searches = counted(np.arange(10_000), 9999).weighted(np.arange(1.0, 10_001))
    risk, share = risk_points(searches)
    best = stats.linregress(risk, share)
    found = regress(searches, line, lambda *_: [0, 0], ((-9, -9), (9, 9)))
    assert found == pytest.approx((best.slope, best.intercept, best.rvalue**2), abs=2e-5)


def test_a_fit_keeps_within_its_bounds():
    searches = counted(np.arange(10), 9)
    slope, intercept, r2 = regress(searches, line, lambda *_: [0, 7], ((-9, -9), (0.9, 9)))
    assert (slope, intercept, r2) == pytest.approx((0.9, 0.55 - 0.9 * 0.5, 1 - 0.1**2), abs=1e-4)


def test_a_poor_fit_is_tried_again_from_elsewhere_and_the_better_one_is_kept():
    def with_a_plateau(risk, first, second):
        return line(risk, -first, second) if first < 0 < second else np.full(len(risk), 0.55)

    searches = counted(np.arange(10), 9)
    bounds = ((-9, -9), (9, 9))
    assert regress(searches, with_a_plateau, lambda *_: [5, 5], bounds) == pytest.approx((-1, 0.05, 1), abs=1e-4)


def test_fits_start_from_the_classical_estimates():
    risk = np.geomspace(1e-5, 0.9, 30)
    log_shape, intercept = weibull._start(risk, np.r_[stats.weibull_min.cdf(risk[:-1], 0.3, scale=0.01), 1])
    assert (log_shape, intercept) == pytest.approx((math.log(0.3), -0.3 * math.log(0.01)))

    law = stats.beta(*np.exp(beta._start(risk, np.arange(1, 31) / 30)))
    assert (law.mean(), law.var()) == pytest.approx((risk.mean(), risk.var()))


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:scipy")
@pytest.mark.parametrize(("model", "law"), [(weibull.Weibull, stats.weibull_min), (beta.Beta, stats.beta)])
@pytest.mark.parametrize("above", [[0] * 500 + [1, 40, 900], [400, 410, 420, 425, 450], [0, 0, 990, 995, 999]])
def test_awkward_points_are_fitted_as_well_as_a_global_search_fits_them(model, law, above):
    searches = counted(np.array(above), 999)
    risk, share = risk_points(searches)

    def unexplained(logs):
        first, second = np.exp(logs)[:, :, None]
        fitted = law.cdf(risk, first, second) if model is beta.Beta else law.cdf(risk, first, scale=second)
        return np.mean((fitted - share) ** 2, axis=1) / share.var()

    search = {"vectorized": True, "updating": "deferred", "polish": False, "rng": 0}
    best = optimize.differential_evolution(unexplained, [(-8, 7), (-20, 7)], **search)
    fit = model.fit(searches)
    assert fit.r2 == pytest.approx(1 - np.mean((fit.cdf(risk) - share) ** 2) / share.var())
    assert fit.r2 >= 1 - best.fun - 1e-4
