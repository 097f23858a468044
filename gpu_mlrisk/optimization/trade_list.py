"""The table of trades and the annualized summary of a batch of accounts."""

import math
from collections.abc import Hashable
from typing import Any

import pandas as pd

from .results import Orders, Rebalance
from .risk_limits import RISK_NAMES


def get_annualization(constraint: Hashable, periods_per_year: float) -> float:
    """Return the factor from a constraint's value per period to its annual value."""
    return math.sqrt(periods_per_year) if constraint in RISK_NAMES else 1.0


def build_trade_list(
    result: Rebalance[pd.DataFrame, pd.Series], orders: Orders[pd.DataFrame, pd.Series] | None
) -> pd.DataFrame:
    """Return one row per account and asset that it holds before or after the trades."""
    holdings = (result.weights - result.trades).round(15) + 0.0
    columns = {"holding": holdings, "weight": result.weights, "trade": result.trades}
    if orders is not None:
        columns |= {"trade_shares": orders.shares, "trade_amount": orders.amounts.round(6)}
    tables = []
    for account in result.weights.columns:
        table = pd.DataFrame({name: frame[account] for name, frame in columns.items()})
        if result.weights.shape[1] > 1:
            table.insert(0, "account", account)
        tables.append(table[(table["weight"] != 0) | (table["trade"] != 0)])
    return pd.concat(tables).rename_axis([None] * result.weights.index.nlevels)


def summarize_account(
    result: Rebalance[pd.DataFrame, pd.Series],
    orders: Orders[pd.DataFrame, pd.Series] | None,
    account: str,
    periods_per_year: float,
) -> dict[str, Any]:
    """Return JSON values as fractions, with annual returns, risks and shadow prices."""
    constraints = {}
    is_own = result.constraints.index.get_level_values("account") == account
    for name, row in result.constraints[is_own].droplevel("account").iterrows():
        scale = get_annualization(name, periods_per_year)
        values = (scale * row[["value", "lower", "upper"]]).to_dict()
        values["shadow_price"] = float(row["shadow_price"]) * periods_per_year / scale
        constraints[str(name)] = {k: x if math.isfinite(x) else None for k, x in values.items()}
    trades = (result.trades if orders is None else orders.shares)[account]
    forced_trades = result.trades.loc[result.forced_sales, account]
    summary = {
        "purchases": int((trades > 0).sum()),
        "sales": int((trades < 0).sum()),
        "turnover": result.turnover[account],
        "cost": result.cost[account],
        "expected_return": periods_per_year * result.expected_return[account],
        "volatility": periods_per_year**0.5 * result.volatility[account],
        "tracking_error": periods_per_year**0.5 * result.tracking_error[account],
        "forced_sales": [str(name) for name in forced_trades.index[forced_trades != 0]],
        "constraints": constraints,
    }
    return summary if orders is None else summary | {"cash": orders.cash[account]}
