"""Optimize the parameters, and cross-validate the penalty on expanding windows."""

from itertools import pairwise

import numpy as np

from mlrisk_kernels import FloatArray

from .lbfgs import minimize_lbfgs
from .objective import Objective, ParameterLayout
from .training_data import TrainingData

PENALTY_GRID = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
"""Ascending, because a warm start cannot restore a column that a high penalty has set to 0."""
FOLD_BOUNDARIES = (0.55, 0.7, 0.85, 1.0)
"""Fractions of the days. Each fold trains up to one boundary and is validated up to the next."""
TOLERANCE = 1e-6
CROSS_VALIDATION_MAX_ITER = 25


def optimize_parameters(
    objective: Objective, theta: FloatArray, max_iter: int
) -> tuple[FloatArray, list[float]]:
    """Return the optimized `theta`, and the loss at the start and after each iteration.

    L-BFGS restarts with a new preconditioner at geometrically increasing intervals.
    """
    losses: list[float] = []
    while True:
        n_completed = max(len(losses) - 1, 0)
        restart_interval = min(max_iter - n_completed, 10 + 2 * len(losses))
        if restart_interval <= 0:
            break
        theta, new_losses = minimize_lbfgs(
            objective,
            theta,
            objective.estimate_hessian_diagonal(theta),
            restart_interval,
            TOLERANCE,
        )
        losses[-1:] = new_losses  # the first new loss repeats the last one
        if len(new_losses) <= restart_interval:  # converged before the restart
            break
    return theta, losses


def cross_validate_penalties(layout: ParameterLayout, data: TrainingData) -> dict[float, float]:
    """Return the mean validation loss of each penalty in `PENALTY_GRID`."""
    losses = dict.fromkeys(PENALTY_GRID, 0.0)
    boundaries = np.unique(
        [max(2, int(fraction * data.n_days)) for fraction in FOLD_BOUNDARIES]
    ).tolist()
    n_folds = len(boundaries) - 1
    for train_stop, validation_stop in pairwise(boundaries):
        train_data = data.slice_days(0, train_stop)
        validation_data = data.slice_days(train_stop, validation_stop)
        theta = layout.initialize_parameters(train_data)
        for penalty in PENALTY_GRID:
            theta, _ = optimize_parameters(
                Objective(layout, train_data, penalty), theta, CROSS_VALIDATION_MAX_ITER
            )
            errors = Objective(layout, validation_data, penalty).compute_errors(theta)
            losses[penalty] += float((validation_data.sample_weights * errors**2).sum()) / n_folds
    return losses
