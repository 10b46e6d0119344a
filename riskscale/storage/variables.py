"""The variables that a store of inputs may hold: each one's name, dimensions and type."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NoReturn, Protocol

import numpy as np

from riskscale.errors import InputError
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location

_NUMBERS = "numbers"
_IDS = "ids"
_FLAGS = "true or false"
DTYPE_KINDS = {_NUMBERS: "fiub", _IDS: "iufUSOT", _FLAGS: "biu"}

#: name: (dimensions, what it holds)
VARIABLES: dict[str, tuple[tuple[str, ...], str]] = {
    "scores": (("probe", "gallery"), _NUMBERS),
    "compared": (("probe", "gallery"), _FLAGS),
    "mated_scores": (("probe",), _NUMBERS),
    "candidate_score": (("probe", "candidate"), _NUMBERS),
    "candidate_subject": (("probe", "candidate"), _IDS),
    "probe_subject": (("probe",), _IDS),
    "probe_id": (("probe",), _IDS),
    "gallery_subject": (("gallery",), _IDS),
    "gallery_id": (("gallery",), _IDS),
    "features": (("sample", "feature"), _NUMBERS),
    "images": (("sample", "y", "x"), _NUMBERS),
    "subject": (("sample",), _IDS),
    "sample_id": (("sample",), _IDS),
    "enrolled": (("sample",), _FLAGS),
    "trained_on": (("sample",), _FLAGS),
    "higher_is_better": ((), _FLAGS),
}
MAIN = ("scores", "candidate_score", "features", "images")


class Variable(Protocol):
    """An array of an input, not yet read."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def dims(self) -> tuple[Hashable, ...]:
        """The names that the source gives its dimensions, if any."""

    def whole(self) -> np.ndarray: ...

    def planned(self, scratch: Location) -> StoredArray:
        """The array that ``share`` would return, without copying anything."""

    def share(self, scratch: Location) -> StoredArray:
        """The values in a Zarr array that workers can read. They are copied to ``scratch`` unless already in one."""


@dataclass(frozen=True)
class Undecodable:
    """A ``Variable`` that is not damaged, but whose values cannot be had. It stops only a job that reads it."""

    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    problem: str  # The cause and the remedy.
    dtype = np.dtype(object)

    def refuse(self, *_: object) -> NoReturn:
        raise InputError(self.problem)

    whole = planned = share = refuse


def axis_order(name: str, dims: tuple[Hashable, ...]) -> tuple[int, ...]:
    """The transposition that puts a variable's dimensions in the declared order.

    For ``scores`` stored as ``(gallery, probe)`` it is ``(1, 0)``. Dimensions with other names keep their order.
    """
    is_mask_of_codes = name == "mask" and set(dims) == set(VARIABLES["features"][0])
    name = "features" if is_mask_of_codes else name
    declared = VARIABLES[name][0] if name in VARIABLES else ()
    if len(declared) != len(dims):
        return tuple(range(len(dims)))
    others = iter(axis for axis, dim in enumerate(dims) if dim not in declared)
    named = [dim for dim in dims if dim in declared]
    if len(named) != len(set(named)):
        return tuple(range(len(dims)))
    return tuple(dims.index(dim) if dim in dims else next(others) for dim in declared)
