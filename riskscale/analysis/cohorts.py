"""Rates for each group of probes, and how far the worst group is from the whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from riskscale.analysis.intervals import Estimate, wilson
from riskscale.analysis.open_set import OpenSet
from riskscale.analysis.rates import Analysis
from riskscale.audit.questions import Questions
from riskscale.data import ids
from riskscale.data.schema import VARIABLES, Input
from riskscale.errors import InputError
from riskscale.result import Cohorts, Disparity, Group, OpenSetRates, Prediction
from riskscale.scan.index import Index

MAX_GROUPS, LEAST_OWNERS = 200, 30
_USUAL_FPIR = 0.01


@dataclass(frozen=True)
class Grouping:
    attribute: str
    names: list[str]
    of_probe: np.ndarray


def grouping(data: Input, index: Index, asked: str) -> Grouping:
    rows = (data.sizes["sample" if data.kind == "features" else "probe"],)
    known = [name for name, variable in data.variables.items() if name not in VARIABLES and variable.shape == rows]
    known = [name for name in known if "gallery" not in data.variables[name].dims]
    found = [name for name in known if name == asked] or [name for name in known if name.lower() == asked.lower()]
    if len(found) != 1:
        raise InputError(f"--by {asked!r} is not an attribute of the probes. They have: {', '.join(known) or 'none'}.")
    values = data.variables[found[0]].whole()[index.probes.rows]
    if values.dtype.kind == "O":
        values = np.where(np.equal(values, np.array(None)) | (values != values), "", values).astype(str)
    distinct, of_probe = np.unique(values, return_inverse=True)
    if len(distinct) > MAX_GROUPS:
        raise InputError(
            f"'{found[0]}' has {len(distinct):,} values, and --by takes {MAX_GROUPS}. Put them into bands."
        )
    text = ids.to_numpy(ids.as_text(distinct, found[0])) if distinct.dtype.kind == "S" else distinct
    if text.dtype.kind == "M":
        text = np.where(np.isnat(text), "", np.datetime_as_string(text, "auto"))
    return Grouping(found[0], [str(name) if name == name and str(name) else "(missing)" for name in text], of_probe)


def cohorts(whole: Analysis, grouping: Grouping, questions: Questions) -> Cohorts:
    """Every group searches the whole gallery, at one threshold."""
    sample = whole.sample
    sizes = tuple(sorted({sample.size, *questions.sizes_for(sample.size)}))
    sign, ranks = sample.summary.settings.sign, tuple(sorted({1, *questions.ranks}))
    threshold = max((sign * value for value in questions.thresholds), default=None)
    if threshold is None:
        threshold = whole.open_set.alarms.threshold_for(min(questions.target_fpirs, default=_USUAL_FPIR), sample.size)
    shared = None if threshold is None else sign * threshold
    unknown = [OpenSetRates("recommended", size, 1, shared, *[None] * 7) for size in sizes if shared is not None]

    def rows(open_set: OpenSet) -> list[OpenSetRates]:
        return [next(open_set.rates(threshold, size, 1, ())) for size in sizes if threshold is not None]

    def group(name: str, probes: np.ndarray) -> Group:
        part = replace(sample, **{mask: getattr(sample, mask) & probes for mask in ("usable", "failed", "searches")})
        owners = len(np.unique(sample.owner[part.counted]))
        if part.usable.any():
            analysis = whole if probes.all() else Analysis(part, whole.estimator.drift)
            predictions, errors = list(analysis.predictions(("recommended",), sizes, ranks)), rows(analysis.open_set)
        else:  # Its probes all failed or have no mate. They may still raise false alarms.
            found = wilson(0, owners) if owners else Estimate(None, None, None)
            predictions = [Prediction("recommended", size, rank, *found) for size in sizes for rank in ranks]
            fnir, low, high = found.complement()
            errors = rows(OpenSet(part, whole.estimator)) if part.searches.any() else unknown
            errors = [replace(row, fnir=fnir, fnir_low=low, fnir_high=high) for row in errors]
        return Group(name, owners, int(part.counted.sum()), owners < LEAST_OWNERS, tuple(predictions), tuple(errors))

    groups = tuple(group(name, grouping.of_probe == number) for number, name in enumerate(grouping.names))
    overall, judged = group("", np.ones(len(grouping.of_probe), bool)), [g for g in groups if not g.too_small]
    return Cohorts(grouping.attribute, sample.size, shared, groups, tuple(_disparities(overall, judged)))


def _errors(group: Group) -> dict[tuple[str, int], Estimate]:
    errors = {("miss", p.size): Estimate(p.rate, p.low, p.high).complement() for p in group.predictions if p.rank == 1}
    errors |= {("fpir", row.size): Estimate(row.fpir, row.fpir_low, row.fpir_high) for row in group.open_set}
    return errors | {("fnir", row.size): Estimate(row.fnir, row.fnir_low, row.fnir_high) for row in group.open_set}


def _disparities(overall: Group, groups: list[Group]) -> Iterator[Disparity]:
    errors = [_errors(group) for group in groups]
    for key, (whole, _, _) in _errors(overall).items():
        known = [
            (g.name, *own[key]) for g, own in zip(groups, errors, strict=True) if own.get(key, [None])[0] is not None
        ]
        if whole and known:
            names, *figures = zip(*known, strict=True)
            rates, lows, highs = np.array(figures, float) / whole
            yield Disparity(
                *key, names[rates.argmax()], float(rates.max()), float(lows[rates.argmax()]), float(highs.max())
            )
