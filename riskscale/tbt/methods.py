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
# Two floors that keep the shrunken Sw invertible even if Sw is zero. Both are shares of the greatest principal scatter.
_LEAST_TRACE_WITHIN = 1e-9
_LEAST_SHRINKING = 1e-11


def pca_lda(moments: Moments, pca: int, dim: int) -> np.ndarray:
    """Equation 4, Sb p = λ Sw p, within the first principal components, with columns of unit length.

    The total scatter stands in for Sw. It gives the same eigenvectors, and is never singular here.
    """
    scatters, axes = moments.principal
    whitening = 1 / np.sqrt(scatters[:pca])
    whitened_between = whitening[:, None] * moments.principal_between[:pca, :pca] * whitening
    directions = whitening[:, None] * _leading_eigenvectors(whitened_between, dim)
    directions /= np.linalg.norm(directions, axis=0)
    return axes[:, :pca] @ directions


def shrinkage_lda(moments: Moments, shrinkage: float, pca: int, dim: int) -> np.ndarray:
    """LDA with a multiple of the identity added to Sw. The result turns that sum into the identity matrix.

    The multiple is ``shrinkage`` times the mean within-class scatter of an axis.
    """
    scatters, axes = moments.principal
    between = moments.principal_between[:pca, :pca]
    within = np.diag(scatters[:pca]) - between
    mean_within = max(np.trace(within), _LEAST_TRACE_WITHIN * scatters[0]) / min(pca, moments.most_pca)

    within_scatters, within_axes = np.linalg.eigh(within)
    within_scatters = np.maximum(within_scatters, 0)  # Rounding can leave some below zero, once an outlier is held out.
    shrunken_scatters = within_scatters + shrinkage * mean_within + _LEAST_SHRINKING * scatters[0]
    whitening = within_axes / np.sqrt(shrunken_scatters)

    directions = whitening @ _leading_eigenvectors(whitening.T @ between @ whitening, dim)
    return axes[:, :pca] @ directions


def _leading_eigenvectors(symmetric: np.ndarray, count: int) -> np.ndarray:
    _, least_first = np.linalg.eigh(symmetric)
    greatest_first = least_first[:, ::-1]
    return greatest_first[:, :count]


def compact(moments: Moments, transform: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """Equation 15, T = (XX')⁺ XM', in which XM' is Sb T because X is centred.

    A ridge, in units of the mean within-class scatter of an axis, pulls the solution towards the old transform.
    """
    scatters, axes = moments.principal
    total_within = scatters.sum() - np.trace(moments.principal_between)
    pull = ridge * total_within / moments.most_pca
    old = axes.T @ transform  # On the principal axes, XX' is diagonal.
    new = (moments.principal_between @ old + pull * old) / (scatters + pull)[:, None]
    return axes @ new


def axes_and_scales(transform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equations 5 and 6, T = UΛ: U, and the diagonal of Λ scaled to unit length. Signs are fixed, to be repeatable."""
    axes, scales, _ = np.linalg.svd(transform, full_matrices=False)
    row_of_largest = np.abs(axes).argmax(axis=0)
    largest_entries = axes[row_of_largest, np.arange(axes.shape[1])]
    return axes * np.sign(largest_entries), scales / np.linalg.norm(scales)


def step_size(old: np.ndarray, new: np.ndarray) -> float:
    """‖TT' − SS'‖ in the Frobenius norm. Its square is ‖T'T‖² + ‖S'S‖² − 2‖T'S‖², which needs only small products."""
    old_with_old = np.sum((old.T @ old) ** 2)
    new_with_new = np.sum((new.T @ new) ** 2)
    old_with_new = np.sum((old.T @ new) ** 2)
    square = old_with_old + new_with_new - 2 * old_with_new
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
class Fitting:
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
        nearest = self.search(self.centres, self.transform)
        return NeighbourDistances.of(self.centres, self.axes, nearest)

    def take_round(self, damping: float | None, ridge: float | None) -> None:
        """Balance (as published, if there is no damping), and then compact if there is a ridge."""
        old = self.transform
        neighbours = self.neighbours()
        imbalance = neighbours.imbalance(self.scales)
        scales = neighbours.published() if damping is None else neighbours.damped(self.scales, damping)
        self.scales = scales / np.linalg.norm(scales)
        if ridge is not None:
            compacted = compact(self.moments, self.transform, ridge)
            self.axes, self.scales = axes_and_scales(compacted)
        self.rounds.append(Round(imbalance, step_size(old, self.transform)))

    def balance_along_centres(self, damping: float) -> None:
        """Balance on the principal axes of the centres, where an outlying class has an axis nearly to itself."""
        old = self.transform
        _, principal_axes_of_centres = np.linalg.eigh(old.T @ self.moments.between @ old)
        turned = old @ principal_axes_of_centres
        nearest = self.search(self.centres, old)
        neighbours = NeighbourDistances.of(self.centres, turned, nearest)
        unit_scales = np.ones(len(self.scales))  # The turned axes already carry the old scales.
        balanced = turned * neighbours.damped(unit_scales, damping)
        self.axes, self.scales = axes_and_scales(balanced)
        self.rounds.append(Round(neighbours.imbalance(unit_scales), step_size(old, self.transform)))


def starting_transform(recipe: Recipe, moments: Moments) -> np.ndarray:
    """The transform before any round. Holding samples out can lower the rank, so ``pca`` is cut to fit."""
    if recipe.method == "eigenfaces":
        return moments.principal.axes[:, : recipe.dim]
    if recipe.shrinkage is None:
        return pca_lda(moments, min(recipe.pca, moments.most_pca), recipe.dim)
    return shrinkage_lda(moments, recipe.shrinkage, min(recipe.pca, moments.rank), recipe.dim)


def fit(recipe: Recipe, moments: Moments, search: Search, classes: np.ndarray | slice = slice(None)) -> Fitting:
    """Run the recipe's method. Only the centres of ``classes`` are balanced, which makes tuning quick."""
    axes, scales = axes_and_scales(starting_transform(recipe, moments))
    fitted = Fitting(moments=moments, centres=moments.centres[classes], search=search, axes=axes, scales=scales)
    if recipe.method == "s-tbt":
        fitted.take_round(damping=None, ridge=None)
    elif recipe.method == "tbt":
        while len(fitted.rounds) < recipe.rounds and not fitted.converged:
            fitted.take_round(damping=None, ridge=0.0)
    elif recipe.method == "damped-tbt":
        fitted.take_round(recipe.damping, recipe.ridge)
        fitted.balance_along_centres(recipe.damping or 0)
    return fitted
