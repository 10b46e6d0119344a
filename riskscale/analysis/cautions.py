"""Reasons not to trust a forecast."""

from collections.abc import Iterator

from riskscale.analysis.backtests import LEAST_TESTERS, Backtests
from riskscale.analysis.estimator import fitted
from riskscale.analysis.owners import searchable
from riskscale.errors import CannotFitError, Notice
from riskscale.models.recommended import ENOUGH_MISSES, Recommended
from riskscale.models.tail import LEAST_DEPTH, lists_suffice
from riskscale.searches import Evidence

_LEAST_R2 = 0.9
_MOST_BIAS = 0.03
_MOST_SPREAD, _MOST_RATIO = 0.15, 4


def about_lists(evidence: Evidence) -> Iterator[Notice]:
    """What short lists of best testers turn off. A list that holds every tester is not short."""
    rivals = evidence.rivals
    if count := int((~searchable(rivals)[1] & (rivals.listed < rivals.testers)).sum()):
        yield Notice(
            "short-lists",
            f"{count:,} of {len(rivals.listed):,} mated searches list too few other subjects to be checked for "
            "duplicates. Use longer lists.",
        )
    if not lists_suffice(rivals) and rivals.testers.min() > LEAST_DEPTH:
        yield Notice(
            "no-score-tail",
            f"Most mated searches list fewer than {LEAST_DEPTH} other subjects, so the recommended forecast does "
            "without the tail of the scores. Use longer lists.",
        )


def about_fits(evidence: Evidence, models: tuple[str, ...]) -> Iterator[Notice]:
    for name in models:
        model = fitted(evidence, name)
        if isinstance(model, CannotFitError):
            yield Notice("no-fit", f"The {name} model cannot be fitted: {model}.")
        elif (r2 := getattr(model, "r2", 1)) < _LEAST_R2:
            yield Notice("poor-fit", f"The {name} model fits the risks poorly (R² {r2:.2f}). Do not rely on it.")


def about_forecast(evidence: Evidence, backtests: Backtests, size: int) -> Iterator[Notice]:
    """For the recommended forecast at the largest size that was asked about."""
    model = fitted(evidence, "recommended")
    if evidence.misses < ENOUGH_MISSES:
        yield Notice(
            "few-misses",
            f"Only {evidence.misses:.3g} of {evidence.probes:,.0f} scored probes missed at rank 1, so forecasts rest "
            "on the tail of the scores and cannot foresee rarer failures. More probes or a larger gallery would help.",
        )
    if size <= evidence.size or not isinstance(model, Recommended):
        return
    for test in backtests.of("recommended"):
        if test.bias is not None and abs(test.bias) > _MOST_BIAS:
            yield Notice(
                "poor-fit",
                f"Given only {test.testers:,} testers, the recommended model put the measured rate "
                f"{100 * abs(test.bias):.1f} points too {'high' if test.bias > 0 else 'low'}. It may err so again.",
            )
    least, *_, most = 2 * sorted(model.opinions(size).values())
    if most - least > _MOST_SPREAD or 1 - least > _MOST_RATIO * max(1 - most, 1 / evidence.probes):
        yield Notice(
            "models-disagree",
            f"At {size:,}, the models behind the recommended forecast range from {least:.1%} to {most:.1%} "
            "of scored probes at rank 1. Go by the interval.",
        )
    if (growth := size / evidence.size) > 1.05 * backtests.reach:
        tried = f"the backtests go up to {backtests.reach:,.0f} times"
        if backtests.reach == 1:
            tried = f"a backtest needs all the scores of a gallery of over {10 * LEAST_TESTERS}"
        times = f"{growth:,.{1 if growth < 10 else 0}f}"
        yield Notice("beyond-backtest", f"{size:,} is {times} times the measured gallery, and {tried}.")
