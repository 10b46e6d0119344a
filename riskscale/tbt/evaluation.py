"""Compare the methods by the paper's protocol: run them on random ``splits``, and sum up the outcomes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from riskscale.errors import InputError, whole_number
from riskscale.inputs.schema import Input
from riskscale.options.tbt import EvaluateOptions, FitOptions
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all
from riskscale.storage.location import Location
from riskscale.tbt.figures import roc_png, thresholds_png
from riskscale.tbt.graph import class_labels, sample_shape, without_failed_captures
from riskscale.tbt.model import Preprocessing
from riskscale.tbt.samples import LEFT_OUT
from riskscale.tbt.splits import Outcome, Protocol, run_split

log = logging.getLogger("riskscale")
MAX_VALUES = 1 << 26  # In the largest array of a split, which is then 512 MiB.
MARKER = "evaluation.json"
_ROC = "roc.png"
_THRESHOLDS = "thresholds.png"
FILES = (_ROC, _THRESHOLDS, MARKER)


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
    labels = class_labels(data)
    _check_fits_in_memory(len(labels), prepare.width)  # Before any sample is read.

    with cluster_for(scratch, data.shared_files, options.workers, options.scheduler) as client:
        samples = data.variables[data.main].share(scratch / "samples")
        labels = without_failed_captures(client, samples, labels)
        train_per_subject = _checked_train_per_subject(labels, options.train_per_subject)
        labels = _only_subjects_with_probes(labels, train_per_subject)
        subjects = int(labels.max()) + 1
        _check_fits_in_memory(len(labels), subjects)
        protocol = _protocol(options, train_per_subject, subjects)
        calls = [(samples, prepare, labels, protocol, number, requests) for number in range(protocol.splits)]
        outcomes_by_split = run_all(client, "Evaluating", run_split, calls)
    outcomes_by_request = list(zip(*outcomes_by_split, strict=True))

    rows = tuple(_row(request, outcomes) for request, outcomes in zip(requests, outcomes_by_request, strict=True))
    evaluation = Evaluation(rows=rows, protocol=protocol, preprocessing=prepare, subjects=subjects)
    _write_files(draft, evaluation, outcomes_by_request)
    return evaluation


def fit_requests(options: EvaluateOptions) -> list[FitOptions]:
    """Each method in each configuration, and damped TBT in none."""
    request = partial(FitOptions, rounds=options.rounds, seed=options.seed)
    dimensions: Sequence[tuple[int | None, int | None]] = options.dimensions or [(None, None)]
    requests = [request(method=method, pca=pca, dim=dim) for pca, dim in dimensions for method in options.methods]
    if "damped-tbt" in options.methods:
        requests.append(request(method="damped-tbt"))
    return list(dict.fromkeys(requests))


def _checked_train_per_subject(labels: np.ndarray, train_per_subject: int) -> int:
    """Training needs two samples of a subject, and at least two subjects must have a probe left over."""
    counts = np.bincount(labels[labels != LEFT_OUT])
    second_largest = int(np.sort(counts)[-2]) if len(counts) >= 2 else 0
    if second_largest < 3:
        raise InputError("Evaluation needs at least 2 classes (subjects) with at least 3 samples each.")
    return whole_number(train_per_subject, "--train-per-subject", 2, second_largest - 1)


def _only_subjects_with_probes(labels: np.ndarray, train_per_subject: int) -> np.ndarray:
    """New labels, from 0, for the subjects that have a sample left to test with. The others get ``LEFT_OUT``."""
    has_probes = np.bincount(labels[labels != LEFT_OUT]) > train_per_subject
    without_probes = np.count_nonzero(~has_probes)
    if without_probes:
        log.warning("%s subjects have no sample left to test with, and are left out.", f"{without_probes:,}")
    new_label = np.where(has_probes, np.cumsum(has_probes) - 1, LEFT_OUT)
    return np.where(labels == LEFT_OUT, LEFT_OUT, new_label[labels])


def _check_fits_in_memory(samples: int, values_per_sample: int) -> None:
    if samples * values_per_sample > MAX_VALUES:
        raise InputError(
            f"Evaluation works in memory: the samples, times the features or the subjects, may be {MAX_VALUES:,} "
            "at most. Evaluate a part, or use 'tbt train' and 'audit --transform'."
        )


def _protocol(options: EvaluateOptions, train_per_subject: int, subjects: int) -> Protocol:
    hold_out_subjects = options.hold_out_subjects
    if hold_out_subjects:  # Testing needs two subjects, and so does training.
        hold_out_subjects = whole_number(hold_out_subjects, "--hold-out-subjects", 2, subjects - 2)
    return Protocol(
        train_per_subject=train_per_subject,
        enrol=options.enrol,
        hold_out_subjects=hold_out_subjects,
        splits=options.splits,
        seed=options.seed,
    )


def _row(request: FitOptions, outcomes: Sequence[Outcome]) -> Row:
    return Row(
        method=request.method,
        configuration=outcomes[0].configuration,
        eer=_spread([outcome.eer for outcome in outcomes]),
        rank1=_spread([outcome.rank1 for outcome in outcomes]),
        far=_spread([outcome.far for outcome in outcomes]),
        frr=_spread([outcome.frr for outcome in outcomes]),
        threshold_cv=_spread([outcome.threshold_cv for outcome in outcomes]),
        probe_threshold_cv=_spread([outcome.probe_threshold_cv for outcome in outcomes]),
    )


def _spread(values: list[float]) -> Spread:
    ddof = 1 if len(values) > 1 else 0  # One split has no sample deviation, and is given 0.
    return Spread(mean=float(np.mean(values)), deviation=float(np.std(values, ddof=ddof)))


def _write_files(draft: Location, evaluation: Evaluation, outcomes_by_row: Sequence[Sequence[Outcome]]) -> None:
    curves = {}
    for row, outcomes in zip(evaluation.rows, outcomes_by_row, strict=True):
        curves[row.method, row.configuration] = [outcome.curves for outcome in outcomes]
    (draft / _ROC).write(roc_png(curves))
    (draft / _THRESHOLDS).write(thresholds_png(curves))
    (draft / MARKER).write(msgspec.json.format(msgspec.json.encode(evaluation)))
