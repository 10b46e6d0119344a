"""Read a gallery, its distractors and the probes as one input of features, without copying them together.

The samples are numbered in that order. For a gallery of 100 and 50 probes, row 120 is row 20 of the probes.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.schema import InMemory, Input, as_flags, by_rows, is_portable
from riskscale.storage.location import Location

_TEXT = np.dtypes.StringDType()
_SLAB = 1 << 18


@dataclass(frozen=True)
class JoinedArray:
    """A variable of several inputs, end to end. It is a ``schema.Variable``, and reads as a ``StoredArray`` does."""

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

    @property
    def portable(self) -> bool:
        return all(map(is_portable, self.parts))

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
    """One input's share of a joined variable: ``convert`` of its own values or, without a ``source``, of its rows."""

    shape: tuple[int, ...]
    dtype: np.dtype
    convert: Callable[[np.ndarray], np.ndarray]
    source: Any = None

    @property
    def portable(self) -> bool:
        return self.source is None or is_portable(self.source)

    @property
    def chunks(self) -> tuple[int, ...]:
        return getattr(self.source, "chunks", (1,))

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.convert(rows if self.source is None else self.source.read(rows))


@dataclass(frozen=True)
class JoinedInput(Input):
    """Its variables are the features and who they are. The attributes stay with the parts; see ``joined_labels``."""

    parts: tuple[Input, ...] = ()
    has_probes: bool = False

    @property
    def gallery(self) -> Input:
        return self.parts[0]

    @property
    def distractors(self) -> tuple[Input, ...]:
        return self.parts[1:-1] if self.has_probes else self.parts[1:]

    @property
    def probes(self) -> Input | None:
        return self.parts[-1] if self.has_probes else None

    def joined_labels(self, names: Sequence[str | None], label: Callable[[np.ndarray], np.ndarray]) -> JoinedArray:
        """One variable of each part, as text. A part that has None for a name gives "" for each of its rows."""
        columns = [_own(part, name, label) if name else None for part, name in zip(self.parts, names, strict=True)]
        return JoinedArray(tuple(own or _filled(part, "") for own, part in zip(columns, self.parts, strict=True)))

    @property
    def shared_files(self) -> list[Location]:
        return [file for part in self.parts for file in part.shared_files]


def as_labels(values: np.ndarray) -> np.ndarray:
    """Values of any type as text that can be compared across files: 2 and 2.0 give "2", and a missing value ""."""
    if values.dtype.kind == "O":
        values = np.array([_plain(value) for value in values], object)
        return np.where(np.equal(values, np.array(None)) | (values != values), "", values).astype(str).astype(_TEXT)
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), "", np.datetime_as_string(values, "auto")).astype(_TEXT)
    if values.dtype.kind == "m":
        return np.where(np.isnat(values), "", values.astype(np.int64).astype(_TEXT))
    if values.dtype.kind == "S":
        return as_labels(values.astype(object))
    if values.dtype.kind == "f":
        distinct, positions = np.unique(values, return_inverse=True)
        return as_labels(distinct.astype(object))[positions]
    return values.astype(_TEXT)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return int(value) if isinstance(value, float) and value.is_integer() else value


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
    _refuse_shared_labels(gallery, distractors, probes)
    enrolled: list[Any] = [_filled(part, n <= len(distractors)) for n, part in enumerate(parts)]
    if not probes:
        enrolled[0] = replace(enrolled[0], convert=np.asarray, source=_enrolment(gallery))
    columns: dict[str, list[Any]] = {
        "subject": [_subjects(part, n if len(distractors) > 1 else None) for n, part in enumerate(parts)],
        "enrolled": enrolled,
        "sample_id": _sample_ids(parts, probes),
    }
    if any("trained_on" in part.variables for part in parts):
        convert = partial(as_flags, name="trained_on")
        columns["trained_on"] = [_own(part, "trained_on", convert, bool) or _filled(part, False) for part in parts]
    variables: dict[str, Any] = {name: JoinedArray(tuple(each)) for name, each in columns.items() if each}
    variables[gallery.main] = JoinedArray(tuple(part.variables[part.main] for part in parts))

    def fingerprint(again: bool) -> str:
        each = [part.refingerprint() if again and part.refingerprint else part.fingerprint for part in parts]
        return hashlib.sha256(repr((each, len(distractors))).encode()).hexdigest()

    name = " + ".join(part.name for part in parts)
    return JoinedInput(
        name, variables, {}, fingerprint(False), partial(fingerprint, True), parts=parts, has_probes=probes is not None
    )


def _own(part: Input, name: str, convert: Callable[..., np.ndarray], dtype: Any = _TEXT) -> _Column | None:
    variable = part.variables.get(name)
    return _Column(variable.shape, np.dtype(dtype), convert, by_rows(variable)) if variable else None


def _filled(part: Input, value: str | bool) -> _Column:
    dtype = np.dtype(bool if isinstance(value, bool) else _TEXT)
    return _Column((part.sizes["sample"],), dtype, partial(np.full_like, fill_value=value, dtype=dtype))


def _enrolment(gallery: Input) -> Any:
    if "enrolled" in gallery.variables:
        return _own(gallery, "enrolled", partial(as_flags, name="enrolled"), bool)
    return InMemory((gallery.sizes["sample"],), np.dtype(bool), partial(_first_samples, gallery))


def _first_samples(data: Input) -> np.ndarray:
    numbers = ids.number(_text(data, "subject"))[0]
    return np.concatenate([[True], numbers[1:] > np.maximum.accumulate(numbers)[:-1]])


def _text(part: Input, name: str) -> pa.Array:
    return ids.as_text(part.variables[name].whole(), name)


def _as_ids(values: np.ndarray, name: str) -> np.ndarray:
    return values if values.dtype == _TEXT else ids.to_numpy(ids.as_text(values, name))


def _after(prefix: str, rows: np.ndarray) -> np.ndarray:
    return np.char.add(f"{prefix} ", rows.astype(_TEXT))


def _numbered(part: Input, prefix: str) -> _Column:
    return _Column((part.sizes["sample"],), _TEXT, partial(_after, prefix))


def _subjects(part: Input, number: int | None) -> _Column:
    """A distractor without a label is named by its row, after the number of its file if there are several."""
    own = _own(part, "subject", partial(_as_ids, name="subject"))
    return own or _numbered(part, "distractor" if number is None else f"distractor {number}")


def _refuse_shared_labels(gallery: Input, distractors: Sequence[Input], probes: Input | None) -> None:
    """Files that each number their people from 0 would otherwise turn strangers into mates."""
    if not distractors:
        return
    audited = pc.unique(pa.concat_arrays([_text(part, "subject") for part in (gallery, probes) if part]))
    for number, part in enumerate(distractors, 1):
        if "subject" not in part.variables and not pc.any(pc.starts_with(audited, "distractor ")).as_py():
            continue
        subjects, count = _subjects(part, number if len(distractors) > 1 else None), part.sizes["sample"]
        slabs = (subjects.read(np.arange(top, min(top + _SLAB, count))) for top in range(0, count, _SLAB))
        texts = (ids.as_text(slab, "subject") for slab in slabs)
        if len(shared := pc.unique(pa.concat_arrays([own.filter(pc.is_in(own, audited)) for own in texts]))):
            raise InputError(
                f"{len(shared):,} subjects of {part.name}, such as {shared[0].as_py()!r}, are also in the gallery or "
                "among the probes, and distractors must be other people. Give them other labels, or none."
            )


def _sample_ids(parts: Sequence[Input], probes: Input | None) -> list[_Column]:
    """If the probes have ids, every file keeps its own. The scan finds which equal ids are one sample."""
    searched = len(parts) - 1 if probes else 0
    if "sample_id" not in parts[searched].variables:
        return []
    columns = []
    for number, part in enumerate(parts):
        convert = partial(_as_ids, name="sample_id") if number == searched else as_labels  # Only a probe needs a name.
        columns.append(_own(part, "sample_id", convert) or _numbered(part, f"(input {number})"))
    return columns


def as_text_or_numbers(values: np.ndarray, name: str) -> np.ndarray:
    """An attribute in a form that can be sorted and stored. Numbers stay numbers, so that they sort by value."""
    if values.dtype.kind == "S":
        return ids.to_numpy(ids.as_text(values, name))
    return as_labels(values) if values.dtype.kind in "OM" else values
