"""The options of ``audit``, and of the commands that read finished audits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import msgspec

from riskscale.errors import InputError, whole_number
from riskscale.options import (
    OnCluster,
    Options,
    Reads,
    Seeded,
    Writes,
    an_input,
    an_output,
    argument,
    option,
    options_of,
)
from riskscale.options.accepted import LabelledSource, Lists, Names, OptionKind, PathLike, Source
from riskscale.options.checks import one_of, several, sources, whole
from riskscale.options.gates import MAX_RANK, MAX_SIZE, Gates

METRICS = ("cosine", "euclidean", "dot", "hamming")
USUAL_RATES = (0.99, 0.95, 0.9)  # An audit's JSON has the capacities for these, unless the user sets others.
# How many values one option takes. docs/audit.md lists these limits.
_MAX_SIZES_OR_RANKS = 200
_MAX_THRESHOLDS = 32
_MAX_TARGETS = 8


def _whole_numbers(least: int, most: int) -> Callable[[object, str], tuple[int, ...]]:
    def check(values: object, flag: str) -> tuple[int, ...]:
        numbers = {whole_number(value, f"Each of {flag}", least, most) for value in several(values)}
        if not 1 <= len(numbers) <= _MAX_SIZES_OR_RANKS:
            raise InputError(f"{flag} takes from 1 to {_MAX_SIZES_OR_RANKS} values, not {len(numbers)}.")
        return tuple(sorted(numbers))

    return check


_sizes = _whole_numbers(2, MAX_SIZE)
_ranks = _whole_numbers(1, MAX_RANK)


def _fractions(values: object, flag: str) -> tuple[float, ...]:
    given = several(values)
    fractions = [float(value) for value in given if isinstance(value, Real) and 0 < float(value) < 1]
    all_are_fractions = len(fractions) == len(given)
    if len(given) > _MAX_TARGETS or not all_are_fractions:
        raise InputError(f"{flag} takes up to {_MAX_TARGETS} fractions between 0 and 1, such as 0.01 for 1%.")
    return tuple(sorted(set(fractions), reverse=True))


def _target_rates(values: object, flag: str) -> tuple[float, ...]:
    """The default stays the very same tuple, which tells it from targets that the user set."""
    return USUAL_RATES if values is USUAL_RATES else _fractions(values, flag)


def _fraction(value: object, flag: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{flag} takes a fraction between 0 and 1, such as 0.01 for 1%.")
    return float(value)


def check_thresholds(values: object, flag: str = "--thresholds") -> tuple[float, ...]:
    given = several(values)
    finite = [float(value) for value in given if isinstance(value, Real) and math.isfinite(value)]
    all_are_finite = len(finite) == len(given)
    if len(given) > _MAX_THRESHOLDS or not all_are_finite:
        raise InputError(f"{flag} takes at most {_MAX_THRESHOLDS} finite numbers.")
    return tuple(sorted(set(finite)))


def _threshold(value: object, flag: str) -> float:
    [threshold] = check_thresholds([value], flag)
    return threshold


def _models(asked: object, flag: str) -> tuple[str, ...]:
    from riskscale.models import MODELS  # Only now, since it needs SciPy.

    names = {str(name).strip().lower() for name in several(asked)}
    if unknown := names - {"all", *MODELS}:
        raise InputError(f"The model {min(unknown)!r} is unknown. Choose from: all, {', '.join(MODELS)}.")
    return tuple(name for name in MODELS if name in names or "all" in names)


def _labels(given: object, flag: str) -> tuple[str, ...]:
    return tuple(sorted({str(label) for label in several(given)}))


def _name(given: object, flag: str) -> str:
    return str(given)


def _without_repeats(names: Names, flag: str) -> tuple[str, ...]:
    plain_names = [str(name) for name in several(names)]  # NumPy's own strings cannot be recorded as JSON.
    return tuple(dict.fromkeys(plain_names))


def leave_out_option() -> tuple[str, ...]:
    help = "leave out every sample with these labels, such as -1"
    return option(help, "LABEL,...", (), check=_labels, kind=OptionKind.LABELS)


def as_distractors_option() -> tuple[str, ...]:
    return option(
        "enrol each sample with these labels as a stranger", "LABEL,...", (), check=_labels, kind=OptionKind.LABELS
    )


def _gates_option() -> Gates:
    return option("conditions that the audit must meet: the table [gates] of a job file", kind=OptionKind.GATES)


def _previous_option() -> PathLike | None:
    return option("fail on a significant drop since this audit, or the best in this folder", "DIR")


def _baseline_option() -> PathLike | None:
    return option("accept this audit's rate, and ignore the audits before it", "DIR")


_THRESHOLDS_HELP = "give FPIR and FNIR at these scores"
_TARGET_RATES_HELP = "find the largest galleries that keep these rates"


@dataclass(frozen=True, kw_only=True)
class ThresholdQuestions(Options):
    """What can be asked even of a gallery without labels."""

    sizes: tuple[int, ...] | None = option(
        "gallery sizes (default: measured, and three powers of ten)", "M,...", check=_sizes
    )
    thresholds: tuple[float, ...] | None = option(
        f"{_THRESHOLDS_HELP} (default: the audit's own)", "T,...", check=check_thresholds
    )
    target_fpirs: tuple[float, ...] = option(
        "give FNIR at these FPIRs (default: 0.1,0.01,0.003)", "F,...", (), check=_fractions
    )
    searches: int | None = option("give the false alarms from this many searches without a mate", "N", check=whole(1))
    enrol_from: int | None = option(
        "give the false alarms from growing a gallery of this size", "M0", check=whole(0, MAX_SIZE - 1)
    )
    review_budget: int | None = option(
        "find the threshold that raises only this many false alarms", "N", check=whole(1)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.review_budget is not None and self.searches is None and self.enrol_from is None:
            raise InputError("--review-budget needs the work that it is for. Pass --searches or --enrol-from.")
        if self.enrol_from is not None and self.sizes and self.enrol_from >= max(self.sizes):
            raise InputError("--enrol-from must be less than the size to grow to. Put that size in --sizes.")


@dataclass(frozen=True, kw_only=True)
class Questions(ThresholdQuestions):
    """What ``audit`` and ``predict`` can both be asked."""

    ranks: tuple[int, ...] = option("count a mate as found within these ranks", "N,...", (1,), check=_ranks)
    target_fnirs: tuple[float, ...] = option(
        "find the largest galleries that keep these FNIRs", "R,...", (), check=_fractions
    )
    target_rates: tuple[float, ...] = option(_TARGET_RATES_HELP, "R,...", (), check=_fractions)
    mated_share: float | None = option(
        "this share of --searches is for someone enrolled: give the true matches too", "S", check=_fraction
    )
    models: tuple[str, ...] = option(
        "also show: all, exact, beta, latent, lead, probit, tail, johnson, grother-phillips, wang-bhanu, classexreg",
        "NAME,...",
        (),
        check=_models,
    )
    exhaustive: bool = option("the candidate lists come from an exact search, and not from an index", default=False)


@dataclass(frozen=True, kw_only=True)
class Selection(Reads):
    """Which samples are searched, and against which."""

    probes: LabelledSource | None = option(
        "features to search with; every sample of the input is then enrolled", "FILE", recorded=False
    )
    distractors: list[Source] = option(
        "features of other people, to enrol too; they need no labels", "FILE", (), check=sources, recorded=False
    )
    ignore_same: str | None = option("a probe does not meet its own templates that share this attribute", "ATTRIBUTE")
    leave_out: tuple[str, ...] = leave_out_option()
    as_distractors: tuple[str, ...] = as_distractors_option()
    average: str | None = option(
        "average each subject's enrolled samples (subject), or on both sides those that share an attribute",
        "ATTRIBUTE",
        check=_name,
    )


@dataclass(frozen=True, kw_only=True)
class _Audits(Writes, Seeded):
    """What ``audit`` and ``duplicates`` share."""

    by: tuple[str, ...] = option(
        "give rates for each group of probes; sex+age crosses two attributes",
        "ATTRIBUTE,...",
        (),
        check=_without_repeats,
    )
    gates: Gates = _gates_option()
    verdicts: list[PathLike] = option(
        "reviewers' verdicts on pairs: a duplicates.csv that is filled in, or an earlier job's folder",
        "FILE",
        (),
        check=sources,
    )
    matcher: str | None = option("the name of the matcher, for the report (default: the input's name)", "NAME")
    redact: bool | None = option("leave all subject ids out of the report", default=False)
    metric: str | None = option(
        "compare features by cosine (the default), euclidean, dot or hamming", "NAME", check=one_of(*METRICS)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "gates", Gates.of(self.gates))
        if self.gates.greatest_cohort_ratio and not self.by:
            raise InputError("The gate greatest_cohort_ratio needs groups. Pass --by ATTRIBUTE.")


@dataclass(frozen=True)
class DuplicatesOptions(_Audits, Reads, ThresholdQuestions):
    input: Source = argument("features, with no need of labels: a Zarr store, a file or, in Python, an array", "INPUT")
    out: PathLike = an_output("the folder for the results", "DIR")
    _: KW_ONLY
    since: PathLike | None = option("update this earlier search, or the latest in this folder", "OLD_DIR")
    unlabelled: bool = option("take any labels for an attribute, and skip no pair for them", default=False)
    pairs: int = option("how many of the strongest pairs to list", "N", 1000, check=whole(1, 10**6))
    thresholds: tuple[float, ...] = option("give FPIR at these scores", "T,...", (), check=check_thresholds)
    target_fpirs: tuple[float, ...] = option(
        "find the thresholds for these (default: 0.1,0.01,0.003)", "F,...", (), check=_fractions
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.gates.check_without_mates()


@dataclass(frozen=True)
class AuditOptions(_Audits, Selection, Questions):
    input: LabelledSource = an_input()
    out: PathLike = an_output("the folder for the audit", "DIR")
    _: KW_ONLY
    ranks: tuple[int, ...] = option("count a mate as found within these ranks", "N,...", (1, 10), check=_ranks)
    thresholds: tuple[float, ...] = option(_THRESHOLDS_HELP, "T,...", (), check=check_thresholds)
    target_rates: tuple[float, ...] = option(_TARGET_RATES_HELP, "R,...", USUAL_RATES, check=_target_rates)
    previous: PathLike | None = _previous_option()
    baseline: PathLike | None = _baseline_option()
    higher_is_better: bool | None = option("whether the scores are similarities, and not distances")
    transform: PathLike | None = option("audit through a model from 'tbt train', by Euclidean distance", "MODEL")
    normalise: Source | None = option("normalise scores by a cohort: features of other people, unlabelled", "COHORT")
    returned: Lists | None = option(
        "what your own index returned for the probes: a table, or an array of integers", "LISTS", kind=OptionKind.LISTS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _turn_on_no_drop(self)


@dataclass(frozen=True)
class PredictOptions(Questions):
    folder: PathLike = argument("a finished audit", "DIR")
    _: KW_ONLY
    gates: Gates = _gates_option()
    previous: PathLike | None = _previous_option()
    baseline: PathLike | None = _baseline_option()
    report: PathLike | None = option("write a page of these answers to a new file", "FILE")
    redact: bool | None = option("leave all subject ids out of that page (default: as the audit did)")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "gates", Gates.of(self.gates))
        _turn_on_no_drop(self)


def _turn_on_no_drop(options: AuditOptions | PredictOptions) -> None:
    if options.previous is not None or options.baseline is not None:
        object.__setattr__(options, "gates", msgspec.structs.replace(options.gates, no_drop=True))


@dataclass(frozen=True)
class ReportOptions(Options):
    folder: PathLike = argument("a finished audit", "DIR")
    _: KW_ONLY
    redact: bool | None = option("leave all subject ids out of the report (default: as the audit did)")
    out: PathLike | None = option("a new file for the page (default: report.html in the audit)", "FILE")


@dataclass(frozen=True)
class CompareOptions(Options):
    old: PathLike = argument("the earlier audit", "OLD_DIR")
    new: PathLike = argument("the later audit", "NEW_DIR")
    more: list[PathLike] = option(
        "further audits, to rank them all", "DIR", (), check=sources, positional=True, takes_the_rest=True
    )
    _: KW_ONLY
    sizes: tuple[int, ...] | None = option(
        "gallery sizes (default: the largest that both measured)", "M,...", check=_sizes
    )
    ranks: tuple[int, ...] = option("count a mate as found within these ranks", "N,...", (1,), check=_ranks)
    target_fpirs: tuple[float, ...] = option(
        "compare FNIR at these FPIRs (default: 0.01)", "F,...", (), check=_fractions
    )
    thresholds: tuple[float, ...] | None = option(
        "compare FPIR at these scores (default: the audits' own)", "T,...", check=check_thresholds
    )
    figure: PathLike | None = option("draw the curves to a new PNG file", "FILE")
    report: PathLike | None = option("write a page of the comparison to a new file", "FILE")


@dataclass(frozen=True)
class HistoryOptions(Options):
    folder: PathLike = argument("the folder above the audits", "DIR")
    _: KW_ONLY
    size: int | None = option("a gallery size (default: the largest that all measured)", "M", check=whole(2, MAX_SIZE))
    target_fpir: float | None = option("follow FNIR at this FPIR (default: 0.01)", "F", check=_fraction)
    threshold: float | None = option("follow FPIR at this score (default: the audits' own)", "T", check=_threshold)
    figure: PathLike | None = option("draw the trend to this PNG file (the command's default: DIR/history.png)", "FILE")
    report: PathLike | None = option("write a page of the trend to this file", "FILE")


@dataclass(frozen=True)
class PlanOptions(Selection):
    input: LabelledSource = an_input()
    _: KW_ONLY
    cores: int | None = option(
        "cores in the whole cluster (default: this machine's)", "N", check=whole(1, 10**6), alias="--workers"
    )
    duplicates: bool = option("plan a full search for duplicates, and not an audit", default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.duplicates and self.selects_samples:
            raise InputError("--duplicates searches every record. Drop the options that choose probes or templates.")

    @property
    def selects_samples(self) -> bool:
        named = (self.probes, self.ignore_same, self.average)
        return any(value is not None for value in named) or any((self.distractors, self.leave_out, self.as_distractors))


@dataclass(frozen=True)
class DemoOptions(OnCluster):
    out: PathLike = option("the folder for the store and the audit", "DIR", "riskscale-demo")


@dataclass(frozen=True, kw_only=True)
class SampleSizeOptions(Options):
    fpir: float | None = option("show that FPIR is at most this", "F", check=_fraction)
    fnir: float | None = option("show that FNIR is at most this", "R", check=_fraction)
    expected: float = option("the error rate that you expect to see", "RATE", 0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.fpir is None) == (self.fnir is None):
            raise InputError("Give the rate to be shown as one of --fpir and --fnir.")
        if not isinstance(self.expected, Real) or not 0 <= self.expected < self.limit:
            raise InputError("--expected must be at least 0, and below the rate to be shown.")

    @property
    def limit(self) -> float:
        """The rate to be shown."""
        limit = self.fnir if self.fpir is None else self.fpir
        assert limit is not None
        return limit


def as_recorded(settings: Mapping[str, object], struct: type[Options]) -> dict[str, object]:
    """Those of an audit's options that can change its result, as they are in JSON."""
    unrecorded = {option.name for option in options_of(struct) if not option.recorded}
    recorded = {name: value for name, value in settings.items() if name not in unrecorded}
    return msgspec.json.decode(msgspec.json.encode(recorded))


def with_later_defaults(recorded: Mapping[str, object], struct: type[Options]) -> dict[str, object]:
    """An option or a gate that came after an audit was recorded counts as having been at its default."""
    defaults = {option.name: option.default for option in options_of(struct)}
    every_gate = msgspec.convert(recorded["gates"], Gates)
    return as_recorded({**defaults, **recorded, "gates": every_gate}, struct)
