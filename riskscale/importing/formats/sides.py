"""Read embeddings from a file that holds the queries and the gallery apart, as re-identification tools save them.

``query_f``, ``query_label``, ``gallery_f`` and ``gallery_label`` become one run of samples: the gallery, all of it
enrolled, and then the probes. A vector that both sides have, such as the cameras, becomes one attribute.
"""

from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import identities
from riskscale.importing.containers import Array, left_out
from riskscale.importing.rows import Column, Rows
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

_FEATURES = (*names.NAMES["features"], "f", "feat", "embs")


def by_side(arrays: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
    """The arrays of the gallery, and those of the probes, each by the rest of its name."""
    sides: dict[str, dict[str, Array]] = {"gallery": {}, "probe": {}}
    counts = Counter(map(names.side_of, arrays))
    for name, array in arrays.items():
        # A name that comes twice, as in two groups of an HDF5 file, could be either array.
        if (found := names.side_of(name)) and counts[found] == 1:
            sides[found[0]][found[1]] = array
    return sides["gallery"], sides["probe"]


def subject_array(side: dict[str, Array], path: Path) -> Array | None:
    """The array of one side that names its subjects, if there is one."""
    found = [array for rest, array in side.items() if names.plain(rest) in names.NAMES["subject"]]
    if len(found) > 1:
        raise ImportOptionError(
            f"In {path}, any of {names.listing([array.name for array in found])} could be the subjects. "
            "Choose with --probe-labels and --gallery-labels."
        )
    return found[0] if found else None


def read(path: Path, arrays: dict[str, Array], options: FileOptions) -> Rows | None:
    """None if the file does not have features on both sides, or has a matrix that is of neither."""
    gallery, probes = sides = by_side(arrays)
    tables = [name for name, array in arrays.items() if len(array.shape) == 2 and not array.is_text]
    both = [rest for rest in gallery.keys() & probes.keys() if all(side[rest].name in tables for side in sides)]
    both = [rest for rest in both if names.plain(rest) in _FEATURES] or [
        rest for rest in both if not gallery[rest].is_vector
    ]
    whole = (*names.NAMES["score"], *names.NAMES["features"], "distmat")
    if not both or any(names.plain(name.split("/")[-1]) in whole and not names.side_of(name) for name in tables):
        return None
    if len(both) > 1:
        could = names.listing(sorted(gallery[rest].name for rest in both))
        raise InputError(f"In {path}, any of {could} could be the gallery's features. Save only one pair.")
    features, files = [side[both[0]] for side in sides], (options.gallery_labels, options.probe_labels)
    used, subjects = {array.name for array in features}, []
    for side, given in zip(sides, files, strict=True):
        if array := arrays.get(given.strip("/")) if given else subject_array(side, path):
            used.add(array.name)
            subjects.append(ids.as_text(array.vector(), array.name))
        elif given:
            subjects.append(identities.read_labels(given, options))
        else:
            raise ImportOptionError(
                f"{path} has the features of probes and of a gallery, but not the subjects of both. Pass "
                "--probe-labels and --gallery-labels. Each is a file of ids, or the name of an array."
            )
    counts = [len(side) for side in subjects]
    notes = [f"'{features[0].name}' is enrolled, and '{features[1].name}' holds the probes."]
    features = _upright(features, counts, notes)
    of_gallery, of_probes = (identities.label_attributes(given, options) for given in files)
    variables: dict[str, Column] = {
        names.attribute(name): pa.concat_arrays([column, of_probes[name]])
        for name, column in of_gallery.items()
        if name in of_probes
    }
    if one_sided := sorted(of_gallery.keys() ^ of_probes.keys()):
        notes.append(f"Left out the columns {names.listing(one_sided)}, which the labels of only one side have.")
    for rest in sorted(gallery.keys() & probes.keys()):
        pair = [side[rest] for side in sides]
        if all(array.name not in used and array.is_attribute_of(n) for array, n in zip(pair, counts, strict=True)):
            used |= {array.name for array in pair}
            variables[rest if rest == "sample_id" else names.attribute(rest)] = _joined(pair)
    notes += left_out({name: array for name, array in arrays.items() if name not in used})
    variables |= {"subject": pa.concat_arrays(subjects), "enrolled": np.repeat([True, False], counts)}
    dtype = np.result_type(*(array.read((slice(1), slice(1))) for array in features))
    slabs = (slab.astype(dtype, copy=False) for slab in chain(*(array.slabs() for array in features)))
    return Rows("features", slabs, lambda: variables, notes=notes)


def _upright(features: list[Array], counts: list[int], notes: list[str]) -> list[Array]:
    """Both arrays or both transposes, whichever match the labels."""
    for turned in (features, [array.transposed() for array in features]):
        if all(counts) and [array.shape for array in turned] == [(count, turned[0].shape[1]) for count in counts]:
            notes.extend(["Both are read transposed, to match their labels."] * (turned is not features))
            return turned
    shapes = ", and ".join(f"'{a.name}' is {a.shape} for {n:,} labels" for a, n in zip(features, counts, strict=True))
    raise InputError(f"{shapes}. Each needs a row for each label, and the same number of features.")


def _joined(pair: list[Array]) -> Column:
    if any(array.is_text for array in pair):
        return pa.concat_arrays([ids.as_text(array.vector(), array.name) for array in pair])
    return np.concatenate([array.vector() for array in pair])
