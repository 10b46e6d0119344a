"""Results as tables, each written once for the terminal, the report and a notebook."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from html import escape
from typing import TYPE_CHECKING, Any, TypeAlias, get_args, get_origin, get_type_hints

from riskscale.errors import InputError
from riskscale.wording import interval, percent, points

if TYPE_CHECKING:
    import pandas as pd

    from riskscale.result import Cohorts, Comparison, Difference, Forecasts, History, OpenSetRates, Result


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    note: str = ""  # For the report, whose reader may not know the words.


Block: TypeAlias = Table | str
# The warnings that put every figure in doubt. They are shown before any figure.
DOUBTS = ("worse-than-chance", "no-better-than-chance", "copied-probes", "junk-label", "similar-ids")


def as_text(blocks: Iterable[Block]) -> str:
    def text(table: Table) -> str:
        lines = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([table.title, *("  ".join(map(str.rjust, line, widths)).rstrip() for line in lines)])

    return "\n\n".join(block if isinstance(block, str) else text(block).lstrip("\n") for block in blocks)


def as_html(block: Block) -> str:
    """Everything is escaped. An interval in brackets at the end of a cell is set smaller."""

    def row(cells: Sequence[str], tag: str) -> str:
        marked = (re.sub(r" \(([^()]+ to [^()]+)\)$", r" <small>\1</small>", escape(cell)) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in marked) + "</tr>"

    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    return f"<table><thead>{row(block.header, 'th')}</thead>{''.join(row(cells, 'td') for cells in block.rows)}</table>"


def printable(text: str) -> str:
    """A user's text may hold control characters, which a terminal would obey."""
    return text if text.isprintable() else repr(text)


def doubts(found: Forecasts) -> list[str]:
    return [f"CHECK THE INPUT: {notice.message}" for notice in found.warnings if notice.code in DOUBTS]


def headline(result: Result) -> str:
    counts, first = result.counts, result.measured.cmc[0]
    ties = f" (ties: {percent(first.worst)} to {percent(first.best)})" if first.worst < first.best else ""
    fits = [f"{name.title()} R² {fit.r2:.3f}" for name, fit in vars(result.fits).items() if fit]
    return (
        f"{counts.mated_probes:,} mated probes of {counts.owners:,} owners ({counts.failed_probes:,} failed), "
        f"{counts.non_mated_probes:,} non-mated; gallery of {counts.gallery_size:,}\n"
    ) + "; ".join([f"Measured: rank 1 {percent(first.rate)}{ties}", f"EER {percent(result.measured.eer)}", *fits])


def gates(result: Result) -> list[str]:
    return [f"Gate {'passed' if verdict.passed else 'FAILED'}: {verdict.message}" for verdict in result.gates]


def answers(found: Forecasts, asked: Iterable[str] = ()) -> list[Table]:
    """Every table that has rows. A new question's table goes in this list, and so appears in all three places."""
    models = list(dict.fromkeys(["recommended", "weibull", "binomial", *asked]))
    tables = [rates(found, models), *_open_set(found), _capacities(found), _backtests(found, models)]
    return [table for table in tables if table.rows]


def rates(found: Forecasts, models: list[str]) -> Table:
    by_case, rows = {(p.rank, p.size, p.model): p for p in found.predictions}, []
    for rank, size in sorted({key[:2] for key in by_case}):
        first, others = by_case[rank, size, models[0]], [by_case.get((rank, size, model)) for model in models[1:]]
        basis = "measured" if (rank, size, "exact") in by_case else "forecast"
        cells = [interval(first.rate, first.low, first.high), *(percent(p.rate if p else None) for p in others)]
        rows.append([f"{size:,}", str(rank), basis, *cells])
    return Table(["gallery", "rank", "", f"{models[0]} (95% interval)", *models[1:]], rows, "Identification rates")


def _errors(row: OpenSetRates) -> list[str]:
    return [interval(row.fpir, row.fpir_low, row.fpir_high), interval(row.fnir, row.fnir_low, row.fnir_high)]


def _open_set(found: Forecasts) -> Iterator[Table]:
    def cells(case: Any, row: OpenSetRates | None) -> list[str]:
        figures = [f"{row.threshold:.9g}", *_errors(row)] if row else ["out of reach", "-", "-"]
        return [f"{case.size:,}", str(case.rank), *figures]

    header = ["gallery", "rank", "threshold", "FPIR", "FNIR"]
    note = (
        "FPIR is the share of searches for a stranger that return someone. "
        "FNIR is the share of searches for an enrolled person that do not find them."
    )
    rows = [[row.model, *cells(row, row)] for row in found.open_set if row.model != "exact"]
    yield Table(["model", *header], rows, "False alarms and misses at a threshold", note)
    rows = [[f"{100 * point.target_fpir:g}%", *cells(point, point.rates)] for point in found.operating_points]
    yield Table(["target FPIR", *header], rows, "Thresholds for a target FPIR", note)


def _capacities(found: Forecasts) -> Table:
    rows = [
        [f"{100 * c.target_rate:g}%", str(c.rank), *(f"{n:,}" if n else "none" for n in (c.size, c.safe_size))]
        for c in found.capacities
    ]
    return Table(["target rate", "rank", "largest gallery", "by the interval's low end"], rows, "Capacity")


def _backtests(found: Forecasts, models: list[str]) -> Table:
    bias = {(test.testers, test.model): test.bias for test in found.backtests}
    models = [model for model in models if model != "exact"]
    rows = [
        [f"{testers:,} testers", *(points(bias[testers, model]) for model in models)]
        for testers in dict.fromkeys(test.testers for test in found.backtests)
    ]
    return Table(["from", *models], rows, "Backtest: mean error in points when the measured rank-1 rate is forecast")


def groups(cohorts: Cohorts) -> Table:
    sizes, rows = sorted({cohorts.size, cohorts.groups[0].predictions[-1].size}), []
    for group in cohorts.groups:
        found = [interval(p.rate, p.low, p.high) for p in group.predictions if p.rank == 1 and p.size in sizes]
        errors = [cell for row in group.open_set if row.size == cohorts.size for cell in _errors(row)]
        note = "too small to judge" if group.too_small else ""
        rows.append([group.name, f"{group.owners:,}", *found, *(errors or "--"), note])
    fpir = "FPIR" if cohorts.threshold is None else f"FPIR at {cohorts.threshold:.9g}"
    return Table([cohorts.attribute, "owners", *(f"rank 1 at {size:,}" for size in sizes), fpir, "FNIR", ""], rows)


def disparities(cohorts: Cohorts) -> list[str]:
    return [
        f"Worst {'miss rate' if d.figure == 'miss' else d.figure.upper()}: {printable(cohorts.attribute)} "
        f"{printable(d.group)}, {d.ratio:.2f} times the overall one ({d.low:.2f} to {d.high:.2f})"
        for d in cohorts.disparities
        if d.size == cohorts.size
    ]


def _change(change: Difference | None) -> list[str]:
    if change is None:
        return ["", ""]
    return [f"{points(change.difference)} ({points(change.low)} to {points(change.high)})", change.verdict]


def differences(found: Comparison) -> Table:
    rows = [
        [
            f"{d.size:,}",
            str(d.rank),
            "measured" if d.measured else "forecast",
            percent(d.old),
            percent(d.new),
            *_change(d),
        ]
        for d in found.differences
    ]
    return Table(["gallery", "rank", "", "old", "new", "change in points (95% interval)", ""], rows)


def trend(found: History) -> Table:
    rows = []
    for audit in found.audits:
        facts = [
            audit.name,
            audit.finished[:10],
            f"{audit.gallery_size:,}",
            interval(audit.rate, audit.low, audit.high),
        ]
        rows.append([*facts, *_change(audit.change), "" if audit.passed else "failed a gate"])
    return Table(["audit", "finished", "gallery", f"rank 1 at {found.size:,}", "change in points", "", ""], rows)


def data_frame(document: object, name: str) -> pd.DataFrame:
    """See ``Result.table``."""
    import pandas as pd

    lists = dict(_lists_in(type(document)))
    found = [name] if name in lists else [path for path in lists if path.endswith(f".{name}")]
    if len(found) != 1:
        raise InputError(f"{name!r} is not the name of one list of rows. Choose from: {', '.join(found or lists)}.")
    rows: list[tuple[dict[str, Any], Any]] = [({}, document)]  # Each value, with the columns of the rows that hold it.
    for step in found[0].split("."):
        rows = [(outer, getattr(value, step)) for outer, value in rows]
        if rows and isinstance(rows[0][1], tuple):
            rows = [(outer | _columns(row), row) for outer, value in rows for row in value]
    empty = [each.name for each in fields(lists[found[0]])]
    return pd.DataFrame([columns for columns, _ in rows], columns=None if rows else empty)


def _lists_in(kind: type, prefix: str = "") -> Iterator[tuple[str, type]]:
    """The path of each list of rows in a dataclass, and the type of its rows."""
    for name, hint in get_type_hints(kind).items():
        inner = get_args(hint)[0] if get_origin(hint) is tuple else hint
        if is_dataclass(inner) and isinstance(inner, type):
            if inner is not hint:
                yield prefix + name, inner
            yield from _lists_in(inner, f"{prefix}{name}.")


def _columns(row: Any) -> dict[str, Any]:
    """The fields of a single row within this one get dotted names, such as an operating point's ``rates.fnir``."""
    columns = {}
    for name, hint in get_type_hints(type(row)).items():
        value, inner = getattr(row, name), next(filter(is_dataclass, get_args(hint)), None)
        if inner is None:
            columns[name] = value
        elif get_origin(hint) is not tuple:
            columns |= {f"{name}.{each.name}": getattr(value, each.name, None) for each in fields(inner)}
    return columns
