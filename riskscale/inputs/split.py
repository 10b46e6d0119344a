"""Let an attribute ``split`` say which samples are enrolled, as data sets for re-identification do.

It does so only if it has both a word such as 'gallery' and one such as 'query'. A split into 'train' and 'test' stays
an attribute like any other.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.inputs import ids
from riskscale.inputs.names import SPLITS, plain
from riskscale.inputs.schema import Input, RowReader, by_rows, is_portable

_SLAB_ROWS = 1 << 18
_NEITHER = -1


def with_split(data: Input) -> Input:
    """With the variable ``enrolled`` that the split implies. A sample in neither of the two then has no subject."""
    name = _split_variable(data)
    if name is None:
        return data
    split = by_rows(data.variables[name])
    if not _has_both_sides(split):
        return data
    subject = by_rows(data.variables["subject"])
    derived: dict[str, Any] = {
        "enrolled": _Derived(np.dtype(bool), _is_enrolled, (split,)),
        "subject": _Derived(np.dtypes.StringDType(), _subject_if_on_a_side, (subject, split)),
    }
    return replace(
        data,
        variables={**data.variables, **derived},
        notes=(*data.notes, f"'{name}' says what is enrolled. A sample on neither side counts as having no subject."),
        # A finished audit from before the split had this meaning must not pass for this one.
        fingerprint=_marked(lambda: data.fingerprint),
        refingerprint=data.refingerprint and partial(_marked, data.refingerprint),
    )


def _marked(fingerprint: Callable[[], str]) -> str:
    return hashlib.sha256(f"{fingerprint()} by split".encode()).hexdigest()


def _split_variable(data: Input) -> str | None:
    if data.kind != "features" or "enrolled" in data.variables or "subject" not in data.variables:
        return None
    for name, variable in data.variables.items():
        if plain(name) == "split" and variable.shape == (data.sizes["sample"],) and variable.dtype.kind in "OSUT":
            return name
    return None


def _has_both_sides(split: RowReader) -> bool:
    found: set[int] = set()
    for rows in _slabs_from_both_ends(split.shape[0]):
        found.update(np.unique(_sides(split.read(rows))).tolist())
        if {0, 1} <= found:
            return True
    return False


def _slabs_from_both_ends(count: int) -> Iterator[np.ndarray]:
    """The last slab comes second: where the rows are sorted by their split, the two ends settle it."""
    first, *others = range(0, count, _SLAB_ROWS)
    for start in (first, *reversed(others)):
        yield np.arange(start, min(start + _SLAB_ROWS, count))


def _sides(split: np.ndarray) -> np.ndarray:
    """1 for the gallery, 0 for the probes, and ``_NEITHER``."""
    word_of_row, words = ids.number(ids.as_subjects(split, "split"))
    side_of_word = np.array([SPLITS.get(plain(word), _NEITHER) for word in words.to_pylist()], np.int8)
    return side_of_word[word_of_row]


def _is_enrolled(split: np.ndarray) -> np.ndarray:
    return _sides(split) == 1


def _subject_if_on_a_side(subject: np.ndarray, split: np.ndarray) -> np.ndarray:
    nobody = pa.scalar(ids.UNLABELLED, pa.large_string())
    return ids.to_numpy(pc.if_else(_sides(split) == _NEITHER, nobody, ids.as_subjects(subject, "subject")))


@dataclass(frozen=True)
class _Derived:
    """A variable with a value for each sample, which is worked out from others as its rows are read."""

    dtype: np.dtype
    compute: Callable[..., np.ndarray]
    sources: tuple[RowReader, ...]
    dims = ("sample",)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sources[0].shape

    @property
    def chunks(self) -> tuple[int, ...]:
        return getattr(self.sources[0], "chunks", (1,))

    @property
    def portable(self) -> bool:
        return all(map(is_portable, self.sources))

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.compute(*(source.read(rows) for source in self.sources))

    def whole(self) -> np.ndarray:
        return self.read(np.arange(self.shape[0]))
