"""Wang and Bhanu's model: the binomial, over Gaussian mixtures fitted to the match and the non-match scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from riskscale.errors import CannotFitError
from riskscale.models.binomial import Binomial
from riskscale.models.clamps import NEARLY_ZERO, WIDEST_SPREAD
from riskscale.models.searches import NonMatches, Searches

_MOST_COMPONENTS = 4
_PARAMETERS_PER_COMPONENT = 3  # Its share, its mean and its deviation.
_ROUNDS = 40  # Of expectation maximisation.
_MATED_QUANTILES = 256  # They stand for all the mated scores.
_INTEGRATION_STEPS = np.linspace(-6, 6, 241)  # Over each component of the mated scores, in its deviations.

# The *spread* of some scores is the range of their middle 90%.
_FURTHEST_SPREADS = 50  # Scores are held this near to the median, so that a code for failure does not spoil the fit.
_FIRST_DEVIATIONS_PER_SPREAD = 3  # A fit starts with components about as wide as all the scores together.
_MOST_DEVIATIONS_PER_SPREAD = 200  # A narrower component could collapse on a score that is repeated.


def wang_bhanu(searches: Searches) -> Binomial:
    """``rate(M) = ∫ m(s) N(s)^(M − 1) ds``: ``m`` is the density of mated scores, and ``N`` the CDF of non-matches."""
    non_match_mixture = searches.non_matches.once(_non_match_mixture)
    mated_scores, shares = _mated_mixture(searches).points()
    return Binomial(risks=non_match_mixture.above(mated_scores), shares=shares)


@dataclass(frozen=True)
class _Mixture:
    shares: np.ndarray
    means: np.ndarray
    deviations: np.ndarray

    def densities(self, scores: np.ndarray) -> np.ndarray:
        """Each component's part of the density, times √(2π), as (score, component)."""
        standard_scores = (scores[:, None] - self.means) / self.deviations
        return self.shares / self.deviations * np.exp(-0.5 * standard_scores**2) + NEARLY_ZERO

    def above(self, scores: np.ndarray) -> np.ndarray:
        above_by_component = ndtr((self.means - scores[:, None]) / self.deviations)
        return np.minimum(above_by_component @ self.shares, 1)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores on which to integrate over the mixture, and the share of each."""
        scores = self.means[:, None] + np.outer(self.deviations, _INTEGRATION_STEPS)
        normal_density = np.exp(-(_INTEGRATION_STEPS**2) / 2)
        weights = np.outer(self.shares, normal_density).ravel()
        return scores.ravel(), weights / weights.sum()

    def bic(self, scores: np.ndarray, counts: np.ndarray) -> float:
        """``parameters × log n − 2 × log likelihood``, but for a constant."""
        parameters = _PARAMETERS_PER_COMPONENT * len(self.means)
        log_likelihood = counts @ np.log(self.densities(scores).sum(axis=1))
        return float(parameters * np.log(counts.sum()) - 2 * log_likelihood)


def _non_match_mixture(non_matches: NonMatches) -> _Mixture:
    scores, counts = non_matches.histogram.points()
    return _mixture(scores, counts)


def _mated_mixture(searches: Searches) -> _Mixture:
    rising = np.argsort(searches.mated)
    probes_up_to = np.cumsum(searches.weights[rising])
    places = np.searchsorted(probes_up_to, _middles_of_equal_parts(_MATED_QUANTILES) * searches.probes)
    quantiles = searches.mated[rising[places]]
    probes_per_quantile = np.full(_MATED_QUANTILES, searches.probes / _MATED_QUANTILES)
    return _mixture(quantiles, probes_per_quantile)


def _middles_of_equal_parts(parts: int) -> np.ndarray:
    """Of the range from 0 to 1."""
    return (np.arange(parts) + 0.5) / parts


def _mixture(scores: np.ndarray, counts: np.ndarray) -> _Mixture:
    """The fit with the number of components that has the least BIC. Scores must be sorted."""
    share_up_to = np.cumsum(counts) / counts.sum()
    low, median, high = scores[np.searchsorted(share_up_to, [0.05, 0.5, 0.95])]
    spread = high - low
    if not 0 < spread < WIDEST_SPREAD:
        raise CannotFitError("nearly all of the match scores, or of the non-match scores, are equal or infinite")
    scores = np.clip(scores, median - _FURTHEST_SPREADS * spread, median + _FURTHEST_SPREADS * spread)
    share_at = counts / counts.sum()

    fits = []
    for components in range(1, _MOST_COMPONENTS + 1):
        mixture = _Mixture(
            shares=np.full(components, 1 / components),
            means=scores[np.searchsorted(share_up_to, _middles_of_equal_parts(components))],
            deviations=np.full(components, spread / _FIRST_DEVIATIONS_PER_SPREAD),
        )
        for _ in range(_ROUNDS):
            mixture = _refitted(mixture, scores, share_at, least_deviation=spread / _MOST_DEVIATIONS_PER_SPREAD)
        fits.append(mixture)
    return min(fits, key=lambda fit: fit.bic(scores, counts))


def _refitted(mixture: _Mixture, scores: np.ndarray, share_at: np.ndarray, least_deviation: float) -> _Mixture:
    """One round of expectation maximisation."""
    # Divide each score's share among the components, in proportion to their densities there.
    membership = mixture.densities(scores)
    membership *= (share_at / membership.sum(axis=1))[:, None]

    shares = membership.sum(axis=0) + NEARLY_ZERO
    means = scores @ membership / shares
    variances = ((scores[:, None] - means) ** 2 * membership).sum(axis=0) / shares
    return _Mixture(shares=shares, means=means, deviations=np.sqrt(variances + least_deviation**2))
