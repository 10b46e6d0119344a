"""Tell whether a probe and a template with the same id are one sample, which must not meet itself.

Ids alone do not say, since files often number their samples from 0. Features settle it: one sample has one vector.
Stored scores can only give grounds for doubt.
"""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from riskscale.errors import InputError, Notice
from riskscale.inputs.joined import JoinedInput
from riskscale.inputs.schema import Input
from riskscale.scan.occasions import Side
from riskscale.scan.selection import count_equal
from riskscale.storage.arrays import rows_per_chunk
from riskscale.storage.location import Location

NOT_A_PROBE = -2  # The sample number of a template that is no probe.
_DIRECTIONS = 16  # Vectors are compared along this many random directions, so that they need not be held.
_NOISE = 1e-5  # Two runs of a float32 model on one sample differ by less than this share of the vector's length.
_LARGEST = 1e150  # As in the scan, a vector with a larger value cannot be compared.


@dataclass(frozen=True)
class _Sketches:
    """Each vector along a few directions, in which distances are about as they were."""

    points: np.ndarray
    tolerance: np.ndarray  # How far off a copy may be. It is 0 for a vector that is zero or not finite.

    def groups(self, key: np.ndarray) -> np.ndarray:
        """A number for each vector, which is the same for copies that have the same key."""
        order = np.lexsort((self.points[:, 0], key))
        gaps = np.linalg.norm(np.diff(self.points[order], axis=0), axis=1)
        is_new = (np.diff(key[order]) != 0) | (gaps > self.tolerance[order][1:])
        group = np.empty(len(key), np.int32)
        group[order] = np.append(0, np.cumsum(is_new))
        return group


def by_vectors(data: Input, probes: Side, templates: Side) -> tuple[np.ndarray, np.ndarray, list[Notice]]:
    """The probes' and the templates' sample numbers, changed so that they are equal only if the vectors are too."""
    shares_id = np.isin(probes.sample, templates.sample)
    has_probe_id = templates.sample >= 0
    if not shares_id.any():
        return probes.sample, templates.sample, []
    rows = np.concatenate([probes.rows[shares_id], templates.rows[has_probe_id]])
    sample_id = np.concatenate([probes.sample[shares_id], templates.sample[has_probe_id]])
    sketches = _sketches(data, rows)
    sample = sketches.groups(sample_id)

    count = int(shares_id.sum())
    subjects = probes.subject[shares_id], templates.subject[has_probe_id]
    itself = count_equal([sample[:count], subjects[0]], [sample[count:], subjects[1]])
    as_others = count_equal([sample[:count]], [sample[count:]]) - itself
    # Failed captures can all have one vector, so two of them that share a number are no sign of one sample.
    vector = sketches.groups(np.zeros(len(rows), np.int32))
    is_stock = (np.bincount(vector)[vector] > np.bincount(sample)[sample]) | (sketches.tolerance == 0)
    if two_subjects := int(((as_others > 0) & ~is_stock[:count]).sum()):
        raise InputError(
            f"{two_subjects:,} probes have the 'sample_id' and the vector of a template of another subject, or of a "
            "distractor. One sample cannot belong to two different subjects: correct its label, or remove it."
        )

    of_probes = np.full(len(probes.rows), -1, np.int32)
    of_probes[shares_id] = sample[:count]
    of_templates = np.full(len(templates.rows), NOT_A_PROBE, np.int32)
    of_templates[has_probe_id] = sample[count:]
    same_id = count_equal([sample_id[:count], subjects[0]], [sample_id[count:], subjects[1]])
    apart = int((same_id > itself).sum())
    message = (
        f"{apart:,} probes have the 'sample_id' of a template of their subject, but another vector. They are taken to "
        "be different samples, and were compared."
    )
    return of_probes, of_templates, [Notice("numbered-separately", message)] if apart else []


def _sketches(data: Input, rows: np.ndarray) -> _Sketches:
    parts = data.parts if isinstance(data, JoinedInput) else (data,)
    rounding = _rounding({part.variables[part.main].dtype for part in parts})
    directions = np.random.default_rng(0).normal(size=(data.width, _DIRECTIONS)) / math.sqrt(_DIRECTIONS)
    points = np.empty((len(rows), _DIRECTIONS))
    tolerance = np.empty(len(rows))
    for positions, vectors in _vectors(parts, rows):
        vectors[~(np.abs(vectors) < _LARGEST).all(axis=1)] = 0
        points[positions] = vectors @ directions
        # Features that lie far from the origin differ by little of their length, so noise goes by their spread.
        spread = vectors.std(axis=1) * math.sqrt(data.width)
        tolerance[positions] = _NOISE * spread + rounding * np.linalg.norm(vectors, axis=1)
    return _Sketches(points, tolerance)


def _rounding(types: set[np.dtype]) -> float:
    """The share of a vector's length by which a copy may differ, from the sums here or from a narrower type."""
    in_sums = 1e-13
    narrowed = [float(np.finfo(dtype).eps) for dtype in types if dtype.kind == "f" and len(types) > 1]
    return max([in_sums, *narrowed])


def _vectors(parts: tuple[Input, ...], rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A slab at a time: some positions among ``rows``, and their vectors in float64."""
    order = np.argsort(rows)
    bounds = np.cumsum([0, *(part.sizes["sample"] for part in parts)])
    by_part = np.split(order, np.searchsorted(rows[order], bounds[1:-1]))
    for part, first, wanted in zip(parts, bounds, by_part, strict=False):
        if not len(wanted):
            continue
        with tempfile.TemporaryDirectory() as folder:  # Only a store can be read by rows. Anything else is copied.
            array = part.variables[part.main].share(Location.of(folder))
            step = 4 * rows_per_chunk(array.shape, np.float64)
            for start in range(0, len(wanted), step):
                positions = wanted[start : start + step]
                yield positions, array.read(rows[positions] - first).reshape(len(positions), -1).astype(np.float64)


def shared_across_subjects(probes: Side, templates: Side) -> list[Notice]:
    """For stored scores, where a pair with one id is never compared."""
    same_id = count_equal([templates.sample], [probes.sample])
    same_subject = count_equal([templates.sample, templates.subject], [probes.sample, probes.subject])
    shared = int((same_id > same_subject).sum())
    message = f"{shared:,} templates have the id of another subject's probe, and were not compared with it. "
    if same_subject.any():
        message += f"{same_subject.sum():,} mated pairs were skipped too, each as a sample with itself. "
    message += "If 'probe_id' and 'gallery_id' are numbered separately, remove them."
    return [Notice("shared-sample-id", message)] if shared else []
