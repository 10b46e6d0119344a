"""Results as tables, each written once for the terminal, the report and a notebook."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from riskscale.findings import (
    Capacity,
    Counts,
    DuplicateSearch,
    Fits,
    ForecastFields,
    Measured,
    OpenSetCapacity,
    OpenSetRates,
    Returned,
    Review,
    Verdict,
    Workload,
)
from riskscale.options.audit import AuditOptions, DuplicatesOptions, PredictOptions
from riskscale.text import decision, running_system
from riskscale.text.cells import (
    basis_cell,
    count_cell,
    fnir_cell,
    fpir_cell,
    is_unchecked,
    rate_cell,
    strangers_fpir_cell,
    threshold_cell,
)
from riskscale.text.layout import Table
from riskscale.text.wording import count, given_percent, interval, percent, points, rounded

USUAL_MODELS = ("recommended", "weibull", "binomial")
_SAFE_GALLERY = "largest safe gallery"
_CAUTIOUS_GALLERY = "cautious estimate"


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


def gates(verdicts: Iterable[Verdict], *, in_brief: bool = False) -> list[str]:
    lines = []
    for verdict in verdicts:
        message = decision.gate_in_brief(verdict) if in_brief else verdict.message
        lines.append(f"Gate {'passed' if verdict.passed else 'FAILED'}: {message}")
    return lines


def answers(forecasts: ForecastFields, asked_models: Iterable[str] = ()) -> list[Table]:
    """Every table that has rows, as ``--details`` prints them."""
    if forecasts.has_mates:
        models = list(dict.fromkeys([*USUAL_MODELS, *asked_models]))
        tables = [
            running_system.overlap_range(forecasts),
            *through_index(forecasts),
            overview(forecasts),
            at_targets(forecasts),
            safe_thresholds(forecasts),
            at_given_thresholds(forecasts),
            *workloads(forecasts),
            open_set_capacities(forecasts),
            capacities(forecasts, only_asked=False),
            rates_by_model(forecasts, models),
            backtests(forecasts, models),
            open_set_backtests(forecasts),
        ]
    else:
        tables = [
            at_targets(forecasts),
            safe_thresholds(forecasts),
            at_given_thresholds(forecasts),
            *workloads(forecasts),
            open_set_backtests(forecasts),
        ]
    return [table for table in tables if table.rows]


def asked_for(forecasts: ForecastFields, options: AuditOptions | DuplicatesOptions | PredictOptions) -> list[Table]:
    """The tables that these options ask for, beside the decision's own. Some may have no rows."""
    tables = []
    if forecasts.returned and isinstance(options, AuditOptions):
        tables += [running_system.whose_misses(forecasts, forecasts.returned)]
        tables += running_system.losses_by_group(forecasts.returned)
    decided_target = forecasts.decision.target_fpir if forecasts.decision else None
    exact = []
    if any(target != decided_target for target in options.target_fpirs):
        exact += [at_targets(forecasts), safe_thresholds(forecasts)]
    if options.thresholds:
        exact.append(at_given_thresholds(forecasts))
    exact += [open_set_capacities(forecasts), capacities(forecasts, only_asked=True)]
    if not isinstance(options, DuplicatesOptions) and forecasts.has_mates:
        has_other_ranks = options.ranks not in ((1,), type(options).ranks)
        if options.models or has_other_ranks:
            exact.append(rates_by_model(forecasts, list(dict.fromkeys(["recommended", *options.models]))))
    if forecasts.returned:
        exact = [replace(table, title=f"{table.title}, in an exact search") for table in exact]
    shown_targets = None if decided_target is None else (decided_target, *options.target_fpirs)
    return [*tables, *exact, *workloads(forecasts, shown_targets)]


def through_index(forecasts: ForecastFields) -> Iterator[Table]:
    returned = forecasts.returned
    if not returned:
        return

    def basis(size: int) -> str:
        return decision.basis(size, returned.size, has_index=True)

    note = "These are the figures as deployed, and the gates go by them."
    yield replace(_misses_by_size(returned, basis), title="Misses through the index, with 95% intervals", note=note)
    yield running_system.whose_misses(forecasts, returned)
    yield from running_system.losses_by_group(returned)


def overview(forecasts: ForecastFields) -> Table:
    measured_sizes = {prediction.size for prediction in forecasts.predictions if prediction.model == "exact"}
    table = _misses_by_size(forecasts, lambda size: basis_cell(size in measured_sizes))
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


def rates_by_model(forecasts: ForecastFields, models: Sequence[str]) -> Table:
    """Only the first model's rate has its interval."""
    main_model, *other_models = models
    predictions = {(row.rank, row.size, row.model): row for row in forecasts.predictions}
    ranks_and_sizes = sorted({(row.rank, row.size) for row in forecasts.predictions})
    rows = []
    for rank, size in ranks_and_sizes:
        is_measured = (rank, size, "exact") in predictions
        cells = [f"{size:,}", str(rank), basis_cell(is_measured), rate_cell(predictions[rank, size, main_model])]
        for model in other_models:
            prediction = predictions.get((rank, size, model))
            cells.append(percent(prediction.rate if prediction else None))
        rows.append(cells)
    header = ["gallery", "rank", "", f"{main_model} (95% interval)", *other_models]
    return Table(header, rows, title="Identification rates, by model")


def at_targets(forecasts: ForecastFields) -> Table:
    """The threshold that is estimated to give each target FPIR, and the rates there."""
    if not forecasts.has_mates:
        return _thresholds_without_labels(forecasts)
    header, cells = _columns_at_threshold(forecasts)
    rows = [
        [given_percent(point.target_fpir), *cells(point.size, point.rank, point.rates)]
        for point in forecasts.operating_points
        if point.rank == forecasts.predictions[0].rank and not is_unchecked(point.rates)
    ]
    note = (
        "Where the audit saw no false alarm, its counts give only a bound, and the threshold is extrapolated. "
        "Where they give no bound either, the row is left out."
    )
    return Table(["target FPIR", *header], rows, title="Thresholds for each rate of false alarms", note=note)


def at_given_thresholds(forecasts: ForecastFields) -> Table:
    if not forecasts.has_mates:
        return _false_alarms_without_labels(forecasts)
    header, cells = _columns_at_threshold(forecasts)
    rows = [
        [rates.model, *cells(rates.size, rates.rank, rates)] for rates in forecasts.open_set if rates.model != "exact"
    ]
    return Table(["model", *header], rows, title="False alarms and misses at the given thresholds")


def _columns_at_threshold(
    forecasts: ForecastFields,
) -> tuple[list[str], Callable[[int, int, OpenSetRates | None], list[str]]]:
    """The header, and a function from a size, a rank and the rates there to a row."""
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

    return header, cells


def safe_thresholds(forecasts: ForecastFields) -> Table:
    """Each with the misses there, or else with what it would take. An earlier release's result has neither."""
    header = ["target FPIR", "gallery", "safe threshold", "FNIR there", "more searches", "or distractors"]
    rows = []
    for point in forecasts.operating_points:
        if point.rank == forecasts.operating_points[0].rank and (point.safe_rates or point.shortfall):
            needs = (point.shortfall.more_searches, point.shortfall.more_distractors) if point.shortfall else (0, 0)
            where = [given_percent(point.target_fpir), f"{point.size:,}"]
            safe = [decision.safe_threshold_cell(point), fnir_cell(point.safe_rates)]
            rows.append([*where, *safe, *(f"{need:,}" if need else "-" for need in needs)])
    note = "At a safe threshold, the high end of FPIR's interval meets the target."
    table = Table(header, rows, title="Safe thresholds, or what it would take to show one", note=note)
    return table if forecasts.has_mates else table.without("FNIR there")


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
        if not is_unchecked(point.rates)
    ]
    note = (
        "FPIR is the share of searches for a stranger that return someone. Where none was seen, only a bound is given."
    )
    table = Table(header, rows, title="Thresholds for a rate of false alarms", note=note)
    if all(row[-1] == row[header.index("threshold")] for row in rows):  # The review has brought the two together.
        return table.without(header[-1])
    return table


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


def workloads(forecasts: ForecastFields, targets: Collection[float] | None = None) -> list[Table]:
    """Of the false alarms alone, and of those that have true matches beside them. ``targets`` limits the FPIRs."""
    header = ["gallery", "threshold", "chosen for", "false alarms"]
    alone = []
    beside_true_matches = []
    title = ""
    for workload, chosen_for in _shown_workloads(forecasts, targets):
        false_alarms = count_cell(workload.false_alarms, workload.low, workload.high)
        cells = [f"{workload.size:,}", threshold_cell(workload), chosen_for, false_alarms]
        if workload.mated_share is None:
            unit = "searches" if workload.kind == "searches" else "enrolments"
            alone.append([f"{workload.searches:,} {unit}", *cells])
        else:
            share = interval(workload.share_true, workload.share_true_low, workload.share_true_high)
            beside_true_matches.append([*cells, count_cell(workload.true_matches, None, None), share])
            title = f"Workload from {decision.work(workload)}"
    note = (
        "A search that returns the wrong enrolled person counts as a miss. The interval of the share allows for those."
    )
    return [
        Table(["work", *header], alone, title="Workload"),
        Table([*header, "true matches", "alarms that are true"], beside_true_matches, title=title, note=note),
    ]


def _shown_workloads(forecasts: ForecastFields, targets: Collection[float] | None) -> Iterator[tuple[Workload, str]]:
    """Each with what its threshold was chosen for. That of the decision is first."""
    decided = forecasts.decision
    searches_were_asked = any(workload.kind == "searches" for workload in forecasts.workloads)
    if searches_were_asked and decided and decided.workload and not decided.threshold_is_given:
        yield decided.workload, f"safe at {given_percent(decided.target_fpir)}"
    unchecked = {(point.size, point.threshold) for point in forecasts.operating_points if is_unchecked(point.rates)}
    for workload in forecasts.workloads:
        is_wanted = targets is None or workload.target_fpir in (None, *targets)
        is_guess = workload.target_fpir is not None and (workload.size, workload.threshold) in unchecked
        if is_wanted and not is_guess:
            yield workload, _chosen_for(workload)


def _chosen_for(workload: Workload) -> str:
    """What its threshold was chosen for, or nothing if the threshold was given."""
    if workload.review_budget:
        return f"{workload.review_budget:,} reviews"
    if workload.target_fpir:
        return f"FPIR {given_percent(workload.target_fpir)}"
    return ""


def open_set_capacities(forecasts: ForecastFields) -> Table:
    header = ["target FNIR", "at FPIR", _SAFE_GALLERY, _CAUTIOUS_GALLERY, "best estimate"]
    rows = []
    for capacity in forecasts.open_set_capacities:
        targets = [given_percent(capacity.target_fnir), given_percent(capacity.target_fpir)]
        safe = _up_to_tested(min(capacity.size_at_safe_threshold or 0, capacity.safe_size or 0), capacity)
        rows.append([*targets, safe, _up_to_tested(capacity.safe_size, capacity), _best_estimate(capacity)])
    note = (
        "A safe gallery meets both targets at its safe threshold. The cautious estimate goes by the high end of "
        "FNIR's interval alone, and it may take a larger pilot to find its threshold."
    )
    table = Table(header, rows, title="Capacity at a fixed rate of false alarms", note=note)
    return table if forecasts.decision else replace(table.without(_SAFE_GALLERY), note="")


def capacities(forecasts: ForecastFields, *, only_asked: bool) -> Table:
    """An earlier release did not record how far its forecasts were tested, so nothing in its result is called safe."""
    header = ["target rate", "rank", _SAFE_GALLERY if forecasts.decision else _CAUTIOUS_GALLERY, "best estimate"]
    rows = []
    for capacity in forecasts.capacities:
        if capacity.asked or not only_asked:
            sizes = [_up_to_tested(capacity.safe_size, capacity), _best_estimate(capacity)]
            rows.append([given_percent(capacity.target_rate), str(capacity.rank), *sizes])
    return Table(header, rows, title="Capacity by rank")


def _up_to_tested(size: int | None, capacity: Capacity | OpenSetCapacity) -> str:
    if not size:
        return "none"
    if capacity.tested_size and size > capacity.tested_size:
        return f"{capacity.tested_size:,} (as far as tested)"
    return f"{size:,}"


def _best_estimate(capacity: Capacity | OpenSetCapacity) -> str:
    if not capacity.size:
        return "none"
    is_untested = capacity.tested_size and capacity.size > capacity.tested_size
    return f"{capacity.size:,} (untested)" if is_untested else f"{capacity.size:,}"


def open_set_backtests(forecasts: ForecastFields) -> Table:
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


def backtests(forecasts: ForecastFields, models: Sequence[str]) -> Table:
    bias = {(test.testers, test.model): test.bias for test in forecasts.backtests}
    tester_counts = dict.fromkeys(test.testers for test in forecasts.backtests)
    forecasting_models = [model for model in models if model != "exact"]
    rows = []
    for testers in tester_counts:
        biases = [points(bias[testers, model]) for model in forecasting_models]
        rows.append([f"{testers:,} testers", *biases])
    title = "Backtest: mean error in points when the measured rank-1 rate is forecast"
    return Table(["from", *forecasting_models], rows, title=title)
