"""Train models from labelled samples. The command, the estimator and the evaluation all come through here.

Training reads the samples, settles the dimensions, learns the threshold by cross-validation, and then fits the
transform to all of the samples.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from riskscale.errors import InputError, whole_number
from riskscale.options.tbt import FitOptions
from riskscale.tbt.balance import Search, nearest_centres
from riskscale.tbt.methods import Recipe, fit
from riskscale.tbt.model import Model, Preprocessing, Record
from riskscale.tbt.moments import Moments
from riskscale.tbt.samples import LEFT_OUT, Runner, Samples, TrainingData, read_samples, run_here
from riskscale.tbt.tuning import HeldOut, choose_folds, tune

_LEAST_SHARE_BETWEEN = 1e-20  # Centres that scatter by less, beside the samples' size, differ only by rounding.


def recorded_request(options: FitOptions) -> dict[str, str | int | None]:
    """The options as a model records them."""
    return {name: getattr(options, name) for name in ("method", "pca", "dim", "rounds", "seed")}


def train(
    requests: list[FitOptions],
    samples: Samples,
    prepare: Preprocessing,
    labels: np.ndarray,
    run: Runner = run_here,
    search: Search = nearest_centres,
    input_fingerprint: str = "",
) -> Iterator[Model]:
    """Yield a model for each request, from one pass over the samples. The requests must share a seed.

    ``labels`` numbers the classes from 0, or is LEFT_OUT. ``run`` and ``search`` can send the heavy work to a cluster.
    """
    labelled_rows = np.flatnonzero(labels != LEFT_OUT)
    _check_classes(labels[labelled_rows])
    chosen, fold = choose_folds(labels[labelled_rows], requests[0].seed)
    rows = labelled_rows[chosen]
    data = read_samples(samples, prepare, labels, rows, run)
    _check_centres_differ(data)
    moments = data.moments
    held_out = HeldOut(fold=fold, samples=data.wanted, labels=labels[rows], moments=moments)
    for request in requests:
        recipe = _recipe(request, held_out)
        [claims] = held_out.claims(partial(_transforms, recipe, search))
        threshold_in_spreads, eer = claims.equal_error()
        fitted = fit(recipe, moments, search)
        record = Record(
            request=recorded_request(request),
            recipe=recipe,
            preprocessing=prepare,
            samples=len(labelled_rows),
            classes=len(moments.counts),
            rounds=tuple(fitted.rounds),
            converged=fitted.converged if recipe.method == "tbt" else None,
            imbalance=fitted.neighbours().imbalance(fitted.scales),
            held_out_eer=eer,
            seed=request.seed,
            input_fingerprint=input_fingerprint,
        )
        yield Model(
            matrix=fitted.transform if data.span is None else data.span @ fitted.transform,
            mean=data.mean,
            threshold=threshold_in_spreads * moments.spread(fitted.transform),
            record=record,
            fingerprints=data.fingerprints,
        )


def _check_classes(labels: np.ndarray) -> None:
    counts = np.bincount(labels)
    if len(counts) < 2:
        raise InputError("All samples are of one class (subject). Training needs at least 2 classes.")
    if counts.max() < 2:
        raise InputError("No class (subject) has two samples. Training needs at least 2 samples of some class.")


def _check_centres_differ(data: TrainingData) -> None:
    squared_size = max(np.trace(data.moments.scatter.matrix), data.mean @ data.mean)
    centres_differ = np.trace(data.moments.between) > _LEAST_SHARE_BETWEEN * squared_size
    if not centres_differ:
        raise InputError("Every class has the same centre, so nothing tells them apart. Check the features.")


def _transforms(recipe: Recipe, search: Search, moments: Moments) -> list[np.ndarray]:
    return [fit(recipe, moments, search).transform]


def _recipe(request: FitOptions, held_out: HeldOut) -> Recipe:
    """The request, with every setting that it leaves open filled in."""
    pca = _pca(request, held_out.moments)
    dim = _dim(request, held_out.moments, pca)
    if request.method == "damped-tbt":
        given_pca = None if request.pca is None else pca
        given_dim = None if request.dim is None else dim
        return tune(held_out, given_pca, given_dim)
    rounds = request.rounds if request.method == "tbt" else 0
    return Recipe(method=request.method, pca=pca, dim=dim, rounds=rounds)


def _most_pca(method: str, moments: Moments) -> tuple[int, str]:
    """The most principal components that the method can take, and what limits them, in words."""
    if method in ("eigenfaces", "damped-tbt"):  # Neither needs the within-class scatter to have an inverse.
        return moments.rank, "the rank of the samples"
    return moments.most_pca, "the rank of the samples, and their number less that of the classes"


def _pca(request: FitOptions, moments: Moments) -> int:
    """``request.pca`` if the samples allow it, and by default the most that they allow."""
    most, limited_by = _most_pca(request.method, moments)
    if request.pca is None:
        return most
    return whole_number(request.pca, f"--pca (limited by {limited_by})", 1, most)


def _dim(request: FitOptions, moments: Moments, pca: int) -> int:
    """``request.dim`` if the samples allow it, or its default if it was not given."""
    is_lda = request.method != "eigenfaces"
    most_lda_axes = len(moments.counts) - 1
    if request.dim is None:
        keeps_every_component = not is_lda and request.pca is not None
        return pca if keeps_every_component else min(pca, most_lda_axes)

    most = pca
    if is_lda and most_lda_axes < pca:
        most = most_lda_axes
        limited_by = "the number of classes, less one"
    elif request.pca is not None:
        limited_by = "--pca"
    else:
        _, limited_by = _most_pca(request.method, moments)
    return whole_number(request.dim, f"--dim (limited by {limited_by})", 1, most)
