"""The options of ``fuse``."""

from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from typing import Any

from riskscale.errors import InputError
from riskscale.options import Names, PathLike, Reads, Sources, Writes, an_output, one_of, option, several, sources
from riskscale.options.audit import METRICS, Selection

_MAX_MATCHERS = 16


def _as_in_audit(name: str) -> Any:
    [declared] = [found for found in fields(Selection) if found.name == name]
    return field(default=declared.default, metadata=declared.metadata)


@dataclass(frozen=True)
class FuseOptions(Writes, Reads):
    inputs: Sources = option(
        "the scores or features of two or more matchers", "INPUT", MISSING, check=sources, positional=True
    )
    out: PathLike = an_output("the store of fused scores to write", "STORE")
    _: KW_ONLY
    method: str | None = option("tail (the default), z or logistic", "NAME", check=one_of("tail", "z", "logistic"))
    mapping: PathLike | None = option(
        "apply the mapping of this earlier fusion, to the same matchers in order", "STORE"
    )
    metric: Names = option(
        "cosine (the default), euclidean or dot: one for all the inputs of features, or one for each",
        "NAME,...",
        (),
        check=lambda names, flag: tuple(one_of(*METRICS)(name, flag) for name in several(names)),
    )
    higher_is_better: bool | None = option("whether scores that do not state their direction are similarities")
    leave_out: Names = _as_in_audit("leave_out")
    as_distractors: Names = _as_in_audit("as_distractors")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= len(self.inputs) <= _MAX_MATCHERS:
            raise InputError(f"Fusion takes from 2 to {_MAX_MATCHERS} inputs, not {len(self.inputs)}.")
        if self.mapping is not None and (self.method or self.metric or self.higher_is_better is not None):
            raise InputError("--mapping fixes the method, the metrics and the directions. Drop the flags for those.")
