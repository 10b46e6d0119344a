"""Read embeddings from a file that holds the queries and the gallery apart, as re-identification tools save them.

``query_f``, ``query_label``, ``gallery_f`` and ``gallery_label`` become one run of samples: the gallery, all of it
enrolled, and then the probes. A vector that both sides have, such as the cameras, becomes one attribute.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import side_files
from riskscale.importing.containers import Array, left_out
from riskscale.importing.rows import Column, Rows
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

_FEATURES = (*names.NAMES["features"], "f", "feat", "embs")
_OF_BOTH_SIDES = (*names.NAMES["score"], *names.NAMES["features"], "distmat")


class _ArrayPair(NamedTuple):
    """The same thing for each side, such as ``gallery_cam`` and ``query_cam``."""

    gallery: Array
    probes: Array


def by_side(arrays: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
    """The arrays of the gallery, and those of the probes, each by the rest of its name."""
    sides: dict[str, dict[str, Array]] = {"gallery": {}, "probe": {}}
    counts = Counter(map(names.side_of, arrays))
    for name, array in arrays.items():
        sided = names.side_of(name)
        # A name that comes twice, as in two groups of an HDF5 file, could be either array.
        if sided and counts[sided] == 1:
            sides[sided.side][sided.rest] = array
    return sides["gallery"], sides["probe"]


def subject_array(side: dict[str, Array], path: Path) -> Array | None:
    """The array of one side that names its subjects, if there is one."""
    matches = [array for rest, array in side.items() if names.plain(rest) in names.NAMES["subject"]]
    if len(matches) > 1:
        raise ImportOptionError(
            f"In {path}, any of {names.listing([array.name for array in matches])} could be the subjects. "
            "Choose with --probe-labels and --gallery-labels."
        )
    return matches[0] if matches else None


def stated_metric(arrays: dict[str, Array]) -> dict[str, str]:
    """The store's attribute ``metric``, if the file names one. Its array is removed from ``arrays``."""
    for key in names.METRIC_KEYS:
        array = arrays.get(key)
        if array and array.is_text and math.prod(array.shape) == 1:
            [metric] = ids.as_text(arrays.pop(key).whole().ravel(), key).to_pylist()
            return {"metric": metric}
    return {}


def read(path: Path, arrays: dict[str, Array], options: FileOptions) -> Rows | None:
    """None if the file does not have features on both sides, or has a matrix that is of neither."""
    of_gallery, of_probes = by_side(arrays)
    array_pairs = {
        rest: _ArrayPair(of_gallery[rest], of_probes[rest]) for rest in sorted(of_gallery.keys() & of_probes.keys())
    }
    features = _features(path, arrays, array_pairs)
    if features is None:
        return None
    used = {array.name for array in features}

    def subjects_of(side: dict[str, Array], given: str | None) -> pa.Array:
        array = arrays.get(given.strip("/")) if given else subject_array(side, path)
        if array:
            used.add(array.name)
            return ids.as_subjects(array.vector(), array.name)
        if given:
            return side_files.read_labels(given, options)
        raise ImportOptionError(
            f"{path} has the features of probes and of a gallery, but not the subjects of both. Pass "
            "--probe-labels and --gallery-labels. Each is a file of ids, or the name of an array."
        )

    subjects = [subjects_of(of_gallery, options.gallery_labels), subjects_of(of_probes, options.probe_labels)]
    templates, probes = map(len, subjects)
    notes = [f"'{features.gallery.name}' is enrolled, and '{features.probes.name}' holds the probes."]
    masks = _masks(array_pairs, features)
    features = _upright(features, templates, probes, notes)
    if masks:
        used.update(array.name for array in masks)
        masks = _upright(masks, templates, probes, notes=[])
    variables = _label_attributes(options, notes)
    for rest, pair in array_pairs.items():
        is_unused = pair.gallery.name not in used and pair.probes.name not in used
        if is_unused and pair.gallery.is_attribute_of(templates) and pair.probes.is_attribute_of(probes):
            used.update(array.name for array in pair)
            variables[rest if rest == "sample_id" else names.attribute(rest)] = _joined(pair)
    unused = {name: array for name, array in arrays.items() if name not in used}
    attributes = stated_metric(unused)
    notes += left_out(unused)
    variables["subject"] = pa.concat_arrays(subjects)
    variables["enrolled"] = np.repeat([True, False], [templates, probes])
    return Rows(
        main="features",
        slabs=_slabs(features),
        variables=lambda: variables,
        notes=notes,
        count=templates + probes,
        mask=_slabs(masks) if masks else None,
        attributes=attributes,
    )


def _masks(array_pairs: dict[str, _ArrayPair], features: _ArrayPair) -> _ArrayPair | None:
    """Of binary codes: which bits are valid."""
    shapes = [array.shape for array in features]
    named = (array_pairs[name] for name in names.MASKS if name in array_pairs)
    return next((pair for pair in named if [array.shape for array in pair] == shapes), None)


def _is_matrix(array: Array) -> bool:
    return len(array.shape) == 2 and not array.is_text


def _features(path: Path, arrays: dict[str, Array], array_pairs: dict[str, _ArrayPair]) -> _ArrayPair | None:
    """The pair of matrices with a familiar name, or else the only pair."""
    for name, array in arrays.items():
        has_familiar_name = names.plain(name.split("/")[-1]) in _OF_BOTH_SIDES
        if _is_matrix(array) and has_familiar_name and not names.side_of(name):
            return None
    matrices = {rest: pair for rest, pair in array_pairs.items() if all(map(_is_matrix, pair))}
    familiar = [pair for rest, pair in matrices.items() if names.plain(rest) in _FEATURES]
    matches = familiar or [
        pair for rest, pair in matrices.items() if not pair.gallery.is_vector and rest not in names.MASKS
    ]
    if len(matches) > 1:
        listed = names.listing(sorted(pair.gallery.name for pair in matches))
        raise InputError(f"In {path}, any of {listed} could be the gallery's features. Save only one pair.")
    return matches[0] if matches else None


def _label_attributes(options: FileOptions, notes: list[str]) -> dict[str, Column]:
    """The further columns that both files of labels have."""
    of_gallery = side_files.label_attributes(options.gallery_labels, options)
    of_probes = side_files.label_attributes(options.probe_labels, options)
    if one_sided := sorted(of_gallery.keys() ^ of_probes.keys()):
        notes.append(f"Left out the columns {names.listing(one_sided)}, which the labels of only one side have.")
    return {
        names.attribute(name): pa.concat_arrays([column, of_probes[name]])
        for name, column in of_gallery.items()
        if name in of_probes
    }


def _slabs(features: _ArrayPair) -> Iterator[np.ndarray]:
    """The gallery's rows and then the probes', in a type that can hold both."""
    first_values = [array.read(np.s_[:1, :1]) for array in features]
    dtype = np.result_type(*first_values)
    return (slab.astype(dtype, copy=False) for slab in chain(features.gallery.slabs(), features.probes.slabs()))


def _upright(features: _ArrayPair, templates: int, probes: int, notes: list[str]) -> _ArrayPair:
    """Both arrays or both transposes, whichever match the labels."""

    def matches_labels(pair: _ArrayPair) -> bool:
        width = pair.gallery.shape[1]
        return pair.gallery.shape == (templates, width) and pair.probes.shape == (probes, width)

    if templates and probes:
        if matches_labels(features):
            return features
        transposed = _ArrayPair(features.gallery.transposed(), features.probes.transposed())
        if matches_labels(transposed):
            notes.append("Both are read transposed, to match their labels.")
            return transposed
    raise InputError(
        f"'{features.gallery.name}' is {features.gallery.shape} for {templates:,} labels, and "
        f"'{features.probes.name}' is {features.probes.shape} for {probes:,} labels. "
        "Each needs a row for each label, and the same number of features."
    )


def _joined(pair: _ArrayPair) -> Column:
    if any(array.is_text for array in pair):
        return pa.concat_arrays([ids.as_text(array.vector(), array.name) for array in pair])
    return np.concatenate([array.vector() for array in pair])
