"""The connectedness model and its baselines as allocators. `protocols` defines the interface.

Each builds a long-only portfolio of one sector's assets and the market index.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.optimize
import scipy.sparse

from mlrisk_kernels import BoolArray, FloatArray

from ..estimators import Connectedness, MLRiskCovariance
from .dependence import (
    StudentCopula,
    estimate_shrunk_correlation,
    fit_garch,
    forecast_garch_volatility,
    standardize_columns,
)
from .protocols import Allocator
from .rankers import REFIT_INTERVAL_DAYS, ConnectednessRanker, fit_connectedness

TARGET_RETURN_PERCENTILE = 95
CVAR_TAIL_PROBABILITY = 0.05
DAILY_UPDATE_MAX_ITER = 5


def build_default_allocators() -> dict[str, Allocator]:
    """Return the allocators of the paper's experiment, by result label."""
    return {
        "FAC": partial(_build_connectedness_program, Connectedness("factored", "tail")),
        "FAC2": partial(_build_connectedness_program, Connectedness("factored", "uniform")),
        "COV": _build_covariance_program,
        "PCR": _build_partial_correlation_program,
        "EVCR": _build_extreme_value_program,
        "ML risk model": _build_ml_risk_program,
        "EW": _build_equal_weights,
        "CVaR": _minimize_cvar,
        "Index": _build_index_weights,
    }


@dataclass(frozen=True)
class FixedWeights:
    """Weights proportional to `target_weights`, or only the index if none of them is tradable."""

    target_weights: FloatArray

    def weights(self, is_tradable: BoolArray) -> FloatArray:
        weights = self.target_weights * is_tradable
        if not weights.any():
            weights[-1] = 1
        normalized_weights: FloatArray = weights / weights.sum()
        return normalized_weights


@dataclass(frozen=True)
class QuadraticProgram[State]:
    """Minimize ``w @ matrix @ w`` subject to ``w >= 0``, ``w.sum() == 1`` and a return target.

    Attributes
    ----------
    matrix : ndarray of shape (n_columns, n_columns)
        Positive semidefinite.
    expected_returns : ndarray of shape (n_columns,)
        The portfolio's must reach the `TARGET_RETURN_PERCENTILE` of the tradable stocks' values.
    state : object
        The fitted model that the allocator reuses on the next day, or None.
    """

    matrix: FloatArray
    expected_returns: FloatArray
    state: State

    def weights(self, is_tradable: BoolArray) -> FloatArray:
        """Solve by non-negative least squares, which accepts a singular `matrix`.

        The objective and the return constraint are homogeneous in the weights, so the budget can
        be a penalty term, and the solution is normalized afterward.
        """
        matrix = self.matrix[np.ix_(is_tradable, is_tradable)]
        expected_returns = self.expected_returns[is_tradable]
        n_tradable = len(matrix)
        stock_returns = expected_returns[:-1] if n_tradable > 1 else expected_returns
        excess_returns = expected_returns - np.percentile(stock_returns, TARGET_RETURN_PERCENTILE)

        # The rows are the Cholesky factor, the return constraint and the budget. The last column
        # is the slack variable of the return constraint.
        system = np.zeros((n_tradable + 2, n_tradable + 1))
        system[:n_tradable, :n_tradable] = np.linalg.cholesky(
            matrix / matrix.diagonal().mean() + 1e-9 * np.eye(n_tradable)
        ).T
        excess_scale = np.abs(excess_returns).max() or 1
        system[n_tradable] = 1e4 * np.append(excess_returns / excess_scale, -1)
        system[-1, :n_tradable] = 1
        solution, _ = scipy.optimize.nnls(
            system, np.eye(n_tradable + 2)[-1], maxiter=100 * n_tradable
        )
        weights = np.zeros(len(is_tradable))
        weights[is_tradable] = solution[:n_tradable]
        normalized_weights: FloatArray = weights / weights.sum()
        return normalized_weights


def _build_connectedness_program(
    template: Connectedness,
    past_returns: FloatArray,
    day_index: int,
    previous: QuadraticProgram[ConnectednessRanker] | None,
) -> QuadraticProgram[ConnectednessRanker]:
    """Use G and the active returns of a factored model. The index's active return is 0."""
    previous_state = None if previous is None else previous.state
    state = fit_connectedness(
        template, past_returns, day_index, previous_state, DAILY_UPDATE_MAX_ITER
    )
    theta = state.model.network_.theta
    return QuadraticProgram(theta[:, 1:] @ theta[:, 1:].T, theta[:, 0], state)


def _build_covariance_program(past_returns: FloatArray, *_: object) -> QuadraticProgram[None]:
    """Use a multiple of the sample covariance matrix."""
    z_scores, means, stds = standardize_columns(past_returns)
    return QuadraticProgram(z_scores.T @ z_scores * np.outer(stds, stds), means, None)


def _build_partial_correlation_program(
    past_returns: FloatArray, *_: object
) -> QuadraticProgram[None]:
    """Use the partial correlation matrix. It is indefinite, so its eigenvalues are clipped at 0."""
    z_scores, means, _stds = standardize_columns(past_returns)
    precision = np.linalg.inv(estimate_shrunk_correlation(z_scores))
    scale = np.sqrt(precision.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(
        2 * np.eye(len(scale)) - precision / np.outer(scale, scale)
    )
    return QuadraticProgram(eigenvectors * np.maximum(eigenvalues, 0) @ eigenvectors.T, means, None)


def _build_extreme_value_program(
    past_returns: FloatArray, day_index: int, previous: QuadraticProgram[FloatArray] | None
) -> QuadraticProgram[FloatArray]:
    """Use the correlation matrix of a copula of GARCH residuals. The state is GARCH's parameters.

    The copula is refitted every `REFIT_INTERVAL_DAYS`, and GARCH once per block.
    """
    parameters = fit_garch(past_returns) if previous is None else previous.state
    if previous is None or _is_refit_day(day_index):
        residuals = past_returns / forecast_garch_volatility(past_returns, parameters)[:-1]
        matrix = StudentCopula.from_residuals(residuals).correlation
    else:
        matrix = previous.matrix
    return QuadraticProgram(matrix, np.nanmean(past_returns, axis=0), parameters)


def _build_ml_risk_program(
    past_returns: FloatArray, day_index: int, previous: QuadraticProgram[None] | None
) -> QuadraticProgram[None]:
    """Use the covariance matrix of `MLRiskCovariance`, refitted every `REFIT_INTERVAL_DAYS`."""
    if previous is None or _is_refit_day(day_index):
        covariance = MLRiskCovariance().fit(past_returns).covariance_
    else:
        covariance = previous.matrix
    return QuadraticProgram(covariance, np.nanmean(past_returns, axis=0), None)


def _build_equal_weights(past_returns: FloatArray, *_: object) -> FixedWeights:
    return FixedWeights(np.append(np.ones(past_returns.shape[1] - 1), 0))


def _build_index_weights(past_returns: FloatArray, *_: object) -> FixedWeights:
    return FixedWeights(np.eye(past_returns.shape[1])[-1])


def _minimize_cvar(
    past_returns: FloatArray, day_index: int, previous: FixedWeights | None
) -> FixedWeights:
    """Solve Rockafellar and Uryasev's linear program every `REFIT_INTERVAL_DAYS`.

    The variables are the weights, the value at risk, and each day's loss in excess of it.
    """
    if previous is not None and not _is_refit_day(day_index):
        return previous
    n_days, n_columns = past_returns.shape
    costs = np.concatenate(
        [np.zeros(n_columns), [1], np.full(n_days, 1 / (CVAR_TAIL_PROBABILITY * n_days))]
    )
    loss_constraints = scipy.sparse.hstack(
        [-np.nan_to_num(past_returns), -np.ones((n_days, 1)), -scipy.sparse.eye(n_days)]
    )
    result = scipy.optimize.linprog(
        costs,
        A_ub=loss_constraints,
        b_ub=np.zeros(n_days),
        A_eq=[np.arange(len(costs)) < n_columns],
        b_eq=[1],
        bounds=[(0, None)] * n_columns + [(None, None)] + [(0, None)] * n_days,
    )
    return FixedWeights(np.maximum(result.x[:n_columns], 0))


def _is_refit_day(day_index: int) -> bool:
    return day_index % REFIT_INTERVAL_DAYS == 0
