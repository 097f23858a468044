"""A year of warm-started daily fits, against independent fits."""

import itertools

import numpy as np
import pytest

from gpu_mlrisk import AdaptiveCovariance, MLRiskCovariance, min_variance, read_prices
from gpu_mlrisk.backtesting.blocks import MAX_LOG_RETURN, RebalanceSchedule
from gpu_mlrisk.fitting import adaptive

from .conftest import measure_min_seconds

ESTIMATORS = {"ml": MLRiskCovariance, "adaptive": AdaptiveCovariance}


def compute_weights(model):
    return min_variance(model.with_folds(())).weights


def iterate_daily_blocks(real_data, lookback):
    """The universe is each day's 2,000 most traded stocks, so it changes between blocks."""
    prices = read_prices(real_data / "us")
    return iter(RebalanceSchedule.from_prices(prices, lookback, 1, 2000, "2016-11-10"))


@pytest.mark.parametrize(("lookback", "max_turnover_ratio"), [(21, 0.9), (252, 0.5)])
@pytest.mark.parametrize("model_name", ESTIMATORS)
def test_warm_start_reduces_turnover_without_adding_risk(
    benchmark, record_metric, monkeypatch, real_data, model_name, lookback, max_turnover_ratio
):
    # With more folds than days, none is fitted. The folds do not affect the weights.
    monkeypatch.setattr(adaptive, "N_FOLDS", 1000)
    estimator_class = ESTIMATORS[model_name]
    # Index 0 is the warm-started model, and index 1 the independent one.
    turnover = np.zeros(2)
    portfolio_returns = []

    def run_year():
        warm_fit = None
        previous_weights = []
        for block in iterate_daily_blocks(real_data, lookback):
            warm_fit = estimator_class().fit(block.lookback_returns, previous=warm_fit)
            cold_fit = estimator_class().fit(block.lookback_returns)
            weights = [compute_weights(fit.risk_model_) for fit in (warm_fit, cold_fit)]
            for index, old_weights in enumerate(previous_weights):
                turnover[index] += weights[index].sub(old_weights, fill_value=0).abs().sum()
            returns = np.clip(
                np.nan_to_num(np.log(block.close[1] / block.close[0])),
                -MAX_LOG_RETURN,
                MAX_LOG_RETURN,
            )
            portfolio_returns.append([returns @ model_weights for model_weights in weights])
            previous_weights = weights

    benchmark.pedantic(run_year)
    risk_ratio = np.divide(*np.std(portfolio_returns, axis=0))
    details = {"risk ratio": risk_ratio, "fresh turnover": turnover[1] / len(portfolio_returns)}
    turnover_ratio = turnover[0] / turnover[1]
    record_metric("share of the turnover", turnover_ratio, at_most=max_turnover_ratio, **details)
    assert risk_ratio <= 1.02


@pytest.mark.parametrize("lookback", [21, 252])
@pytest.mark.parametrize("model_name", ESTIMATORS)
def test_warm_start_is_faster_than_cold_start(
    run_benchmark, record_metric, real_data, model_name, lookback
):
    estimator_class = ESTIMATORS[model_name]
    first_returns, second_returns = (
        block.lookback_returns
        for block in itertools.islice(iterate_daily_blocks(real_data, lookback), 2)
    )
    previous = estimator_class().fit(first_returns)
    warm_seconds = run_benchmark(lambda: estimator_class().fit(second_returns, previous=previous))
    cold_seconds = measure_min_seconds(
        lambda: estimator_class().fit(second_returns), max_repeats=30
    )
    speedup = cold_seconds / warm_seconds
    record_metric("times faster", speedup, at_least=2, update=warm_seconds, fresh=cold_seconds)


@pytest.mark.parametrize("lookback", [21, 252])
@pytest.mark.parametrize("model_name", ESTIMATORS)
def test_added_asset_changes_other_weights_little(
    benchmark, record_metric, real_data, model_name, lookback
):
    estimator_class = ESTIMATORS[model_name]
    returns = next(iterate_daily_blocks(real_data, lookback)).lookback_returns
    relative_changes = []
    for asset in returns.columns[100::400]:
        previous = estimator_class().fit(returns.drop(columns=asset)).risk_model_
        old_weights = compute_weights(previous)
        new_weights = compute_weights(estimator_class().fit(returns, previous=previous).risk_model_)
        change = (new_weights[old_weights.index] - old_weights).abs().sum()
        relative_changes.append(change / old_weights.abs().sum())
    benchmark.pedantic(lambda: estimator_class().fit(returns, previous=previous))
    record_metric("largest share of the gross moved", max(relative_changes), at_most=0.02)
