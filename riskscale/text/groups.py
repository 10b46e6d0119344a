"""Who bears the errors, as tables and sentences."""

from riskscale.findings import AtRisk, Cohorts, Disparity
from riskscale.text.cells import fnir_cell, fpir_cell, rate_cell, threshold_cell
from riskscale.text.layout import Table
from riskscale.text.wording import FIGURES

# A table with a column for each group is left out if it would be wider than this.
_MOST_COLUMNS = 12
# The same level as that of the 95% intervals.
_SIGNIFICANCE = 0.05


def rates(cohorts: Cohorts) -> Table:
    return _groups_with_mates(cohorts) if cohorts.has_mates else _groups_without_labels(cohorts)


def _groups_with_mates(cohorts: Cohorts) -> Table:
    """Each group's rank-1 rate at the measured and the largest size, and its FPIR and FNIR at the measured size."""
    largest_size = cohorts.groups[0].predictions[-1].size
    sizes = sorted({cohorts.size, largest_size})
    rows = []
    for group in cohorts.groups:
        rank1_rates = [
            rate_cell(prediction)
            for prediction in group.predictions
            if prediction.rank == 1 and prediction.size in sizes
        ]
        error_rates = []
        for row in group.open_set:
            if row.size == cohorts.size:
                error_rates += [fpir_cell(row), fnir_cell(row)]
        if not error_rates:
            error_rates = ["-", "-"]
        remark = "too small to judge" if group.too_small else ""
        rows.append([group.name, f"{group.owners:,}", *rank1_rates, *error_rates, remark])
    rank1_headings = [f"rank 1 at {size:,}" for size in sizes]
    fpir_heading = "FPIR" if cohorts.threshold is None else f"FPIR at {threshold_cell(cohorts)}"
    return Table([cohorts.attribute, "people", *rank1_headings, fpir_heading, "FNIR", ""], rows)


def _groups_without_labels(cohorts: Cohorts) -> Table:
    fpir_headings = [f"FPIR at {threshold_cell(cohorts)} among {row.size:,}" for row in cohorts.groups[0].open_set]
    rows = []
    for group in cohorts.groups:
        fpirs = [fpir_cell(row) for row in group.open_set]
        rows.append([group.name, f"{group.owners:,}", *fpirs])
    return Table([cohorts.attribute, "records", *fpir_headings], rows)


def disparities(cohorts: Cohorts) -> Table:
    """At the measured size and the largest."""
    largest_size = max((disparity.size for disparity in cohorts.disparities), default=0)
    header = ["", "gallery", "worst", "best", "worst / best", "/ overall", "/ geometric mean", "Gini"]
    rows = [
        [
            FIGURES[disparity.figure].removeprefix("the "),
            f"{disparity.size:,}",
            disparity.group,
            disparity.best_group or "-",
            _worst_over_best_cell(disparity),
            _ratio_cell(disparity.ratio),
            _ratio_cell(disparity.over_geometric_mean),
            _ratio_cell(disparity.gini),
        ]
        for disparity in cohorts.disparities
        if disparity.size in (cohorts.size, largest_size)
    ]
    note = "The range of worst / best allows for the number of groups. If it starts at 1, the gap may be chance."
    return Table(header, rows, title="How far apart the groups are", note=note)


def _ratio_cell(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def _worst_over_best_cell(disparity: Disparity) -> str:
    if disparity.best_group is None:
        return "-"
    low = _ratio_cell(disparity.over_best_low)
    high = "any" if disparity.over_best_high is None else _ratio_cell(disparity.over_best_high)
    return f"{_ratio_cell(disparity.over_best)} ({low} to {high})"


def false_candidates(cohorts: Cohorts) -> Table:
    false_alarms_of: dict[str, list[str]] = {}
    for cell in cohorts.false_candidates:
        false_alarms_of.setdefault(cell.probe_group, []).append(f"{cell.false_alarms:,}")
    rows = [[probe_group, *false_alarms] for probe_group, false_alarms in false_alarms_of.items()]
    candidate_groups = dict.fromkeys(cell.candidate_group for cell in cohorts.false_candidates)
    if len(candidate_groups) > _MOST_COLUMNS:
        rows = []
    title = "False alarms, by the probe's group (rows) and the false candidate's (columns)"
    return Table([cohorts.attribute, *candidate_groups], rows, title=title)


def owners_differ(at_risk: AtRisk) -> str:
    p_value = at_risk.owner_p_value
    if p_value is None:
        return (
            "The data cannot tell whether some people are missed more than others: that takes several searches of each."
        )
    verdict = "Some people are" if p_value <= _SIGNIFICANCE else "There is no clear sign that some people are"
    return f"{verdict} missed more often than chance would explain (p = {p_value:.2g})."
