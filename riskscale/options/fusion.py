"""The options of ``fuse``."""

from dataclasses import KW_ONLY, MISSING, dataclass

from riskscale.errors import InputError
from riskscale.options import Reads, Writes, an_output, option
from riskscale.options.accepted import LabelledSource, PathLike
from riskscale.options.audit import METRICS, as_distractors_option, leave_out_option
from riskscale.options.checks import one_of, several, sources

_MAX_MATCHERS = 16


def _metrics(names: object, flag: str) -> tuple[str, ...]:
    check_metric = one_of(*METRICS)
    return tuple(check_metric(name, flag) for name in several(names))


@dataclass(frozen=True)
class FuseOptions(Writes, Reads):
    inputs: list[LabelledSource] = option(
        "the scores or features of two or more matchers", "INPUT", MISSING, check=sources, positional=True
    )
    out: PathLike = an_output("the store of fused scores to write", "STORE")
    _: KW_ONLY
    method: str | None = option("tail (the default), z or logistic", "NAME", check=one_of("tail", "z", "logistic"))
    mapping: PathLike | None = option(
        "apply the mapping of this earlier fusion, to the same matchers in order", "STORE"
    )
    metric: tuple[str, ...] = option(
        "cosine (the default), euclidean, dot or hamming: one for all the inputs of features, or one for each",
        "NAME,...",
        (),
        check=_metrics,
    )
    higher_is_better: bool | None = option("whether scores that do not state their direction are similarities")
    leave_out: tuple[str, ...] = leave_out_option()
    as_distractors: tuple[str, ...] = as_distractors_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= len(self.inputs) <= _MAX_MATCHERS:
            raise InputError(f"Fusion takes from 2 to {_MAX_MATCHERS} inputs, not {len(self.inputs)}.")
        if self.mapping is not None and (self.method or self.metric or self.higher_is_better is not None):
            raise InputError("--mapping fixes the method, the metrics and the directions. Drop the flags for those.")
