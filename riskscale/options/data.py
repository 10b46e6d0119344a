"""The options of ``import``, ``simulate`` and ``verify``."""

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, MISSING, dataclass
from numbers import Real

from riskscale.errors import ImportOptionError, InputError
from riskscale.options import OnCluster, Options, Reads, Seeded, Writes, argument, flag_of, option
from riskscale.options.accepted import OptionKind, PathLike
from riskscale.options.checks import one_of, whole, width_and_height

log = logging.getLogger("riskscale")
LIST_ROLES = ("probe", "gallery", "score", "probe_subject", "gallery_subject", "mated")
SAMPLE_ROLES = ("subject", "sample_id", "enrolled")
SIDE_FILES = ("labels", "probe_labels", "gallery_labels", "subjects", "mates", "mask", "attributes")
FORMATS = ("list", "candidates", "bob", "pyeer", "kaldi", "csu", "frte", "matrix", "embeddings", "openbr", "images")
_ROLES = (*LIST_ROLES, *SAMPLE_ROLES, "features")
_MAX_INT32 = 2**31 - 1
_MAX_FEATURES = 16384


def _roles(columns: Mapping[str, str], flag: str) -> dict[str, str]:
    if unknown := set(columns) - set(_ROLES):
        raise InputError(f"{flag} has no role {min(unknown)!r}. The roles are: {', '.join(_ROLES)}.")
    return dict(columns)


def _share(value: object, flag: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{flag} takes a share from 0 to 1, such as 0.1 for 10%.")
    return float(value)


def _noise(value: float, flag: str) -> float:
    if not 0 <= value < math.inf:
        raise InputError(f"{flag} must be a number of at least 0, not {value!r}.")
    return float(value)


def _side_file(help: str) -> str | None:
    return option(help, "FILE", check=lambda path, flag: os.fspath(path), kind=OptionKind.PATH)


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """What the user can say about a file. In a file of arrays, labels and masks may name an array of that file."""

    higher_is_better: bool | None = option("whether the scores are similarities, and not distances")
    columns: dict[str, str] = option(
        f"the column for each role: {', '.join(_ROLES)}", "ROLE=NAME,...", check=_roles, kind=OptionKind.ROLES
    )
    key: str | None = option("the matrix, in a file of several arrays", "NAME")
    labels: str | None = _side_file("each row's subject, one per line; or the name of an array")
    probe_labels: str | None = _side_file("the subject of each row of a matrix, one per line")
    gallery_labels: str | None = _side_file(
        "the subject of each column of a matrix; or every enrolled id, for candidate lists"
    )
    subjects: str | None = _side_file("a table of ids and their subjects, or an .srt")
    mates: str | None = _side_file("lines of a probe and its mate, or Kaldi's trials")
    mask: str | None = _side_file("the pairs of a matrix that count, or the valid bits of binary codes")
    attributes: str | None = _side_file("a table of attributes, by subject or by sample id")
    all_against_all: bool | None = option("whether a probe and a template with the same id are the same sample")
    symmetric: bool = option("each row of a list also gives the reverse pair", default=False)
    unlabelled: bool = option("accept embeddings that have no subject ids, such as distractors", default=False)
    resize: tuple[int, int] | None = option("resize images to this width and height", "WxH", check=width_and_height)
    delimiter: str | None = option("the separator in text: a character, 'tab' or 'space' (default: recognised)", "CHAR")
    decimal: str | None = option("the decimal mark in text (default: recognised)", ".|,")
    encoding: str = option("the encoding of text files", "NAME", "utf-8")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "columns", self.columns or {})

    def given(self) -> dict[str, str]:
        """The flag of each option that is not at its default, and of each role in ``columns``."""
        defaults = vars(FileOptions())
        flags = {name: flag_of(name) for name, default in defaults.items() if getattr(self, name) != default}
        if self.higher_is_better is False:
            flags["higher_is_better"] = "--lower-is-better"
        if self.all_against_all is False:
            flags["all_against_all"] = "--no-all-against-all"
        flags.pop("columns", None)
        return flags | {role: f"--columns {role}" for role in self.columns}

    def refuse(self, *names: str, because: str) -> None:
        """Raise if any of these options was given.

        An option that would have no effect is a sign that the file is not being read as the user expects.
        """
        for name, flag in self.given().items():
            if name in names:
                raise ImportOptionError(f"{flag} would have no effect: {because}. Remove it, or see --format.")

    def warn(self, *names: str, because: str) -> None:
        """Warn of each of these options that was given, where the import is sound without it."""
        for name, flag in self.given().items():
            if name in names:
                log.warning("%s has no effect: %s.", flag, because)


@dataclass(frozen=True)
class ImportOptions(Writes, FileOptions):
    source: PathLike = argument("a file, a folder, or a quoted pattern with *", "SOURCE")
    store: PathLike = argument("the Zarr store to write", "STORE")
    _: KW_ONLY
    format: str | None = option(f"one of {', '.join(FORMATS)} (default: recognised)", "NAME", check=one_of(*FORMATS))


@dataclass(frozen=True)
class SimulateOptions(Writes, Seeded):
    store: PathLike = argument("the Zarr store to write", "STORE")
    _: KW_ONLY
    subjects: int = option("enrolled subjects, each with one template", "N", MISSING, check=whole(2, _MAX_INT32))
    probes: int = option("probes in all, dealt to the subjects in turn", "P", MISSING, check=whole(1, _MAX_INT32))
    dim: int = option("features in a sample", "D", MISSING, check=whole(2, _MAX_FEATURES))
    scores: bool = option("write cosine scores in place of features", default=False)
    noise: float = option("multiplies the scatter of samples: below 1, the matcher is stronger", "X", 1.0, check=_noise)
    chunk_rows: int | None = option("rows in a chunk (default: about 4 MiB)", "R", check=whole(1))
    families: float = option("the share of subjects who have three relatives in the gallery", "X", 0.0, check=_share)
    near_copies: float = option("the share of subjects who have a near copy, such as a twin", "X", 0.0, check=_share)


@dataclass(frozen=True)
class VerifyOptions(OnCluster, Reads):
    store: PathLike = argument("an input, a model or an audit's scan.zarr", "STORE")
