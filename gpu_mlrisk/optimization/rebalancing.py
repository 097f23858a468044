"""Rebalance existing portfolios under trading costs and limits."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlrisk_kernels import Backend, FloatArray, IntArray

from .._typing import AssetNames, WeightsLike
from ..model.alignment import Vectors, get_asset_indices
from ..model.risk_model import RiskModel
from .accounts import Universe, find_account_names
from .constraints import (
    AccountValues,
    AssetValues,
    Bounds,
    LinearLimits,
    align_asset_values,
    align_portfolio_values,
    build_equalities,
    build_problem,
    build_weight_bounds,
    find_excluded_assets,
    require_risk_model,
)
from .groups import GroupBounds, Groups, build_group_limits
from .problem import PortfolioNames, Problem, stack_columns
from .results import Rebalance, compute_trading_costs
from .risk_limits import RISK_NAMES, Solution, solve_with_risk_limits
from .spreads import shrink_spread_returns

BATCH_SIZE = {False: 2**17, True: 2**23}
"""The number of weights that one solver handles, by whether it runs on a device."""


def rebalance(
    risk: RiskModel,
    expected_returns: Vectors | None = None,
    *,
    holdings: Vectors | None = None,
    benchmark: Vectors | None = None,
    risk_aversion: AccountValues = 1.0,
    linear_cost: AssetValues = 0.0,
    impact_cost: AssetValues = 0.0,
    borrow_cost: AssetValues = 0.0,
    holding_periods: AccountValues = 1,
    max_turnover: AccountValues | None = None,
    max_tracking_error: AccountValues | None = None,
    max_volatility: AccountValues | None = None,
    max_gross: AccountValues | None = None,
    groups: Groups | None = None,
    group_bounds: GroupBounds | None = None,
    bounds: Bounds | None = None,
    long_only: bool = False,
    budget: AccountValues | tuple[AccountValues, AccountValues] | None = 1.0,
    neutral: WeightsLike | None = None,
    frozen: AssetNames | pd.DataFrame = (),
    include_delisted: bool = False,
    trade_spreads: bool = False,
) -> Rebalance[Any, Any]:
    """Find the trades that maximize the expected return, net of active risk and costs.

    With weights w, benchmark b and trades ``d = w - holdings``, the objective is::

        expected_returns @ w - risk_aversion / 2 * (w - b) @ covariance @ (w - b)
            - borrow_cost @ maximum(-w, 0)
            - (linear_cost @ abs(d) + impact_cost @ abs(d) ** 1.5) / holding_periods

    Everything is per period, in fractions of net asset value including cash. Labeled input is
    aligned by name. To solve a batch of accounts, give any argument by asset a column per account,
    and any number one value per account.

    Parameters
    ----------
    risk : RiskModel
        The covariance. If it has folds, both risk limits apply to the calibrated forecast.
    expected_returns : Series, dict or array-like of shape (n_assets,), default=None
        The return of every asset that is not delisted. None means 0.
    holdings : Series, dict or array-like of shape (n_assets,), default=None
        The current weights, whose remainder to 1 is cash. None means only cash. An asset that is
        not in the model is sold, and its sale counts toward the turnover and the cost.
    benchmark : Series, dict or array-like of shape (n_assets,), default=None
        The benchmark's weights. Omitted assets have 0.
    risk_aversion : float, default=1.0
        The coefficient of half the active variance. It may be 0 if there is a risk limit.
    linear_cost, impact_cost : float or vector of shape (n_assets,), default=0.0
        The cost per unit traded, and per unit traded to the power 1.5.
    borrow_cost : float or vector of shape (n_assets,), default=0.0
        The cost per period of a unit held short. Omitted assets have 0.
    holding_periods : float, default=1
        The number of periods over which the trading costs are amortized.
    max_turnover, max_gross : float, default=None
        The limits on the sums of the absolute trades and of the absolute weights.
    max_tracking_error, max_volatility : float, default=None
        The positive limits on the standard deviations of the active and the total return.
    groups : Series or DataFrame, default=None
        A label per asset, or several columns, each of labels or of numeric exposures.
    group_bounds : (lower, upper), default=None
        The limits on each group's exposure minus the benchmark's. Each is None, a number for all
        groups, or a mapping from a label, a column or a (column, label) pair to a number.
    bounds : (lower, upper), default=None
        The limits on each weight. Each is None, a number, or a vector that may omit assets.
    long_only : bool, default=False
        Whether to raise every negative lower bound to 0.
    budget : float, tuple (lower, upper) or None, default=1.0
        The sum of the weights, or its range. None leaves it unconstrained.
    neutral : Series, DataFrame or array-like, default=None
        Exposures or labels, to each of which the portfolio's own exposure is 0.
    frozen : collection of hashable, or Boolean Series or DataFrame, default=()
        The assets that keep their holdings, whatever their bounds.
    include_delisted : bool, default=False
        Whether to treat ``risk.delisted`` as ordinary assets. Otherwise each that is not frozen
        gets the weight nearest to 0 within its bounds.
    trade_spreads : bool, default=False
        Whether to take the expected return of a spread in ``risk.links`` as given. Otherwise it is
        shrunk to nearly 0, because its error would dominate the portfolio.

    Returns
    -------
    result : Rebalance
        The weights, the trades, their risks and costs, and each constraint's shadow price.

    Raises
    ------
    InfeasibleError
        If no weights satisfy the constraints. It names those that conflict, and the nearest
        attainable value.
    ConvergenceError
        If the solver does not reach its tolerance.
    ValueError
        If an argument has an invalid shape, name or value.
    TypeError
        If `risk` is not a `RiskModel`.

    Examples
    --------
    >>> from gpu_mlrisk import RiskModel, rebalance
    >>> risk = RiskModel.from_covariance([[0.01, 0.0], [0.0, 0.04]])
    >>> result = rebalance(risk, holdings=[0.5, 0.5], max_turnover=0.2)
    >>> result.trades.round(3).tolist()
    [0.1, -0.1]
    >>> print(f"{result.constraints.loc['turnover', 'shadow_price']:.3f}")
    0.005
    """
    require_risk_model(risk)
    assets, n_assets = risk.assets, len(risk.assets)
    budget_range = budget if isinstance(budget, tuple) else (budget, budget)
    bound_pair = bounds if isinstance(bounds, tuple | list) else ()
    limits = max_turnover, max_gross, max_tracking_error, max_volatility
    batch_names = find_account_names(
        (holdings, expected_returns, benchmark, linear_cost, impact_cost, borrow_cost, *bound_pair),
        (risk_aversion, holding_periods, *limits, *budget_range),
    )
    names = range(1) if batch_names is None else batch_names
    universe = Universe.from_holdings(assets, holdings, names)
    all_holdings = universe.align_weights(holdings, "holdings")
    modeled_holdings = all_holdings[:, :n_assets]
    is_excluded = find_excluded_assets(risk, include_delisted)
    returns = align_asset_values(
        assets,
        0.0 if expected_returns is None else expected_returns,
        "expected_returns",
        names,
        is_optional=is_excluded,
    )
    if not trade_spreads:
        returns = shrink_spread_returns(risk, returns)
    is_frozen = _align_frozen(assets, frozen, names)
    lower, upper = build_weight_bounds(assets, names, bounds, long_only, is_excluded)
    if is_frozen.any():
        lower, upper = (np.where(is_frozen, modeled_holdings, bound) for bound in (lower, upper))
    equalities = build_equalities(assets, _align_budget_range(budget_range, names), neutral)
    problem = build_problem(names, returns, (lower, upper), equalities)
    problem = replace(problem, holdings=modeled_holdings)
    if benchmark is not None:
        aligned = align_asset_values(assets, benchmark, "benchmark", names, is_optional=True)
        problem = replace(problem, benchmark=aligned)
    problem = _add_limits(
        problem,
        build_group_limits(assets, names, groups, group_bounds),
        _align_limit(max_turnover, "max_turnover", names),
        _align_limit(max_gross, "max_gross", names),
        forced_turnover=np.abs(all_holdings[:, n_assets:]).sum(axis=1, keepdims=True),
    )
    periods = _align_limit(holding_periods, "holding_periods", names, allow_zero=False)
    linear = universe.align_cost(linear_cost, "linear_cost", is_excluded)
    impact = universe.align_cost(impact_cost, "impact_cost", is_excluded)
    borrow = universe.align_cost(borrow_cost, "borrow_cost", True)[:, :n_assets]
    problem = replace(
        problem,
        linear_cost=linear[:, :n_assets] / periods if linear.any() else None,
        impact_cost=impact[:, :n_assets] / periods if impact.any() else None,
        borrow_cost=borrow if borrow.any() else None,
    )
    max_risks = np.hstack(
        [
            _align_limit(max_tracking_error, "max_tracking_error", names, allow_zero=False),
            _align_limit(max_volatility, "max_volatility", names, allow_zero=False),
        ]
    )
    aversion = _align_limit(risk_aversion, "risk_aversion", names)[:, 0]
    if not (np.isfinite(aversion) & ((aversion > 0) | np.isfinite(max_risks).any(axis=1))).all():
        raise ValueError("risk_aversion must be finite, and positive if there is no risk limit.")
    solution = _solve_in_batches(risk, problem, aversion, max_risks)
    padding = (0, 0), (0, len(universe.assets) - n_assets)
    weights = np.pad(solution.weights, padding)
    trades = weights - all_holdings
    costs = (np.broadcast_to(cost, weights.shape) for cost in (linear, impact))
    by_asset = weights, trades, np.pad(solution.bound_prices, padding), *costs
    by_account = (
        (returns * solution.weights).sum(axis=1),
        solution.risks[:, 1],
        solution.risks[:, 0],
        np.abs(trades).sum(axis=1),
        compute_trading_costs(trades, linear, impact).sum(axis=1),
    )
    constraints = _build_constraint_table(problem, solution, max_risks)
    return _build_result(universe, batch_names, by_asset, by_account, constraints)


def _align_limit(
    value: AccountValues | None, name: str, accounts: PortfolioNames, *, allow_zero: bool = True
) -> FloatArray:
    """Return a non-negative argument as (C, 1), with infinity for None."""
    values = align_portfolio_values(np.inf if value is None else value, name, accounts)
    if values.min() < 0 or (values.min() == 0 and not allow_zero):
        requirement = "non-negative" if allow_zero else "positive"
        raise ValueError(f"{name} must be {requirement}, not {values.min():g}.")
    return values[:, None]


def _align_budget_range(
    budget_range: tuple[object, ...], names: PortfolioNames
) -> tuple[FloatArray, FloatArray] | None:
    if len(budget_range) != 2:
        raise ValueError("A tuple for budget must be a pair (lower, upper), such as (0.98, 1).")
    lower, upper = budget_range
    if lower is None and upper is None:
        return None
    return (
        align_portfolio_values(-np.inf if lower is None else lower, "budget", names),
        align_portfolio_values(np.inf if upper is None else upper, "budget", names),
    )


def _align_frozen(
    assets: pd.Index, frozen: AssetNames | pd.DataFrame, names: PortfolioNames
) -> np.ndarray:
    """Return the (1, N) or (C, N) mask of the frozen assets."""
    if isinstance(frozen, pd.DataFrame) or (isinstance(frozen, pd.Series) and frozen.dtype == bool):
        return align_asset_values(assets, frozen, "frozen", names, is_optional=True).astype(bool)
    labels = [frozen] if isinstance(frozen, str) else list(frozen)
    is_frozen = np.zeros((1, len(assets)), bool)
    try:
        if labels:
            is_frozen[0, get_asset_indices(assets, pd.Index(labels).unique())] = True
    except ValueError as error:
        raise ValueError(f"frozen: {error}") from None
    return is_frozen


def _add_limits(
    problem: Problem,
    group_limits: list[LinearLimits],
    max_turnover: FloatArray,
    max_gross: FloatArray,
    forced_turnover: FloatArray,
) -> Problem:
    """Append the active group limits, and those of the (C, 1) sums that are finite."""
    names, exposures = list(problem.limit_names), [problem.exposures]
    lower, upper = [problem.limit_lower], [problem.limit_upper]
    offsets: list[FloatArray] = [np.zeros((1, len(names)))]
    for limits in group_limits:
        names += limits.names
        exposures.append(limits.exposures)
        lower.append(limits.lower)
        upper.append(limits.upper)
        benchmark = (
            np.zeros((1, problem.shape[1])) if problem.benchmark is None else problem.benchmark
        )
        offsets.append(benchmark @ limits.exposures.T)
    sums = ("turnover", max_turnover, -forced_turnover), ("gross", max_gross, np.zeros((1, 1)))
    for name, limit, offset in sums:
        if np.isfinite(limit).any():
            names.append(name)
            lower.append(np.full((1, 1), -np.inf))
            upper.append(limit)
            offsets.append(offset)
    limit_offsets = stack_columns(offsets)
    return replace(
        problem,
        exposures=np.concatenate(exposures),
        limit_names=tuple(names),
        limit_lower=stack_columns(lower) + limit_offsets,
        limit_upper=stack_columns(upper) + limit_offsets,
        limit_offsets=limit_offsets,
        limits_turnover="turnover" in names,
        limits_gross="gross" in names,
    )


def _solve_in_batches(
    risk: RiskModel, problem: Problem, risk_aversion: FloatArray, max_risks: FloatArray
) -> Solution:
    """Solve as many accounts at once as fit in the processor's cache or the device's memory."""
    backend = risk.form.backend
    n_accounts, n_assets = problem.shape
    n_batches = min(n_accounts, -(-n_accounts * n_assets // BATCH_SIZE[backend.on_device]))

    def solve_batch(rows: IntArray) -> Solution:
        batch = problem.select_portfolios(rows)
        return solve_with_risk_limits(risk, batch, risk_aversion[rows], max_risks[rows])

    with backend.limit_blas_threads():
        if n_batches == 1:
            return solve_with_risk_limits(risk, problem, risk_aversion, max_risks)
        batches = np.array_split(np.arange(n_accounts), n_batches)
        with ThreadPoolExecutor(n_workers := _get_worker_count(backend)) as executor:
            # The selected device and its stream belong to the calling thread.
            solutions = list((executor.map if n_workers > 1 else map)(solve_batch, batches))
    fields = zip(*(vars(solution).values() for solution in solutions), strict=True)
    return Solution(*map(np.concatenate, fields))


def _get_worker_count(backend: Backend) -> int:
    """Return the number of concurrent batches. Large array operations release the GIL."""
    if backend.name != "numba":
        return 1
    from mlrisk_kernels.cpu.threads import get_thread_count

    return get_thread_count()


def _build_constraint_table(
    problem: Problem, solution: Solution, max_risks: FloatArray
) -> pd.DataFrame:
    """Return one row per account and constraint."""
    is_limited = np.isfinite(max_risks).any(axis=0)
    values = problem.compute_limit_values(solution.weights)
    offsets = 0.0 if problem.limit_offsets is None else problem.limit_offsets
    columns = {
        "value": (values - offsets, solution.risks),
        "lower": (problem.limit_lower - offsets, np.full(max_risks.shape, -np.inf)),
        "upper": (problem.limit_upper - offsets, max_risks),
        "shadow_price": (solution.limit_prices, solution.risk_prices),
    }
    names = [*problem.limit_names, *(RISK_NAMES[index] for index in np.flatnonzero(is_limited))]
    index = pd.MultiIndex.from_product(
        [pd.Index(problem.portfolio_names).to_flat_index(), pd.Index(names, dtype=object)],
        names=["account", "constraint"],
    )
    return pd.DataFrame(
        {
            name: np.hstack([limits, risks[:, is_limited]]).ravel() + 0.0
            for name, (limits, risks) in columns.items()
        },
        index,
    )


def _build_result(
    universe: Universe,
    batch_names: PortfolioNames | None,
    by_asset: tuple[FloatArray, ...],
    by_account: tuple[FloatArray, ...],
    constraints: pd.DataFrame,
) -> Rebalance[Any, Any]:
    """Label the (C, n_assets) and the (C,) arrays, in the order of the fields of `Rebalance`."""
    tables: list[Any]
    values: list[Any]
    if batch_names is None:
        named = zip(
            by_asset, ("weight", "trade", "shadow_price", "linear_cost", "impact_cost"), strict=True
        )
        tables = [pd.Series(array[0], universe.assets, name=name) for array, name in named]
        values = [float(array[0]) for array in by_account]
        constraints = constraints.droplevel("account")
    else:
        tables = [pd.DataFrame(array.T, universe.assets, batch_names) for array in by_asset]
        values = [pd.Series(array, batch_names) for array in by_account]
    weights, trades, bound_prices, linear_cost, impact_cost = tables
    expected_return, volatility, tracking_error, turnover, cost = values
    forced_sales = universe.assets[universe.is_unmodeled & by_asset[1].any(axis=0)]
    return Rebalance(
        weights,
        trades,
        expected_return,
        volatility,
        tracking_error,
        turnover,
        cost,
        constraints,
        bound_prices,
        forced_sales,
        linear_cost,
        impact_cost,
    )
