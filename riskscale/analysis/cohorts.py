"""Who bears the errors? Rates for each group of probes, and how far apart the groups are."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from riskscale.analysis.base import Analysis, Grouping
from riskscale.analysis.digits import shortened_for_user
from riskscale.analysis.intervals import UNKNOWN, Estimate, ratio_limits, trials_behind, wilson
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.thresholds import MAIN_FPIR, OpenSet
from riskscale.result import Cohorts, Disparity, FalseCandidates, Group, OpenSetRates, Prediction
from riskscale.text.wording import FIGURES

LEAST_OWNERS = 30  # A smaller group is shown, and takes no part in the disparities.
_CHANCE_OF_FALSE_GAP = 0.05  # The figures share it.


def cohorts(analysis: Analysis) -> tuple[Cohorts, ...]:
    return tuple(_cohorts_by(analysis, grouping) for grouping in analysis.groupings)


def _cohorts_by(analysis: Analysis, grouping: Grouping) -> Cohorts:
    """Every group searches the whole gallery, at one threshold."""
    probes = analysis.probes
    threshold = _shared_threshold(analysis)
    terms = _Terms(
        whole=analysis,
        sizes=sorted({probes.size, *analysis.sizes}),
        ranks=sorted({1, *analysis.asked.ranks}),
        threshold=threshold,
    )
    groups = [terms.group(name, grouping.of_probe == number) for number, name in enumerate(grouping.names)]
    everyone = terms.group("", np.ones(len(grouping.of_probe), bool))
    large_groups = [group for group in groups if not group.too_small]
    short_threshold = None
    if threshold is not None and not analysis.thresholds:
        short_threshold = shortened_for_user(analysis.open_set.alarms, threshold, probes.size)
    return Cohorts(
        attribute=grouping.attribute,
        size=probes.size,
        threshold=None if threshold is None else probes.summary.settings.direction.to_user(threshold),
        groups=tuple(groups),
        disparities=tuple(_disparities(everyone, large_groups)),
        false_candidates=() if threshold is None else tuple(_false_candidates(probes, grouping, threshold)),
        short_threshold=short_threshold,
    )


def _shared_threshold(analysis: Analysis) -> float | None:
    """The strictest that was asked for, or else the one for the lowest target FPIR in the measured gallery."""
    if analysis.thresholds:
        return max(analysis.thresholds)  # The strictest, since they are turned so that higher is better.
    lowest_target = min(analysis.asked.target_fpirs, default=MAIN_FPIR)
    measured_gallery_size = analysis.probes.size
    return analysis.open_set.alarms.threshold_for(lowest_target, measured_gallery_size)


@dataclass(frozen=True)
class _Terms:
    """What every group's rates are given at."""

    whole: Analysis
    sizes: list[int]
    ranks: list[int]
    threshold: float | None

    def group(self, name: str, members: np.ndarray) -> Group:
        probes = self.whole.probes.among(members)
        judged = probes.counted if probes.has_mates else probes.for_fpir
        owners = len(np.unique(probes.owner[judged]))
        if probes.usable.any():
            analysis = self.whole if members.all() else Analysis(probes, whole=self.whole)
            open_set_rows = self._open_set_rows(analysis.open_set)
            predictions = [
                analysis.estimator.prediction("recommended", size, rank)
                for size, rank in product(self.sizes, self.ranks)
            ]
        else:  # Its probes all failed or have no mate. They may still raise false alarms.
            hit_rate = wilson(0, owners) if probes.failed.any() else UNKNOWN
            open_set_rows = self._rows_with_fixed_fnir(probes, hit_rate.complement())
            predictions = self._fixed_predictions(hit_rate) if probes.has_mates else []
        return Group(
            name=name,
            owners=owners,
            mated_probes=int(probes.counted.sum()),
            too_small=owners < LEAST_OWNERS,
            predictions=tuple(predictions),
            open_set=tuple(open_set_rows),
        )

    def _open_set_rows(self, open_set: OpenSet) -> list[OpenSetRates]:
        if self.threshold is None:
            return []
        return [open_set.row(self.threshold, size, 1) for size in self.sizes]

    def _rows_with_fixed_fnir(self, probes: ProbeSet, fnir: Estimate) -> list[OpenSetRates]:
        fpir_only = OpenSet(probes, None, self.whole.open_set.bias_per_decade)
        rows = self._open_set_rows(fpir_only)
        return [replace(row, fnir=fnir.rate, fnir_low=fnir.low, fnir_high=fnir.high) for row in rows]

    def _fixed_predictions(self, estimate: Estimate) -> list[Prediction]:
        return [
            Prediction(
                model="recommended", size=size, rank=rank, rate=estimate.rate, low=estimate.low, high=estimate.high
            )
            for size, rank in product(self.sizes, self.ranks)
        ]


def _false_candidates(probes: ProbeSet, grouping: Grouping, threshold: float) -> Iterator[FalseCandidates]:
    """Each false alarm counts once, by its best candidate, so a group's rates add up to its FPIR."""
    if grouping.of_testers is None:
        return
    summary = probes.summary
    raises_alarm = probes.for_fpir & (summary.best_score[:, 0] >= summary.level(threshold))
    alarming_probes = np.flatnonzero(raises_alarm)
    probe_groups = grouping.of_probe[alarming_probes].tolist()
    candidate_groups = grouping.of_testers(summary.nearest_testers(alarming_probes))
    alarms_by_pair_of_groups = Counter(zip(probe_groups, candidate_groups, strict=True))
    searches_by_group = np.bincount(grouping.of_probe[probes.for_fpir])

    for probe_group in np.flatnonzero(searches_by_group).tolist():
        searches = int(searches_by_group[probe_group])
        for candidate_group, gallery_share in grouping.gallery_shares.items():
            false_alarms = alarms_by_pair_of_groups[probe_group, candidate_group]
            yield FalseCandidates(
                probe_group=grouping.names[probe_group],
                candidate_group=candidate_group,
                searches=searches,
                false_alarms=false_alarms,
                fpir=false_alarms / searches,
                gallery_share=gallery_share,
            )


def _known_error_rates(group: Group) -> dict[tuple[str, int], Estimate]:
    """By the name of the figure and the gallery size."""
    errors = {}
    for prediction in group.predictions:
        if prediction.rank == 1:
            errors["miss", prediction.size] = Estimate(prediction.rate, prediction.low, prediction.high).complement()
    for row in group.open_set:
        errors["fpir", row.size] = Estimate(row.fpir, row.fpir_low, row.fpir_high)
    for row in group.open_set:
        errors["fnir", row.size] = Estimate(row.fnir, row.fnir_low, row.fnir_high)
    return {figure_and_size: error for figure_and_size, error in errors.items() if error.rate is not None}


def _disparities(everyone: Group, groups: list[Group]) -> Iterator[Disparity]:
    """One for each figure and size at which there are errors, and some group's rate is known."""
    groups_with_errors = [(group, _known_error_rates(group)) for group in groups]
    for (figure, size), overall in _known_error_rates(everyone).items():
        known = [(group, errors[figure, size]) for group, errors in groups_with_errors if (figure, size) in errors]
        if overall.rate and known:
            yield _disparity(figure, size, overall.rate, known)


def _disparity(figure: str, size: int, overall_rate: float, errors: list[tuple[Group, Estimate]]) -> Disparity:
    groups = [group for group, _ in errors]
    rates, lows, highs = np.array([estimate for _, estimate in errors], float).T
    worst = rates.argmax()
    against_overall = Disparity(
        figure=figure,
        size=size,
        group=groups[worst].name,
        ratio=float(rates[worst] / overall_rate),
        low=float(lows[worst] / overall_rate),
        high=float(highs.max() / overall_rate),
    )
    if len(groups) < 2 or not rates.any():
        return against_overall

    best = rates.argmin()
    trials = trials_behind(rates, lows, highs)
    least_ratio, greatest_ratio = ratio_limits(rates, trials, chance=_CHANCE_OF_FALSE_GAP / len(FIGURES))
    return replace(
        against_overall,
        over_geometric_mean=float(rates[worst] / _geometric_mean(rates, groups)),
        gini=_gini(rates),
        best_group=groups[best].name,
        over_best=float(rates[worst] / rates[best]) if rates[best] else None,
        over_best_low=least_ratio,
        over_best_high=greatest_ratio,
    )


def _geometric_mean(rates: np.ndarray, groups: list[Group]) -> float:
    """A group without errors would make it 0, so such a group counts as having half an error."""
    searches = np.array([max(group.mated_probes, group.owners) for group in groups])
    rate_of_half_an_error = np.minimum(0.5 / searches, rates.max())
    positive_rates = np.where(rates > 0, rates, rate_of_half_an_error)
    return np.exp(np.log(positive_rates).mean())


def _gini(rates: np.ndarray) -> float:
    """n / (n − 1) · ΣΣ|xi − xj| / (2 n² mean(x)), as NIST gives it for groups. It runs from 0 to 1."""
    sum_of_differences = np.abs(rates - rates[:, None]).sum()
    if_one_group_had_every_error = 2 * (len(rates) - 1) * rates.sum()
    return float(sum_of_differences / if_one_group_had_every_error)
