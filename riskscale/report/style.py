"""What all figures share."""

import io
import warnings
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Literal, TypeVar
from unicodedata import east_asian_width

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
GREY = "#777777"
Data = TypeVar("Data")

_NO_SVG_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_SUFFIXES = ("", "k", "M", "bn", "tn", "e15")  # For each power of 1,000.
_LABEL_COLUMNS = 20
# A tick between these is written with an exponent: the upper is just under 0.0001%, and below the lower it reads 0%.
_LEAST_WITH_EXPONENT = 1e-14
_MOST_WITH_EXPONENT = 0.9e-6
# In inches.
_RIGHT_MARGIN = 0.3
_BOTTOM_MARGIN = 0.55
_BOTTOM_AND_TOP_MARGINS = 0.7
_X_LABEL_BELOW_AXES = 0.3


def prepared(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    ax.set_xlabel(x_label)
    ax.set_ylabel(y_label)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e6e6")
    ax.set_axisbelow(True)
    return ax


def as_percent(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(_percent))


def _percent(value: float, _: object) -> str:
    if _LEAST_WITH_EXPONENT < value < _MOST_WITH_EXPONENT:
        return f"{100 * value:.0e}%".replace("e-0", "e-")
    decimal = f"{100 * value:z.12f}"
    return decimal.rstrip("0").rstrip(".") + "%"


def _short(value: float, _: object) -> str:
    """Such as 100k for 100,000."""
    power = max((power for power in range(len(_SUFFIXES)) if value >= 1000**power), default=0)
    return f"{value / 1000**power:g}{_SUFFIXES[power]}"


def logarithmic(ax: Axes, which: Literal["x", "y"], *, percent: bool = False, narrow: bool = False) -> None:
    """A ``narrow`` axis spans too few powers of ten to be read from those alone."""
    if which == "x":
        ax.set_xscale("log")
    else:
        ax.set_yscale("log")
    axis = ax.xaxis if which == "x" else ax.yaxis
    ticks_in_a_decade = (1, 2, 5) if narrow else (1,)
    most_ticks = 5 if percent else 10
    axis.set_minor_locator(NullLocator())
    axis.set_major_locator(LogLocator(subs=ticks_in_a_decade, numticks=most_ticks))
    axis.set_major_formatter(FuncFormatter(_percent if percent else _short))


def tick_label(name: str) -> str:
    """The name's printable letters, cut short with an ellipsis if they are too wide."""
    printable = "".join(filter(str.isprintable, name))
    widths = [2 if east_asian_width(letter) in ("W", "F") else 1 for letter in printable]
    if sum(widths) <= _LABEL_COLUMNS:
        return printable
    letters_that_fit = bisect_right(list(accumulate(widths)), _LABEL_COLUMNS - 1)
    return printable[:letters_that_fit] + "…"


def tick_label_from_end(name: str) -> str:
    """Like ``tick_label``, but it is the start that is cut."""
    backwards = tick_label(name[::-1])
    return backwards[::-1]


def label_step(labels: Sequence[str], *, gap: int, room: int) -> int:
    """Every step-th label fits along an axis that has ``room`` for so many letters, with a ``gap`` after each."""
    widest = max(map(len, labels))
    return 1 + len(labels) * (widest + gap) // room


def nothing(ax: Axes, reason: str) -> Axes:
    """Say why there is nothing to draw."""
    ax.text(0.5, 0.5, reason, ha="center", color=GREY, transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
    return ax


def render(
    draw: Callable[[Data, Axes], Axes],
    data: Data,
    format: str,
    size: tuple[float, float] = (9, 4.2),
    left: float = 0.85,
) -> bytes:
    """The file of a figure, whatever the caller's Matplotlib style. Its ``size`` and ``left`` margin are in inches."""
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's own fonts draw the text of an SVG.
        matplotlib.rcParams["svg.fonttype"] = "none"
        matplotlib.rcParams["svg.hashsalt"] = "riskscale"  # Or the ids in an SVG would be random.
        matplotlib.rcParams["axes.titley"] = 1
        matplotlib.rcParams["text.parse_math"] = False  # A name may hold dollar signs.
        figure = Figure(size)
        _draw_with_fixed_margins(figure, draw, data, left)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=format, dpi=130, metadata=_NO_SVG_METADATA if format == "svg" else None)
    return buffer.getvalue()


def _draw_with_fixed_margins(figure: Figure, draw: Callable[[Data, Axes], Axes], data: Data, left: float) -> None:
    """Automatic layout would double the time."""
    width, height = figure.get_size_inches()
    share_of_width = 1 - (left + _RIGHT_MARGIN) / width
    share_of_height = 1 - _BOTTOM_AND_TOP_MARGINS / height
    ax = figure.add_axes((left / width, _BOTTOM_MARGIN / height, share_of_width, share_of_height))
    draw(data, ax)
    axes_height = height - _BOTTOM_AND_TOP_MARGINS
    ax.xaxis.set_label_coords(0.5, -_X_LABEL_BELOW_AXES / axes_height)
