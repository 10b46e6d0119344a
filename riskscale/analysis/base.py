"""What every question is given, and how the answers are gathered into a result."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar, get_type_hints

import numpy as np

from riskscale.analysis.backtests import Backtests
from riskscale.analysis.estimator import Estimator, Trials
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.thresholds import OpenSet
from riskscale.models import ALWAYS
from riskscale.options.audit import Questions
from riskscale.options.gates import Gates
from riskscale.searches import Memoised

T = TypeVar("T")
_QUESTIONS: dict[str, Callable[["Analysis"], Any]] = {}


def question(function: Callable[["Analysis"], T]) -> Callable[["Analysis"], T]:
    """Mark the function that works out the field of the result with the same name."""
    _QUESTIONS[function.__name__] = function
    return function


@dataclass(frozen=True)
class Grouping:
    """The groups into which an attribute, such as a camera, divides the probes."""

    attribute: str
    names: list[str]
    of_probe: np.ndarray


@dataclass(frozen=True)
class Analysis(Memoised):
    """One scan, and what is asked of it."""

    probes: ProbeSet
    asked: Questions = field(default_factory=Questions)
    groupings: Sequence[Grouping] = ()
    gates: Gates = field(default_factory=Gates)
    # For the gate no_drop: each earlier audit's name, and a function that loads it or, if its scan is lost, gives None.
    earlier: Sequence[tuple[str, Callable[[], "Analysis | None"]]] = ()
    bias_per_decade: float | None = None  # By default, from these probes' own backtests.

    def answers(self, kind: type[T], **others: Any) -> T:
        """``Forecasts`` or a whole ``Result``, with ``others`` for the fields that are not questions."""
        for module in pkgutil.iter_modules(import_module(__package__).__path__):
            import_module(f"{__package__}.{module.name}")
        names = [name for name in get_type_hints(kind) if name in _QUESTIONS]
        return kind(**{name: self.once(_QUESTIONS[name]) for name in names}, **others)

    @property
    def sizes(self) -> tuple[int, ...]:
        """By default, the measured size and the next three powers of ten."""
        measured = self.probes.size
        return self.asked.sizes or (measured, *(10 ** (len(str(measured)) + step) for step in range(3)))

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*ALWAYS, *self.asked.models]))

    @cached_property
    def backtests(self) -> Backtests:
        return Backtests(self.probes)

    @cached_property
    def estimator(self) -> Estimator:
        probes = self.probes
        trials = Trials.of(probes.searches, probes.owner[probes.counted], probes.usable[probes.counted])
        bias = self.backtests.bias_per_decade if self.bias_per_decade is None else self.bias_per_decade
        return Estimator(trials, probes.summary.settings.seed, bias)

    @cached_property
    def open_set(self) -> OpenSet:
        return OpenSet(self.probes, self.estimator)
