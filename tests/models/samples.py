"""Searches whose truth is known, built without a scan."""

import numpy as np
from scipy import special, stats

from riskscale.models.histogram import Histogram
from riskscale.models.searches import NonMatches, Searches

NO_HISTOGRAM = Histogram(np.array([0.0]), np.zeros(3))  # As for candidate lists.


def histogram_of(scores, edges):
    ordered = np.sort(scores[~np.isnan(scores)], axis=None)
    ends = np.column_stack([np.searchsorted(ordered, edges, side) for side in ("left", "right")]).ravel()
    return Histogram(edges, np.diff(ends, prepend=0, append=ordered.size).astype(float))


def best_of(scores, depth=32):
    return -np.sort(-scores)[..., :depth]


def lists_of(best, testers):
    return NonMatches(best, np.full(len(best), testers), NO_HISTOGRAM)


def searches_of(mated, scores):
    ordered = np.sort(scores, axis=None)
    edges = np.unique(ordered[np.outer([-1, 1], np.geomspace(1, ordered.size - 1, 2000)).astype(int)])
    non_matches = NonMatches(best_of(scores), np.full(len(mated), scores.shape[1]), histogram_of(scores, edges))
    above = (scores > mated[:, None]).sum(axis=1)
    tied = (scores == mated[:, None]).sum(axis=1)
    return Searches.of(mated, above, tied, non_matches)


def counted(above, testers, tied=0, censored=None):
    """Searches that have counts and no scores."""
    none = np.zeros(len(above), int)
    non_matches = NonMatches(np.empty((len(above), 0)), none + testers, NO_HISTOGRAM)
    return Searches.of(none, none + above, none + tied, non_matches, censored=censored)


def normal_quantiles(count):
    """A sample of the standard normal law that has no noise."""
    return special.ndtri((np.arange(count) + 0.5) / count)


def normal_population(mean, deviation, probes=4000, testers=300):
    mated = mean + deviation * normal_quantiles(probes)
    return mated, np.random.default_rng(0).normal(size=(probes, testers))


def true_rate(mated, size, rank):
    """Against standard normal non-matches."""
    return stats.binom.cdf(rank - 1, size - 1, special.ndtr(-mated)).mean()


def without_noise(mated, testers, probes=1000):
    """Each count of better testers, with just the weight that these mated scores give it on average."""
    counts = np.arange(testers + 1)
    shares = stats.binom.pmf(counts[:, None], testers, special.ndtr(-mated)).mean(axis=1)
    return counted(counts, testers).weighted(probes * shares)
