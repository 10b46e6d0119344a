"""How riskscale says that something is wrong."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Real
from typing import Self

_SWITCHES = {"overwrite", "allow_missing_chunks", "all_against_all", "symmetric", "unlabelled", "higher_is_better"}
# A word in capitals or in quotes after the flag stands for its value.
_FLAG = re.compile(r"(?<![^\s(])--(?P<negated>no-)?(?P<name>[a-z][a-z-]*)(?P<before_value> (?=[A-Z]{3}|WxH|'))?")


def in_python(message: str) -> str:
    """Name arguments in place of flags: ``--overwrite`` becomes ``overwrite=True``."""
    return _FLAG.sub(_as_argument, message)


def _as_argument(flag: re.Match[str]) -> str:
    name = flag["name"].replace("-", "_")
    if name == "lower_is_better":
        return "higher_is_better=False"
    if flag["negated"]:
        return f"{name}=False"
    if name in _SWITCHES:
        return f"{name}=True"
    return f"{name}=" if flag["before_value"] else name


class InputError(ValueError):
    """Bad input or usage, which a retry cannot cure. The message names the cause and the remedy."""

    @property
    def with_flags(self) -> str:
        """The message for the command line. ``str(error)`` names Python's arguments instead."""
        return super().__str__()

    def __str__(self) -> str:
        return in_python(self.with_flags)

    def adding(self, sentence: str) -> Self:
        """An error of the same kind, with one more sentence."""
        return type(self)(f"{self.with_flags} {sentence}")


# Each kind is a class that holds nothing but its message, so it keeps its kind when a worker sends it by pickle.
class NoSubjectsError(InputError):
    """The input does not say which subject each sample belongs to."""


class ImportOptionError(InputError):
    """The message names an option of ``riskscale import``, which a command that imports a file for itself may lack."""


class NoSubjectsInFileError(NoSubjectsError, ImportOptionError):
    """A file does not name its subjects, and an option of ``riskscale import`` could."""


class NothingToMeasureError(InputError):
    """The scan has shown that the input can give no result, so its checkpoint is of no use."""


class InputChangedError(OSError):
    """An input was rewritten while a job read it, so none of the work can be trusted."""


class CannotFitError(Exception):
    """The evidence does not support a model. The message says why."""


@dataclass(frozen=True)
class Notice:
    """A warning that travels with a result. Scripts may rely on ``code``; ``message`` is for people."""

    code: str
    message: str
    without_ids: str | None = None  # The message for a redacted page, if it names anyone.


def whole_number(value: object, what: str, least: int, most: int = 10**15) -> int:
    """Accept ``1e6`` as readily as ``1000000``, and refuse anything that is not a whole number in range."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most or value % 1:
        raise InputError(f"{what} must be a whole number from {least:,} to {most:,}, not {value!r}.")
    return int(float(value))


def known_key(key: str, valid: Collection[str], where: object) -> str:
    """The valid key that ``key`` stands for, whatever its case, hyphens and spaces. An unknown one raises."""
    name = str(key).strip().lower().replace("-", "_").replace(" ", "_")
    if name not in valid:
        [nearest] = get_close_matches(name, valid, 1, cutoff=0)
        raise InputError(f"The key {key!r} in {where} is unknown. Did you mean {nearest!r}?")
    return name


def check_format_version(found: object, newest: int, what: object) -> None:
    """Refuse stored data from a later release, whose meaning may have changed."""
    if not isinstance(found, int) or found > newest:
        raise InputError(
            f"{what} has format version {found!r}, and this riskscale reads up to {newest}. Upgrade riskscale."
        )
