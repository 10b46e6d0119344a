"""The decision in words, for the terminal and for the first screen of the page."""

from riskscale.findings import (
    CHECK_INPUT,
    DEPLOY,
    DEPLOY_IF,
    DO_NOT_DEPLOY,
    IDENTICAL_STRANGERS,
    NO_VERDICT,
    NOT_YET,
    SMALL_PILOT,
    Counts,
    Decision,
    ForecastFields,
    OperatingPoint,
    Verdict,
    Workload,
)
from riskscale.text.cells import basis_cell, count_cell, fnir_cell, fpir_cell, is_unchecked, rate_cell, threshold_cell
from riskscale.text.layout import Table
from riskscale.text.wording import count, decimals_for, given_percent, interval, percent, score

HEADINGS = {
    DEPLOY: "Deploy",
    DEPLOY_IF: "Deploy on one condition",
    NOT_YET: "Do not deploy yet",
    DO_NOT_DEPLOY: "Do not deploy",
    CHECK_INPUT: "Check the input first",
    NO_VERDICT: "No verdict",
}
FROM_EARLIER_RELEASE = "An earlier release wrote this result, without a safe threshold. 'riskscale predict' gives one."
SAFE_AND_MISSES = "safe (misses)"  # The heading of a column.
_MOST_DECIMALS = 6  # That are tried, to tell a figure from its limit.


def what_was_searched(counts: Counts) -> str:
    searches = f"{counts.mated_probes:,} searches for {counts.owners:,} people"
    if counts.failed_probes:
        searches += f" ({counts.failed_probes:,} failed)"
    if counts.non_mated_probes:
        searches += f" and {counts.non_mated_probes:,} for strangers"
    return f"{searches}, in a gallery of {counts.gallery_size:,}"


def accepted_side(decision: Decision) -> str:
    return "higher" if decision.higher_is_better else "lower"


def at_threshold(decision: Decision) -> str:
    """Which threshold to use and what it misses, or why there is none."""
    rates = decision.rates
    if rates is None:
        return without_threshold(decision.point)
    kind = "the gate's" if decision.threshold_is_given else "the safe"
    accepted = f"{score(rates.threshold)} or {accepted_side(decision)}"
    sentences = [f"Among {decision.size:,}, {kind} threshold accepts scores of {accepted}."]
    if rates.fnir is not None:
        sentences.append(f"It misses {fnir_cell(rates)} of enrolled people.")
    sentences.append(false_alarms(decision))
    return " ".join(sentences)


def false_alarms(decision: Decision) -> str:
    assert decision.rates
    if decision.threshold_is_given:
        return f"False alarms, in searches for strangers: {fpir_cell(decision.rates)}."
    return f"Even at the cautious end, false alarms are within {given_percent(decision.target_fpir)}."


def without_threshold(point: OperatingPoint) -> str:
    target = given_percent(point.target_fpir)
    lack = f"Among {point.size:,}, no threshold can be shown to keep false alarms to {target}."
    return f"{lack} {remedy(point)}"


def remedy(point: OperatingPoint) -> str:
    """For the lack of a safe threshold."""
    shortfall = point.shortfall
    assert shortfall
    if shortfall.cause == IDENTICAL_STRANGERS:
        return f"{percent(shortfall.identical_share, 1)} of the searches find someone all but identical."
    if shortfall.cause != SMALL_PILOT:
        cause = "The scores of strangers leave no room for one, or too few of them are known."
        more = shortfall.more_distractors
        return f"{cause} With {more:,} more distractors, it would need no forecast." if more else cause
    if shortfall.more_searches is None:
        return "The gallery has too few records to show one, or too many duplicates that await a verdict."
    distractors = f", or {shortfall.more_distractors:,} more distractors" if shortfall.more_distractors else ""
    return f"That would take about {shortfall.more_searches:,} more searches, each of a new person{distractors}."


def work(workload: Workload) -> str:
    """The searches that a workload is of."""
    if workload.mated_share is None:
        return f"{workload.searches:,} searches for strangers"
    return f"{workload.searches:,} searches, {given_percent(workload.mated_share)} of them for enrolled people"


def true_matches(workload: Workload) -> str:
    """Empty unless the share of mated searches was given."""
    if workload.true_matches is None:
        return ""
    matches = f"There would be {count(workload.true_matches)} true matches"
    if workload.share_true is None:
        return f"{matches}."
    share = interval(workload.share_true, workload.share_true_low, workload.share_true_high)
    return f"{matches}, which is {share} of the two together. The low end allows for matches with the wrong person."


def workload_sentence(workload: Workload | None) -> str:
    if workload is None or workload.false_alarms is None:
        return ""
    alarms = count_cell(workload.false_alarms, workload.low, workload.high)
    return f"Expect {alarms} false alarms in {work(workload)}. {true_matches(workload)}".rstrip()


def trust(forecasts: ForecastFields, counts: Counts) -> str:
    """How far to trust the figures at the decision's size, in one sentence."""
    decision = forecasts.decision
    assert decision
    measured_size = counts.gallery_size
    if decision.size <= measured_size:
        return "These figures were counted, and not forecast; the ranges are 95% intervals."
    growth = decision.size / measured_size
    reach = f"{growth:,.{1 if growth < 10 else 0}f}".removesuffix(".0")
    pilot = f", from a pilot of {counts.owners:,} people" if counts.owners else ""
    forecast = f"This is a forecast to {reach} times the audited gallery{pilot}"
    if any(notice.code == "approximate-search" for notice in forecasts.warnings):
        return f"{forecast}; it is too good if an approximate index returned the candidate lists."
    if forecasts.returned:
        return f"{forecast}; it is only a best case, since the index will lose more mates there."
    rates = decision.rates or decision.point.rates
    rows = [rates] if rates else [row for row in decision.predictions if row.size == decision.size]
    if not rows or rows[0].untested:
        return f"{forecast}; the method is untested that far out, so treat it as a guess."
    if decision.rates is None:
        return f"{forecast}; without a safe threshold, it is only a rough guide."
    return f"{forecast}; the method is tested that far on real data, so go by the 95% intervals."


def by_size(forecasts: ForecastFields, measured_size: int) -> Table:
    """The one table: a row for each size, at the decision's target FPIR."""
    decision = forecasts.decision
    assert decision
    target = given_percent(decision.target_fpir)
    points = decision.operating_points
    columns = {
        "gallery": [f"{point.size:,}" for point in points],
        "": [basis(point.size, measured_size, has_index=bool(forecasts.returned)) for point in points],
        "threshold": [_estimated_threshold_cell(point) for point in points],
    }
    if forecasts.has_mates:
        title = f"Misses (FNIR) at {target} false alarms (FPIR), with 95% intervals, and at the safe threshold"
        columns["misses"] = [fnir_cell(point.rates) for point in points]
        columns["found at rank 1"] = [rate_cell(prediction) for prediction in decision.predictions]
        columns[SAFE_AND_MISSES] = [_safe_threshold_and_misses_cell(point) for point in points]
    else:
        title = f"Thresholds for {target} false alarms (FPIR)"
        columns |= _without_duplicates(forecasts, decision)
        columns["safe threshold"] = [safe_threshold_cell(point) for point in points]
    note = (
        f"The first threshold is the best estimate for {target}, so it gives more false alarms about half the time. "
        "The safe one is stricter, and allows for that."
    )
    return Table(list(columns), list(zip(*columns.values(), strict=True)), title=title, note=note)


def basis(size: int, measured_size: int, *, has_index: bool) -> str:
    if not has_index or size == measured_size:
        return basis_cell(size <= measured_size)
    return "best case" if size > measured_size else "today's loss"


def _estimated_threshold_cell(point: OperatingPoint) -> str:
    if point.rates is None:
        return "none"
    return "unknown" if is_unchecked(point.rates) else threshold_cell(point.rates)


def safe_threshold_cell(point: OperatingPoint) -> str:
    return "none" if point.safe_threshold is None else score(point.safe_threshold)


def _safe_threshold_and_misses_cell(point: OperatingPoint) -> str:
    misses = point.safe_rates.fnir if point.safe_rates else None
    return safe_threshold_cell(point) if misses is None else f"{safe_threshold_cell(point)} ({percent(misses, 0)})"


def _without_duplicates(forecasts: ForecastFields, decision: Decision) -> dict[str, list[str]]:
    """A column, unless the review has brought the two thresholds together."""
    cleaned = {
        point.size: _estimated_threshold_cell(point)
        for point in forecasts.operating_points_without_duplicates
        if point.target_fpir == decision.target_fpir
    }
    points = decision.operating_points
    if all(cleaned.get(point.size) in (None, _estimated_threshold_cell(point)) for point in points):
        return {}
    return {"without likely duplicates": [cleaned.get(point.size, "-") for point in points]}


def gate_in_brief(verdict: Verdict) -> str:
    """One line, if the figure and its limit say all that there is to say."""
    if not verdict.conclusive or verdict.value is None or verdict.low is None or verdict.high is None:
        return verdict.message
    decimals = _decimals_to_tell_apart(verdict.value, verdict.limit, decimals_for(verdict.low, verdict.high))
    found = f"{percent(verdict.low, decimals)} to {percent(verdict.high, decimals)}"
    side = "least" if verdict.gate == "least_rate" else "most"
    return f"{_judged_figure(verdict)} is {found}, and must be at {side} {given_percent(verdict.limit)}."


def _judged_figure(verdict: Verdict) -> str:
    among = f"among {verdict.size:,}"
    if verdict.gate == "least_rate":
        return f"The rank-{verdict.rank} rate {among}"
    figure = "FPIR" if verdict.gate == "greatest_fpir" else "FNIR"
    if verdict.rank not in (None, 1):
        figure = f"Rank-{verdict.rank} {figure}"
    if verdict.threshold is not None:
        return f"{figure} {among} at {score(verdict.threshold)}"
    assert verdict.target_fpir is not None
    return f"{figure} {among} at FPIR {given_percent(verdict.target_fpir)}"


def _decimals_to_tell_apart(rate: float, limit: float, least: int) -> int:
    """A figure that is just over its limit must not be printed as equal to it."""
    for decimals in range(least, _MOST_DECIMALS):
        if round(100 * rate, decimals) != round(100 * limit, decimals):
            return decimals
    return least if rate == limit else _MOST_DECIMALS
