"""``report.html``: one file, with no script and nothing to fetch."""

from base64 import b64encode
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from riskscale.report import figures
from riskscale.report.style import render
from riskscale.result import Result
from riskscale.text import tables, wording

_HALF = (4.5, 3.2)


def _picture(name: str, data: Any, size: tuple[float, float] = _HALF, left: float = 0.85) -> str:
    return "data:image/svg+xml;base64," + b64encode(render(getattr(figures, name), data, "svg", size, left)).decode()


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"percent": wording.percent, "points": wording.points, "number": "{:,}".format}
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))


def _file_name(inputs: str) -> str | None:
    """Of the first input, unless that was no file."""
    return inputs.split(" + ")[0].rpartition("/")[2] if "/" in inputs.split(" + ")[0] else None


def warm_up() -> None:
    """Load the template and the fonts."""
    _template()
    render(lambda _, ax: figures.size_axes(ax), None, "svg")


def page(result: Result, *, redact: bool) -> str:
    return _template().render(
        result=result,
        redact=redact,
        tables=tables,
        picture=_picture,
        span=wording.span,
        rounded=wording.rounded,
        matcher=result.provenance.settings.get("matcher") or (None if redact else _file_name(result.provenance.input)),
        style=files(__package__).joinpath("page.css").read_text("utf-8"),
    )
