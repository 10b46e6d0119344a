"""What should the reader be warned of? Each warning has a code for scripts and a message for people."""

from collections.abc import Iterator

from riskscale.analysis.backtests import LEAST_TESTERS, Backtests
from riskscale.analysis.base import Analysis
from riskscale.analysis.confusers import searchable
from riskscale.analysis.estimator import fitted
from riskscale.analysis.open_set import open_set, open_set_backtests, operating_points
from riskscale.analysis.owners import at_risk
from riskscale.analysis.rates import predictions
from riskscale.analysis.sense import checks_of_sense
from riskscale.analysis.unanswered import unanswered
from riskscale.errors import CannotFitError, Notice
from riskscale.models.recommended import ENOUGH_MISSES, Recommended
from riskscale.models.searches import Searches
from riskscale.models.tail import LEAST_DEPTH, lists_suffice
from riskscale.options.audit import AuditOptions
from riskscale.text.wording import percent

_LEAST_R2 = 0.9
_MOST_BIAS = 0.03
_MOST_SPREAD, _MOST_RATIO = 0.15, 4


def warnings(analysis: Analysis) -> tuple[Notice, ...]:
    if not analysis.probes.has_mates:
        return (*analysis.probes.summary.notices, *_about_thresholds(analysis), *unanswered(analysis))
    searches = analysis.probes.searches
    return (
        *checks_of_sense(analysis.probes),
        *analysis.probes.notices(),
        *_about_lists(searches),
        *_about_fits(searches, analysis.models),
        *_about_forecast(searches, analysis.backtests, max(analysis.sizes)),
        *_about_thresholds(analysis),
        *_about_duplicates(analysis),
        *unanswered(analysis),
    )


def _about_duplicates(analysis: Analysis) -> Iterator[Notice]:
    if isinstance(analysis.asked, AuditOptions) and (count := analysis.once(at_risk).suspected_duplicate_count):
        who = "1 tester" if count == 1 else f"{count:,} testers"
        message = f"{who} may be an owner under another id. The audit counts them as other people; see owners.csv."
        yield Notice("suspected-duplicates", message)


def _about_thresholds(analysis: Analysis) -> Iterator[Notice]:
    points = analysis.once(operating_points)
    rows = [*analysis.once(open_set), *(point.rates for point in points if point.rates)]
    if any(row.fpir is None and row.size <= analysis.probes.size for row in rows):
        yield Notice(
            "fpir-bounds",
            "Some searches have more testers above a threshold than the scan listed, so FPIR in a smaller gallery "
            "is given only as bounds."
            + " For the exact rate, pass the threshold to 'audit --thresholds'."
            * analysis.probes.has_mates,
        )
    owners = analysis.probes.owner[analysis.probes.for_fpir]
    searches, people = len(owners), len(set(owners.tolist()))
    pilot = f"{searches:,} searches of {people:,} different people"
    if analysis.asked.target_fpirs and any(point.rates is None for point in points):
        yield Notice(
            "target-out-of-reach",
            f"With {pilot}, no threshold can be shown to meet some of the target FPIRs. Audit more people, or raise "
            "the target; 'riskscale sample-size' says how many it takes.",
        )
    forecasts = [point for point in points if point.rates and point.size > analysis.probes.size]
    if forecasts:
        point = min(forecasts, key=lambda each: each.target_fpir / each.size)
        if (expected := point.target_fpir * searches * analysis.probes.size / point.size) < 1:
            yield Notice(
                "few-false-alarms",
                f"At the threshold for an FPIR of {100 * point.target_fpir:g}% among {point.size:,}, this audit's "
                f"{pilot} would raise only {expected:.1g} false alarms. So that threshold is extrapolated, and rare "
                f"look-alikes could spoil it. Checking it takes {3 / expected:,.0f} times as many comparisons, "
                "among more people.",
            )
    untested = [row.size for row in rows if row.untested] + [p.size for p in analysis.once(predictions) if p.untested]
    if untested:
        yield Notice(
            "untested-growth",
            f"Some forecasts from {min(untested):,} up are further out than any that has been tested with a pilot like "
            "this one. They are shown as ranges. Audit a larger gallery, and more people, to narrow them.",
        )
    for test in analysis.once(open_set_backtests) if forecasts else ():
        if not 0.5 <= test.forecast / test.fpir <= 2:
            yield Notice(
                "poor-fit",
                f"Given only {test.testers:,} testers, a measured FPIR of {percent(test.fpir)} was forecast as "
                f"{percent(test.forecast)}. It may err so again.",
            )


def _about_lists(searches: Searches) -> Iterator[Notice]:
    """What short lists of best testers turn off. A list that holds every tester is not short."""
    non_matches = searches.non_matches
    if count := int((~searchable(non_matches)[1] & (non_matches.listed < non_matches.testers)).sum()):
        yield Notice(
            "short-lists",
            f"{count:,} of {len(non_matches.listed):,} mated searches list too few other subjects to be checked for "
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
        if isinstance(model, CannotFitError):
            yield Notice("no-fit", f"The {name} model cannot be fitted: {model}.")
        elif (r2 := getattr(model, "r2", 1)) < _LEAST_R2:
            yield Notice("poor-fit", f"The {name} model fits the risks poorly (R² {r2:.2f}). Do not rely on it.")


def _about_forecast(searches: Searches, backtests: Backtests, size: int) -> Iterator[Notice]:
    """For the recommended forecast at the largest size that was asked about."""
    model = fitted(searches, "recommended")
    if searches.misses < ENOUGH_MISSES:
        yield Notice(
            "few-misses",
            f"Only {searches.misses:.3g} of {searches.probes:,.0f} scored probes missed at rank 1, so forecasts rest "
            "on the tail of the scores and cannot foresee rarer failures. "
            "More people would help; more probes of the same ones hardly do.",
        )
    if size <= searches.size or not isinstance(model, Recommended):
        return
    for test in backtests.of("recommended"):
        if test.bias is not None and abs(test.bias) > _MOST_BIAS:
            yield Notice(
                "poor-fit",
                f"Given only {test.testers:,} testers, the recommended model put the measured rate "
                f"{100 * abs(test.bias):.1f} points too {'high' if test.bias > 0 else 'low'}. It may err so again.",
            )
    least, *_, most = 2 * sorted(model.member_rates(size).values())
    if most - least > _MOST_SPREAD or 1 - least > _MOST_RATIO * max(1 - most, 1 / searches.probes):
        yield Notice(
            "models-disagree",
            f"At {size:,}, the models behind the recommended forecast range from {least:.1%} to {most:.1%} "
            "of scored probes at rank 1. Go by the interval.",
        )
    if (growth := size / searches.size) > 1.05 * backtests.reach:
        tried = f"the backtests go up to {backtests.reach:,.0f} times"
        if backtests.reach == 1:
            tried = f"a backtest needs all the scores of a gallery of over {10 * LEAST_TESTERS}"
        times = f"{growth:,.{1 if growth < 10 else 0}f}"
        yield Notice("beyond-backtest", f"{size:,} is {times} times the measured gallery, and {tried}.")
