"""Does the input make sense? Scores that suggest a wrong label, a wrong direction, or a test of copies."""

import math
from collections.abc import Iterator

import numpy as np

from riskscale.analysis.probes import ProbeSet
from riskscale.errors import Notice
from riskscale.models import cutoff
from riskscale.text.wording import percent

_RISK_BY_CHANCE = 0.5  # By chance, half of the testers would beat the mate.
_NEAR_CHANCE = 0.02  # However many probes show it, a mean risk this close to a half is no sign of a matcher.
_FAR_FROM_CHANCE = 0.25  # However few probes show it, a mean risk this far from a half is not put down to noise.
_STANDARD_ERRORS = 3  # Between those two, this many count as noise.
_CHECK_LABELS = "Check that the labels are in the order of the rows, and that the right columns were read."

# Shortfalls from a perfect score, where that of a typical non-match is 1.
_SHORTFALL_OF_A_COPY = 1e-6  # Only rounding.
_SHORTFALL_NEAR_A_COPY = 0.02
# The mean non-match is seldom further than this many times the best one from a perfect score, unless codes drag it.
_FURTHEST_MEAN = 10


def checks_of_sense(probes: ProbeSet) -> Iterator[Notice]:
    yield from _about_chance(probes)
    yield from _about_copies(probes)
    yield from _about_cutoff(probes)


def _about_chance(probes: ProbeSet) -> Iterator[Notice]:
    settings = probes.summary.settings
    risks = _risks(probes)
    mean_risk = float(risks.mean())
    margin = _margin_around_chance(probes, risks)
    if mean_risk > _RISK_BY_CHANCE + margin:
        other_direction = "--lower-is-better" if settings.higher_is_better else "--higher-is-better"
        remedy = _CHECK_LABELS if settings.metric else f"If the direction is wrong, pass {other_direction}."
        yield Notice(
            "worse-than-chance",
            f"Mated scores are worse than chance: {mean_risk:.0%} of other people beat the mate. {remedy}",
        )
    elif mean_risk >= _RISK_BY_CHANCE - margin:
        yield Notice(
            "no-better-than-chance",
            f"The matcher looks no better than chance: {mean_risk:.0%} of other people beat the mate. {_CHECK_LABELS}",
        )


def _risks(probes: ProbeSet) -> np.ndarray:
    """For each usable probe, the share of its testers that beat the mate, with ties counting half."""
    summary = probes.summary_with_mates
    if_listed = summary.above + summary.tied / 2
    # A mate beyond its candidate list is taken to be halfway through the rest, as it would be by chance.
    if_beyond_list = (summary.above + summary.testers) / 2
    beating_testers = np.where(summary.censored, if_beyond_list, if_listed)
    return beating_testers[probes.usable] / summary.testers[probes.usable]


def _margin_around_chance(probes: ProbeSet, risks: np.ndarray) -> float:
    owners = len(np.unique(probes.owner[probes.usable]))
    margin = _STANDARD_ERRORS * float(risks.std()) / math.sqrt(owners)
    all_ranks_are_known = not probes.summary_with_mates.censored.any()
    if all_ranks_are_known:
        margin = max(margin, _NEAR_CHANCE)
    return min(_FAR_FROM_CHANCE, margin)


def _about_cutoff(probes: ProbeSet) -> Iterator[Notice]:
    summary = probes.summary_with_mates
    has_scores = summary.testers > 0
    if summary.settings.metric or not summary.missing[has_scores].any() or not summary.histogram.is_known:
        return
    is_enrolled = summary.testers + summary.missing < summary.enrolled  # The one subject that is left is its own.
    met_mate = summary.has_mate & ~np.isnan(summary.mated_score)
    searched = is_enrolled & (has_scores | met_mate)  # A probe that failed outright says nothing of a threshold.
    kept = cutoff.Kept(
        mated=int(met_mate.sum()),
        all_mated=int(searched.sum()),
        non_mated=int(summary.testers.sum()),
        all_non_mated=int((summary.testers + summary.missing)[has_scores | met_mate].sum()),
        probes_without_mate=int((searched & ~met_mate).sum()),
    )
    if cutoff.is_cut(*summary.histogram.points(), kept):
        yield Notice("cut-at-threshold", cutoff.warning(kept))


def share_of_copies(probes: ProbeSet) -> float:
    """Of the mated probes, those that are their own enrolled templates."""
    return float(_copies(probes).sum() / probes.counted.sum())


def _about_copies(probes: ProbeSet) -> Iterator[Notice]:
    is_copy = _copies(probes)
    copies = int(is_copy.sum())
    if not copies:
        return
    mated_probes = int(probes.counted.sum())
    message = (
        f"{copies:,} of {mated_probes:,} mated probes are copies of their own enrolled templates, which flatters "
        "every rate. "
    )
    if mated_probes > copies:
        hits_of_others = probes.searches.hits(probes.size, 1)[~is_copy].sum()
        message += f"Without them, the rank-1 rate is {percent(hits_of_others / (mated_probes - copies))}. "
    yield Notice("copied-probes", f"{message}Search with other samples than those that are enrolled.")


def _copies(probes: ProbeSet) -> np.ndarray:
    """Which usable probes are their own enrolled templates. Each scores as it would with itself."""
    settings = probes.summary.settings
    if settings.cohort:  # A copy has no fixed score once it is normalised.
        return np.zeros(probes.usable.sum(), bool)
    perfect = _perfect_score(probes)
    with np.errstate(all="ignore"):
        shortfall = np.abs((perfect - probes.searches.mated) / _typical_gap(probes, perfect))
        if not settings.higher_is_better:
            shortfall **= 2  # A cosine's shortfall is already a squared distance.
    is_copy = shortfall < _SHORTFALL_OF_A_COPY
    are_stored_scores = not settings.metric
    if are_stored_scores and not _perfect_scores_mean_copies(probes, perfect, shortfall[~is_copy]):
        return np.zeros_like(is_copy)
    return is_copy


def _perfect_score(probes: ProbeSet) -> float | np.ndarray:
    """A sample's score with itself: one for all, or one for each usable probe. NaN if it is not known."""
    summary = probes.summary_with_mates
    if summary.settings.metric != "dot":
        return 1.0 if summary.settings.higher_is_better else 0.0  # A sample's cosine, or distance, with itself.
    if summary.square_norm is None:
        return math.nan
    return summary.square_norm[probes.usable]


def _perfect_scores_mean_copies(probes: ProbeSet, perfect: float | np.ndarray, other_shortfalls: np.ndarray) -> bool:
    """A matcher's own scores may level off at 1 or 0, or be on another scale. Copies stand apart from the others."""
    best_non_matches = probes.searches.non_matches.best[:, 0]
    others_come_close = (other_shortfalls < _SHORTFALL_NEAR_A_COPY).any()
    scores_are_whole = (best_non_matches == np.rint(best_non_matches)).all()
    some_beat_perfect = np.any(probes.searches.mated > perfect + _SHORTFALL_OF_A_COPY)
    return not (others_come_close or scores_are_whole or some_beat_perfect)


def _typical_gap(probes: ProbeSet, perfect: float | np.ndarray) -> np.ndarray:
    """How far each probe's non-matches lie from a perfect score, or NaN if that cannot be told.

    A code for "not compared", such as -inf or -9999 outside a shortlist, would make every real score look perfect.
    """
    summary = probes.summary_with_mates
    listed_scores = probes.searches.non_matches.best
    best_scores = listed_scores[:, 0]
    gap_to_best = np.abs(perfect - best_scores)
    is_not_a_code = best_scores > np.nanmin(listed_scores)  # Such a code is the worst value.
    usual_gap_to_best = np.median(gap_to_best[is_not_a_code]) if is_not_a_code.any() else math.nan
    gap = np.abs(perfect - summary.mean[probes.usable]) if summary.histogram.is_known else gap_to_best
    is_plausible = gap <= _FURTHEST_MEAN * usual_gap_to_best
    return np.where(is_plausible, gap, usual_gap_to_best)
