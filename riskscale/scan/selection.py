"""Find the attributes that the user names, and check the rules on which samples take part."""

import numpy as np

from riskscale.errors import InputError
from riskscale.inputs.joined import JoinedInput
from riskscale.inputs.labelling import Labelling
from riskscale.inputs.schema import Input, RowReader, by_rows
from riskscale.options.audit import Selection
from riskscale.storage.variables import VARIABLES, Variable

SIDES = ("probe", "gallery")


def attributes(data: Input, side: str) -> dict[str, Variable]:
    """The variables that describe the ``side`` "probe" or "gallery", other than the ids."""
    file = file_of(data, side)
    is_features = file.kind == "features"
    rows = file.sizes["sample" if is_features else side]
    return {
        name: variable
        for name, variable in file.variables.items()
        if name not in VARIABLES and variable.shape == (rows,)
        if is_features or _side_described(name, variable) == side
    }


def _side_described(name: str, variable: Variable) -> str:
    """In scores, where the length of a variable does not say, since the matrix may be square."""
    is_of_gallery = "gallery" in variable.dims or name.startswith("gallery_")
    return "gallery" if is_of_gallery else "probe"


def file_of(data: Input, side: str) -> Input:
    """The input that holds the probes, or the gallery without its distractors."""
    if not isinstance(data, JoinedInput):
        return data
    if side == "probe" and data.probes:
        return data.probes
    return data.gallery


def find_attribute(data: Input, asked: str, side: str) -> str | None:
    """The variable that holds an attribute of the ``side`` "probe" or "gallery". Letter case does not matter.

    In scores, the gallery's ``camera`` is the variable ``gallery_camera``. The probes' may have the prefix or not.
    """
    known = attributes(data, side)
    with_prefix = f"{side}_{asked.removeprefix('probe_')}"
    for spelling in (asked, with_prefix):
        if spelling in known:
            return spelling
    in_any_case = [name for name in known if name.lower() in (asked.lower(), with_prefix.lower())]
    return in_any_case[0] if len(in_any_case) == 1 else None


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
    known = ", ".join(attributes(data, side)) or "none"
    return f"{asked!r} is not an attribute of the {whose}. They have: {known}."


def stored_variables(data: Input, asked: str) -> list[Variable]:
    """An attribute as the probes and then the gallery hold it, for those sides that have it."""
    names = {side: find_attribute(data, asked, side) for side in SIDES}
    return [file_of(data, side).variables[name] for side, name in names.items() if name]


def attribute_values(data: Input, asked: str, side: str, flag: str) -> RowReader:
    """Joined files give labels, since each may have a type of its own."""
    name = attribute(data, asked, side, flag)
    if not isinstance(data, JoinedInput):
        return by_rows(data.variables[name])
    labelling = Labelling.of([variable.dtype for variable in stored_variables(data, asked)])
    name_in_each_file = [find_attribute(part, asked, side) for part in data.parts]
    return data.joined_labels(name_in_each_file, labelling)


def check_labels(data: Input, rules: Selection) -> None:
    labels = (*rules.leave_out, *rules.as_distractors)
    if labels:
        need_pairs(data, "--leave-out" if rules.leave_out else "--as-distractors")
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"The label {label!r} is in both --leave-out and --as-distractors. Choose one.")


def need_pairs(data: Input, flag: str) -> None:
    if data.kind not in ("features", "scores"):
        raise InputError(f"{flag} needs features, or a whole matrix of scores with the mates in it. Drop it.")


def count_equal(keys: list[np.ndarray], among: list[np.ndarray]) -> np.ndarray:
    """For each row of the columns ``keys``, how many rows of the columns ``among`` are equal to it."""
    # Put equal rows of both tables in one group, by splitting the groups on one column after another.
    group = np.zeros(len(keys[0]) + len(among[0]), np.int64)
    for key_column, among_column in zip(keys, among, strict=True):
        distinct, value_number = np.unique(np.concatenate([key_column, among_column]), return_inverse=True)
        _, group = np.unique(group * len(distinct) + value_number, return_inverse=True)
    key_groups, among_groups = np.split(group, [len(keys[0])])
    among_in_group = np.bincount(among_groups, minlength=len(group))
    return among_in_group[key_groups]
