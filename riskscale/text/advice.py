"""What would help, as far as the figures of an audit show it."""

from collections.abc import Iterator

from riskscale.findings import IDENTICAL_STRANGERS, AtRisk, Cohorts, Counts, Decision, ForecastFields, Provenance
from riskscale.text.cautions import identical_strangers
from riskscale.text.decision import remedy
from riskscale.text.wording import percent, rounded, score

_WORTH_SAYING = 0.01  # A remedy is named if it would spare this share of the searches.


def what_would_help(
    forecasts: ForecastFields, counts: Counts, cohorts: tuple[Cohorts, ...], at_risk: AtRisk, source: Provenance
) -> Iterator[str]:
    decision = forecasts.decision
    assert decision
    yield from _safe_in_place_of_given(decision)
    yield from _more_data(decision, counts, forecasts.has_mates)
    if not forecasts.has_mates:
        yield "Review duplicates.csv from the top, and pass it to --verdicts. Confirmed pairs stop counting as alarms."
        return
    returned = forecasts.returned
    if returned and returned.lost_mates:
        lost = rounded(returned.lost_share, returned.lost_low, returned.lost_high)
        yield f"Let the index search more widely. It loses the right person in {lost} of searches."
    for by_attribute in returned.cohorts if returned else cohorts:
        yield from _worst_group(by_attribute)
    if counts.failed_probes:
        yield f"Find out why {counts.failed_probes:,} searches gave no score. Each counts as a miss."
    yield from _reviewer(decision)
    if at_risk.suspected_duplicate_count:
        yield f"Check the suspected duplicate enrolments in owners.csv: {at_risk.suspected_duplicate_count:,} in all."
    yield "For fewer misses at the same rate of false alarms, add a second matcher ('riskscale fuse')."
    if source.settings.get("metric") not in (None, "hamming"):
        yield "Try averaged templates (--average) or normalised scores (--normalise), and compare the audits."


def _safe_in_place_of_given(decision: Decision) -> Iterator[str]:
    safe = decision.point.safe_rates
    if safe and decision.rates and (decision.rates.fpir_high or 0) > decision.target_fpir:
        misses = "" if safe.fnir is None else f" It misses {percent(safe.fnir, 0)}."
        yield f"The gate's threshold may raise too many false alarms. The safe one is {score(safe.threshold)}.{misses}"


def _more_data(decision: Decision, counts: Counts, has_mates: bool) -> Iterator[str]:
    point = decision.point
    if point.shortfall and point.shortfall.cause == IDENTICAL_STRANGERS:
        yield identical_strangers(point.shortfall, has_mates)
    elif point.shortfall:
        yield f"There is no safe threshold among {point.size:,}. {remedy(point)}"
    elif point.rates and point.safe_rates and point.rates.fnir is not None and point.safe_rates.fnir is not None:
        now = point.safe_rates.fnir
        at_best = point.rates.fnir
        distractors = ", or add distractors" if point.size > counts.gallery_size else ""
        if now - at_best >= _WORTH_SAYING:
            yield (
                f"Audit more people{distractors}. The safe threshold then needs less of a margin, and its misses "
                f"should fall from {percent(now, 0)} towards {percent(at_best, 0)}."
            )


def _worst_group(cohorts: Cohorts) -> Iterator[str]:
    """For the misses at the threshold, or else at rank 1, if the gap is more than chance."""
    gaps = {gap.figure: gap for gap in cohorts.disparities if gap.size == cohorts.size and (gap.over_best_low or 0) > 1}
    gap = gaps.get("fnir") or gaps.get("miss")
    if gap:
        yield f"Start with {cohorts.attribute} {gap.group}, which has {gap.ratio:.1f} times the overall rate of misses."


def _reviewer(decision: Decision) -> Iterator[str]:
    rates = decision.rates or decision.point.rates
    [first_place] = [row for row in decision.predictions if row.size == decision.size]
    if not rates or rates.fnir is None or first_place.rate is None:
        return
    misses = 1 - first_place.rate
    if rates.fnir - misses >= _WORTH_SAYING:
        yield (
            "Have a person review the best candidate of every search, with no threshold. The right one is missing "
            f"from first place in only {percent(misses, 0)} of searches."
        )
