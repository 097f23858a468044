"""Accuracy targets that performance optimizations must preserve."""

import numpy as np
import pytest

from gpu_mlrisk import MLRiskCovariance, evaluate, read_prices, simulate_market
from gpu_mlrisk.fitting import kmeans


def test_minimum_variance_volatility_meets_target(benchmark, record_metric, real_data):
    result = benchmark.pedantic(evaluate, (read_prices(real_data / "us"), MLRiskCovariance(50)))
    record_metric("volatility %", result.summary["volatility %"].iloc[0], at_most=7.55)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_subsampled_kmeans_preserves_true_risk(benchmark, record_metric, monkeypatch, seed):
    market = simulate_market(100_000, 21, seed=seed)

    def compute_true_risk():
        model = MLRiskCovariance(100, 30).fit(market.returns).risk_model_
        holdings = model.solve(np.ones((100_000, 1)))
        return np.vdot(holdings, market.matvec(holdings)) ** 0.5 / holdings.sum()

    subsampled_risk = benchmark.pedantic(compute_true_risk)
    monkeypatch.setattr(kmeans, "SEEDING_POINTS", 100_000)
    ratio = subsampled_risk / compute_true_risk()
    record_metric("true risk over that with no sampling", ratio, at_most=1.03)
