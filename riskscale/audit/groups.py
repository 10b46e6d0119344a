"""Divide the probes, and the enrolled subjects, into groups by the attributes that ``--by`` names."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from riskscale.analysis.base import Grouping
from riskscale.data import ids
from riskscale.data.joined import as_text_or_numbers
from riskscale.data.schema import Input, by_rows, is_portable
from riskscale.errors import InputError
from riskscale.runtime.pieces import Piece, column, load, numbers
from riskscale.scan.gallery import Gallery, tester_starts
from riskscale.scan.index import Index
from riskscale.scan.selection import attribute

MAX_GROUPS = 200
_MISSING, _MIXED = "(missing)", "(mixed)"


def crossed_attributes(data: Input, asked: str) -> list[str]:
    """``sex+age`` makes a group of each pair of values, unless some attribute has that very name."""
    return [asked] if asked.lower() in map(str.lower, data.variables) else [part.strip() for part in asked.split("+")]


def _variables(data: Input, asked: str, side: str) -> dict[str, Any]:
    names = [attribute(data, part, side, "--by") for part in crossed_attributes(data, asked)]
    return {name: by_rows(data.variables[name]) for name in names}


def probe_grouping(data: Input, index: Index, asked: str) -> Grouping:
    return Grouping(*groups({name: v.read(index.probes.rows) for name, v in _variables(data, asked, "probe").items()}))


def with_gallery(grouping: Grouping, data: Input, gallery: Gallery, asked: str, listed: np.ndarray) -> Grouping:
    """Add each group's share of the enrolled subjects, and the groups of those whose ids are ``listed``."""
    try:
        variables, wanted = _variables(data, asked, "gallery"), gallery.shared(ids.as_text(listed, "tester"))
        found = gallery.each(_enrolled_groups, variables, wanted, here=not all(map(is_portable, variables.values())))
        examples, counts, of_subjects = zip(*found, strict=True)
        names = groups({name: np.concatenate([each[name] for each in examples]) for name in variables})[1]
    except InputError:  # The input does not give the enrolled subjects' groups, or gives too many.
        return grouping
    total: Counter[str] = sum(counts, Counter())
    group_of = {subject: name for own in of_subjects for subject, name in own.items()}
    return replace(
        grouping,
        gallery_shares={name: total[name] / len(gallery) for name in (*names, _MIXED) if total[name]},
        of_testers=lambda tester_ids: np.array([group_of[each] for each in tester_ids.tolist()], object),
    )


def _enrolled_groups(
    piece: Piece, variables: dict[str, Any], wanted: Piece
) -> tuple[dict[str, np.ndarray], Counter[str], dict[str, str]]:
    """The values of one template of each group, the testers in each group, and the group of each wanted subject."""
    table = load(piece)
    values = {name: variable.read(numbers(table, "row")) for name, variable in variables.items()}
    _, names, of_template = groups(values)
    starts = tester_starts(numbers(table, "tester"))[:-1]
    least, most = (each.reduceat(of_template, starts) for each in (np.minimum, np.maximum))
    labels = np.array([*names, _MIXED], object)[np.where(least == most, least, len(names))]
    subject, first = column(table, "subject").take(starts), np.unique(of_template, return_index=True)[1]
    chosen = np.asarray(pc.is_in(subject, column(load(wanted), "values")))
    of_subject = dict(zip(subject.filter(chosen).to_pylist(), labels[chosen], strict=True))
    return {name: own[first] for name, own in values.items()}, Counter(labels), of_subject


def groups(attributes: dict[str, np.ndarray]) -> tuple[str, list[str], np.ndarray]:
    """The name of the crossed attributes, the names of their groups, and the group of each value."""
    found, labels, numbers = [], [], []
    for name, values in attributes.items():
        distinct, number = np.unique(as_text_or_numbers(values, name), return_inverse=True)
        found.append(name)
        labels.append([str(x) if x == x and str(x) else _MISSING for x in distinct[: MAX_GROUPS + 1]])
        numbers.append(number)
    crossed, of_row = np.unique(
        np.ravel_multi_index(numbers, [each.max() + 1 for each in numbers]), return_inverse=True
    )
    if len(crossed) > MAX_GROUPS:
        raise InputError(
            f"'{'+'.join(found)}' has {len(crossed):,} values, and --by takes {MAX_GROUPS}. Put them into bands."
        )
    first = np.unique(of_row, return_index=True)[1]
    names = [" + ".join(own[number[row]] for own, number in zip(labels, numbers, strict=True)) for row in first]
    return "+".join(found), names, of_row
