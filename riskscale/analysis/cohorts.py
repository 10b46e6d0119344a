"""Who bears the errors? Rates for each group of probes, and how far the worst group is from the whole."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from riskscale.analysis.base import Analysis, Grouping, question
from riskscale.analysis.intervals import Estimate, wilson
from riskscale.analysis.thresholds import OpenSet
from riskscale.result import Cohorts, Disparity, Group, OpenSetRates, Prediction

LEAST_OWNERS = 30
_USUAL_FPIR = 0.01


@question
def cohorts(analysis: Analysis) -> tuple[Cohorts, ...]:
    return tuple(_by(analysis, grouping) for grouping in analysis.groupings)


def _by(whole: Analysis, grouping: Grouping) -> Cohorts:
    """Every group searches the whole gallery, at one threshold."""
    probes, questions = whole.probes, whole.asked
    sizes = tuple(sorted({probes.size, *whole.sizes}))
    sign, ranks = probes.summary.settings.sign, tuple(sorted({1, *questions.ranks}))
    threshold = max((sign * value for value in questions.thresholds), default=None)
    if threshold is None:
        threshold = whole.open_set.alarms.threshold_for(min(questions.target_fpirs, default=_USUAL_FPIR), probes.size)
    shared = None if threshold is None else sign * threshold
    unknown = [OpenSetRates("recommended", size, 1, shared, *[None] * 7) for size in sizes if shared is not None]

    def rows(open_set: OpenSet) -> list[OpenSetRates]:
        return [next(open_set.rates(threshold, size, 1, ())) for size in sizes if threshold is not None]

    def group(name: str, members: np.ndarray) -> Group:
        part = replace(probes, **{mask: getattr(probes, mask) & members for mask in ("usable", "failed", "for_fpir")})
        owners = len(np.unique(probes.owner[part.counted]))
        if part.usable.any():
            analysis = whole if members.all() else Analysis(part, bias_per_decade=whole.estimator.bias_per_decade)
            estimate, errors = partial(analysis.estimator.estimate, "recommended"), rows(analysis.open_set)
            predictions = [Prediction("recommended", *case, *estimate(*case)) for case in product(sizes, ranks)]
        else:  # Its probes all failed or have no mate. They may still raise false alarms.
            found = wilson(0, owners) if owners else Estimate(None, None, None)
            predictions = [Prediction("recommended", size, rank, *found) for size in sizes for rank in ranks]
            fnir, low, high = found.complement()
            errors = rows(OpenSet(part, whole.estimator)) if part.for_fpir.any() else unknown
            errors = [replace(row, fnir=fnir, fnir_low=low, fnir_high=high) for row in errors]
        return Group(name, owners, int(part.counted.sum()), owners < LEAST_OWNERS, tuple(predictions), tuple(errors))

    groups = tuple(group(name, grouping.of_probe == number) for number, name in enumerate(grouping.names))
    overall, judged = group("", np.ones(len(grouping.of_probe), bool)), [g for g in groups if not g.too_small]
    return Cohorts(grouping.attribute, probes.size, shared, groups, tuple(_disparities(overall, judged)))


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
