"""Find the attributes that the user names, and check the rules on which samples take part."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from riskscale.errors import InputError
from riskscale.inputs.joined import JoinedInput
from riskscale.inputs.labelling import Labelling
from riskscale.inputs.schema import Input, by_rows
from riskscale.options.audit import Selection
from riskscale.runtime.pieces import column, numbers
from riskscale.storage.variables import VARIABLES, Variable

SIDES = ("probe", "gallery")


@dataclass(frozen=True)
class Samples:
    """The probes, or the templates, by their rows in the input."""

    rows: np.ndarray
    subject: pa.Array
    id: pa.Array | None

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        own = column(table, "id") if "id" in table.column_names else None
        return cls(numbers(table, "row"), column(table, "subject"), own)


def attributes(data: Input, side: str) -> dict[str, Variable]:
    """The variables that describe the ``side`` "probe" or "gallery", other than the ids."""
    data = file_of(data, side)
    rows = (data.sizes["sample" if data.kind == "features" else side],)
    return {
        name: variable
        for name, variable in data.variables.items()
        if name not in VARIABLES and variable.shape == rows
        if data.kind == "features" or ("gallery" in variable.dims or name.startswith("gallery_")) == (side == "gallery")
    }


def file_of(data: Input, side: str) -> Input:
    """The input that holds the probes, or the gallery without its distractors."""
    if not isinstance(data, JoinedInput):
        return data
    return data.probes if data.probes and side == "probe" else data.gallery


def find_attribute(data: Input, asked: str, side: str) -> str | None:
    """The variable that holds an attribute of the ``side`` "probe" or "gallery". Letter case does not matter.

    In scores, the gallery's ``camera`` is the variable ``gallery_camera``. The probes' may have the prefix or not.
    """
    known = attributes(data, side)
    bare = asked.removeprefix("probe_")
    spellings = asked, f"{side}_{bare}"
    found = [name for name in spellings if name in known][:1]
    found = found or [name for name in known if name.lower() in map(str.lower, spellings)]
    return found[0] if len(found) == 1 else None


def attribute(data: Input, asked: str, side: str, flag: str) -> str:
    """As ``find_attribute``, for an attribute that must be there."""
    name = find_attribute(data, asked, side)
    if name is None:
        raise InputError(f"{flag} {lacking(data, asked, side)}")
    return name


def lacking(data: Input, asked: str, side: str) -> str:
    """Say which file lacks an attribute, and what it has."""
    whose = "probes" if side == "probe" else "templates"
    if side == "gallery" and data.kind != "features":
        whose += f" (gallery_{asked.removeprefix('probe_')})"
    if isinstance(data, JoinedInput) and data.probes:
        whose += f" in {file_of(data, side).name}"
    return f"{asked!r} is not an attribute of the {whose}. They have: {', '.join(attributes(data, side)) or 'none'}."


def stored_variables(data: Input, asked: str) -> list[Variable]:
    """An attribute as the probes and then the gallery hold it, for those sides that have it."""
    names = {side: find_attribute(data, asked, side) for side in SIDES}
    return [file_of(data, side).variables[name] for side, name in names.items() if name]


def attribute_values(data: Input, asked: str, side: str, flag: str) -> Any:
    """Something with ``read(rows)``. Joined files give labels, since each may have a type of its own."""
    name = attribute(data, asked, side, flag)
    if not isinstance(data, JoinedInput):
        return by_rows(data.variables[name])
    labelling = Labelling.of([variable.dtype for variable in stored_variables(data, asked)])
    return data.joined_labels([find_attribute(part, asked, side) for part in data.parts], labelling)


def check_labels(data: Input, rules: Selection) -> None:
    if labels := (*rules.leave_out, *rules.as_distractors):
        need_pairs(data, "--leave-out" if rules.leave_out else "--as-distractors")
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"The label {label!r} is in both --leave-out and --as-distractors. Choose one.")


def need_pairs(data: Input, flag: str) -> None:
    if data.kind not in ("features", "scores"):
        raise InputError(f"{flag} needs features, or a whole matrix of scores with the mates in it. Drop it.")


def count_equal(keys: list[np.ndarray], among: list[np.ndarray]) -> np.ndarray:
    """For each row of the columns ``keys``, how many rows of the columns ``among`` are equal to it."""
    group = np.zeros(len(keys[0]) + len(among[0]), np.int64)
    for own, others in zip(keys, among, strict=True):
        distinct, number = np.unique(np.concatenate([own, others]), return_inverse=True)
        group = np.unique(group * len(distinct) + number, return_inverse=True)[1]
    of_keys, of_among = np.split(group, [len(keys[0])])
    return np.bincount(of_among, minlength=len(group))[of_keys]
