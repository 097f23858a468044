"""The results of `rebalance` and `round_trades`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray


@dataclass(frozen=True)
class Rebalance[Weights: pd.Series | pd.DataFrame, Value: float | pd.Series]:
    """The result of `rebalance`, in fractions of net asset value and per period.

    For a batch, each Series by asset is a DataFrame with a column per account, and each float is a
    Series by account.

    Attributes
    ----------
    weights : Series of shape (n_assets,)
        The new weights of the model's assets, followed by `forced_sales`.
    trades : Series of shape (n_assets,)
        `weights` minus the holdings. It is exactly 0 for an asset that is not traded.
    expected_return : float
        The expected return of `weights`, before costs.
    volatility, tracking_error : float
        The forecast standard deviations of the return and of the active return. If the model has
        folds, each is the larger of the model's own forecast and the held-out estimate.
    turnover : float
        The sum of the absolute trades, counting both purchases and sales.
    cost : float
        The linear and impact costs of the trades. It is paid once, so it is not divided by
        `holding_periods`, and it does not include the borrow cost.
    constraints : DataFrame
        One row per constraint, or per account and constraint. The columns are its ``value``, its
        ``lower`` and ``upper`` limits, and its ``shadow_price``: the gain in the objective per unit
        increase of the binding limit, which is negative for a lower limit and 0 if neither binds.
    bound_prices : Series of shape (n_assets,)
        The shadow price of each asset's binding bound.
    forced_sales : Index
        The held assets that are not in the model, and are therefore sold.
    linear_cost, impact_cost : Series of shape (n_assets,)
        The cost coefficients of each asset, which `round_trades` applies to its orders.
    """

    weights: Weights
    trades: Weights
    expected_return: Value
    volatility: Value
    tracking_error: Value
    turnover: Value
    cost: Value
    constraints: pd.DataFrame
    bound_prices: Weights
    forced_sales: pd.Index
    linear_cost: Weights
    impact_cost: Weights


@dataclass(frozen=True)
class Orders[Shares: pd.Series | pd.DataFrame, Value: float | pd.Series]:
    """The result of `round_trades`. For a batch, it has a column or a value per account.

    Attributes
    ----------
    shares : Series of shape (n_assets,)
        The whole number of shares to buy, or to sell if it is negative.
    amounts : Series of shape (n_assets,)
        `shares` times the prices.
    cost : float
        The linear and impact costs of the orders, in currency.
    cash : float
        The cash after the orders and their costs. It is not negative.
    """

    shares: Shares
    amounts: Shares
    cost: Value
    cash: Value


def compute_trading_costs(
    trades: FloatArray, linear_cost: FloatArray, impact_cost: FloatArray
) -> FloatArray:
    """Return the cost of each of `trades`."""
    sizes = np.abs(trades)
    return sizes * (linear_cost + impact_cost * np.sqrt(sizes))
