"""Samples that are held out of a fit in turn, to choose settings and to learn the threshold."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from riskscale.tbt.claims import Claims, distances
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
