"""Read a gallery, its distractors and the probes as one input of features, without copying them together.

The samples are numbered in that order. For a gallery of 100 and 50 probes, row 120 is row 20 of the probes.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.names import FEATURE_NAMES
from riskscale.inputs.schema import InMemory, Input, RowReader, as_flags, by_rows, is_portable
from riskscale.storage.location import Location

_TEXT = np.dtypes.StringDType()


@dataclass(frozen=True)
class JoinedArray:
    """A variable of several inputs, end to end. It is a ``Variable``, and reads as a ``StoredArray`` does."""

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
        return JoinedArray(tuple(part.planned(scratch / str(number)) for number, part in enumerate(self.parts)))

    def share(self, scratch: Location) -> Any:
        return JoinedArray(tuple(part.share(scratch / str(number)) for number, part in enumerate(self.parts)))

    def read(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.shape[0]))
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        first_row = 0
        for part in self.parts:
            is_in_part = (first_row <= rows) & (rows < first_row + part.shape[0])
            if is_in_part.any():
                part_values = part.read(rows[is_in_part] - first_row).reshape(-1, *self.shape[1:])
                if is_in_part.all():
                    return part_values.astype(self.dtype, copy=False)
                values[is_in_part] = part_values
            first_row += part.shape[0]
        return values

    __getitem__ = whole = read


@dataclass(frozen=True)
class _Column:
    """One input's share of a joined variable: ``convert`` of its own values or, without a ``source``, of its rows."""

    shape: tuple[int, ...]
    dtype: np.dtype
    convert: Callable[[np.ndarray], np.ndarray]
    source: RowReader | None = None

    @property
    def portable(self) -> bool:
        return self.source is None or is_portable(self.source)

    @property
    def chunks(self) -> tuple[int, ...]:
        return getattr(self.source, "chunks", (1,))

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.convert(rows if self.source is None else self.source.read(rows))


@dataclass(frozen=True)
class _Strangers(_Column):
    """The subjects of distractors. One that has no label is named by ``own_ids`` or, without one, by its row."""

    prefix: str = ""
    own_ids: _Column | None = None

    @property
    def portable(self) -> bool:
        return super().portable and (self.own_ids is None or self.own_ids.portable)

    def read(self, rows: np.ndarray) -> np.ndarray:
        if self.source is None and self.own_ids is None:
            return _row_names(self.prefix, rows)
        subjects = np.full(len(rows), ids.UNLABELLED, _TEXT) if self.source is None else super().read(rows)
        if self.own_ids:
            subjects = np.where(subjects == ids.UNLABELLED, self.own_ids.read(rows), subjects)
        is_unnamed = subjects == ids.UNLABELLED
        subjects[is_unnamed] = _row_names(self.prefix, rows[is_unnamed])
        return subjects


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

    @property
    def rows_of_parts(self) -> list[range]:
        bounds = accumulate((part.sizes["sample"] for part in self.parts), initial=0)
        return [range(start, stop) for start, stop in pairwise(bounds)]

    @cached_property
    def distractor_rows(self) -> range:
        rows = self.rows_of_parts
        return range(rows[0].stop, rows[len(self.distractors)].stop)

    @cached_property
    def names(self) -> JoinedArray:
        """What the user calls each sample's subject. Unlike in ``subject``, a distractor may go by its own id."""
        of_distractors = [
            replace(subjects, own_ids=_own(part, "sample_id", as_labels))
            for part, subjects in zip(self.distractors, _strangers(self.distractors), strict=True)
        ]
        of_probes = [_subjects(self.probes)] if self.probes else []
        return JoinedArray((_subjects(self.gallery), *of_distractors, *of_probes))

    @cached_property
    def aliases(self) -> JoinedArray:
        """Each sample's id, or "". A distractor that has neither an id nor a label has its row in its file."""
        columns = []
        for part, rows in zip(self.parts, self.rows_of_parts, strict=True):
            goes_by_row = rows.start in self.distractor_rows and "subject" not in part.variables
            otherwise = _Column((len(rows),), _TEXT, as_labels) if goes_by_row else _filled(part, "")
            columns.append(_own(part, "sample_id", as_labels) or otherwise)
        return JoinedArray(tuple(columns))

    def joined_labels(self, names: Sequence[str | None], label: Callable[[np.ndarray], np.ndarray]) -> JoinedArray:
        """One variable of each part, as text. A part that has None for a name gives "" for each of its rows."""
        columns = []
        for part, name in zip(self.parts, names, strict=True):
            own = _own(part, name, label) if name else None
            columns.append(own or _filled(part, ""))
        return JoinedArray(tuple(columns))

    @property
    def shared_files(self) -> list[Location]:
        return [file for part in self.parts for file in part.shared_files]


def as_labels(values: np.ndarray) -> np.ndarray:
    """Values of any type as text that can be compared across files: 2 and 2.0 give "2", and a missing value ""."""
    if values.dtype.kind == "O":
        values = np.array([_plain(value) for value in values], object)
        is_none = np.equal(values, np.array(None))
        is_nan_or_nat = np.not_equal(values, values)  # np.isnan and np.isnat do not take objects.
        return np.where(is_none | is_nan_or_nat, "", values).astype(str).astype(_TEXT)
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


def parts_of(data: Input) -> tuple[Input, ...]:
    """The inputs that were joined, or the input alone."""
    return data.parts if isinstance(data, JoinedInput) else (data,)


def join(gallery: Input, distractors: Sequence[Input], probes: Input | None) -> JoinedInput:
    """With ``probes``, the whole gallery is enrolled. Without, its own probes stay probes."""
    parts = (gallery, *distractors, probes) if probes else (gallery, *distractors)
    _check_same_features(parts)
    of_probes = [_subjects(probes)] if probes else []
    columns = {
        "subject": [_subjects(gallery), *_strangers(distractors), *of_probes],
        "enrolled": _enrolled(gallery, distractors, probes),
        "sample_id": _sample_ids(parts, probes),
        "trained_on": _trained_on(parts),
    }
    variables = {name: JoinedArray(tuple(shares)) for name, shares in columns.items() if shares}
    variables[gallery.main] = JoinedArray(tuple(part.variables[part.main] for part in parts))
    if all(part.mask for part in parts):
        variables["mask"] = JoinedArray(tuple(part.mask for part in parts))

    def combined(fingerprints: list[str]) -> str:
        return hashlib.sha256(repr((fingerprints, len(distractors))).encode()).hexdigest()

    def refingerprint() -> str:
        return combined([part.refingerprint() if part.refingerprint else part.fingerprint for part in parts])

    return JoinedInput(
        name=" + ".join(part.name for part in parts),
        variables=variables,
        attributes={},
        fingerprint=combined([part.fingerprint for part in parts]),
        refingerprint=refingerprint,
        parts=parts,
        has_probes=probes is not None,
    )


def _check_same_features(parts: Sequence[Input]) -> None:
    gallery = parts[0]
    for part in parts:
        if part.kind != "features":
            raise InputError(f"{part.name} holds scores, and --probes and --distractors join features. Drop them.")
        if part.width != gallery.width:
            raise InputError(
                f"A sample has {part.width:,} features in {part.name}, and {gallery.width:,} in {gallery.name}. "
                "Use the same matcher for both."
            )


def check_feature_names(parts: Sequence[Input]) -> None:
    """Refuse two tables that have a column of the same name among their features, at different places."""
    first_seen: dict[str, tuple[int, str]] = {}
    for part in parts:
        names = part.attributes.get(FEATURE_NAMES)
        for place, name in enumerate(names if isinstance(names, list) else (), 1):
            other_place, other = first_seen.setdefault(name.casefold(), (place, part.name))
            if other_place != place and other != part.name:
                raise InputError(
                    f"The column {name!r} is feature {place} of {part.name}, and feature {other_place} of {other}. "
                    "Save both with the same columns, in one order."
                )


def _own(part: Input, name: str, convert: Callable[..., np.ndarray], dtype: npt.DTypeLike = _TEXT) -> _Column | None:
    variable = part.variables.get(name)
    return _Column(variable.shape, np.dtype(dtype), convert, by_rows(variable)) if variable else None


def _filled(part: Input, value: str | bool) -> _Column:
    dtype = np.dtype(bool if isinstance(value, bool) else _TEXT)
    return _Column((part.sizes["sample"],), dtype, partial(np.full_like, fill_value=value, dtype=dtype))


def _own_flags(part: Input, name: str) -> _Column | None:
    return _own(part, name, partial(as_flags, name=name), bool)


def _trained_on(parts: Sequence[Input]) -> list[_Column]:
    if not any("trained_on" in part.variables for part in parts):
        return []
    return [_own_flags(part, "trained_on") or _filled(part, False) for part in parts]


def _enrolled(gallery: Input, distractors: Sequence[Input], probes: Input | None) -> list[_Column]:
    of_distractors = [_filled(part, True) for part in distractors]
    if probes:
        return [_filled(gallery, True), *of_distractors, _filled(probes, False)]
    of_gallery = _own_flags(gallery, "enrolled") or _first_samples_enrolled(gallery)
    return [of_gallery, *of_distractors]


def _first_samples_enrolled(gallery: Input) -> _Column:
    flags = InMemory((gallery.sizes["sample"],), np.dtype(bool), partial(_is_first_of_subject, gallery))
    return _Column(flags.shape, flags.dtype, np.asarray, flags)


def _is_first_of_subject(data: Input) -> np.ndarray:
    numbers, _ = ids.number(all_subjects(data))
    # Subjects are numbered as they appear, so a new one has a higher number than any before it.
    highest_before = np.maximum.accumulate(numbers)[:-1]
    return np.concatenate([[True], numbers[1:] > highest_before])


def all_subjects(part: Input) -> pa.Array:
    return ids.as_subjects(part.variables["subject"].whole(), "subject")


def _as_subjects(values: np.ndarray) -> np.ndarray:
    if values.dtype == _TEXT:  # This spares text a costly trip through Arrow.
        return np.where(np.isin(values, ids.NULLS), ids.UNLABELLED, values)
    return ids.to_numpy(ids.as_subjects(values, "subject"))


def _as_ids(values: np.ndarray, name: str) -> np.ndarray:
    return values if values.dtype == _TEXT else ids.to_numpy(ids.as_text(values, name))


def _row_names(prefix: str, rows: np.ndarray) -> np.ndarray:
    return np.char.add(f"{prefix} ", rows.astype(_TEXT))


def _numbered(part: Input, prefix: str) -> _Column:
    return _Column((part.sizes["sample"],), _TEXT, partial(_row_names, prefix))


def _subjects(part: Input) -> _Column:
    return _Column((part.sizes["sample"],), _TEXT, _as_subjects, by_rows(part.variables["subject"]))


def _strangers(distractors: Sequence[Input]) -> list[_Strangers]:
    """The name of a distractor without a label has the number of its file, if there are several."""
    columns = []
    for number, part in enumerate(distractors, 1):
        labels = by_rows(part.variables["subject"]) if "subject" in part.variables else None
        prefix = f"distractor {number}" if len(distractors) > 1 else "distractor"
        columns.append(_Strangers((part.sizes["sample"],), _TEXT, _as_subjects, labels, prefix))
    return columns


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
