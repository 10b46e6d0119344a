"""Write an attribute's values as text that is equal where the meaning is, whatever type each side was saved in.

For example, a gallery may hold ``day`` as float32 and the probes as text. Both 0.1 and "0.10" then get the label "0.1".
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np

from riskscale.inputs import ids
from riskscale.inputs.joined import as_labels

_TEXT = np.dtypes.StringDType()
_TRUTH = {"false": 0, "true": 1}


def _one_tick_after_epoch(date_type: np.dtype) -> np.ndarray:
    """The coarser the type, the later this is."""
    return np.ones((), date_type).astype("M8[us]")


@dataclass(frozen=True)
class Labelling:
    """Gives each value a label, and "" to one that is missing. One that does not fit the type keeps its own text."""

    common: np.dtype  # The type in which values are compared.

    @classmethod
    def of(cls, types: Sequence[np.dtype]) -> Self:
        """Dates and floats are compared in the coarsest of their types, since that side knows no more.

        The probes' type must come first. If it is bool, the labels are "False" and "True", and not "0" and "1".
        """
        dates = [dtype for dtype in types if dtype.kind == "M"]
        durations = [dtype for dtype in types if dtype.kind == "m"]
        floats = [dtype for dtype in types if dtype.kind == "f"]
        if dates:
            return cls(max(dates, key=_one_tick_after_epoch))
        if durations:
            return cls(np.result_type(*durations))
        if types[0].kind == "b":
            return cls(types[0])
        if floats:
            return cls(min(floats, key=lambda dtype: dtype.itemsize))
        has_integers = any(dtype.kind in "biu" for dtype in types)
        return cls(np.dtype(np.int64) if has_integers else _TEXT)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind == self.common.kind and values.dtype.kind in "mM":
            return as_labels(values.astype(self.common))
        if self.common == _TEXT or (values.dtype.kind in "iu" and self.common.kind == "i"):
            return as_labels(values)
        position, distinct = ids.number(ids.as_text(as_labels(values), "attribute"))
        labels = []
        for text in distinct.to_pylist():
            label = self.read(text)
            labels.append(text if label is None else label)
        return np.array(labels, _TEXT)[position]

    def read(self, text: str) -> str | None:
        """The label of a value that is written as text, or None if it does not fit the type."""
        if self.common == _TEXT:
            return text
        if text.strip().lower() in ("", "nan", "nat"):
            return ""
        try:
            return self._date(text.strip()) if self.common.kind == "M" else self._number(text.strip().lower())
        except ValueError:
            return None

    def _date(self, text: str) -> str:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return str(as_labels(np.array([moment], "M8[us]").astype(self.common))[0])

    def _number(self, text: str) -> str:
        number = float(_TRUTH.get(text, text))
        if self.common.kind == "b" and number in (0, 1):
            return str(bool(number))
        if self.common.kind != "f" and text.lstrip("+-").isdecimal():  # A float would round a long one.
            return str(int(text))
        with np.errstate(over="ignore"):
            rounded = self.common.type(number) if self.common.kind == "f" else number
        is_whole = math.isfinite(rounded) and rounded % 1 == 0
        return str(int(rounded)) if is_whole else str(rounded)
