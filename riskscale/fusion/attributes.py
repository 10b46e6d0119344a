"""Carry the inputs' attributes of the probes and the subjects into the fused store, and say what is lost."""

from collections.abc import Iterator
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
    is_mixed: bool = False


def carried(inputs: list[Input], indexes: list[Index], names: list[str]) -> tuple[list[Attribute], list[Notice]]:
    """Each attribute, from the first input that has it. The indexes must be lined up."""
    kept: dict[str, Attribute] = {}
    mixed: dict[str, None] = {}
    notices = []
    for data, index, origin in zip(inputs, indexes, names, strict=True):
        for name, variable in (attributes(data, "probe") | attributes(data, "gallery")).items():
            if isinstance(variable, Undecodable):
                notices.append(Notice("attribute-left-out", f"{name!r} of {origin} is left out. {variable.problem}"))
        for attribute in _attributes(data, index, origin):
            if attribute.name in VARIABLES:
                message = (
                    f"An attribute of {origin} is left out, since it would be named {attribute.name!r}. Rename it."
                )
                notices.append(Notice("attribute-left-out", message))
                continue
            notices += _conflict(kept.setdefault(attribute.name, attribute), attribute)
            if attribute.is_mixed:
                mixed[attribute.name.removeprefix("gallery_")] = None
    if mixed:
        message = (
            f"Some subjects' templates differ in {', '.join(mixed)}. Such a subject has one column, from the best of "
            f"all its templates, in the group {_MIXED}. So an audit's --ignore-same would not leave out the right "
            "templates: give those pairs the score NaN before fusing, or enrol one template for each subject."
        )
        notices.append(Notice("mixed-attribute", message))
    return list(kept.values()), notices


def _attributes(data: Input, index: Index, origin: str) -> Iterator[Attribute]:
    for name, variable in _readable(data, "probe").items():
        if not name.startswith("gallery_"):  # In features, such a variable is the gallery's alone.
            yield Attribute(name, "probe", _storable(variable.whole()[index.probes.rows], name), origin)
    known = _readable(data, "gallery")
    for name, variable in known.items():
        stored = "gallery_" + name.removeprefix("probe_").removeprefix("gallery_")
        if name.startswith("probe_") and stored in known:
            continue
        values, is_mixed = by_subject(_storable(variable.whole()[index.testers.rows], name), index.testers.starts)
        yield Attribute(stored, "gallery", values, origin, is_mixed)


def _readable(data: Input, side: str) -> dict[str, Variable]:
    known = attributes(data, side)
    return {name: variable for name, variable in known.items() if not isinstance(variable, Undecodable)}


def _storable(values: np.ndarray, name: str) -> np.ndarray:
    """Among objects, None would otherwise be stored as the text 'None'."""
    return as_text_or_numbers(values, name) if values.dtype.kind in "OS" else values


def by_subject(values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, bool]:
    """From each template's value, each subject's; and whether some subject's templates disagree."""
    labels = as_labels(values)
    firsts = starts[:-1]
    differs = labels != np.repeat(labels[firsts], np.diff(starts))
    if not differs.any():
        return values[firsts], False
    # An audit names each group as its value prints, so a float keeps its decimal point.
    text = as_text_or_numbers(values[firsts], "").astype(labels.dtype)
    text[labels[firsts] == ""] = ""
    text[np.logical_or.reduceat(differs, firsts)] = _MIXED
    return text, True


def _conflict(kept: Attribute, other: Attribute) -> Iterator[Notice]:
    if kept is other:
        return
    count = np.count_nonzero(as_labels(kept.values) != as_labels(other.values))
    if count:
        whom = "probes" if kept.side == "probe" else "subjects"
        yield Notice(
            "attribute-conflict",
            f"{kept.name!r} differs between {kept.origin} and {other.origin} for {count:,} {whom}. The fused store "
            "has the values of the first. To keep both, rename one.",
        )
