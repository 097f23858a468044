"""Date order, halts, delistings and units of the returns that a fit receives."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, StatisticalCovariance, min_variance, simulate_market
from gpu_mlrisk.data.panel import find_delisted
from tests.helpers.paths import TESTS


@pytest.mark.parametrize("date_format", [None, "%Y-%m-%d", "%m/%d/%Y"])
def test_row_order_does_not_change_the_model(date_format):
    returns = simulate_market(20, 40).returns
    returns.iloc[-21:, 0] = returns.iloc[:21, 1] = np.nan
    expected = AdaptiveCovariance().fit(returns).risk_model_
    if date_format:
        returns.index = returns.index.strftime(date_format)
    for reordered in returns[::-1], returns.sample(frac=1, random_state=0):
        model = AdaptiveCovariance().fit(reordered).risk_model_
        assert model.delisted.tolist() == ["S00"]
        assert model.metadata == expected.metadata
        assert np.array_equal(model.to_dense(), expected.to_dense())
        assert np.array_equal(model.folds[0].returns, expected.folds[0].returns)


@pytest.mark.parametrize(("frequency", "n_rows"), [("B", 21), ("D", 30), ("W", 4), ("ME", 1)])
def test_delisting_takes_21_trading_days_at_every_frequency(frequency, n_rows):
    returns = simulate_market(8, 60).returns
    returns.index = pd.date_range("2020-01-01", periods=60, freq=frequency)
    returns.iloc[60 - n_rows :, 0] = returns.iloc[61 - n_rows :, 1] = np.nan
    assert find_delisted(returns).tolist() == ["S0"]
    assert StatisticalCovariance(2).fit(returns).risk_model_.delisted.tolist() == ["S0"]


@pytest.mark.parametrize("n_zeros", [30, 126, 127, 200])
def test_frozen_price_is_missing_data(backend, n_zeros):
    frozen = simulate_market(20, 252).returns
    missing = frozen.copy()
    frozen.iloc[-n_zeros:, 0], missing.iloc[-n_zeros:, 0] = 0.0, np.nan
    model, expected = (
        StatisticalCovariance(2, backend).fit(frame).risk_model_ for frame in (frozen, missing)
    )
    assert np.array_equal(model.to_dense(), expected.to_dense())
    assert model.delisted.tolist() == find_delisted(frozen).tolist() == ["S00"]


def test_price_filled_from_before_the_window_is_delisted_unless_it_is_cash(backend):
    returns = simulate_market(8, 30).returns.assign(filled=0.0, cash=0.0, accruing=1e-4)
    model = StatisticalCovariance(2, backend).fit(returns, cash="cash").risk_model_
    assert model.delisted.tolist() == ["filled"]
    assert model.treatment.loc["filled", "treatment"] == "constant"
    assert find_delisted(returns[-10:]).empty


def test_halt_does_not_attract_weight():
    returns = simulate_market(60, 252).returns
    halted = returns.copy()
    halted.iloc[60:186, 0] = 0.0
    before, after = (
        min_variance(AdaptiveCovariance().fit(frame).risk_model_, long_only=True).weights["S00"]
        for frame in (returns, halted)
    )
    assert after < before + 0.01


def test_forward_filled_file_gives_the_volatility_of_the_traded_days():
    prices = pd.read_csv(TESTS / "inputs/faults/halt_filled.csv", index_col=0)
    model = AdaptiveCovariance().fit(prices.pct_change()).risk_model_
    assert model.volatility["QORV"] * 252**0.5 == pytest.approx(0.2297, rel=0.1)
    assert model.treatment.loc["QORV", "treatment"] == "sparse"


def test_weekend_returns_of_one_asset_do_not_change_the_periods():
    returns = simulate_market(5, 60).returns.asfreq("D")
    returns["coin"] = np.random.default_rng(0).normal(0, 0.03, len(returns))
    assert StatisticalCovariance(2).fit(returns).risk_model_.periods_per_year == 252


@pytest.mark.filterwarnings("error")
def test_percentages_warn_and_fractions_do_not():
    percentages = pd.read_csv(TESTS / "inputs/faults/percent_returns.csv", index_col=0)
    with pytest.warns(UserWarning, match="percentages") as caught:
        AdaptiveCovariance().fit(percentages)
    assert [warning.filename for warning in caught] == [__file__]
    for annual_volatility in 0.25, 2.0:
        AdaptiveCovariance().fit(percentages / 100 * annual_volatility / 0.25)
