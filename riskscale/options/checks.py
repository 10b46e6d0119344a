"""The checks that several commands share.

A check takes an option's value and its flag. It returns the value in its tidy form, or raises ``InputError``.
"""

import os
from collections.abc import Callable, Iterable
from typing import TypeVar, cast, overload

from riskscale.errors import InputError, whole_number
from riskscale.options.accepted import Names

Item = TypeVar("Item")
_MAX_IMAGE_SIDE = 1024


@overload
def several(values: Names) -> tuple[str, ...]: ...
@overload
def several(values: object) -> tuple[object, ...]: ...
def several(values: object) -> tuple[object, ...]:
    """``1e6`` means the same as ``[1e6]``."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return (values,)
    return tuple(values)


def sources(given: Item | list[Item] | tuple[Item, ...], flag: str) -> list[Item]:
    """In Python, a tuple of features and their subjects is one source, and any other tuple or list is several."""
    if isinstance(given, list | tuple) and not _is_features_and_subjects(given):
        return list(given)
    return [cast(Item, given)]  # A tuple that reaches here is one source.


def _is_features_and_subjects(given: object) -> bool:
    if not isinstance(given, tuple) or len(given) != 2:
        return False
    features, subjects = given
    starts_with_array = hasattr(features, "ndim")
    ends_with_path = isinstance(subjects, str | os.PathLike)
    ends_with_vector = getattr(subjects, "ndim", 1) == 1  # A list has no ndim.
    return starts_with_array and ends_with_vector and not ends_with_path


def whole(least: int, most: int = 10**15) -> Callable[[object, str], int]:
    return lambda value, flag: whole_number(value, flag, least, most)


def one_of(*choices: str) -> Callable[[object, str], str]:
    def check(value: object, flag: str) -> str:
        choice = str(value).lower()
        if choice not in choices:
            raise InputError(f"{value!r} is unknown as {flag}. Choose one of: {', '.join(choices)}.")
        return choice

    return check


def width_and_height(value: object, flag: str) -> tuple[int, int]:
    sides = several(value)
    if len(sides) != 2:
        raise InputError(f"{flag} takes a width and a height, not {value!r}.")
    width, height = (whole_number(side, f"Each side of {flag}", 1, _MAX_IMAGE_SIDE) for side in sides)
    return width, height
