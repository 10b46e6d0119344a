"""Results as tables, each written once for the terminal, the report and a notebook."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, TypeAlias

from riskscale.text.wording import (
    FIGURES,
    bound,
    change_in_points,
    count,
    decimals_for,
    figure_of,
    interval,
    percent,
    points,
    rounded,
    score,
)

if TYPE_CHECKING:
    from riskscale.result import (
        AtRisk,
        Cohorts,
        Comparison,
        Difference,
        DuplicateSearch,
        Entry,
        Forecasts,
        History,
        OpenSetRates,
        OperatingPoint,
        Result,
    )


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    note: str = ""  # For the report, whose reader may not know the words.


_MOST_COLUMNS = 12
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
        marked = (
            re.sub(r" \(([^()]+ to [^()]+|guess [^()]+)\)$", r" <small>\1</small>", escape(cell)) for cell in cells
        )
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
    if found := result.duplicates:
        new = "" if found.new_likely_pairs is None else f", {found.new_likely_pairs:,} new"
        return (
            f"{found.records:,} records: {found.crowded:,} near to too many others, "
            f"{found.not_comparable:,} not comparable\n"
            f"{found.likely_pairs:,} pairs are likely duplicates ({found.copies:,} copies{new}); "
            f"the strongest {found.pairs:,} pairs are listed"
        )
    counts, first = result.counts, result.measured.cmc[0]
    ties = f" (ties: {percent(first.worst)} to {percent(first.best)})" if first.worst < first.best else ""
    fits = [f"{name.title()} R² {fit.r2:.3f}" for name, fit in vars(result.fits).items() if fit]
    return (
        f"{counts.mated_probes:,} mated probes of {counts.owners:,} owners ({counts.failed_probes:,} failed), "
        f"{counts.non_mated_probes:,} non-mated; gallery of {counts.gallery_size:,}\n"
    ) + "; ".join(
        [
            f"Measured: rank 1 {rounded(first.rate, first.low, first.high)}{ties}",
            f"EER {percent(result.measured.eer)}",
            *fits,
        ]
    )


def gates(result: Result) -> list[str]:
    return [f"Gate {'passed' if verdict.passed else 'FAILED'}: {verdict.message}" for verdict in result.gates]


def answers(found: Forecasts, asked: Iterable[str] = ()) -> list[Table]:
    """Every table that has rows. A new question's table goes in this list, and so appears in all three places."""
    if not found.predictions:
        return [
            table for table in (*_without_labels(found), _workloads(found), _open_set_backtests(found)) if table.rows
        ]
    models = list(dict.fromkeys(["recommended", "weibull", "binomial", *asked]))
    tables = [
        overview(found),
        *_open_set(found),
        _workloads(found),
        _open_set_capacities(found),
        _capacities(found),
        rates(found, models),
        _backtests(found, models),
        _open_set_backtests(found),
    ]
    return [table for table in tables if table.rows]


def overview(found: Forecasts) -> Table:
    """FNIR at each target FPIR beside the identification rate, at the first rank that was asked for."""
    rank, measured = found.predictions[0].rank, {p.size for p in found.predictions if p.model == "exact"}
    fnir = {(p.target_fpir, p.size): p.rates for p in found.operating_points if p.rank == rank}
    targets, rows = list(dict.fromkeys(target for target, _ in fnir)), []
    for p in found.predictions:
        if (p.model, p.rank) == ("recommended", rank):
            misses = [_errors(row)[1] if (row := fnir[target, p.size]) else "-" for target in targets]
            basis = "measured" if p.size in measured else "forecast"
            rows.append([f"{p.size:,}", basis, *misses, interval(p.rate, p.low, p.high, p.untested)])
    header = ["gallery", "", *(f"FNIR at FPIR {100 * target:g}%" for target in targets), f"found at rank {rank}"]
    note = (
        "FPIR is the share of searches for a stranger that return someone: false alarms. "
        "FNIR is the share of searches for an enrolled person that do not return them: misses."
    )
    return Table(header, rows, "Misses at a fixed rate of false alarms, with 95% intervals", note)


def rates(found: Forecasts, models: list[str]) -> Table:
    by_case, rows = {(p.rank, p.size, p.model): p for p in found.predictions}, []
    for rank, size in sorted({key[:2] for key in by_case}):
        first, others = by_case[rank, size, models[0]], [by_case.get((rank, size, model)) for model in models[1:]]
        basis = "measured" if (rank, size, "exact") in by_case else "forecast"
        cells = [
            interval(first.rate, first.low, first.high, first.untested),
            *(percent(p.rate if p else None) for p in others),
        ]
        rows.append([f"{size:,}", str(rank), basis, *cells])
    return Table(
        ["gallery", "rank", "", f"{models[0]} (95% interval)", *models[1:]], rows, "Identification rates, by model"
    )


def _errors(row: OpenSetRates) -> list[str]:
    fpir = interval(row.fpir, row.fpir_low, row.fpir_high, row.untested)
    if row.false_alarms_seen == 0 and row.fpir_high is not None:
        fpir = f"none seen; {bound(row.fpir_high)}"
    return [fpir, interval(row.fnir, row.fnir_low, row.fnir_high, row.untested)]


def _open_set(found: Forecasts) -> Iterator[Table]:
    every_row = [*found.open_set, *(point.rates for point in found.operating_points if point.rates)]
    has_strangers = any(row.fpir_non_mated_high is not None for row in every_row)
    header = ["gallery", "rank", "threshold", "FPIR", "FNIR"]
    if any(notice.code == "strangers-differ" for notice in found.warnings):
        header[3] = "FPIR of strangers"
    elif has_strangers:
        header.append("FPIR of strangers alone")

    def cells(case: OperatingPoint | OpenSetRates, row: OpenSetRates | None) -> list[str]:
        figures = ["out of reach", "-", "-", "-"]
        if row:
            strangers = interval(row.fpir_non_mated, row.fpir_non_mated_low, row.fpir_non_mated_high, row.untested)
            figures = [score(row.threshold), *_errors(row), strangers]
        return [f"{case.size:,}", str(case.rank), *figures][: len(header)]

    rank = found.predictions[0].rank
    rows = [[f"{100 * p.target_fpir:g}%", *cells(p, p.rates)] for p in found.operating_points if p.rank == rank]
    note = "Where the audit saw no false alarm, its counts give only a bound, and the threshold is extrapolated."
    yield Table(["target FPIR", *header], rows, "Thresholds for those rates of false alarms", note)
    rows = [[row.model, *cells(row, row)] for row in found.open_set if row.model != "exact"]
    yield Table(["model", *header], rows, "False alarms and misses at the given thresholds")


def _without_labels(found: Forecasts) -> Iterator[Table]:
    """Each figure beside the same one with the likely duplicates set aside."""

    def cells(row: OpenSetRates | None) -> list[str]:
        return [score(row.threshold), _errors(row)[0]] if row else ["out of reach", "-"]

    aside = {(p.target_fpir, p.size): p.rates for p in found.operating_points_without_duplicates}
    rows = [
        [f"{100 * p.target_fpir:g}%", f"{p.size:,}", *cells(p.rates), cells(aside.get((p.target_fpir, p.size)))[0]]
        for p in found.operating_points
    ]
    note = (
        "FPIR is the share of searches for a stranger that return someone. Where none was seen, only a bound is given."
    )
    header = ["target FPIR", "gallery", "threshold", "FPIR", "threshold without duplicates"]
    yield Table(header, rows, "Thresholds for a rate of false alarms", note)
    others = {(row.threshold, row.size): row for row in found.open_set_without_duplicates}
    rows = [
        [f"{row.size:,}", *cells(row), cells(others.get((row.threshold, row.size)))[1]]
        for row in found.open_set
        if row.model == "recommended"
    ]
    yield Table(
        ["gallery", "threshold", "FPIR", "FPIR without duplicates"], rows, "False alarms at the given thresholds"
    )


def strongest_pairs(found: DuplicateSearch, most: int, redact: bool = False) -> Table:
    rows = []
    for pair in found.strongest[:most]:
        names = ["(withheld)"] * 2 if redact else [pair.id_a, pair.id_b]
        chance = "-" if pair.by_chance is None else count(pair.by_chance)
        rows.append(
            [*names, f"{pair.score:.6g}", f"{pair.strength:.3f}", str(pair.group), chance, "new" if pair.new else ""]
        )
    header = ["record", "record", "score", "strength", "group", "as strong by chance", ""]
    note = "Strength is 1 for copies, and 0 for a pair that is no nearer than each record's next ten neighbours."
    return Table(header, rows, "The strongest pairs", note)


def _workloads(found: Forecasts) -> Table:
    rows = []
    for each in found.workloads:
        work = f"{each.searches:,} {'searches' if each.kind == 'searches' else 'enrolments'}"
        purpose = f"FPIR {100 * each.target_fpir:g}%" if each.target_fpir else ""
        purpose = f"{each.review_budget:,} reviews" if each.review_budget else purpose
        expected = "-" if each.false_alarms is None else count(each.false_alarms)
        limits = "" if each.low is None or each.high is None else f" ({count(each.low)} to {count(each.high)})"
        threshold = "out of reach" if each.threshold is None else score(each.threshold)
        rows.append([work, f"{each.size:,}", threshold, purpose, expected + limits])
    return Table(["work", "gallery", "threshold", "chosen for", "false alarms"], rows, "Workload")


def _open_set_capacities(found: Forecasts) -> Table:
    rows = [
        [
            *(f"{100 * x:g}%" for x in (c.target_fnir, c.target_fpir)),
            *(f"{n:,}" if n else "none" for n in (c.safe_size, c.size)),
        ]
        for c in found.open_set_capacities
    ]
    header = ["target FNIR", "at FPIR", "largest safe gallery", "best estimate"]
    return Table(header, rows, "Capacity at a fixed rate of false alarms")


def _open_set_backtests(found: Forecasts) -> Table:
    rows, header = [], ["from", "FPIR", "forecast", *["FNIR", "forecast"] * bool(found.predictions)]
    for test in found.open_set_backtests:
        figures = (percent(each, 1) for each in (test.fpir, test.forecast, test.fnir, test.fnir_forecast))
        rows.append([f"{test.testers:,} testers", *figures][: len(header)])
    return Table(header, rows, "Backtest: measured error rates, and their mean forecasts")


def _capacities(found: Forecasts) -> Table:
    rows = [
        [f"{100 * c.target_rate:g}%", str(c.rank), *(f"{n:,}" if n else "none" for n in (c.safe_size, c.size))]
        for c in found.capacities
    ]
    return Table(["target rate", "rank", "largest safe gallery", "best estimate"], rows, "Capacity by rank")


def _backtests(found: Forecasts, models: list[str]) -> Table:
    bias = {(test.testers, test.model): test.bias for test in found.backtests}
    models = [model for model in models if model != "exact"]
    rows = [
        [f"{testers:,} testers", *(points(bias[testers, model]) for model in models)]
        for testers in dict.fromkeys(test.testers for test in found.backtests)
    ]
    return Table(["from", *models], rows, "Backtest: mean error in points when the measured rank-1 rate is forecast")


def groups(cohorts: Cohorts) -> Table:
    if not cohorts.groups[0].predictions:  # A gallery without labels.
        rows = [[g.name, f"{g.owners:,}", *(_errors(row)[0] for row in g.open_set)] for g in cohorts.groups]
        header = [f"FPIR at {score(row.threshold)} among {row.size:,}" for row in cohorts.groups[0].open_set]
        return Table([cohorts.attribute, "records", *header], rows)
    sizes, rows = sorted({cohorts.size, cohorts.groups[0].predictions[-1].size}), []
    for group in cohorts.groups:
        found = [
            interval(p.rate, p.low, p.high, p.untested) for p in group.predictions if p.rank == 1 and p.size in sizes
        ]
        errors = [cell for row in group.open_set if row.size == cohorts.size for cell in _errors(row)]
        note = "too small to judge" if group.too_small else ""
        rows.append([group.name, f"{group.owners:,}", *found, *(errors or "--"), note])
    fpir = "FPIR" if cohorts.threshold is None else f"FPIR at {score(cohorts.threshold)}"
    return Table([cohorts.attribute, "owners", *(f"rank 1 at {size:,}" for size in sizes), fpir, "FNIR", ""], rows)


def disparities(cohorts: Cohorts) -> Table:
    def times(ratio: float | None) -> str:
        return "-" if ratio is None else f"{ratio:.2f}"

    rows, sizes = [], (cohorts.size, max((d.size for d in cohorts.disparities), default=0))
    for d in (d for d in cohorts.disparities if d.size in sizes):
        most = "any" if d.over_best_high is None else times(d.over_best_high)
        over_best = "-" if d.best_group is None else f"{times(d.over_best)} ({times(d.over_best_low)} to {most})"
        spread = [over_best, *map(times, (d.ratio, d.over_geometric_mean, d.gini))]
        rows.append([FIGURES[d.figure].removeprefix("the "), f"{d.size:,}", d.group, d.best_group or "-", *spread])
    header = ["", "gallery", "worst", "best", "worst / best", "/ overall", "/ geometric mean", "Gini"]
    note = "The range of worst / best allows for the number of groups. If it starts at 1, the gap may be chance."
    return Table(header, rows, "How far apart the groups are", note)


def false_candidates(cohorts: Cohorts) -> Table:
    rows: dict[str, list[str]] = {}
    for cell in cohorts.false_candidates:
        rows.setdefault(cell.probe_group, [cell.probe_group]).append(f"{cell.false_alarms:,}")
    columns = dict.fromkeys(cell.candidate_group for cell in cohorts.false_candidates)
    title = "False alarms, by the probe's group (rows) and the false candidate's (columns)"
    return Table([cohorts.attribute, *columns], list(rows.values()) if len(columns) <= _MOST_COLUMNS else [], title)


def owners_differ(people: AtRisk) -> str:
    if people.owner_p_value is None:
        return (
            "The data cannot tell whether some owners are missed more than others: that takes several probes of each."
        )
    verdict = "Some owners are" if people.owner_p_value <= 0.05 else "There is no clear sign that some owners are"
    return f"{verdict} missed more often than chance would explain (p = {people.owner_p_value:.2g})."


def _change(change: Difference | None) -> list[str]:
    return ["", ""] if change is None else [change_in_points(change), change.verdict]


def differences(found: Comparison) -> Table:
    rows = []
    for d in (*found.open_set_differences, *found.differences):
        rates = [percent(rate, decimals_for(d.low, d.high)) for rate in (d.old, d.new)]
        rows.append(
            [
                f"{d.size:,}",
                figure_of(d).removeprefix("the "),
                "measured" if d.measured else "forecast",
                *rates,
                *_change(d),
            ]
        )
    return Table(["gallery", "", "", "old", "new", "change in points (95% interval)", ""], rows)


def ranking(found: Comparison) -> Table:
    rows = [
        [
            f"{r.size:,}",
            figure_of(r).removeprefix("the "),
            r.audit,
            "measured" if r.measured else "forecast",
            interval(r.value, r.low, r.high, r.untested),
            ", ".join(r.better_than) or "-",
        ]
        for r in found.ranking
    ]
    return Table(
        ["gallery", "", "audit", "", "value (95% interval)", "significantly better than"], rows, "The best first"
    )


def trends(found: History) -> Iterator[Table]:
    """A table for each figure that is followed."""

    def table(name: str, intervals: list[str], figure: str, threshold: float | None = None) -> Table:
        rows = []
        for audit, estimate in zip(found.audits, intervals, strict=True):
            changes = filter(None, (audit.change, *audit.open_set_changes))
            change = next((row for row in changes if (row.figure, row.threshold) == (figure, threshold)), None)
            facts = [audit.name, audit.finished[:10], f"{audit.gallery_size:,}"]
            rows.append([*facts, estimate, *_change(change), "" if audit.passed else "failed a gate"])
        return Table(["audit", "finished", "gallery", f"{name} at {found.size:,}", "change in points", "", ""], rows)

    def fpir(audit: Entry, threshold: float) -> str:
        return next((interval(row.fpir, row.low, row.high) for row in audit.fpirs if row.threshold == threshold), "-")

    if found.target_fpir is not None:
        fnirs = [interval(audit.fnir, audit.fnir_low, audit.fnir_high) for audit in found.audits]
        yield table(f"FNIR at FPIR {100 * found.target_fpir:g}% and", fnirs, "fnir")
    for threshold in found.thresholds:
        fpirs = [fpir(audit, threshold) for audit in found.audits]
        yield table(f"FPIR at threshold {score(threshold)} and", fpirs, "fpir", threshold)
    if found.target_fpir is not None or found.threshold is None or any(audit.rate for audit in found.audits):
        yield table("rank 1", [interval(audit.rate, audit.low, audit.high) for audit in found.audits], "rate")
