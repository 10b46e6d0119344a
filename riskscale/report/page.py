"""The pages of an audit, a comparison and a history. Each is one file, with no script and nothing to fetch."""

from base64 import b64encode
from functools import cache

import jinja2

from riskscale.report import figures
from riskscale.report.style import render
from riskscale.result import Cohorts, Comparison, History, Result
from riskscale.text import advice, cautions, cells, changes, decision, groups, layout, running_system, tables, wording

_HALF_WIDTH = (4.5, 3.2)  # In inches: the size of a figure that stands beside another.


def _picture(
    name: str,
    data: Result | Cohorts | Comparison | History,
    size: tuple[float, float] = _HALF_WIDTH,
    left: float = 0.85,
) -> str:
    """The figure of this name, as a URL that holds it."""
    svg = render(getattr(figures, name), data, "svg", size, left)
    return "data:image/svg+xml;base64," + b64encode(svg).decode()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"percent": wording.percent, "number": "{:,}".format}
    text_modules = (advice, cautions, cells, changes, decision, groups, layout, running_system, tables, wording)
    environment.globals |= {module.__name__.rpartition(".")[2]: module for module in text_modules}
    environment.globals["picture"] = _picture
    return environment


def _rendered(kind: str, **values: object) -> str:
    return _environment().get_template(f"{kind}.html").render(kind=kind, **values).lstrip()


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


def page(result: Result, *, redact: bool, asked_again: bool = False) -> str:
    """``asked_again`` marks a result that holds the answers of ``predict`` in place of the audit's own."""
    matcher = _matcher(result, redact=redact)
    return _rendered("audit", result=result, redact=redact, matcher=matcher, asked_again=asked_again)


def comparison_page(comparison: Comparison, names: list[str], deployed: list[str]) -> str:
    """``deployed`` names the audits whose figures are through an index."""
    return _rendered("comparison", comparison=comparison, names=names, deployed=deployed)


def history_page(history: History, deployed: list[str]) -> str:
    return _rendered("history", history=history, deployed=deployed)
