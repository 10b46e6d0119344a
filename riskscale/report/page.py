"""``report.html``: one file, with no script and nothing to fetch."""

from base64 import b64encode
from functools import cache
from importlib.resources import files

import jinja2

from riskscale.report import figures
from riskscale.report.style import render
from riskscale.result import Cohorts, Result
from riskscale.text import layout, running_system, tables, wording

_HALF_WIDTH = (4.5, 3.2)  # In inches: the size of a figure that stands beside another.


def _picture(name: str, data: Result | Cohorts, size: tuple[float, float] = _HALF_WIDTH, left: float = 0.85) -> str:
    """The figure of this name, as a URL that holds it."""
    svg = render(getattr(figures, name), data, "svg", size, left)
    return "data:image/svg+xml;base64," + b64encode(svg).decode()


def _packaged_text(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"percent": wording.percent, "points": wording.points, "number": "{:,}".format}
    return environment.from_string(_packaged_text("page.html"))


def _matcher(result: Result, *, redact: bool) -> str | None:
    """The name that the user gave it, or else the file name of the first input, if that was a file."""
    given_name = result.provenance.settings.get("matcher")
    if given_name:
        return str(given_name)
    if redact:
        return None
    first_input = result.provenance.input.split(" + ")[0]
    _, slash, file_name = first_input.rpartition("/")
    return file_name if slash else None


def page(result: Result, *, redact: bool) -> str:
    return _template().render(
        result=result,
        redact=redact,
        tables=tables,
        layout=layout,
        running_system=running_system,
        picture=_picture,
        span=wording.span,
        rounded=wording.rounded,
        matcher=_matcher(result, redact=redact),
        style=_packaged_text("page.css"),
    )
