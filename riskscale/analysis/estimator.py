"""A rate with its interval, from any model. Intervals come from resampling owners (docs/forecasts.md, "Intervals")."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskscale.analysis.intervals import (
    UNKNOWN,
    Estimate,
    Precision,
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

# A model is fitted again to every replicate, so these bound the cost of an interval.
_REPLICATES = 32
_RESAMPLED_PROBES = 5000  # About this many take part.
_MOST_RESAMPLED_PROBES = 2 * _RESAMPLED_PROBES  # Even if the chosen owners have more.
_LEAST_RESAMPLED_OWNERS = 250  # However many probes each has, since it is owners that are resampled.
_BOOTSTRAP_STREAM = 1  # Keeps these draws apart from others that start from the audit's seed.

# Forecasts of the rate have been shown to hold up to this growth, given this many owners for each factor of it.
_TESTED_GROWTH_OF_RATE = 1000
_OWNERS_A_FACTOR = 2

# Intervals are worked out at these many powers of ten past the measured size, and interpolated between them.
_DECADES = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9, 12])
_NEGLIGIBLE_SHARE = 1e-6  # Unknown outcomes that could move a rate by no more than this do not withhold it.


@dataclass(frozen=True)
class Trials:
    """Searches by their owners. ``searches`` holds those that can succeed; the others miss at every size and rank."""

    searches: Searches
    owner: np.ndarray  # Of each of those searches, numbered from 0.
    per_owner: np.ndarray  # How many searches each owner has, the failed ones included.

    @classmethod
    def of(cls, searches: Searches, owner: np.ndarray, scored: np.ndarray) -> "Trials":
        _, owner_from_0 = np.unique(owner, return_inverse=True)
        return cls(searches=searches, owner=owner_from_0[scored], per_owner=np.bincount(owner_from_0))

    @property
    def owners(self) -> int:
        return len(self.per_owner)

    @cached_property
    def scored_share(self) -> float:
        """Of all the searches, those that can succeed."""
        scored_searches = len(self.owner)
        all_searches = int(self.per_owner.sum())
        return scored_searches / all_searches

    def precision(self, hits: np.ndarray) -> Precision:
        """Of the rate of hits over all the searches. ``hits`` has a chance for each one that can succeed."""
        hits_per_owner = np.bincount(self.owner, weights=hits, minlength=self.owners)
        rate = min(1.0, float(hits_per_owner.sum() / self.per_owner.sum()))
        variance = owner_variance(hits_per_owner, self.per_owner)
        return Precision(rate, effective_trials(rate, variance, self.owners))

    def thinned(self, rng: np.random.Generator) -> "Trials":
        """Whole owners, until there are enough probes to resample. Owners with very many probes keep a few."""
        if len(self.owner) <= _RESAMPLED_PROBES:
            return self
        is_chosen = self._choose_owners(rng)
        their_probes = np.flatnonzero(is_chosen[self.owner])
        kept_probes = np.sort(rng.permutation(their_probes)[:_MOST_RESAMPLED_PROBES])

        # Failed searches are thinned in the same proportion, so that the rate stays as it is.
        failed_per_owner = self.per_owner - np.bincount(self.owner[their_probes], minlength=self.owners)
        kept_per_owner = np.bincount(self.owner[kept_probes], minlength=self.owners)
        per_owner = kept_per_owner + failed_per_owner * len(kept_probes) / len(their_probes)
        number_among_chosen = np.cumsum(is_chosen) - 1
        return Trials(
            searches=self.searches.take(kept_probes),
            owner=number_among_chosen[self.owner[kept_probes]],
            per_owner=per_owner[is_chosen],
        )

    def _choose_owners(self, rng: np.random.Generator) -> np.ndarray:
        """A random mask over the owners. At least one that it chooses has a search that can succeed."""
        probes = len(self.owner)  # A bootstrap of all of them would be too slow.
        wanted_owners = max(_LEAST_RESAMPLED_OWNERS, self.owners * _RESAMPLED_PROBES // probes)
        is_chosen = rng.permutation(self.owners) < wanted_owners
        owner_of_a_scored_probe = self.owner[rng.integers(probes)]
        is_chosen[owner_of_a_scored_probe] = True
        return is_chosen


def fitted(searches: Searches, name: str) -> Forecast | CannotFitError:
    """The model of that name, or why it cannot be fitted. Either is worked out the first time only."""
    return searches.once(_model_or_refusal, name)


def _model_or_refusal(searches: Searches, name: str) -> Forecast | CannotFitError:
    fit = MODELS[name]
    try:
        return searches.once(fit)
    except CannotFitError as reason:
        return reason.with_traceback(None)  # It is remembered, and a traceback would keep the fit's arrays alive.


def rate_of(searches: Searches, name: str, size: int, rank: int) -> float | None:
    """By the model of that name, among the searches that can succeed. None if the model cannot give it."""
    if rank >= size:  # Every candidate is returned.
        return 1.0
    model = fitted(searches, name)
    if isinstance(model, CannotFitError):
        return None
    return model.rate(size, rank)


class _Replicate(NamedTuple):
    searches: Searches  # Each with its owner's weight.
    share: float  # Of all the weight, the part on searches that can succeed.


class _Bootstrap(NamedTuple):
    owners: int
    replicates: list[_Replicate]


@dataclass(frozen=True)
class Estimator(Memoised):
    """Identification rates in which a failed search counts as a miss. ``name`` is always that of a model."""

    trials: Trials
    seed: int
    bias_per_decade: float = 0.0  # The recommended model's bias in backtests, in probits a decade.

    def rate(self, name: str, size: int, rank: int) -> float | None:
        if self.unknown_share(name, size, rank):
            return None
        model_name = "exact" if self._is_exact(name, size, rank) else name
        rate_if_scored = rate_of(self.trials.searches, model_name, size, rank)
        if rate_if_scored is None:
            return None
        return rate_if_scored * self.trials.scored_share

    def estimate(self, name: str, size: int, rank: int) -> Estimate:
        is_exact = self._is_exact(name, size, rank)
        if is_exact and self.unknown_share(name, size, rank):
            return self._bounds_from_short_lists(name, size, rank)
        rate = self.rate(name, size, rank)
        if rate is None:
            return UNKNOWN
        if is_exact:
            return wilson(rate, self.once(Estimator._exact_trials, size, rank))
        if name == "recommended":
            return self._with_model_error(rate, size, rank)
        return wilson(rate, self._forecast_trials(name, size, rank))

    @property
    def tested_size(self) -> int:
        """The largest gallery for which forecasts of the rate have been shown to hold, from such a pilot."""
        tested_growth = min(_TESTED_GROWTH_OF_RATE, self.trials.owners / _OWNERS_A_FACTOR)
        return math.floor(self._measured_size * max(1, tested_growth))

    def prediction(self, name: str, size: int, rank: int) -> Prediction:
        estimate = self.estimate(name, size, rank)
        return Prediction(
            model=name,
            size=size,
            rank=rank,
            rate=estimate.rate,
            low=estimate.low,
            high=estimate.high,
            untested=size > self.tested_size,
        )

    def unknown_share(self, name: str, size: int, rank: int) -> float:
        """The share of probes whose outcome is unknown because their candidate lists are too short."""
        if rank >= size:
            return 0.0
        # A forecast starts from the outcomes at the measured size.
        counted_size = size if self._is_exact(name, size, rank) else self._measured_size
        unknown_among_scored = self.trials.searches.unknown_share(counted_size, rank)
        if unknown_among_scored > _NEGLIGIBLE_SHARE:
            return unknown_among_scored * self.trials.scored_share
        return 0.0

    @property
    def _measured_size(self) -> int:
        return self.trials.searches.size

    def _is_exact(self, name: str, size: int, rank: int) -> bool:
        every_candidate_is_returned = rank >= size
        is_counted = name in ("exact", "recommended") and size <= self._measured_size
        return every_candidate_is_returned or is_counted

    def _bounds_from_short_lists(self, name: str, size: int, rank: int) -> Estimate:
        """No rate, but an interval that holds it whether the unknown outcomes are all misses or all hits."""
        rate_if_all_miss, trials = self.trials.precision(self.trials.searches.hits(size, rank))
        rate_if_all_hit = min(1.0, rate_if_all_miss + self.unknown_share(name, size, rank))
        low = wilson(rate_if_all_miss, trials).low
        high = wilson(rate_if_all_hit, trials).high
        return Estimate(rate=None, low=low, high=high)

    def _with_model_error(self, rate: float, size: int, rank: int) -> Estimate:
        """The interval of a recommended forecast."""
        decades_of_growth = math.log10(size / self._measured_size)
        log_trials_by_decade = self.once(Estimator._log_trials_by_decade, rank)
        errors_by_decade = self.once(Estimator._model_errors_by_decade)
        trials = math.exp(np.interp(decades_of_growth, _DECADES, log_trials_by_decade))
        error = np.interp(decades_of_growth, _DECADES, errors_by_decade)
        forecast = widened(rate, trials, error)

        # No gallery does better than a smaller one.
        measured = self.estimate("exact", self._measured_size, rank)
        assert measured.low is not None and measured.high is not None
        return Estimate(rate, min(forecast.low, measured.low), min(forecast.high, measured.high))

    def _exact_trials(self, size: int, rank: int) -> float:
        hits = self.trials.searches.hits(size, rank)
        return self.trials.precision(hits).trials

    @cached_property
    def _bootstrap(self) -> _Bootstrap:
        """The Bayesian bootstrap: owners get exponential weights, so no replicate loses its only miss."""
        rng = np.random.default_rng([self.seed, _BOOTSTRAP_STREAM])
        sample = self.trials.thinned(rng)
        replicates = []
        for _ in range(_REPLICATES):
            owner_weights = rng.exponential(size=sample.owners)
            owner_weights /= owner_weights.mean()
            searches = sample.searches.weighted(owner_weights[sample.owner])
            weight_with_failures = float(owner_weights @ sample.per_owner)
            replicates.append(_Replicate(searches, share=searches.probes / weight_with_failures))
        return _Bootstrap(sample.owners, replicates)

    def _resampled_trials(self, name: str, size: int, rank: int) -> float:
        """The effective trials that the replicates' spread implies. It is one if most cannot be fitted."""
        rates = []
        for replicate in self._bootstrap.replicates:
            rate_if_scored = rate_of(replicate.searches, name, size, rank)
            if rate_if_scored is not None:
                rates.append(replicate.share * rate_if_scored)
        if len(rates) < _REPLICATES / 2:
            return 1.0
        mean_rate = min(1.0, float(np.mean(rates)))
        variance = float(np.var(rates, ddof=1))
        return effective_trials(mean_rate, variance, self._bootstrap.owners)

    def _forecast_trials(self, name: str, size: int, rank: int) -> float:
        """The measured rate's precision is known exactly, which corrects the replicates for noise and thinning."""
        exact_at_measured_size = self.once(Estimator._exact_trials, self._measured_size, rank)
        resampled_at_measured_size = self.once(Estimator._resampled_trials, "exact", self._measured_size, rank)
        correction = exact_at_measured_size / resampled_at_measured_size
        return correction * self._resampled_trials(name, size, rank)

    def _log_trials_by_decade(self, rank: int) -> np.ndarray:
        sizes = [round(self._measured_size * 10**decades) for decades in _DECADES]
        return np.log([self._forecast_trials("recommended", size, rank) for size in sizes])

    def _model_errors_by_decade(self) -> np.ndarray:
        """In probits. The error never shrinks as the gallery grows."""
        blend = fitted(self.trials.searches, "recommended")
        assert isinstance(blend, Recommended)
        tail_weight = blend.weights.get("tail", 0.0)
        # Closer than this to 0 or 1, probits would magnify differences that the audit is too small to see.
        half_a_probe = 0.5 / (self.trials.searches.probes + 1)
        errors = []
        for decades in _DECADES:
            rate_by_member = blend.member_rates(self._measured_size * 10**decades)
            member_rates = np.array(list(rate_by_member.values())) * self.trials.scored_share
            disagreement = probit(np.clip(member_rates, half_a_probe, 1 - half_a_probe)).std()
            errors.append(model_error(decades, disagreement, self.bias_per_decade, tail_weight))
        return np.maximum.accumulate(errors)
