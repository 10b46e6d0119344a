"""One split of an evaluation: draw it, train every method on it, and measure them.

A few random samples of each subject train a model, one of them is enrolled, and the subject's other samples are probes.
Every probe is compared with every enrolled subject. A split is one Dask task, which holds all of the samples in memory.
"""

from dataclasses import dataclass

import numpy as np

from riskscale.options.tbt import FitOptions
from riskscale.storage.arrays import StoredArray
from riskscale.tbt.balance import NEAREST_CENTRES
from riskscale.tbt.claims import Claims, distances
from riskscale.tbt.figures import AUTO, ROC_FARS, SplitCurves
from riskscale.tbt.model import Model, Preprocessing
from riskscale.tbt.moments import class_sums
from riskscale.tbt.samples import LEFT_OUT, check_finite, slabs
from riskscale.tbt.training import train
from riskscale.tbt.tuning import shuffled_by_class


@dataclass(frozen=True)
class Protocol:
    train_per_subject: int
    enrol: str  # "one" of the training samples, or their "mean".
    hold_out_subjects: int  # If any, these subjects are never trained on, and only they are tested.
    splits: int
    seed: int


@dataclass(frozen=True)
class Outcome:
    """What one method achieved on one split. The figures are those of ``evaluation.Row``."""

    configuration: str
    eer: float
    rank1: float
    far: float
    frr: float
    threshold_cv: float
    probe_threshold_cv: float
    curves: SplitCurves


@dataclass(frozen=True)
class _Split:
    """Prepared samples, by their role. ``centres`` and ``templates`` have a row for each subject that is tested."""

    training: np.ndarray
    training_labels: np.ndarray
    centres: np.ndarray
    templates: np.ndarray
    probes: np.ndarray
    owner: np.ndarray  # Each probe's subject, as a row of ``templates``.


def run_split(
    samples: StoredArray,
    prepare: Preprocessing,
    labels: np.ndarray,
    protocol: Protocol,
    number: int,
    requests: list[FitOptions],
) -> list[Outcome]:
    """Draw the split of this number, and train and measure every request on it."""
    rng = np.random.default_rng([protocol.seed, number])
    split = _draw_split(_prepared_samples(samples, prepare, labels), labels, protocol, rng)
    already_prepared = Preprocessing(shape=(prepare.width,), resize=None, equalise=False)
    models = train(requests, split.training, already_prepared, split.training_labels)
    return [_measure(request, model, split) for request, model in zip(requests, models, strict=True)]


def _prepared_samples(samples: StoredArray, prepare: Preprocessing, labels: np.ndarray) -> np.ndarray:
    sample_count = samples.shape[0]
    vectors = np.empty((sample_count, prepare.width))
    for slab, values in slabs(samples, slice(0, sample_count)):
        vectors[slab] = prepare(values)
        check_finite(vectors[slab], slab.start, labels[slab] == LEFT_OUT)
    return vectors


def _draw_split(vectors: np.ndarray, labels: np.ndarray, protocol: Protocol, rng: np.random.Generator) -> _Split:
    rows, place_in_subject = shuffled_by_class(np.flatnonzero(labels != LEFT_OUT), labels, rng)
    subject = labels[rows]
    is_probe = place_in_subject >= protocol.train_per_subject
    if protocol.hold_out_subjects:
        place_of_subject = rng.permutation(subject.max() + 1)
        is_tested = place_of_subject[subject] < protocol.hold_out_subjects
        is_trained = ~is_tested
    else:
        is_tested = np.ones(len(rows), bool)
        is_trained = is_tested

    def labelled(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chosen samples, and their subjects numbered afresh from 0."""
        _, renumbered = np.unique(subject[chosen], return_inverse=True)
        return vectors[rows[chosen]], renumbered

    training, training_labels = labelled(is_trained & ~is_probe)
    probes, owner = labelled(is_tested & is_probe)
    enrolment, enrolment_labels = labelled(is_tested & ~is_probe)
    centres = class_sums(enrolment, enrolment_labels).sums / protocol.train_per_subject
    if protocol.enrol == "mean":
        templates = centres
    else:
        templates, _ = labelled(is_tested & (place_in_subject == 0))
    return _Split(
        training=training,
        training_labels=training_labels,
        centres=centres,
        templates=templates,
        probes=probes,
        owner=owner,
    )


def _measure(request: FitOptions, model: Model, split: _Split) -> Outcome:
    to_templates = distances(model.transform(split.probes), model.transform(split.templates))
    is_genuine = split.owner[:, None] == np.arange(len(split.templates))
    claims = Claims.of(to_templates, is_genuine)
    _, eer = claims.equal_error()
    by_centres = _thresholds_by_centres(model.transform(split.centres))
    by_probes = _thresholds_by_probes(to_templates, is_genuine)
    return Outcome(
        configuration=_configuration(request, model),
        eer=eer,
        rank1=_rank1_rate(to_templates, is_genuine),
        far=float(claims.far(model.threshold)),
        frr=float(claims.frr(model.threshold)),
        threshold_cv=by_centres.std() / by_centres.mean(),
        probe_threshold_cv=by_probes.std() / by_probes.mean(),
        curves=SplitCurves(
            roc=_frr_at_roc_fars(claims),
            centre_thresholds=by_centres / by_centres.mean(),
            probe_thresholds=by_probes / by_probes.mean(),
        ),
    )


def _configuration(request: FitOptions, model: Model) -> str:
    if request.method == "damped-tbt" and request.pca is None:
        return AUTO
    recipe = model.record.recipe
    return f"P{recipe.pca}L{recipe.dim}"


def _rank1_rate(to_templates: np.ndarray, is_genuine: np.ndarray) -> float:
    """The share of probes whose own template is the nearest. One that ties with others gets a share of the hit."""
    is_nearest = to_templates == to_templates.min(axis=1, keepdims=True)
    own_is_nearest = is_nearest[is_genuine]
    return float(np.mean(own_is_nearest / is_nearest.sum(axis=1)))


def _thresholds_by_centres(centres: np.ndarray) -> np.ndarray:
    """Each class's mean distance to its nearest other centres, which the paper takes for its best threshold."""
    rising_distances = np.sort(distances(centres, centres))
    to_neighbours = rising_distances[:, 1 : NEAREST_CENTRES + 1]  # The first is to itself.
    return to_neighbours.mean(axis=1)


def _thresholds_by_probes(to_templates: np.ndarray, is_genuine: np.ndarray) -> np.ndarray:
    """Each class's equal-error threshold, from every probe's claim to be of that class."""
    thresholds = []
    for template in range(to_templates.shape[1]):
        threshold, _ = Claims.of(to_templates[:, template], is_genuine[:, template]).equal_error()
        thresholds.append(threshold)
    return np.array(thresholds)


def _frr_at_roc_fars(claims: Claims) -> np.ndarray:
    impostors = len(claims.impostor)
    accepted_impostors = np.minimum(ROC_FARS * impostors, impostors - 1).astype(int)
    thresholds = claims.impostor[accepted_impostors]
    return claims.frr(thresholds)
