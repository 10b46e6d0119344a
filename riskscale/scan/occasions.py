"""``--ignore-same``: a probe does not meet its own subject's templates from the same *occasion*, such as one day."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.inputs.labelling import Labelling
from riskscale.inputs.schema import Input
from riskscale.scan.samples import SampleKeys
from riskscale.scan.selection import attribute_values, count_equal, file_of, need_pairs, stored_variables

_FLAG = "--ignore-same"
_MISSING = ""  # The label of a sample that has no value.
_TEXT_MAY_HOLD = (Labelling(np.dtype(np.int64)), Labelling(np.dtype("M8[us]")))  # Numbers, or else dates.


@dataclass(frozen=True)
class Occasions:
    """A number for each probe and each template, which is the same where the attribute is."""

    of_probes: np.ndarray
    of_templates: np.ndarray
    left_without_mate: np.ndarray  # The probes whose subject is enrolled, but only by templates that they may not meet.
    notices: tuple[Notice, ...]


def find_occasions(data: Input, probes: SampleKeys, templates: SampleKeys, asked: str) -> Occasions:
    need_pairs(data, _FLAG)
    is_mated = np.isin(probes.subject, templates.subject)
    is_mate = np.isin(templates.subject, probes.subject)
    probe_labels, mate_labels = _read_labels(data, probes.rows, templates.rows[is_mate], asked)
    probe_occasion, template_occasion = _number_labels(probe_labels, mate_labels, is_mate, asked)

    notices = _about_missing(probe_labels[is_mated], mate_labels, asked)
    if not _ruled_out(probes, templates, probe_occasion, template_occasion).any():
        message = (
            f"{_FLAG} rules out no pair: no probe has the same {asked} as a template of its subject. The probes "
            f"have {_example(probe_labels)}, and the templates {_example(mate_labels)}. If some are the same, "
            "write them in the same way."
        )
        notices.append(Notice("nothing-ignored", message))
    return Occasions(
        of_probes=probe_occasion,
        of_templates=template_occasion,
        left_without_mate=left_without_mate(probes, templates, probe_occasion, template_occasion),
        notices=tuple(notices),
    )


def left_without_mate(
    probes: SampleKeys, templates: SampleKeys, probe_occasion: np.ndarray, template_occasion: np.ndarray
) -> np.ndarray:
    mates = count_equal([probes.subject], [templates.subject])
    same_sample = probes.count_itself_among(templates)
    ruled_out = _ruled_out(probes, templates, probe_occasion, template_occasion)
    return (mates > 0) & (same_sample + ruled_out == mates)


def _ruled_out(
    probes: SampleKeys, templates: SampleKeys, probe_occasion: np.ndarray, template_occasion: np.ndarray
) -> np.ndarray:
    """For each probe, how many other samples of its subject it would meet but for their occasion."""
    same_occasion = count_equal([probes.subject, probe_occasion], [templates.subject, template_occasion])
    same_in_both = count_equal(
        [probes.subject, probes.sample, probe_occasion], [templates.subject, templates.sample, template_occasion]
    )
    return same_occasion - same_in_both


def _number_labels(
    probe_labels: np.ndarray, mate_labels: np.ndarray, is_mate: np.ndarray, asked: str
) -> tuple[np.ndarray, np.ndarray]:
    """A number for each probe and each template. One without a label, or that is nobody's mate, has one to itself."""
    probes = len(probe_labels)
    labels = np.full(probes + len(is_mate), _MISSING, np.dtypes.StringDType())
    was_read = np.append(np.ones(probes, bool), is_mate)
    labels[was_read] = np.concatenate([probe_labels, mate_labels])

    number_of_label, _ = ids.number(ids.as_text(labels, asked))
    unshared_number = len(labels) + np.arange(len(labels))
    numbers = np.where(labels == _MISSING, unshared_number, number_of_label)
    return numbers[:probes], numbers[probes:]


def _read_labels(
    data: Input, probe_rows: np.ndarray, template_rows: np.ndarray, asked: str
) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the probes, and those of the templates."""
    probe_values = attribute_values(data, asked, "probe", _FLAG)
    template_values = attribute_values(data, asked, "gallery", _FLAG)
    probe_variable, template_variable = stored_variables(data, asked)
    labelling = Labelling.of([probe_variable.dtype, template_variable.dtype])
    probe_labels = labelling(probe_values.read(probe_rows))
    template_labels = labelling(template_values.read(template_rows))
    if probe_variable is template_variable:
        return probe_labels, template_labels

    of_probes = set(probe_labels.tolist()) - {_MISSING}
    of_templates = set(template_labels.tolist()) - {_MISSING}
    types_differ = probe_variable.dtype != template_variable.dtype
    if types_differ and not (_type_suits(labelling, of_probes) and _type_suits(labelling, of_templates)):
        raise InputError(
            f"{_FLAG} cannot compare the probes' {asked} in {file_of(data, 'probe').name} ({probe_variable.dtype}, "
            f"{_example(probe_labels)}) with the templates' in {file_of(data, 'gallery').name} "
            f"({template_variable.dtype}, {_example(template_labels)}). Save both in one type that holds them exactly."
        )
    is_text = labelling.common.kind == "T"
    if is_text and of_probes.isdisjoint(of_templates):  # One table may write "1.0", and another "1".
        for by_meaning in _TEXT_MAY_HOLD:
            if all(by_meaning.read(label) is not None for label in chain(of_probes, of_templates)):
                return by_meaning(probe_labels), by_meaning(template_labels)
    return probe_labels, template_labels


def _type_suits(labelling: Labelling, labels: set[str]) -> bool:
    """Not if none of one side's labels fits the common type, or if a narrow float runs whole numbers together."""
    fitting = [label for label in labels if labelling.read(label) is not None]
    if labels and not fitting:
        return False
    is_narrow_float = labelling.common.kind == "f" and labelling.common.itemsize < 8
    if not is_narrow_float:
        return True
    last_exact_integer = 2.0 ** (np.finfo(labelling.common).nmant + 1)
    return all(abs(float(label)) <= last_exact_integer for label in fitting)


def _example(labels: np.ndarray) -> str:
    present = labels[labels != _MISSING]
    return f"values such as {present[0]!r}" if len(present) else "no values"


def _about_missing(probe_labels: np.ndarray, template_labels: np.ndarray, asked: str) -> list[Notice]:
    probes_without = int((probe_labels == _MISSING).sum())
    templates_without = int((template_labels == _MISSING).sum())
    if not probes_without and not templates_without:
        return []
    message = (
        f"{probes_without:,} of {len(probe_labels):,} mated probes and {templates_without:,} of their subjects' "
        f"{len(template_labels):,} templates have no {asked}, so {_FLAG} rules out none of their pairs. "
        "That may flatter the rates."
    )
    return [Notice("missing-attribute", message)]
