"""The figures of a comparison and of a history."""

import numpy as np
from matplotlib.axes import Axes

from riskscale.report.figures import columns, size_axes
from riskscale.report.style import BLUE, GREY, ORANGE, RED, as_percent, prepared, tick_label
from riskscale.result import Comparison, History


def comparison(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Two scaling curves, solid where measured, and where they cross."""
    ax = size_axes(ax)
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


def history(history: History, ax: Axes | None = None) -> Axes:
    """The rate at one size, audit by audit. A significant drop is red."""
    ax, audits = prepared(ax, "Audit", f"Rank-1 rate at {history.size:,}"), history.audits
    places, (rate, low, high) = np.arange(len(audits)), np.array([(a.rate, a.low, a.high) for a in audits], float).T
    worse = [bool(audit.change and audit.change.verdict == "worse") for audit in audits]
    ax.plot(places, rate, "o-", color=BLUE, label="Rate and 95% interval")
    ax.vlines(places, low, high, BLUE)
    if any(worse):
        ax.plot(places[worse], rate[worse], "v", color=RED, ms=11, label="Significant drop")
    names = [tick_label(audit.name[::-1])[::-1] for audit in audits]  # Dated names differ at their ends.
    step = 1 + len(names) * (max(map(len, names)) + 2) // 85
    ax.set_xticks(places[::step], names[::step], parse_math=False)
    ax.set_xlim(-0.5, len(audits) - 0.5)
    as_percent(ax.yaxis)
    ax.legend(frameon=False)
    return ax
