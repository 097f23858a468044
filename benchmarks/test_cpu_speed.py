"""The Numba back end against the baseline implementations, in the same process."""

from functools import partial

import numpy as np
import pytest

from gpu_mlrisk import AdaptiveCovariance, MLRiskCovariance, simulate_market
from mlrisk_kernels import load_backend

from . import peers
from .conftest import measure_min_seconds
from .workloads import N_PASSES, fit_and_solve, run_batched_lloyd, select_initial_centers


def simulate_returns(n_assets, n_days):
    return simulate_market(n_assets, n_days).returns


def build_kmeans_inputs(n_assets, n_days, n_clusters):
    """Return (n_assets, n_days) points, and (n_runs, n_clusters, n_days) initial centers."""
    returns = simulate_returns(n_assets, n_days).to_numpy()
    points = peers.compute_features(returns).astype(np.float32)
    return points, select_initial_centers(load_backend("numba"), points, n_clusters)


@pytest.mark.parametrize(
    ("n_assets", "n_days", "n_clusters", "n_iterations", "min_speedup"),
    [
        (2000, 21, 50, 1, 60),
        (5000, 252, 100, 1, 25),
        (500, 63, 22, 1, 10),
        (50, 1000, 7, 1, 10),
        (2000, 21, 50, 2, 20),
        (1234, 126, 35, 1, None),
        (3300, 40, 57, 1, None),
    ],
)
def test_fit_and_solve_is_faster_than_dense_baseline(
    run_benchmark, record_metric, n_assets, n_days, n_clusters, n_iterations, min_speedup
):
    returns = simulate_returns(n_assets, n_days)
    seconds = run_benchmark(lambda: fit_and_solve(returns, n_clusters, n_iterations=n_iterations))
    baseline_seconds = measure_min_seconds(
        lambda: peers.fit_and_solve_dense(returns.to_numpy(), n_clusters, n_iterations)
    )
    speedup = baseline_seconds / seconds
    record_metric(
        "times plain Python", speedup, at_least=min_speedup, ours=seconds, plain=baseline_seconds
    )


def test_fit_and_precision_is_faster_than_dense_baseline(run_benchmark, record_metric):
    returns = simulate_returns(2000, 21)
    seconds = run_benchmark(lambda: MLRiskCovariance(50, backend="numba").fit(returns).precision_)
    baseline_seconds = measure_min_seconds(
        lambda: peers.fit_and_solve_dense(returns.to_numpy(), 50, precision=True)
    )
    speedup = baseline_seconds / seconds
    record_metric("times plain Python", speedup, at_least=20, ours=seconds, plain=baseline_seconds)


@pytest.mark.parametrize(
    ("n_assets", "n_days", "n_clusters", "min_speedup"),
    [(2000, 21, 50, 8), (100_000, 21, 100, 3), (5000, 252, 100, 2)],
)
def test_kmeans_is_faster_than_sklearn_and_faiss(
    run_benchmark, record_metric, n_assets, n_days, n_clusters, min_speedup
):
    pytest.importorskip("faiss")
    backend = load_backend("numba")
    points, centers = build_kmeans_inputs(n_assets, n_days, n_clusters)
    seconds = run_benchmark(lambda: run_batched_lloyd(backend, points, centers, N_PASSES))
    labels = run_batched_lloyd(backend, points, centers[:2], N_PASSES)
    peer_seconds = {}
    for name, run_peer in ("sklearn", peers.run_sklearn_lloyd), ("faiss", peers.run_faiss_lloyd):
        # Matching labels show that both sides perform the same computation.
        assert np.mean(run_peer(points, centers[:2], N_PASSES) == labels) > 0.95
        peer_seconds[name] = measure_min_seconds(partial(run_peer, points, centers, N_PASSES))
    speedup = min(peer_seconds.values()) / seconds
    record_metric(
        "times the faster peer", speedup, at_least=min_speedup, ours=seconds, **peer_seconds
    )


def test_fit_and_solve_is_faster_than_faiss_kmeans(run_benchmark, record_metric):
    pytest.importorskip("faiss")
    returns = simulate_returns(200_000, 21)
    points, centers = build_kmeans_inputs(200_000, 21, 100)
    seconds = run_benchmark(lambda: fit_and_solve(returns, 100))
    run_faiss = partial(peers.run_faiss_lloyd, points, centers, N_PASSES)
    peer_seconds = {
        "faiss": measure_min_seconds(run_faiss),
        "faiss on its default sample": measure_min_seconds(partial(run_faiss, subsample=True)),
    }
    speedup = min(peer_seconds.values()) / seconds
    record_metric("times FAISS", speedup, at_least=1.5, ours=seconds, **peer_seconds)


def test_fit_time_scales_linearly_with_assets(run_benchmark, record_metric):
    small_returns = simulate_returns(20_000, 21)
    large_returns = simulate_returns(200_000, 21)
    large_seconds = run_benchmark(lambda: fit_and_solve(large_returns, 100))
    small_seconds = measure_min_seconds(lambda: fit_and_solve(small_returns, 100))
    ratio = large_seconds / small_seconds
    record_metric("times as long", ratio, at_most=15, large=large_seconds, small=small_seconds)


@pytest.mark.parametrize(
    ("n_assets", "n_days"), [(2000, 21), (2000, 252), (500, 1000), (100_000, 21)]
)
def test_adaptive_fit_costs_at_most_ten_ml_fits(run_benchmark, record_metric, n_assets, n_days):
    returns = simulate_returns(n_assets, n_days)
    seconds = run_benchmark(lambda: AdaptiveCovariance("numba").fit(returns))
    ml_seconds = measure_min_seconds(lambda: MLRiskCovariance(backend="numba").fit(returns))
    record_metric(
        "times the paper's fit", seconds / ml_seconds, at_most=10, ours=seconds, paper=ml_seconds
    )
