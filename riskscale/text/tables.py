"""Results as tables, each written once for the terminal, the report and a notebook."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from riskscale.findings import (
    AtRisk,
    Cohorts,
    Counts,
    Difference,
    Disparity,
    DuplicateSearch,
    Entry,
    Fits,
    ForecastFields,
    HistoryFields,
    Measured,
    OpenSetRates,
    Ranked,
    Returned,
    Review,
    Verdict,
    Workload,
)
from riskscale.text import running_system
from riskscale.text.cells import OUT_OF_REACH, fnir_cell, fpir_cell, rate_cell, strangers_fpir_cell, threshold_cell
from riskscale.text.layout import Table
from riskscale.text.wording import (
    FIGURES,
    change_in_points,
    count,
    decimals_for,
    figure_of,
    given_percent,
    interval,
    percent,
    points,
    rounded,
    score,
)

# The warnings that put every figure in doubt. They are shown before any figure.
DOUBTS = (
    "worse-than-chance",
    "no-better-than-chance",
    "copied-probes",
    "cut-at-threshold",
    "junk-label",
    "similar-ids",
    "owners-among-distractors",
    "lists-do-not-match",
)
# A table with a column for each group is left out if it would be wider than this.
_MOST_COLUMNS = 12
# The same level as that of the 95% intervals.
_SIGNIFICANCE = 0.05


def _basis(is_measured: bool) -> str:
    return "measured" if is_measured else "forecast"


def _capacity_cell(gallery_size: int | None) -> str:
    return f"{gallery_size:,}" if gallery_size else "none"


def doubts(forecasts: ForecastFields) -> list[str]:
    return [f"CHECK THE INPUT: {notice.message}" for notice in forecasts.warnings if notice.code in DOUBTS]


def audit_headline(counts: Counts, measured: Measured, fits: Fits, has_index: bool) -> str:
    searched = (
        f"{counts.mated_probes:,} mated probes of {counts.owners:,} owners ({counts.failed_probes:,} failed), "
        f"{counts.non_mated_probes:,} non-mated; gallery of {counts.gallery_size:,}"
    )
    rank1 = measured.cmc[0]
    ties = f" (ties: {percent(rank1.worst)} to {percent(rank1.best)})" if rank1.worst < rank1.best else ""
    figures = [f"rank 1 {rounded(rank1.rate, rank1.low, rank1.high)}{ties}", f"EER {percent(measured.eer)}"]
    figures += [f"{model.title()} R² {fit.r2:.3f}" for model, fit in vars(fits).items() if fit]
    heading = "In an exact search" if has_index else "Measured"
    return f"{searched}\n{heading}: {'; '.join(figures)}"


def duplicates_headline(search: DuplicateSearch, review: Review | None) -> str:
    more = " more" if review and review.confirmed else ""
    new = "" if search.new_likely_pairs is None else f", {search.new_likely_pairs:,} new"
    return (
        f"{search.records:,} records: {search.crowded:,} near to too many others, "
        f"{search.not_comparable:,} not comparable\n"
        f"{search.likely_pairs:,}{more} pairs are likely duplicates ({search.copies:,} copies{new}); "
        f"the strongest {search.pairs:,} pairs are listed"
    )


def gates(verdicts: Iterable[Verdict]) -> list[str]:
    return [f"Gate {'passed' if verdict.passed else 'FAILED'}: {verdict.message}" for verdict in verdicts]


def answers(forecasts: ForecastFields, asked_models: Iterable[str] = ()) -> list[Table]:
    """Every table that has rows. A new question's table goes in this list, and so appears in all three places."""
    if forecasts.has_mates:
        models = list(dict.fromkeys(["recommended", "weibull", "binomial", *asked_models]))
        tables = [
            running_system.overlap_range(forecasts),
            *_through_index(forecasts),
            _overview(forecasts),
            *_open_set(forecasts),
            _workloads(forecasts),
            _open_set_capacities(forecasts),
            _capacities(forecasts),
            _rates_by_model(forecasts, models),
            _backtests(forecasts, models),
            _open_set_backtests(forecasts),
        ]
    else:
        tables = [
            _thresholds_without_labels(forecasts),
            _false_alarms_without_labels(forecasts),
            _workloads(forecasts),
            _open_set_backtests(forecasts),
        ]
    return [table for table in tables if table.rows]


def _through_index(forecasts: ForecastFields) -> Iterator[Table]:
    returned = forecasts.returned
    if not returned:
        return

    def basis(size: int) -> str:
        if size == returned.size:
            return "measured"
        return "best case" if size > returned.size else "today's loss"

    note = "These are the figures as deployed, and the gates go by them."
    yield replace(_misses_by_size(returned, basis), title="Misses through the index, with 95% intervals", note=note)
    yield running_system.whose_misses(forecasts, returned)
    yield from running_system.losses_by_group(returned)


def _overview(forecasts: ForecastFields) -> Table:
    measured_sizes = {prediction.size for prediction in forecasts.predictions if prediction.model == "exact"}
    table = _misses_by_size(forecasts, lambda size: _basis(size in measured_sizes))
    if forecasts.returned:
        return replace(table, title="Misses in an exact search, which all the later tables are of")
    return table


def _misses_by_size(forecasts: ForecastFields | Returned, basis: Callable[[int], str]) -> Table:
    """FNIR at each target FPIR beside the identification rate, at the first rank that was asked for."""
    rank = forecasts.predictions[0].rank
    operating_points = [point for point in forecasts.operating_points if point.rank == rank]
    rates_at = {(point.target_fpir, point.size): point.rates for point in operating_points}
    target_fpirs = list(dict.fromkeys(point.target_fpir for point in operating_points))
    rows = []
    for prediction in forecasts.predictions:
        if prediction.model == "recommended" and prediction.rank == rank:
            size = prediction.size
            fnirs = [fnir_cell(rates_at[target, size]) for target in target_fpirs]
            rows.append([f"{size:,}", basis(size), *fnirs, rate_cell(prediction)])
    fnir_headings = [f"FNIR at FPIR {given_percent(target)}" for target in target_fpirs]
    header = ["gallery", "", *fnir_headings, f"found at rank {rank}"]
    note = (
        "FPIR is the share of searches for a stranger that return someone: false alarms. "
        "FNIR is the share of searches for an enrolled person that do not return them: misses."
    )
    return Table(header, rows, title="Misses at a fixed rate of false alarms, with 95% intervals", note=note)


def _rates_by_model(forecasts: ForecastFields, models: list[str]) -> Table:
    """Only the first model's rate has its interval."""
    main_model, *other_models = models
    predictions = {(row.rank, row.size, row.model): row for row in forecasts.predictions}
    ranks_and_sizes = sorted({(row.rank, row.size) for row in forecasts.predictions})
    rows = []
    for rank, size in ranks_and_sizes:
        is_measured = (rank, size, "exact") in predictions
        cells = [f"{size:,}", str(rank), _basis(is_measured), rate_cell(predictions[rank, size, main_model])]
        for model in other_models:
            prediction = predictions.get((rank, size, model))
            cells.append(percent(prediction.rate if prediction else None))
        rows.append(cells)
    header = ["gallery", "rank", "", f"{main_model} (95% interval)", *other_models]
    return Table(header, rows, title="Identification rates, by model")


def _open_set(forecasts: ForecastFields) -> Iterator[Table]:
    """FPIR and FNIR at the threshold for each target FPIR, and then at each given threshold."""
    all_rates = [*forecasts.open_set, *(point.rates for point in forecasts.operating_points if point.rates)]
    has_strangers = any(rates.fpir_non_mated_high is not None for rates in all_rates)
    strangers_differ = any(notice.code == "strangers-differ" for notice in forecasts.warnings)
    # Where strangers differ, FPIR is already theirs alone.
    shows_strangers_apart = has_strangers and not strangers_differ
    header = ["gallery", "rank", "threshold", "FPIR of strangers" if strangers_differ else "FPIR", "FNIR"]
    if shows_strangers_apart:
        header.append("FPIR of strangers alone")

    def cells(size: int, rank: int, rates: OpenSetRates | None) -> list[str]:
        row = [f"{size:,}", str(rank), threshold_cell(rates), fpir_cell(rates), fnir_cell(rates)]
        if shows_strangers_apart:
            row.append(strangers_fpir_cell(rates))
        return row

    first_rank = forecasts.predictions[0].rank
    at_targets = [
        [given_percent(point.target_fpir), *cells(point.size, point.rank, point.rates)]
        for point in forecasts.operating_points
        if point.rank == first_rank
    ]
    note = "Where the audit saw no false alarm, its counts give only a bound, and the threshold is extrapolated."
    yield Table(["target FPIR", *header], at_targets, title="Thresholds for those rates of false alarms", note=note)

    at_thresholds = [
        [rates.model, *cells(rates.size, rates.rank, rates)] for rates in forecasts.open_set if rates.model != "exact"
    ]
    yield Table(["model", *header], at_thresholds, title="False alarms and misses at the given thresholds")


def _thresholds_without_labels(forecasts: ForecastFields) -> Table:
    without_duplicates = {
        (point.target_fpir, point.size): point.rates for point in forecasts.operating_points_without_duplicates
    }
    header = ["target FPIR", "gallery", "threshold", "FPIR", "threshold without duplicates"]
    rows = [
        [
            given_percent(point.target_fpir),
            f"{point.size:,}",
            threshold_cell(point.rates),
            fpir_cell(point.rates),
            threshold_cell(without_duplicates.get((point.target_fpir, point.size))),
        ]
        for point in forecasts.operating_points
    ]
    note = (
        "FPIR is the share of searches for a stranger that return someone. Where none was seen, only a bound is given."
    )
    if all(row[-1] == row[header.index("threshold")] for row in rows):  # The review has brought the two together.
        header = header[:-1]
        rows = [row[:-1] for row in rows]
    return Table(header, rows, title="Thresholds for a rate of false alarms", note=note)


def _false_alarms_without_labels(forecasts: ForecastFields) -> Table:
    without_duplicates = {(rates.threshold, rates.size): rates for rates in forecasts.open_set_without_duplicates}
    header = ["gallery", "threshold", "FPIR", "FPIR without duplicates"]
    rows = [
        [
            f"{rates.size:,}",
            threshold_cell(rates),
            fpir_cell(rates),
            fpir_cell(without_duplicates.get((rates.threshold, rates.size))),
        ]
        for rates in forecasts.open_set
        if rates.model == "recommended"
    ]
    return Table(header, rows, title="False alarms at the given thresholds")


def strongest_pairs(search: DuplicateSearch, most: int, redact: bool = False) -> Table:
    header = ["record", "record", "score", "strength", "group", "as strong by chance", ""]
    rows = []
    for pair in search.strongest[:most]:
        ids = ["(withheld)", "(withheld)"] if redact else [pair.id_a, pair.id_b]
        by_chance = "-" if pair.by_chance is None else count(pair.by_chance)
        remark = "new" if pair.new else ""
        rows.append([*ids, f"{pair.score:.6g}", f"{pair.strength:.3f}", str(pair.group), by_chance, remark])
    note = "Strength is 1 for copies, and 0 for a pair that is no nearer than each record's next ten neighbours."
    return Table(header, rows, title="The strongest pairs", note=note)


def _workloads(forecasts: ForecastFields) -> Table:
    header = ["work", "gallery", "threshold", "chosen for", "false alarms"]
    rows = []
    for workload in forecasts.workloads:
        unit = "searches" if workload.kind == "searches" else "enrolments"
        work = f"{workload.searches:,} {unit}"
        threshold = OUT_OF_REACH if workload.threshold is None else score(workload.threshold)
        rows.append([work, f"{workload.size:,}", threshold, _chosen_for(workload), _false_alarms_cell(workload)])
    return Table(header, rows, title="Workload")


def _chosen_for(workload: Workload) -> str:
    """What its threshold was chosen for, or nothing if the threshold was given."""
    if workload.review_budget:
        return f"{workload.review_budget:,} reviews"
    if workload.target_fpir:
        return f"FPIR {given_percent(workload.target_fpir)}"
    return ""


def _false_alarms_cell(workload: Workload) -> str:
    expected = "-" if workload.false_alarms is None else count(workload.false_alarms)
    if workload.low is None or workload.high is None:
        return expected
    return f"{expected} ({count(workload.low)} to {count(workload.high)})"


def _open_set_capacities(forecasts: ForecastFields) -> Table:
    header = ["target FNIR", "at FPIR", "largest safe gallery", "best estimate"]
    rows = [
        [
            given_percent(capacity.target_fnir),
            given_percent(capacity.target_fpir),
            _capacity_cell(capacity.safe_size),
            _capacity_cell(capacity.size),
        ]
        for capacity in forecasts.open_set_capacities
    ]
    return Table(header, rows, title="Capacity at a fixed rate of false alarms")


def _capacities(forecasts: ForecastFields) -> Table:
    header = ["target rate", "rank", "largest safe gallery", "best estimate"]
    rows = [
        [
            given_percent(capacity.target_rate),
            str(capacity.rank),
            _capacity_cell(capacity.safe_size),
            _capacity_cell(capacity.size),
        ]
        for capacity in forecasts.capacities
    ]
    return Table(header, rows, title="Capacity by rank")


def _open_set_backtests(forecasts: ForecastFields) -> Table:
    header = ["from", "FPIR", "forecast"]
    if forecasts.has_mates:
        header += ["FNIR", "forecast"]
    rows = []
    for test in forecasts.open_set_backtests:
        rates: list[float | None] = [test.fpir, test.forecast]
        if forecasts.has_mates:
            rates += [test.fnir, test.fnir_forecast]
        rows.append([f"{test.testers:,} testers", *(percent(rate, decimals=1) for rate in rates)])
    return Table(header, rows, title="Backtest: measured error rates, and their mean forecasts")


def _backtests(forecasts: ForecastFields, models: list[str]) -> Table:
    bias = {(test.testers, test.model): test.bias for test in forecasts.backtests}
    tester_counts = dict.fromkeys(test.testers for test in forecasts.backtests)
    forecasting_models = [model for model in models if model != "exact"]
    rows = []
    for testers in tester_counts:
        biases = [points(bias[testers, model]) for model in forecasting_models]
        rows.append([f"{testers:,} testers", *biases])
    title = "Backtest: mean error in points when the measured rank-1 rate is forecast"
    return Table(["from", *forecasting_models], rows, title=title)


def groups(cohorts: Cohorts) -> Table:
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
        for rates in group.open_set:
            if rates.size == cohorts.size:
                error_rates += [fpir_cell(rates), fnir_cell(rates)]
        if not error_rates:
            error_rates = ["-", "-"]
        remark = "too small to judge" if group.too_small else ""
        rows.append([group.name, f"{group.owners:,}", *rank1_rates, *error_rates, remark])
    rank1_headings = [f"rank 1 at {size:,}" for size in sizes]
    fpir_heading = "FPIR" if cohorts.threshold is None else f"FPIR at {score(cohorts.threshold)}"
    return Table([cohorts.attribute, "owners", *rank1_headings, fpir_heading, "FNIR", ""], rows)


def _groups_without_labels(cohorts: Cohorts) -> Table:
    fpir_headings = [f"FPIR at {score(rates.threshold)} among {rates.size:,}" for rates in cohorts.groups[0].open_set]
    rows = []
    for group in cohorts.groups:
        fpirs = [fpir_cell(rates) for rates in group.open_set]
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
            "The data cannot tell whether some owners are missed more than others: that takes several probes of each."
        )
    verdict = "Some owners are" if p_value <= _SIGNIFICANCE else "There is no clear sign that some owners are"
    return f"{verdict} missed more often than chance would explain (p = {p_value:.2g})."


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
        rows.append([f"{change.size:,}", figure, _basis(change.measured), old, new, *_change_cells(change)])
    return Table(header, rows)


def ranking(places: Iterable[Ranked]) -> Table:
    header = ["gallery", "", "audit", "", "value (95% interval)", "significantly better than"]
    rows = [
        [
            f"{place.size:,}",
            figure_of(place).removeprefix("the "),
            place.audit,
            _basis(place.measured),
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
