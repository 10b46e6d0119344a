"""The figures of an audit, a comparison and a history. Each draws on ``ax``, or on new axes, and returns them."""

from collections.abc import Sequence
from itertools import cycle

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
    logarithmic,
    nothing,
    prepared,
    tick_label,
)
from riskscale.result import Cohorts, Comparison, Curve, History, Prediction, Ranked, Result
from riskscale.text.wording import figure_of

_LISTS = "Candidate lists do not give this."


def columns(points: Sequence[Prediction], model: str = "recommended") -> np.ndarray:
    """Sizes, rates, lows and highs, with NaN for what is not known."""
    return np.array([(p.size, p.rate, p.low, p.high) for p in points if p.model == model], float).reshape(-1, 4).T


def size_axes(ax: Axes | None, figure: str = "Rank-1 identification rate") -> Axes:
    ax = prepared(ax, "Gallery size", figure)
    logarithmic(ax, "x")
    as_percent(ax.yaxis)
    ax.margins(x=0)
    return ax


def scaling(result: Result, ax: Axes | None = None) -> Axes:
    """The rank-1 rate against gallery size, measured and forecast, with the paper's two models."""
    ax, measured = size_axes(ax), result.counts.gallery_size
    (size, rate, low, high), known = columns(result.curves.scaling), f"Measured, up to {measured:,}"
    ax.axvspan(measured, size[-1], color="#f5f5f5", zorder=0)
    ax.plot(size[size <= measured], rate[size <= measured], color=BLUE, lw=2.4, label=known, zorder=4)
    ax.plot(size[size >= measured], rate[size >= measured], "--", color=BLUE, lw=2.4, label="Forecast", zorder=4)
    ax.plot(measured, rate[size == measured], "o", color=BLUE, zorder=4)
    ax.fill_between(size, low, high, color=BLUE, alpha=0.16, lw=0, label="95% interval")
    for model, colour in (("weibull", ORANGE), ("binomial", GREEN)):
        if not np.isnan((line := columns(result.curves.scaling, model))[1]).all():
            ax.plot(*line[:2], color=colour, lw=1.2, label=f"{model.title()} model")
    ax.legend(loc="best", frameon=False)
    return ax


def fnir(result: Result, ax: Axes | None = None) -> Axes:
    """FNIR against gallery size at each target FPIR: solid where measured, and dashed where forecast."""
    ax, measured = size_axes(ax, "FNIR: enrolled people not found"), result.counts.gallery_size
    points = [(p.target_fpir, p.rates) for p in result.curves.operating_points if p.rates and p.rates.fnir is not None]
    if not points:
        return nothing(ax, "The audit gives no FNIR at a target FPIR.")
    for target, colour in zip(dict(points), cycle([GREEN, BLUE, RED, ORANGE, GREY])):
        size, rate, low, high = np.array(
            [(r.size, r.fnir, r.fnir_low, r.fnir_high) for f, r in points if f == target]
        ).T
        ax.plot(
            size[size <= measured], rate[size <= measured], color=colour, lw=2.2, label=f"At FPIR {100 * target:g}%"
        )
        ax.plot(size[size >= measured], rate[size >= measured], "--", color=colour, lw=2.2)
        ax.plot(size[size == measured], rate[size == measured], "o", color=colour)
        ax.fill_between(size, low, high, color=colour, alpha=0.12, lw=0)
    ax.axvspan(measured, max(r.size for _, r in points), color="#f5f5f5", zorder=0)
    ax.plot([], [], "--", color=GREY, lw=2.2, label="Forecast")
    ax.set_ylim(bottom=0)
    ax.legend(loc="best", frameon=False)
    return ax


def thresholds(result: Result, ax: Axes | None = None) -> Axes:
    """The threshold for each target FPIR, against gallery size: solid where measured, and dashed where forecast."""
    ax, measured = prepared(ax, "Gallery size", "Threshold"), result.counts.gallery_size
    points = [point for point in result.curves.operating_points if point.threshold is not None]
    if not points:
        return nothing(ax, "There are too few searches to set a threshold.")
    for target, colour in zip(dict.fromkeys(p.target_fpir for p in points), cycle([GREEN, BLUE, RED, ORANGE, GREY])):
        size, score = np.array([(p.size, p.threshold) for p in points if p.target_fpir == target]).T
        ax.plot(
            size[size <= measured], score[size <= measured], "o-", color=colour, label=f"For FPIR {100 * target:g}%"
        )
        ax.plot(size[size >= measured], score[size >= measured], "--", color=colour)
    logarithmic(ax, "x")
    ax.legend(loc="best", frameon=False)
    return ax


def duplicates(result: Result, ax: Axes | None = None) -> Axes:
    """How many pairs of a search for duplicates reach each strength, and how many chance alone would give."""
    ax, pairs = (
        prepared(ax, "Strength", "Pairs at least this strong"),
        result.duplicates and result.duplicates.strongest,
    )
    if not pairs:
        return nothing(ax, "No pairs are listed.")
    strength, chance = np.array([(pair.strength, pair.by_chance) for pair in pairs], float).T
    ax.step(strength, np.arange(1, len(pairs) + 1), where="post", color=BLUE, lw=2, label="Found")
    ax.plot(strength, chance, color=ORANGE, lw=2, label="Expected by chance")
    ax.set_ylim(0, 1.05 * len(pairs))
    ax.legend(loc="upper right", frameon=False)
    return ax


def false_candidates(cohorts: Cohorts, ax: Axes | None = None) -> Axes:
    """FPIR by the probe's group and the false candidate's, for one of ``result.cohorts``."""
    ax, cells = prepared(ax, "Group of the false candidate", ""), cohorts.false_candidates
    if not cells:
        return nothing(ax, "The groups of the enrolled subjects are not known.")
    rows, columns = (
        list(dict.fromkeys(getattr(c, side) for c in cells)) for side in ("probe_group", "candidate_group")
    )
    rates = np.array([cell.fpir for cell in cells]).reshape(len(rows), len(columns))
    darkest = max(rates.max(), 1e-9)
    ax.imshow(rates, cmap="Blues", vmin=0, vmax=darkest, aspect="auto", interpolation="none")
    for (y, x), rate in np.ndenumerate(rates) if len(columns) <= 12 else ():
        text = f"{100 * rate:.2g}%" if 0 < rate < 0.99 else f"{rate:.0%}"
        ax.text(x, y, text, ha="center", va="center", fontsize=9, color="white" if rate > 0.55 * darkest else "black")
    labels = [tick_label(name) for name in columns]
    step = 1 + len(labels) * (max(map(len, labels)) + 1) // 90
    ax.set_xticks(range(0, len(columns), step), labels[::step], parse_math=False)
    ax.set_yticks(range(len(rows)), [tick_label(name) for name in rows], parse_math=False)
    ax.grid(False)
    return ax


def risk(result: Result, ax: Axes | None = None) -> Axes:
    """The distribution of misidentification risk, with its Weibull and Beta fits."""
    ax, points = prepared(ax, "Risk: share of testers above the mate", "Probes at or below"), result.curves.risk
    if not points.x:
        return nothing(ax, _LISTS)
    ax.plot(points.x, points.y, "o", color=BLUE, ms=3, label="Measured")
    x, weibull, beta = np.geomspace(points.x[0], 1, 60), result.fits.weibull, result.fits.beta
    if weibull:
        ax.plot(
            x, Weibull(weibull.shape, weibull.log_scale).cdf(x), color=ORANGE, label=f"Weibull, R² {weibull.r2:.3f}"
        )
    if beta:
        ax.plot(x, Beta(beta.alpha, beta.beta, beta.r2).cdf(x), color=RED, label=f"Beta, R² {beta.r2:.3f}")
    logarithmic(ax, "x", percent=True)
    as_percent(ax.yaxis)
    ax.set_xlim(points.x[0] / 2, 1)
    ax.legend(loc="lower right", frameon=False)
    return ax


def cmc(result: Result, ax: Axes | None = None) -> Axes:
    """The measured rate against rank."""
    ax = prepared(ax, "Rank", "Identification rate")
    rank, rate, low, high = np.array([(p.rank, p.rate, p.low, p.high) for p in result.measured.cmc]).T
    ax.plot(rank, rate, color=BLUE, marker="o" if len(rank) < 12 else "")
    ax.fill_between(rank, low, high, color=BLUE, alpha=0.16, lw=0)
    logarithmic(ax, "x")
    as_percent(ax.yaxis)
    return ax


def scores(result: Result, ax: Axes | None = None) -> Axes:
    """The distributions of mated and non-match scores."""
    direction = "higher" if result.provenance.settings["higher_is_better"] else "lower"
    ax, curves = prepared(ax, f"Score ({direction} is better)", "Share in each bin"), result.curves
    if not curves.mated_scores.x:
        return nothing(ax, "The scores have no distribution to show.")
    for curve, colour, label in ((curves.non_match_scores, ORANGE, "Non-match"), (curves.mated_scores, BLUE, "Mated")):
        ax.fill_between(curve.x, curve.y, step="mid", color=colour, alpha=0.55, lw=0, label=label)
    as_percent(ax.yaxis)
    ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
    ax.legend(loc="upper center", ncols=2, frameon=False)
    return ax


def _trade_off(ax: Axes, curve: Curve) -> Axes:
    x, y = np.array([curve.x, curve.y])
    if not (shown := (x > 0) & (y > 0)).any():
        return nothing(ax, "No threshold gives errors of both kinds." if curve.x else _LISTS)
    ax.plot(x[shown], y[shown], color=BLUE, marker="o" if shown.sum() < 12 else "")
    for which, values in (("x", x), ("y", y)):
        least = 10 ** np.floor(np.log10(values[shown].min()) - 0.01)
        logarithmic(ax, which, percent=True, narrow=least > (0.05 if which == "x" else 0.005))
        ax.set(**{f"{which}lim": (least, 1.1)})
    return ax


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
    for testers, colour, shift in zip(
        dict.fromkeys(t.testers for t in tests), (BLUE, ORANGE), (-0.19, 0.19), strict=False
    ):
        some = [test for test in tests if test.testers == testers]
        places, errors = [models.index(test.model) + shift for test in some], [100 * (test.bias or 0) for test in some]
        ax.barh(places, errors, 0.36, color=colour, label=f"From {testers:,} testers")
    ax.vlines(0, -0.5, len(models) - 0.5, "black", lw=0.8)
    ax.set_yticks(range(len(models)), models)
    ax.set_ylim(len(models) - 0.5, -0.6 - len(models) / 4)
    ax.legend(loc="upper left", fontsize=9, handlelength=1, borderaxespad=0.2, edgecolor="none", framealpha=1)
    return ax


def cohorts(cohorts: Cohorts, ax: Axes | None = None) -> Axes:
    """Each group's measured rank-1 rate, for one of ``result.cohorts``. Groups too small to judge are grey."""
    ax = prepared(ax, "Rank-1 identification rate, with its 95% interval", "")
    found = [
        (p, g)
        for g in cohorts.groups
        for p in g.predictions
        if (p.size, p.rank) == (cohorts.size, 1) and p.rate is not None
    ]
    found.sort(key=lambda pair: pair[0].rate or 0)
    colours, (_, rate, low, high) = [GREY if g.too_small else BLUE for _, g in found], columns([p for p, _ in found])
    ax.hlines(range(len(found)), low, high, colours)
    ax.scatter(rate, range(len(found)), 22, colours, zorder=3)
    ax.set_yticks(range(len(found)), [tick_label(group.name) for _, group in found], parse_math=False)
    ax.set_ylim(len(found) - 0.4, -0.6)
    as_percent(ax.xaxis)
    return ax


def comparison(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Two scaling curves, solid where measured, and where they cross. For more audits, their ranking."""
    if len({row.audit for row in comparison.ranking}) > 2:
        return _ranking(comparison.ranking, ax)
    ax = size_axes(ax)
    if not comparison.old_curve:
        return nothing(ax, "A gallery without labels has no identification rate.")
    sides = (
        (comparison.old_curve, comparison.old_size, ORANGE, "Old"),
        (comparison.new_curve, comparison.new_size, BLUE, "New"),
    )
    for curve, measured, colour, label in sides:
        size, rate, low, high = columns(curve)
        ax.plot(size[size <= measured], rate[size <= measured], color=colour, lw=2, label=label)
        ax.plot(size[size >= measured], rate[size >= measured], "--", color=colour, lw=2)
        ax.fill_between(size, low, high, color=colour, alpha=0.14, lw=0)
    ax.plot([], [], "--", color=GREY, lw=2, label="Forecast")
    for crossing in comparison.crossings:
        ax.axvline(crossing.size, color=GREY, ls=":", label=f"They cross at {crossing.size:,}")
    ax.legend(loc="best", frameon=False)
    return ax


def _ranking(rows: Sequence[Ranked], ax: Axes | None) -> Axes:
    """Each audit's error rate and its interval, in a group for each figure and size."""
    ax = prepared(ax, "", "Misses, with 95% intervals (lower is better)")
    labels = [f"{figure_of(row).replace('the ', '').replace(' rate', ' misses')}\namong {row.size:,}" for row in rows]
    groups, audits = list(dict.fromkeys(labels)), list(dict.fromkeys(row.audit for row in rows))
    for number, (audit, colour) in enumerate(zip(audits, cycle([BLUE, ORANGE, GREEN, RED, GREY]))):
        own = [(groups.index(label), row) for label, row in zip(labels, rows, strict=True) if row.audit == audit]
        misses = [np.abs((row.figure == "rate") - np.array([row.value, row.low, row.high])) for _, row in own]
        places = [place + 0.6 * ((number + 0.5) / len(audits) - 0.5) for place, _ in own]
        value, *ends = np.transpose(misses)
        ax.vlines(places, *ends, color=colour, lw=2)
        ax.plot(places, value, "osD"[number // 5], color=colour, label=f" {tick_label(audit)}")
    ax.set_xticks(range(len(groups)), groups, fontsize=9 if len(groups) < 7 else 6)
    ax.grid(False, axis="x")
    ax.set_ylim(bottom=0)
    as_percent(ax.yaxis)
    ax.legend(loc="best", frameon=False)
    return ax


def history(history: History, ax: Axes | None = None) -> Axes:
    """The rate at one size, audit by audit. An audit that is significantly worse in any figure is red."""
    ax, audits = prepared(ax, "Audit", f"Rank-1 rate at {history.size:,}"), history.audits
    places, (rate, low, high) = np.arange(len(audits)), np.array([(a.rate, a.low, a.high) for a in audits], float).T
    if np.isnan(rate).all() and history.threshold is not None:  # Searches for duplicates.
        ax.set_ylabel(f"FPIR at {history.size:,} and a threshold of {history.threshold:g}")
        rate, low, high = np.array([(a.fpir, a.fpir_low, a.fpir_high) for a in audits], float).T
    worse = [any(each and each.verdict == "worse" for each in (a.change, *a.open_set_changes)) for a in audits]
    ax.plot(places, rate, "o-", color=BLUE, label="Rate and 95% interval")
    ax.vlines(places, low, high, BLUE)
    if any(worse):
        ax.plot(places[worse], rate[worse], "v", color=RED, ms=11, label="Worse rank 1, FNIR or FPIR")
    names = [tick_label(audit.name[::-1])[::-1] for audit in audits]  # Dated names differ at their ends.
    step = 1 + len(names) * (max(map(len, names)) + 2) // 85
    ax.set_xticks(places[::step], names[::step], parse_math=False)
    ax.set_xlim(-0.5, len(audits) - 0.5)
    as_percent(ax.yaxis)
    ax.legend(frameon=False)
    return ax
