"""L-BFGS on the arrays of any back end. SciPy's would copy every gradient to the host."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from mlrisk_kernels import FloatArray

MAX_CORRECTIONS = 8
MAX_HALVINGS = 30
SUFFICIENT_DECREASE = 1e-4
"""The constant of the Armijo condition in the line search."""
CONVERGENCE_WINDOW = 5
"""The number of iterations over which the stopping criterion averages the decrease."""


class Correction(NamedTuple):
    """One iteration's change of the point and of the gradient, and their inner product."""

    step: FloatArray
    gradient_change: FloatArray
    curvature: float


def minimize_lbfgs(
    objective: Callable[[FloatArray], tuple[float, FloatArray]],
    point: FloatArray,
    hessian_diagonal: FloatArray,
    max_iter: int,
    tolerance: float,
) -> tuple[FloatArray, list[float]]:
    """Minimize a non-negative `objective`, with a backtracking line search.

    Parameters
    ----------
    objective : callable
        Maps a point to its loss and its gradient.
    point : ndarray
        The initial point, of any shape.
    hessian_diagonal : ndarray
        The positive preconditioner, with the shape of `point`.
    max_iter : int
        The maximum number of iterations.
    tolerance : float
        Stop when the mean decrease over `CONVERGENCE_WINDOW` iterations is at most `tolerance`
        times the loss.

    Returns
    -------
    point : ndarray
        The final point.
    losses : list of float
        The initial loss, followed by the loss after each iteration.
    """
    loss, gradient = objective(point)
    losses = [loss]
    corrections = deque[Correction](maxlen=MAX_CORRECTIONS)
    inverse_hessian_scale = 0.5
    for _ in range(max_iter):
        # The two-loop recursion.
        direction = -gradient
        coefficients = []
        for step, gradient_change, curvature in reversed(corrections):
            coefficients.append(_compute_inner_product(step, direction) / curvature)
            direction -= coefficients[-1] * gradient_change
        direction *= inverse_hessian_scale / hessian_diagonal
        for (step, gradient_change, curvature), coefficient in zip(
            corrections, reversed(coefficients), strict=True
        ):
            projection = _compute_inner_product(gradient_change, direction) / curvature
            direction += (coefficient - projection) * step

        slope = float(_compute_inner_product(direction, gradient))
        for _ in range(MAX_HALVINGS):
            loss, new_gradient = objective(point + direction)
            if loss <= losses[-1] + SUFFICIENT_DECREASE * slope:
                break
            direction = direction / 2
            slope = slope / 2
        else:
            break  # any further decrease is below the rounding error

        gradient_change = new_gradient - gradient
        curvature = float(_compute_inner_product(direction, gradient_change))
        if curvature > -1e-8 * slope:
            corrections.append(Correction(direction, gradient_change, curvature))
            inverse_hessian_scale = curvature / float(
                _compute_inner_product(gradient_change, gradient_change / hessian_diagonal)
            )
        point = point + direction
        gradient = new_gradient
        losses.append(loss)
        if len(losses) > CONVERGENCE_WINDOW:
            decrease = losses[-1 - CONVERGENCE_WINDOW] - loss
            if decrease <= CONVERGENCE_WINDOW * tolerance * loss:
                break
    return point, losses


def _compute_inner_product(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return a 0-dimensional result, which does not synchronize the device."""
    return left.ravel() @ right.ravel()
