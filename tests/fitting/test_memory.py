"""The memory checks that precede allocation."""

import tracemalloc

import pytest
from sklearn.base import clone

from gpu_mlrisk import (
    AdaptiveCovariance,
    HeteroticCovariance,
    MLRiskCovariance,
    StatisticalCovariance,
    simulate_market,
)
from mlrisk_kernels import load_backend


def set_free_memory(monkeypatch, n_bytes):
    monkeypatch.setattr(type(load_backend("numba")), "get_free_memory", lambda _: n_bytes)


def test_oversized_request_raises_before_allocating(monkeypatch):
    returns = simulate_market(20_000, 5).returns
    estimator = MLRiskCovariance(5, 2, backend="numba").fit(returns)
    set_free_memory(monkeypatch, 10**9)
    tracemalloc.start()
    for operation, message in [
        (estimator.risk_model_.to_dense, "3.20 GB"),
        (lambda: estimator.precision_, "precision matrix of 20,000 assets"),
        (lambda: clone(estimator).set_params(tail="erank").fit(returns), "tail=None"),
        (lambda: clone(estimator).set_params(n_samplings=10**6).fit(returns), "n_samplings"),
    ]:
        with pytest.raises(MemoryError, match=message):
            operation()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2e7


@pytest.mark.parametrize(
    "estimator_type",
    [AdaptiveCovariance, HeteroticCovariance, MLRiskCovariance, StatisticalCovariance],
)
def test_every_model_checks_its_memory(estimator_type, monkeypatch):
    set_free_memory(monkeypatch, 10**6)
    with pytest.raises(MemoryError, match=r"Fitting 20,000 assets.*Use fewer"):
        estimator_type(backend="numba").fit(simulate_market(20_000, 15).returns)
