"""Divide the probes, and the enrolled subjects, into groups by the attributes that ``--by`` names."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from riskscale.analysis.base import Grouping
from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.inputs.joined import as_text_or_numbers
from riskscale.inputs.schema import Input, is_portable
from riskscale.runtime.pieces import Piece, column, load, numbers
from riskscale.scan.averaging.groups import LEFT_OUT, Averaging
from riskscale.scan.gallery import Gallery, tester_starts
from riskscale.scan.index import Index
from riskscale.scan.selection import attribute, attribute_values, file_of, find_attribute, lacking

MAX_GROUPS = 200
_MISSING = "(missing)"
_MIXED = "(mixed)"


class _TooManyGroupsError(InputError):
    """An attribute has more values than ``--by`` takes."""


def attributes_named(*asked: str | None) -> list[str]:
    """All the attributes that the values of some options may name."""
    return [part for name in asked if name for part in name.split("+")]


def crossed_attributes(data: Input, asked: str) -> list[str]:
    """``sex+age`` makes a group of each pair of values, unless some attribute has that very name."""
    names = file_of(data, "probe").variables
    return [asked] if asked.lower() in map(str.lower, names) else [part.strip() for part in asked.split("+")]


def _variables(data: Input, asked: str, side: str) -> dict[str, Any]:
    return {
        attribute(data, part, side, "--by"): attribute_values(data, part, side, "--by")
        for part in crossed_attributes(data, asked)
    }


def probe_grouping(data: Input, index: Index, asked: str) -> Grouping:
    return Grouping(*groups({name: v.read(index.probes.rows) for name, v in _variables(data, asked, "probe").items()}))


def of_averages(grouping: Grouping, averaging: Averaging) -> tuple[Grouping, list[Notice]]:
    """From the groups of the probes' samples, those of their averages. One whose samples disagree is mixed."""
    position = averaging.position_of_probes()
    is_kept = position != LEFT_OUT
    of_sample = grouping.of_probe[is_kept]
    least = np.full(len(averaging.index.probes), len(grouping.names))
    most = np.zeros_like(least)
    np.minimum.at(least, position[is_kept], of_sample)
    np.maximum.at(most, position[is_kept], of_sample)
    is_mixed = least != most

    names = list(dict.fromkeys([*grouping.names, _MIXED]))
    present, of_probe = np.unique(np.where(is_mixed, names.index(_MIXED), least), return_inverse=True)
    message = (
        f"The {grouping.attribute} varies within {is_mixed.sum():,} averaged probes, which --by puts in the group "
        f"{_MIXED}."
    )
    notices = [Notice("mixed-attribute", message)] if is_mixed.any() else []
    return Grouping(grouping.attribute, [names[number] for number in present], of_probe), notices


def with_gallery(
    grouping: Grouping, data: Input, gallery: Gallery, asked: str, listed: np.ndarray, shown_as: np.ndarray
) -> tuple[Grouping, list[Notice]]:
    """Add each group's share of the enrolled subjects, and the groups of those whose ids are ``listed``.

    ``shown_as`` has the names that those go by in the summary. If the input does not give the groups, or gives too
    many, a notice says so.
    """
    for part in crossed_attributes(data, asked):
        if find_attribute(data, part, "gallery") is None:
            return grouping, [_without_gallery(asked, lacking(data, part, "gallery"))]
    variables = _variables(data, asked, "gallery")
    wanted = gallery.shared(ids.as_text(listed, "tester"))
    try:
        found = gallery.each(_enrolled_groups, variables, wanted, here=not all(map(is_portable, variables.values())))
        examples = {name: np.concatenate([piece.examples[name] for piece in found]) for name in variables}
        _, names, of_example = groups(examples)
    except _TooManyGroupsError:
        return grouping, [_without_gallery(asked, f"the templates have over {MAX_GROUPS} values. Put them into bands.")]
    total: Counter[str] = Counter()
    group_of: dict[str, str] = {}
    by_piece = np.split(of_example, np.cumsum([len(piece.testers) - 1 for piece in found[:-1]], dtype=int))
    for piece, own_groups in zip(found, by_piece, strict=True):
        own_names = [*(names[number] for number in own_groups), _MIXED]
        for name, count in zip(own_names, piece.testers.tolist(), strict=True):
            total[name] += count
        group_of |= {subject: own_names[number] for subject, number in piece.of_subject.items()}

    def of_testers(shown: np.ndarray) -> np.ndarray:
        subjects = listed[ids.find(ids.as_text(shown, "tester"), among=ids.as_text(shown_as, "tester"))]
        return np.array([group_of[subject] for subject in subjects.tolist()], object)

    return replace(
        grouping,
        gallery_shares={name: total[name] / len(gallery) for name in (*names, _MIXED) if total[name]},
        of_testers=of_testers,
    ), []


def _without_gallery(asked: str, reason: str) -> Notice:
    return Notice("no-gallery-groups", f"--by {asked} gives no table of who is mistaken for whom, since {reason}")


class _PieceGroups(NamedTuple):
    """Groups go by number. Their names could differ, since integers are read as floats where one is missing."""

    examples: dict[str, np.ndarray]  # The values of one template of each group.
    testers: np.ndarray  # How many are in each group, and lastly how many are mixed.
    of_subject: dict[str, int]  # The group of each wanted subject.


def _enrolled_groups(piece: Piece, variables: dict[str, Any], wanted: Piece) -> _PieceGroups:
    table = load(piece)
    values = {name: variable.read(numbers(table, "row")) for name, variable in variables.items()}
    _, names, of_template = groups(values)
    starts = tester_starts(numbers(table, "tester"))[:-1]
    least = np.minimum.reduceat(of_template, starts)
    most = np.maximum.reduceat(of_template, starts)
    of_tester = np.where(least == most, least, len(names))
    subject = column(table, "subject").take(starts)
    chosen = np.asarray(pc.is_in(subject, column(load(wanted), "values")))
    first = np.unique(of_template, return_index=True)[1]
    return _PieceGroups(
        examples={name: own[first] for name, own in values.items()},
        testers=np.bincount(of_tester, minlength=len(names) + 1),
        of_subject=dict(zip(subject.filter(chosen).to_pylist(), of_tester[chosen].tolist(), strict=True)),
    )


def groups(attributes: dict[str, np.ndarray]) -> tuple[str, list[str], np.ndarray]:
    """The name of the crossed attributes, the names of their groups, and the group of each value."""
    attribute = "+".join(attributes)
    labels_by_attribute = []
    numbers_by_attribute = []
    for name, values in attributes.items():
        distinct, numbers = np.unique(as_text_or_numbers(values, name), return_inverse=True)
        labels_by_attribute.append([_label(value) for value in distinct[: MAX_GROUPS + 1]])
        numbers_by_attribute.append(numbers)
    counts = [numbers.max() + 1 for numbers in numbers_by_attribute]
    crossed = np.ravel_multi_index(numbers_by_attribute, counts)
    _, first_rows, group_of_row = np.unique(crossed, return_index=True, return_inverse=True)
    if len(first_rows) > MAX_GROUPS:
        raise _TooManyGroupsError(
            f"'{attribute}' has {len(first_rows):,} values, and --by takes {MAX_GROUPS}. Put them into bands."
        )
    sides = list(zip(labels_by_attribute, numbers_by_attribute, strict=True))
    names = [" + ".join(labels[numbers[row]] for labels, numbers in sides) for row in first_rows]
    return attribute, names, group_of_row


def _label(value: object) -> str:
    is_nan = value != value  # Of any type that has one, dates too.
    return _MISSING if is_nan or not str(value) else str(value)
