"""The five methods, each of which turns the samples' ``Moments`` into a transform.

Every method starts from a subspace: principal components (Eigenfaces), or linear discriminant analysis (LDA). The TBT
methods then take rounds of two steps. *Balance* rescales the axes (see ``balance``), and *compact* pulls each class's
samples towards its centre. ``fit`` puts the steps together.

As in the paper, Sb and Sw are the scatter matrices between and within classes.
"""

from dataclasses import dataclass, field

import numpy as np

from riskscale.tbt.balance import NeighbourDistances, Search
from riskscale.tbt.moments import Moments

CONVERGED_BELOW = 0.1  # TBT as published stops after a round whose step is smaller.


def pca_lda(moments: Moments, pca: int, dim: int) -> np.ndarray:
    """Equation 4 within the first principal components, with columns of unit length.

    The total scatter stands in for Sw. It gives the same eigenvectors, and is never singular here.
    """
    values, axes = moments.principal
    whitening = 1 / np.sqrt(values[:pca])
    vectors = np.linalg.eigh(whitening[:, None] * moments.principal_between[:pca, :pca] * whitening)[1]
    directions = whitening[:, None] * vectors[:, ::-1][:, :dim]
    return axes[:, :pca] @ (directions / np.linalg.norm(directions, axis=0))


def shrinkage_lda(moments: Moments, shrinkage: float, pca: int, dim: int) -> np.ndarray:
    """LDA with a multiple of the identity added to Sw. The result turns that sum into the identity matrix."""
    values, axes = moments.principal
    between = moments.principal_between[:pca, :pca]
    within = np.diag(values[:pca]) - between
    level = max(np.trace(within), 1e-9 * values[0]) / min(pca, moments.most_pca)
    spreads, turn = np.linalg.eigh(within)  # Rounding can leave some below zero, once an outlier is held out.
    whitening = turn / np.sqrt(np.maximum(spreads, 0) + shrinkage * level + 1e-11 * values[0])
    vectors = np.linalg.eigh(whitening.T @ between @ whitening)[1]
    return axes[:, :pca] @ (whitening @ vectors[:, ::-1][:, :dim])


def compact(moments: Moments, transform: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """Equation 15, T = (XX')⁺ XM', in which XM' is Sb T because X is centred.

    A ridge, in units of the mean within-class scatter of an axis, pulls the solution towards the old transform.
    """
    values, axes = moments.principal
    pull = ridge * (values.sum() - np.trace(moments.principal_between)) / moments.most_pca
    old = axes.T @ transform
    return axes @ ((moments.principal_between @ old + pull * old) / (values + pull)[:, None])


def axes_and_scales(transform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equations 5 and 6: U and the diagonal of Λ, here of unit Frobenius norm. Signs are fixed, to be repeatable."""
    axes, scales, _ = np.linalg.svd(transform, full_matrices=False)
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return axes * signs, scales / np.linalg.norm(scales)


def step_size(old: np.ndarray, new: np.ndarray) -> float:
    """‖TT' − SS'‖ in the Frobenius norm, without forming either product."""
    square = np.sum((old.T @ old) ** 2) + np.sum((new.T @ new) ** 2) - 2 * np.sum((old.T @ new) ** 2)
    return float(np.sqrt(max(square, 0)))


@dataclass(frozen=True)
class Recipe:
    """A method with all of its settings. The last three belong to damped TBT."""

    method: str
    pca: int
    dim: int
    rounds: int = 0  # The most that TBT as published may take.
    shrinkage: float | None = None  # None starts from the paper's PCA+LDA.
    ridge: float | None = None  # None leaves out the compactness step.
    damping: float | None = None  # None only while tuning, before one is chosen.


@dataclass(frozen=True)
class Round:
    imbalance: float  # When the round began.
    step: float  # How much the round changed the transform: see ``step_size``.


@dataclass
class Fit:
    """A transform while it is being fitted, held as the paper's U (``axes``) and Λ (``scales``)."""

    moments: Moments
    centres: np.ndarray  # Of the classes to balance.
    search: Search
    axes: np.ndarray
    scales: np.ndarray
    rounds: list[Round] = field(default_factory=list)

    @property
    def transform(self) -> np.ndarray:
        return self.axes * self.scales

    @property
    def converged(self) -> bool:
        return bool(self.rounds) and self.rounds[-1].step < CONVERGED_BELOW

    def neighbours(self) -> NeighbourDistances:
        return NeighbourDistances.of(self.centres, self.axes, self.search(self.centres, self.transform))

    def take_round(self, damping: float | None, ridge: float | None) -> None:
        """Balance (as published, if there is no damping), and then compact if there is a ridge."""
        old, neighbours = self.transform, self.neighbours()
        imbalance = neighbours.imbalance(self.scales)
        scales = neighbours.published() if damping is None else neighbours.damped(self.scales, damping)
        self.scales = scales / np.linalg.norm(scales)
        if ridge is not None:
            self.axes, self.scales = axes_and_scales(compact(self.moments, self.transform, ridge))
        self.rounds.append(Round(imbalance, step_size(old, self.transform)))

    def balance_along_centres(self, damping: float) -> None:
        """Balance on the principal axes of the centres, where an outlying class has an axis nearly to itself."""
        old = self.transform
        turned = old @ np.linalg.eigh(old.T @ self.moments.between @ old)[1]
        neighbours, ones = (
            NeighbourDistances.of(self.centres, turned, self.search(self.centres, old)),
            np.ones(len(self.scales)),
        )
        self.axes, self.scales = axes_and_scales(turned * neighbours.damped(ones, damping))
        self.rounds.append(Round(neighbours.imbalance(ones), step_size(old, self.transform)))


def starting_transform(recipe: Recipe, moments: Moments) -> np.ndarray:
    """The transform before any round. Holding samples out can lower the rank, so ``pca`` is cut to fit."""
    if recipe.method == "eigenfaces":
        return moments.principal[1][:, : recipe.dim]
    if recipe.shrinkage is None:
        return pca_lda(moments, min(recipe.pca, moments.most_pca), recipe.dim)
    return shrinkage_lda(moments, recipe.shrinkage, min(recipe.pca, moments.rank), recipe.dim)


def fit(recipe: Recipe, moments: Moments, search: Search, classes: np.ndarray | slice = slice(None)) -> Fit:
    """Run the recipe's method. Only the centres of ``classes`` are balanced, which makes tuning quick."""
    fitted = Fit(moments, moments.centres[classes], search, *axes_and_scales(starting_transform(recipe, moments)))
    if recipe.method == "s-tbt":
        fitted.take_round(None, None)
    elif recipe.method == "tbt":
        while len(fitted.rounds) < recipe.rounds and not fitted.converged:
            fitted.take_round(None, 0.0)
    elif recipe.method == "damped-tbt":
        fitted.take_round(recipe.damping, recipe.ridge)
        fitted.balance_along_centres(recipe.damping or 0)
    return fitted
