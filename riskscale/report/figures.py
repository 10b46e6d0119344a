"""The figures of an audit, a comparison and a history. Each draws on ``ax``, or on new axes, and returns them."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from riskscale.models.beta import Beta
from riskscale.models.weibull import Weibull
from riskscale.report.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    as_percent,
    label_step,
    logarithmic,
    nothing,
    prepared,
    tick_label,
    tick_label_from_end,
)
from riskscale.result import (
    Cohorts,
    Comparison,
    Curve,
    Decision,
    Entry,
    Group,
    History,
    OpenSetRates,
    OperatingPoint,
    Prediction,
    Ranked,
    Result,
)
from riskscale.text.cells import is_unchecked
from riskscale.text.wording import figure_of, given_percent, score

_NOT_FROM_LISTS = "Candidate lists do not give this."
_TARGET_COLOURS = (GREEN, BLUE, RED, ORANGE, GREY)  # For the target FPIRs, in turn.
_AUDIT_COLOURS = (BLUE, ORANGE, GREEN, RED, GREY)
_AUDIT_MARKERS = "osD"  # The next one is taken each time the colours run out.
_FORECAST_SHADE = "#f5f5f5"
_ROOM_FOR_LEGEND = 1.25  # The axis is made this many times as tall.
_FEW_POINTS = 12  # A line of fewer points has a marker on each.
_NO_MATES = "A search for duplicates has no mates, and so no identification rate."
_MOST_COLUMNS_WITH_TEXT = 12  # In the grid of false candidates.
_LEAST_DARKEST_RATE = 1e-9  # So that a grid of zeros still has a scale of colours.
_RANKING_GROUP_WIDTH = 0.6  # As a share of the distance from one group to the next.


class _RatesBySize(NamedTuple):
    """NaN stands for what is not known."""

    size: np.ndarray
    rate: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _floats(values: Sequence[float | None]) -> np.ndarray:
    """With NaN for None."""
    return np.array(values, float)


def _rates_by_size(predictions: Sequence[Prediction], model: str = "recommended") -> _RatesBySize:
    points = [point for point in predictions if point.model == model]
    return _RatesBySize(
        size=_floats([point.size for point in points]),
        rate=_floats([point.rate for point in points]),
        low=_floats([point.low for point in points]),
        high=_floats([point.high for point in points]),
    )


def size_axes(ax: Axes | None, y_label: str = "Rank-1 identification rate") -> Axes:
    ax = prepared(ax, "Gallery size", y_label)
    logarithmic(ax, "x")
    as_percent(ax.yaxis)
    ax.margins(x=0)
    return ax


def scaling(result: Result, ax: Axes | None = None) -> Axes:
    """The rank-1 rate against gallery size, measured and forecast, with the paper's two models."""
    ax = size_axes(ax)
    if not result.has_mates:
        return nothing(ax, _NO_MATES)
    audited_size = result.counts.gallery_size
    size, rate, low, high = _rates_by_size(result.curves.scaling)
    measured = size <= audited_size
    forecast = size >= audited_size
    ax.axvspan(audited_size, size[-1], color=_FORECAST_SHADE, zorder=0)
    ax.plot(size[measured], rate[measured], color=BLUE, lw=2.4, label=f"Measured, up to {audited_size:,}", zorder=4)
    ax.plot(size[forecast], rate[forecast], "--", color=BLUE, lw=2.4, label="Forecast", zorder=4)
    ax.plot(audited_size, rate[size == audited_size], "o", color=BLUE, zorder=4)
    ax.fill_between(size, low, high, color=BLUE, alpha=0.16, lw=0, label="95% interval")
    for model, colour in (("weibull", ORANGE), ("binomial", GREEN)):
        by_model = _rates_by_size(result.curves.scaling, model)
        if not np.isnan(by_model.rate).all():
            ax.plot(by_model.size, by_model.rate, color=colour, lw=1.2, label=f"{model.title()} model")
    ax.legend(loc="best", frameon=False)
    return ax


def decision(result: Result, ax: Axes | None = None) -> Axes:
    """Misses against gallery size at the decision's FPIR, with those at its threshold, and the limit of its gate."""
    decided = result.decision
    if not result.has_mates or decided is None:
        return nothing(prepared(ax, "", ""), "The result holds no decision on misses.")
    ax = size_axes(ax, "Enrolled people who are missed")
    misses, label = _misses_for_decision(result, decided)
    audited_size = result.counts.gallery_size
    size, rate, low, high = misses
    measured = size <= audited_size
    forecast = size >= audited_size
    ax.plot(size[measured], rate[measured], "o-", color=BLUE, lw=2.2, ms=4, label=label)
    ax.fill_between(size, low, high, color=BLUE, alpha=0.14, lw=0)
    if size.max() > audited_size:
        ax.plot(size[forecast], rate[forecast], "--", color=BLUE, lw=2.2, label="Forecast")
        ax.axvspan(audited_size, size.max(), color=_FORECAST_SHADE, zorder=0)

    rates = decided.rates
    if rates and rates.fnir is not None:
        kind = "the gate's" if decided.threshold_is_given else "the safe"
        ax.vlines(decided.size, _floats([rates.fnir_low]), _floats([rates.fnir_high]), "black", zorder=5)
        ax.plot(
            decided.size,
            rates.fnir,
            "D",
            color="black",
            zorder=5,
            label=f"At {kind} threshold, {score(rates.threshold)}",
        )
    else:
        ax.axvline(decided.size, color=GREY, lw=1, label=f"A gallery of {decided.size:,}")
    limit = decided.limit_on_fnir
    if limit is not None:
        ax.axhline(limit, color=RED, ls=":", lw=1.8, label=f"The limit, {given_percent(limit)}")
    ax.margins(x=0.04)
    _, top = ax.get_ylim()
    ax.set_ylim(0, min(1.02, _ROOM_FOR_LEGEND * top))
    ax.legend(loc="best", fontsize=9)  # In a frame, or its marker could pass for a point.
    return ax


def _misses_for_decision(result: Result, decided: Decision) -> tuple[_RatesBySize, str]:
    """With their label. Where no threshold gives the target at two sizes, they are the misses at rank 1."""
    exact_points = () if result.returned else result.curves.operating_points
    points = [point for point in (*exact_points, *decided.operating_points) if point.target_fpir == decided.target_fpir]
    by_size = {point.size: point for point in points}
    fnirs = _fnirs_by_target(by_size[size] for size in sorted(by_size)).get(decided.target_fpir)
    if fnirs and (len(fnirs.size) > 1 or decided.rates):
        return fnirs, f"At exactly {given_percent(decided.target_fpir)} false alarms"
    size, rate, low, high = _rates_by_size(decided.predictions if result.returned else result.curves.scaling)
    return _RatesBySize(size, 1 - rate, 1 - high, 1 - low), "Not first, with no threshold"


def fnir(result: Result, ax: Axes | None = None) -> Axes:
    """FNIR against gallery size at each target FPIR: solid where measured, and dashed where forecast."""
    ax = size_axes(ax, "FNIR: enrolled people not found")
    audited_size = result.counts.gallery_size
    fnirs_by_target = _fnirs_by_target(result.curves.operating_points)
    if not fnirs_by_target:
        return nothing(ax, "The audit gives no FNIR at a target FPIR.")
    for (target, fnirs), colour in zip(fnirs_by_target.items(), cycle(_TARGET_COLOURS)):
        size, rate, low, high = fnirs
        measured = size <= audited_size
        forecast = size >= audited_size
        ax.plot(size[measured], rate[measured], color=colour, lw=2.2, label=f"At FPIR {100 * target:g}%")
        ax.plot(size[forecast], rate[forecast], "--", color=colour, lw=2.2)
        ax.plot(size[size == audited_size], rate[size == audited_size], "o", color=colour)
        ax.fill_between(size, low, high, color=colour, alpha=0.12, lw=0)
    largest_size = max(fnirs.size.max() for fnirs in fnirs_by_target.values())
    ax.axvspan(audited_size, largest_size, color=_FORECAST_SHADE, zorder=0)
    ax.plot([], [], "--", color=GREY, lw=2.2, label="Forecast")  # Only for the legend.
    ax.set_ylim(bottom=0)
    ax.legend(loc="best", frameon=False)
    return ax


def _fnirs_by_target(points: Iterable[OperatingPoint]) -> dict[float, _RatesBySize]:
    """For each target FPIR, the FNIRs that are known."""
    known: dict[float, list[OpenSetRates]] = {}
    for point in points:
        if point.rates and point.rates.fnir is not None:
            known.setdefault(point.target_fpir, []).append(point.rates)
    return {
        target: _RatesBySize(
            size=_floats([row.size for row in rows]),
            rate=_floats([row.fnir for row in rows]),
            low=_floats([row.fnir_low for row in rows]),
            high=_floats([row.fnir_high for row in rows]),
        )
        for target, rows in known.items()
    }


def thresholds(result: Result, ax: Axes | None = None) -> Axes:
    """The threshold for each target FPIR, against gallery size: solid where measured, and dashed where forecast."""
    ax = prepared(ax, "Gallery size", "Threshold")
    audited_size = result.counts.gallery_size
    points = [point for point in result.curves.operating_points if point.rates and not is_unchecked(point.rates)]
    if not points:
        return nothing(ax, "There are too few searches to set a threshold.")
    targets = dict.fromkeys(point.target_fpir for point in points)
    for target, colour in zip(targets, cycle(_TARGET_COLOURS)):
        of_target = [point for point in points if point.target_fpir == target]
        size = _floats([point.size for point in of_target])
        threshold = _floats([point.threshold for point in of_target])
        measured = size <= audited_size
        forecast = size >= audited_size
        ax.plot(size[measured], threshold[measured], "o-", color=colour, label=f"For FPIR {100 * target:g}%")
        ax.plot(size[forecast], threshold[forecast], "--", color=colour)
    logarithmic(ax, "x")
    ax.legend(loc="best", frameon=False)
    return ax


def duplicates(result: Result, ax: Axes | None = None) -> Axes:
    """How many pairs of a search for duplicates reach each strength, and how many chance alone would give."""
    ax = prepared(ax, "Strength", "Pairs at least this strong")
    pairs = result.duplicates.strongest if result.duplicates else ()
    if not pairs:
        return nothing(ax, "No pairs are listed.")
    strength = _floats([pair.strength for pair in pairs])
    by_chance = _floats([pair.by_chance for pair in pairs])
    ax.step(strength, np.arange(1, len(pairs) + 1), where="post", color=BLUE, lw=2, label="Found")
    ax.plot(strength, by_chance, color=ORANGE, lw=2, label="Expected by chance")
    ax.set_ylim(0, 1.05 * len(pairs))
    ax.legend(loc="upper right", frameon=False)
    return ax


def false_candidates(cohorts: Cohorts, ax: Axes | None = None) -> Axes:
    """FPIR by the probe's group and the false candidate's, for one of ``result.cohorts``."""
    ax = prepared(ax, "Group of the false candidate", "")
    cells = cohorts.false_candidates
    if not cells:
        return nothing(ax, "The groups of the enrolled subjects are not known.")
    probe_groups = list(dict.fromkeys(cell.probe_group for cell in cells))
    candidate_groups = list(dict.fromkeys(cell.candidate_group for cell in cells))
    rates = np.array([cell.fpir for cell in cells]).reshape(len(probe_groups), len(candidate_groups))
    darkest = max(rates.max(), _LEAST_DARKEST_RATE)
    ax.imshow(rates, cmap="Blues", vmin=0, vmax=darkest, aspect="auto", interpolation="none")
    if len(candidate_groups) <= _MOST_COLUMNS_WITH_TEXT:
        _write_rates_in_cells(ax, rates, darkest)

    x_labels = [tick_label(name) for name in candidate_groups]
    y_labels = [tick_label(name) for name in probe_groups]
    step = label_step(x_labels, gap=1, room=90)
    ax.set_xticks(range(0, len(x_labels), step), x_labels[::step], parse_math=False)
    ax.set_yticks(range(len(y_labels)), y_labels, parse_math=False)
    ax.grid(False)
    return ax


def _write_rates_in_cells(ax: Axes, rates: np.ndarray, darkest: float) -> None:
    for (row, column), rate in np.ndenumerate(rates):
        text = f"{100 * rate:.2g}%" if 0 < rate < 0.99 else f"{rate:.0%}"  # Two digits would turn 100 into 1e+02.
        is_dark = rate > 0.55 * darkest
        ax.text(column, row, text, ha="center", va="center", fontsize=9, color="white" if is_dark else "black")


def risk(result: Result, ax: Axes | None = None) -> Axes:
    """The distribution of misidentification risk, with its Weibull and Beta fits."""
    ax = prepared(ax, "Risk: share of testers above the mate", "Probes at or below")
    measured = result.curves.risk
    if not measured.x:
        return nothing(ax, _NOT_FROM_LISTS)
    ax.plot(measured.x, measured.y, "o", color=BLUE, ms=3, label="Measured")
    least_risk = measured.x[0]
    risks = np.geomspace(least_risk, 1, 60)
    weibull = result.fits.weibull
    if weibull:
        fitted = Weibull(weibull.shape, weibull.log_scale).cdf(risks)
        ax.plot(risks, fitted, color=ORANGE, label=f"Weibull, R² {weibull.r2:.3f}")
    beta = result.fits.beta
    if beta:
        fitted = Beta(beta.alpha, beta.beta, beta.r2).cdf(risks)
        ax.plot(risks, fitted, color=RED, label=f"Beta, R² {beta.r2:.3f}")
    logarithmic(ax, "x", percent=True)
    as_percent(ax.yaxis)
    ax.set_xlim(least_risk / 2, 1)
    ax.legend(loc="lower right", frameon=False)
    return ax


def cmc(result: Result, ax: Axes | None = None) -> Axes:
    """The measured rate against rank."""
    ax = prepared(ax, "Rank", "Identification rate")
    if not result.has_mates:
        return nothing(ax, _NO_MATES)
    points = result.measured.cmc
    rank, rate, low, high = np.array([(point.rank, point.rate, point.low, point.high) for point in points]).T
    ax.plot(rank, rate, color=BLUE, marker="o" if len(rank) < _FEW_POINTS else "")
    ax.fill_between(rank, low, high, color=BLUE, alpha=0.16, lw=0)
    logarithmic(ax, "x")
    as_percent(ax.yaxis)
    return ax


def scores(result: Result, ax: Axes | None = None) -> Axes:
    """The distributions of mated and non-match scores."""
    better = "higher" if result.provenance.settings["higher_is_better"] else "lower"
    ax = prepared(ax, f"Score ({better} is better)", "Share in each bin")
    mated = result.curves.mated_scores
    non_match = result.curves.non_match_scores
    if not mated.x:
        return nothing(ax, "The scores have no distribution to show.")
    ax.fill_between(non_match.x, non_match.y, step="mid", color=ORANGE, alpha=0.55, lw=0, label="Non-match")
    ax.fill_between(mated.x, mated.y, step="mid", color=BLUE, alpha=0.55, lw=0, label="Mated")
    as_percent(ax.yaxis)
    _, top = ax.get_ylim()
    ax.set_ylim(0, 1.2 * top)  # Room for the legend.
    ax.legend(loc="upper center", ncols=2, frameon=False)
    return ax


def _trade_off(ax: Axes, curve: Curve) -> Axes:
    """One error rate against another, on logarithmic axes."""
    if not curve.x:
        return nothing(ax, _NOT_FROM_LISTS)
    x = np.array(curve.x)
    y = np.array(curve.y)
    shown = (x > 0) & (y > 0)
    if not shown.any():
        return nothing(ax, "No threshold gives errors of both kinds.")
    ax.plot(x[shown], y[shown], color=BLUE, marker="o" if shown.sum() < _FEW_POINTS else "")
    _error_rate_axis(ax, "x", least_rate=x[shown].min(), narrow_above=0.05)
    _error_rate_axis(ax, "y", least_rate=y[shown].min(), narrow_above=0.005)
    return ax


def _error_rate_axis(ax: Axes, which: Literal["x", "y"], *, least_rate: float, narrow_above: float) -> None:
    """From the power of ten that is clearly below the least rate, to a little over 100%."""
    start = 10 ** np.floor(np.log10(least_rate) - 0.01)
    logarithmic(ax, which, percent=True, narrow=start > narrow_above)
    set_limits = ax.set_xlim if which == "x" else ax.set_ylim
    set_limits(start, 1.1)


def det(result: Result, ax: Axes | None = None) -> Axes:
    """One-to-one errors: FNMR against FMR."""
    return _trade_off(prepared(ax, "False match rate", "False non-match rate"), result.curves.det)


def open_set(result: Result, ax: Axes | None = None) -> Axes:
    """Search errors at the measured size: FNIR against FPIR."""
    return _trade_off(prepared(ax, "FPIR: false alarms", "FNIR: mates not found"), result.curves.open_set)


def backtest(result: Result, ax: Axes | None = None) -> Axes:
    """Each model's mean error when it forecast the measured rate from fewer testers."""
    ax = prepared(ax, "Forecast minus measured, in points", "")
    tests = [test for test in result.backtests if test.bias is not None]
    if not tests:
        return nothing(ax, "A backtest needs every score\nof a larger gallery.")
    models = list(dict.fromkeys(test.model for test in tests))
    tester_counts = dict.fromkeys(test.testers for test in tests)
    shifts = (-0.19, 0.19)  # Each model has two bars, side by side.
    for testers, colour, shift in zip(tester_counts, (BLUE, ORANGE), shifts, strict=False):
        bars = [test for test in tests if test.testers == testers]
        places = [models.index(test.model) + shift for test in bars]
        errors_in_points = 100 * _floats([test.bias for test in bars])
        ax.barh(places, errors_in_points, height=0.36, color=colour, label=f"From {testers:,} testers")
    ax.vlines(0, -0.5, len(models) - 0.5, "black", lw=0.8)
    ax.set_yticks(range(len(models)), models)
    room_for_legend = len(models) / 4
    ax.set_ylim(len(models) - 0.5, -0.6 - room_for_legend)  # The first model is at the top.
    ax.legend(loc="upper left", fontsize=9, handlelength=1, borderaxespad=0.2, edgecolor="none", framealpha=1)
    return ax


def cohorts(cohorts: Cohorts, ax: Axes | None = None) -> Axes:
    """Each group's measured rank-1 rate, for one of ``result.cohorts``. Groups too small to judge are grey."""
    ax = prepared(ax, "Rank-1 identification rate, with its 95% interval", "")
    worst_first = _measured_rank1_by_group(cohorts)
    rates = _rates_by_size([prediction for _, prediction in worst_first])
    colours = [GREY if group.too_small else BLUE for group, _ in worst_first]
    labels = [tick_label(group.name) for group, _ in worst_first]
    places = range(len(worst_first))
    ax.hlines(places, rates.low, rates.high, colours)
    ax.scatter(rates.rate, places, s=22, c=colours, zorder=3)
    ax.set_yticks(places, labels, parse_math=False)
    ax.set_ylim(len(places) - 0.4, -0.6)  # The worst is at the top.
    as_percent(ax.xaxis)
    return ax


def _measured_rank1_by_group(cohorts: Cohorts) -> list[tuple[Group, Prediction]]:
    """The groups that have such a rate, the worst first."""
    measured = []
    for group in cohorts.groups:
        for prediction in group.predictions:
            if prediction.size == cohorts.size and prediction.rank == 1 and prediction.rate is not None:
                measured.append((group, prediction))
    return sorted(measured, key=lambda group_and_prediction: group_and_prediction[1].rate or 0)


def comparison(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Two scaling curves, solid where measured, and where they cross. For more audits, their ranking."""
    audits = {row.audit for row in comparison.ranking}
    if len(audits) > 2:
        return _ranking(comparison.ranking, ax)
    ax = size_axes(ax)
    if not comparison.old_curve:
        return nothing(ax, "A gallery without labels has no identification rate.")
    _draw_compared_curve(ax, comparison.old_curve, comparison.old_size, ORANGE, "Old")
    _draw_compared_curve(ax, comparison.new_curve, comparison.new_size, BLUE, "New")
    ax.plot([], [], "--", color=GREY, lw=2, label="Forecast")  # Only for the legend.
    for crossing in comparison.crossings:
        ax.axvline(crossing.size, color=GREY, ls=":", label=f"They cross at {crossing.size:,}")
    ax.legend(loc="best", frameon=False)
    return ax


def _draw_compared_curve(ax: Axes, curve: Sequence[Prediction], audited_size: int, colour: str, label: str) -> None:
    size, rate, low, high = _rates_by_size(curve)
    measured = size <= audited_size
    forecast = size >= audited_size
    ax.plot(size[measured], rate[measured], color=colour, lw=2, label=label)
    ax.plot(size[forecast], rate[forecast], "--", color=colour, lw=2)
    ax.fill_between(size, low, high, color=colour, alpha=0.14, lw=0)


def _ranking(rows: Sequence[Ranked], ax: Axes | None) -> Axes:
    """Each audit's error rate and its interval, in a group for each figure and size."""
    ax = prepared(ax, "", "Misses, with 95% intervals (lower is better)")
    groups = list(dict.fromkeys(_ranking_group(row) for row in rows))
    audits = list(dict.fromkeys(row.audit for row in rows))
    for number, (audit, colour) in enumerate(zip(audits, cycle(_AUDIT_COLOURS))):
        own_rows = [row for row in rows if row.audit == audit]
        shift_in_group = _RANKING_GROUP_WIDTH * ((number + 0.5) / len(audits) - 0.5)
        places = [groups.index(_ranking_group(row)) + shift_in_group for row in own_rows]
        misses = [_as_misses(row, row.value) for row in own_rows]
        at_low = [_as_misses(row, row.low) for row in own_rows]
        at_high = [_as_misses(row, row.high) for row in own_rows]
        marker = _AUDIT_MARKERS[number // len(_AUDIT_COLOURS)]
        label = f" {tick_label(audit)}"  # Without the space, the legend would skip a name that starts with "_".
        ax.vlines(places, at_low, at_high, color=colour, lw=2)
        ax.plot(places, misses, marker, color=colour, label=label)
    ax.set_xticks(range(len(groups)), groups, fontsize=9 if len(groups) < 7 else 6)
    ax.grid(False, axis="x")
    ax.set_ylim(bottom=0)
    as_percent(ax.yaxis)
    ax.legend(loc="best", frameon=False)
    return ax


def _ranking_group(row: Ranked) -> str:
    """The label of the row's figure and size."""
    figure = f"rank-{row.rank} misses" if row.figure == "rate" else figure_of(row)
    return f"{figure}\namong {row.size:,}"


def _as_misses(row: Ranked, value: float) -> float:
    """An identification rate counts hits, and FNIR already counts misses."""
    return 1 - value if row.figure == "rate" else value


def history(history: History, ax: Axes | None = None) -> Axes:
    """The rate at one size, audit by audit. An audit that is significantly worse in any figure is red."""
    ax = prepared(ax, "Audit", f"Rank-1 rate at {history.size:,}")
    audits = history.audits
    rate, low, high = np.array([(audit.rate, audit.low, audit.high) for audit in audits], float).T
    if np.isnan(rate).all() and history.threshold is not None:  # Searches for duplicates.
        ax.set_ylabel(f"FPIR at {history.size:,} and a threshold of {history.threshold:g}")
        rate, low, high = np.array([(audit.fpir, audit.fpir_low, audit.fpir_high) for audit in audits], float).T

    places = np.arange(len(audits))
    ax.plot(places, rate, "o-", color=BLUE, label="Rate and 95% interval")
    ax.vlines(places, low, high, BLUE)
    is_worse = [_is_worse(audit) for audit in audits]
    if any(is_worse):
        ax.plot(places[is_worse], rate[is_worse], "v", color=RED, ms=11, label="Worse rank 1, FNIR or FPIR")

    names = [tick_label_from_end(audit.name) for audit in audits]  # Dated names differ at their ends.
    step = label_step(names, gap=2, room=85)
    ax.set_xticks(places[::step], names[::step], parse_math=False)
    ax.set_xlim(-0.5, len(audits) - 0.5)
    as_percent(ax.yaxis)
    ax.legend(frameon=False)
    return ax


def _is_worse(audit: Entry) -> bool:
    changes = [audit.change, *audit.open_set_changes]
    return any(change is not None and change.verdict == "worse" for change in changes)
