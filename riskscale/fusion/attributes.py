"""Carry the inputs' attributes of the probes and the subjects into the fused store, and say what is lost."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from riskscale.errors import Notice
from riskscale.inputs.joined import as_labels, as_text_or_numbers
from riskscale.inputs.schema import Input
from riskscale.scan.index import Index
from riskscale.scan.selection import attributes
from riskscale.storage.variables import VARIABLES, Undecodable, Variable

_MIXED = "(mixed)"  # An audit's name for the group of a subject whose templates disagree.


class Attribute(NamedTuple):
    name: str  # In the fused store.
    side: str  # "probe" or "gallery".
    values: np.ndarray
    origin: str  # The name of its input.
    is_mixed: bool = False  # Whether some subject's templates disagree.


def carried(inputs: list[Input], indexes: list[Index], names: list[str]) -> tuple[list[Attribute], list[Notice]]:
    """Each attribute, from the first input that has it. The indexes must be lined up."""
    kept: dict[str, Attribute] = {}
    mixed_names = []
    notices: list[Notice] = []
    for data, index, origin in zip(inputs, indexes, names, strict=True):
        notices += _undecodable_notices(data, origin)
        for attribute in chain(_probe_attributes(data, index, origin), _gallery_attributes(data, index, origin)):
            if attribute.name in VARIABLES:
                notices.append(_reserved_name_notice(attribute))
                continue
            if attribute.name in kept:
                notices += _conflict_notices(kept[attribute.name], attribute)
            else:
                kept[attribute.name] = attribute
            if attribute.is_mixed:
                mixed_names.append(attribute.name.removeprefix("gallery_"))
    if mixed_names:
        notices.append(_mixed_notice(mixed_names))
    return list(kept.values()), notices


def _probe_attributes(data: Input, index: Index, origin: str) -> Iterator[Attribute]:
    for name, variable in _readable(data, "probe").items():
        if name.startswith("gallery_"):  # In features, such a variable is the gallery's alone.
            continue
        value_of_probe = _storable(variable.whole()[index.probes.rows], name)
        yield Attribute(name=name, side="probe", values=value_of_probe, origin=origin)


def _gallery_attributes(data: Input, index: Index, origin: str) -> Iterator[Attribute]:
    variables = _readable(data, "gallery")
    for name, variable in variables.items():
        stored_name = "gallery_" + name.removeprefix("probe_").removeprefix("gallery_")
        if name.startswith("probe_") and stored_name in variables:  # The gallery has one of its own.
            continue
        value_of_template = _storable(variable.whole()[index.testers.rows], name)
        value_of_subject, is_mixed = by_subject(value_of_template, index.testers.starts)
        yield Attribute(name=stored_name, side="gallery", values=value_of_subject, origin=origin, is_mixed=is_mixed)


def _readable(data: Input, side: str) -> dict[str, Variable]:
    variables = attributes(data, side)
    return {name: variable for name, variable in variables.items() if not isinstance(variable, Undecodable)}


def _storable(values: np.ndarray, name: str) -> np.ndarray:
    """Among objects, None would otherwise be stored as the text 'None'."""
    holds_objects_or_bytes = values.dtype.kind in "OS"
    return as_text_or_numbers(values, name) if holds_objects_or_bytes else values


def by_subject(values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, bool]:
    """From each template's value, each subject's; and whether some subject's templates disagree."""
    labels = as_labels(values)
    first_templates = starts[:-1]
    differs_from_first = labels != np.repeat(labels[first_templates], np.diff(starts))
    if not differs_from_first.any():
        return values[first_templates], False

    # An audit names each group as its value prints, so a float keeps its decimal point.
    text_of_subject = as_text_or_numbers(values[first_templates], "").astype(labels.dtype)
    has_no_value = labels[first_templates] == ""
    text_of_subject[has_no_value] = ""
    templates_disagree = np.logical_or.reduceat(differs_from_first, first_templates)
    text_of_subject[templates_disagree] = _MIXED
    return text_of_subject, True


def _undecodable_notices(data: Input, origin: str) -> Iterator[Notice]:
    variables = attributes(data, "probe") | attributes(data, "gallery")
    for name, variable in variables.items():
        if isinstance(variable, Undecodable):
            yield Notice("attribute-left-out", f"{name!r} of {origin} is left out. {variable.problem}")


def _reserved_name_notice(attribute: Attribute) -> Notice:
    return Notice(
        "attribute-left-out",
        f"An attribute of {attribute.origin} is left out, since it would be named {attribute.name!r}. Rename it.",
    )


def _conflict_notices(kept: Attribute, other: Attribute) -> Iterator[Notice]:
    differing = np.count_nonzero(as_labels(kept.values) != as_labels(other.values))
    if differing:
        whom = "probes" if kept.side == "probe" else "subjects"
        yield Notice(
            "attribute-conflict",
            f"{kept.name!r} differs between {kept.origin} and {other.origin} for {differing:,} {whom}. The fused "
            "store has the values of the first. To keep both, rename one.",
        )


def _mixed_notice(names: list[str]) -> Notice:
    distinct_names = ", ".join(dict.fromkeys(names))
    return Notice(
        "mixed-attribute",
        f"Some subjects' templates differ in {distinct_names}. Such a subject has one column, from the best of "
        f"all its templates, in the group {_MIXED}. So an audit's --ignore-same would not leave out the right "
        "templates: give those pairs the score NaN before fusing, or enrol one template for each subject.",
    )
