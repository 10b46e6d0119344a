"""What should the reader be warned of? Each warning has a code for scripts and a message for people."""

from collections.abc import Iterator

import numpy as np

from riskscale.analysis.backtests import LEAST_TESTERS, Backtests
from riskscale.analysis.base import Analysis
from riskscale.analysis.confusers import searchable
from riskscale.analysis.estimator import fitted
from riskscale.analysis.omissions import omissions
from riskscale.analysis.open_set import open_set, open_set_backtests, operating_points
from riskscale.analysis.owners import at_risk
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.rates import predictions
from riskscale.analysis.returned import about_index, doubts_about_index
from riskscale.analysis.sense import checks_of_sense
from riskscale.analysis.set_aside import doubts_about_overlap
from riskscale.analysis.unanswered import unanswered
from riskscale.errors import CannotFitError, Notice
from riskscale.findings import IDENTICAL_STRANGERS
from riskscale.models.recommended import ENOUGH_MISSES, Recommended
from riskscale.models.searches import Searches
from riskscale.models.tail import LEAST_DEPTH, lists_suffice
from riskscale.options.audit import AuditOptions
from riskscale.result import OpenSetRates, OperatingPoint
from riskscale.text.cautions import identical_strangers
from riskscale.text.wording import percent

# Past each of these limits there is a warning.
_LEAST_R2 = 0.9  # Of a model's fit to the risks.
_MOST_BIAS = 0.03  # Of the recommended rate, in a backtest.
_MOST_FPIR_RATIO = 2  # Between forecast and measured FPIR in a backtest, either way.
_MOST_SPREAD = 0.15  # Between the rates of the models behind the recommended forecast.
_MOST_MISS_RATIO = 4  # Between their rates of misses.
_MOST_GROWTH_OVER_TRIED = 1.05  # Of the growth that is forecast, over the greatest in a backtest.

_ALARMS_TO_CHECK = 3  # An FPIR is shown by searches among which about this many false alarms are expected.


def warnings(analysis: Analysis) -> tuple[Notice, ...]:
    probes = analysis.probes
    if not probes.has_mates:
        return (*probes.summary.notices, *_about_thresholds(analysis), *unanswered(analysis))
    return (
        *checks_of_sense(probes),
        *doubts_about_overlap(analysis),
        *doubts_about_index(analysis),
        *probes.summary.notices,
        *omissions(probes),
        *about_index(analysis),
        *_about_lists(probes.searches),
        *_about_fits(probes.searches, analysis.models),
        *_about_forecast(probes.searches, analysis.backtests, max(analysis.sizes)),
        *_about_thresholds(analysis),
        *_about_duplicates(analysis),
        *unanswered(analysis),
    )


def _about_duplicates(analysis: Analysis) -> Iterator[Notice]:
    lists_owners = isinstance(analysis.asked, AuditOptions)  # 'predict' does not, so it does not look for these.
    if not lists_owners:
        return
    suspects = analysis.once(at_risk).suspected_duplicate_count
    if suspects:
        people = "1 person" if suspects == 1 else f"{suspects:,} people"
        yield Notice(
            "suspected-duplicates",
            f"{people} in the gallery may be someone who was searched for, under another id. The audit counts them "
            "as strangers; see owners.csv.",
        )


def _about_thresholds(analysis: Analysis) -> Iterator[Notice]:
    probes = analysis.probes
    points = analysis.once(operating_points)
    rows = [*analysis.once(open_set), *(point.rates for point in points if point.rates)]
    forecast_points = [point for point in points if point.rates and point.size > probes.size]

    yield from _about_bounds(probes, rows)
    yield from _about_targets_out_of_reach(analysis, points)
    if forecast_points:
        yield from _about_few_alarms(probes, forecast_points)
    yield from _about_untested_growth(analysis, rows)
    if forecast_points:
        yield from _about_fpir_backtests(analysis)


def _about_targets_out_of_reach(analysis: Analysis, points: tuple[OperatingPoint, ...]) -> Iterator[Notice]:
    shortfalls = [point.shortfall for point in points if point.shortfall]
    identical = [shortfall for shortfall in shortfalls if shortfall.cause == IDENTICAL_STRANGERS]
    if identical:
        yield Notice(IDENTICAL_STRANGERS, identical_strangers(identical[0], analysis.probes.has_mates))
    if not analysis.asked.target_fpirs or all(point.rates for point in points):
        return
    if identical:
        message = "No threshold meets some of the target FPIRs, since strangers who are all but identical pass any."
    else:
        message = (
            f"With {_pilot_in_words(analysis.probes)}, no threshold can be shown to meet some of the target FPIRs. "
            "Audit more people, or raise the target; 'riskscale sample-size' says how many it takes."
        )
    yield Notice("target-out-of-reach", message)


def _pilot_in_words(probes: ProbeSet) -> str:
    owner_of_search = probes.owner[probes.for_fpir]
    people = len(np.unique(owner_of_search))
    return f"{len(owner_of_search):,} searches of {people:,} different people"


def _about_bounds(probes: ProbeSet, rows: list[OpenSetRates]) -> Iterator[Notice]:
    if not any(row.fpir is None and row.size <= probes.size for row in rows):
        return
    message = (
        "Some searches have more people above a threshold than the scan listed, so FPIR in a smaller gallery "
        "is given only as bounds."
    )
    if probes.has_mates:
        message += " For the exact rate, pass the threshold to 'audit --thresholds'."
    yield Notice("fpir-bounds", message)


def _about_few_alarms(probes: ProbeSet, forecast_points: list[OperatingPoint]) -> Iterator[Notice]:
    strictest = min(forecast_points, key=lambda point: point.target_fpir / point.size)
    searches = int(probes.for_fpir.sum())
    alarms_in_pilot = strictest.target_fpir * searches * probes.size / strictest.size
    if alarms_in_pilot < 1:
        yield Notice(
            "few-false-alarms",
            f"At the threshold for an FPIR of {100 * strictest.target_fpir:g}% among {strictest.size:,}, this audit's "
            f"{_pilot_in_words(probes)} would raise only {alarms_in_pilot:.1g} false alarms. So that threshold is "
            "extrapolated, and rare look-alikes could spoil it. Checking it takes "
            f"{_ALARMS_TO_CHECK / alarms_in_pilot:,.0f} times as many comparisons, among more people.",
        )


def _about_untested_growth(analysis: Analysis, rows: list[OpenSetRates]) -> Iterator[Notice]:
    untested_sizes = [row.size for row in rows if row.untested]
    untested_sizes += [prediction.size for prediction in analysis.once(predictions) if prediction.untested]
    if untested_sizes:
        yield Notice(
            "untested-growth",
            f"Some forecasts from {min(untested_sizes):,} up are further out than any that has been tested with a "
            "pilot like this one. They are shown as ranges. Audit a larger gallery, and more people, to narrow them.",
        )


def _about_fpir_backtests(analysis: Analysis) -> Iterator[Notice]:
    for test in analysis.once(open_set_backtests):
        ratio = test.forecast / test.fpir
        if not 1 / _MOST_FPIR_RATIO <= ratio <= _MOST_FPIR_RATIO:
            yield Notice(
                "poor-fit",
                f"Given only {test.testers:,} people, a measured FPIR of {percent(test.fpir)} was forecast as "
                f"{percent(test.forecast)}. It may err so again.",
            )


def _about_lists(searches: Searches) -> Iterator[Notice]:
    """What short lists of best testers turn off. A list that holds every tester is not short."""
    non_matches = searches.non_matches
    _, is_long_enough = searchable(non_matches)
    has_unlisted_testers = non_matches.listed < non_matches.testers
    is_short = ~is_long_enough & has_unlisted_testers
    if is_short.any():
        yield Notice(
            "short-lists",
            f"{is_short.sum():,} of {len(is_short):,} mated searches list too few other subjects to be checked for "
            "duplicates. Use longer lists.",
        )
    if not lists_suffice(non_matches) and non_matches.testers.min() > LEAST_DEPTH:
        yield Notice(
            "no-score-tail",
            f"Most mated searches list fewer than {LEAST_DEPTH} other subjects, so the recommended forecast does "
            "without the tail of the scores. Use longer lists.",
        )


def _about_fits(searches: Searches, models: tuple[str, ...]) -> Iterator[Notice]:
    for name in models:
        model = fitted(searches, name)
        r2 = getattr(model, "r2", None)  # Only the models of risk have one.
        if isinstance(model, CannotFitError):
            yield Notice("no-fit", f"The {name} model cannot be fitted: {model}.")
        elif r2 is not None and r2 < _LEAST_R2:
            yield Notice("poor-fit", f"The {name} model fits the risks poorly (R² {r2:.2f}). Do not rely on it.")


def _about_forecast(searches: Searches, backtests: Backtests, size: int) -> Iterator[Notice]:
    """For the recommended forecast at the largest size that was asked about."""
    model = fitted(searches, "recommended")
    if searches.misses < ENOUGH_MISSES:
        yield Notice(
            "few-misses",
            f"Only {searches.misses:.3g} of {searches.probes:,.0f} scored searches missed at rank 1, so forecasts rest "
            "on the tail of the scores and cannot foresee rarer failures. "
            "More people would help; more searches of the same ones hardly do.",
        )
    if size > searches.size and isinstance(model, Recommended):
        yield from _about_rate_backtests(backtests)
        yield from _about_disagreement(searches, model, size)
        yield from _about_reach(backtests, searches.size, size)


def _about_rate_backtests(backtests: Backtests) -> Iterator[Notice]:
    for test in backtests.of("recommended"):
        if test.bias is not None and abs(test.bias) > _MOST_BIAS:
            side = "high" if test.bias > 0 else "low"
            yield Notice(
                "poor-fit",
                f"Given only {test.testers:,} people, the recommended model put the measured rate "
                f"{100 * abs(test.bias):.1f} points too {side}. It may err so again.",
            )


def _about_disagreement(searches: Searches, model: Recommended, size: int) -> Iterator[Notice]:
    rates = model.member_rates(size).values()
    lowest = min(rates)
    highest = max(rates)
    most_misses = 1 - lowest
    fewest_misses = max(1 - highest, 1 / searches.probes)  # The probes cannot show less than one miss.
    if highest - lowest > _MOST_SPREAD or most_misses > _MOST_MISS_RATIO * fewest_misses:
        yield Notice(
            "models-disagree",
            f"At {size:,}, the models behind the recommended forecast range from {lowest:.1%} to {highest:.1%} "
            "of scored searches at rank 1. Go by the interval.",
        )


def _about_reach(backtests: Backtests, measured_size: int, size: int) -> Iterator[Notice]:
    growth = size / measured_size
    if growth <= _MOST_GROWTH_OVER_TRIED * backtests.reach:
        return
    if backtests.reach == 1:
        tried = f"a backtest needs all the scores of a gallery of over {10 * LEAST_TESTERS}"
    else:
        tried = f"the backtests go up to {backtests.reach:,.0f} times"
    decimals = 1 if growth < 10 else 0
    yield Notice("beyond-backtest", f"{size:,} is {growth:,.{decimals}f} times the measured gallery, and {tried}.")
