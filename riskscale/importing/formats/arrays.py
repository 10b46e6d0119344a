"""Read a score matrix or embeddings from a file of arrays, such as ``.npz``, ``.mat`` or HDF5.

One array holds the numbers. Its labels are other arrays of the file, or side files. In ``faces.mat`` with ``fea``
(400 × 1024) and ``gnd`` (400 × 1), the names show that these are embeddings and their subjects. Any other vector
with a value for each row becomes an attribute.
"""

import math
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError, NoSubjectsInFileError
from riskscale.importing import identities
from riskscale.importing.containers import Array, left_out, open_container
from riskscale.importing.formats.matrices import CORNER, matrix_ids
from riskscale.importing.formats.sides import by_side, subject_array
from riskscale.importing.rows import Column, Rows
from riskscale.inputs import ids, names
from riskscale.inputs.schema import as_flags, check_feature_count
from riskscale.options.data import FileOptions
from riskscale.storage.variables import VARIABLES

_OF_SCORES = {"higher_is_better", "all_against_all", "mask", "mates"}


def read(path: Path, arrays: dict[str, Array], options: FileOptions, kind: str | None, opened: ExitStack) -> Rows:
    """``kind`` is "matrix" or "embeddings", or None to go by the names and the flags."""
    main = _main(path, arrays, options.key)
    if "candidate_score" in arrays:
        raise InputError(f"{path} already has the variables of an input. Audit it as it is.")
    others, name = _beside(main, arrays), names.plain(_last(main.name))
    notes: list[str] = []

    sides = dict(zip(("gallery_subject", "probe_subject"), by_side(arrays), strict=True))

    def take(given: str | None, role: str) -> Array | None:
        """Claim the array that an option names or, without the option, the one with a familiar name for the role."""
        at = None if given else names.find(role, list(others), options.columns, path)
        array = arrays.get(given.strip("/")) if given else None if at is None else list(others.values())[at]
        if not array and not given and role in sides and not options.labels:
            array = subject_array(sides[role], path)
        for key in [key for key, other in others.items() if other is array]:
            del others[key]
        return array

    def labels(given: str | None, role: str) -> pa.Array | None:
        if given:
            options.refuse(role, because=f"{given} gives those ids")
        if array := take(given, role):
            return ids.as_text(array.vector(), array.name)
        return identities.read_labels(given, options) if given else None

    probes, gallery = labels(options.probe_labels, "probe_subject"), labels(options.gallery_labels, "gallery_subject")
    if probes is not None and gallery is not None:
        options.warn("labels", "subject", because="both the rows and the columns have labels of their own")
        samples = None
    else:
        samples = labels(options.labels, "subject")
    is_matrix = name in names.NAMES["score"] or "mated_scores" in others or probes is not None or gallery is not None
    is_matrix |= name not in names.NAMES["features"] and bool(options.given().keys() & _OF_SCORES)
    if kind == "embeddings" or (kind is None and not is_matrix):
        if options.subjects:
            options.warn("subject", because="--subjects says who is who")
        for role in {"sample_id", "enrolled"} & options.columns.keys():
            others |= {role: array} if (array := take(None, role)) else {}
        if samples is None and not (options.subjects and "sample_id" in others) and not options.unlabelled:
            raise NoSubjectsInFileError(
                f"{path} has no subject ids. For embeddings, pass --labels; for a matrix of scores, pass "
                "--probe-labels and --gallery-labels. Each is a file of ids, or the name of an array."
            )
        if (
            kind is None
            and not options.unlabelled
            and main.shape == (main.shape[0],) * 2
            and name not in names.NAMES["features"]
        ):
            raise ImportOptionError(
                f"'{main.name}' is square, so it could be either. Pass --format embeddings or matrix."
            )
        named = math.prod(others["sample_id"].shape) if "sample_id" in others else main.shape[0]
        count = named if samples is None else len(samples)
        main = _upright(main, count, None, notes)
        check_feature_count(math.prod(main.shape[1:]))
        variables = _attributes(others, count, ("sample",), notes) | ({} if samples is None else {"subject": samples})
        return Rows("features" if len(main.shape) == 2 else "images", main.slabs(), lambda: variables, notes=notes)

    probes, gallery = (samples if side is None else side for side in (probes, gallery))
    if len(main.shape) != 2 or ("mated_scores" not in others and (probes is None or gallery is None)):
        raise ImportOptionError(
            f"A matrix of scores has two dimensions, and needs --probe-labels and --gallery-labels: {path}"
        )
    if not all(main.shape):
        raise InputError(f"'{main.name}' in {path} is empty. Check the file.")
    mask = others.pop("compared", None)
    if mask and options.mask and options.mask.strip("/") != mask.name:
        notes.append(f"Left out the array {mask.name!r}, since --mask says which pairs count.")
    if options.mask and not (mask := take(options.mask, "mask")):
        mask = _main(Path(options.mask), opened.enter_context(open_container(Path(options.mask))), None)
    if mask and mask.shape != main.shape:
        raise InputError(f"The mask has the shape {mask.shape}, and the scores have {main.shape}. They must match.")
    if probes is not None and gallery is not None:
        upright = _upright(main, len(probes), len(gallery), notes)
        main, mask = upright, mask.transposed() if mask and upright is not main else mask
    stated = others.pop("higher_is_better", None)
    variables = {"gallery_id": others.pop("gallery_id").vector()} if "gallery_id" in others else {}
    of_gallery, of_probes = by_side({array.name: array for array in others.values()})
    for rest, array in of_gallery.items():
        if array.name not in VARIABLES and array.is_attribute_of(main.shape[1]):
            others = {key: other for key, other in others.items() if other is not array}
            variables[names.of_gallery(rest)] = array.vector()
            if rest in of_probes and rest not in VARIABLES:  # The two sides' names must agree, for --ignore-same.
                others.setdefault(rest, of_probes[rest])
    variables |= _attributes(others, main.shape[0], ("probe",), notes)
    if "mated_scores" in variables or "gallery_id" in variables:
        options.refuse("subjects", "mates", "all_against_all", because=f"{path} says itself which pairs are mates")
        variables |= {name: side for name, side in (("probe_subject", probes), ("gallery_subject", gallery)) if side}
    else:
        variables |= matrix_ids(probes, gallery, main.read((slice(CORNER),) * 2).astype(float), options, notes)
    direction = bool(as_flags(stated.whole(), stated.name).all()) if stated else names.direction_of(name)
    compared = (as_flags(slab, "mask") for slab in mask.slabs()) if mask else None
    return Rows("scores", main.slabs(), lambda: variables, compared, direction, notes)


def _last(name: str) -> str:
    return name.rsplit("/", 1)[-1]


def _beside(main: Array, arrays: dict[str, Array]) -> dict[str, Array]:
    """The other arrays, by their short names. Of 'train/labels' and 'test/labels', only that of this group counts."""
    group, counts = main.name.removesuffix(_last(main.name)), Counter(map(_last, arrays))
    others = {name: array for name, array in arrays.items() if array is not main}
    return {
        _last(name): array for name, array in others.items() if counts[_last(name)] == 1 or name == group + _last(name)
    }


def _main(path: Path, arrays: dict[str, Array], key: str | None) -> Array:
    """The array named by ``key``, else the only one with a familiar name, else the only matrix of numbers."""
    tables = [name for name, array in arrays.items() if len(array.shape) in (2, 3) and not array.is_text]
    wanted = (*names.NAMES["score"], *names.NAMES["features"], "images")
    found = [name for name in tables if names.plain(_last(name)) in wanted]
    found = [name for name in tables if name == key.strip("/")] if key else found
    found = found or ([] if key else [name for name in tables if not arrays[name].is_vector])
    if len(found) != 1:
        held = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20]) or "no arrays"
        raise ImportOptionError(f"Name the matrix of numbers in {path} with --key. It holds: {held}.")
    return arrays[found[0]]


def _upright(array: Array, rows: int, columns: int | None, notes: list[str]) -> Array:
    """The array or its transpose, whichever matches the number of labels."""
    for turned in (array, array.transposed())[: 2 if len(array.shape) == 2 else 1]:
        if turned.shape[0] == rows and columns in (None, turned.shape[1]):
            notes.extend([f"'{array.name}' is read transposed, to match its labels."] * (turned is not array))
            return turned
    labels = f"{rows:,}" + ("" if columns is None else f" and {columns:,}")
    raise InputError(f"'{array.name}' has the shape {array.shape}, but there are {labels} labels. They must match.")


def _attributes(arrays: dict[str, Array], length: int, dims: tuple[str], notes: list[str]) -> dict[str, Column]:
    """The arrays that have a value for each row. The others are named in ``notes``."""
    kept = {
        name: array
        for name, array in arrays.items()
        if (VARIABLES[name][0] == dims and array.is_vector if name in VARIABLES else array.is_attribute_of(length))
    }
    notes += left_out({name: array for name, array in arrays.items() if name not in kept})
    return {name: array.vector() for name, array in kept.items()}
