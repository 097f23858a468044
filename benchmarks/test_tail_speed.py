"""The time of the tail figures of many portfolios."""

import numpy as np

from gpu_mlrisk import AdaptiveCovariance, simulate_market


def test_value_at_risk_of_1000_portfolios(run_benchmark, record_metric):
    returns = simulate_market(3000, 252).returns
    returns.iloc[:100, :300] = np.nan
    model = AdaptiveCovariance(backend="numba").fit(returns).risk_model_
    weights = np.random.default_rng(0).normal(size=(3000, 1000))
    record_metric("seconds", run_benchmark(lambda: model.value_at_risk(weights)), at_most=1)
