"""The PyPortfolioOpt risk model function."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, read_returns
from gpu_mlrisk.adapters.pypfopt import ml_risk_cov
from tests.helpers.oracle import assert_close
from tests.helpers.paths import ROOT

FAULTS_DIRECTORY = ROOT / "tests/inputs/faults"


def test_covariance_from_returns_matches_risk_model(returns, risk_model):
    assert_close(ml_risk_cov(returns, returns_data=True, frequency=1), risk_model.to_dense())


def test_efficient_frontier_finds_minimum_variance(returns, assert_optimal):
    pypfopt = pytest.importorskip("pypfopt")
    initial_prices = 1 + 0 * returns[:1].shift(-1, "D")
    prices = pd.concat([initial_prices, (1 + returns).cumprod()]).iloc[:, ::-1]
    covariance = ml_risk_cov(prices)
    assert covariance.columns.equals(prices.columns)
    assert_optimal(pd.Series(pypfopt.EfficientFrontier(None, covariance).min_volatility()))


@pytest.fixture
def prices(returns):
    return 100 * (1 + returns).cumprod()


def test_polars_date_column_is_not_an_asset(prices):
    polars = pytest.importorskip("polars")
    covariance = ml_risk_cov(polars.from_pandas(prices.reset_index()))
    assert covariance.columns.tolist() == prices.columns.tolist()
    assert_close(covariance, ml_risk_cov(prices))


@pytest.mark.parametrize(
    "convert",
    [
        lambda prices: prices.to_numpy(),
        lambda prices: prices[::-1],
        lambda prices: prices.reset_index(),
        lambda prices: prices.tz_localize("Asia/Tokyo"),
        lambda prices: prices.set_axis(prices.index.strftime("%d/%m/%Y")),
    ],
    ids=["array", "descending", "date column", "time zone", "text dates"],
)
def test_row_labels_do_not_change_the_covariance(prices, convert):
    assert_close(ml_risk_cov(convert(prices)), ml_risk_cov(prices))


@pytest.mark.parametrize(
    "columns", [pd.Index([7, 3]), pd.Index(["LOW", "OPEN"]), pd.Index([("a", 1), ("b", 2)])]
)
def test_asset_labels_are_kept(prices, columns):
    assert ml_risk_cov(prices.iloc[:, :2].set_axis(columns, axis=1)).columns.equals(columns)


@pytest.mark.parametrize("log", [False, True])
def test_prices_are_cleaned_as_by_read_returns(prices, log):
    prices.iloc[30, 0] *= 10
    prices.iloc[40:, 1] /= 4
    prices.iloc[20:50, 2] = prices.iloc[20, 2]
    expected = 252 * AdaptiveCovariance().fit(read_returns(prices, log=log)).covariance_
    assert_close(ml_risk_cov(prices, log_returns=log), expected)


@pytest.mark.parametrize(("name", "expected"), [("monthly.csv", 0.2179), ("hourly.csv", 0.237)])
def test_frequency_follows_the_dates(name, expected):
    covariance = ml_risk_cov(pd.read_csv(FAULTS_DIRECTORY / name, index_col=0))
    assert np.sqrt(covariance.iloc[0, 0]) == pytest.approx(expected, rel=0.1)


def test_gross_returns_are_rejected():
    with pytest.raises(ValueError, match="gross returns"):
        ml_risk_cov(pd.read_csv(FAULTS_DIRECTORY / "gross_returns.csv", index_col=0))


def test_delisted_asset_is_omitted_unless_allowed(delisted_returns):
    with pytest.warns(UserWarning, match="delisted.*S07"):
        covariance = ml_risk_cov(delisted_returns, True)
    assert covariance.attrs["delisted"] == ["S07"]
    full_covariance = ml_risk_cov(delisted_returns, True, include_delisted=True)
    assert_close(covariance, full_covariance.drop(index="S07", columns="S07"))
