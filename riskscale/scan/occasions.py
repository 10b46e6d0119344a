"""``--ignore-same``: a probe does not meet its own subject's templates from the same *occasion*, such as one day."""

from dataclasses import dataclass

import numpy as np

from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.inputs.labelling import Labelling
from riskscale.inputs.schema import Input
from riskscale.scan.selection import (
    SIDES,
    attribute_values,
    count_equal,
    file_of,
    need_pairs,
    stored_variables,
)

_FLAG = "--ignore-same"
_TEXT_MAY_HOLD = (Labelling(np.dtype(np.int64)), Labelling(np.dtype("M8[us]")))


@dataclass(frozen=True)
class Side:
    """The probes or the templates. Equal numbers on the two sides mean one subject, or one sample."""

    rows: np.ndarray
    subject: np.ndarray
    sample: np.ndarray


@dataclass(frozen=True)
class Occasions:
    """A number for each probe and each template, which is the same where the attribute is."""

    of_probes: np.ndarray
    of_templates: np.ndarray
    left_without_mate: np.ndarray  # The probes whose subject is enrolled, but only by templates that they may not meet.
    notices: tuple[Notice, ...]


def find_occasions(data: Input, probes: Side, templates: Side, asked: str) -> Occasions:
    """A sample without a value gets a number of its own."""
    need_pairs(data, _FLAG)
    is_mated = np.isin(probes.subject, templates.subject)
    is_mate = np.isin(templates.subject, probes.subject)
    probe_labels, template_labels = _labels(data, probes.rows, templates.rows[is_mate], asked)

    labels = np.full(len(probes.rows) + len(templates.rows), "", np.dtypes.StringDType())
    labels[np.append(np.ones(len(probes.rows), bool), is_mate)] = np.concatenate([probe_labels, template_labels])
    numbers = np.where(labels == "", len(labels) + np.arange(len(labels)), ids.number(ids.as_text(labels, asked))[0])
    of_probes, of_templates = np.split(numbers, [len(probes.rows)])

    mates = count_equal([probes.subject], [templates.subject])
    itself = count_equal([probes.subject, probes.sample], [templates.subject, templates.sample])
    same_occasion = count_equal([probes.subject, of_probes], [templates.subject, of_templates])
    both = count_equal([probes.subject, probes.sample, of_probes], [templates.subject, templates.sample, of_templates])
    ruled_out = same_occasion - both

    notices = _about_missing(probe_labels[is_mated], template_labels, asked)
    if not ruled_out.any():
        message = (
            f"{_FLAG} rules out no pair: no probe has the same {asked} as a template of its subject. The probes "
            f"have {_example(probe_labels)}, and the templates {_example(template_labels)}. If some are the same, "
            "write them in the same way."
        )
        notices.append(Notice("nothing-ignored", message))
    return Occasions(of_probes, of_templates, is_mated & (itself + ruled_out == mates), tuple(notices))


def _labels(data: Input, probe_rows: np.ndarray, template_rows: np.ndarray, asked: str) -> list[np.ndarray]:
    """The labels of the probes, and those of the templates."""
    of_probes, of_templates = (attribute_values(data, asked, side, _FLAG) for side in SIDES)
    stored = stored_variables(data, asked)
    labelling = Labelling.of([variable.dtype for variable in stored])
    labels = [labelling(of_probes.read(probe_rows)), labelling(of_templates.read(template_rows))]
    if stored[0] is stored[1]:
        return labels

    distinct = [set(side.tolist()) - {""} for side in labels]
    if stored[0].dtype != stored[1].dtype and not _can_be_compared(labelling, distinct):
        raise InputError(
            f"{_FLAG} cannot compare the probes' {asked} in {file_of(data, 'probe').name} ({stored[0].dtype}, "
            f"{_example(labels[0])}) with the templates' in {file_of(data, 'gallery').name} ({stored[1].dtype}, "
            f"{_example(labels[1])}). Save both in one type that holds them exactly."
        )
    if labelling.common.kind == "T" and not distinct[0] & distinct[1]:  # One table may write "1.0", and another "1".
        for other in _TEXT_MAY_HOLD:
            if all(other.read(label) is not None for side in distinct for label in side):
                return [other(side) for side in labels]
    return labels


def _can_be_compared(labelling: Labelling, distinct: list[set[str]]) -> bool:
    """Not if one side has no value that fits the other's type, or if a narrow float runs whole numbers together."""
    fitting = [[label for label in side if labelling.read(label) is not None] for side in distinct]
    if any(side and not fit for side, fit in zip(distinct, fitting, strict=True)):
        return False
    if labelling.common.kind != "f" or labelling.common.itemsize >= 8:
        return True
    last_exact = 2.0 ** (np.finfo(labelling.common).nmant + 1)
    return all(abs(float(label)) <= last_exact for side in fitting for label in side)


def _example(labels: np.ndarray) -> str:
    present = labels[labels != ""]
    return f"values such as {present[0]!r}" if len(present) else "no values"


def _about_missing(of_probes: np.ndarray, of_templates: np.ndarray, asked: str) -> list[Notice]:
    probes = int((of_probes == "").sum())
    templates = int((of_templates == "").sum())
    message = (
        f"{probes:,} of {len(of_probes):,} mated probes and {templates:,} of their subjects' {len(of_templates):,} "
        f"templates have no {asked}, so {_FLAG} rules out none of their pairs. That may flatter the rates."
    )
    return [Notice("missing-attribute", message)] if probes or templates else []
