"""The risk aversion at which the mean-variance portfolio is the one that `max_sharpe` defines."""

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray

from ..backends import to_host
from .infeasibility import InfeasibleError, format_portfolio_prefix
from .problem import Problem
from .quadratic import Solver
from .search import RiskAversionSearch


def remove_neutral_returns(problem: Problem) -> FloatArray:
    """Return the expected returns without their components along the problem's zero exposures."""
    is_open = ((problem.lower != 0) | (problem.upper != 0)).any(axis=0)
    returns, exposures = problem.expected_returns * is_open, problem.exposures * is_open
    exposures = exposures / problem.compute_limit_scales()[:, None]
    residual: FloatArray = returns - np.linalg.lstsq(exposures.T, returns.T, 1e-11)[0].T @ exposures
    if (np.linalg.norm(residual, axis=1) <= 1e-12 * np.linalg.norm(returns, axis=1)).any():
        raise InfeasibleError(
            "Every neutral portfolio has an expected return of 0: expected_returns are all equal, "
            "or are a linear combination of the neutral exposures."
        )
    return residual


def require_attainable_gross(problem: Problem, gross: FloatArray) -> None:
    """Raise `InfeasibleError` if the bounds, in units of the (C,) `gross`, are too narrow."""
    max_gross = gross * np.maximum(-problem.lower, problem.upper).sum(axis=1)
    if (is_unattainable := max_gross < gross * (1 - 1e-12)).any():
        index = int(is_unattainable.argmax())
        raise InfeasibleError(
            f"{format_portfolio_prefix(problem, index)}gross is {gross[index]:g}, but the bounds "
            f"allow at most {max_gross[index]:g}."
        )


def require_positive_return(problem: Problem) -> None:
    """Raise `InfeasibleError` for a long-only portfolio in which no asset has a positive return."""
    has_gain = ((problem.expected_returns > 0) & (problem.upper > 0)).any(axis=1)
    _raise_for_first(
        problem,
        ~has_gain & (problem.lower >= 0).all(axis=1),
        "No asset has a positive expected return, and the bounds allow no short position, so the "
        "maximum Sharpe ratio is not defined.",
    )


def estimate_risk_aversion(problem: Problem, volatility: FloatArray) -> FloatArray:
    """Return the (C,) risk aversions that give uncorrelated assets a gross exposure of 1."""
    typical_variance = np.median(volatility[volatility > 0]) ** 2
    variance = np.maximum(volatility**2, typical_variance / 100)
    aversion: FloatArray = np.abs(problem.expected_returns) @ (1 / variance)
    return np.resize(aversion + 1e-300, problem.shape[0])


def solve_for_unit_gross(
    solver: Solver, search: RiskAversionSearch, tolerance: float, gross: FloatArray
) -> FloatArray:
    """Solve for a gross exposure of 1, and return the host weights scaled to exactly that.

    An error reports the exposure as a multiple of the (C,) `gross`.
    """

    def compute_gross(risk_aversion: FloatArray, solve_tolerance: FloatArray) -> FloatArray:
        solver.solve(risk_aversion, solve_tolerance)
        return to_host(abs(solver.weights).sum(axis=1))

    ratios = search.run(compute_gross, tolerance)
    if (is_unattainable := search.is_at_minimum | search.is_at_maximum).any():
        index = int(is_unattainable.argmax())
        raise InfeasibleError(
            f"{format_portfolio_prefix(solver.problem, index)}gross={gross[index]:g} is "
            "unattainable with these expected returns and constraints. The closest gross exposure "
            f"is {ratios[index] * gross[index]:g}."
        )
    return to_host(solver.weights) / ratios[:, None]


def solve_for_tangency(solver: Solver, search: RiskAversionSearch, tolerance: float) -> None:
    """Solve for the maximum Sharpe ratio under the constraints.

    The ratio has a single maximum along the efficient frontier, where the risk aversion equals the
    expected return divided by the variance.
    """

    def compute_return() -> FloatArray:
        return to_host((solver.weights * solver.problem.expected_returns).sum(axis=1))

    def compute_ratio(risk_aversion: FloatArray, solve_tolerance: FloatArray) -> FloatArray:
        solver.solve(risk_aversion, solve_tolerance)
        return compute_return() / (risk_aversion * solver.compute_volatility() ** 2 + 1e-300)

    search.run(compute_ratio, tolerance)
    _raise_for_first(
        solver.problem,
        compute_return() <= 0,
        "No portfolio within the constraints has a positive expected return.",
    )
    _raise_for_first(
        solver.problem,
        search.is_at_minimum & (to_host(abs(solver.weights).sum(axis=1)) > 1e4),
        "The Sharpe ratio has no maximum: it increases with the leverage without limit. Set "
        "bounds, or omit budget.",
    )


def _raise_for_first(problem: Problem, is_failed: BoolArray, message: str) -> None:
    if is_failed.any():
        raise InfeasibleError(format_portfolio_prefix(problem, int(is_failed.argmax())) + message)
