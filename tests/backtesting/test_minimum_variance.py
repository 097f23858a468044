"""The minimum-variance evaluation, against a reference loop and across back ends."""

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import EmpiricalCovariance, LedoitWolf, ShrunkCovariance

from gpu_mlrisk import Prices, StatisticalCovariance, evaluate, read_prices, simulate_prices
from tests.helpers.backtests import SCHEDULE, iterate_reference_blocks
from tests.helpers.oracle import assert_close
from tests.helpers.paths import INPUTS


def test_evaluate_matches_reference_loop(liquidity_tables):
    log_returns = np.log(liquidity_tables["close"]).diff()
    final_weights = []
    daily_returns, optimal_z_scores, equal_weight_z_scores, block_weights = [], [], [], []
    for assets, dates, covariance in iterate_reference_blocks(liquidity_tables):
        weights = np.linalg.solve(covariance, np.ones(20))
        weights /= weights.sum()
        block_weights.append(pd.Series(weights, assets).reindex(log_returns.columns, fill_value=0))
        asset_returns = log_returns.loc[dates, assets]
        close = liquidity_tables["close"]
        values = block_weights[-1] * close.loc[dates[-1]] / close.shift().loc[dates[0]]
        final_weights.append(values / values.sum())
        daily_returns += list(asset_returns @ weights)
        optimal_z_scores += list(asset_returns @ weights / np.sqrt(weights @ covariance @ weights))
        equal_weight_z_scores += list(asset_returns.mean(axis=1) / np.sqrt(covariance.mean()))
    result = evaluate(Prices(**liquidity_tables), LedoitWolf(), **SCHEDULE)
    assert_close(result.returns["LedoitWolf()"], daily_returns)
    expected = {
        "volatility %": 100 * 252**0.5 * np.std(daily_returns, ddof=1),
        "bias, optimised": np.std(optimal_z_scores),
        "bias, equal weight": np.std(equal_weight_z_scores),
        "leverage": np.abs(block_weights).sum(axis=1).mean(),
        "turnover": np.abs(np.subtract(block_weights[1:], final_weights[:-1])).sum(axis=1).mean(),
    }
    assert result.summary.iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    assert_close(result.eigenvalues.iloc[::-1, 0], np.linalg.eigvalsh(correlation))


def test_sample_covariance_is_unbiased_for_random_portfolios():
    result = evaluate(simulate_prices(120, 500)[0], EmpiricalCovariance(), lookback=250, hold=120)
    assert result.summary.filter(like="bias, random").iloc[0].between(0.9, 1.1).all()


def test_evaluate_matches_numpy_on_every_backend(backend, price_tables):
    options = SCHEDULE | {"hold": 30, "max_weight": 0.1}
    actual = evaluate(Prices(**price_tables), StatisticalCovariance(3, backend), **options)
    expected = evaluate(Prices(**price_tables), StatisticalCovariance(3, "numpy"), **options)
    assert_close(actual.summary.dropna(axis=1), expected.summary.dropna(axis=1), 1e-8)


def test_turnover_includes_the_drift_of_equal_weights():
    prices = read_prices(INPUTS / "reports/prices.csv")
    result = evaluate(prices, ShrunkCovariance(shrinkage=1), lookback=20, hold=20)
    assert result.summary["turnover"].item() == pytest.approx((0.0443 + 0.0338) / 2, abs=1e-4)


def test_qlike_and_rolling_bias_match_their_definitions():
    prices, _ = simulate_prices(20, 43)
    result = evaluate(prices, {"sample": EmpiricalCovariance()}, lookback=30, hold=12)
    returns = np.log(prices.close).diff().iloc[1:]
    # This estimator divides by 30 where the reference divides by 29, for every portfolio alike.
    scaled = EmpiricalCovariance().fit(returns[:30]).covariance_
    weights = np.full(20, 1 / 20)
    bias = ((returns[30:] @ weights) ** 2).mean() ** 0.5 / (weights @ scaled @ weights) ** 0.5
    assert result.rolling_bias["equal weight"]["sample"].iloc[-1] == pytest.approx(bias)
    summary = result.summary.loc["sample"]
    single_asset_square = (returns[30:] ** 2 / scaled.diagonal()).mean(axis=None)
    random_biases = summary[["bias, random long", "bias, random long-short"]]
    mean_square = np.mean([bias**2, single_asset_square, *random_biases**2])
    assert summary["QLIKE"] == pytest.approx(np.log(29 / 30) + mean_square / 30, abs=2e-3)
