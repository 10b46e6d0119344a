"""Cross-validation, to choose the settings of damped TBT and to learn every method's threshold.

A transform pulls its own training samples together, so their distances would give far too strict a threshold. Instead,
a few thousand samples are split into folds. Each fold in turn is subtracted from the moments, a transform is fitted to
the rest, and the fold's samples are tried against the other folds'.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from riskscale.tbt.balance import nearest_centres
from riskscale.tbt.claims import Claims, distances
from riskscale.tbt.methods import Recipe, compact, fit, starting_transform
from riskscale.tbt.moments import Moments

_MOST_CLASSES, _PROBES, _MOST_FOLDS, _IMPOSTORS = 2000, 2000, 10, 500_000
_SHRINKAGES = (0.003, 0.03, 0.3, 3.0)
_RIDGES = (None, 0.0, 0.3)
_DAMPINGS = (0.03, 0.1, 0.3, 1.0)
_DAMPING_TOLERANCE = 0.02  # The least damping is chosen unless its loss is worse than the best by this share.
_LEAST_DIM, _DIM_TOLERANCE = 32, 0.05  # Axes are dropped only for a clear gain, since identification needs them.


def choose_folds(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to cross-validate on, in rising order, and the fold that holds each one out, or -1.

    A fold takes at most about a tenth of all samples, so that the fit without it is like the final one.
    """
    rng, counts = np.random.default_rng(seed), np.bincount(labels)
    classes = rng.permutation(np.flatnonzero(counts > 1))[:_MOST_CLASSES]
    if len(classes) == 1:  # Then a class with one sample serves as the impostor.
        classes = np.append(classes, np.flatnonzero(counts == 1)[0])
    rows = rng.permutation(np.flatnonzero(np.isin(labels, classes)))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    place, sizes = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows]), counts[labels[rows]]
    each = _PROBES // len(classes)
    held = (place < each) & (sizes > 1)
    folds = min(_MOST_FOLDS, math.ceil(_MOST_FOLDS * held.sum() / len(labels)))
    held &= (folds > 1) | (place < sizes - 1)  # No fold may take a whole class.
    fold, kept = np.where(held, np.cumsum(held) % folds, -1), place <= each
    order = np.argsort(rows[kept])
    return rows[kept][order], fold[kept][order]


@dataclass(frozen=True)
class HeldOut:
    """The samples that ``choose_folds`` chose."""

    fold: np.ndarray  # The fold that holds each sample out, or -1 if it is only ever a template.
    samples: np.ndarray
    labels: np.ndarray
    moments: Moments  # Of every sample.

    def folds(self) -> Iterator[tuple[np.ndarray, Moments]]:
        """For each fold, which samples it holds out, and the moments without them."""
        for number in np.unique(self.fold[self.fold >= 0]):
            held = self.fold == number
            rest = self.moments.without(self.samples[held], self.labels[held])
            yield held, rest if rest.rank else self.moments  # Samples that are all alike cannot be fitted.

    def claims(self, fits: Callable[[Moments], Iterable[np.ndarray]]) -> list[Claims]:
        """For each transform that ``fits`` makes, the held-out samples' claims against the others, over all folds."""
        by_fold = [[self._claims(t, held, moments) for t in fits(moments)] for held, moments in self.folds()]
        return [
            Claims(*(np.sort(np.concatenate(part)) for part in zip(*folds, strict=True)))
            for folds in zip(*by_fold, strict=True)
        ]

    def _claims(self, transform: np.ndarray, held: np.ndarray, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        points = (self.samples - moments.scatter.mean) @ (transform / (moments.spread(transform) or 1))
        found, same = distances(points[held], points[~held]), self.labels[held, None] == self.labels[~held]
        step = 1 + int((self.fold >= 0).sum()) * found.shape[1] // _IMPOSTORS
        while math.gcd(step, found.shape[1]) > 1:  # Or taking every step-th pair would skip some templates altogether.
            step += 1
        return found[same], found.ravel()[::step][~same.ravel()[::step]]


def tune(held_out: HeldOut, pca: int | None, dim: int | None) -> Recipe:
    """Choose damped TBT's settings: the start and the ridge, then the dimension if it is open, then the damping."""
    moments = held_out.moments
    width = dim or min(len(moments.counts) - 1, pca or moments.rank)
    starts = [Recipe("damped-tbt", pca or moments.rank, width, shrinkage=shrinkage) for shrinkage in _SHRINKAGES]
    for plain in [pca] if pca else [moments.most_pca, moments.most_pca // 2]:
        if (dim or 1) <= plain <= moments.most_pca:
            starts.append(Recipe("damped-tbt", plain, min(width, plain)))
    best = _best(held_out, [replace(recipe, ridge=ridge) for recipe in starts for ridge in _RIDGES])
    if dim is None:
        widths = [best.dim >> halvings for halvings in range(6) if not halvings or best.dim >> halvings >= _LEAST_DIM]
        best = _best(held_out, [replace(best, dim=width) for width in widths], _DIM_TOLERANCE)
    return _best(held_out, [replace(best, damping=damping) for damping in _DAMPINGS], _DAMPING_TOLERANCE)


def _best(held_out: HeldOut, recipes: list[Recipe], tolerance: float = 0.0) -> Recipe:
    """The first recipe whose loss is within the tolerance of the least."""

    def transforms(moments: Moments) -> Iterator[np.ndarray]:
        starts: dict[Recipe, np.ndarray] = {}
        for recipe in recipes:
            if recipe.damping is not None:
                yield fit(recipe, moments, nearest_centres, np.unique(held_out.labels)).transform
                continue
            if (key := replace(recipe, ridge=None)) not in starts:
                starts = {key: starting_transform(recipe, moments)}
            yield starts[key] if recipe.ridge is None else compact(moments, starts[key], recipe.ridge)

    if len(recipes) == 1:
        return recipes[0]
    # The EER of a few samples is too coarse a loss. This one takes the FAR at every genuine distance instead.
    losses = [
        np.mean(claims.far(np.nextafter(claims.genuine, np.inf)) ** 0.25) for claims in held_out.claims(transforms)
    ]
    return recipes[int(np.argmax(np.array(losses) <= (1 + tolerance) * min(losses)))]
