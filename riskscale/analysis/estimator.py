"""A rate with its interval, from any model. Intervals come from resampling owners."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskscale.analysis.intervals import (
    Estimate,
    effective_trials,
    model_error,
    owner_variance,
    probit,
    widened,
    wilson,
)
from riskscale.errors import CannotFitError
from riskscale.models import MODELS
from riskscale.models.recommended import Recommended
from riskscale.models.searches import Forecast, Memoised, Searches
from riskscale.result import Prediction

_REPLICATES = 32
_RESAMPLED_PROBES, _LEAST_OWNERS = 5000, 250
# Forecasts have been shown to hold up to this growth, and up to half as many times as there are owners.
_TESTED_GROWTH = 1000
_DECADES = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9, 12])  # Past the measured size. Intervals are set at these.


@dataclass(frozen=True)
class Trials:
    """Searches by their owners. ``searches`` holds those that can succeed; the others miss at every size and rank."""

    searches: Searches
    owner: np.ndarray  # Of each of those searches, numbered from 0.
    per_owner: np.ndarray  # How many searches each owner has, the failed ones included.

    @classmethod
    def of(cls, searches: Searches, owner: np.ndarray, scored: np.ndarray) -> "Trials":
        numbers = np.unique(owner, return_inverse=True)[1]
        return cls(searches, numbers[scored], np.bincount(numbers))

    @cached_property
    def share(self) -> float:
        return len(self.owner) / int(self.per_owner.sum())

    def precision(self, hits: np.ndarray) -> tuple[float, float]:
        """The rate, and the number of independent trials that would fix it as precisely."""
        totals = np.bincount(self.owner, hits, len(self.per_owner))
        rate = min(1.0, float(totals.sum() / self.per_owner.sum()))
        return rate, effective_trials(rate, owner_variance(totals, self.per_owner), len(totals))

    def thinned(self, rng: np.random.Generator) -> "Trials":
        """Whole owners, until there are enough probes to resample. Owners with very many probes keep a few."""
        if len(self.owner) <= _RESAMPLED_PROBES:
            return self
        owners = len(self.per_owner)
        chosen = rng.permutation(owners) < max(_LEAST_OWNERS, owners * _RESAMPLED_PROBES // len(self.owner))
        chosen[self.owner[rng.integers(len(self.owner))]] = True
        candidates = np.flatnonzero(chosen[self.owner])
        probes = np.sort(rng.permutation(candidates)[: 2 * _RESAMPLED_PROBES])
        held, kept = (np.bincount(self.owner[some], minlength=owners) for some in (candidates, probes))
        per_owner = kept + (self.per_owner - held) * len(probes) / len(candidates)
        return Trials(self.searches.take(probes), (np.cumsum(chosen) - 1)[self.owner[probes]], per_owner[chosen])


def fitted(searches: Searches, name: str) -> Forecast | CannotFitError:
    return searches.once(_try, name)


def _try(searches: Searches, name: str) -> Forecast | CannotFitError:
    try:
        return searches.once(MODELS[name])
    except CannotFitError as reason:
        return reason.with_traceback(None)


def rate_of(searches: Searches, name: str, size: int, rank: int) -> float | None:
    model = fitted(searches, name)
    return 1.0 if rank >= size else None if isinstance(model, CannotFitError) else model.rate(size, rank)


@dataclass(frozen=True)
class Estimator(Memoised):
    trials: Trials
    seed: int
    bias_per_decade: float = 0.0  # The recommended model's bias in backtests, in probits a decade.

    def rate(self, name: str, size: int, rank: int) -> float | None:
        if self.unknown_share(name, size, rank):
            return None
        rate = rate_of(self.trials.searches, "exact" if self._is_exact(name, size, rank) else name, size, rank)
        return None if rate is None else rate * self.trials.share

    def estimate(self, name: str, size: int, rank: int) -> Estimate:
        rate = self.rate(name, size, rank)
        if (unknown_share := self.unknown_share(name, size, rank)) and self._is_exact(name, size, rank):
            least, worth = self.trials.precision(self.trials.searches.hits(size, rank))
            return Estimate(None, wilson(least, worth).low, wilson(min(1.0, least + unknown_share), worth).high)
        if rate is None:
            return Estimate(None, None, None)
        if self._is_exact(name, size, rank):
            return wilson(rate, self.once(Estimator._exact_trials, size, rank))
        if name != "recommended":
            return wilson(rate, self._trials(name, size, rank))
        measured = self.trials.searches.size
        trials, errors = self.once(Estimator._along_decades, rank), self.once(Estimator._model_errors)
        decades = math.log10(size / measured)
        found = widened(rate, math.exp(np.interp(decades, _DECADES, trials)), np.interp(decades, _DECADES, errors))
        limit = self.estimate("exact", measured, rank)  # No gallery does better than a smaller one.
        return Estimate(rate, min(found[1], limit[1]), min(found[2], limit[2]))  # type: ignore[type-var]

    def prediction(self, name: str, size: int, rank: int) -> Prediction:
        untested = size > self.trials.searches.size * max(1, min(_TESTED_GROWTH, len(self.trials.per_owner) / 2))
        return Prediction(name, size, rank, *self.estimate(name, size, rank), untested)

    def unknown_share(self, name: str, size: int, rank: int) -> float:
        """The share of probes whose outcome is unknown because their candidate lists are too short."""
        searches = self.trials.searches
        unknown_share = (
            searches.unknown_share(size if self._is_exact(name, size, rank) else searches.size, rank)
            if rank < size
            else 0
        )
        return unknown_share * self.trials.share if unknown_share > 1e-6 else 0.0

    def _is_exact(self, name: str, size: int, rank: int) -> bool:
        return rank >= size or (name in ("exact", "recommended") and size <= self.trials.searches.size)

    def _exact_trials(self, size: int, rank: int) -> float:
        return self.trials.precision(self.trials.searches.hits(size, rank))[1]

    @cached_property
    def _replicates(self) -> tuple[int, list[tuple[Searches, float]]]:
        rng = np.random.default_rng([self.seed, 1])
        some = self.trials.thinned(rng)
        owners, replicates = len(some.per_owner), []
        for _ in range(_REPLICATES):
            draws = rng.exponential(size=owners)  # The Bayesian bootstrap: no replicate loses its only miss.
            draws /= draws.mean()
            searches = some.searches.weighted(draws[some.owner])
            replicates.append((searches, searches.probes / float(draws @ some.per_owner)))
        return owners, replicates

    def _resampled_trials(self, name: str, size: int, rank: int) -> float:
        owners, replicates = self._replicates
        rates = [share * rate for some, share in replicates if (rate := rate_of(some, name, size, rank)) is not None]
        if len(rates) < _REPLICATES / 2:
            return 1.0
        return effective_trials(min(1.0, float(np.mean(rates))), float(np.var(rates, ddof=1)), owners)

    def _trials(self, name: str, size: int, rank: int) -> float:
        """The measured rate's precision is known exactly, which corrects the replicates for noise and thinning."""
        measured = self.trials.searches.size
        known = self.once(Estimator._exact_trials, measured, rank)
        resampled = self.once(Estimator._resampled_trials, "exact", measured, rank)
        return known / resampled * self._resampled_trials(name, size, rank)

    def _along_decades(self, rank: int) -> np.ndarray:
        sizes = [round(self.trials.searches.size * 10**decades) for decades in _DECADES]
        return np.log([self._trials("recommended", size, rank) for size in sizes])

    def _model_errors(self) -> np.ndarray:
        model, errors = fitted(self.trials.searches, "recommended"), []
        assert isinstance(model, Recommended)
        floor = 0.5 / (self.trials.searches.probes + 1)
        for decades in _DECADES:
            member_rates = np.array(list(model.member_rates(self.trials.searches.size * 10**decades).values()))
            spread = probit(np.clip(member_rates * self.trials.share, floor, 1 - floor)).std()
            errors.append(model_error(decades, spread, self.bias_per_decade, model.weights.get("tail", 0.0)))
        return np.maximum.accumulate(errors)
