"""Compare the methods by the paper's protocol.

In one *split*, a few random samples of each subject train a model, one of them is enrolled, and the subject's other
samples are probes. Every probe is compared with every enrolled subject. Each split is one Dask task, which holds all of
the samples in memory and runs every method on them.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from riskscale.errors import InputError, whole_number
from riskscale.inputs.schema import Input
from riskscale.options.tbt import EvaluateOptions, FitOptions
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location
from riskscale.tbt.balance import NEIGHBOURS
from riskscale.tbt.claims import Claims, distances
from riskscale.tbt.figures import ROC_FARS, Curves, roc_png, thresholds_png
from riskscale.tbt.graph import class_labels, sample_shape
from riskscale.tbt.model import Model, Preprocessing
from riskscale.tbt.moments import class_sums
from riskscale.tbt.samples import check_finite, slabs
from riskscale.tbt.training import train

log = logging.getLogger("riskscale")
MAX_VALUES = 1 << 26
MARKER = "evaluation.json"
FILES = ("roc.png", "thresholds.png", MARKER)


@dataclass(frozen=True)
class Protocol:
    train_per_subject: int
    enrol: str  # "one" of the training samples, or their "mean".
    hold_out_subjects: int  # If any, these subjects are never trained on, and only they are tested.
    splits: int
    seed: int


@dataclass(frozen=True)
class Outcome:
    """What one method achieved on one split."""

    configuration: str
    figures: dict[str, float]  # Named as the fields of ``Row``.
    curves: Curves


@dataclass(frozen=True)
class Spread:
    """The mean and the standard deviation of a figure over the splits."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class Row:
    """The figures of one method in one configuration."""

    method: str
    configuration: str
    eer: Spread
    rank1: Spread
    far: Spread  # At the stored threshold, as is frr.
    frr: Spread
    threshold_cv: Spread  # The coefficient of variation of the classes' mean distances to their nearest centres.
    probe_threshold_cv: Spread  # That of the classes' own equal-error thresholds on the probes.


@dataclass(frozen=True)
class Evaluation:
    rows: tuple[Row, ...]
    protocol: Protocol
    preprocessing: Preprocessing
    subjects: int
    format_version: int = 1


def evaluate(
    options: EvaluateOptions, requests: list[FitOptions], data: Input, draft: Location, scratch: Location
) -> Evaluation:
    """Measure every request on every split, and write the ``FILES`` to ``draft``."""
    prepare = Preprocessing.of(sample_shape(data), options)
    labels, each = _with_probes(class_labels(data), options.train_per_subject)
    subjects = int(labels.max()) + 1
    if len(labels) * max(prepare.width, subjects) > MAX_VALUES:
        raise InputError(
            f"Evaluation works in memory: the samples, times the features or the subjects, may be {MAX_VALUES:,} "
            "at most. Evaluate a part, or use 'tbt train' and 'audit --transform'."
        )
    if unseen := options.hold_out_subjects:
        unseen = whole_number(unseen, "--hold-out-subjects", 2, subjects - 2)
    protocol = Protocol(each, options.enrol, unseen, options.splits, options.seed)
    with cluster_for(scratch, data.shared_files, options.workers, options.scheduler) as client:
        samples = data.variables[data.main].share(scratch / "samples")
        calls = [(samples, prepare, labels, protocol, split, requests) for split in range(protocol.splits)]
        by_request = list(zip(*run_all(client, "Evaluating", _run_split, calls), strict=True))
    rows = tuple(_row(request, outcomes) for request, outcomes in zip(requests, by_request, strict=True))
    evaluation = Evaluation(rows, protocol, prepare, subjects)
    curves = {
        (row.method, row.configuration): [outcome.curves for outcome in outcomes]
        for row, outcomes in zip(rows, by_request, strict=True)
    }
    contents = roc_png(curves), thresholds_png(curves), msgspec.json.format(msgspec.json.encode(evaluation))
    for name, content in zip(FILES, contents, strict=True):
        (draft / name).write(content)
    return evaluation


def fit_requests(options: EvaluateOptions) -> list[FitOptions]:
    """Each method in each configuration, and damped TBT in none."""
    request = partial(FitOptions, rounds=options.rounds, seed=options.seed)
    sizes: Sequence[tuple[int | None, int | None]] = options.dimensions or [(None, None)]
    requests = [request(method=method, pca=pca, dim=dim) for pca, dim in sizes for method in options.methods]
    if "damped-tbt" in options.methods:
        requests.append(request(method="damped-tbt"))
    return list(dict.fromkeys(requests))


def _with_probes(labels: np.ndarray, train_per_subject: int) -> tuple[np.ndarray, int]:
    """Number the subjects that have a sample left to test with. The others get -1."""
    counts = np.bincount(labels)
    if len(counts) < 2 or (most := int(np.sort(counts)[-2]) - 1) < 2:
        raise InputError("Evaluation needs at least 2 classes (subjects) with at least 3 samples each.")
    each = whole_number(train_per_subject, "--train-per-subject", 2, most)
    if few := int((counts <= each).sum()):
        log.warning("%s subjects have no sample left to test with, and are left out.", f"{few:,}")
    return np.where(counts > each, np.cumsum(counts > each) - 1, -1)[labels], each


def _row(request: FitOptions, outcomes: tuple[Outcome, ...]) -> Row:
    values = {name: np.array([outcome.figures[name] for outcome in outcomes]) for name in outcomes[0].figures}
    spreads = {name: Spread(float(v.mean()), float(v.std(ddof=len(v) > 1))) for name, v in values.items()}
    return Row(request.method, outcomes[0].configuration, **spreads)


def _run_split(
    samples: StoredArray,
    prepare: Preprocessing,
    labels: np.ndarray,
    protocol: Protocol,
    split: int,
    requests: list[FitOptions],
) -> list[Outcome]:
    """Draw one split, and train and measure every request on it. A label of -1 leaves a sample out."""
    vectors, rng = np.empty((len(labels), prepare.width)), np.random.default_rng([protocol.seed, split])
    for at, values in slabs(samples, slice(0, len(labels))):
        vectors[at] = prepare(values)
        check_finite(vectors[at], at.start)
    rows = rng.permutation(np.flatnonzero(labels >= 0))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    subject = labels[rows]
    place = np.arange(len(rows)) - np.searchsorted(subject, subject)
    known = place < protocol.train_per_subject
    tested = trained = np.ones(len(rows), bool)
    if protocol.hold_out_subjects:
        tested = rng.permutation(subject[-1] + 1)[subject] < protocol.hold_out_subjects
        trained = ~tested

    def part(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vectors[rows[chosen]], np.unique(subject[chosen], return_inverse=True)[1]

    training, classes = part(known & trained)
    plain = Preprocessing((prepare.width,), None, False)
    models = train(requests, training, plain, classes)
    centres = class_sums(*part(known & tested))[1] / protocol.train_per_subject
    templates = centres if protocol.enrol == "mean" else part(tested & (place == 0))[0]
    probes, owner = part(tested & ~known)
    return [_judge(*pair, centres, templates, probes, owner) for pair in zip(requests, models, strict=True)]


def _judge(
    request: FitOptions, model: Model, centres: np.ndarray, templates: np.ndarray, probes: np.ndarray, owner: np.ndarray
) -> Outcome:
    """Measure a model. ``owner`` gives each probe's subject, as a row of ``templates`` and of ``centres``."""
    found = distances(model.transform(probes), model.transform(templates))
    own = owner[:, None] == np.arange(len(templates))
    claims, nearest = Claims.of(found, own), found == found.min(axis=1, keepdims=True)
    by_probes = np.array([Claims.of(*pair).equal_error()[0] for pair in zip(found.T, own.T, strict=True)])
    points = model.transform(centres)
    by_centres = np.sort(distances(points, points))[:, 1 : NEIGHBOURS + 1].mean(axis=1)
    figures: dict[str, Any] = {
        "eer": claims.equal_error()[1],
        "rank1": np.mean(nearest[own] / nearest.sum(axis=1)),
        "far": claims.far(model.threshold),
        "frr": claims.frr(model.threshold),
        "threshold_cv": by_centres.std() / by_centres.mean(),
        "probe_threshold_cv": by_probes.std() / by_probes.mean(),
    }
    recipe, automatic = model.record.recipe, request.method == "damped-tbt" and request.pca is None
    at_fars = np.minimum(ROC_FARS * len(claims.impostor), len(claims.impostor) - 1).astype(int)
    curves = Curves(claims.frr(claims.impostor[at_fars]), by_centres / by_centres.mean(), by_probes / by_probes.mean())
    return Outcome("auto" if automatic else f"P{recipe.pca}L{recipe.dim}", figures, curves)
