"""``train_tbt`` and ``apply_tbt``, which work from store to store on a Dask cluster.

The workers do whatever grows with the input: reading the samples, finding nearest centres and transforming. The client
does the linear algebra, on matrices no larger than classes × features.
"""

import logging
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from distributed import Client

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.door import opened_input
from riskscale.inputs.in_place import locations
from riskscale.inputs.schema import Input
from riskscale.options import takes
from riskscale.options.tbt import ApplyOptions, EvaluateOptions, TrainOptions
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.storage.arrays import StoredArray, create_array, write_region
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, read_mark, replaceable_files, replacing_store
from riskscale.storage.variables import Undecodable
from riskscale.tbt import balance
from riskscale.tbt.model import ROLE, Model, Preprocessing
from riskscale.tbt.samples import check_finite, slabs, task_rows
from riskscale.tbt.training import recorded_request, train

log = logging.getLogger("riskscale")
_TASK_TILES = 4  # Of centres, in one task of the nearest-centre search.


def open_samples(
    options: TrainOptions | ApplyOptions | EvaluateOptions, scratch: Location
) -> AbstractContextManager[Input]:
    return opened_input(options.input, scratch, options.allow_missing_chunks, options.workers, options.scheduler)


def sample_shape(data: Input) -> tuple[int, ...]:
    if data.kind != "features":
        raise InputError(f"{data.name} holds scores, and a transform needs features or images. Give it those.")
    return data.variables[data.main].shape[1:]


def class_labels(data: Input) -> np.ndarray:
    """Each sample's subject, numbered from 0."""
    return ids.number(ids.as_text(data.variables["subject"].whole(), "subject"))[0]


@takes(TrainOptions)
def train_tbt(options: TrainOptions) -> Model:
    """Learn a transform from features or images with subject ids, and write the model to a store.

    If ``out`` already holds the model of this very input and these options, it is returned without training.

    Returns
    -------
    Model
        Its ``transform(samples)`` gives features to compare by Euclidean distance, ``threshold`` is the distance below
        which to accept a claim, and ``record`` says how it was made.

    Raises
    ------
    InputError
        If the input holds scores, has fewer than two subjects or a sample that is not finite, ``pca`` or ``dim`` is
        more than the samples allow, or ``out`` may not be replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> model = riskscale.train_tbt("faces.npz", "model.zarr", resize=(46, 56))
    >>> riskscale.run_audit("others.npz", "audit", transform="model.zarr")
    """
    for warning in options.without_effect():
        log.warning(warning)
    target = Location.of(options.out)
    with (
        replacing_store(target, ROLE, locations(options.input), overwrite=True) as (draft, scratch),
        open_samples(options, scratch) as data,
    ):
        prepare = Preprocessing.of(sample_shape(data), options)
        if not options.overwrite and (read_mark(target) or {}).get("complete"):
            stored, wanted = Model.load(options.out), (recorded_request(options), prepare, data.fingerprint)
            if (stored.record.request, stored.record.preprocessing, stored.record.input_fingerprint) == wanted:
                log.info("%s already holds this model.", target)
                return stored
        replaceable_files(target, ROLE, overwrite=options.overwrite)
        with cluster_for(scratch, data.shared_files, options.workers, options.scheduler) as client:
            labels, samples = class_labels(data), data.variables[data.main].share(scratch / "samples")
            run, search = partial(run_tasks, client, "Reading samples"), partial(nearest_on_cluster, client, scratch)
            [model] = train([options], samples, prepare, labels, run, search, data.fingerprint)
        if model.record.converged is False:
            log.warning("TBT did not meet its stopping rule in %d rounds, and the model says so.", options.rounds)
        model.write(draft)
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


@takes(ApplyOptions)
def apply_tbt(options: ApplyOptions) -> None:
    """Transform every sample of an input, and write the features to a store with their ids and attributes.

    Returns
    -------
    None
        The result is the store. Its variable ``trained_on`` marks the samples that the model was trained on.

    Raises
    ------
    InputError
        If the model is absent or damaged, the samples have another shape than it takes or are not finite, or
        ``store`` may not be replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> riskscale.apply_tbt("model.zarr", "others.npz", "features.zarr")
    >>> riskscale.run_audit("features.zarr", "audit", metric="euclidean")
    """
    model, inputs = Location.of(options.model), locations(options.input, options.model)
    with (
        replacing_store(Location.of(options.store), "input", inputs, overwrite=options.overwrite) as (draft, scratch),
        open_samples(options, scratch) as data,
    ):
        Model.load(model.url).record.preprocessing.check(sample_shape(data))
        reads = [*data.shared_files, model / "zarr.json"]
        with cluster_for(scratch, reads, options.workers, options.scheduler) as client:
            left_out = write_transformed(client, model, data, draft, scratch, refuse_failures=True)
    for variable in left_out:
        log.warning("Left out %s", variable)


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
