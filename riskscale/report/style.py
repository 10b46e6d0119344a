"""What all figures share."""

import io
import warnings
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any
from unicodedata import east_asian_width

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#777777"
_FILE: Any = {"svg.fonttype": "none", "svg.hashsalt": "riskscale", "axes.titley": 1, "text.parse_math": False}
_PLAIN = dict.fromkeys(["Creator", "Date", "Format", "Type"])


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
    axis.set_major_formatter(FuncFormatter(_percent))


def _percent(value: float, _: object) -> str:
    if 1e-14 < value < 0.9e-6:
        return f"{100 * value:.0e}%".replace("e-0", "e-")
    return f"{100 * value:z.12f}".rstrip("0").rstrip(".") + "%"


def _short(value: float, _: object) -> str:
    unit = max(n for n in range(6) if n == 0 or value >= 1000**n)
    return f"{value / 1000**unit:g}{['', 'k', 'M', 'bn', 'tn', 'e15'][unit]}"


def logarithmic(ax: Axes, which: str, *, percent: bool = False, narrow: bool = False) -> None:
    """A ``narrow`` axis spans too few powers of ten to be read from those alone."""
    getattr(ax, f"set_{which}scale")("log")
    axis = getattr(ax, f"{which}axis")
    axis.set_minor_locator(NullLocator())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=5 if percent else 10))
    as_percent(axis) if percent else axis.set_major_formatter(FuncFormatter(_short))


def tick_label(name: str) -> str:
    """At most 20 columns of printable text."""
    name = "".join(filter(str.isprintable, name))
    widths = list(accumulate(1 + (east_asian_width(letter) in "WF") for letter in name))
    return name if bisect_right(widths, 20) == len(name) else name[: bisect_right(widths, 19)] + "…"


def nothing(ax: Axes, reason: str) -> Axes:
    ax.text(0.5, 0.5, reason, ha="center", color=GREY, transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
    return ax


def render(
    draw: Callable[[Any, Axes], Axes], data: Any, format: str, size: tuple[float, float] = (9, 4.2), left: float = 0.85
) -> bytes:
    """Margins are fixed, in inches, because automatic layout would double the time."""
    with matplotlib.style.context(["default", _FILE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's own fonts draw the text of an SVG.
        figure, (width, height) = Figure(size), size
        ax = draw(data, figure.add_axes((left / width, 0.55 / height, 1 - (left + 0.3) / width, 1 - 0.7 / height)))
        ax.xaxis.set_label_coords(0.5, -0.3 / (height - 0.7))
        figure.savefig(buffer := io.BytesIO(), format=format, dpi=130, metadata=_PLAIN if format == "svg" else None)
    return buffer.getvalue()
