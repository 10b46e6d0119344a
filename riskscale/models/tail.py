"""The score tail: extrapolate each probe's best non-match scores up to its mated score.

It needs no miss to have been seen. All probes share the shape of the tail; each has a place and a scale of its own.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, log_ndtr, ndtri_exp, polygamma

from riskscale.errors import CannotFitError
from riskscale.models.extension import Extension
from riskscale.models.searches import NonMatches, Searches

_NODES, _NODE_WEIGHTS = np.array([-(3**0.5), 0, 3**0.5]), np.array([1, 4, 1]) / 6  # Gauss–Hermite.
_BINS_PER_NAT, _NATS = 50, 8
_SHAPE_PROBES = 20_000
LEAST_DEPTH, _DEPTH = 4, 16  # How many of a probe's best scores are used.


def tail(searches: Searches) -> Extension:
    """A score is ``place + scale * expm1(shape * x) / shape``, where x is normal."""
    spacings = searches.non_matches.once(_Spacings.of)
    depth, weights = len(spacings.expected), searches.weights
    shape = spacings.likeliest_shape(weights)
    log_scale, scale_error = spacings.scales(shape, weights)

    # How far each mated score is above the last of the probe's best non-match scores, in units of its scale.
    with np.errstate(divide="ignore", invalid="ignore"):
        lead = np.log(np.fmax(searches.mated - spacings.last_score, 0)) - log_scale
    bins = np.rint(np.clip(lead, -_NATS, _NATS) * _BINS_PER_NAT).astype(np.int64) + _NATS * _BINS_PER_NAT
    hits, placed = weights * searches.hits(searches.size, 1), ~np.isnan(spacings.last_score)
    # A hit whose list is too short to place it is taken to fare as the others do.
    shares = np.bincount(bins, hits * placed) / searches.probes * (hits.sum() / ((hits * placed).sum() or 1))
    [used] = shares.nonzero()
    leads = np.exp((used / _BINS_PER_NAT - _NATS)[:, None] + scale_error * _NODES)

    # The share of testers above that last one is Gamma(depth) / testers, so survival is a power law.
    risks = np.exp(spacings.log_tail(leads, shape)) / spacings.testers
    so_far = 1 + (searches.size - 1) * risks
    chances = _NODE_WEIGHTS * so_far**-depth
    chances *= shares[used, None] / chances.sum(axis=1, keepdims=True)
    measured = searches.rate(searches.size, 1)

    def rank_one(size: float) -> float:
        return max(0.0, measured - float(np.vdot(chances, 1 - (so_far / (1 + (size - 1) * risks)) ** depth)))

    return Extension(searches, rank_one)


def lists_suffice(non_matches: NonMatches) -> bool:
    """Most lists must be long enough. A few long ones are no fair sample: they may be long because they score high."""
    return bool((non_matches.listed >= LEAST_DEPTH).mean() >= 0.5)


@dataclass(frozen=True)
class _Spacings:
    """The gaps between each probe's best non-match scores. They do not depend on the mated scores or the weights."""

    testers: float
    expected: np.ndarray  # The expected x of the best, the second best, and so on.
    last_score: np.ndarray  # Each probe's last score, or NaN if its list is too short.
    gaps: np.ndarray  # Between the successive scores of the informative probes.
    informative: np.ndarray  # The probes whose best scores are finite and not all equal.
    shapes: np.ndarray
    likelihood: np.ndarray  # (informative probe, shape), with the scale profiled out.

    @classmethod
    def of(cls, non_matches: NonMatches) -> "_Spacings":
        if non_matches.testers.min() <= LEAST_DEPTH:
            raise CannotFitError("a probe has scores against fewer than five testers")
        if not lists_suffice(non_matches):
            raise CannotFitError("most searches list fewer than four other subjects")
        depth = non_matches.depth(LEAST_DEPTH, min(_DEPTH, max(LEAST_DEPTH, int(non_matches.testers.min()) // 3)))
        best, testers = non_matches.best[:, :depth], float(np.median(non_matches.testers))
        with np.errstate(invalid="ignore"):
            gaps = -np.diff(best)
        informative = np.flatnonzero((gaps.sum(axis=1) > 0) & (gaps.sum(axis=1) < 1e300))
        if not len(informative):
            raise CannotFitError("every probe's best non-match scores are equal")
        log_shares = digamma(np.arange(1, depth + 1)) - digamma(testers + 1)
        expected = -ndtri_exp(log_shares)
        shapes = np.linspace(-1, 1, 41)
        steps, gaps = _steps(expected, shapes[:, None]), gaps[informative]
        likelihood = -(depth - 1) * np.log(gaps[:: _thinning(informative)] @ (1 / steps.T)) - np.log(steps).sum(axis=1)
        return cls(testers, expected, best[:, -1].copy(), gaps, informative, shapes, likelihood)

    def likeliest_shape(self, weights: np.ndarray) -> float:
        total = weights[self.informative[:: _thinning(self.informative)]] @ self.likelihood
        peak = int(np.clip(total.argmax(), 1, len(total) - 2))
        left, middle, right = total[peak - 1 : peak + 2]
        curve = 2 * middle - left - right
        offset = np.clip((right - left) / (2 * curve), -1, 1) if curve > 0 else np.sign(right - left)
        return float(self.shapes[peak] + offset * (self.shapes[1] - self.shapes[0]))

    def scales(self, shape: float, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Each probe's log scale, shrunk to the mean by empirical Bayes, and the deviation that remains."""
        count, weights = self.gaps.shape[1], weights[self.informative] + 1e-12
        raw = np.log(self.gaps @ (1 / _steps(self.expected, shape))) - digamma(count)
        mean, noise = np.average(raw, weights=weights), float(polygamma(1, count))
        trust = 1 - noise / max(noise, np.average((raw - mean) ** 2, weights=weights))
        scales = np.full(len(self.last_score), mean)
        scales[self.informative] += trust * (raw - mean)
        return scales, (trust * noise) ** 0.5

    def log_tail(self, leads: np.ndarray, shape: float) -> np.ndarray:
        """Of the testers above the last score, the share that are above it by this many scales."""
        with np.errstate(divide="ignore"):
            rise = np.log1p(np.maximum(shape * leads, -1)) / shape if abs(shape) > 1e-9 else leads
        return log_ndtr(-self.expected[-1] - rise) - log_ndtr(-self.expected[-1])


def _thinning(probes: np.ndarray) -> int:
    """Take every n-th probe, since a few thousand fix the shape of the tail as well as all would."""
    return 1 + len(probes) // _SHAPE_PROBES


def _steps(expected: np.ndarray, shape: np.ndarray | float) -> np.ndarray:
    shape = np.where(np.abs(shape) > 1e-9, shape, 1e-9)
    return -np.diff(np.expm1(shape * (expected - expected[-1])) / shape)
