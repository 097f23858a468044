"""Solve a `Problem` under limits on its calibrated tracking error and volatility.

Each limit's Lagrange multiplier is an additional risk aversion, which a scalar search finds. With
both limits, the search for the tracking error runs inside that for the volatility. The folds
take part only until the limits hold to `CALIBRATION_TOLERANCE`, far below the sampling error of
a held-out estimate. Their ratio to the model's own forecast is then kept fixed.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from mlrisk_kernels import FloatArray

from ..backends import to_host
from ..calibration.holdout import calibrate_volatility, compute_source_volatility
from ..model.compression import Compressed
from ..model.risk_model import RiskModel
from .infeasibility import Conflict, format_portfolio_prefix
from .problem import Problem
from .quadratic import Solver, build_solver
from .search import RiskAversionSearch

RISK_NAMES = ("tracking_error", "volatility")
"""The columns of every (C, 2) array in this module."""
TOLERANCE = 1e-9
"""The relative tolerance of the final solve. A binding limit is met from below to twice this."""
CALIBRATION_TOLERANCE = 5e-3
FOLD_TOLERANCE = 1e-4
"""The tolerance of the folds' solves if there is no risk limit."""
MIN_RISK_AVERSION = 1e-7
"""What replaces a risk aversion of 0, relative to the estimated multiplier of the risk limit."""


@dataclass(frozen=True)
class Solution:
    """Host arrays with one row per portfolio.

    Attributes
    ----------
    weights, bound_prices : ndarray of shape (C, N)
        The weights, and the gain in the objective per unit increase of each binding bound.
    limit_prices : ndarray of shape (C, n_limits)
        That gain for each limit of the `Problem`.
    risks, risk_prices : ndarray of shape (C, 2)
        The calibrated forecasts of `RISK_NAMES`, and that gain for their limits.
    """

    weights: FloatArray
    bound_prices: FloatArray
    limit_prices: FloatArray
    risks: FloatArray
    risk_prices: FloatArray


def solve_with_risk_limits(
    risk: RiskModel, problem: Problem, risk_aversion: FloatArray, max_risks: FloatArray
) -> Solution:
    """Solve the host `problem` for (C,) `risk_aversion` and (C, 2) `max_risks`."""
    return _RiskLimitedSolver(risk, problem, risk_aversion, max_risks).solve()


class _RiskLimitedSolver:
    def __init__(
        self, risk: RiskModel, problem: Problem, risk_aversion: FloatArray, max_risks: FloatArray
    ) -> None:
        self._risk, self._problem, self._max_risks = risk, problem, max_risks
        self._solver = build_solver(risk, problem)
        self._needs_calibration = bool(risk.folds) or isinstance(risk.form, Compressed)
        self._fold_solvers: list[Solver] = []
        self._calibration: FloatArray = np.ones(max_risks.shape)
        # Uncorrelated and unconstrained assets would need about five times these multipliers.
        volatility = risk.volatility.to_numpy()
        inverse_volatility = 1 / np.maximum(volatility, volatility.mean() / 10 + 1e-300)
        linear_size = sum(np.abs(term) for term in (problem.expected_returns, *problem.costs))
        information_ratio = np.linalg.norm(linear_size * inverse_volatility, axis=1, keepdims=True)
        estimates = information_ratio / (5 * max_risks)
        minimum = np.where(estimates.any(axis=1), MIN_RISK_AVERSION * estimates.max(axis=1), 1.0)
        self._base_aversion = np.where(risk_aversion > 0, risk_aversion, minimum)
        self._volatility_unit = np.maximum(estimates[:, 1], self._base_aversion)
        self._searches = {
            index: RiskAversionSearch(estimates[:, index], self._base_aversion)
            for index in range(2)
            if np.isfinite(max_risks[:, index]).any()
        }

    def solve(self) -> Solution:
        if self._searches:
            if self._needs_calibration:
                self._run_searches(CALIBRATION_TOLERANCE, with_folds=False)
                self._run_searches(CALIBRATION_TOLERANCE, with_folds=True)
                self._require_attainable_limits()
            self._run_searches(TOLERANCE, with_folds=False)
            self._require_attainable_limits()
        else:
            self._solver.solve(self._base_aversion, TOLERANCE)
            if self._needs_calibration:
                self._calibrate_forecasts(FOLD_TOLERANCE)
        solver, forecasts = self._solver, self._compute_forecasts()
        active_aversion, volatility_aversion = self._get_aversions()
        multipliers = np.column_stack([active_aversion - self._base_aversion, volatility_aversion])
        weights = solver.get_verified_weights()
        limit_prices = to_host(solver.limit_multipliers)
        gradient = solver.compute_gradient(active_aversion, volatility_aversion)
        return Solution(
            weights,
            _compute_bound_prices(self._problem, weights, gradient, limit_prices),
            limit_prices,
            forecasts * self._calibration,
            multipliers * forecasts / self._calibration,
        )

    def _get_aversions(self) -> tuple[FloatArray, FloatArray]:
        """Return the (C,) aversions to the active and to the total variance."""
        active, total = (
            self._searches[index].risk_aversion - self._base_aversion
            if index in self._searches
            else 0 * self._base_aversion
            for index in range(2)
        )
        # Where the limits oppose each other, their multipliers increase in proportion.
        return self._base_aversion + active * (1 + total / self._volatility_unit), total

    def _run_searches(self, tolerance: float, *, with_folds: bool) -> None:
        def compute_ratio(index: int) -> FloatArray:
            risks = self._compute_forecasts() * self._calibration
            ratio: FloatArray = risks[:, index] / (self._max_risks[:, index] * (1 - TOLERANCE))
            return ratio

        def solve_nested(indices: list[int], solve_tolerance: FloatArray | float) -> None:
            if not indices:
                active_aversion, volatility_aversion = self._get_aversions()
                self._solver.solve(active_aversion, solve_tolerance, volatility_aversion)
                if with_folds:
                    self._calibrate_forecasts(solve_tolerance)
                return

            def evaluate(_: FloatArray, inner_tolerance: FloatArray) -> FloatArray:
                solve_nested(indices[:-1], inner_tolerance)
                return compute_ratio(indices[-1])

            self._searches[indices[-1]].run(evaluate, solve_tolerance)

        solve_nested(list(self._searches), tolerance)

    def _compute_forecasts(self) -> FloatArray:
        """Return the (C, 2) risks of the current weights under the model."""
        solver = self._solver
        return np.column_stack([solver.compute_tracking_error(), solver.compute_volatility()])

    def _calibrate_forecasts(self, tolerance: FloatArray | float) -> None:
        """Solve the folds for the current aversions, and update the ratios to the forecasts."""
        folds = self._risk.folds
        for fold in folds[len(self._fold_solvers) :]:
            self._fold_solvers.append(build_solver(fold.model, self._problem))
            self._fold_solvers[-1].start_from(self._solver)
        active_aversion, volatility_aversion = self._get_aversions()
        for solver in self._fold_solvers:
            solver.solve(active_aversion, tolerance, volatility_aversion)
        weights, *fold_weights = (
            to_host(solver.weights) for solver in (self._solver, *self._fold_solvers)
        )
        benchmark = 0.0 if self._problem.benchmark is None else self._problem.benchmark
        forecasts = self._compute_forecasts()
        for index, center in enumerate((benchmark, 0.0)):
            forecast, centered = forecasts[:, index], [w - center for w in fold_weights]
            source_forecast = compute_source_volatility(self._risk, weights - center, forecast)
            calibrated = calibrate_volatility(source_forecast, weights - center, folds, centered)
            self._calibration[:, index] = calibrated / np.where(forecast > 0, forecast, np.inf)
        self._calibration = np.maximum(self._calibration, 1)

    def _require_attainable_limits(self) -> None:
        for index, search in self._searches.items():
            if not search.is_at_maximum.any():
                continue
            row, problem = int(search.is_at_maximum.argmax()), self._problem
            aversion = np.add(*self._get_aversions())[row]
            forecasts = self._compute_forecasts()[row]
            # Only the multipliers that increase with the aversion belong to the conflict.
            threshold = 1e-6 * aversion * forecasts[index] ** 2
            prices = to_host(self._solver.limit_multipliers)
            gradient = self._solver.compute_gradient(*self._get_aversions())
            weights = self._solver.get_verified_weights()
            bound_prices = _compute_bound_prices(problem, weights, gradient, prices)[row]
            is_binding = np.abs(prices[row]) * problem.compute_limit_scales() > threshold
            conflicts: list[Hashable] = ["bounds"] * bool(np.abs(bound_prices).max() > threshold)
            if index == 1 and self._get_aversions()[0][row] > 1e-4 * aversion:
                conflicts.append(RISK_NAMES[0])
            conflicts += [problem.limit_names[limit] for limit in np.flatnonzero(is_binding)]
            raise Conflict(
                format_portfolio_prefix(problem, row),
                {RISK_NAMES[index]: float(self._max_risks[row, index])},
                {RISK_NAMES[index]: float(forecasts[index] * self._calibration[row, index])},
                tuple(conflicts),
            ).create_error()


def _compute_bound_prices(
    problem: Problem, weights: FloatArray, gradient: FloatArray, limit_prices: FloatArray
) -> FloatArray:
    """Return the (C, N) gain in the objective per unit increase of each binding bound.

    `gradient` is that of the risk and return terms of the minimized objective.
    """
    n_exposures = len(problem.exposures)
    gradient = gradient + limit_prices[:, :n_exposures] @ problem.exposures
    trades = weights if problem.holdings is None else weights - problem.holdings
    trade_price = 0.0 if problem.linear_cost is None else problem.linear_cost
    if problem.limits_turnover:
        trade_price = trade_price + limit_prices[:, n_exposures, None]
    if problem.impact_cost is not None:
        trade_price = trade_price + 1.5 * problem.impact_cost * np.sqrt(np.abs(trades))
    gross_price = limit_prices[:, -1:] if problem.limits_gross else 0.0
    short_price = gross_price + (0.0 if problem.borrow_cost is None else problem.borrow_cost)
    right_slope, left_slope = (
        gradient
        + np.where(is_positive(trades, 0), trade_price, -trade_price)
        + np.where(is_positive(weights, 0), gross_price, -short_price)
        for is_positive in (np.greater_equal, np.greater)
    )
    prices: FloatArray = np.maximum(-right_slope, 0) * (weights == problem.upper)
    prices -= np.maximum(left_slope, 0) * (weights == problem.lower)
    return prices
