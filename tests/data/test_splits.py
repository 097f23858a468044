"""The repair of splits, unit changes and misscaled ticks, and the real moves that must stay."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import BadTickWarning, read_returns
from tests.helpers.oracle import assert_close
from tests.helpers.paths import INPUTS

pytestmark = pytest.mark.filterwarnings("ignore::gpu_mlrisk.BadTickWarning")
SEEDS = range(10)


def simulate_returns(seed, volatility=0.015, frequency="B", asset_count=4):
    values = np.random.default_rng(seed).normal(0, volatility, (120, asset_count))
    dates = pd.date_range("2020-01-06", periods=120, freq=frequency)
    return pd.DataFrame(values, dates).add_prefix("S")


def compound_returns(returns):
    return 50 * (1 + returns).cumprod()


def format_date(table, row):
    return f"{table.index[row]:%Y-%m-%d}"


@pytest.mark.parametrize("value_type", ["prices", "returns"])
@pytest.mark.parametrize("row", [2, 60, 115])
@pytest.mark.parametrize("factor", [1 / 2, 1 / 3, 1 / 4, 1 / 7, 1 / 20, 3, 5, 10], ids=str)
def test_split_is_removed_and_listed(factor, row, value_type):
    for seed in SEEDS:
        expected = simulate_returns(seed)
        prices = compound_returns(expected)
        prices.iloc[row:, 1] *= factor
        table = prices if value_type == "prices" else prices.pct_change()[1:]
        with pytest.warns(BadTickWarning, match=rf"S1 on {format_date(prices, row)} \(split\)"):
            returns = read_returns(table, value_type)
        assert returns.attrs["repairs"] == [("S1", format_date(prices, row), "split", factor)]
        assert_close(returns, expected[1:], 1e-12)


@pytest.mark.parametrize("factor", [2 / 3, 2])
def test_small_split_of_a_calm_asset_is_removed(factor):
    expected = simulate_returns(0, 0.01)
    prices = compound_returns(expected)
    prices.iloc[60:, 1] *= factor
    assert_close(read_returns(prices), expected[1:], 1e-12)


@pytest.mark.parametrize("rows", [(60, 120), (60, 65), (60, 90), (119, 120), (0, 1)], ids=str)
@pytest.mark.parametrize("factor", [100, 0.01, 1000])
@pytest.mark.parametrize("columns", [slice(1), slice(None)], ids=["one_asset", "all_assets"])
def test_unit_change_is_removed(rows, factor, columns):
    expected = simulate_returns(0, 0.04)
    prices = compound_returns(expected)
    prices.iloc[slice(*rows), columns] *= factor
    returns = read_returns(prices)
    assert {kind for _, _, kind, _ in returns.attrs["repairs"]} == {"unit change"}
    assert_close(returns, expected[1:], 1e-12)


def test_unit_switch_file_has_its_true_volatility():
    returns = read_returns(INPUTS / "faults/unit_switch.csv")
    assert returns.attrs["repairs"] == [("QORV", "2031-06-05", "unit change", 100)]
    assert returns["QORV"].std() * 252**0.5 == pytest.approx(0.2471, rel=0.01)


@pytest.mark.parametrize("value_type", ["prices", "returns"])
@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("factor", [1 / 2, 2, 2 / 3, 3 / 2, 1 / 3], ids=str)
def test_misscaled_tick_becomes_missing(factor, length, value_type):
    for seed in SEEDS:
        prices = compound_returns(simulate_returns(seed))
        is_bad_tick = np.zeros(prices.shape, bool)
        is_bad_tick[60 : 60 + length, 1] = True
        expected = prices.mask(is_bad_tick).pct_change()[1:]
        prices = prices.mask(is_bad_tick, prices * factor)
        table = prices if value_type == "prices" else prices.pct_change()[1:]
        returns = read_returns(table, value_type)
        dates = [format_date(prices, row) for row in range(60, 60 + length)]
        assert returns.attrs == {"bad_ticks": [("S1", date) for date in dates], "repairs": []}
        pd.testing.assert_frame_equal(returns, expected, check_freq=False, check_names=False)


@pytest.mark.parametrize("crash", [-1 / 3, -0.42, -0.5, -2 / 3, -0.75, -0.9, 1], ids=str)
def test_jump_followed_by_volatile_days_stays(crash):
    for seed in SEEDS:
        expected = simulate_returns(seed, 0.02)
        expected.iloc[60, 1] = crash
        expected.iloc[61:81, 1] *= 4
        assert_close(read_returns(compound_returns(expected)), expected[1:], 1e-12)


@pytest.mark.parametrize("row", [60, 119])
@pytest.mark.parametrize("jump", [-0.25, -0.42, -0.6, 0.4, 0.5, 0.7])
def test_jump_that_is_no_ordinary_split_stays(jump, row):
    for seed in SEEDS:
        expected = simulate_returns(seed)
        expected.iloc[row, 1] = jump
        assert_close(read_returns(compound_returns(expected)), expected[1:], 1e-12)


@pytest.mark.parametrize("asset_count", [2, 5, 30])
def test_market_wide_fall_stays(asset_count):
    expected = simulate_returns(0, asset_count=asset_count)
    expected.iloc[60] = (1 + expected.iloc[60]) / 2 - 1
    assert_close(read_returns(compound_returns(expected)), expected[1:], 1e-12)


def test_takeover_at_twice_the_price_stays():
    expected = simulate_returns(0)
    expected.iloc[60, 1] = 1
    expected.iloc[61:, 1] *= 0.1
    assert_close(read_returns(compound_returns(expected)), expected[1:], 1e-12)


def test_tick_bound_price_is_not_repaired():
    prices = compound_returns(simulate_returns(0))
    prices["S1"] = np.random.default_rng(0).choice([0.01, 0.02], 120)
    assert_close(read_returns(prices), prices.pct_change()[1:], 1e-12)


@pytest.mark.parametrize(
    ("frequency", "volatility", "factor", "is_repaired"),
    [
        ("h", 0.003, 1 / 2, True),
        ("W", 0.03, 1 / 2, True),
        ("ME", 0.06, 1 / 4, True),
        ("ME", 0.2, 1 / 2, False),
        ("B", 0.12, 1 / 2, False),
    ],
)
def test_thresholds_scale_with_volatility_and_period(frequency, volatility, factor, is_repaired):
    prices = compound_returns(simulate_returns(0, volatility, frequency))
    prices.iloc[60:, 1] *= factor
    assert len(read_returns(prices).attrs["repairs"]) == is_repaired


@pytest.mark.parametrize("row", [59, 60, 61, 64])
def test_repairs_as_of_a_date_use_no_later_row(row):
    returns = simulate_returns(0)
    returns.iloc[60, 1:3] = -0.5
    returns.iloc[61:, 1] *= 5
    returns.iloc[61, 2] = 1
    returns.iloc[58:80, 3] = 0
    prices = compound_returns(returns)
    actual, expected = (
        read_returns(prices, as_of=prices.index[row]),
        read_returns(prices[: row + 1]),
    )
    assert actual.equals(expected)
    assert actual.attrs == expected.attrs


def test_only_corporate_actions_are_repaired_in_the_real_index(real_data):
    repairs = read_returns(real_data / "sp500/close.parquet").attrs["repairs"]
    assets = {asset for asset, _, kind, _ in repairs if kind != "halt"}
    splits = {"BF.B", "BJS", "JAVA", "SII"}
    assert splits <= assets <= splits | {"DF", "ITT"}  # a split that is missed, and a spin-off
