"""Least squares in two parameters, by Levenberg and Marquardt's method.

SciPy has it too, but importing its optimisers takes as long as all the rest of a forecast's work.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from riskscale.errors import CannotFitError

Residuals = Callable[[np.ndarray], np.ndarray]

_LEAST_GAIN = 2e-9  # Residuals are scaled to about 1, and a fit that is nearly exact could creep on for ever.
_NUDGE = 1e-7  # For derivatives, relative to the parameter.

# More damping makes a move shorter, and turns it straight downhill.
_FIRST_DAMPING = 1e-3
_DAMPING_RISE = 5  # The factor after a move that fails,
_DAMPING_FALL = 10  # and the divisor after one that gains.
_LEAST_DAMPING = 1e-12
_MOST_DAMPING = 1e15  # If no move gains even with this much, the point is a minimum.

# These keep the equations for a move solvable.
_SHARED_CURVATURE = 1e-6  # A parameter that has no effect is damped by this share of the curvature of both.
_LEAST_CURVATURE = 1e-100  # For when neither has an effect.


def least_squares(
    residuals: Residuals, start: npt.ArrayLike, tolerance: float = 1e-10, most_steps: int = 300
) -> np.ndarray:
    """The parameters with the least sum of squares. It ends when a step gains less than ``tolerance`` of that sum."""
    point = np.array(start, float)
    errors = residuals(point)
    damping = _FIRST_DAMPING
    for _ in range(most_steps):
        cost = float(errors @ errors)
        slopes = _slopes(residuals, point, errors)
        curvature = (slopes @ slopes.T).tolist()
        gradient = (slopes @ errors).tolist()

        # Damp the move more and more, until it lowers the cost.
        while True:
            move = _damped_move(curvature, gradient, damping)
            if _is_short(move, point):
                errors = residuals(point + move)
                gain = cost - float(errors @ errors)
                if gain > 0:
                    break
            damping *= _DAMPING_RISE
            if damping > _MOST_DAMPING:
                return point

        point = point + move
        damping = max(damping / _DAMPING_FALL, _LEAST_DAMPING)
        if gain <= tolerance * cost + _LEAST_GAIN:
            return point
    raise CannotFitError("its least squares did not converge")


def _slopes(residuals: Residuals, point: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The derivatives of the residuals, with a row for each parameter. ``errors`` are the residuals at the point."""
    nudge_sizes = _NUDGE * np.maximum(np.abs(point), 1)
    nudges = np.diag(nudge_sizes)
    changes = np.array([residuals(point + nudge) - errors for nudge in nudges])
    return changes / nudge_sizes[:, None]


def _damped_move(curvature: list[list[float]], gradient: list[float], damping: float) -> np.ndarray:
    """Solve ``(curvature + damping × its diagonal) move = −gradient``, by Cramer's rule."""
    (first_curvature, cross_curvature), (_, second_curvature) = curvature
    first_gradient, second_gradient = gradient
    shared = _SHARED_CURVATURE * (first_curvature + second_curvature)
    first_damped = first_curvature + damping * (first_curvature + shared) + _LEAST_CURVATURE
    second_damped = second_curvature + damping * (second_curvature + shared) + _LEAST_CURVATURE

    determinant = first_damped * second_damped - cross_curvature * cross_curvature
    first_move = cross_curvature * second_gradient - second_damped * first_gradient
    second_move = cross_curvature * first_gradient - first_damped * second_gradient
    return np.array([first_move, second_move]) / determinant


def _is_short(move: np.ndarray, point: np.ndarray) -> bool:
    """A long move may land on a plateau."""
    longest_move = 1 + np.abs(point) / 4
    return bool((np.abs(move) <= longest_move).all())
