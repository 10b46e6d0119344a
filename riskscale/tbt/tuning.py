"""Choose the settings of damped TBT on held-out samples, a few at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskscale.tbt.methods import Recipe, fit, start
from riskscale.tbt.moments import Moments
from riskscale.tbt.nearest import search_here
from riskscale.tbt.panel import HeldOut
from riskscale.tbt.subspaces import compact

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
