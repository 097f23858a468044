"""The intraday backtest, against a reference loop and on faulty data."""

import numpy as np
import pytest
from sklearn.covariance import LedoitWolf

from gpu_mlrisk import Prices, backtest
from tests.helpers.backtests import ESTIMATOR, SCHEDULE, iterate_reference_blocks


def test_backtest_matches_reference_loop(liquidity_tables):
    close, open_prices = liquidity_tables["close"], liquidity_tables["open"]
    daily_pnl = []
    share_count = 0
    for assets, dates, covariance in iterate_reference_blocks(liquidity_tables):
        for date in dates:
            expected_returns = -np.log(open_prices / close.shift()).loc[date, assets]
            right_hand_sides = np.column_stack([expected_returns, np.ones(20)])
            unconstrained, hedge = np.linalg.solve(covariance, right_hand_sides).T
            positions = unconstrained - hedge * unconstrained.sum() / hedge.sum()
            positions *= 1e6 / abs(positions).sum()
            intraday_returns = (close / open_prices - 1).loc[date, assets]
            daily_pnl.append(positions @ intraday_returns - 2 * 1e6 * 3e-4)
            share_count += 2 * (abs(positions) / open_prices.loc[date, assets]).sum()
    options = {"investment": 1e6, "max_share": None, "cost": 3}
    result = backtest(Prices(**liquidity_tables), LedoitWolf(), **SCHEDULE, **options)
    expected_metrics = [
        252 * np.mean(daily_pnl) / 1e4,
        252**0.5 * np.mean(daily_pnl) / np.std(daily_pnl, ddof=1),
        100 * sum(daily_pnl) / share_count,
    ]
    assert list(result.summary.iloc[0]) == pytest.approx(expected_metrics, rel=1e-7)


def test_position_is_limited_to_max_share_of_traded_value(price_tables):
    """Only S00 has a nonzero intraday return, so the day's P&L determines its position."""
    close, open_prices = price_tables["close"], price_tables["open"]
    date = close.index[11]
    open_prices.loc[date, "S00"] = close.iloc[10, 0] * 0.8
    close.loc[date] = open_prices.loc[date]
    close.loc[date, "S00"] *= 1.1
    position_limit = 0.001 * (close * price_tables["volume"]).iloc[:11, 0].mean()
    options = {"lookback": 10, "investment": 5e5, "max_share": 0.001}
    result = backtest(Prices(**price_tables), ESTIMATOR, **options)
    assert 5e5 * result.returns.iloc[0, 0] == pytest.approx(0.1 * position_limit)


def test_positions_do_not_depend_on_same_day_close(price_tables):
    """The P&L is then linear in the intraday returns, and a missing close is a return of 0."""
    pnl = []
    for intraday_return in 0, 0.1, 0.2, np.nan:
        open_prices = price_tables["open"].iloc[20, :10]
        price_tables["close"].iloc[20, :10] = open_prices * (1 + intraday_return)
        pnl.append(backtest(Prices(**price_tables), ESTIMATOR, **SCHEDULE).returns.iloc[9, 0])
    assert pnl[2] - pnl[1] == pytest.approx(pnl[1] - pnl[0], rel=1e-6)
    assert pnl[3] == pytest.approx(pnl[0], rel=1e-6)


def test_data_faults_are_counted_and_cause_caution(price_tables):
    close, open_prices = price_tables["close"], price_tables["open"]
    close.iloc[14, :6] /= 100
    open_prices.iloc[25, 7] = open_prices.iloc[26] = np.nan
    close.iloc[39:, 8] = close.iloc[:30, 9] = np.nan
    options = SCHEDULE | {"universe": 30, "investment": 1e5}
    result = backtest(Prices(**price_tables), ESTIMATOR, **options)
    assert list(result.events.values()) == [12, 1 + 23 + 1, 6, 1, 6, 1]
    assert result.returns.loc[close.index[26]].item() == 0
    assert any("Without the capped moves" in caution for caution in result.cautions)
    assert "overnight jump" in repr(result)


def test_missing_open_prices_raise_value_error(price_tables):
    with pytest.raises(ValueError, match="needs open prices"):
        backtest(Prices(price_tables["close"]), ESTIMATOR)
