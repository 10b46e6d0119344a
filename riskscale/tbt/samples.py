"""Read the training samples, once, and reduce them to their ``Moments``.

A task reads its rows in *slabs* of about a million values, so its memory does not grow with the input. Usually each
task returns a scatter matrix and class sums, which are added up here.

With fewer samples than features (400 images of 10,000 pixels, say), that matrix would be larger than the samples. They
are then gathered instead, and training works in the subspace that they span.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskscale.errors import InputError
from riskscale.storage.arrays import StoredArray
from riskscale.tbt.model import FINGERPRINTS, Preprocessing, fingerprints
from riskscale.tbt.moments import Moments, Scatter, class_sums

MAX_RANK, MAX_GATHERED = 8192, 1 << 28
_SLAB_VALUES, _TASK_SLABS = 1 << 20, 16
Samples = StoredArray | np.ndarray
Run = Callable[..., Iterator[tuple[int, Any]]]


def run_here(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
    """What ``run_tasks`` does on a cluster, done in this process."""
    return enumerate(function(*call) for call in calls)


def _slab_rows(samples: Samples) -> int:
    wanted = max(1, _SLAB_VALUES // int(np.prod(samples.shape[1:])))
    chunk = samples.chunks[0] if isinstance(samples, StoredArray) else 1
    return chunk * max(1, wanted // chunk)


def task_rows(samples: Samples, multiple: int = 1) -> list[slice]:
    """The rows that each task reads. Each run starts at a multiple of ``multiple``."""
    step = -(-_TASK_SLABS * _slab_rows(samples) // multiple) * multiple
    return [slice(first, min(first + step, samples.shape[0])) for first in range(0, samples.shape[0], step)]


def slabs(samples: Samples, rows: slice) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each slab's position, counted from the first of ``rows``, and its samples."""
    for first in range(rows.start, rows.stop, step := _slab_rows(samples)):
        slab = slice(first, min(first + step, rows.stop))
        values = samples.read(slab) if isinstance(samples, StoredArray) else samples[slab]
        yield slice(first - rows.start, first - rows.start + len(values)), values


def check_finite(vectors: np.ndarray, first: int) -> None:
    """Refuse NaN, infinite or huge features. ``first`` is the number of the first sample, for the message."""
    if len(bad := np.flatnonzero(~(np.abs(vectors).max(axis=1) < 1e100))):
        raise InputError(
            f"Sample {first + bad[0]:,} (counting from 0) has features that are not finite. "
            "Every feature must be a number within ±1e100: remove or repair such samples."
        )


@dataclass(frozen=True)
class TrainingData:
    """If the samples were gathered, ``moments`` and ``wanted`` are in the coordinates of the basis ``span``."""

    moments: Moments
    wanted: np.ndarray  # The samples that were asked for.
    mean: np.ndarray  # In the features' own coordinates.
    span: np.ndarray | None
    fingerprints: np.ndarray


def read_samples(
    samples: Samples, prepare: Preprocessing, labels: np.ndarray, wanted: np.ndarray, run: Run
) -> TrainingData:
    """Make the one pass. The rows ``wanted`` are also kept whole, for cross-validation."""
    count, width = len(labels), prepare.width
    gather = count < width
    if min(count, width) > MAX_RANK or (gather and count * width > MAX_GATHERED):
        raise InputError(
            f"{count:,} samples of {width:,} features are too many. The lesser number may be {MAX_RANK:,} at most, and "
            f"if that is the samples, their product {MAX_GATHERED:,}. Use --resize, or fewer features."
        )
    kept = np.ones(count, bool) if gather else np.isin(np.arange(count), wanted)
    counts, parts = np.bincount(labels), task_rows(samples)
    sums, scatter, hashes, rows = np.zeros((len(counts), 0 if gather else width)), None, np.empty(0, np.uint64), {}
    calls = [(samples, prepare, part, None if gather else labels[part], kept[part]) for part in parts]
    for number, (some_rows, some_hashes, totals) in run(_read_part, calls):
        rows[number], hashes = some_rows, np.union1d(hashes, some_hashes)[:FINGERPRINTS]
        if totals:
            scatter = scatter.merged(totals[0]) if scatter else totals[0]
            sums[totals[1]] += totals[2]
    vectors = np.concatenate([rows.pop(number) for number in range(len(parts))])
    if scatter:
        return TrainingData(Moments.of(scatter, counts, sums), vectors, scatter.mean, None, hashes)
    vectors -= (mean := vectors.mean(axis=0))
    span, inside = np.linalg.qr(vectors.T)
    moments = Moments.of(Scatter.of(inside.T), counts, class_sums(inside.T, labels)[1])
    return TrainingData(moments, inside.T[wanted], mean, span, hashes)


def _read_part(
    samples: Samples, prepare: Preprocessing, rows: slice, labels: np.ndarray | None, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[Scatter, np.ndarray, np.ndarray] | None]:
    """The samples marked in ``kept``, every sample's hash and, given labels, the scatter, classes and class sums."""
    classes, place = np.unique([] if labels is None else labels, return_inverse=True)
    sums, scatter, hashes, chosen = np.zeros((len(classes), prepare.width)), None, [], []
    for at, values in slabs(samples, rows):
        check_finite(vectors := prepare(values), rows.start + at.start)
        hashes.append(fingerprints(values))
        chosen.append(vectors[kept[at]])
        if labels is not None:
            present, some = class_sums(vectors, place[at])
            sums[present] += some
            scatter = scatter.merged(Scatter.of(vectors)) if scatter else Scatter.of(vectors)
    return np.concatenate(chosen), np.concatenate(hashes), (scatter, classes, sums) if scatter else None
