"""The plain data that results are made of, field for field as in their JSON. Rates are fractions.

``text`` lays this data out, and ``result`` puts the two together. Code above those imports these names from ``result``.
A field that is added needs a default, which stands for it in the results that were written without it.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from riskscale.errors import Notice

# The causes of a Shortfall.
SMALL_PILOT = "small-pilot"
IDENTICAL_STRANGERS = "identical-strangers"
OUT_OF_REACH = "out-of-reach"  # The scores give no such threshold, and it is not for want of searches.

# The verdicts of a Difference.
WORSE = "worse"
BETTER = "better"
NO_SIGNIFICANT_CHANGE = "no significant change"

# The verdicts of a Decision.
DEPLOY = "deploy"
DEPLOY_IF = "deploy-if"  # The gates limit only one kind of error, so the user must accept the other.
NOT_YET = "not-yet"  # The audit shows neither that the system will do, nor that it will not.
DO_NOT_DEPLOY = "do-not-deploy"
CHECK_INPUT = "check-input"
NO_VERDICT = "none"  # No gate sets a limit on the errors.


@dataclass(frozen=True)
class Counts:
    probes: int
    mated_probes: int
    non_mated_probes: int
    failed_probes: int  # Mated probes that count as misses.
    left_out_probes: int  # Mated probes with too few testers to count at all.
    owners: int
    gallery_size: int
    comparisons: int


@dataclass(frozen=True)
class CmcPoint:
    rank: int
    rate: float
    best: float
    worst: float
    low: float
    high: float


@dataclass(frozen=True)
class Measured:
    cmc: tuple[CmcPoint, ...]
    eer: float | None  # None for candidate lists.


@dataclass(frozen=True)
class WeibullFit:
    shape: float
    scale: float
    log_scale: float
    r2: float


@dataclass(frozen=True)
class BetaFit:
    alpha: float
    beta: float
    r2: float


@dataclass(frozen=True)
class Fits:
    weibull: WeibullFit | None
    beta: BetaFit | None


@dataclass(frozen=True)
class Prediction:
    model: str
    size: int
    rank: int
    rate: float | None
    low: float | None
    high: float | None
    untested: bool = False  # The size is further out than forecasts have been shown to hold. Go by the interval.


@dataclass(frozen=True)
class OpenSetRates:
    model: str
    size: int
    rank: int
    threshold: float
    fpir_non_mated: float | None  # On the truly non-mated probes alone.
    # Mated probes with their mates removed count too, unless there is the warning "strangers-differ".
    fpir: float | None  # None, with bounds, where the scan's counts do not fix it.
    fpir_low: float | None
    fpir_high: float | None
    fnir: float | None
    fnir_low: float | None
    fnir_high: float | None
    false_alarms_seen: int | None = None  # In the audit itself. With none, only fpir_high rests on a count.
    untested: bool = False  # As in a Prediction.
    fpir_non_mated_low: float | None = None
    fpir_non_mated_high: float | None = None
    # For a threshold that was worked out: the number with the fewest digits that gives the same counts.
    short_threshold: float | None = None


@dataclass(frozen=True)
class Shortfall:
    """Why an audit can show no safe threshold, and what would let it. Either of the two numbers is enough."""

    cause: str
    more_searches: int | None = None  # Each of a person who has not been searched for.
    more_distractors: int | None = None  # None if no number of them would do.
    identical_share: float = 0.0  # Of the searches, those in which a stranger scores as a copy of the probe would.


@dataclass(frozen=True)
class OperatingPoint:
    """The most lenient threshold that keeps FPIR within a target, if there is one, and the rates at it."""

    target_fpir: float
    size: int
    rank: int
    threshold: float | None
    rates: OpenSetRates | None
    # The most lenient threshold at which the high end of FPIR's interval meets the target, and the rates at that.
    safe_threshold: float | None = None
    safe_rates: OpenSetRates | None = None
    shortfall: Shortfall | None = None  # If there is no safe threshold.


@dataclass(frozen=True)
class Capacity:
    """The largest gallery that meets a target, to three digits. None if even a gallery of two does not."""

    target_rate: float
    rank: int
    size: int | None  # By the recommended rate.
    safe_size: int | None  # By the low end of its interval.
    tested_size: int | None = None  # Forecasts from such an audit are tested up to here. No larger gallery is safe.
    asked: bool = False  # The user set the target. The usual ones are worked out too.


@dataclass(frozen=True)
class Backtest:
    """How a model that was given only some testers forecast the measured rank-1 rate."""

    model: str
    testers: int
    size: int
    draws: int  # In which the model could be fitted.
    rate: float
    bias: float | None  # The mean of forecast minus measured.
    rmse: float | None


@dataclass(frozen=True)
class OpenSetBacktest:
    """How the rates at a target FPIR in the measured gallery were forecast from only some testers, on average."""

    model: str
    testers: int
    size: int
    threshold: float  # It gives the target in the measured gallery.
    fpir: float
    forecast: float  # Of FPIR at that threshold.
    target_fpir: float
    fnir: float | None
    fnir_forecast: float | None  # At the threshold that was forecast to give the target.


@dataclass(frozen=True)
class OpenSetCapacity:
    """The largest gallery that keeps FNIR within a target at a target FPIR. None if no gallery is known to."""

    target_fpir: float
    target_fnir: float
    size: int | None
    safe_size: int | None  # By the high end of FNIR's interval.
    tested_size: int | None = None  # As in a Capacity.
    size_at_safe_threshold: int | None = None  # The largest that has one, at which the high end of FNIR is in bounds.


@dataclass(frozen=True)
class Workload:
    """The false alarms from some searches at one size, or from an enrolment that ends at that size."""

    kind: str  # "searches" or "enrolment".
    size: int
    threshold: float | None
    false_alarms: float | None
    low: float | None
    high: float | None
    searches: int
    target_fpir: float | None = None  # What the threshold was chosen for, if it was not given.
    review_budget: int | None = None
    short_threshold: float | None = None  # As in OpenSetRates.
    # The share of the searches that are for someone enrolled. Without it, none is, and the rest is not given.
    mated_share: float | None = None
    true_matches: float | None = None
    true_matches_low: float | None = None
    true_matches_high: float | None = None
    share_true: float | None = None  # The true matches, over those and the false alarms together.
    share_true_low: float | None = None
    share_true_high: float | None = None


@dataclass(frozen=True)
class Group:
    name: str
    owners: int
    mated_probes: int
    too_small: bool  # To be judged. It takes no part in the disparities.
    predictions: tuple[Prediction, ...]
    open_set: tuple[OpenSetRates, ...]


@dataclass(frozen=True)
class Disparity:
    """The worst group's error rate, divided by the overall one. ``high`` is the most that any group's might be."""

    figure: str  # "miss" (at rank 1), "fpir" or "fnir".
    size: int
    group: str
    ratio: float
    low: float
    high: float
    # The rest need two groups to judge.
    over_geometric_mean: float | None = None  # The worst group's rate, over the geometric mean of all the groups'.
    gini: float | None = None  # From 0 if the groups' rates are equal to 1 if one group has all the errors.
    best_group: str | None = None
    over_best: float | None = None  # None if the best group has no errors.
    over_best_low: float | None = None  # These two allow for the number of groups.
    over_best_high: float | None = None


@dataclass(frozen=True)
class FalseCandidates:
    """The false alarms of one group of probes in which the best candidate is of one group of the gallery."""

    probe_group: str
    candidate_group: str
    searches: int
    false_alarms: int
    fpir: float
    gallery_share: float  # Of the candidate's group.


@dataclass(frozen=True)
class Cohorts:
    attribute: str
    size: int  # The measured one.
    threshold: float | None  # Shared by every group.
    groups: tuple[Group, ...]
    disparities: tuple[Disparity, ...]
    false_candidates: tuple[FalseCandidates, ...] = ()  # Empty if the enrolled subjects' groups are not known.
    short_threshold: float | None = None  # As in OpenSetRates.

    @property
    def has_mates(self) -> bool:
        """False for the groups of a gallery without labels."""
        return bool(self.groups[0].predictions)


@dataclass(frozen=True)
class OwnerAtRisk:
    owner: str
    probes: int
    risk: float | None
    rank1_rate: float | None
    confusers: tuple[str, ...]
    expected_miss_rate: float | None = None  # Its own miss rate, shrunk towards everyone's.


@dataclass(frozen=True)
class Confuser:
    tester: str
    owners: int  # That have it among their three nearest.


@dataclass(frozen=True)
class Duplicate:
    """A tester that scores as the owner's own templates do, and far above the other testers."""

    owner: str
    tester: str
    probes: int  # In which it did so.
    score: float
    mated_score: float


@dataclass(frozen=True)
class AtRisk:
    """The heads of the lists. ``Result.table`` gives them whole, and ``owners.csv`` has every owner."""

    owners: tuple[OwnerAtRisk, ...]
    confusers: tuple[Confuser, ...]
    suspected_duplicates: tuple[Duplicate, ...]
    suspected_duplicate_count: int
    owner_correlation: float | None = None  # Between the misses of two searches for one owner.
    owner_p_value: float | None = None  # The chance of owners differing as much by luck alone.


@dataclass(frozen=True)
class DuplicatePair:
    """A row of ``duplicates.csv``."""

    id_a: str
    id_b: str
    score: float
    strength: float
    group: int
    by_chance: float | None  # How many pairs at least this strong a gallery without duplicates would have.
    new: bool | None  # None unless the search was an update.


@dataclass(frozen=True)
class DuplicateSearch:
    records: int
    not_comparable: int
    crowded: int  # Near to far too many others.
    pairs: int  # Listed.
    copies: int  # Listed or not, as the likely pairs are. Neither count takes in a pair that has a verdict.
    likely_pairs: int  # The strongest ones, the copies included, of which chance would explain at most a quarter.
    new_likely_pairs: int | None
    strongest: tuple[DuplicatePair, ...]


@dataclass(frozen=True)
class Review:
    """Where the review of ``duplicates.csv`` stands. ``reviewed.csv`` has every verdict."""

    confirmed: int  # Pairs that are one person.
    cleared: int  # Pairs that are two people.
    lapsed: int  # Verdicts on a record that has since changed or gone.
    unused: int  # Verdicts that conflict, or have an unknown id.
    recent: int  # The latest verdicts, of which the next field is a share.
    recent_same_share: float | None
    next_pairs: int  # At the top of duplicates.csv: a hundred, or all that there are.
    expected_in_next: float | None  # How many of those should be one person.


@dataclass(frozen=True)
class Overlap:
    """The pilot's own people among the distractors of an audit."""

    people: int  # Who have probes.
    left_out_by_label: int  # Samples of the distractors.
    left_out_by_verdict: int
    p_value: float | None  # The chance of as many close distractors if no more people are there. None if untested.
    found: bool
    estimate: int  # How many more people are there, with its 95% interval.
    low: int
    high: int


@dataclass(frozen=True)
class Loss:
    """What an index did with some mated probes."""

    mated_probes: int
    rank1: float  # The share whose mate heads its list.
    rank1_low: float
    rank1_high: float
    exact_rank1: float
    lost_mates: int  # That an exact search puts first, and the list lacks.
    lost_share: float  # Of the mated probes.
    lost_low: float
    lost_high: float
    index_share: float | None  # Of the misses at rank 1. The rest are the matcher's. None if there is no miss.


@dataclass(frozen=True)
class GroupLoss(Loss):
    attribute: str
    name: str


@dataclass(frozen=True)
class LostOwner:
    owner: str
    probes: int
    lost_mates: int


@dataclass(frozen=True)
class Returned(Loss):
    """The figures as deployed: by the lists that the user's own index returned, at the exact search's thresholds.

    Beyond the measured size they allow only for today's loss, and so are the best case.
    """

    size: int  # The measured one.
    list_length: int  # Of the longest list, in subjects.
    predictions: tuple[Prediction, ...]
    open_set: tuple[OpenSetRates, ...]
    operating_points: tuple[OperatingPoint, ...]
    cohorts: tuple[Cohorts, ...]
    losses_by_group: tuple[GroupLoss, ...]
    lost_owners: tuple[LostOwner, ...]  # The head of the list. owners.csv has every owner.
    lost_owner_count: int


@dataclass(frozen=True)
class Curve:
    x: tuple[float, ...] = ()
    y: tuple[float, ...] = ()


@dataclass(frozen=True)
class Curves:
    """What the figures show. A curve is empty where the input cannot give it."""

    scaling: tuple[Prediction, ...]
    risk: Curve  # The share of probes at or below each risk.
    mated_scores: Curve  # The share in each bin, by its middle.
    non_match_scores: Curve
    det: Curve  # FNMR against FMR.
    open_set: Curve  # FNIR against FPIR, at the measured size.
    operating_points: tuple[OperatingPoint, ...] = ()  # Over a range of sizes.


@dataclass(frozen=True)
class Verdict:
    gate: str
    passed: bool
    limit: float
    value: float | None  # The cautious end of the interval.
    message: str
    basis: str | None = None  # "count" or "forecast".
    conclusive: bool = True  # False if the data could not tell.
    # What the gate asked, beside its limit. Each is None for a gate that does not say.
    size: int | None = None
    rank: int | None = None
    target_fpir: float | None = None
    threshold: float | None = None
    attribute: str | None = None  # Of the groups.
    # The interval of the rate that was judged.
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Decision:
    """Whether to deploy, and at which threshold. It is at rank 1, and through the index if the audit has its lists."""

    verdict: str
    reason: str  # A sentence, for people.
    size: int  # The largest that a gate names, or else that was asked for, or else the measured one.
    target_fpir: float
    higher_is_better: bool  # A score at the threshold is accepted, and so is any better one.
    threshold_is_given: bool  # By a gate. Otherwise it is the safe threshold.
    rates: OpenSetRates | None  # At that size and threshold. None if there is no threshold to deploy.
    workload: Workload | None  # At the same.
    # A row for the measured size, for each that was asked for, and for this one.
    operating_points: tuple[OperatingPoint, ...]
    predictions: tuple[Prediction, ...]  # Empty for a gallery without labels.
    limit_on_fnir: float | None = None  # The strictest that the gates set at this size and threshold.

    @property
    def point(self) -> OperatingPoint:
        """The one at the decision's size."""
        return next(point for point in self.operating_points if point.size == self.size)


@dataclass(frozen=True)
class Provenance:
    """What was audited. The fingerprint and the settings decide whether a rerun is the same audit."""

    input: str
    kind: str
    fingerprint: str
    settings: dict[str, Any]  # The options by name, as JSON has them.
    version: str
    finished: str


@dataclass(frozen=True, repr=False)
class ForecastFields:
    """The data of a ``Forecasts``, and so the first fields of a ``Result``."""

    predictions: tuple[Prediction, ...]
    open_set: tuple[OpenSetRates, ...]
    operating_points: tuple[OperatingPoint, ...]
    capacities: tuple[Capacity, ...]
    backtests: tuple[Backtest, ...]
    warnings: tuple[Notice, ...]
    _: KW_ONLY
    open_set_backtests: tuple[OpenSetBacktest, ...] = ()
    open_set_capacities: tuple[OpenSetCapacity, ...] = ()
    workloads: tuple[Workload, ...] = ()
    # The same figures with some pairs set aside. In a gallery without labels, those are its likely duplicates and
    # crowded records. In an audit, they are the pilot's own people, if any were found among the distractors.
    open_set_without_duplicates: tuple[OpenSetRates, ...] = ()
    operating_points_without_duplicates: tuple[OperatingPoint, ...] = ()
    overlap: Overlap | None = None  # Only with distractors.
    returned: Returned | None = None  # Only with an index's lists. Every other field is of an exact search.
    decision: Decision | None = None  # None in a result that an earlier release wrote.

    @property
    def has_mates(self) -> bool:
        """False for a search for duplicates, which has no labels, and so no figure that needs mates."""
        return bool(self.predictions)


@dataclass(frozen=True)
class Difference:
    """The new rate minus the old one, at one size."""

    size: int
    rank: int
    measured: bool  # By both audits. Otherwise it rests on forecasts.
    old: float
    new: float
    difference: float
    low: float
    high: float
    verdict: str
    figure: str = "rate"  # Or "fnir", at `target_fpir`; or "fpir", at `threshold`.
    target_fpir: float | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Crossing:
    size: int
    better_beyond: str  # "old" or "new".
    measured: bool


@dataclass(frozen=True)
class Ranked:
    """One audit's place among those compared, by one figure at one size."""

    figure: str  # "rate", at `rank`; or "fnir", at `target_fpir`.
    size: int
    rank: int
    target_fpir: float | None
    audit: str
    measured: bool
    value: float
    low: float
    high: float
    better_than: tuple[str, ...]  # Where the difference is significant, allowing for the number of pairs.
    untested: bool


@dataclass(frozen=True)
class FpirAtThreshold:
    threshold: float
    fpir: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Entry:
    name: str
    finished: str
    gallery_size: int
    owners: int
    passed: bool
    rate: float | None  # At rank 1 and the history's size.
    low: float | None
    high: float | None
    change: Difference | None  # Since the entry before. Searches for duplicates and audits are followed apart.
    fnir: float | None = None  # At the history's target FPIR.
    fnir_low: float | None = None
    fnir_high: float | None = None
    fpir: float | None = None  # At the history's threshold.
    fpir_low: float | None = None
    fpir_high: float | None = None
    open_set_changes: tuple[Difference, ...] = ()
    # At each of the history's thresholds, unless its scores are of another kind.
    fpirs: tuple[FpirAtThreshold, ...] = ()


@dataclass(frozen=True)
class HistoryFields:
    """The data of a ``History``."""

    size: int
    audits: tuple[Entry, ...]
    target_fpir: float | None = None
    threshold: float | None = None  # The first of `thresholds`.
    thresholds: tuple[float, ...] = ()  # The strictest first.
    warnings: tuple[Notice, ...] = ()
