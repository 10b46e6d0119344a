"""Read a gallery, its distractors and the probes as one input of features, without copying them together.

The samples are numbered in that order. For a gallery of 100 and 50 probes, row 120 is row 20 of the probes.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.data import ids
from riskscale.data.schema import VARIABLES, Input
from riskscale.errors import InputError
from riskscale.runtime.location import Location

_TEXT = np.dtypes.StringDType()


@dataclass(frozen=True)
class JoinedArray:
    """The features of several inputs, end to end. It is a ``schema.Variable``, and reads as a ``StoredArray`` does."""

    parts: tuple[Any, ...]
    dims = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(part.shape[0] for part in self.parts), *self.parts[0].shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(part.dtype for part in self.parts))

    @property
    def chunks(self) -> tuple[int, ...]:
        return max(self.parts, key=lambda part: part.shape[0]).chunks

    def planned(self, scratch: Location) -> Any:
        return JoinedArray(tuple(part.planned(scratch / str(n)) for n, part in enumerate(self.parts)))

    def share(self, scratch: Location) -> Any:
        return JoinedArray(tuple(part.share(scratch / str(n)) for n, part in enumerate(self.parts)))

    def read(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        values, first = np.empty((len(rows), *self.shape[1:]), self.dtype), 0
        for part in self.parts:
            inside = (first <= rows) & (rows < first + part.shape[0])
            if inside.any():
                found = part.read(rows[inside] - first).reshape(-1, *self.shape[1:])
                if inside.all():
                    return found.astype(self.dtype, copy=False)
                values[inside] = found
            first += part.shape[0]
        return values

    __getitem__ = whole = read


@dataclass(frozen=True)
class _Column:
    """A variable with a value for each sample, which is put together when it is first read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    whole: Callable[[], np.ndarray]
    dims = ()


@dataclass(frozen=True)
class JoinedInput(Input):
    parts: tuple[Input, ...] = ()

    @property
    def shared_files(self) -> list[Location]:
        return [file for part in self.parts for file in part.shared_files]


def as_labels(values: np.ndarray) -> np.ndarray:
    """Values of any type as text that can be compared across files: 2 and 2.0 give "2", and a missing value ""."""
    if values.dtype.kind == "O":
        values = np.array([int(x) if isinstance(x, float) and x.is_integer() else x for x in values], object)
        return np.where(np.equal(values, np.array(None)) | (values != values), "", values).astype(str).astype(_TEXT)
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), "", np.datetime_as_string(values, "auto")).astype(_TEXT)
    if values.dtype.kind == "f":
        distinct, positions = np.unique(values, return_inverse=True)
        return as_labels(distinct.astype(object))[positions]
    return values.astype(_TEXT)


def enrolled_samples(data: Input, subject: pa.Array) -> np.ndarray:
    """Without the variable ``enrolled``, each subject's first sample is enrolled."""
    if "enrolled" in data.variables:
        return data.flags("enrolled")
    numbers = ids.number(subject)[0]
    return np.concatenate([[True], numbers[1:] > np.maximum.accumulate(numbers)[:-1]])


def join(gallery: Input, distractors: Sequence[Input], probes: Input | None) -> JoinedInput:
    """With ``probes``, the whole gallery is enrolled. Without, its own probes stay probes."""
    parts = (gallery, *distractors, *([probes] if probes else []))
    for part in parts:
        if part.kind != "features":
            raise InputError(f"{part.name} holds scores, and --probes and --distractors join features. Drop them.")
        if part.width != gallery.width:
            raise InputError(
                f"A sample has {part.width:,} features in {part.name}, and {gallery.width:,} in {gallery.name}. "
                "Use the same matcher for both."
            )
    subjects = [_subjects(part, n if len(distractors) > 1 else None) for n, part in enumerate(parts)]
    enrolled = [np.full(len(own), n <= len(distractors)) for n, own in enumerate(subjects)]
    if not probes:
        enrolled[0] = enrolled_samples(gallery, subjects[0])
    _refuse_shared_labels(parts, subjects, len(distractors))

    def attribute(name: str, absent: Any = "") -> Iterator[np.ndarray]:
        for part, own in zip(parts, subjects, strict=True):
            values = part.variables[name].whole() if name in part.variables else np.full(len(own), absent)
            yield values if name == "trained_on" else as_labels(values)

    def column(make: Callable[[], Iterable[np.ndarray]], dtype: Any = _TEXT) -> _Column:
        return _Column((sum(map(len, subjects)),), np.dtype(dtype), lambda: np.concatenate(list(make())))

    held = {name for part in parts for name, v in part.variables.items() if v.shape == (part.sizes["sample"],)}
    variables: dict[str, Any] = {name: column(partial(attribute, name)) for name in sorted(held - VARIABLES.keys())}
    variables |= {
        gallery.main: JoinedArray(tuple(part.variables[part.main] for part in parts)),
        "subject": column(lambda: map(ids.to_numpy, subjects)),
        "enrolled": column(lambda: enrolled, bool),
    }
    if "trained_on" in held:
        variables["trained_on"] = column(partial(attribute, "trained_on", False), bool)
    if sample_ids := _sample_ids(parts, subjects, probes is not None):
        variables["sample_id"] = column(lambda: map(ids.to_numpy, sample_ids))

    def fingerprint(again: bool) -> str:
        each = [part.refingerprint() if again and part.refingerprint else part.fingerprint for part in parts]
        return hashlib.sha256(repr((each, len(distractors))).encode()).hexdigest()

    name = " + ".join(part.name for part in parts)
    return JoinedInput(name, variables, {}, fingerprint(False), partial(fingerprint, True), parts=parts)


def _numbered(prefix: str, count: int) -> pa.Array:
    first, space = (pa.scalar(text, pa.large_string()) for text in (prefix, " "))
    return pc.binary_join_element_wise(first, ids.as_text(np.arange(count), "row"), space)


def _subjects(part: Input, number: int | None) -> pa.Array:
    """A distractor without a label is named by its row, after the number of its file if there are several."""
    if "subject" in part.variables:
        return ids.as_text(part.variables["subject"].whole(), "subject")
    return _numbered("distractor" if number is None else f"distractor {number}", part.sizes["sample"])


def _refuse_shared_labels(parts: Sequence[Input], subjects: list[pa.Array], distractors: int) -> None:
    """Files that each number their people from 0 would otherwise turn strangers into mates."""
    audited = pc.unique(pa.concat_arrays([subjects[0], *subjects[1 + distractors :]]))
    for part, own in zip(parts[1 : 1 + distractors], subjects[1:], strict=False):
        if len(shared := pc.unique(own.filter(pc.is_in(own, audited)))):
            raise InputError(
                f"{len(shared):,} subjects of {part.name}, such as {shared[0].as_py()!r}, are also in the gallery or "
                "among the probes, and distractors must be other people. Give them other labels, or none."
            )


def _sample_ids(parts: Sequence[Input], subjects: list[pa.Array], has_probes: bool) -> list[pa.Array] | None:
    """The probes keep their ids. So does the gallery, if an id in both can be one sample that must not meet itself."""
    own = {n: ids.as_text(v.whole(), "sample_id") for n in (0, -1) if (v := parts[n].variables.get("sample_id"))}
    if (named := -1 if has_probes else 0) not in own:
        return None
    found = [_numbered(f"(input {n})", len(subject)) for n, subject in enumerate(subjects)]
    found[named] = own[named]
    if has_probes and 0 in own:
        at = pc.index_in(own[-1], own[0])
        same_subject = pc.all(pc.equal(subjects[0].take(at), subjects[-1])).as_py()
        other_mates = ids.count(subjects[-1], subjects[0]) > np.asarray(at.is_valid())
        found[0] = own[0] if same_subject and other_mates.any() else found[0]
    return found


def as_text_or_numbers(values: np.ndarray, name: str) -> np.ndarray:
    """An attribute in a form that can be sorted and stored. Numbers stay numbers, so that they sort by value."""
    if values.dtype.kind == "S":
        return ids.to_numpy(ids.as_text(values, name))
    return as_labels(values) if values.dtype.kind in "OM" else values
