"""A seed determines the result, whatever the batches, threads, column order or memory layout."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from gpu_mlrisk import MLRiskCovariance, simulate_market
from mlrisk_kernels import load_backend
from tests.helpers.oracle import assert_close


def compute_result_bytes(returns, **parameters):
    estimator = MLRiskCovariance(**parameters).fit(returns)
    solution = estimator.risk_model_.solve(np.ones(returns.shape[1]))
    return estimator.labels_.tobytes(), estimator.covariance_.tobytes(), solution.tobytes()


@pytest.mark.parametrize("parameters", [{}, {"n_iterations": 2, "weights": "distance"}], ids=str)
def test_result_is_bitwise_independent_of_batch_size(backend, returns, parameters, monkeypatch):
    returns.iloc[:6, 3] = np.nan
    parameters = {"n_clusters": 4, "n_samplings": 5, "backend": backend, **parameters}
    expected = compute_result_bytes(returns, **parameters)
    backend_type = type(load_backend(backend))
    for batch_size in 1, 2:
        monkeypatch.setattr(backend_type, "get_batch_size", lambda *_, size=batch_size: size)
        assert compute_result_bytes(returns, **parameters) == expected


@pytest.mark.parametrize("backend_name", ["numba", "numpy"])
@pytest.mark.parametrize("parameters", [{}, {"n_iterations": 2, "tail": "erank"}], ids=str)
def test_result_is_bitwise_independent_of_thread_count(backend_name, parameters, monkeypatch):
    returns = simulate_market(700, 30).returns
    monkeypatch.setattr("mlrisk_kernels.cpu.threads.MIN_CYCLES_PER_SLICE", 1)
    results = set()
    for n_threads in 1, 2, 5:
        monkeypatch.setattr(numba, "get_num_threads", lambda count=n_threads: count)
        with threadpool_limits(n_threads):
            results.add(
                compute_result_bytes(returns, n_samplings=7, backend=backend_name, **parameters)
            )
    assert len(results) == 1


@pytest.mark.parametrize("parameters", [{}, {"n_iterations": 2}, {"tail": "erank"}], ids=str)
def test_model_is_independent_of_column_order(backend, returns, parameters):
    returns.iloc[:6, 3] = returns.iloc[2, 9] = np.nan
    order = np.random.default_rng(0).permutation(40)
    original = MLRiskCovariance(4, 2, backend=backend, **parameters).fit(returns)
    permuted = MLRiskCovariance(4, 2, backend=backend, **parameters).fit(returns.iloc[:, order])
    assert np.array_equal(permuted.labels_, original.labels_[:, :, order])
    assert np.array_equal(permuted.location_, original.location_[order])
    assert_close(permuted.covariance_, original.covariance_[np.ix_(order, order)], 1e-15)
    assert permuted.risk_model_.treatment.equals(original.risk_model_.treatment.iloc[order])


def test_result_is_bitwise_independent_of_memory_layout(returns):
    expected = compute_result_bytes(returns)
    assert compute_result_bytes(np.asfortranarray(returns.to_numpy())) == expected
    assert compute_result_bytes(np.ascontiguousarray(returns.to_numpy())) == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_result_is_identical_in_threads_and_after_a_fork():
    returns = simulate_market(600, 21).returns
    expected = compute_result_bytes(returns)
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(compute_result_bytes, [returns] * 3)) == [expected] * 3
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pending = pool.apply_async(compute_result_bytes, [returns], {"backend": "numba"})
            child_result = pending.get(timeout=120)
        assert child_result == compute_result_bytes(returns, backend="numba")
