from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskscale import compare, find_duplicates, history, plots, read_result
from riskscale.result import FalseCandidates
from riskscale.text.wording import interval, percent

CELLS = (FalseCandidates("$a", "b", 10, 1, 0.1, 1.0),)


@pytest.mark.parametrize("name", plots.__all__)
def test_every_figure_returns_its_axes(audited, tmp_path, name):
    (tmp_path / "$a_$").symlink_to(audited)
    data = {
        "cohorts": lambda: read_result(audited).cohorts[0],
        "false_candidates": lambda: replace(read_result(audited).cohorts[0], false_candidates=CELLS),
        "duplicates": lambda: find_duplicates(np.random.default_rng(0).normal(size=(200, 8)), tmp_path / "d"),
        "comparison": lambda: compare(audited, audited),
        "history": lambda: history(tmp_path),
    }.get(name, lambda: read_result(audited))()
    given, new = Figure().subplots(), getattr(plots, name)(data)
    pyplot.close(new.figure)
    assert isinstance(new, Axes)
    assert getattr(plots, name)(data, given) is given
    assert given.has_data() and given.get_xlabel()


def test_a_figure_of_rates_says_that_a_search_for_duplicates_has_none(tmp_path):
    result = find_duplicates(np.random.default_rng(0).normal(size=(200, 8)), tmp_path)
    for draw in (plots.scaling, plots.cmc):
        [note] = draw(result, Figure().subplots()).texts
        assert "no mates" in note.get_text()


def test_the_measured_curve_ends_where_the_forecast_begins(audited):
    result = read_result(audited)
    lines = {line.get_label(): line.get_xydata() for line in plots.scaling(result, Figure().subplots()).lines}
    assert [*lines["Measured, up to 600"][-1]] == [*lines["Forecast"][0]] == [600, result.measured.cmc[0].rate]
    assert [*lines["Forecast"][-1]] == [10_000, result.predictions[0].rate]
    assert {"Weibull model", "Binomial model"} <= set(lines)


@pytest.mark.parametrize(("rate", "text"), [(0.5, "50.00%"), (1, "100.00%"), (0.999999, "99.9999%"), (1e-6, "0.0001%")])
def test_an_error_is_not_rounded_away(rate, text):
    assert percent(rate) == text


@pytest.mark.parametrize(
    ("estimate", "text"),
    [((0.5123, 0.43, 0.57), "51% (43% to 57%)"), ((0.8271, 0.812, 0.841), "82.7% (81.2% to 84.1%)"),
     ((0.003, 0.0015, 0.006), "0.30% (0.15% to 0.60%)"), ((0.95, 0.81, 0.996), "95% (81% to 99.6%)")],
)  # fmt: skip
def test_a_rate_has_the_digits_that_its_interval_supports(estimate, text):
    assert interval(*estimate) == text
