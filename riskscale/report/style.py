"""What all figures share."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#777777"
_FILE: Any = {"svg.fonttype": "none", "svg.hashsalt": "riskscale", "font.size": 10, "text.parse_math": False}


def prepared(ax: Axes | None, x: str, y: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(x)
    ax.set_ylabel(y)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e6e6")
    ax.set_axisbelow(True)
    return ax


def as_percent(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.12f}".rstrip("0").rstrip(".") + "%"))


def _short(value: float, _: object) -> str:
    unit = max(n for n in range(6) if n == 0 or value >= 1000**n)
    return f"{value / 1000**unit:g}{['', 'k', 'M', 'bn', 'tn', 'e15'][unit]}"


def logarithmic(ax: Axes, which: str, *, percent: bool = False) -> None:
    getattr(ax, f"set_{which}scale")("log")
    axis = getattr(ax, f"{which}axis")
    axis.set_minor_locator(NullLocator())
    axis.set_major_locator(LogLocator(numticks=5 if percent else 10))
    as_percent(axis) if percent else axis.set_major_formatter(FuncFormatter(_short))


def nothing(ax: Axes, reason: str) -> Axes:
    ax.text(0.5, 0.5, reason, ha="center", color=GREY, transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
    return ax


def render(
    draw: Callable[[Any, Axes], Axes], data: Any, format: str, size: tuple[float, float] = (9, 4.2), left: float = 0.85
) -> bytes:
    """Margins are fixed, in inches, because automatic layout would double the time."""
    with matplotlib.rc_context(_FILE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's own fonts draw the text of an SVG.
        figure, (width, height) = Figure(size), size
        draw(data, figure.add_axes((left / width, 0.55 / height, 1 - (left + 0.3) / width, 1 - 0.7 / height)))
        figure.savefig(buffer := io.BytesIO(), format=format, dpi=130, metadata=_PLAIN if format == "svg" else None)
    return buffer.getvalue()


_PLAIN = dict.fromkeys(["Creator", "Date", "Format", "Type"])
