"""Read a score matrix or embeddings from a file of arrays, such as ``.npz``, ``.mat`` or HDF5.

One array holds the numbers. Its labels are other arrays of the file, or side files. In ``faces.mat`` with ``fea``
(400 × 1024) and ``gnd`` (400 × 1), the names show that these are embeddings and their subjects. Any other vector
with a value for each row becomes an attribute.
"""

import math
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError, NoSubjectsInFileError
from riskscale.importing import side_files
from riskscale.importing.containers import Array, left_out, open_container
from riskscale.importing.formats.matrices import CORNER, matrix_ids
from riskscale.importing.formats.sides import by_side, stated_metric, subject_array
from riskscale.importing.rows import Column, Rows
from riskscale.inputs import ids, names
from riskscale.inputs.names import SUBJECTS_FROM
from riskscale.inputs.schema import as_flags, check_feature_count
from riskscale.options.data import FileOptions
from riskscale.storage.variables import VARIABLES

_OF_SCORES = {"higher_is_better", "all_against_all", "mates"}


class _Unclaimed:
    """The arrays beside the main one that have no role yet, by their short names. Claiming an array removes it."""

    def __init__(self, path: Path, in_file: dict[str, Array], main: Array, options: FileOptions) -> None:
        self.path = path
        self.arrays = _beside(main, in_file)
        self._in_file = in_file
        self._options = options
        self._lengths = main.shape[:2]  # The array may be transposed.
        self.claimed: dict[str, str] = {}  # The name of the array that plays each role.
        of_gallery, of_probes = by_side(in_file)
        self._side_of_role = {"gallery_subject": of_gallery, "probe_subject": of_probes}

    def remove(self, array: Array | None) -> None:
        self.arrays = {name: other for name, other in self.arrays.items() if other is not array}

    def claim(self, role: str, given: str | None = None) -> Array | None:
        """The array that an option names or, without the option, the one with a familiar name for the role."""
        array = self._in_file.get(given.strip("/")) if given else self._familiar(role)
        self.remove(array)
        if array:
            self.claimed[role] = _last(array.name)
        return array

    def claim_labels(self, role: str, given: str | None) -> pa.Array | None:
        """The ids for a role. ``given`` may name a side file in place of an array."""
        if given:
            self._options.refuse(role, because=f"{given} gives those ids")
        if array := self.claim(role, given):
            may_be_unlabelled = role == "subject"
            return (ids.as_subjects if may_be_unlabelled else ids.as_text)(array.vector(), array.name)
        return side_files.read_labels(given, self._options, rows=self._lengths) if given else None

    def _familiar(self, role: str) -> Array | None:
        short_names = list(self.arrays)
        position = names.find(role, short_names, self._options.columns, self.path)
        if position is not None:
            return self.arrays[short_names[position]]
        if role in self._side_of_role and not self._options.labels:
            return subject_array(self._side_of_role[role], self.path)
        return None


def read(path: Path, arrays: dict[str, Array], options: FileOptions, kind: str | None, opened: ExitStack) -> Rows:
    """``kind`` is "matrix" or "embeddings", or None to go by the names and the flags."""
    main = _main(path, arrays, options.key)
    if "candidate_score" in arrays:
        raise InputError(f"{path} already has the variables of an input. Audit it as it is.")
    others = _Unclaimed(path, arrays, main, options)
    probes = others.claim_labels("probe_subject", options.probe_labels)
    gallery = others.claim_labels("gallery_subject", options.gallery_labels)
    if probes is not None and gallery is not None:
        options.warn("labels", "subject", because="both the rows and the columns have labels of their own")
        subjects = None
    else:
        subjects = others.claim_labels("subject", options.labels)

    has_sides = probes is not None or gallery is not None or "mated_scores" in others.arrays
    is_square = len(main.shape) == 2 and main.shape[0] == main.shape[1]
    has_option_of_scores = bool(options.given().keys() & _OF_SCORES or (options.mask and is_square))
    seems_matrix = has_sides or _is_named(main, "score") or (has_option_of_scores and not _is_named(main, "features"))
    if kind == "embeddings" or (kind is None and not seems_matrix):
        return _embeddings(main, others, subjects, options, opened, is_guess=kind is None)
    row_labels = subjects if probes is None else probes
    column_labels = subjects if gallery is None else gallery
    return _matrix(main, others, row_labels, column_labels, options, opened)


def _is_named(array: Array, role: str) -> bool:
    return names.plain(_last(array.name)) in names.NAMES[role]


def _embeddings(
    main: Array,
    others: _Unclaimed,
    subjects: pa.Array | None,
    options: FileOptions,
    opened: ExitStack,
    *,
    is_guess: bool,
) -> Rows:
    if options.subjects:
        options.warn("subject", because="--subjects says who is who")
    for role in ("sample_id", "enrolled"):
        chosen = others.claim(role) if role in options.columns else None
        if chosen:
            others.arrays[role] = chosen  # Under our name for it, it is stored with the attributes.
    sample_ids = others.arrays.get("sample_id")
    can_look_up_subjects = options.subjects and sample_ids
    if subjects is None and not can_look_up_subjects and not options.unlabelled:
        flags = "--subjects or --labels" if sample_ids else "--labels"
        raise NoSubjectsInFileError(
            f"{others.path} has no subject ids. For embeddings, pass {flags}; for a matrix of scores, pass "
            "--probe-labels and --gallery-labels. Each is a file of ids, or the name of an array."
        )
    is_square = len(main.shape) == 2 and main.shape[0] == main.shape[1]
    if is_guess and is_square and not options.unlabelled and not _is_named(main, "features"):
        raise ImportOptionError(f"'{main.name}' is square, so it could be either. Pass --format embeddings or matrix.")

    if subjects is not None:
        samples = len(subjects)
    elif sample_ids:
        samples = math.prod(sample_ids.shape)
    else:
        samples = main.shape[0]
    notes: list[str] = []
    mask = _mask_of_codes(others, main.shape, options, opened, notes)
    upright = _upright(main, samples, None, notes)
    if mask and upright is not main:
        mask = mask.transposed()
    main = upright
    attributes = stated_metric(others.arrays)
    if "subject" in others.claimed:
        attributes[SUBJECTS_FROM] = others.claimed["subject"]
    check_feature_count(math.prod(main.shape[1:]))
    variables = _attributes(others.arrays, samples, ("sample",), notes)
    if subjects is not None:
        variables["subject"] = subjects
    stored_as = "features" if len(main.shape) == 2 else "images"
    return Rows(
        main=stored_as,
        slabs=main.slabs(),
        variables=lambda: variables,
        notes=notes,
        count=main.shape[0],
        mask=mask.slabs() if mask else None,
        attributes=attributes,
    )


def _mask_of_codes(
    others: _Unclaimed, shape: tuple[int, ...], options: FileOptions, opened: ExitStack, notes: list[str]
) -> Array | None:
    """Which bits are valid: what ``--mask`` names, or else a matrix called so. A job that uses it checks its width."""
    if options.mask:
        return _mask(others, shape, options, opened, notes)
    for name, array in others.arrays.items():
        if names.plain(name) in names.MASKS and (array.shape == shape or _has_rows_of(array, shape)):
            return others.arrays.pop(name)
    return None


def _has_rows_of(array: Array, shape: tuple[int, ...]) -> bool:
    return len(array.shape) == 2 and not array.is_vector and not array.is_text and array.shape[0] == shape[0]


def _matrix(
    scores: Array,
    others: _Unclaimed,
    probes: pa.Array | None,
    gallery: pa.Array | None,
    options: FileOptions,
    opened: ExitStack,
) -> Rows:
    path = others.path
    for labels, given in ((probes, options.probe_labels), (gallery, options.gallery_labels)):
        if labels is not None:
            side_files.refuse_unlabelled(labels, given or options.labels or path)
    lacks_labels = probes is None or gallery is None
    if len(scores.shape) != 2 or (lacks_labels and "mated_scores" not in others.arrays):
        raise ImportOptionError(
            f"A matrix of scores has two dimensions, and needs --probe-labels and --gallery-labels: {path}"
        )
    if not all(scores.shape):
        raise InputError(f"'{scores.name}' in {path} is empty. Check the file.")
    notes: list[str] = []
    mask = _mask(others, scores.shape, options, opened, notes)
    if probes is not None and gallery is not None:
        upright = _upright(scores, len(probes), len(gallery), notes)
        if mask and upright is not scores:
            mask = mask.transposed()
        scores = upright

    stated_direction = others.arrays.pop("higher_is_better", None)
    variables = _claim_gallery_variables(others, scores.shape[1])
    variables |= _attributes(others.arrays, scores.shape[0], ("probe",), notes)
    if "mated_scores" in variables or "gallery_id" in variables:
        options.refuse("subjects", "mates", "all_against_all", because=f"{path} says itself which pairs are mates")
        if probes:
            variables["probe_subject"] = probes
        if gallery:
            variables["gallery_subject"] = gallery
    else:
        corner = scores.read(np.s_[:CORNER, :CORNER]).astype(float)
        variables |= matrix_ids(probes, gallery, corner, options, notes)
    return Rows(
        main="scores",
        slabs=scores.slabs(),
        variables=lambda: variables,
        compared=(as_flags(slab, "mask") for slab in mask.slabs()) if mask else None,
        higher_is_better=_direction(scores, stated_direction),
        notes=notes,
    )


def _direction(scores: Array, stated: Array | None) -> bool | None:
    """Whether higher is better, by the file's own statement or else by the name of the scores."""
    if stated:
        return bool(as_flags(stated.whole(), stated.name).all())
    return names.direction_of(_last(scores.name))


def _mask(
    others: _Unclaimed, shape: tuple[int, ...], options: FileOptions, opened: ExitStack, notes: list[str]
) -> Array | None:
    """Which pairs count: the array or the file that ``--mask`` names, or else the array ``compared``."""
    mask = others.arrays.pop("compared", None)
    if options.mask:
        if mask and mask.name != options.mask.strip("/"):
            notes.append(f"Left out the array {mask.name!r}, since --mask says which pairs count.")
        mask = others.claim("mask", options.mask)
        if mask is None:
            mask_file = Path(options.mask)
            mask = _main(mask_file, opened.enter_context(open_container(mask_file)), key=None)
    if mask and mask.shape != shape:
        raise InputError(f"The mask has the shape {mask.shape}, and what it masks has {shape}. They must match.")
    return mask


def _claim_gallery_variables(others: _Unclaimed, templates: int) -> dict[str, Column]:
    """The templates' ids and attributes. The probes' array of the same attribute is offered under the bare name."""
    variables = {}
    if "gallery_id" in others.arrays:
        variables["gallery_id"] = others.arrays.pop("gallery_id").vector()
    of_gallery, of_probes = by_side({array.name: array for array in others.arrays.values()})
    for attribute, array in of_gallery.items():
        if array.name in VARIABLES or not array.is_attribute_of(templates):
            continue
        others.remove(array)
        variables[names.of_gallery(attribute)] = array.vector()
        if attribute in of_probes and attribute not in VARIABLES:  # The two sides' names must agree, for --ignore-same.
            others.arrays.setdefault(attribute, of_probes[attribute])
    return variables


def _last(name: str) -> str:
    return name.rsplit("/", 1)[-1]


def _beside(main: Array, arrays: dict[str, Array]) -> dict[str, Array]:
    """The other arrays, by their short names. Of 'train/labels' and 'test/labels', only that of this group counts."""
    main_group = main.name.removesuffix(_last(main.name))
    counts = Counter(map(_last, arrays))
    others = {}
    for name, array in arrays.items():
        short_name = _last(name)
        if array is not main and (counts[short_name] == 1 or name == main_group + short_name):
            others[short_name] = array
    return others


def _main(path: Path, arrays: dict[str, Array], key: str | None) -> Array:
    """The array named by ``key``, else the only one with a familiar name, else the only matrix of numbers."""
    numeric = [name for name, array in arrays.items() if len(array.shape) in (2, 3) and not array.is_text]
    if key:
        matches = [name for name in numeric if name == key.strip("/")]
    else:
        familiar = (*names.NAMES["score"], *names.NAMES["features"], "images")
        matches = [name for name in numeric if names.plain(_last(name)) in familiar]
        matrices = [name for name in numeric if not arrays[name].is_vector]
        matches = matches or [name for name in matrices if names.plain(_last(name)) not in names.MASKS] or matrices
        if len(arrays) == 1:  # The last of several shards may have one row, or none.
            matches = numeric
    if len(matches) != 1:
        held = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20]) or "no arrays"
        raise ImportOptionError(f"Name the matrix of numbers in {path} with --key. It holds: {held}.")
    return arrays[matches[0]]


def _upright(array: Array, rows: int, columns: int | None, notes: list[str]) -> Array:
    """The array or its transpose, whichever matches the number of labels."""

    def matches_labels(shape: tuple[int, ...]) -> bool:
        return shape[0] == rows and (columns is None or shape[1] == columns)

    if matches_labels(array.shape):
        return array
    if len(array.shape) == 2 and matches_labels(array.shape[::-1]):
        notes.append(f"'{array.name}' is read transposed, to match its labels.")
        return array.transposed()
    labels = f"{rows:,}" if columns is None else f"{rows:,} and {columns:,}"
    raise InputError(f"'{array.name}' has the shape {array.shape}, but there are {labels} labels. They must match.")


def _attributes(arrays: dict[str, Array], length: int, dims: tuple[str], notes: list[str]) -> dict[str, Column]:
    """The arrays that have a value for each row. The others are named in ``notes``."""

    def is_kept(name: str, array: Array) -> bool:
        if name in VARIABLES:  # If its length is wrong, that is an error later on.
            declared_dims, _ = VARIABLES[name]
            return declared_dims == dims and array.is_vector
        return array.is_attribute_of(length)

    kept = {name: array for name, array in arrays.items() if is_kept(name, array)}
    notes += left_out({name: array for name, array in arrays.items() if name not in kept})
    return {name: array.vector() for name, array in kept.items()}
