"""Training and applying a transform as Dask tasks."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from distributed import Client

from riskscale.data import ids
from riskscale.data.arrays import StoredArray, create_array, write_region
from riskscale.data.importing.direct import opened_input
from riskscale.data.inputs import Source, locations
from riskscale.data.schema import Input
from riskscale.data.stores import StoreWriter, read_mark, replaceable_files, replacing_store
from riskscale.errors import InputError
from riskscale.options import PathLike
from riskscale.options.tbt import DEFAULT_METHOD, DEFAULT_ROUNDS
from riskscale.runtime.location import Location
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.tbt import balance
from riskscale.tbt.balance import NEIGHBOURS
from riskscale.tbt.model import ROLE, Model, Preprocessing, write_model
from riskscale.tbt.samples import Engine, check_finite, slabs, task_rows
from riskscale.tbt.training import Request, Trainer

log = logging.getLogger("riskscale")
_TASK_TILES = 4


@dataclass(frozen=True)
class Cluster(Engine):
    client: Client
    scratch: Location

    def run(
        self, stage: str, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, Any]]:
        return run_tasks(self.client, stage, function, calls)

    def search(self, centres: np.ndarray, transform: np.ndarray) -> np.ndarray:
        step = _TASK_TILES * balance.TILE
        if len(centres) <= step:
            return super().search(centres, transform)
        shape, starts = (len(centres), transform.shape[1]), range(0, len(centres), step)
        points = create_array(self.scratch / "centres", shape, "f4", (step, shape[1]))
        # Single precision needs the origin among the classes, and one far class drags their mean away.
        origin = np.median(some := centres[:: 1 + len(centres) // step], axis=0)
        transform = transform / (np.abs((some - origin) @ transform).max() or 1)
        for first in starts:
            write_region(points, (first, 0), ((centres[first : first + step] - origin) @ transform).astype(np.float32))
        return np.concatenate(run_all(self.client, "Nearest classes", _nearest, [(points, first) for first in starts]))


def _nearest(points: StoredArray, first: int) -> np.ndarray:
    step = points.chunks[0]
    chunks = (points.read(slice(start, start + step)) for start in range(0, points.shape[0], step))
    tiles = (chunk[at : at + balance.TILE] for chunk in chunks for at in range(0, len(chunk), balance.TILE))
    return balance.nearest_among(points.read(slice(first, first + step)), first, tiles, NEIGHBOURS)


def sample_shape(data: Input) -> tuple[int, ...]:
    if data.kind != "features":
        raise InputError(f"{data.name} holds scores, and a transform needs features or images. Give it those.")
    return data.variables[data.main].shape[1:]


def class_labels(data: Input) -> np.ndarray:
    return ids.number(ids.as_text(data.variables["subject"].whole(), "subject"))[0]


def train_tbt(
    input: Source,
    out: PathLike,
    *,
    method: str = DEFAULT_METHOD,
    pca: int | None = None,
    dim: int | None = None,
    rounds: int = DEFAULT_ROUNDS,
    resize: tuple[int, int] | None = None,
    equalise: bool | None = None,
    seed: int = 0,
    allow_missing_chunks: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Model:
    """Train a transform on the features or images of ``input``, and write the model to the store ``out``.

    The options are those of ``riskscale tbt train``. ``resize`` is (width, height). ``equalise`` is on for images.
    If ``out`` already holds the model of this very input and these options, it is returned.
    """
    request, target = Request.of(method, pca, dim, rounds, seed), Location.of(out)
    with (
        replacing_store(target, ROLE, locations(input), overwrite=True) as (draft, scratch),
        opened_input(input, scratch, allow_missing_chunks, workers, scheduler) as data,
    ):
        prepare = Preprocessing.of(sample_shape(data), resize, equalise)
        if not overwrite and (read_mark(target) or {}).get("complete"):
            had = (recorded := Model.load(out)).record
            if (had.request, had.preprocessing, had.input_fingerprint) == (asdict(request), prepare, data.fingerprint):
                log.info("%s already holds this model.", target)
                return recorded
        replaceable_files(target, ROLE, overwrite=overwrite)
        with cluster_for(scratch, data.shared_files, workers, scheduler) as client:
            labels, samples = class_labels(data), data.variables[data.main].share(scratch / "samples")
            trainer = Trainer(Cluster(client, scratch), samples, prepare, labels, request.seed, data.fingerprint)
            [model] = trainer.train(request)
        if model.record.converged is False:
            log.warning("TBT did not meet its stopping rule in %d rounds, and the model says so.", request.rounds)
        write_model(model, draft)
        return model


def apply_tbt(
    model: PathLike,
    input: Source,
    store: PathLike,
    *,
    allow_missing_chunks: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Write ``input`` through the ``model`` to a features store, with its ids and attributes."""
    with (
        replacing_store(Location.of(store), "input", locations(input, model), overwrite=overwrite) as (draft, scratch),
        opened_input(input, scratch, allow_missing_chunks, workers, scheduler) as data,
    ):
        Model.load(model).record.preprocessing.check(sample_shape(data))
        reads = [*data.shared_files, Location.of(model) / "zarr.json"]
        with cluster_for(scratch, reads, workers, scheduler) as client:
            write_transformed(client, Location.of(model), data, draft, scratch, refuse_failures=True)


def write_transformed(
    client: Client, model: Location, data: Input, target: Location, scratch: Location, *, refuse_failures: bool
) -> None:
    loaded, samples = Model.load(model.url), data.variables[data.main].share(scratch / "samples")
    writer = StoreWriter(target, "input", {"threshold": loaded.threshold})
    dtype = "f4" if 1e-15 < loaded.threshold < 1e15 else "f8"  # Distances, and their squares, must fit.
    features = writer.create("features", ("sample", "feature"), (samples.shape[0], loaded.matrix.shape[1]), dtype)
    calls = [(model, samples, rows, features, refuse_failures) for rows in task_rows(samples, features.chunks[0])]
    trained_on = np.concatenate(run_all(client, "Transforming", _transform, calls))
    for name, variable in data.variables.items():
        if variable.shape == samples.shape[:1]:
            values = variable.whole()
            if name == "trained_on":
                trained_on |= values.astype(bool)
            else:
                writer.put(name, ("sample",), values)
    writer.put("trained_on", ("sample",), trained_on)
    writer.finish()


def _transform(store: Location, samples: StoredArray, rows: slice, target: StoredArray, refuse: bool) -> np.ndarray:
    model, vectors, trained_on = Model.load(store.url), [], []
    for at, values in slabs(samples, rows):
        vectors.append(model.transform(values).astype(target.dtype))
        trained_on.append(model.trained_on(values))
        if refuse:
            check_finite(vectors[-1].astype(np.float64), rows.start + at.start)
    write_region(target, (rows.start, 0), np.concatenate(vectors))
    return np.concatenate(trained_on)
