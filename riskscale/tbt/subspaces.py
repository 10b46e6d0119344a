"""Starting subspaces, and the step that makes classes compact. Equation numbers are the paper's."""

import numpy as np

from riskscale.tbt.moments import Moments


def eigenfaces(moments: Moments, dim: int) -> np.ndarray:
    return moments.principal[1][:, :dim]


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
    """LDA with a multiple of the identity added to Sw, scaled so that this sum is white."""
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
