"""What every question is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from riskscale.analysis.backtests import Backtests
from riskscale.analysis.estimator import Estimator, Trials
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.thresholds import USUAL_FPIRS, OpenSet
from riskscale.models import ALWAYS
from riskscale.models.searches import Memoised
from riskscale.options.audit import Questions
from riskscale.options.gates import Gates

T = TypeVar("T")


def without_mates(answer: Any) -> Callable[[Callable[["Analysis"], T]], Callable[["Analysis"], T]]:
    """Give a question this answer for a gallery that has no labels."""
    return lambda function: wraps(function)(
        lambda analysis: function(analysis) if analysis.probes.has_mates else answer
    )


@dataclass(frozen=True)
class Grouping:
    """The groups into which an attribute, such as a camera, divides the probes."""

    attribute: str
    names: list[str]
    of_probe: np.ndarray
    # The same for the enrolled subjects, if known: each group's share of them, and a function from ids to groups.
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

    @property
    def sizes(self) -> tuple[int, ...]:
        """By default, the measured size and the next three powers of ten, and one for an enrolment to grow to."""
        if self.asked.sizes:
            return self.asked.sizes
        measured = self.probes.size
        sizes = [measured, *(10 ** (len(str(measured)) + step) for step in range(3))]
        if self.asked.enrol_from is not None and self.asked.enrol_from >= sizes[-1]:
            sizes.append(10 ** len(str(self.asked.enrol_from)))
        return tuple(sizes)

    @property
    def target_fpirs(self) -> tuple[float, ...]:
        """By default, those of the usual targets that there are enough searches to show."""
        return self.asked.target_fpirs or tuple(filter(self.open_set.can_show, USUAL_FPIRS))

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*ALWAYS, *self.asked.models])) if self.probes.has_mates else ()

    @cached_property
    def by_strangers(self) -> "Analysis":
        """The same audit with FPIR from its true strangers alone, if it has any."""
        if self.probes.stranger_gap or not self.probes.strangers.any():
            return self
        return replace(self, probes=self.probes.by_strangers(), whole=self)

    @cached_property
    def backtests(self) -> Backtests:
        return self.whole.backtests if self.whole else Backtests(self.probes)

    @cached_property
    def estimator(self) -> Estimator:
        probes = self.probes
        trials = Trials.of(probes.searches, probes.owner[probes.counted], probes.usable[probes.counted])
        return Estimator(trials, probes.summary.settings.seed, self.backtests.bias_per_decade)

    @cached_property
    def open_set(self) -> OpenSet:
        closed_set = self.estimator if self.probes.has_mates else None
        return OpenSet(self.probes, closed_set, self.backtests.fpir_bias_per_decade)
