"""What every question is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import TypeVar

import numpy as np

from riskscale.analysis.backtests import Backtests
from riskscale.analysis.deployed import DeployedEstimator
from riskscale.analysis.estimator import Estimator, Trials
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.thresholds import USUAL_FPIRS, OpenSet
from riskscale.models import ALWAYS
from riskscale.models.searches import Memoised
from riskscale.options.audit import Questions
from riskscale.options.gates import Gates
from riskscale.result import Cohorts

Answer = TypeVar("Answer")
Empty = TypeVar("Empty")
Question = Callable[["Analysis"], Answer]


def without_mates(empty_answer: Empty) -> Callable[[Question[Answer]], Question[Answer | Empty]]:
    """Give a question this answer for a gallery that has no labels."""

    def decorate(question: Question[Answer]) -> Question[Answer | Empty]:
        @wraps(question)
        def ask_if_there_are_mates(analysis: "Analysis") -> Answer | Empty:
            return question(analysis) if analysis.probes.has_mates else empty_answer

        return ask_if_there_are_mates

    return decorate


@dataclass(frozen=True)
class Grouping:
    """The groups into which an attribute, such as a camera, divides the probes."""

    attribute: str
    names: list[str]
    of_probe: np.ndarray
    # The same for the enrolled subjects, if known: each group's share of them, and a function from testers to
    # groups, which takes what ``nearest_testers`` of the summary gives.
    gallery_shares: dict[str, float] = field(default_factory=dict)
    of_testers: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Analysis(Memoised):
    """One scan, and what is asked of it."""

    probes: ProbeSet
    asked: Questions = field(default_factory=Questions)
    groupings: Sequence[Grouping] = ()
    gates: Gates = field(default_factory=Gates)
    # For the gate no_drop: each earlier audit's name, and a function that loads it or, if its scan is lost, gives None.
    earlier: Sequence[tuple[str, Callable[[], "Analysis | None"]]] = ()
    whole: "Analysis | None" = None  # If these probes are one group of an audit: the audit, whose backtests then serve.
    transform: str | None = None  # The digest of the model that the samples went through.
    # The summary does not say who is in which group. So without a scan, the gate on groups goes by the audit's own.
    recorded_cohorts: Sequence[Cohorts] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        """By default, the measured size and the next three powers of ten, and one for an enrolment to grow to."""
        if self.asked.sizes:
            return self.asked.sizes
        measured = self.probes.size
        next_power = _power_of_ten_above(measured)
        sizes = [measured, next_power, 10 * next_power, 100 * next_power]
        enrol_from = self.asked.enrol_from
        if enrol_from is not None and enrol_from >= sizes[-1]:
            sizes.append(_power_of_ten_above(enrol_from))
        return tuple(sizes)

    @property
    def thresholds(self) -> tuple[float, ...]:
        """Those that were asked for, turned so that higher is better."""
        direction = self.probes.summary.settings.direction
        return tuple(direction.from_user(threshold) for threshold in self.asked.thresholds or ())

    @property
    def target_fpirs(self) -> tuple[float, ...]:
        """By default, those of the usual targets that there are enough searches to show."""
        if self.asked.target_fpirs:
            return self.asked.target_fpirs
        return tuple(target for target in USUAL_FPIRS if self.open_set.can_show(target))

    @property
    def models(self) -> tuple[str, ...]:
        if not self.probes.has_mates:
            return ()
        further_models = [name for name in self.asked.models if name not in ALWAYS]
        return (*ALWAYS, *further_models)

    @cached_property
    def by_strangers(self) -> "Analysis":
        """The same audit with FPIR from its true strangers alone, if it has any."""
        is_by_strangers_already = self.probes.stranger_gap is not None
        if is_by_strangers_already or not self.probes.strangers.any():
            return self
        return replace(self, probes=self.probes.by_strangers(), whole=self)

    @cached_property
    def deployed(self) -> "Analysis":
        """Through the user's own index, if the audit has its lists. Gates and comparisons go by this."""
        probes = self.probes.as_deployed()
        return replace(self, probes=probes, whole=self) if probes else self

    @cached_property
    def without_own_people(self) -> "Analysis | None":
        """The good end of the range, if the pilot's people were found among the distractors."""
        probes = self.probes.without_own_people()
        return replace(self, probes=probes, whole=self) if probes else None

    @cached_property
    def _exact(self) -> "Analysis | None":
        """If this is as deployed, the same audit by an exact search."""
        probes = self.probes.exact
        if probes is None:
            return None
        if self.whole and self.whole.probes is probes:
            return self.whole
        return replace(self, probes=probes, whole=self)

    @property
    def may_be_approximate(self) -> bool:
        """Whether the input is candidate lists that an approximate index may have returned."""
        return self.probes.has_mates and not self.probes.summary.histogram.is_known and not self.asked.exhaustive

    @cached_property
    def backtests(self) -> Backtests:
        return self.whole.backtests if self.whole else Backtests(self.probes)

    @cached_property
    def estimator(self) -> Estimator:
        probes = self.probes
        owner = probes.owner[probes.counted]
        is_scored = probes.usable[probes.counted]
        trials = Trials.of(probes.searches, owner, is_scored)
        seed = probes.summary.settings.seed
        if self._exact:
            list_length = probes.summary_with_mates.list_length
            return DeployedEstimator(trials, seed, exact=self._exact.estimator, list_length=list_length)
        return Estimator(trials, seed, self.backtests.bias_per_decade)

    @cached_property
    def open_set(self) -> OpenSet:
        closed_set = self.estimator if self.probes.has_mates else None
        return OpenSet(
            self.probes,
            closed_set,
            self.backtests.fpir_bias_per_decade,
            exact=self._exact.open_set if self._exact else None,
            good_end=self.without_own_people.open_set if self.without_own_people else None,
        )


def _power_of_ten_above(number: int) -> int:
    digits = len(str(number))
    return 10**digits
