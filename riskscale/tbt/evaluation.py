"""One split of the paper's protocol: train on a few samples of each subject, enrol, and try the others.

Compare the methods under the paper's protocol, a task for each split.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import numpy as np

from riskscale.data.importing.direct import opened_input
from riskscale.data.inputs import Source, locations
from riskscale.errors import InputError, whole_number
from riskscale.options import PathLike
from riskscale.options.tbt import DEFAULT_ROUNDS, METHODS
from riskscale.runtime.location import Location
from riskscale.runtime.output import Output
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all
from riskscale.tbt import figures
from riskscale.tbt.graph import class_labels, sample_shape
from riskscale.tbt.model import Preprocessing
from riskscale.tbt.protocol import Outcome, Protocol, run_split
from riskscale.tbt.training import Request

log = logging.getLogger("riskscale")
MAX_VALUES = 1 << 26
_FILES = ("roc.png", "thresholds.png", "evaluation.json")


@dataclass(frozen=True)
class Spread:
    """Over the splits."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class Row:
    method: str
    configuration: str
    eer: Spread
    rank1: Spread
    far: Spread  # At the stored threshold, as is frr.
    frr: Spread
    threshold_cv: Spread  # Of each class's mean distance to its nearest centres, the paper's stand-in.
    probe_threshold_cv: Spread  # Of each class's own equal-error threshold on the probes.


@dataclass(frozen=True)
class Evaluation:
    rows: tuple[Row, ...]
    protocol: Protocol
    preprocessing: Preprocessing
    subjects: int
    format_version: int = 1


def evaluate_tbt(
    input: Source,
    out: PathLike,
    *,
    train_per_subject: int,
    configurations: Iterable[str] = (),
    methods: Iterable[str] = METHODS,
    splits: int = 10,
    enrol: str = "one",
    hold_out_subjects: int = 0,
    rounds: int = DEFAULT_ROUNDS,
    resize: tuple[int, int] | None = None,
    equalise: bool | None = None,
    seed: int = 0,
    allow_missing_chunks: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Evaluation:
    """Write ``evaluation.json``, ``roc.png`` and ``thresholds.png`` to the folder ``out``.

    The options are those of ``riskscale tbt evaluate``. A configuration such as ``"P80L39"`` gives the PCA and the
    final dimension. Damped TBT is also run with none.
    """
    requests, folder = _requests(methods, configurations, rounds, seed), Location.of(out)
    output = Output(folder, _FILES[-1])

    def check() -> set[str]:
        present = {name for name in _FILES if (folder / name).stamp()}
        output.check_inputs(present, locations(input))
        if present and b'"train_per_subject"' not in ((folder / output.marker).read() or b""):
            raise InputError(f"{folder / min(present)} is in the way, and riskscale did not write it. Move it.")
        if present and not overwrite:
            raise InputError(f"{folder} holds an evaluation. Choose another --out, or pass --overwrite.")
        return present

    with (
        output.replacing(check) as (draft, scratch),
        opened_input(input, scratch, allow_missing_chunks, workers, scheduler) as data,
    ):
        prepare = Preprocessing.of(sample_shape(data), resize, equalise)
        labels, each = _with_probes(class_labels(data), train_per_subject)
        subjects = int(labels.max()) + 1
        if len(labels) * max(prepare.width, subjects) > MAX_VALUES:
            raise InputError(
                f"Evaluation works in memory: the samples, times the features or the subjects, may be {MAX_VALUES:,} "
                "at most. Evaluate a part, or use 'tbt train' and 'audit --transform'."
            )
        if enrol not in ("one", "mean"):
            raise InputError(f"--enrol is 'one' or 'mean', not {enrol!r}.")
        unseen = hold_out_subjects and whole_number(hold_out_subjects, "--hold-out-subjects", 2, subjects - 2)
        protocol = Protocol(each, enrol, unseen, whole_number(splits, "--splits", 1, 1000), requests[0].seed)
        with cluster_for(scratch, data.shared_files, workers, scheduler) as client:
            samples = data.variables[data.main].share(scratch / "samples")
            calls = [(samples, prepare, labels, protocol, split, requests) for split in range(protocol.splits)]
            by_request = list(zip(*run_all(client, "Evaluating", run_split, calls), strict=True))
        rows = tuple(_row(request, outcomes) for request, outcomes in zip(requests, by_request, strict=True))
        evaluation = Evaluation(rows, protocol, prepare, subjects)
        curves = {(row.method, row.configuration): outcomes for row, outcomes in zip(rows, by_request, strict=True)}
        contents = figures.roc(curves), figures.thresholds(curves), msgspec.json.format(msgspec.json.encode(evaluation))
        for name, content in zip(_FILES, contents, strict=True):
            (draft / name).write(content)
        return evaluation


def _requests(methods: Iterable[str], configurations: Iterable[str], rounds: int, seed: int) -> list[Request]:
    sizes: list[tuple[int | None, int | None]] = []
    for text in configurations:
        if not (match := re.fullmatch(r"P(\d+)\s*L(\d+)", text.strip(), re.IGNORECASE)):
            raise InputError(f"The configuration {text!r} is not of the form P80L39: the PCA and the final dimension.")
        sizes.append((int(match[1]), int(match[2])))
    methods = list(methods)
    requests = [Request.of(name, pca, dim, rounds, seed) for pca, dim in sizes or [(None, None)] for name in methods]
    if not requests:
        raise InputError(f"--methods is empty. Choose from: {', '.join(METHODS)}.")
    if any(request.method == "damped-tbt" for request in requests):
        requests.append(Request.of("damped-tbt", None, None, rounds, seed))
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


def _row(request: Request, outcomes: tuple[Outcome, ...]) -> Row:
    values = {name: np.array([outcome.figures[name] for outcome in outcomes]) for name in outcomes[0].figures}
    spreads = {name: Spread(float(v.mean()), float(v.std(ddof=len(v) > 1))) for name, v in values.items()}
    return Row(request.method, outcomes[0].label, **spreads)
