"""Find the attributes that the user names, and apply the rule on mates that a probe may not meet."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.data import ids
from riskscale.data.joined import as_labels
from riskscale.data.schema import VARIABLES, Input, Variable, by_rows
from riskscale.errors import InputError
from riskscale.options.audit import Selection
from riskscale.runtime.pieces import column, numbers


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
    rows = (data.sizes["sample" if data.kind == "features" else side],)
    return {
        name: variable
        for name, variable in data.variables.items()
        if name not in VARIABLES and variable.shape == rows
        if data.kind == "features" or ("gallery" in variable.dims or name.startswith("gallery_")) == (side == "gallery")
    }


def attribute(data: Input, asked: str, side: str, flag: str) -> str:
    """The variable that holds an attribute of the ``side`` "probe" or "gallery". Letter case does not matter.

    In scores, the gallery's ``camera`` is the variable ``gallery_camera``. The probes' may have the prefix or not.
    """
    known = attributes(data, side)
    spellings = asked, f"{side}_{asked.removeprefix('probe_')}"
    found = [name for name in spellings if name in known][:1]
    found = found or [name for name in known if name.lower() in map(str.lower, spellings)]
    if len(found) != 1:
        whose = "probes" if side == "probe" else f"templates (gallery_{asked})"
        raise InputError(
            f"{flag} {asked!r} is not an attribute of the {whose}. They have: {', '.join(known) or 'none'}."
        )
    return found[0]


def check_labels(data: Input, rules: Selection) -> None:
    if labels := (*rules.leave_out, *rules.as_distractors):
        _need_pairs(data, "--leave-out" if rules.leave_out else "--as-distractors")
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"The label {label!r} is in both --leave-out and --as-distractors. Choose one.")


def occasions(data: Input, probes: Samples, templates: Samples, asked: str) -> tuple[np.ndarray, np.ndarray]:
    """A number for each probe and each template, which is the same where the attribute is.

    For example, with ``camera`` each camera gets a number. A sample without a value gets one of its own.
    """
    _need_pairs(data, "--ignore-same")
    sides = {"probe": probes, "gallery": templates}
    values = [
        as_labels(by_rows(data.variables[attribute(data, asked, name, "--ignore-same")]).read(side.rows))
        for name, side in sides.items()
    ]
    text = np.concatenate(values)
    numbered = np.where(text == "", len(text) + np.arange(len(text)), ids.number(ids.as_text(text, asked))[0])
    of_probes, of_templates = np.split(numbered, [len(probes.rows)])
    if probes.id is not None and templates.id is not None:  # A sample that is on both sides still must not meet itself.
        itself = pc.index_in(templates.id, probes.id).fill_null(-1).to_numpy()
        of_templates = np.where(itself >= 0, of_probes[itself], of_templates)
    return of_probes, of_templates


def left_without_mate(
    probes: Samples, templates: Samples, of_probes: np.ndarray, of_templates: np.ndarray
) -> np.ndarray:
    """The probes whose subject is enrolled, but only on the probe's own occasion."""
    subject, distinct = ids.number(templates.subject)
    least, most = np.full(len(distinct) + 1, np.iinfo(np.int64).max), np.full(len(distinct) + 1, -1)
    np.minimum.at(least, subject, of_templates)
    np.maximum.at(most, subject, of_templates)
    mate = ids.find(probes.subject, distinct)
    return (least[mate] == of_probes) & (most[mate] == of_probes)


def _need_pairs(data: Input, flag: str) -> None:
    if data.kind not in ("features", "scores"):
        raise InputError(f"{flag} needs features, or a whole matrix of scores with the mates in it. Drop it.")
