"""Who bears the errors? Rates for each group of probes, and how far apart the groups are."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from riskscale.analysis.base import Analysis, Grouping
from riskscale.analysis.intervals import Estimate, ratio_limits, trials_behind, wilson
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.thresholds import OpenSet
from riskscale.result import Cohorts, Disparity, FalseCandidates, Group, OpenSetRates, Prediction
from riskscale.text.wording import FIGURES

LEAST_OWNERS = 30
_USUAL_FPIR = 0.01


def cohorts(analysis: Analysis) -> tuple[Cohorts, ...]:
    return tuple(_by(analysis, grouping) for grouping in analysis.groupings)


def _by(whole: Analysis, grouping: Grouping) -> Cohorts:
    """Every group searches the whole gallery, at one threshold."""
    probes, questions = whole.probes, whole.asked
    sizes = tuple(sorted({probes.size, *whole.sizes}))
    sign, ranks = probes.summary.settings.sign, tuple(sorted({1, *questions.ranks}))
    threshold = max((sign * value for value in questions.thresholds or ()), default=None)
    if threshold is None:
        threshold = whole.open_set.alarms.threshold_for(min(questions.target_fpirs, default=_USUAL_FPIR), probes.size)
    shared = None if threshold is None else sign * threshold

    def rows(open_set: OpenSet) -> list[OpenSetRates]:
        return [open_set.row(threshold, size, 1) for size in sizes if threshold is not None]

    def group(name: str, members: np.ndarray) -> Group:
        part = replace(probes, **{mask: getattr(probes, mask) & members for mask in ("usable", "failed", "for_fpir")})
        owners = len(np.unique(probes.owner[part.counted if probes.has_mates else part.for_fpir]))
        if part.usable.any():
            analysis = whole if members.all() else Analysis(part, whole=whole)
            errors = rows(analysis.open_set)
            predictions = [analysis.estimator.prediction("recommended", *case) for case in product(sizes, ranks)]
        else:  # Its probes all failed or have no mate. They may still raise false alarms.
            found = wilson(0, owners) if part.counted.any() else Estimate(None, None, None)
            predictions = [Prediction("recommended", size, rank, *found) for size in sizes for rank in ranks]
            predictions = predictions if probes.has_mates else []
            without_mates = OpenSet(part, None, whole.open_set.bias_per_decade)
            fnir, low, high = found.complement()
            errors = [replace(row, fnir=fnir, fnir_low=low, fnir_high=high) for row in rows(without_mates)]
        return Group(name, owners, int(part.counted.sum()), owners < LEAST_OWNERS, tuple(predictions), tuple(errors))

    groups = tuple(group(name, grouping.of_probe == number) for number, name in enumerate(grouping.names))
    overall, judged = group("", np.ones(len(grouping.of_probe), bool)), [g for g in groups if not g.too_small]
    disparities = tuple(_disparities(overall, judged))
    table = () if threshold is None else tuple(_false_candidates(probes, grouping, probes.summary.level(threshold)))
    return Cohorts(grouping.attribute, probes.size, shared, groups, disparities, table)


def _false_candidates(probes: ProbeSet, grouping: Grouping, level: float) -> Iterator[FalseCandidates]:
    """Each false alarm counts once, by its best candidate, so a group's rates add up to its FPIR."""
    if grouping.of_testers is None:
        return
    summary, searches = probes.summary, np.bincount(grouping.of_probe[probes.for_fpir], minlength=len(grouping.names))
    rows = np.flatnonzero(probes.for_fpir & (summary.best_score[:, 0] >= level))
    candidates = grouping.of_testers(summary.tester_id[summary.best_tester[rows, 0]])
    counts = Counter(zip(grouping.of_probe[rows].tolist(), candidates, strict=True))
    for number in np.flatnonzero(searches).tolist():
        for name, share in grouping.gallery_shares.items():
            count, tried = counts[number, name], int(searches[number])
            yield FalseCandidates(grouping.names[number], name, tried, count, count / tried, share)


def _errors(group: Group) -> dict[tuple[str, int], Estimate]:
    errors = {("miss", p.size): Estimate(p.rate, p.low, p.high).complement() for p in group.predictions if p.rank == 1}
    errors |= {("fpir", row.size): Estimate(row.fpir, row.fpir_low, row.fpir_high) for row in group.open_set}
    return errors | {("fnir", row.size): Estimate(row.fnir, row.fnir_low, row.fnir_high) for row in group.open_set}


def _disparities(overall: Group, groups: list[Group]) -> Iterator[Disparity]:
    errors = [_errors(group) for group in groups]
    for key, (whole, _, _) in _errors(overall).items():
        known = [(g, own[key]) for g, own in zip(groups, errors, strict=True) if own.get(key, [None])[0] is not None]
        if not whole or not known:
            continue
        rates, lows, highs = np.array([estimate for _, estimate in known], float).T
        worst, best, trials = rates.argmax(), rates.argmin(), trials_behind(rates, lows, highs)
        ratios = (float(each / whole) for each in (rates[worst], lows[worst], highs.max()))
        spread = {}
        if len(known) > 1 and rates.any():
            # A group without errors would make the geometric mean 0, so it counts as having half an error.
            floored = np.where(
                rates > 0,
                rates,
                np.minimum(0.5 / np.array([max(g.mated_probes, g.owners) for g, _ in known]), rates.max()),
            )
            low, high = ratio_limits(rates, trials, chance=0.05 / len(FIGURES))
            spread = {
                "over_geometric_mean": float(rates[worst] / np.exp(np.log(floored).mean())),
                "gini": float(np.abs(rates - rates[:, None]).sum() / (2 * (len(rates) - 1) * rates.sum())),
                "best_group": known[best][0].name,
                "over_best": float(rates[worst] / rates[best]) if rates[best] else None,
                "over_best_low": low,
                "over_best_high": high,
            }
        yield Disparity(*key, known[worst][0].name, *ratios, **spread)  # type: ignore[arg-type]
