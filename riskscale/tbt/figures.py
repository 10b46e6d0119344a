"""The two pictures of an evaluation: the ROC curves, and how much the subjects' own thresholds differ.

Each has a panel for each configuration and a line for each method, which is the mean over the splits.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from riskscale.options.tbt import METHODS

ROC_FARS = np.geomspace(1e-4, 1, 121)
_COLOURS = dict(zip(METHODS, ("#999999", "#E69F00", "#56B4E9", "#009E73", "#0072B2"), strict=True))


class Curves(NamedTuple):
    """What is drawn for one method on one split. Each class's threshold is relative to the mean of them all."""

    roc: np.ndarray  # The FRR at each of ROC_FARS.
    centre_thresholds: np.ndarray
    probe_thresholds: np.ndarray


Results = Mapping[tuple[str, str], Sequence[Curves]]  # By method and configuration, the curves of every split.


def _lines(curves: Results, configuration: str) -> Iterator[tuple[Sequence[Curves], dict[str, str]]]:
    """The curves that belong in one panel, each with its colour and label."""
    for (method, own), splits in curves.items():
        if own == "auto":
            yield splits, {"color": "black", "label": f"{method}, no dimensions given"}
        elif own == configuration or configuration == "":
            yield splits, {"color": _COLOURS[method], "label": method}


def _panels(curves: Results) -> list[str]:
    """The configuration of each panel. If no method has two configurations, all share one panel, named ""."""
    given = [key for key in curves if key[1] != "auto"]
    return list(dict.fromkeys(own for _, own in given)) if len(dict(given)) < len(given) else [""]


def roc_png(curves: Results) -> bytes:
    panels = _panels(curves)
    figure = Figure((5.5 * len(panels), 4.5), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True):
        axes.set(title=f"ROC, mean of the splits {panel}", xlim=(0.01, 100), ylim=(0.1, 100))
        for splits, style in _lines(curves, panel):
            axes.loglog(100 * ROC_FARS, 100 * np.mean([split.roc for split in splits], axis=0), **style)
        axes.set(xlabel="False accept rate (%)", ylabel="False reject rate (%)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3 * len(panels), fontsize=9)
    return _png(figure)


def thresholds_png(curves: Results) -> bytes:
    """The classes' thresholds in rising order. A flat line is a perfect balance."""
    panels = _panels(curves)
    figure = Figure((5.5 * len(panels), 7.5), layout="constrained")
    kinds = {
        "centre_thresholds": "Distance to the nearest centres",
        "probe_thresholds": "Equal-error threshold on probes",
    }
    grid = figure.subplots(2, len(panels), sharey="row", squeeze=False)
    for row, (name, title) in zip(grid, kinds.items(), strict=True):
        for axes, panel in zip(row, panels, strict=True):
            for splits, style in _lines(curves, panel):
                ordered = np.mean([np.sort(getattr(split, name)) for split in splits], axis=0)
                style["label"] = style["label"].replace("pca-lda", "pca-lda (before balancing)")
                axes.plot(np.arange(1, len(ordered) + 1), ordered, **style)
            axes.set(title=f"{title} {panel}", xlabel="Classes, in rising order", ylabel="Class threshold ÷ mean")
            axes.grid(alpha=0.3)
            axes.legend()
    return _png(figure)


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
    return buffer.getvalue()
