"""The score tail: extrapolate each probe's best non-match scores up to its mated score.

It needs no miss to have been seen. A probe's scores are ``last + scale × expm1(shape × rise) / shape``, where ``last``
is the last of its best scores, and ``rise`` is how far a standard normal score lies above the one that is expected
there. All probes share the shape; each has a scale of its own.

A mate's *margin* is how far it lies above ``last``, in its probe's scales.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, log_ndtr, ndtri_exp, polygamma

from riskscale.errors import CannotFitError
from riskscale.models.clamps import LARGEST_SCORE
from riskscale.models.extension import Extension
from riskscale.models.searches import NonMatches, Searches

# How many of a probe's best scores are used: those of a third of its testers, within these limits.
_TESTERS_PER_USED = 3
LEAST_DEPTH = 4
_MOST_DEPTH = 16

_TRIED_SHAPES = np.linspace(-1, 1, 41)
_SHAPE_PROBES = 20_000  # A few thousand probes fix the shape of the tail as well as all would.
_NEARLY_NORMAL = 1e-9  # A shape of 0 is the normal law, but the formulas divide by the shape.
_LEAST_WEIGHT = 1e-12  # A reweighting may give no weight to any probe that has a scale.

# Margins are binned by their logarithms, so that a forecast costs the same however many probes there are.
_BINS_PER_NAT = 50
_LARGEST_LOG_MARGIN = 8  # The bins run from minus this to this.

# The Gauss–Hermite rule of three points, which averages over the error in a probe's log scale.
_NODES = np.array([-(3**0.5), 0, 3**0.5])
_NODE_WEIGHTS = np.array([1, 4, 1]) / 6


def tail(searches: Searches) -> Extension:
    """A mate outlasts ``n`` testers with the chance ``(1 + n × unit risk)^−depth``.

    That is because the share of testers above a probe's last score is ``Gamma(depth) / testers``. The *unit risk* is
    ``1 / testers``, times the part of that share which is also above the mate. A hit has outlasted the measured
    testers already, so its chance is divided by that of doing so.
    """
    spacings = searches.non_matches.once(_Spacings.of)
    depth = spacings.depth
    shape = spacings.likeliest_shape(searches.weights)
    log_scales, log_scale_error = spacings.scales(shape, searches.weights)
    log_margins, share_of_margin = _margins_of_hits(searches, spacings.last_score, log_scales)

    # A scale is uncertain, so each margin becomes three cases. Those that would seldom have been hits count for less.
    margins = np.exp(log_margins[:, None] + log_scale_error * _NODES)
    unit_risks = np.exp(spacings.log_tail(margins, shape)) / spacings.testers
    measured_exposure = 1 + (searches.size - 1) * unit_risks
    share_of_case = _NODE_WEIGHTS * measured_exposure**-depth
    share_of_case *= share_of_margin[:, None] / share_of_case.sum(axis=1, keepdims=True)
    measured_rate = searches.measured_rate

    def rank_one(size: float) -> float:
        exposure = 1 + (size - 1) * unit_risks
        chance_of_losing = 1 - (measured_exposure / exposure) ** depth
        return max(0.0, measured_rate - float(np.vdot(share_of_case, chance_of_losing)))

    return Extension(searches, rank_one)


def _margins_of_hits(
    searches: Searches, last_score: np.ndarray, log_scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The binned logarithms of the margins of the rank-1 hits, and the share of all probes with each."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_margins = np.log(np.fmax(searches.mated - last_score, 0)) - log_scales
    log_margins = np.clip(log_margins, -_LARGEST_LOG_MARGIN, _LARGEST_LOG_MARGIN)
    bins = np.rint(log_margins * _BINS_PER_NAT).astype(np.int64) + _LARGEST_LOG_MARGIN * _BINS_PER_NAT

    # A hit whose list is too short to give it a margin is taken to fare as the others do.
    hit_weights = searches.weights * searches.hits(searches.size, 1)
    weights_with_margin = np.where(np.isnan(last_score), 0, hit_weights)
    share_of_bin = np.bincount(bins, weights_with_margin) / searches.probes
    if weights_with_margin.any():
        share_of_bin *= hit_weights.sum() / weights_with_margin.sum()

    occupied_bins = np.flatnonzero(share_of_bin)
    return occupied_bins / _BINS_PER_NAT - _LARGEST_LOG_MARGIN, share_of_bin[occupied_bins]


def lists_suffice(non_matches: NonMatches) -> bool:
    """Most lists must be long enough. A few long ones are no fair sample: they may be long because they score high."""
    is_long_enough = non_matches.listed >= LEAST_DEPTH
    return bool(is_long_enough.mean() >= 0.5)


@dataclass(frozen=True)
class _Spacings:
    """The gaps between each probe's best non-match scores. They do not depend on the mated scores or the weights.

    Each gap is taken to be exponential. Its mean is the probe's scale, times the *unit gap* that the shape gives there.
    """

    testers: float
    expected: np.ndarray  # The standard normal score that is expected of the best, the second best, and so on.
    last_score: np.ndarray  # Each probe's last score, or NaN if its list is too short.
    gaps: np.ndarray  # Between the successive scores of the informative probes.
    informative: np.ndarray  # The probes whose best scores are finite and not all equal.
    log_likelihood: np.ndarray  # (sampled informative probe, tried shape)

    @classmethod
    def of(cls, non_matches: NonMatches) -> "_Spacings":
        depth = _usable_depth(non_matches)
        best_scores = non_matches.best[:, :depth]
        with np.errstate(invalid="ignore"):
            gaps = -np.diff(best_scores)
        score_range = gaps.sum(axis=1)
        informative = np.flatnonzero((score_range > 0) & (score_range < LARGEST_SCORE))
        if not len(informative):
            raise CannotFitError("every probe's best non-match scores are equal")
        gaps = gaps[informative]

        testers = float(np.median(non_matches.testers))
        expected = _expected_normal_scores(depth, testers)
        return cls(
            testers=testers,
            expected=expected,
            last_score=best_scores[:, -1].copy(),
            gaps=gaps,
            informative=informative,
            log_likelihood=_log_likelihood_by_shape(_even_sample(gaps), expected),
        )

    @property
    def depth(self) -> int:
        return len(self.expected)

    def likeliest_shape(self, weights: np.ndarray) -> float:
        """The top of the parabola through the likeliest of the tried shapes and its two neighbours."""
        total_log_likelihood = weights[_even_sample(self.informative)] @ self.log_likelihood
        peak = int(np.clip(total_log_likelihood.argmax(), 1, len(_TRIED_SHAPES) - 2))
        left, middle, right = total_log_likelihood[peak - 1 : peak + 2]
        downward_bend = 2 * middle - left - right
        has_top = downward_bend > 0
        steps_to_top = np.clip((right - left) / (2 * downward_bend), -1, 1) if has_top else np.sign(right - left)
        shape_step = _TRIED_SHAPES[1] - _TRIED_SHAPES[0]
        return float(_TRIED_SHAPES[peak] + steps_to_top * shape_step)

    def scales(self, shape: float, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Each probe's log scale, shrunk to the mean by empirical Bayes, and the deviation that remains.

        The sum of a probe's ``n`` gaps, each over its unit gap, is ``scale × Gamma(n)``. So its logarithm has the mean
        ``log scale + ψ(n)`` and the variance ``ψ'(n)``.
        """
        gap_count = self.gaps.shape[1]
        own_estimates = np.log(self.gaps @ (1 / _unit_gaps(self.expected, shape))) - digamma(gap_count)
        noise_variance = float(polygamma(1, gap_count))

        informative_weights = weights[self.informative] + _LEAST_WEIGHT
        mean = np.average(own_estimates, weights=informative_weights)
        total_variance = np.average((own_estimates - mean) ** 2, weights=informative_weights)
        signal_share = 1 - noise_variance / max(noise_variance, total_variance)

        log_scales = np.full(len(self.last_score), mean)
        log_scales[self.informative] += signal_share * (own_estimates - mean)
        remaining_deviation = (signal_share * noise_variance) ** 0.5
        return log_scales, remaining_deviation

    def log_tail(self, margins: np.ndarray, shape: float) -> np.ndarray:
        """Of the testers above the last score, the logarithm of the share that are above it by each margin.

        The share is ``Φ(−x − rise) / Φ(−x)``, with ``x`` the last expected score and ``rise = log1p(shape × margin) /
        shape``. A negative shape bounds the scores, and beyond that bound the share is 0.
        """
        if abs(shape) > _NEARLY_NORMAL:
            with np.errstate(divide="ignore"):
                normal_rise = np.log1p(np.maximum(shape * margins, -1)) / shape
        else:
            normal_rise = margins
        last_normal_score = self.expected[-1]
        return log_ndtr(-last_normal_score - normal_rise) - log_ndtr(-last_normal_score)


def _usable_depth(non_matches: NonMatches) -> int:
    fewest_testers = int(non_matches.testers.min())
    if fewest_testers <= LEAST_DEPTH:
        raise CannotFitError("a probe has scores against fewer than five testers")
    if not lists_suffice(non_matches):
        raise CannotFitError("most searches list fewer than four other subjects")
    wanted_depth = min(_MOST_DEPTH, max(LEAST_DEPTH, fewest_testers // _TESTERS_PER_USED))
    return non_matches.depth(LEAST_DEPTH, wanted_depth)


def _expected_normal_scores(depth: int, testers: float) -> np.ndarray:
    """For the best ``depth`` of so many. The share above the k-th has the mean logarithm ``ψ(k) − ψ(testers + 1)``."""
    places = np.arange(1, depth + 1)
    log_share_above = digamma(places) - digamma(testers + 1)
    return -ndtri_exp(log_share_above)


def _log_likelihood_by_shape(gaps: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each probe and tried shape, ``−n log Σ (gap / unit gap) − Σ log unit gap``, over the probe's ``n`` gaps.

    But for a constant, that is the log likelihood at the probe's likeliest scale.
    """
    unit_gaps = _unit_gaps(expected, _TRIED_SHAPES[:, None])
    gap_count = gaps.shape[1]
    return -gap_count * np.log(gaps @ (1 / unit_gaps.T)) - np.log(unit_gaps).sum(axis=1)


def _even_sample(by_probe: np.ndarray) -> np.ndarray:
    stride = 1 + len(by_probe) // _SHAPE_PROBES
    return by_probe[::stride]


def _unit_gaps(expected: np.ndarray, shape: np.ndarray | float) -> np.ndarray:
    """The gaps between the expected scores of a probe that has this shape and a scale of 1."""
    shape = np.where(np.abs(shape) > _NEARLY_NORMAL, shape, _NEARLY_NORMAL)
    normal_rises = expected - expected[-1]
    falling_scores = np.expm1(shape * normal_rises) / shape
    return -np.diff(falling_scores)
