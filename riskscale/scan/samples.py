"""Read who each sample is into tables, and leave out those that are nobody: by the user's rules, or unlabelled.

A table has the columns ``row``, ``subject``, ``role`` and, if the samples have ids of their own, ``id``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.schema import Input, RowReader, as_flags, by_rows, is_portable
from riskscale.options.audit import Selection
from riskscale.scan.selection import count_equal

# The roles of samples.
PROBE = 0
TEMPLATE = 1
UNSAID = 2  # Where the input does not say, a subject's first sample is enrolled, and the others are probes.
_ROLE_OF_SIDE = {"probe": PROBE, "gallery": TEMPLATE, "sample": UNSAID}

# A probe and a template with equal sample numbers are one sample, and never meet. So the two that stand for no
# sample must differ from each other, as well as from every real number.
NOT_A_TEMPLATE = -1  # The sample number of a probe that is known to be no template.
NOT_A_PROBE = -2  # The sample number of a template that is no probe.


@dataclass(frozen=True)
class SampleKeys:
    """Of the probes, or of the templates. Equal numbers on the two sides mean one subject, or one sample."""

    rows: np.ndarray
    subject: np.ndarray
    sample: np.ndarray

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(self.rows[chosen], self.subject[chosen], self.sample[chosen])

    def count_itself_among(self, others: Self) -> np.ndarray:
        """For each of these, how many of the others are the same sample of the same subject."""
        return count_equal([self.subject, self.sample], [others.subject, others.sample])


class SamplesRead(NamedTuple):
    table: pa.Table  # The samples that take part.
    labels_met: set[str]  # Of those that the rules name.
    unlabelled: int  # Samples that have no subject, and that no rule names. They are left out.


@dataclass(frozen=True)
class SampleReader:
    """Reads all the samples of features, or one side of a matrix of scores. The variables that are absent are None."""

    side: str  # "sample", "probe" or "gallery".
    count: int
    subject: RowReader | None
    id: RowReader | None
    enrolled: RowReader | None
    leave_out: tuple[str, ...]
    as_distractors: tuple[str, ...]
    left_out_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of(cls, data: Input, side: str, rules: Selection) -> Self:
        return cls(
            side=side,
            count=data.sizes[side],
            subject=_optional_variable(data, _subject_name(side)),
            id=_optional_variable(data, f"{side}_id"),
            enrolled=_optional_variable(data, "enrolled") if side == "sample" else None,
            leave_out=tuple(rules.leave_out),
            as_distractors=tuple(rules.as_distractors),
        )

    @property
    def portable(self) -> bool:
        return all(is_portable(variable) for variable in (self.subject, self.id, self.enrolled) if variable)

    def read(self, start: int, stop: int) -> SamplesRead:
        rows = np.arange(start, min(stop, self.count))
        subject = self._subjects(rows)
        role = self._roles(rows)
        is_left_out = self._is_among(subject, self.leave_out)
        is_distractor = self._is_among(subject, self.as_distractors)
        is_named_by_rule = is_left_out | is_distractor
        labels_met = set(pc.unique(subject.filter(is_named_by_rule)).to_pylist())
        is_unlabelled = self._is_unlabelled(subject) & ~is_named_by_rule

        if self.side == "probe":  # A row of scores cannot be enrolled.
            is_left_out = is_left_out | is_distractor
        elif is_distractor.any():  # Each is enrolled as a subject of its own, such as "junk #17".
            separator = pa.scalar(" #", pa.large_string())
            label_and_row = pc.binary_join_element_wise(subject, ids.as_text(rows, "row"), separator)
            subject = pc.if_else(is_distractor, label_and_row, subject)
            role[is_distractor] = TEMPLATE

        columns = {"row": rows, "subject": subject, "role": role}
        if self.id:
            columns["id"] = ids.as_text(self.id.read(rows), f"{self.side}_id")
        takes_part = ~is_left_out & ~is_unlabelled & ~np.isin(rows, self.left_out_rows)
        return SamplesRead(pa.table(columns).filter(takes_part), labels_met, unlabelled=int(is_unlabelled.sum()))

    def check_met(self, labels_met: set[str]) -> None:
        for label in (*self.leave_out, *self.as_distractors):
            [subject] = self._as_subjects(np.array([label])).to_pylist()
            if subject not in labels_met:
                [example] = self._subjects(rows=np.array([0])).to_pylist()
                raise InputError(f"No sample has the label {label!r}, and a label is like {example!r}. Check it.")

    def _subjects(self, rows: np.ndarray) -> pa.Array:
        """Without labels, each row is a subject of its own."""
        return self._as_subjects(self.subject.read(rows) if self.subject else rows)

    def _as_subjects(self, labels: np.ndarray) -> pa.Array:
        """Only features may have unlabelled samples. In scores, NULL is a label like any other."""
        convert = ids.as_subjects if self.side == "sample" else ids.as_text
        return convert(labels, _subject_name(self.side))

    def _is_unlabelled(self, subject: pa.Array) -> np.ndarray:
        return self._is_among(subject, [ids.UNLABELLED] if self.side == "sample" else [])

    def _is_among(self, subject: pa.Array, labels: Sequence[str]) -> np.ndarray:
        return np.asarray(pc.is_in(subject, self._as_subjects(np.array(labels, str))))

    def _roles(self, rows: np.ndarray) -> np.ndarray:
        role = np.full(len(rows), _ROLE_OF_SIDE[self.side], np.int8)
        if self.enrolled:
            is_enrolled = as_flags(self.enrolled.read(rows), "enrolled")
            role[:] = np.where(is_enrolled, TEMPLATE, PROBE)
        return role


def _optional_variable(data: Input, name: str) -> RowReader | None:
    return by_rows(data.variables[name]) if name in data.variables else None


def _subject_name(side: str) -> str:
    return "subject" if side == "sample" else f"{side}_subject"
