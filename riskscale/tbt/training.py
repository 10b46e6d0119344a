"""Train models from labelled samples. The command, the estimator and the evaluation all come through here.

Training reads the samples, settles the dimensions, learns the threshold by cross-validation, and then fits the
transform to all of the samples.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from riskscale.errors import InputError, whole_number
from riskscale.options.tbt import FitOptions
from riskscale.tbt.balance import Search, nearest_centres
from riskscale.tbt.methods import Recipe, fit
from riskscale.tbt.model import Model, Preprocessing, Record
from riskscale.tbt.moments import Moments
from riskscale.tbt.samples import Run, Samples, read_samples, run_here
from riskscale.tbt.tuning import HeldOut, choose_folds, tune


def recorded_request(options: FitOptions) -> dict[str, Any]:
    """The options as a model records them."""
    return {name: getattr(options, name) for name in ("method", "pca", "dim", "rounds", "seed")}


def train(
    requests: list[FitOptions],
    samples: Samples,
    prepare: Preprocessing,
    labels: np.ndarray,
    run: Run = run_here,
    search: Search = nearest_centres,
    input_fingerprint: str = "",
) -> Iterator[Model]:
    """Yield a model for each request, from one pass over the samples. The requests must share a seed.

    ``labels`` numbers the classes from 0. ``run`` and ``search`` can send the heavy work to a cluster.
    """
    counts = np.bincount(labels)
    if len(counts) < 2:
        raise InputError("All samples are of one class (subject). Training needs at least 2 classes.")
    if counts.max() < 2:
        raise InputError("No class (subject) has two samples. Training needs at least 2 samples of some class.")
    rows, fold = choose_folds(labels, requests[0].seed)
    data = read_samples(samples, prepare, labels, rows, run)
    moments = data.moments
    if not np.trace(moments.between) > 1e-20 * max(np.trace(moments.scatter.matrix), data.mean @ data.mean):
        raise InputError("Every class has the same centre, so nothing tells them apart. Check the features.")
    held_out = HeldOut(fold, data.wanted, labels[rows], moments)
    for request in requests:
        recipe = _recipe(request, held_out)
        [claims] = held_out.claims(partial(_transforms, recipe, search))
        threshold, eer = claims.equal_error()
        fitted = fit(recipe, moments, search)
        record = Record(
            request=recorded_request(request),
            recipe=recipe,
            preprocessing=prepare,
            samples=len(labels),
            classes=len(counts),
            rounds=tuple(fitted.rounds),
            converged=fitted.converged if recipe.method == "tbt" else None,
            imbalance=fitted.neighbours().imbalance(fitted.scales),
            held_out_eer=eer,
            seed=request.seed,
            input_fingerprint=input_fingerprint,
        )
        matrix = fitted.transform if data.span is None else data.span @ fitted.transform
        yield Model(matrix, data.mean, threshold * moments.spread(fitted.transform), record, data.fingerprints)


def _transforms(recipe: Recipe, search: Search, moments: Moments) -> list[np.ndarray]:
    return [fit(recipe, moments, search).transform]


def _recipe(request: FitOptions, held_out: HeldOut) -> Recipe:
    pca, dim = _dimensions(request, held_out.moments)
    if request.method == "damped-tbt":
        return tune(held_out, request.pca and pca, request.dim and dim)
    return Recipe(request.method, pca, dim, request.rounds if request.method == "tbt" else 0)


def _dimensions(request: FitOptions, moments: Moments) -> tuple[int, int]:
    """Check ``pca`` and ``dim`` against what the samples allow, and fill in those that were not given."""
    most, classes = moments.rank, len(moments.counts)
    limit = "the rank of the samples"
    if request.method not in ("eigenfaces", "damped-tbt"):
        most, limit = moments.most_pca, f"{limit}, and their number less that of the classes"
    pca = most if request.pca is None else whole_number(request.pca, f"--pca (limited by {limit})", 1, most)
    limit = limit if request.pca is None else "--pca"
    if request.method == "eigenfaces":
        most, usual = pca, pca if request.pca else min(pca, classes - 1)
    else:
        most = usual = min(pca, classes - 1)
        limit = "the number of classes, less one" if classes - 1 < pca else limit
    return pca, usual if request.dim is None else whole_number(request.dim, f"--dim (limited by {limit})", 1, most)
