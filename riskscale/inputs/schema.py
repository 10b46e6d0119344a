"""An input: the variables that it must hold, and the checks that they fit together.

An input has exactly one main variable, which decides what else it needs. For example, ``features(sample, feature)``
needs ``subject(sample)``, and ``scores(probe, gallery)`` needs the subjects of both sides.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from riskscale.errors import InputError, NoSubjectsError
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location
from riskscale.storage.variables import DTYPE_KINDS, MAIN, VARIABLES, Undecodable, Variable

Kind = Literal["scores", "owner-tester", "candidates", "features"]
MAX_FEATURES = 1 << 20  # In one sample.
MAX_CANDIDATES = 1 << 26  # In all the lists together, which are held in memory.

_NEEDS: dict[Kind, tuple[str, ...]] = {
    "scores": ("probe_subject", "gallery_subject"),
    "owner-tester": (),
    "candidates": ("candidate_subject", "probe_subject", "gallery_subject"),
    "features": ("subject",),
}


class RowReader(Protocol):
    """Values of which any rows can be asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def read(self, rows: np.ndarray, /) -> np.ndarray: ...


@runtime_checkable
class _ReadsInPart(RowReader, Protocol):
    """A variable of a store or of joined inputs, which need not load the rows that were not asked for."""

    @property
    def portable(self) -> bool: ...


@dataclass(frozen=True)
class InMemory:
    """Values that are read by rows, as a stored array's are. ``whole`` is called once, when they are first needed."""

    shape: tuple[int, ...]
    dtype: np.dtype
    whole: Callable[[], np.ndarray]

    @cached_property
    def _values(self) -> np.ndarray:
        return self.whole()

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self._values[rows]


def by_rows(variable: Variable) -> RowReader:
    """The variable as something that has ``read(rows)``. Only stores and joined inputs can be read in part."""
    if isinstance(variable, _ReadsInPart):
        return variable
    return InMemory(variable.shape, variable.dtype, variable.whole)


def is_portable(variable: object) -> bool:
    """Whether a task can be given the variable, and read it for itself."""
    return getattr(variable, "portable", False)


@dataclass(frozen=True)
class Input:
    """An input whose variables fit together. ``fingerprint`` changes whenever its content does."""

    name: str
    variables: Mapping[str, Variable]
    attributes: Mapping[str, object]
    fingerprint: str
    refingerprint: Callable[[], str] | None = None  # Takes the fingerprint again, to notice a change mid-audit.
    unlabelled: bool = False  # Whether features may come without ``subject``.
    notes: tuple[str, ...] = ()  # How a file was understood as it was opened, and what was left out of it.
    sizes: dict[str, int] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._check_nothing_is_lacking()
        for name in VARIABLES:
            if name in self.variables:
                self._check_type(name)
                self._record_sizes(name)
        if self.kind == "features":
            check_feature_count(self.width)
        if self.kind == "candidates" and self.width * self.sizes["probe"] > MAX_CANDIDATES:
            raise InputError(
                f"The lists hold over {MAX_CANDIDATES:,} candidates. Keep fewer searches, or shorter lists."
            )

    @property
    def main(self) -> str:
        """The name of the large variable."""
        return next(name for name in MAIN if name in self.variables)

    @property
    def kind(self) -> Kind:
        if self.main != "scores":
            return "candidates" if self.main == "candidate_score" else "features"
        return "owner-tester" if "mated_scores" in self.variables else "scores"

    @property
    def shared_files(self) -> list[Location]:
        """Files that every worker must be able to see."""
        main = self.variables[self.main]
        return [main.metadata_file] if isinstance(main, StoredArray) else []

    @property
    def width(self) -> int:
        """Features in a sample."""
        return int(np.prod(self.variables[self.main].shape[1:]))

    @property
    def mask(self) -> Variable | None:
        """Which bits of binary codes are valid. A variable of that name with one value a sample is an attribute."""
        mask = self.variables.get("mask")
        has_shape_of_features = mask is not None and mask.shape == self.variables[self.main].shape
        return mask if self.kind == "features" and has_shape_of_features else None

    def flags(self, name: str) -> np.ndarray:
        return as_flags(self.variables[name].whole(), name)

    def stated_direction(self) -> bool | None:
        """Whether the input itself says that higher scores are better."""
        if "higher_is_better" in self.variables:
            return bool(self.flags("higher_is_better"))
        stated = self.attributes.get("higher_is_better")
        if stated is None:
            return None
        meaning = {"true": True, "1": True, "false": False, "0": False}.get(str(stated).lower())
        if meaning is None:
            raise InputError(f"The attribute higher_is_better of {self.name} is {stated!r}. Make it true or false.")
        return meaning

    def _holds(self) -> str:
        return f"It holds: {', '.join(sorted(self.variables)) or 'nothing'}."

    def _check_nothing_is_lacking(self) -> None:
        main = [name for name in MAIN if name in self.variables]
        if len(main) != 1:
            raise InputError(f"{self.name} must hold exactly one of the variables {', '.join(MAIN)}. {self._holds()}")
        if self.unlabelled and self.kind == "features":
            return
        for name in _NEEDS[self.kind]:
            if name not in self.variables:
                alternative = " (or 'mated_scores', if every column is a tester)" if self.kind == "scores" else ""
                error = NoSubjectsError if name == "subject" else InputError
                raise error(f"{self.name} lacks the variable '{name}'{alternative}. {self._holds()}")

    def _check_type(self, name: str) -> None:
        """Check the number of a variable's dimensions, and the type of its values."""
        dims, content = VARIABLES[name]
        variable = self.variables[name]
        if isinstance(variable, Undecodable):
            variable.refuse()
        if len(variable.shape) != len(dims):
            raise InputError(f"'{name}' has shape {variable.shape}, but must have dimensions ({', '.join(dims)}).")
        too_wide = variable.dtype.kind == "f" and variable.dtype.itemsize > 8
        if variable.dtype.kind not in DTYPE_KINDS[content] or too_wide:
            raise InputError(f"'{name}' has type {variable.dtype}, but must hold {content}. Convert it.")

    def _record_sizes(self, name: str) -> None:
        """Add the lengths of a variable's dimensions to ``sizes``. They must agree with those already there."""
        dims, _ = VARIABLES[name]
        for dim, length in zip(dims, self.variables[name].shape, strict=True):
            if not length:
                raise InputError(f"'{name}' is empty along '{dim}'. There is nothing to work on.")
            expected = self.sizes.setdefault(dim, length)
            if length != expected:
                first = next(other for other in VARIABLES if other in self.variables and dim in VARIABLES[other][0])
                raise InputError(
                    f"'{name}' has length {length:,} along '{dim}', but '{first}' has {expected:,}. They must match."
                )


def check_feature_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(f"A sample has {count:,} features, and the limit is {MAX_FEATURES:,}. Reduce them.")


def as_flags(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype != bool and ((values != 0) & (values != 1)).any():
        raise InputError(f"'{name}' holds values other than 0 and 1. Make it true or false.")
    return values.astype(bool, copy=False)
