"""Train a model, or transform an input with one, on a Dask cluster.

The workers do whatever grows with the input: reading the samples, finding nearest centres and transforming. The client
does the linear algebra, on matrices no larger than classes × features.
"""

import logging
from functools import partial

import numpy as np
from distributed import Client

from riskscale.errors import InputError
from riskscale.inputs import ids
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
from riskscale.tbt.samples import check_finite, slabs, task_rows
from riskscale.tbt.training import recorded_request, train

log = logging.getLogger("riskscale")
_TASK_TILES = 4  # Of centres, in one task of the nearest-centre search.


def sample_shape(data: Input) -> tuple[int, ...]:
    if data.kind != "features":
        raise InputError(f"{data.name} holds scores, and a transform needs features or images. Give it those.")
    return data.variables[data.main].shape[1:]


def class_labels(data: Input) -> np.ndarray:
    """Each sample's subject, numbered from 0."""
    return ids.number(ids.as_text(data.variables["subject"].whole(), "subject"))[0]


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
        samples = data.variables[data.main].share(scratch / "samples")
        run = partial(run_tasks, client, "Reading samples")
        search = partial(nearest_on_cluster, client, scratch)
        [model] = train([options], samples, prepare, labels, run, search, data.fingerprint)
    if model.record.converged is False:
        log.warning("TBT did not meet its stopping rule in %d rounds, and the model says so.", options.rounds)
    return model


def nearest_on_cluster(client: Client, scratch: Location, centres: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Like ``nearest_centres``. Many centres are written to scratch in float32, and each task takes one chunk."""
    step = _TASK_TILES * balance.TILE
    if len(centres) <= step:
        return balance.nearest_centres(centres, transform)
    shape, starts = (len(centres), transform.shape[1]), range(0, len(centres), step)
    points = create_array(scratch / "centres", shape, "f4", (step, shape[1]))
    # Float32 is accurate enough only with the origin among the classes. Unlike the mean, the median stays there.
    origin = np.median(some := centres[:: 1 + len(centres) // step], axis=0)
    transform = transform / (np.abs((some - origin) @ transform).max() or 1)
    for first in starts:
        write_region(points, (first, 0), ((centres[first : first + step] - origin) @ transform).astype(np.float32))
    return np.concatenate(run_all(client, "Nearest classes", _nearest, [(points, first) for first in starts]))


def _nearest(points: StoredArray, first: int) -> np.ndarray:
    step = points.chunks[0]
    chunks = (points.read(slice(start, start + step)) for start in range(0, points.shape[0], step))
    return balance.nearest_among(points.read(slice(first, first + step)), first, chunks, balance.NEIGHBOURS)


def apply_on_cluster(options: ApplyOptions, data: Input, target: Location, scratch: Location) -> list[str]:
    """Check that the model suits the samples, start a cluster, and ``write_transformed``."""
    model_store = Location.of(options.model)
    Model.load(model_store.url).record.preprocessing.check(sample_shape(data))
    shared_files = [*data.shared_files, model_store / "zarr.json"]
    with cluster_for(scratch, shared_files, options.workers, options.scheduler) as client:
        return write_transformed(client, model_store, data, target, scratch, refuse_failures=True)


def write_transformed(
    client: Client, model: Location, data: Input, target: Location, scratch: Location, *, refuse_failures: bool
) -> list[str]:
    """Write the features store. Returns the name of each variable that it lacks, with the reason.

    A sample that is not finite is an error if ``refuse_failures``, and NaN otherwise.
    """
    loaded, samples = Model.load(model.url), data.variables[data.main].share(scratch / "samples")
    writer = StoreWriter(target, "input", {"threshold": loaded.threshold})
    dtype = "f4" if 1e-15 < loaded.threshold < 1e15 else "f8"  # Distances, and their squares, must fit.
    features = writer.create("features", ("sample", "feature"), (samples.shape[0], loaded.matrix.shape[1]), dtype)
    calls = [(model, samples, rows, features, refuse_failures) for rows in task_rows(samples, features.chunks[0])]
    trained_on = np.concatenate(run_all(client, "Transforming", _transform, calls))
    left_out = []
    for name, variable in data.variables.items():
        if name == data.main:
            continue
        if variable.shape != samples.shape[:1]:
            left_out.append(f"'{name}', which is not one value for each sample.")
        elif isinstance(variable, Undecodable):
            left_out.append(f"'{name}'. {variable.problem}")
        elif name == "trained_on":  # An earlier model's marks are kept.
            trained_on |= variable.whole().astype(bool)
        else:
            writer.put(name, ("sample",), variable.whole())
    writer.put("trained_on", ("sample",), trained_on)
    writer.finish()
    return left_out


def _transform(store: Location, samples: StoredArray, rows: slice, target: StoredArray, refuse: bool) -> np.ndarray:
    """Write these rows' features to ``target``, and return which of them the model was trained on."""
    model, vectors, trained_on = Model.load(store.url), [], []
    for at, values in slabs(samples, rows):
        vectors.append(model.transform(values).astype(target.dtype))
        trained_on.append(model.trained_on(values))
        if refuse:
            check_finite(vectors[-1].astype(np.float64), rows.start + at.start)
    write_region(target, (rows.start, 0), np.concatenate(vectors))
    return np.concatenate(trained_on)
