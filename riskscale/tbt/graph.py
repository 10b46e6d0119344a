"""Train a model, or transform an input with one, on a Dask cluster.

The workers do whatever grows with the input: reading the samples, finding nearest centres and transforming. The client
does the linear algebra, on matrices no larger than classes × features.
"""

import logging
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from distributed import Client

from riskscale.errors import InputError, NoSubjectsError
from riskscale.inputs import ids
from riskscale.inputs.door import NO_LABELS
from riskscale.inputs.joined import as_labels
from riskscale.inputs.schema import Input
from riskscale.options.tbt import ApplyOptions, TrainOptions
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.storage.arrays import StoredArray, create_array, write_region
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, read_mark
from riskscale.storage.variables import Undecodable
from riskscale.tbt import balance
from riskscale.tbt.model import Model, Preprocessing
from riskscale.tbt.samples import LEFT_OUT, check_finite, check_size, failed_captures, has_no_vector, slabs, task_rows
from riskscale.tbt.training import recorded_request, train

log = logging.getLogger("riskscale")
_TASK_TILES = 4  # Of centres, in one task of the nearest-centre search.
# Features are stored in float32 if the model's threshold is between these, so that distances and their squares fit.
_LEAST_FLOAT32_THRESHOLD = 1e-15
_MOST_FLOAT32_THRESHOLD = 1e15


def sample_shape(data: Input) -> tuple[int, ...]:
    if data.kind != "features":
        raise InputError(f"{data.name} holds scores, and a transform needs features or images. Give it those.")
    return data.variables[data.main].shape[1:]


def class_labels(data: Input) -> np.ndarray:
    """Each sample's subject, numbered from 0, or LEFT_OUT if it has none."""
    subjects = ids.as_subjects(data.variables["subject"].whole(), "subject")
    is_labelled = np.asarray(pc.not_equal(subjects, ids.UNLABELLED))
    if not is_labelled.any():
        raise NoSubjectsError(f"No sample of {data.name} has a subject, and TBT learns from those. {NO_LABELS}")
    if not is_labelled.all():
        log.warning("%s samples have no subject, and are left out.", f"{np.count_nonzero(~is_labelled):,}")
    labels = np.full(len(subjects), LEFT_OUT, np.int32)
    labels[is_labelled], _ = ids.number(subjects.filter(is_labelled))
    return labels


def without_failed_captures(client: Client, samples: StoredArray, labels: np.ndarray) -> np.ndarray:
    """The labels, with LEFT_OUT for each sample that has no vector. The subjects that remain are numbered afresh."""
    is_labelled = labels != LEFT_OUT
    is_failed = is_labelled & failed_captures(samples, partial(run_tasks, client, "Finding failed captures"))
    takes_part = is_labelled & ~is_failed
    if not takes_part.any():
        raise InputError("Every sample with a subject is all NaN, so TBT has nothing to learn from. Check the input.")
    if is_failed.any():
        log.warning("%s samples have no vector, and are left out.", f"{np.count_nonzero(is_failed):,}")
    remaining = np.full_like(labels, LEFT_OUT)
    _, remaining[takes_part] = np.unique(labels[takes_part], return_inverse=True)
    return remaining


def already_trained(options: TrainOptions, data: Input, prepare: Preprocessing) -> Model | None:
    """The model at ``options.out``, if it was trained on this very input with these options."""
    mark = read_mark(Location.of(options.out)) or {}
    if not mark.get("complete"):
        return None
    stored = Model.load(options.out)
    is_same = (
        stored.record.request == recorded_request(options)
        and stored.record.preprocessing == prepare
        and stored.record.input_fingerprint == data.fingerprint
    )
    return stored if is_same else None


def train_on_cluster(options: TrainOptions, data: Input, prepare: Preprocessing, scratch: Location) -> Model:
    with cluster_for(scratch, data.shared_files, options.workers, options.scheduler) as client:
        labels = class_labels(data)
        check_size(int(np.count_nonzero(labels != LEFT_OUT)), prepare.width)  # Before any sample is read.
        samples = data.variables[data.main].share(scratch / "samples")
        labels = without_failed_captures(client, samples, labels)
        run = partial(run_tasks, client, "Reading samples")
        search = partial(nearest_on_cluster, client, scratch)
        [model] = train([options], samples, prepare, labels, run, search, data.fingerprint)
    if model.record.converged is False:
        log.warning("TBT did not meet its stopping rule in %d rounds, and the model says so.", options.rounds)
    return model


def nearest_on_cluster(client: Client, scratch: Location, centres: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Like ``nearest_centres``. Many centres are written to scratch in float32, and each task takes one chunk."""
    chunk_rows = _TASK_TILES * balance.TILE
    if len(centres) <= chunk_rows:
        return balance.nearest_centres(centres, transform)
    points = _write_points(scratch / "centres", centres, transform, chunk_rows)
    calls = [(points, first) for first in range(0, len(centres), chunk_rows)]
    return np.concatenate(run_all(client, "Nearest classes", _nearest_to_chunk, calls))


def _write_points(target: Location, centres: np.ndarray, transform: np.ndarray, chunk_rows: int) -> StoredArray:
    """Store the transformed centres in float32, moved and scaled to suit it. Neither changes which are nearest."""
    dim = transform.shape[1]
    points = create_array(target, (len(centres), dim), "f4", (chunk_rows, dim))
    some_centres = centres[:: 1 + len(centres) // chunk_rows]
    # Float32 is accurate enough only with the origin among the classes. Unlike the mean, the median stays there.
    origin = np.median(some_centres, axis=0)
    extent = np.abs((some_centres - origin) @ transform).max() or 1
    scaled_transform = transform / extent
    for first in range(0, len(centres), chunk_rows):
        chunk = (centres[first : first + chunk_rows] - origin) @ scaled_transform
        write_region(points, (first, 0), chunk.astype(np.float32))
    return points


def _nearest_to_chunk(points: StoredArray, first: int) -> np.ndarray:
    chunk_rows = points.chunks[0]
    own_chunk = points.read(slice(first, first + chunk_rows))
    every_chunk = (points.read(slice(start, start + chunk_rows)) for start in range(0, points.shape[0], chunk_rows))
    return balance.nearest_among(own_chunk, first, every_chunk, balance.NEAREST_CENTRES)


class Written(NamedTuple):
    """What a store of transformed samples lacks."""

    left_out: list[str]  # The name of each variable, with the reason.
    failed_captures: int


class _Transformed(NamedTuple):
    """What one task found in its rows."""

    trained_on: np.ndarray
    failed_captures: int


def apply_on_cluster(options: ApplyOptions, data: Input, target: Location, scratch: Location) -> Written:
    """Check that the model suits the samples, start a cluster, and ``write_transformed``."""
    model_store = Location.of(options.model)
    Model.load(model_store.url).record.preprocessing.check(sample_shape(data))
    shared_files = [*data.shared_files, model_store / "zarr.json"]
    with cluster_for(scratch, shared_files, options.workers, options.scheduler) as client:
        return write_transformed(client, model_store, data, target, scratch, refuse_failures=True, metric="euclidean")


def write_transformed(
    client: Client,
    model: Location,
    data: Input,
    target: Location,
    scratch: Location,
    *,
    refuse_failures: bool,
    metric: str | None = None,
) -> Written:
    """Write the features store, which names ``metric`` if one is given.

    A failed capture stays all NaN. Any other sample that is not finite is an error if ``refuse_failures``, and NaN
    otherwise.
    """
    loaded = Model.load(model.url)
    samples = data.variables[data.main].share(scratch / "samples")
    writer = StoreWriter(target, "input", {"threshold": loaded.threshold})
    fits_float32 = _LEAST_FLOAT32_THRESHOLD < loaded.threshold < _MOST_FLOAT32_THRESHOLD
    shape = (samples.shape[0], loaded.matrix.shape[1])
    features = writer.create("features", ("sample", "feature"), shape, "f4" if fits_float32 else "f8")
    calls = [(model, samples, rows, features, refuse_failures) for rows in task_rows(samples, features.chunks[0])]
    by_task = run_all(client, "Transforming", _transform_rows, calls)
    trained_on = np.concatenate([task.trained_on for task in by_task])
    left_out = _write_attributes(writer, data, trained_on)
    writer.finish({"metric": metric} if metric else None)
    return Written(left_out, sum(task.failed_captures for task in by_task))


def _write_attributes(writer: StoreWriter, data: Input, trained_on: np.ndarray) -> list[str]:
    """Write ``trained_on``, and each variable that has a value for each sample. Returns the others, with reasons."""
    left_out = []
    for name, variable in data.variables.items():
        if name == data.main:
            continue
        if variable.shape != trained_on.shape:
            left_out.append(f"'{name}', which is not one value for each sample.")
        elif isinstance(variable, Undecodable):
            left_out.append(f"'{name}'. {variable.problem}")
        elif name == "trained_on":  # An earlier model's marks are kept.
            trained_on = trained_on | variable.whole().astype(bool)
        elif name == "subject" and variable.dtype == object:  # None must not be stored as the text "None".
            writer.put(name, ("sample",), as_labels(variable.whole()))
        else:
            writer.put(name, ("sample",), variable.whole())
    writer.put("trained_on", ("sample",), trained_on)
    return left_out


def _transform_rows(
    model_store: Location, samples: StoredArray, rows: slice, target: StoredArray, refuse_failures: bool
) -> _Transformed:
    """Write these rows' features to ``target``."""
    model = Model.load(model_store.url)
    features = []
    trained_on = []
    failed = 0
    for slab, values in slabs(samples, rows):
        is_failed = has_no_vector(values)
        failed += int(is_failed.sum())
        slab_features = model.transform(values).astype(target.dtype)
        if refuse_failures:
            check_finite(slab_features.astype(np.float64), rows.start + slab.start, is_failed)
        features.append(slab_features)
        trained_on.append(model.trained_on(values))
    write_region(target, (rows.start, 0), np.concatenate(features))
    return _Transformed(np.concatenate(trained_on), failed)
