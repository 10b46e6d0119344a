"""The pictures of an evaluation, as PNG files."""

import io
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from riskscale.options.tbt import METHODS
from riskscale.tbt.protocol import ROC_FARS, Outcome

Curves = Mapping[tuple[str, str], Sequence[Outcome]]  # By method and configuration.
_COLOURS = dict(zip(METHODS, ("#999999", "#E69F00", "#56B4E9", "#009E73", "#0072B2"), strict=True))


def _lines(curves: Curves, configuration: str) -> Iterator[tuple[Sequence[Outcome], dict[str, str]]]:
    for (method, own), outcomes in curves.items():
        if own == "auto":
            yield outcomes, {"color": "black", "label": f"{method}, no dimensions given"}
        elif own == configuration or configuration == "":
            yield outcomes, {"color": _COLOURS[method], "label": method}


def _panels(curves: Curves) -> list[str]:
    """One for each configuration, or one for all if no method has two."""
    given = [key for key in curves if key[1] != "auto"]
    return list(dict.fromkeys(own for _, own in given)) if len(dict(given)) < len(given) else [""]


def roc(curves: Curves) -> bytes:
    panels = _panels(curves)
    figure = Figure((5.5 * len(panels), 4.5), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True):
        axes.set(title=f"ROC, mean of the splits {panel}", xlim=(0.01, 100), ylim=(0.1, 100))
        for outcomes, style in _lines(curves, panel):
            axes.loglog(100 * ROC_FARS, 100 * np.mean([outcome.roc for outcome in outcomes], axis=0), **style)
        axes.set(xlabel="False accept rate (%)", ylabel="False reject rate (%)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3 * len(panels), fontsize=9)
    return _png(figure)


def thresholds(curves: Curves) -> bytes:
    """A flat line is a perfect balance. PCA+LDA is the state before balancing."""
    panels = _panels(curves)
    figure = Figure((5.5 * len(panels), 7.5), layout="constrained")
    kinds = {
        "centre_thresholds": "Distance to the nearest centres",
        "probe_thresholds": "Equal-error threshold on probes",
    }
    grid = figure.subplots(2, len(panels), sharey="row", squeeze=False)
    for row, (name, title) in zip(grid, kinds.items(), strict=True):
        for axes, panel in zip(row, panels, strict=True):
            for outcomes, style in _lines(curves, panel):
                ordered = np.mean([np.sort(getattr(outcome, name)) for outcome in outcomes], axis=0)
                style["label"] = style["label"].replace("pca-lda", "pca-lda (before balancing)")
                axes.plot(np.arange(1, len(ordered) + 1), ordered, **style)
            axes.set(title=f"{title} {panel}", xlabel="Classes, in rising order", ylabel="Class threshold ÷ mean")
            axes.grid(alpha=0.3)
            axes.legend()
    return _png(figure)


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
    return buffer.getvalue()
