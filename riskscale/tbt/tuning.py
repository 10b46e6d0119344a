"""Samples that are held out of a fit in turn, to choose settings and to learn the threshold.

Choose the settings of damped TBT on held-out samples, a few at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from riskscale.tbt.balance import search_here
from riskscale.tbt.claims import Claims, distances
from riskscale.tbt.methods import Recipe, compact, fit, start
from riskscale.tbt.moments import Moments

PANEL_CLASSES = 2000
_PROBES, _MOST_FOLDS, _IMPOSTORS = 2000, 10, 500_000


@dataclass(frozen=True)
class Panel:
    rows: np.ndarray  # Of the input, rising.
    fold: np.ndarray  # The fold that holds each one out, or -1.

    @classmethod
    def choose(cls, labels: np.ndarray, seed: int) -> Self:
        """A fold takes at most about a tenth of the samples, so that its fit is like the final one."""
        rng, counts = np.random.default_rng(seed), np.bincount(labels)
        classes = rng.permutation(np.flatnonzero(counts > 1))[:PANEL_CLASSES]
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
        return cls(rows[kept][order], fold[kept][order])


@dataclass(frozen=True)
class HeldOut:
    panel: Panel
    samples: np.ndarray
    labels: np.ndarray
    moments: Moments  # Of every sample.

    @cached_property
    def classes(self) -> np.ndarray:
        return np.unique(self.labels)

    def folds(self) -> Iterator[tuple[np.ndarray, Moments]]:
        for number in np.unique(self.panel.fold[self.panel.fold >= 0]):
            held = self.panel.fold == number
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
        step = 1 + int((self.panel.fold >= 0).sum()) * found.shape[1] // _IMPOSTORS
        while math.gcd(step, found.shape[1]) > 1:  # Or the thinning would always meet the same templates.
            step += 1
        return found[same], found.ravel()[::step][~same.ravel()[::step]]


_SHRINKAGES = (0.003, 0.03, 0.3, 3.0)
_RIDGES = (None, 0.0, 0.3)
_DAMPINGS = (0.03, 0.1, 0.3, 1.0)
_PRICE_OF_BALANCE = 0.02  # The least damping wins unless it costs more than this share of the loss.
_LEAST_DIM, _PRICE_OF_WIDTH = 32, 0.05  # Axes are dropped only for a clear gain, since identification needs them.


def tune(held_out: HeldOut, pca: int | None, dim: int | None) -> Recipe:
    """First the start and the ridge, then the dimensions that the user left open, then the damping."""
    moments = held_out.moments
    width = dim or min(len(moments.counts) - 1, pca or moments.rank)
    starts = [Recipe("damped-tbt", pca or moments.rank, width, shrinkage=shrinkage) for shrinkage in _SHRINKAGES]
    for plain in [pca] if pca else [moments.most_pca, moments.most_pca // 2]:
        if (dim or 1) <= plain <= moments.most_pca:
            starts.append(Recipe("damped-tbt", plain, min(width, plain)))
    best = _best(held_out, [replace(recipe, ridge=ridge) for recipe in starts for ridge in _RIDGES])
    if dim is None:
        widths = [best.dim >> halvings for halvings in range(6) if not halvings or best.dim >> halvings >= _LEAST_DIM]
        best = _best(held_out, [replace(best, dim=width) for width in widths], _PRICE_OF_WIDTH)
    return _best(held_out, [replace(best, damping=damping) for damping in _DAMPINGS], _PRICE_OF_BALANCE)


def _best(held_out: HeldOut, recipes: list[Recipe], tolerance: float = 0.0) -> Recipe:
    """The first recipe whose loss is within the tolerance of the least."""

    def transforms(moments: Moments) -> Iterator[np.ndarray]:
        starts: dict[Recipe, np.ndarray] = {}
        for recipe in recipes:
            if recipe.damping is not None:
                yield fit(recipe, moments, search_here, held_out.classes).transform
                continue
            if (key := replace(recipe, ridge=None)) not in starts:
                starts = {key: start(recipe, moments)}
            yield starts[key] if recipe.ridge is None else compact(moments, starts[key], recipe.ridge)

    if len(recipes) == 1:
        return recipes[0]
    # The EER of a few held-out samples moves in steps. This counts every one, and the hard ones most.
    losses = [
        np.mean(claims.far(np.nextafter(claims.genuine, np.inf)) ** 0.25) for claims in held_out.claims(transforms)
    ]
    return recipes[int(np.argmax(np.array(losses) <= (1 + tolerance) * min(losses)))]
