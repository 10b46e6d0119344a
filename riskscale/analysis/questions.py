"""Which function works out each field of a result."""

from dataclasses import fields
from typing import TypeVar

from riskscale.analysis import (
    capacity,
    cautions,
    cohorts,
    curves,
    decision,
    gates,
    open_set,
    owners,
    rates,
    returned,
    set_aside,
    workload,
)
from riskscale.analysis.base import Analysis, Question
from riskscale.result import Forecasts

Kind = TypeVar("Kind", bound=Forecasts)

QUESTIONS: dict[str, Question[object]] = {
    "capacities": capacity.capacities,
    "open_set_capacities": capacity.open_set_capacities,
    "warnings": cautions.warnings,
    "cohorts": cohorts.cohorts,
    "curves": curves.curves,
    "decision": decision.decision,
    "gates": gates.gates,
    "open_set": open_set.open_set,
    "operating_points": open_set.operating_points,
    "open_set_backtests": open_set.open_set_backtests,
    "at_risk": owners.at_risk,
    "counts": rates.counts,
    "measured": rates.measured,
    "fits": rates.fits,
    "predictions": rates.predictions,
    "backtests": rates.backtests,
    "open_set_without_duplicates": set_aside.open_set_without_duplicates,
    "operating_points_without_duplicates": set_aside.operating_points_without_duplicates,
    "overlap": set_aside.overlap,
    "returned": returned.returned,
    "workloads": workload.workloads,
}


def answers(analysis: Analysis, kind: type[Kind], **others: object) -> Kind:
    """``Answers`` or a whole ``Result``, with ``others`` for the fields that are not questions."""
    field_names = [field.name for field in fields(kind)]
    answered = {name: analysis.once(QUESTIONS[name]) for name in field_names if name in QUESTIONS}
    # A type checker cannot match the keys of the table to the fields.
    return kind(**answered, **others)  # type: ignore[arg-type]
