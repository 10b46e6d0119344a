"""Divide the probes, and the enrolled subjects, into groups by the attributes that ``--by`` names."""

import numpy as np

from riskscale.analysis.base import Grouping
from riskscale.data import ids
from riskscale.data.joined import as_text_or_numbers
from riskscale.data.schema import Input
from riskscale.errors import InputError
from riskscale.scan.index import Index
from riskscale.scan.selection import attribute

MAX_GROUPS = 200
_MISSING, _MIXED = "(missing)", "(mixed)"


def crossed_attributes(data: Input, asked: str) -> list[str]:
    """``sex+age`` makes a group of each pair of values, unless some attribute has that very name."""
    return [asked] if asked.lower() in map(str.lower, data.variables) else [part.strip() for part in asked.split("+")]


def grouping(data: Input, index: Index, asked: str) -> Grouping:
    parts = crossed_attributes(data, asked)

    def of(side: str, rows: np.ndarray) -> tuple[str, list[str], np.ndarray]:
        names = [attribute(data, part, side, "--by") for part in parts]
        return groups({name: data.variables[name].whole()[rows] for name in names})

    name, names, of_probe = of("probe", index.probes.rows)
    try:
        _, enrolled, of_template = of("gallery", index.testers.rows)
    except InputError:  # The input does not give the enrolled subjects' groups, or gives too many.
        return Grouping(name, names, of_probe)
    least, most = (each.reduceat(of_template, index.testers.starts[:-1]) for each in (np.minimum, np.maximum))
    of_tester, labels = np.where(least == most, least, len(enrolled)), np.array([*enrolled, _MIXED], object)
    shares = {label: n / len(of_tester) for label, n in zip(labels, np.bincount(of_tester).tolist(), strict=False) if n}

    def of_testers(tester_ids: np.ndarray) -> np.ndarray:
        return labels[of_tester[ids.find(ids.as_text(tester_ids, "tester"), index.tester_id)]]

    return Grouping(name, names, of_probe, shares, of_testers)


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
