"""Tell whether a probe and a template with the same id are one sample, which must not meet itself.

Ids alone do not say, since files often number their samples from 0. Features settle it: one sample has one vector.
Stored scores can only give grounds for doubt.
"""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskscale.errors import InputError, Notice
from riskscale.inputs.joined import parts_of
from riskscale.inputs.schema import Input
from riskscale.scan.kernels.vectors import LENGTH_LIMIT
from riskscale.scan.samples import NOT_A_PROBE, NOT_A_TEMPLATE, SampleKeys
from riskscale.scan.selection import count_equal
from riskscale.storage.arrays import rows_per_chunk
from riskscale.storage.location import Location

_DIRECTIONS = 16  # Vectors are compared along this many random directions, so that they need not be held.
_NOISE = 1e-5  # Two runs of a float32 model on one sample differ by less than this share of the vector's length.
_ROUNDING_IN_SUMS = 1e-13  # The share of its length by which the float64 sums here may move a vector.
_SLAB_CHUNKS = 4  # Vectors are read about this many chunks' worth at a time, which bounds the memory.


class SampleNumbers(NamedTuple):
    """Numbers that are equal only where a probe and a template are one sample."""

    of_probes: np.ndarray
    of_templates: np.ndarray
    notices: list[Notice]


@dataclass(frozen=True)
class _Sketches:
    """Each vector along a few directions, in which distances are about as they were."""

    points: np.ndarray
    tolerance: np.ndarray  # How far off a copy may be. It is 0 for a vector that is zero or not finite.

    def groups(self, key: np.ndarray) -> np.ndarray:
        """A number for each vector, which is the same for copies that have the same key."""
        order = np.lexsort((self.points[:, 0], key))  # By key, then by the first direction, so copies are adjacent.
        distance_from_previous = np.linalg.norm(np.diff(self.points[order], axis=0), axis=1)
        has_new_key = np.diff(key[order]) != 0
        has_new_vector = distance_from_previous > self.tolerance[order][1:]
        group = np.empty(len(key), np.int32)
        group[order] = np.append(0, np.cumsum(has_new_key | has_new_vector))
        return group

    def is_stock(self, sample: np.ndarray) -> np.ndarray:
        """Which vectors look like failed captures: they are zero, not finite, or those of other samples too."""
        vector_group = self.groups(key=np.zeros(len(sample), np.int32))
        with_same_vector = np.bincount(vector_group)[vector_group]
        of_same_sample = np.bincount(sample)[sample]
        return (with_same_vector > of_same_sample) | (self.tolerance == 0)


def by_vectors(data: Input, probes: SampleKeys, templates: SampleKeys) -> SampleNumbers:
    """The probes' and the templates' sample numbers, changed so that they are equal only if the vectors are too."""
    has_template_id = np.isin(probes.sample, templates.sample)
    has_probe_id = templates.sample != NOT_A_PROBE
    if not has_template_id.any():
        return SampleNumbers(probes.sample, templates.sample, [])
    probes_by_id = probes.take(has_template_id)
    templates_by_id = templates.take(has_probe_id)

    # Number those samples again, by id and vector together. In each array, the probes come first.
    probe_count = len(probes_by_id.rows)
    sketches = _sketches(data, np.concatenate([probes_by_id.rows, templates_by_id.rows]))
    sample = sketches.groups(key=np.concatenate([probes_by_id.sample, templates_by_id.sample]))
    probes_by_vector = replace(probes_by_id, sample=sample[:probe_count])
    templates_by_vector = replace(templates_by_id, sample=sample[probe_count:])

    own_with_same_id = probes_by_id.count_itself_among(templates_by_id)
    own_with_same_vector = probes_by_vector.count_itself_among(templates_by_vector)
    any_with_same_vector = count_equal([probes_by_vector.sample], [templates_by_vector.sample])
    is_also_another_subject = any_with_same_vector > own_with_same_vector
    # Failed captures can all have one vector, so two of them that share a number are no sign of one sample.
    _refuse_two_subjects(is_also_another_subject & ~sketches.is_stock(sample)[:probe_count])

    of_probes = np.full(len(probes.rows), NOT_A_TEMPLATE, np.int32)
    of_probes[has_template_id] = probes_by_vector.sample
    of_templates = np.full(len(templates.rows), NOT_A_PROBE, np.int32)
    of_templates[has_probe_id] = templates_by_vector.sample
    return SampleNumbers(of_probes, of_templates, _about_other_vectors(own_with_same_id > own_with_same_vector))


def _refuse_two_subjects(has_two_subjects: np.ndarray) -> None:
    count = int(has_two_subjects.sum())
    if count:
        raise InputError(
            f"{count:,} probes have the 'sample_id' and the vector of a template of another subject, or of a "
            "distractor. One sample cannot belong to two different subjects: correct its label, or remove it."
        )


def _about_other_vectors(has_other_vector: np.ndarray) -> list[Notice]:
    count = int(has_other_vector.sum())
    if not count:
        return []
    message = (
        f"{count:,} probes have the 'sample_id' of a template of their subject, but another vector. They are taken to "
        "be different samples, and were compared."
    )
    return [Notice("numbered-separately", message)]


def _sketches(data: Input, rows: np.ndarray) -> _Sketches:
    files = parts_of(data)
    types = {file.variables[file.main].dtype for file in files}
    rounding = _rounding(types)
    # float64 would lose the low bits of packed words, so those are taken a byte at a time.
    are_words = all(dtype.kind == "u" and dtype.itemsize >= 4 for dtype in types)
    width = data.width * (8 if are_words else 1)
    directions = np.random.default_rng(0).normal(size=(width, _DIRECTIONS)) / math.sqrt(_DIRECTIONS)
    points = np.empty((len(rows), _DIRECTIONS))
    tolerance = np.empty(len(rows))
    for positions, values in _slabs_of_vectors(files, rows):
        vectors = (np.ascontiguousarray(values, np.uint64).view(np.uint8) if are_words else values).astype(np.float64)
        is_comparable = (np.abs(vectors) < LENGTH_LIMIT).all(axis=1)
        vectors[~is_comparable] = 0
        points[positions] = vectors @ directions
        # Features that lie far from the origin differ by little of their length, so noise goes by their spread.
        spread = vectors.std(axis=1) * math.sqrt(width)
        tolerance[positions] = _NOISE * spread + rounding * np.linalg.norm(vectors, axis=1)
    return _Sketches(points, tolerance)


def _rounding(types: set[np.dtype]) -> float:
    """The share of a vector's length by which a copy may differ, from the sums here or from a narrower type."""
    if len(types) == 1:
        return _ROUNDING_IN_SUMS
    precisions = [float(np.finfo(dtype).eps) for dtype in types if dtype.kind == "f"]
    return max([_ROUNDING_IN_SUMS, *precisions])


def _slabs_of_vectors(files: tuple[Input, ...], rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A slab at a time: some positions among ``rows``, and their vectors."""
    by_row = np.argsort(rows)
    first_rows = np.cumsum([0, *(file.sizes["sample"] for file in files[:-1])])
    positions_by_file = np.split(by_row, np.searchsorted(rows[by_row], first_rows[1:]))
    for file, first_row, in_file in zip(files, first_rows, positions_by_file, strict=True):
        if not len(in_file):
            continue
        with tempfile.TemporaryDirectory() as folder:  # Only a store can be read by rows. Anything else is copied.
            features = file.variables[file.main].share(Location.of(folder))
            slab_rows = _SLAB_CHUNKS * rows_per_chunk(features.shape, np.float64)
            for start in range(0, len(in_file), slab_rows):
                positions = in_file[start : start + slab_rows]
                rows_in_file = rows[positions] - first_row
                yield positions, features.read(rows_in_file).reshape(len(positions), -1)


def shared_across_subjects(probes: SampleKeys, templates: SampleKeys) -> list[Notice]:
    """For stored scores, where a pair with one id is never compared."""
    probes_with_same_id = count_equal([templates.sample], [probes.sample])
    mates_with_same_id = templates.count_itself_among(probes)
    shared = int((probes_with_same_id > mates_with_same_id).sum())
    if not shared:
        return []
    message = f"{shared:,} templates have the id of another subject's probe, and were not compared with it. "
    if mates_with_same_id.any():
        message += f"{mates_with_same_id.sum():,} mated pairs were skipped too, each as a sample with itself. "
    message += "If 'probe_id' and 'gallery_id' are numbered separately, remove them."
    return [Notice("shared-sample-id", message)]
