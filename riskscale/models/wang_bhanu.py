"""Wang and Bhanu's model: the binomial, over Gaussian mixtures fitted to the match and the non-match scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from riskscale.errors import CannotFitError
from riskscale.models.binomial import Binomial
from riskscale.models.searches import NonMatches, Searches

_MOST_COMPONENTS, _ROUNDS, _POINTS = 4, 40, 256


@dataclass(frozen=True)
class _Mixture:
    shares: np.ndarray
    means: np.ndarray
    deviations: np.ndarray

    def densities(self, x: np.ndarray) -> np.ndarray:
        return (
            self.shares / self.deviations * np.exp(-0.5 * ((x[:, None] - self.means) / self.deviations) ** 2) + 1e-300
        )

    def above(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(ndtr((self.means - x[:, None]) / self.deviations) @ self.shares, 1)


def _mixture(scores: np.ndarray, counts: np.ndarray) -> _Mixture:
    """By expectation maximisation, with the number of components that has the least BIC. Scores must be sorted."""
    total, running = counts.sum(), np.cumsum(counts) / counts.sum()
    low, middle, high = scores[np.searchsorted(running, [0.05, 0.5, 0.95])]
    if not 0 < high - low < 1e100:
        raise CannotFitError("nearly all of the match scores, or of the non-match scores, are equal or infinite")
    scores, weights = np.clip(scores, middle - 50 * (high - low), middle + 50 * (high - low)), counts / total
    fits = []
    for components in range(1, _MOST_COMPONENTS + 1):
        means = scores[np.searchsorted(running, (np.arange(components) + 0.5) / components)]
        fit = _Mixture(np.full(components, 1 / components), means, np.full(components, (high - low) / 3))
        for _ in range(_ROUNDS):
            belonging = fit.densities(scores)
            belonging *= (weights / belonging.sum(axis=1))[:, None]
            shares = belonging.sum(axis=0) + 1e-300
            means = scores @ belonging / shares
            variances = ((scores[:, None] - means) ** 2 * belonging).sum(axis=0) / shares
            fit = _Mixture(shares, means, np.sqrt(variances + ((high - low) / 200) ** 2))
        fits.append((3 * components * np.log(total) - 2 * counts @ np.log(fit.densities(scores).sum(axis=1)), fit))
    return min(fits, key=lambda entry: entry[0])[1]


def _non_match_mixture(non_matches: NonMatches) -> _Mixture:
    return _mixture(*non_matches.histogram.points())


def wang_bhanu(searches: Searches) -> Binomial:
    non_match_mixture, order = searches.non_matches.once(_non_match_mixture), np.argsort(searches.mated)
    places = np.searchsorted(np.cumsum(searches.weights[order]), (np.arange(_POINTS) + 0.5) / _POINTS * searches.probes)
    matches = _mixture(searches.mated[order[places]], np.full(_POINTS, searches.probes / _POINTS))
    steps = np.linspace(-6, 6, 241)
    shares = np.outer(matches.shares, np.exp(-(steps**2) / 2)).ravel()
    scores = (matches.means[:, None] + np.outer(matches.deviations, steps)).ravel()
    return Binomial(non_match_mixture.above(scores), shares / shares.sum())
