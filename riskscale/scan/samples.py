"""Read who each sample is into tables, and apply the user's rules on labels that are nobody.

A table has the columns ``row``, ``subject``, ``role`` and, if the samples have ids of their own, ``id``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.schema import Input, as_flags, by_rows, is_portable
from riskscale.options.audit import Selection

PROBE, TEMPLATE, UNSAID = range(3)  # Roles. Where the input does not say, a subject's first sample is enrolled.


@dataclass(frozen=True)
class SampleReader:
    """Reads all the samples of features, or one side of a matrix of scores. The variables that are absent are None."""

    side: str  # "sample", "probe" or "gallery".
    count: int
    subject: Any
    id: Any
    enrolled: Any
    leave_out: tuple[str, ...]
    as_distractors: tuple[str, ...]

    @classmethod
    def of(cls, data: Input, side: str, rules: Selection) -> Self:
        names = _subject_name(side), f"{side}_id", "enrolled" if side == "sample" else ""
        subject, own, enrolled = (by_rows(data.variables[name]) if name in data.variables else None for name in names)
        return cls(side, data.sizes[side], subject, own, enrolled, tuple(rules.leave_out), tuple(rules.as_distractors))

    @property
    def portable(self) -> bool:
        return all(map(is_portable, filter(None, (self.subject, self.id, self.enrolled))))

    def read(self, start: int, stop: int) -> tuple[pa.Table, set[str]]:
        """The samples that take part, and the labels of the rules that were met among these rows."""
        rows = np.arange(start, min(stop, self.count))
        subject = ids.as_text(self.subject.read(rows) if self.subject else rows, _subject_name(self.side))
        role = np.full(len(rows), {"probe": PROBE, "gallery": TEMPLATE}.get(self.side, UNSAID), np.int8)
        if self.enrolled:
            role[:] = np.where(as_flags(self.enrolled.read(rows), "enrolled"), TEMPLATE, PROBE)
        dropped, strangers = (_among(subject, labels) for labels in (self.leave_out, self.as_distractors))
        met = set(pc.unique(subject.filter(dropped | strangers)).to_pylist())
        if self.side == "probe":  # A row of scores cannot be enrolled.
            dropped = dropped | strangers
        elif strangers.any():
            named = pc.binary_join_element_wise(subject, ids.as_text(rows, "row"), pa.scalar(" #", pa.large_string()))
            subject, role[strangers] = pc.if_else(strangers, named, subject), TEMPLATE
        own = {"id": ids.as_text(self.id.read(rows), f"{self.side}_id")} if self.id else {}
        return pa.table({"row": rows, "subject": subject, "role": role, **own}).filter(~dropped), met

    def check_met(self, met: set[str]) -> None:
        for label in (*self.leave_out, *self.as_distractors):
            if label not in met:
                example = ids.as_text(self.subject.read(np.arange(1)), "subject")[0].as_py()
                raise InputError(f"No sample has the label {label!r}, and a label is like {example!r}. Check it.")


def _subject_name(side: str) -> str:
    return "subject" if side == "sample" else f"{side}_subject"


def _among(subject: pa.Array, labels: Sequence[str]) -> np.ndarray:
    return np.asarray(pc.is_in(subject, pa.array(labels, pa.large_string())))
