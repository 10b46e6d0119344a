"""Cross-validation, to choose the settings of damped TBT and to learn every method's threshold.

A transform pulls its own training samples together, so their distances would give far too strict a threshold. Instead,
a few thousand samples are split into folds. Each fold in turn is subtracted from the moments, a transform is fitted to
the rest, and the fold's samples are tried against the other folds'.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from riskscale.tbt.balance import nearest_centres
from riskscale.tbt.claims import Claims, distances
from riskscale.tbt.methods import Recipe, compact, fit, starting_transform
from riskscale.tbt.moments import Moments

NEVER_HELD_OUT = -1  # For a sample that is never held out, and so is only ever a template.

# These bound the samples, the fits and the claims of cross-validation, however large the input is.
_MOST_CLASSES = 2000
_MOST_PROBES = 2000
_MOST_FOLDS = 10
_IMPOSTORS = 500_000  # About how many impostor claims are kept, over all folds.

# The settings to try. No one choice of them is best on both ORL and Yale B.
_SHRINKAGES = (0.003, 0.03, 0.3, 3.0)
_RIDGES = (None, 0.0, 0.3)
_DAMPINGS = (0.03, 0.1, 0.3, 1.0)
_MOST_HALVINGS = 5  # Of the dimension.
_LEAST_DIM = 32  # No halving goes below it.

_DAMPING_TOLERANCE = 0.02  # The least damping is chosen unless its loss is worse than the best by this share.
_DIM_TOLERANCE = 0.05  # Axes are dropped only for a clear gain, since identification needs them.
_LOSS_POWER = 0.25  # Of the FAR. A power below 1 gives weight to the low rates.


def shuffled_by_class(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows sorted by class, at random within each class, and the place of each in its class, from 0."""
    rows = rng.permutation(rows)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    start_of_class = np.searchsorted(labels[rows], labels[rows])
    return rows, np.arange(len(rows)) - start_of_class


def choose_folds(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to cross-validate on, in rising order, and the fold that holds each one out, or ``NEVER_HELD_OUT``.

    A fold takes at most about a tenth of all samples, so that the fit without it is like the final one.
    """
    rng = np.random.default_rng(seed)
    counts = np.bincount(labels)
    classes = _choose_classes(counts, rng)
    rows, place_in_class = shuffled_by_class(np.flatnonzero(np.isin(labels, classes)), labels, rng)
    class_size = counts[labels[rows]]

    probes_per_class = _MOST_PROBES // len(classes)
    is_held = (place_in_class < probes_per_class) & (class_size > 1)
    fold_count = min(_MOST_FOLDS, math.ceil(_MOST_FOLDS * is_held.sum() / len(labels)))
    if fold_count == 1:  # No fold may take a whole class.
        is_held &= place_in_class < class_size - 1
    fold = np.where(is_held, np.cumsum(is_held) % fold_count, NEVER_HELD_OUT)

    is_kept = place_in_class <= probes_per_class  # One more than the probes, to serve as a template.
    order = np.argsort(rows[is_kept])
    return rows[is_kept][order], fold[is_kept][order]


def _choose_classes(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some of the classes that have several samples, at random."""
    classes = rng.permutation(np.flatnonzero(counts > 1))[:_MOST_CLASSES]
    if len(classes) == 1:  # Then a class with one sample serves as the impostor.
        return np.append(classes, np.flatnonzero(counts == 1)[0])
    return classes


@dataclass(frozen=True)
class HeldOut:
    """The samples that ``choose_folds`` chose."""

    fold: np.ndarray  # The fold that holds each sample out, or NEVER_HELD_OUT.
    samples: np.ndarray
    labels: np.ndarray
    moments: Moments  # Of every sample.

    def folds(self) -> Iterator[tuple[np.ndarray, Moments]]:
        """For each fold, which samples it holds out, and the moments without them."""
        for number in np.unique(self.fold[self.fold != NEVER_HELD_OUT]):
            held = self.fold == number
            rest = self.moments.without(self.samples[held], self.labels[held])
            yield held, rest if rest.rank else self.moments  # Samples that are all alike cannot be fitted.

    def claims(self, fits: Callable[[Moments], Iterable[np.ndarray]]) -> list[Claims]:
        """For each transform that ``fits`` makes, the held-out samples' claims against the others, over all folds."""
        by_fold = []
        for held, moments in self.folds():
            by_fold.append([self._distances(transform, held, moments) for transform in fits(moments)])
        claims = []
        for folds_of_one_transform in zip(*by_fold, strict=True):
            genuine = np.sort(np.concatenate([genuine for genuine, _ in folds_of_one_transform]))
            impostor = np.sort(np.concatenate([impostor for _, impostor in folds_of_one_transform]))
            claims.append(Claims(genuine, impostor))
        return claims

    def _distances(self, transform: np.ndarray, held: np.ndarray, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """From held-out samples to the rest, in units of ``spread``: every genuine distance, and some impostors'."""
        spread = moments.spread(transform) or 1
        points = (self.samples - moments.scatter.mean) @ (transform / spread)
        to_templates = distances(points[held], points[~held])
        is_genuine = self.labels[held, None] == self.labels[~held]

        step = self._impostor_step(templates=to_templates.shape[1])
        some_distances = to_templates.ravel()[::step]
        is_impostor = ~is_genuine.ravel()[::step]
        return to_templates[is_genuine], some_distances[is_impostor]

    def _impostor_step(self, templates: int) -> int:
        """Taking every step-th pair of a probe and a template leaves about ``_IMPOSTORS``, over all folds."""
        probes = int(np.count_nonzero(self.fold != NEVER_HELD_OUT))
        step = 1 + probes * templates // _IMPOSTORS
        while math.gcd(step, templates) > 1:  # Or some templates would be skipped altogether.
            step += 1
        return step


def tune(held_out: HeldOut, pca: int | None, dim: int | None) -> Recipe:
    """Choose damped TBT's settings: the start and the ridge, then the dimension if it is open, then the damping."""
    starts = _starts(held_out.moments, pca, dim)
    with_ridges = [replace(start, ridge=ridge) for start in starts for ridge in _RIDGES]
    best = _best(held_out, with_ridges)
    if dim is None:
        with_dims = [replace(best, dim=halved) for halved in _halvings(best.dim)]
        best = _best(held_out, with_dims, _DIM_TOLERANCE)
    with_dampings = [replace(best, damping=damping) for damping in _DAMPINGS]
    return _best(held_out, with_dampings, _DAMPING_TOLERANCE)


def _starts(moments: Moments, pca: int | None, dim: int | None) -> list[Recipe]:
    """The transforms to start from: shrinkage LDA at each shrinkage, and plain PCA+LDA where it can be fitted."""
    components = pca or moments.rank
    width = dim or min(len(moments.counts) - 1, components)
    starts = [Recipe("damped-tbt", pca=components, dim=width, shrinkage=shrinkage) for shrinkage in _SHRINKAGES]

    least_pca = dim or 1
    plain_pcas = [pca] if pca else [moments.most_pca, moments.most_pca // 2]
    for plain_pca in plain_pcas:
        if least_pca <= plain_pca <= moments.most_pca:
            starts.append(Recipe("damped-tbt", pca=plain_pca, dim=min(width, plain_pca)))
    return starts


def _halvings(dim: int) -> list[int]:
    """``dim``, half of it, a quarter, and so on."""
    smaller = [dim // 2**halvings for halvings in range(1, _MOST_HALVINGS + 1)]
    return [dim, *(halved for halved in smaller if halved >= _LEAST_DIM)]


def _best(held_out: HeldOut, recipes: list[Recipe], tolerance: float = 0.0) -> Recipe:
    """The first recipe whose loss is within the tolerance of the least."""
    if len(recipes) == 1:
        return recipes[0]
    fits = partial(_trial_transforms, recipes, np.unique(held_out.labels))
    losses = [_loss(claims) for claims in held_out.claims(fits)]
    is_good_enough = np.array(losses) <= (1 + tolerance) * min(losses)
    first_good_enough = int(np.argmax(is_good_enough))
    return recipes[first_good_enough]


def _trial_transforms(recipes: list[Recipe], classes: np.ndarray, moments: Moments) -> Iterator[np.ndarray]:
    """The transform of each recipe. One that has no damping yet is not balanced, and others only on ``classes``."""
    last_start: dict[Recipe, np.ndarray] = {}  # Recipes in a row that differ only in the ridge share it.
    for recipe in recipes:
        if recipe.damping is not None:
            yield fit(recipe, moments, nearest_centres, classes).transform
            continue
        without_ridge = replace(recipe, ridge=None)
        if without_ridge not in last_start:
            last_start = {without_ridge: starting_transform(recipe, moments)}
        start = last_start[without_ridge]
        yield start if recipe.ridge is None else compact(moments, start, recipe.ridge)


def _loss(claims: Claims) -> float:
    """The mean of a root of the FAR at which each genuine claim is accepted. The EER of a few samples is too coarse."""
    accepting_thresholds = np.nextafter(claims.genuine, np.inf)
    return float(np.mean(claims.far(accepting_thresholds) ** _LOSS_POWER))
