"""The minimum-variance, mean-variance and maximum-Sharpe portfolios."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlrisk_kernels import BoolArray, FloatArray

from .._typing import WeightsLike
from ..backends import to_host
from ..calibration.holdout import calibrate_volatility, compute_source_volatility
from ..model.alignment import LabeledVector, UnlabeledVectors, Vectors
from ..model.risk_model import RiskModel
from . import quadratic, search, sharpe
from .constraints import (
    Bounds,
    align_asset_values,
    align_portfolio_values,
    build_equalities,
    build_problem,
    build_weight_bounds,
    find_excluded_assets,
    get_table_columns,
    require_risk_model,
)
from .problem import PortfolioNames, Problem
from .quadratic import Solver, build_solver
from .spreads import shrink_spread_returns

FOLD_TOLERANCE = 1e-6
FOLD_SEARCH_TOLERANCE = 5e-3
"""The tolerances of the solves, and of the searches, that only calibrate the forecast."""


@dataclass(frozen=True)
class Portfolio[Weights: pd.Series | pd.DataFrame, Volatility: float | pd.Series]:
    """The result of `min_variance`, `mean_variance` or `max_sharpe`.

    Attributes
    ----------
    weights : Series of shape (n_assets,) or DataFrame of shape (n_assets, n_portfolios)
        The weights by asset name. It is a DataFrame if the expected returns are two-dimensional.
    volatility : float or Series of shape (n_portfolios,)
        The forecast standard deviation of the return per period. If the model has folds, as that
        of `AdaptiveCovariance` does, it is the larger of the model's own forecast and the
        volatility of the same optimization on held-out days.
    """

    weights: Weights
    volatility: Volatility


type SinglePortfolio = Portfolio[pd.Series, float]
type PortfolioBatch = Portfolio[pd.DataFrame, pd.Series]


def min_variance(
    risk: RiskModel,
    *,
    bounds: Bounds | None = None,
    long_only: bool = False,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
) -> SinglePortfolio:
    """Find the weights of minimum variance that sum to 1.

    Parameters
    ----------
    risk : RiskModel
        The covariance, such as an estimator's ``risk_model_``.
    bounds : (lower, upper), default=None
        The limits on each weight. Each is None, a number, or a vector of shape (n_assets,).
        Labeled input is aligned by name, and the assets that it omits are unbounded.
    long_only : bool, default=False
        Whether to raise every negative lower bound to 0.
    neutral : Series, DataFrame or array-like, default=None
        Exposures of shape (n_assets,) or (n_assets, n_exposures), such as betas, sector dummies or
        sector labels. The portfolio's exposure to each is constrained to 0.
    include_delisted : bool, default=False
        Whether to treat ``risk.delisted`` as ordinary assets. Otherwise each gets the weight
        nearest to 0 within its bounds.

    Returns
    -------
    portfolio : Portfolio
        The weights as a Series, and the forecast volatility per period as a float.

    Raises
    ------
    InfeasibleError
        If no weights satisfy the constraints.
    ConvergenceError
        If the solver does not reach its tolerance.
    ValueError
        If an argument has an invalid shape, asset name or value.

    Examples
    --------
    >>> from gpu_mlrisk import RiskModel, min_variance
    >>> risk = RiskModel.from_covariance([[1.0, 0.0], [0.0, 4.0]])
    >>> min_variance(risk).weights.round(3).tolist()
    [0.8, 0.2]
    >>> min_variance(risk, bounds=(0, 0.7)).weights.round(3).tolist()
    [0.7, 0.3]
    """
    require_risk_model(risk)
    portfolio = mean_variance(
        risk,
        np.zeros(len(risk.assets)),
        bounds=bounds,
        long_only=long_only,
        neutral=neutral,
        include_delisted=include_delisted,
    )
    return cast(SinglePortfolio, portfolio)


@overload
def mean_variance(
    risk: RiskModel,
    expected_returns: LabeledVector,
    risk_aversion: float = 1.0,
    *,
    budget: float | None = 1.0,
    bounds: Bounds | None = None,
    long_only: bool = False,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> SinglePortfolio: ...
@overload
def mean_variance(
    risk: RiskModel,
    expected_returns: pd.DataFrame,
    risk_aversion: float = 1.0,
    *,
    budget: float | None = 1.0,
    bounds: Bounds | None = None,
    long_only: bool = False,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> PortfolioBatch: ...
@overload
def mean_variance(
    risk: RiskModel,
    expected_returns: UnlabeledVectors,
    risk_aversion: float = 1.0,
    *,
    budget: float | None = 1.0,
    bounds: Bounds | None = None,
    long_only: bool = False,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> SinglePortfolio | PortfolioBatch: ...
def mean_variance(
    risk: RiskModel,
    expected_returns: Vectors,
    risk_aversion: float = 1.0,
    *,
    budget: float | None = 1.0,
    bounds: Bounds | None = None,
    long_only: bool = False,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> SinglePortfolio | PortfolioBatch:
    """Find the weights that maximize ``expected return - risk_aversion * variance / 2``.

    Parameters
    ----------
    risk : RiskModel
        The covariance, such as an estimator's ``risk_model_``.
    expected_returns : Series, DataFrame, dict or array-like
        Returns per period, of shape (n_assets,) or (n_assets, n_portfolios). Labeled input is
        aligned by name and must include every asset that is not delisted. Several columns are
        solved as one batch.
    risk_aversion : float, default=1.0
        The positive coefficient of half the variance.
    budget : float or None, default=1.0
        The sum of the weights. None leaves it unconstrained.
    bounds : (lower, upper), default=None
        The limits on each weight. Each is None, a number, a vector of shape (n_assets,), or a
        table with the shape and columns of `expected_returns`. Labeled input may omit assets.
    long_only : bool, default=False
        Whether to raise every negative lower bound to 0.
    neutral : Series, DataFrame or array-like, default=None
        Exposures of shape (n_assets,) or (n_assets, n_exposures), such as betas, sector dummies or
        sector labels. The portfolio's exposure to each is constrained to 0.
    include_delisted : bool, default=False
        Whether to treat ``risk.delisted`` as ordinary assets. Otherwise each gets the weight
        nearest to 0 within its bounds.
    trade_spreads : bool, default=False
        Whether to take the expected return of a spread in ``risk.links`` as given. Otherwise it is
        shrunk to nearly 0, because its error would dominate the portfolio.

    Returns
    -------
    portfolio : Portfolio
        The weights and the forecast volatility per period, with one column and one value per
        portfolio if `expected_returns` is two-dimensional.

    Raises
    ------
    InfeasibleError
        If no weights satisfy the constraints.
    ConvergenceError
        If the solver does not reach its tolerance.
    ValueError
        If an argument has an invalid shape, asset name or value.
    TypeError
        If `risk` is not a `RiskModel`.

    Examples
    --------
    >>> from gpu_mlrisk import RiskModel, mean_variance
    >>> risk = RiskModel.from_covariance([[0.01, 0.0], [0.0, 0.04]])
    >>> mean_variance(risk, [0.02, 0.04], risk_aversion=4, budget=None).weights.round(3).tolist()
    [0.5, 0.25]
    """
    if not 0 < risk_aversion < np.inf:
        raise ValueError(f"risk_aversion must be a positive number, not {risk_aversion!r}.")
    require_risk_model(risk)
    is_excluded = find_excluded_assets(risk, include_delisted)
    names, returns = _align_expected_returns(risk, expected_returns, is_excluded, trade_spreads)
    problem = build_problem(
        names,
        returns,
        build_weight_bounds(risk.assets, names, bounds, long_only, is_excluded),
        build_equalities(risk.assets, _align_budget(budget, names), neutral),
    )

    def solve(solver: Solver, is_fold: bool) -> FloatArray:
        solver.solve(risk_aversion, FOLD_TOLERANCE if is_fold else quadratic.TOLERANCE)
        return to_host(solver.weights)

    return _build_portfolio(risk, expected_returns, *_solve_with_calibration(risk, problem, solve))


@overload
def max_sharpe(
    risk: RiskModel,
    expected_returns: LabeledVector,
    *,
    gross: float | ArrayLike = 1.0,
    bounds: Bounds | None = None,
    dollar_neutral: bool = True,
    long_only: bool = False,
    budget: float | None = None,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> SinglePortfolio: ...
@overload
def max_sharpe(
    risk: RiskModel,
    expected_returns: pd.DataFrame,
    *,
    gross: float | ArrayLike = 1.0,
    bounds: Bounds | None = None,
    dollar_neutral: bool = True,
    long_only: bool = False,
    budget: float | None = None,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> PortfolioBatch: ...
@overload
def max_sharpe(
    risk: RiskModel,
    expected_returns: UnlabeledVectors,
    *,
    gross: float | ArrayLike = 1.0,
    bounds: Bounds | None = None,
    dollar_neutral: bool = True,
    long_only: bool = False,
    budget: float | None = None,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> SinglePortfolio | PortfolioBatch: ...
def max_sharpe(
    risk: RiskModel,
    expected_returns: Vectors,
    *,
    gross: float | ArrayLike = 1.0,
    bounds: Bounds | None = None,
    dollar_neutral: bool = True,
    long_only: bool = False,
    budget: float | None = None,
    neutral: WeightsLike | None = None,
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> SinglePortfolio | PortfolioBatch:
    """Find the weights of maximum Sharpe ratio whose absolute values sum to `gross`.

    The result is the true maximum without bounds, without short positions, or with a `budget`. A
    bounded long-short portfolio of given `gross` is not a convex problem, and follows the paper's
    definition: minimize ``variance / 2 - c * expected return``, with c chosen so that the gross
    exposure equals `gross`. The assets in ``risk.cash`` get the weight nearest to 0.

    Parameters
    ----------
    risk : RiskModel
        The covariance, such as an estimator's ``risk_model_``.
    expected_returns : Series, DataFrame, dict or array-like
        Returns per period, of shape (n_assets,) or (n_assets, n_portfolios). Labeled input is
        aligned by name and must include every asset that is not delisted. Several columns are
        solved as one batch.
    gross : float, Series or array-like of shape (n_portfolios,), default=1.0
        The positive sum of the absolute weights, in the same units as `bounds`. A Series is
        aligned with the columns of `expected_returns`.
    bounds : (lower, upper), default=None
        The limits on each weight. Each is None, a number, a vector of shape (n_assets,), or a
        table with the shape and columns of `expected_returns`. Labeled input may omit assets.
    dollar_neutral : bool, default=True
        Whether the weights must sum to 0. It is ignored with `long_only` or `budget`.
    long_only : bool, default=False
        Whether to raise every negative lower bound to 0, so that the weights sum to `gross`.
    budget : float, default=None
        A positive sum of the weights, which replaces `gross`.
    neutral : Series, DataFrame or array-like, default=None
        Exposures of shape (n_assets,) or (n_assets, n_exposures), such as betas, sector dummies or
        sector labels. The portfolio's exposure to each is constrained to 0.
    include_delisted : bool, default=False
        Whether to treat ``risk.delisted`` as ordinary assets. Otherwise each gets the weight
        nearest to 0 within its bounds.
    trade_spreads : bool, default=False
        Whether to take the expected return of a spread in ``risk.links`` as given. Otherwise it is
        shrunk to nearly 0, because its error would dominate the portfolio.

    Returns
    -------
    portfolio : Portfolio
        The weights and the forecast volatility per period, with one column and one value per
        portfolio if `expected_returns` is two-dimensional.

    Raises
    ------
    InfeasibleError
        If the constraints conflict, make `gross` unattainable, or cancel all expected return.
    ConvergenceError
        If the solver does not reach its tolerance.
    ValueError
        If an argument has an invalid shape, asset name or value.
    TypeError
        If `risk` is not a `RiskModel`.

    Examples
    --------
    >>> from gpu_mlrisk import RiskModel, max_sharpe
    >>> risk = RiskModel.from_covariance([[0.01, 0.0], [0.0, 0.04]])
    >>> max_sharpe(risk, [0.02, 0.04], gross=2).weights.round(3).tolist()
    [-1.0, 1.0]
    >>> max_sharpe(risk, [0.02, 0.04], long_only=True).weights.round(3).tolist()
    [0.667, 0.333]
    """
    require_risk_model(risk)
    is_excluded = find_excluded_assets(risk, include_delisted) | (risk.volatility == 0).to_numpy()
    names, returns = _align_expected_returns(risk, expected_returns, is_excluded, trade_spreads)
    size_name, size = ("gross", gross) if budget is None else ("budget", budget)
    sizes = align_portfolio_values(size, size_name, names)
    if not ((sizes > 0) & np.isfinite(sizes)).all():
        raise ValueError(
            f"{size_name} must be a positive number, or one per portfolio, not {size!r}."
        )
    lower, upper = build_weight_bounds(risk.assets, names, bounds, long_only, is_excluded)
    has_budget = long_only or budget is not None or (not dollar_neutral and (lower >= 0).all())
    net = 1.0 if has_budget else 0.0 if dollar_neutral else None
    # The problem is solved for a size of 1.
    problem = build_problem(
        names,
        returns,
        (lower / sizes[:, None], upper / sizes[:, None]),
        build_equalities(risk.assets, _align_budget(net, names), neutral),
    )
    sharpe.require_attainable_gross(problem, sizes)
    sharpe.require_positive_return(problem)
    if not has_budget:
        problem = replace(problem, expected_returns=sharpe.remove_neutral_returns(problem))
    aversion_search = search.RiskAversionSearch(
        sharpe.estimate_risk_aversion(problem, risk.volatility.to_numpy())
    )

    def solve(solver: Solver, is_fold: bool) -> FloatArray:
        tolerance = FOLD_SEARCH_TOLERANCE if is_fold else search.TOLERANCE
        if has_budget:
            sharpe.solve_for_tangency(solver, aversion_search, tolerance)
            return to_host(solver.weights)
        return sharpe.solve_for_unit_gross(solver, aversion_search, tolerance, sizes)

    unit_weights, volatility = _solve_with_calibration(risk, problem, solve)
    weights = np.select(
        [unit_weights == problem.lower, unit_weights == problem.upper],
        [lower, upper],
        np.clip(unit_weights * sizes[:, None], lower, upper),
    )
    return _build_portfolio(risk, expected_returns, weights, volatility * sizes)


def _align_expected_returns(
    risk: RiskModel, expected_returns: Vectors, is_excluded: BoolArray, trade_spreads: bool
) -> tuple[PortfolioNames, FloatArray]:
    """Return the C portfolios' names and their (C, N) expected returns."""
    values = align_asset_values(
        risk.assets, expected_returns, "expected_returns", is_optional=is_excluded
    )
    if not trade_spreads:
        values = shrink_spread_returns(risk, values)
    names = get_table_columns(expected_returns)
    return range(1) if names is None else names, values


def _align_budget(
    budget: float | None, names: PortfolioNames
) -> tuple[FloatArray, FloatArray] | None:
    return None if budget is None else (align_portfolio_values(budget, "budget", names),) * 2


def _solve_with_calibration(
    risk: RiskModel,
    problem: Problem,
    solve: Callable[[Solver, bool], FloatArray],
) -> tuple[FloatArray, FloatArray]:
    """Return the (C, N) weights and the (C,) calibrated forecasts.

    ``solve(solver, is_fold)`` is called for `risk`, and then for each of `risk.folds`, and
    returns host weights.
    """

    def solve_fold(model: RiskModel) -> FloatArray:
        fold_solver = build_solver(model, problem)
        fold_solver.start_from(solver)
        return solve(fold_solver, True)

    with risk.form.backend.limit_blas_threads():
        solver = build_solver(risk, problem)
        solve(solver, False)
        weights = solver.get_verified_weights()
        fold_weights = [solve_fold(fold.model) for fold in risk.folds]
        forecast = compute_source_volatility(risk, weights, solver.compute_volatility())
        return weights, calibrate_volatility(forecast, weights, risk.folds, fold_weights)


def _build_portfolio(
    risk: RiskModel, expected_returns: Vectors, weights: FloatArray, volatility: FloatArray
) -> SinglePortfolio | PortfolioBatch:
    """Label (C, N) `weights` and (C,) `volatility` like `expected_returns`."""
    names = get_table_columns(expected_returns)
    if names is None:
        return Portfolio(pd.Series(weights[0], risk.assets, name="weight"), float(volatility[0]))
    return Portfolio(
        pd.DataFrame(weights.T, risk.assets, names), pd.Series(volatility, names, name="volatility")
    )
