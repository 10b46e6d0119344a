"""Read the training samples, and reduce them to their ``Moments``.

A task reads its rows in *slabs* of about a million values, so its memory does not grow with the input. Usually each
task returns a scatter matrix and class sums, which are added up here.

With fewer samples than features (400 images of 10,000 pixels, say), that matrix would be larger than the samples. They
are then gathered instead, and training works in the subspace that they span.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from riskscale.errors import InputError
from riskscale.storage.arrays import StoredArray
from riskscale.tbt.model import FINGERPRINTS, Preprocessing, fingerprints
from riskscale.tbt.moments import ClassSums, Moments, Scatter, class_sums

LEFT_OUT = -1  # The label of a sample that takes no part.
MAX_SCATTER_SIDE = 8192  # The side of the scatter matrix, which the client holds and decomposes.
MAX_GATHERED = 1 << 28  # Values, which are 2 GiB in float64.
_MAX_FEATURE = 1e100  # Sums of squares of such values still fit in float64.
_SLAB_VALUES = 1 << 20  # What a task prepares at once: 8 MiB in float64.
_TASK_SLABS = 16
Samples = StoredArray | np.ndarray
T = TypeVar("T")


class Runner(Protocol):
    """Calls ``function(*call)`` for each call, and yields ``(position, result)`` in any order."""

    def __call__(self, function: Callable[..., T], calls: Sequence[tuple[object, ...]]) -> Iterator[tuple[int, T]]: ...


def run_here(function: Callable[..., T], calls: Sequence[tuple[object, ...]]) -> Iterator[tuple[int, T]]:
    """What ``run_tasks`` does on a cluster, done in this process."""
    return enumerate(function(*call) for call in calls)


def _slab_rows(samples: Samples) -> int:
    """As many whole chunks of rows as fit in a slab, and at least one."""
    rows_that_fit = _SLAB_VALUES // math.prod(samples.shape[1:])
    chunk_rows = samples.chunks[0] if isinstance(samples, StoredArray) else 1
    return chunk_rows * max(1, rows_that_fit // chunk_rows)


def task_rows(samples: Samples, multiple: int = 1) -> list[slice]:
    """The rows that each task reads. Each run starts at a multiple of ``multiple``."""
    sample_count = samples.shape[0]
    wanted_rows = _TASK_SLABS * _slab_rows(samples)
    step = math.ceil(wanted_rows / multiple) * multiple
    return [slice(first, min(first + step, sample_count)) for first in range(0, sample_count, step)]


def slabs(samples: Samples, rows: slice) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each slab's position, counted from the first of ``rows``, and its samples."""
    step = _slab_rows(samples)
    for first in range(rows.start, rows.stop, step):
        slab = slice(first, min(first + step, rows.stop))
        values = samples.read(slab) if isinstance(samples, StoredArray) else samples[slab]
        offset = first - rows.start
        yield slice(offset, offset + len(values)), values


def has_no_vector(values: np.ndarray) -> np.ndarray:
    """Whether each sample is all NaN, which is how a failed capture is stored."""
    return np.isnan(values.reshape(len(values), -1)).all(axis=1)


def failed_captures(samples: Samples, run: Runner) -> np.ndarray:
    """Whether each sample has no vector. Only samples of floats need to be read for that."""
    if samples.dtype.kind != "f":
        return np.zeros(samples.shape[0], bool)
    calls = [(samples, rows) for rows in task_rows(samples)]
    return _take_in_order(dict(run(_failed_in_rows, calls)))


def _failed_in_rows(samples: Samples, rows: slice) -> np.ndarray:
    return np.concatenate([has_no_vector(values) for _, values in slabs(samples, rows)])


def check_finite(vectors: np.ndarray, first: int, is_exempt: np.ndarray) -> None:
    """Refuse NaN, infinite or huge features in any sample that is not exempt.

    ``first`` is the number of the first sample, for the message.
    """
    is_usable = np.abs(vectors).max(axis=1) < _MAX_FEATURE  # False for NaN.
    is_usable |= is_exempt
    if not is_usable.all():
        first_bad = first + np.flatnonzero(~is_usable)[0]
        raise InputError(
            f"Sample {first_bad:,} (counting from 0) has features that are not finite. "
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


class _TaskTotals(NamedTuple):
    """What one task makes of its rows."""

    kept: np.ndarray  # The prepared samples that were asked for.
    hashes: np.ndarray  # Of every sample that takes part.
    scatter: Scatter | None  # None if the task summed nothing.
    by_class: ClassSums


def read_samples(
    samples: Samples, prepare: Preprocessing, labels: np.ndarray, wanted: np.ndarray, run: Runner
) -> TrainingData:
    """Reduce the samples in one pass. The rows ``wanted`` are also kept whole, for cross-validation."""
    count = np.count_nonzero(labels != LEFT_OUT)
    check_size(int(count), prepare.width)
    if count < prepare.width:
        return _read_by_gathering(samples, prepare, labels, wanted, run)
    return _read_by_summing(samples, prepare, labels, wanted, run)


def check_size(count: int, width: int) -> None:
    too_many_to_gather = count < width and count * width > MAX_GATHERED
    if min(count, width) > MAX_SCATTER_SIDE or too_many_to_gather:
        raise InputError(
            f"{count:,} samples of {width:,} features are too many. The lesser number may be {MAX_SCATTER_SIDE:,} at "
            f"most, and if that is the samples, their product {MAX_GATHERED:,}. Use --resize, or fewer features."
        )


def _read_by_summing(
    samples: Samples, prepare: Preprocessing, labels: np.ndarray, wanted: np.ndarray, run: Runner
) -> TrainingData:
    is_wanted = np.isin(np.arange(len(labels)), wanted)
    calls = [(samples, prepare, rows, labels[rows], is_wanted[rows], True) for rows in task_rows(samples)]
    counts = np.bincount(labels[labels != LEFT_OUT])
    sums = np.zeros((len(counts), prepare.width))
    scatter = None
    hashes = np.empty(0, np.uint64)
    kept_by_task = {}
    for task, totals in run(_read_rows, calls):
        kept_by_task[task] = totals.kept
        hashes = _smallest_hashes(hashes, totals.hashes)
        if totals.scatter is not None:
            scatter = _merged(scatter, totals.scatter)
            sums[totals.by_class.classes] += totals.by_class.sums
    assert scatter is not None
    return TrainingData(
        moments=Moments.of(scatter, counts, sums),
        wanted=_take_in_order(kept_by_task),
        mean=scatter.mean,
        span=None,
        fingerprints=hashes,
    )


def _read_by_gathering(
    samples: Samples, prepare: Preprocessing, labels: np.ndarray, wanted: np.ndarray, run: Runner
) -> TrainingData:
    takes_part = labels != LEFT_OUT
    calls = [(samples, prepare, rows, labels[rows], takes_part[rows], False) for rows in task_rows(samples)]
    hashes = np.empty(0, np.uint64)
    kept_by_task = {}
    for task, totals in run(_read_rows, calls):
        kept_by_task[task] = totals.kept
        hashes = _smallest_hashes(hashes, totals.hashes)
    vectors = _take_in_order(kept_by_task)

    mean = vectors.mean(axis=0)
    vectors -= mean
    span, triangle = np.linalg.qr(vectors.T)
    in_span = triangle.T  # A row for each sample, in the coordinates of the span.
    classes = labels[takes_part]
    moments = Moments.of(Scatter.of(in_span), np.bincount(classes), class_sums(in_span, classes).sums)
    wanted_places = np.searchsorted(np.flatnonzero(takes_part), wanted)
    return TrainingData(moments=moments, wanted=in_span[wanted_places], mean=mean, span=span, fingerprints=hashes)


def _read_rows(
    samples: Samples, prepare: Preprocessing, rows: slice, labels: np.ndarray, keep: np.ndarray, sums_up: bool
) -> _TaskTotals:
    """Hash the rows that take part, keep those marked in ``keep`` and, with ``sums_up``, sum them up."""
    takes_part = labels != LEFT_OUT
    classes = np.unique(labels[takes_part & sums_up])
    sums = np.zeros((len(classes), prepare.width))
    scatter = None
    hashes = []
    kept = []
    for slab, values in slabs(samples, rows):
        vectors = prepare(values)
        check_finite(vectors, rows.start + slab.start, ~takes_part[slab])
        hashes.append(fingerprints(values)[takes_part[slab]])
        kept.append(vectors[keep[slab]])
        if sums_up and takes_part[slab].any():
            vectors = vectors[takes_part[slab]]
            class_of_row = np.searchsorted(classes, labels[slab][takes_part[slab]])
            present, slab_sums = class_sums(vectors, class_of_row)
            sums[present] += slab_sums
            scatter = _merged(scatter, Scatter.of(vectors))
    return _TaskTotals(
        kept=np.concatenate(kept), hashes=np.concatenate(hashes), scatter=scatter, by_class=ClassSums(classes, sums)
    )


def _merged(so_far: Scatter | None, more: Scatter) -> Scatter:
    return more if so_far is None else so_far.merged(more)


def _smallest_hashes(so_far: np.ndarray, more: np.ndarray) -> np.ndarray:
    return np.union1d(so_far, more)[:FINGERPRINTS]


def _take_in_order(by_task: dict[int, np.ndarray]) -> np.ndarray:
    """Join the tasks' rows. It empties ``by_task``, so that they are not held twice."""
    return np.concatenate([by_task.pop(task) for task in sorted(by_task)])
