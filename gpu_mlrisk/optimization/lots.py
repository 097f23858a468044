"""Convert the trades of a `Rebalance` to orders in whole shares or lots."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from ..model.alignment import Vectors
from ..validation import format_names
from .accounts import drop_unknown_assets
from .constraints import AccountValues, AssetValues, align_asset_values, align_portfolio_values
from .infeasibility import InfeasibleError
from .results import Orders, Rebalance, compute_trading_costs

SHARE_TOLERANCE = 1e-6
"""A number of shares this near to a whole number is that number."""
N_BISECTIONS = 40


def round_trades(
    result: Rebalance[Any, Any],
    prices: Vectors,
    net_asset_value: AccountValues,
    *,
    cash: AccountValues | None = None,
    lot_size: AssetValues = 1,
    min_trade: AccountValues = 0.0,
) -> Orders[Any, Any]:
    """Round trades to whole lots, such that the cash after their costs is not negative.

    Each trade goes to the nearest lot, without taking a position past 0 that `result` leaves on its
    side. If the cash does not suffice, all purchases are reduced in proportion. A position that
    `result` closes is closed in whole shares, whatever `lot_size` and `min_trade`. Rounding can
    exceed a limit of `result` by the size of the lots.

    Parameters
    ----------
    result : Rebalance
        The trades of one account or of a batch, and their cost coefficients.
    prices : Series, dict or array-like of shape (n_assets,)
        The price per share of every traded asset, such as ``risk.last_prices``.
    net_asset_value : float, or one per account
        The value of the account, including cash, in the currency of `prices`.
    cash : float, or one per account, default=None
        The cash before trading, plus any credit. None means the part of `net_asset_value` that is
        not in the holdings.
    lot_size : int or vector of shape (n_assets,), default=1
        The number of shares in a lot. Omitted assets have 1.
    min_trade : float, or one per account, default=0.0
        The amount in currency below which an order is dropped.

    Returns
    -------
    orders : Orders
        The shares to trade, their amounts, their cost and the remaining cash.

    Raises
    ------
    InfeasibleError
        If the cash is negative even without the purchases.
    ValueError
        If a traded asset has no positive price, or another argument is out of range.

    Examples
    --------
    >>> from gpu_mlrisk import RiskModel, rebalance, round_trades
    >>> risk = RiskModel.from_covariance([[0.01, 0.0], [0.0, 0.04]])
    >>> orders = round_trades(rebalance(risk), [30.0, 7.0], 10_000, lot_size=10)
    >>> orders.shares.tolist(), orders.cash
    ([260, 290], 170.0)
    """
    assets, is_batch = result.trades.index, result.trades.ndim == 2
    names = result.trades.columns if is_batch else range(1)
    tables = result.weights, result.trades, result.linear_cost, result.impact_cost
    weights, trades, linear_cost, impact_cost = (np.atleast_2d(t.to_numpy().T) for t in tables)
    share_prices = _align_prices(assets, prices, trades.any(axis=0))
    lot_sizes = align_asset_values(
        assets, drop_unknown_assets(assets, lot_size), "lot_size", default=1, is_optional=True
    )[0]
    if ((lot_sizes < 1) | (lot_sizes % 1 != 0)).any():
        raise ValueError("lot_size must be a positive integer for each asset.")
    values = align_portfolio_values(net_asset_value, "net_asset_value", names)
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"net_asset_value must be positive and finite, not {values.min():g}.")
    initial_cash = values * np.round(1 - (weights - trades).sum(axis=1), 14)
    if cash is not None:
        initial_cash = align_portfolio_values(cash, "cash", names)
    min_trades = align_portfolio_values(min_trade, "min_trade", names)
    shares, costs, final_cash = np.zeros(trades.shape), np.zeros(len(names)), np.zeros(len(names))
    for row, name in enumerate(names):
        traded = np.flatnonzero(trades[row])
        account = _Account(
            trades[row, traded] * values[row] / share_prices[traded],
            weights[row, traded] * values[row] / share_prices[traded],
            share_prices[traded],
            lot_sizes[traded],
            linear_cost[row, traded],
            impact_cost[row, traded] / values[row] ** 0.5,
            min_trades[row],
        )
        shares[row, traded] = orders = account.round_orders(initial_cash[row])
        costs[row] = account.compute_costs(orders).sum()
        final_cash[row] = initial_cash[row] - account.compute_payments(orders).sum()
        if final_cash[row] < 0:
            raise InfeasibleError(
                f"{f'Portfolio {name}: ' if is_batch else ''}The cash is {final_cash[row]:,.2f} "
                "even without the purchases. Lower budget, or include the credit in cash."
            )
    counts, amounts = shares.astype(np.int64), shares * share_prices + 0.0
    if is_batch:
        frames = (pd.DataFrame(array.T, assets, names) for array in (counts, amounts))
        return Orders(
            next(frames), next(frames), *(pd.Series(a, names) for a in (costs, final_cash))
        )
    return Orders(
        pd.Series(counts[0], assets, name="shares"),
        pd.Series(amounts[0], assets, name="amount"),
        float(costs[0]),
        float(final_cash[0]),
    )


def _align_prices(assets: pd.Index, prices: Vectors, is_traded: np.ndarray) -> FloatArray:
    """Return (N,) prices, with 0 for those that are missing and not needed."""
    known = drop_unknown_assets(assets, prices)
    known = known.dropna() if isinstance(known, pd.Series) else np.nan_to_num(np.asarray(known))
    values: FloatArray = align_asset_values(assets, known, "prices", is_optional=True)[0]
    if (is_unpriced := is_traded & (values <= 0)).any():
        raise ValueError(f"prices has no positive value for {format_names(assets[is_unpriced])}.")
    return values


@dataclass(frozen=True)
class _Account:
    """The traded assets of one account, with trades and new positions in shares."""

    trades: FloatArray
    positions: FloatArray
    prices: FloatArray
    lot_sizes: FloatArray
    linear_cost: FloatArray
    impact_cost: FloatArray
    min_trade: float

    def compute_costs(self, orders: FloatArray) -> FloatArray:
        return compute_trading_costs(orders * self.prices, self.linear_cost, self.impact_cost)

    def compute_payments(self, orders: FloatArray) -> FloatArray:
        return orders * self.prices + self.compute_costs(orders)

    def round_orders(self, cash: float) -> FloatArray:
        """Return the orders with the largest fraction of the purchases that `cash` pays for."""
        nearest = self._round_fraction(1.0)
        if self.compute_payments(nearest).sum() <= cash:
            return nearest
        affordable, unaffordable = 0.0, 1.0
        for _ in range(N_BISECTIONS):
            fraction = (affordable + unaffordable) / 2
            if self.compute_payments(self._round_fraction(fraction)).sum() <= cash:
                affordable = fraction
            else:
                unaffordable = fraction
        orders = self._round_fraction(affordable)
        # The last lot that was dropped may free enough cash to restore cheaper ones.
        payments = self.compute_payments(orders)
        remaining_cash = (cash - payments.sum()) * (1 - 1e-9)
        extra_payments = self.compute_payments(nearest) - payments
        for index in np.argsort(-extra_payments)[: np.count_nonzero(extra_payments)]:
            if extra_payments[index] <= remaining_cash:
                orders[index] = nearest[index]
                remaining_cash -= extra_payments[index]
        return orders

    def _round_fraction(self, fraction: float) -> FloatArray:
        """Round the sales, and `fraction` of each purchase."""
        holdings = self.positions - self.trades
        held_shares = np.floor(np.abs(holdings) + SHARE_TOLERANCE)
        lots = np.round(
            np.abs(self.trades) * np.where(self.trades > 0, fraction, 1) / self.lot_sizes
        )
        is_reduction = (holdings * self.trades < 0) & (holdings * self.positions > 0)
        lots = np.where(is_reduction, np.minimum(lots, held_shares // self.lot_sizes), lots)
        sizes = lots * self.lot_sizes
        sizes = np.where(sizes * self.prices < self.min_trade, 0, sizes)
        orders: FloatArray = np.sign(self.trades) * np.where(
            self.positions == 0, held_shares, sizes
        )
        return orders
