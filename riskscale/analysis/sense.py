"""Does the input make sense? Scores that suggest a wrong label, a wrong direction, or a test of copies."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from riskscale.analysis.probes import ProbeSet
from riskscale.errors import Notice
from riskscale.text.wording import percent

_NEAR_CHANCE = 0.02  # However many probes show it, a mean risk this close to a half is no sign of a matcher.
# The mean non-match is seldom further than this many times the best one from a perfect score, unless codes drag it.
_FURTHEST_MEAN = 10


def checks_of_sense(probes: ProbeSet) -> Iterator[Notice]:
    yield from _chance(probes)
    yield from _copies(probes)


def _chance(probes: ProbeSet) -> Iterator[Notice]:
    """By chance, half of the testers would beat the mate."""
    s, kept = probes.summary, probes.usable
    # A mate beyond its candidate list is taken to be halfway through the rest, as it would be by chance.
    risks = np.where(s.censored, (s.above + s.testers) / 2, s.above + s.tied / 2)[kept] / s.testers[kept]
    risk, noise = float(risks.mean()), 3 * float(risks.std()) / math.sqrt(len(np.unique(probes.owner[kept])))
    margin = min(0.25, noise if s.censored.any() else max(noise, _NEAR_CHANCE))
    ids = "Check that the labels are in the order of the rows, and that the right columns were read."
    if risk > 0.5 + margin:
        flag = "--lower-is-better" if s.settings.higher_is_better else "--higher-is-better"
        remedy = ids if s.settings.metric else f"If the direction is wrong, pass {flag}."
        yield Notice(
            "worse-than-chance", f"Mated scores are worse than chance: {risk:.0%} of testers beat the mate. {remedy}"
        )
    elif risk >= 0.5 - margin:
        yield Notice(
            "no-better-than-chance",
            f"The matcher looks no better than chance: {risk:.0%} of testers beat the mate. {ids}",
        )


def _copies(probes: ProbeSet) -> Iterator[Notice]:
    """A probe that is its own enrolled template scores as it would with itself, and is always found."""
    s, searches = probes.summary, probes.searches
    if s.settings.cohort:  # A copy has no fixed score once it is normalised.
        return
    perfect: Any = 1.0 if s.settings.higher_is_better else 0.0
    if s.settings.metric == "dot":
        perfect = math.nan if s.square_norm is None else s.square_norm[probes.usable]
    with np.errstate(all="ignore"):
        # From 0 for a perfect score to 1 for a typical non-match. Distances are squared, as a cosine's already is.
        gap = np.abs((perfect - searches.mated) / _typical_gap(probes, perfect))
        gap **= 1 if s.settings.higher_is_better else 2
    copies = gap < 1e-6
    if not s.settings.metric:
        # A matcher's own scores may level off at 1 or 0. Copies stand apart from the other mated scores.
        best, others = searches.non_matches.best[:, 0], gap[~copies]
        if (others < 0.02).any() or (best == np.rint(best)).all() or np.fmax.reduce(searches.mated) > perfect + 1e-6:
            return
    if count := int(copies.sum()):
        rest = int(probes.counted.sum()) - count
        rate = searches.hits(searches.size, 1)[~copies].sum() / max(1, rest)
        without = f"Without them, the rank-1 rate is {percent(rate)}. " if rest else ""
        yield Notice(
            "copied-probes",
            f"{count:,} of {count + rest:,} mated probes are copies of their own enrolled templates, which flatters "
            f"every rate. {without}Search with other samples than those that are enrolled.",
        )


def _typical_gap(probes: ProbeSet, perfect: float | np.ndarray) -> np.ndarray:
    """How far each probe's non-matches lie from a perfect score, or NaN if that cannot be told.

    A code for "not compared", such as -inf or -9999 outside a shortlist, would make every real score look perfect.
    """
    best = probes.searches.non_matches.best
    to_best = np.abs(perfect - best[:, 0])
    is_score = best[:, 0] > np.nanmin(best)  # Such a code is the worst value.
    usually_to_best = np.median(to_best[is_score]) if is_score.any() else math.nan
    to_mean = np.abs(perfect - probes.summary.mean[probes.usable]) if probes.summary.histogram.is_known else to_best
    return np.where(to_mean <= _FURTHEST_MEAN * usually_to_best, to_mean, usually_to_best)
