"""The types that a Python caller may give for an option, before a check tidies the value.

The types of NumPy, pandas and xarray are in quotes, so that ``--help`` need not import them.
"""

import os
from collections.abc import Iterable, Sequence
from enum import Enum
from numbers import Real
from types import NoneType, UnionType
from typing import TYPE_CHECKING, TypeAlias, Union, get_args, get_origin

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt
    import pandas as pd
    import xarray as xr

# A path or a URL.
PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]

# Where a whole number is wanted, 1e6 is as good as 1000000.
Number: TypeAlias = Union[float, Real, "np.integer", "np.floating"]
Numbers: TypeAlias = Number | Iterable[Number]
Names: TypeAlias = str | Iterable[str]
Label: TypeAlias = Union[str, int, "np.integer"]
Labels: TypeAlias = Label | Iterable[Label]
# A width and a height.
ImageSize: TypeAlias = Iterable[Number]

# An input that says who is who. The tuple is of features and their subjects.
LabelledSource: TypeAlias = Union[PathLike, "xr.Dataset", "tuple[np.ndarray, npt.ArrayLike]"]
# An input that need not, and so may be a bare array of features.
Source: TypeAlias = Union[LabelledSource, "np.ndarray"]
Sources: TypeAlias = Source | Sequence[Source]
# What a search returned for each probe.
Lists: TypeAlias = Union[PathLike, "np.ndarray", "pd.DataFrame"]


class OptionKind(Enum):
    """What an option takes. The value is its type in a public signature, and the command line reads a flag by it."""

    SWITCH = "bool"
    TEXT = "str"
    PATH = "PathLike"
    PATHS = "Paths"
    NUMBER = "Number"
    NUMBERS = "Numbers"
    NAMES = "Names"
    LABELS = "Labels"
    IMAGE_SIZE = "ImageSize"
    LABELLED_SOURCE = "LabelledSource"
    LABELLED_SOURCES = "Sequence[LabelledSource]"
    SOURCE = "Source"
    SOURCES = "Sources"
    LISTS = "Lists"
    ROLES = "Mapping[str, str]"
    GATES = "Mapping[str, object]"


# The kind that goes with each tidy type of field, unless the option names another.
_USUAL_KINDS = {
    bool: OptionKind.SWITCH,
    str: OptionKind.TEXT,
    PathLike: OptionKind.PATH,
    list[PathLike]: OptionKind.PATHS,
    int: OptionKind.NUMBER,
    float: OptionKind.NUMBER,
    tuple[int, ...]: OptionKind.NUMBERS,
    tuple[float, ...]: OptionKind.NUMBERS,
    tuple[str, ...]: OptionKind.NAMES,
    tuple[int, int]: OptionKind.IMAGE_SIZE,
    LabelledSource: OptionKind.LABELLED_SOURCE,
    list[LabelledSource]: OptionKind.LABELLED_SOURCES,
    Source: OptionKind.SOURCE,
    list[Source]: OptionKind.SOURCES,
}


def usual_kind(field_type: object) -> OptionKind:
    members = _members_of(field_type) - {NoneType}
    for tidy_type, kind in _USUAL_KINDS.items():
        if members == _members_of(tidy_type):
            return kind
    raise TypeError(f"An option of the type {field_type} must name its kind.")


def _members_of(hint: object) -> set[object]:
    is_union = get_origin(hint) in (Union, UnionType)
    return set(get_args(hint)) if is_union else {hint}
