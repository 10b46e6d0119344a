"""One split of the paper's protocol: train on a few samples of each subject, enrol, and try the others."""

from dataclasses import dataclass

import numpy as np

from riskscale.tbt.balance import NEIGHBOURS
from riskscale.tbt.claims import Claims, distances
from riskscale.tbt.model import Model, Preprocessing
from riskscale.tbt.moments import class_sums
from riskscale.tbt.samples import Engine, InMemory, Samples, check_finite, slabs
from riskscale.tbt.training import Request, Trainer

ROC_FARS = np.geomspace(1e-4, 1, 121)


@dataclass(frozen=True)
class Protocol:
    train_per_subject: int
    enrol: str  # "one" of the training samples, or their "mean".
    hold_out_subjects: int  # If any, these subjects are never trained on, and only they are tested.
    splits: int
    seed: int


@dataclass(frozen=True)
class Outcome:
    """Of one method on one split."""

    label: str
    figures: dict[str, float]
    roc: np.ndarray  # FRR at each of ROC_FARS.
    centre_thresholds: np.ndarray
    probe_thresholds: np.ndarray


def run_split(
    samples: Samples,
    prepare: Preprocessing,
    labels: np.ndarray,
    protocol: Protocol,
    split: int,
    requests: list[Request],
) -> list[Outcome]:
    """A label of -1 leaves a sample out."""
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
    models = Trainer(Engine(), InMemory(training), plain, classes, protocol.seed).train(*requests)
    centres = class_sums(*part(known & tested))[1] / protocol.train_per_subject
    templates = centres if protocol.enrol == "mean" else part(tested & (place == 0))[0]
    probes, owner = part(tested & ~known)
    return [_judge(*pair, centres, templates, probes, owner) for pair in zip(requests, models, strict=True)]


def _judge(
    request: Request, model: Model, centres: np.ndarray, templates: np.ndarray, probes: np.ndarray, owner: np.ndarray
) -> Outcome:
    found = distances(model.transform(probes), model.transform(templates))
    own = owner[:, None] == np.arange(len(templates))
    claims, nearest = Claims.of(found, own), found == found.min(axis=1, keepdims=True)
    by_probes = np.array([Claims.of(*pair).equal_error()[0] for pair in zip(found.T, own.T, strict=True)])
    points = model.transform(centres)
    by_centres = np.sort(distances(points, points))[:, 1 : NEIGHBOURS + 1].mean(axis=1)
    figures = {
        "eer": claims.equal_error()[1],
        "rank1": np.mean(nearest[own] / nearest.sum(axis=1)),
        "far": claims.far(model.threshold),
        "frr": claims.frr(model.threshold),
        "threshold_cv": by_centres.std() / by_centres.mean(),
        "probe_threshold_cv": by_probes.std() / by_probes.mean(),
    }
    recipe, automatic = model.record.recipe, request.method == "damped-tbt" and request.pca is None
    return Outcome(
        "auto" if automatic else f"P{recipe.pca}L{recipe.dim}",
        {name: float(value) for name, value in figures.items()},
        claims.frr(claims.impostor[np.minimum(ROC_FARS * len(claims.impostor), len(claims.impostor) - 1).astype(int)]),
        by_centres / by_centres.mean(),
        by_probes / by_probes.mean(),
    )
