"""Comparisons and histories, as tables and sentences."""

from collections.abc import Iterable, Iterator, Sequence

from riskscale.findings import BETTER, NO_SIGNIFICANT_CHANGE, WORSE, Crossing, Difference, Entry, HistoryFields, Ranked
from riskscale.text.cells import basis_cell
from riskscale.text.layout import Table
from riskscale.text.wording import change_in_points, decimals_for, figure_of, given_percent, interval, percent, score

_MOST_TOLD = 4  # Of the changes, in sentences at the top of a page. Its table has them all.


def overall(changes: Sequence[Difference]) -> str:
    """The verdicts of some changes, as one."""
    verdicts = {change.verdict for change in changes}
    if {WORSE, BETTER} <= verdicts:
        return "mixed"
    for verdict in (WORSE, BETTER, NO_SIGNIFICANT_CHANGE):
        if verdict in verdicts:
            return verdict
    return "not compared"


def most_telling(changes: Sequence[Difference]) -> list[Difference]:
    """The worse ones first, and then the better."""
    order = (WORSE, BETTER, NO_SIGNIFICANT_CHANGE)
    return sorted(changes, key=lambda change: order.index(change.verdict))[:_MOST_TOLD]


def leaders(places: Sequence[Ranked]) -> list[str]:
    """A sentence for each figure and size, on the audit that is first."""
    rankings: dict[tuple[int, str], list[Ranked]] = {}
    for place in places:
        rankings.setdefault((place.size, figure_of(place)), []).append(place)
    sentences = []
    for (size, figure), (best, *_) in list(rankings.items())[:_MOST_TOLD]:
        value = interval(best.value, best.low, best.high, best.untested)
        beaten = ", ".join(best.better_than)
        lead = f"It is significantly better than {beaten}." if beaten else "Its lead may be chance."
        sentences.append(f"By {figure} among {size:,}: {best.audit}, with {value}. {lead}")
    return sentences


def crossing(found: Crossing) -> str:
    verb = "cross" if found.measured else "are forecast to cross"
    return f"The curves {verb} near {found.size:,}: beyond it, the {found.better_beyond} one is better."


def change_in_words(change: Difference) -> str:
    decimals = decimals_for(change.low, change.high)
    figure = figure_of(change)
    basis = "went" if change.measured else "is forecast to go"
    return (
        f"Among {change.size:,}, {figure} {basis} from {percent(change.old, decimals)} to "
        f"{percent(change.new, decimals)}: {change.verdict}."
    )


def _change_cells(change: Difference | None) -> list[str]:
    return ["", ""] if change is None else [change_in_points(change), change.verdict]


def differences(changes: Iterable[Difference]) -> Table:
    header = ["gallery", "", "", "old", "new", "change in points (95% interval)", ""]
    rows = []
    for change in changes:
        figure = figure_of(change).removeprefix("the ")
        decimals = decimals_for(change.low, change.high)
        old = percent(change.old, decimals)
        new = percent(change.new, decimals)
        rows.append([f"{change.size:,}", figure, basis_cell(change.measured), old, new, *_change_cells(change)])
    return Table(header, rows)


def ranking(places: Iterable[Ranked]) -> Table:
    header = ["gallery", "", "audit", "", "value (95% interval)", "significantly better than"]
    rows = [
        [
            f"{place.size:,}",
            figure_of(place).removeprefix("the "),
            place.audit,
            basis_cell(place.measured),
            interval(place.value, place.low, place.high, place.untested),
            ", ".join(place.better_than) or "-",
        ]
        for place in places
    ]
    return Table(header, rows, title="The best first")


def trends(history: HistoryFields) -> Iterator[Table]:
    """A table for each figure that is followed."""
    if history.target_fpir is not None:
        fnirs = [interval(audit.fnir, audit.fnir_low, audit.fnir_high) for audit in history.audits]
        yield _trend(history, f"FNIR at FPIR {given_percent(history.target_fpir)} and", fnirs, figure="fnir")
    for threshold in history.thresholds:
        fpirs = [_fpir_at(audit, threshold) for audit in history.audits]
        yield _trend(history, f"FPIR at threshold {score(threshold)} and", fpirs, figure="fpir", threshold=threshold)
    follows_only_fpir = history.target_fpir is None and history.threshold is not None
    if not follows_only_fpir or any(audit.rate for audit in history.audits):
        rank1_rates = [interval(audit.rate, audit.low, audit.high) for audit in history.audits]
        yield _trend(history, "rank 1", rank1_rates, figure="rate")


def _trend(
    history: HistoryFields, heading: str, estimates: list[str], *, figure: str, threshold: float | None = None
) -> Table:
    """A row for each audit, with its estimate of one figure and the change in that figure."""
    header = ["audit", "finished", "gallery", f"{heading} at {history.size:,}", "change in points", "", ""]
    rows = []
    for audit, estimate in zip(history.audits, estimates, strict=True):
        date = audit.finished[: len("YYYY-MM-DD")]
        change = _change_in(audit, figure, threshold)
        remark = "" if audit.passed else "failed a gate"
        rows.append([audit.name, date, f"{audit.gallery_size:,}", estimate, *_change_cells(change), remark])
    return Table(header, rows)


def _fpir_at(audit: Entry, threshold: float) -> str:
    for row in audit.fpirs:
        if row.threshold == threshold:
            return interval(row.fpir, row.low, row.high)
    return "-"


def _change_in(audit: Entry, figure: str, threshold: float | None) -> Difference | None:
    for change in (audit.change, *audit.open_set_changes):
        if change and change.figure == figure and change.threshold == threshold:
            return change
    return None
