"""The options of ``tbt train``, ``tbt apply`` and ``tbt evaluate``."""

import re
from dataclasses import KW_ONLY, MISSING, dataclass
from numbers import Real
from typing import cast

from riskscale.errors import InputError
from riskscale.options import Reads, Seeded, Writes, an_input, an_output, argument, option
from riskscale.options.accepted import LabelledSource, Names, PathLike
from riskscale.options.checks import one_of, several, whole, width_and_height

METHODS = ("eigenfaces", "pca-lda", "s-tbt", "tbt", "damped-tbt")
DEFAULT_METHOD = "damped-tbt"
DEFAULT_ROUNDS = 5
_METHOD_HELP = "eigenfaces, pca-lda, s-tbt, tbt (as published) or damped-tbt"

_method = one_of(*METHODS)


def _methods(given: object, flag: str) -> tuple[str, ...]:
    names = several(given)
    if not names:
        raise InputError(f"{flag} is empty. Choose from: {', '.join(METHODS)}.")
    return tuple(_method(name, flag) for name in names)


def _configurations(given: Names, flag: str) -> tuple[str, ...]:
    texts = several(given)
    for text in texts:
        if not re.fullmatch(r"P\d+\s*L\d+", str(text).strip(), re.IGNORECASE):
            raise InputError(f"The configuration {text!r} is not of the form P80L39: the PCA and the final dimension.")
    return texts


def _dimension(value: object, flag: str) -> int:
    """Turn ``4.0`` or a NumPy integer into an int."""
    if isinstance(value, Real) and not isinstance(value, int) and value % 1 == 0:
        return int(float(value))
    # Training refuses what is not an int, since its message gives the range, which depends on the samples.
    return cast(int, value)


@dataclass(frozen=True, kw_only=True)
class _Trains(Seeded):
    rounds: int = option("the most rounds of TBT as published", "R", DEFAULT_ROUNDS, check=whole(1, 1000))
    resize: tuple[int, int] | None = option(
        "first resize images to this width and height", "WxH", check=width_and_height
    )
    equalise: bool | None = option("equalise each sample's histogram (default: for images only)")


@dataclass(frozen=True, kw_only=True)
class FitOptions(_Trains):
    """The options that decide what model is learned. They are also the parameters of the class ``TBT``."""

    method: str = option(_METHOD_HELP, "NAME", DEFAULT_METHOD, check=_method)
    pca: int | None = option("principal components to keep (default: chosen)", "P", check=_dimension)
    dim: int | None = option("features in the output (default: chosen)", "L", check=_dimension)

    def without_effect(self) -> list[str]:
        """A warning for each option that the method does not use."""
        warnings = []
        if self.rounds != DEFAULT_ROUNDS and self.method != "tbt":
            warnings.append(f"--rounds has no effect on the method {self.method}: it is only for the method tbt.")
        if self.method == "eigenfaces" and self.dim is not None and self.pca not in (None, self.dim):
            warnings.append("--pca has no effect on the method eigenfaces, which keeps the first --dim components.")
        return warnings


@dataclass(frozen=True)
class TrainOptions(Writes, Reads, FitOptions):
    input: LabelledSource = an_input()
    out: PathLike = an_output("the store for the model", "MODEL")


@dataclass(frozen=True)
class ApplyOptions(Writes, Reads):
    model: PathLike = argument("a model from 'tbt train'", "MODEL")
    input: LabelledSource = an_input()
    store: PathLike = argument("the features store to write", "STORE")


@dataclass(frozen=True)
class EvaluateOptions(Writes, Reads, _Trains):
    input: LabelledSource = an_input()
    out: PathLike = an_output("the folder for the table and the pictures", "DIR")
    _: KW_ONLY
    train_per_subject: int = option("samples of each subject to train on; the others are probes", "N", MISSING)
    configurations: tuple[str, ...] = option(
        "PCA and final dimensions, such as P80L39 (default: the largest)", "PmLn,...", (), check=_configurations
    )
    methods: tuple[str, ...] = option("the methods to compare", "NAME,...", METHODS, check=_methods)
    splits: int = option("random splits into training samples and probes", "K", 10, check=whole(1, 1000))
    enrol: str = option("enrol one training sample, or their mean", "one|mean", "one", check=one_of("one", "mean"))
    hold_out_subjects: int = option("test on this many subjects, who are never trained on", "N", 0)

    @property
    def dimensions(self) -> list[tuple[int, int]]:
        """The PCA and the final dimension of each configuration."""
        numbers = (re.findall(r"\d+", text) for text in self.configurations)
        return [(int(pca), int(dim)) for pca, dim in numbers]

    def without_effect(self) -> list[str]:
        """A warning for each option that none of the methods uses."""
        warnings = []
        if self.rounds != DEFAULT_ROUNDS and "tbt" not in self.methods:
            warnings.append("--rounds has no effect: it is only for the method tbt, which is not among --methods.")
        if set(self.methods) == {"eigenfaces"} and any(pca != dim for pca, dim in self.dimensions):
            warnings.append(
                "The P of --configurations has no effect on eigenfaces, which keeps the first L components."
            )
        return warnings
