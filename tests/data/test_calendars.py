"""Assets with different trading calendars keep their returns."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import read_returns
from tests.helpers.oracle import assert_close
from tests.helpers.paths import INPUTS

DAYS = pd.date_range("2024-01-01", periods=250)
WEEKDAYS = DAYS[DAYS.day_of_week < 5]
HOME_DAYS = WEEKDAYS.delete([10, 35, 64, 100, 130])
FOREIGN_DAYS = WEEKDAYS.delete([20, 64, 65, 90, 91, 150])


def simulate_closes(prefix, asset_count, dates):
    rng = np.random.default_rng(ord(prefix))
    returns = rng.normal(0, 0.015, (len(dates), asset_count))
    return pd.DataFrame(50 * (1 + returns).cumprod(axis=0), dates).add_prefix(prefix)


def join_tables(*tables):
    return pd.concat(tables, axis=1, sort=True)


@pytest.mark.parametrize("value_type", ["prices", "returns"])
@pytest.mark.parametrize(("stock_count", "coin_count"), [(1, 1), (1, 20), (5, 1), (9, 3), (40, 1)])
def test_weekend_assets_follow_the_calendar_of_the_stocks(stock_count, coin_count, value_type):
    tables = simulate_closes("S", stock_count, HOME_DAYS), simulate_closes("C", coin_count, DAYS)
    expected = join_tables(*tables).loc[HOME_DAYS].pct_change()[1:]
    if value_type == "returns":
        tables = [table.pct_change()[1:] for table in tables]
    returns = read_returns(join_tables(*tables), value_type)
    assert returns.index.tolist() == expected.index.tolist()
    assert_close(returns, expected, 1e-12)


@pytest.mark.parametrize("stock_count", [1, 5, 40])
def test_forward_filled_weekends_are_dropped(stock_count):
    prices = join_tables(simulate_closes("S", stock_count, WEEKDAYS), simulate_closes("C", 1, DAYS))
    assert_close(read_returns(prices.ffill()), prices.loc[WEEKDAYS].pct_change()[1:], 1e-12)


def test_weekend_asset_file_keeps_every_monday():
    returns = read_returns(INPUTS / "faults/weekend_asset.csv")
    assert returns.count().tolist() == [100] * 6
    assert (returns.index.day_of_week == 0).sum() == 20


@pytest.mark.parametrize("frequency", ["D", "ME"])
def test_weekend_rows_stay_without_a_weekday_asset(frequency):
    prices = simulate_closes("C", 4, pd.date_range("2015-01-01", periods=90, freq=frequency))
    prices["CASH"] = 1.0
    prices.iloc[:-3, 0] = np.nan
    assert read_returns(prices).index.tolist() == prices.index[1:].tolist()


@pytest.mark.parametrize(
    ("home_count", "foreign_count"), [(1, 1), (2, 1), (5, 1), (5, 3), (5, 5), (40, 2), (40, 15)]
)
def test_holidays_of_another_exchange_remove_no_return(home_count, foreign_count):
    home = simulate_closes("H", home_count, HOME_DAYS)
    foreign = simulate_closes("F", foreign_count, FOREIGN_DAYS)
    returns = read_returns(join_tables(home, foreign))
    home_returns = returns[home.columns].dropna()
    assert home_returns.index.tolist() == HOME_DAYS[1:].tolist()
    assert_close(home_returns, home.pct_change()[1:], 1e-12)
    if foreign_count > 1:
        assert_close((1 + returns[foreign.columns]).prod(), foreign.iloc[-1] / foreign.iloc[0])


@pytest.mark.parametrize(("asset_count", "missing_rate"), [(12, 0.05), (500, 0.01), (6, 0.5)])
def test_random_gaps_are_missing_data(asset_count, missing_rate):
    prices = simulate_closes("S", asset_count, WEEKDAYS)
    is_missing = np.random.default_rng(0).random(prices.shape) < missing_rate
    is_missing[is_missing.all(axis=1)] = False
    prices = prices.mask(is_missing)
    np.testing.assert_array_equal(read_returns(prices), prices.pct_change()[1:])
