"""The two pictures of an evaluation: the ROC curves, and how much the subjects' own thresholds differ.

Each has a panel for each configuration and a line for each method, which is the mean over the splits.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from riskscale.options.tbt import METHODS

AUTO = "auto"  # The configuration of a method that chose its own dimensions.
ROC_FARS = np.geomspace(1e-4, 1, 121)  # Thirty to each power of ten.
_COLOURS = dict(zip(METHODS, ("#999999", "#E69F00", "#56B4E9", "#009E73", "#0072B2"), strict=True))
_SHARED_PANEL = ""  # In place of a configuration: the panel that holds them all.
_PANEL_INCHES = 5.5  # In width.


class SplitCurves(NamedTuple):
    """What is drawn for one method on one split. Each class's threshold is relative to the mean of them all."""

    roc: np.ndarray  # The FRR at each of ROC_FARS.
    centre_thresholds: np.ndarray
    probe_thresholds: np.ndarray


CurvesByMethod = Mapping[tuple[str, str], Sequence[SplitCurves]]  # By method and configuration, for every split.


class _MethodLine(NamedTuple):
    splits: Sequence[SplitCurves]
    colour: str
    label: str


def _lines(curves: CurvesByMethod, panel: str) -> Iterator[_MethodLine]:
    """The lines that belong in one panel."""
    for (method, configuration), splits in curves.items():
        if configuration == AUTO:
            yield _MethodLine(splits, colour="black", label=f"{method}, no dimensions given")
        elif panel in (configuration, _SHARED_PANEL):
            yield _MethodLine(splits, colour=_COLOURS[method], label=method)


def _panels(curves: CurvesByMethod) -> list[str]:
    """The configuration of each panel. If no method has two configurations, all share one panel."""
    methods = [method for method, configuration in curves if configuration != AUTO]
    if len(set(methods)) == len(methods):
        return [_SHARED_PANEL]
    configurations = [configuration for _, configuration in curves if configuration != AUTO]
    return list(dict.fromkeys(configurations))


def roc_png(curves: CurvesByMethod) -> bytes:
    panels = _panels(curves)
    figure = Figure((_PANEL_INCHES * len(panels), 4.5), layout="constrained")
    [row_of_axes] = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, panel in zip(row_of_axes, panels, strict=True):
        axes.set(title=f"ROC, mean of the splits {panel}", xlim=(0.01, 100), ylim=(0.1, 100))
        for line in _lines(curves, panel):
            mean_frr = np.mean([split.roc for split in line.splits], axis=0)
            axes.loglog(100 * ROC_FARS, 100 * mean_frr, color=line.colour, label=line.label)
        axes.set(xlabel="False accept rate (%)", ylabel="False reject rate (%)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    handles, labels = row_of_axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3 * len(panels), fontsize=9)
    return _png(figure)


def thresholds_png(curves: CurvesByMethod) -> bytes:
    """The classes' thresholds in rising order. A flat line is a perfect balance."""
    panels = _panels(curves)
    figure = Figure((_PANEL_INCHES * len(panels), 7.5), layout="constrained")
    title_of_field = {
        "centre_thresholds": "Distance to the nearest centres",
        "probe_thresholds": "Equal-error threshold on probes",
    }
    grid = figure.subplots(2, len(panels), sharey="row", squeeze=False)
    for row_of_axes, (field, title) in zip(grid, title_of_field.items(), strict=True):
        for axes, panel in zip(row_of_axes, panels, strict=True):
            for line in _lines(curves, panel):
                rising_by_split = [np.sort(getattr(split, field)) for split in line.splits]
                rising = np.mean(rising_by_split, axis=0)
                label = "pca-lda (before balancing)" if line.label == "pca-lda" else line.label
                axes.plot(np.arange(1, len(rising) + 1), rising, color=line.colour, label=label)
            axes.set(title=f"{title} {panel}", xlabel="Classes, in rising order", ylabel="Class threshold ÷ mean")
            axes.grid(alpha=0.3)
            axes.legend()
    return _png(figure)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()
