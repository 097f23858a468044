"""Properties of orders in whole lots."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import InfeasibleError, RiskModel, rebalance, round_trades, simulate_market

RISK = RiskModel.from_covariance(simulate_market(15, 60).returns.cov())


@given(
    seed=st.integers(0, 2**32),
    lot_size=st.sampled_from([1, 10, 100]),
    min_trade=st.sampled_from([0, 2000]),
)
def test_orders_are_whole_lots_that_the_cash_pays_for(seed, lot_size, min_trade):
    rng = np.random.default_rng(seed)
    prices, held_shares = rng.lognormal(3, 1, 15), rng.integers(0, 3000, 15)
    cash = rng.choice([0, 1e4])
    value = prices @ held_shares + cash
    costs = {"linear_cost": 1e-3, "impact_cost": 1e-2, "holding_periods": 20}
    alpha, holdings = rng.normal(0, 1e-3, 15), prices * held_shares / value
    result = rebalance(RISK, alpha, holdings=holdings, risk_aversion=20, long_only=True, **costs)
    orders = round_trades(result, prices, value, lot_size=lot_size, min_trade=min_trade)
    shares, is_closed = orders.shares.to_numpy(), (result.weights == 0).to_numpy()
    amounts = np.abs(shares * prices)
    expected_cost = (1e-3 * amounts + 1e-2 * value * (amounts / value) ** 1.5).sum()
    assert orders.cost == pytest.approx(expected_cost)
    assert orders.cash == pytest.approx(cash - shares @ prices - expected_cost, abs=1e-6)
    assert orders.cash >= 0
    assert (shares[is_closed] == -held_shares[is_closed]).all()
    assert (held_shares + shares >= 0).all()
    assert (shares * result.trades >= 0).all()
    assert (shares[~is_closed] % lot_size == 0).all()
    assert (amounts[~is_closed & (shares != 0)] >= min_trade).all()
    max_error = (np.maximum(lot_size * prices, min_trade) * (result.trades != 0)).sum()
    assert np.abs(shares * prices - value * result.trades).sum() <= 2 * max_error + expected_cost


def test_batch_matches_single_accounts():
    holdings = pd.DataFrame({"new": 0.0, "equal": 1 / 15}, RISK.assets)
    prices, values = pd.Series(50.0, RISK.assets), {"equal": 3e5, "new": 1e6}
    batch = round_trades(rebalance(RISK, holdings=holdings), prices, values)
    for name, value in values.items():
        single = round_trades(rebalance(RISK, holdings=holdings[name]), prices, value)
        assert batch.shares[name].tolist() == single.shares.tolist()
        assert batch.cash[name] == pytest.approx(single.cash)


def test_invalid_input_is_named():
    result, prices = rebalance(RISK), pd.Series(50.0, RISK.assets)
    with pytest.raises(ValueError, match="no positive value for S00"):
        round_trades(result, prices[1:], 1e6)
    with pytest.raises(ValueError, match="lot_size"):
        round_trades(result, prices, 1e6, lot_size=0.5)
    with pytest.raises(InfeasibleError, match="even without the purchases"):
        round_trades(result, prices, 1e6, cash=-1e7)
