"""The options of ``tbt train``, ``tbt apply`` and ``tbt evaluate``."""

from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any

from riskscale.options import (
    ImageSize,
    Names,
    PathLike,
    Reads,
    Seeded,
    Writes,
    an_input,
    an_output,
    argument,
    one_of,
    option,
    whole,
    width_and_height,
)

METHODS = ("eigenfaces", "pca-lda", "s-tbt", "tbt", "damped-tbt")
DEFAULT_METHOD, DEFAULT_ROUNDS = "damped-tbt", 5
_METHODS = "eigenfaces, pca-lda, s-tbt, tbt (as published) or damped-tbt"


@dataclass(frozen=True, kw_only=True)
class _Trains(Writes, Reads, Seeded):
    rounds: int = option("the most rounds of TBT as published", "R", DEFAULT_ROUNDS)
    resize: ImageSize = option("first resize images to this width and height", "WxH", check=width_and_height)
    equalise: bool | None = option("equalise each sample's histogram (default: for images only)")


@dataclass(frozen=True)
class TrainOptions(_Trains):
    input: Any = an_input()
    out: PathLike = an_output("the store for the model", "MODEL")
    _: KW_ONLY
    method: str = option(_METHODS, "NAME", DEFAULT_METHOD)
    pca: int | None = option("principal components to keep (default: chosen)", "P")
    dim: int | None = option("features in the output (default: chosen)", "L")


@dataclass(frozen=True)
class ApplyOptions(Writes, Reads):
    model: PathLike = argument("a model from 'tbt train'", "MODEL")
    input: Any = an_input()
    store: PathLike = argument("the features store to write", "STORE")


@dataclass(frozen=True)
class EvaluateOptions(_Trains):
    input: Any = an_input()
    out: PathLike = an_output("the folder for the table and the pictures", "DIR")
    _: KW_ONLY
    train_per_subject: int = option("samples of each subject to train on; the others are probes", "N", MISSING)
    configurations: Names = option("PCA and final dimensions, such as P80L39 (default: the largest)", "PmLn,...", ())
    methods: Names = option("the methods to compare", "NAME,...", METHODS)
    splits: int = option("random splits into training samples and probes", "K", 10, check=whole(1, 1000))
    enrol: str = option("enrol one training sample, or their mean", "one|mean", "one", check=one_of("one", "mean"))
    hold_out_subjects: int = option("test on this many subjects, who are never trained on", "N", 0)
