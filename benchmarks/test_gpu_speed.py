"""The CUDA back end, with the data on the device. The time limits are for an H100."""

import numpy as np
import pytest

from gpu_mlrisk import AdaptiveCovariance, MLRiskCovariance, simulate_market
from mlrisk_kernels import load_backend

from . import peers
from .conftest import measure_min_seconds
from .workloads import (
    N_PASSES,
    OPTIMIZERS,
    fit_and_solve,
    run_batched_lloyd,
    select_initial_centers,
)


def simulate_device_returns(cupy, n_assets, n_days=21):
    return cupy.asarray(simulate_market(n_assets, n_days).returns.to_numpy())


def synchronize_after(function):
    """Return a function that calls `function`, then waits for the device."""
    return lambda: (function(), load_backend("cuda").synchronize())


def build_kmeans_inputs(cupy, returns, n_clusters):
    """Return (n_assets, n_days) points, and (n_runs, n_clusters, n_days) initial centers."""
    points = peers.compute_features(returns, cupy).astype(np.float32)
    return points, select_initial_centers(load_backend("cuda"), points, n_clusters)


@pytest.mark.parametrize(
    ("n_assets", "n_days", "n_clusters", "max_milliseconds"),
    [
        (2000, 21, 50, 10),
        (5000, 252, 100, None),
        (100_000, 21, 100, 100),
        (50_000, 252, 100, None),
        (10**6, 21, 100, 1000),
    ],
)
def test_fit_and_solve_meets_time_limit(
    cupy, run_benchmark, record_metric, n_assets, n_days, n_clusters, max_milliseconds
):
    returns = simulate_device_returns(cupy, n_assets, n_days)
    seconds = run_benchmark(
        synchronize_after(lambda: fit_and_solve(returns, n_clusters, "cuda", cupy))
    )
    fit_seconds = measure_min_seconds(
        synchronize_after(lambda: MLRiskCovariance(n_clusters).fit(returns))
    )
    record_metric("milliseconds", 1e3 * seconds, at_most=max_milliseconds, fit=1e3 * fit_seconds)


@pytest.mark.parametrize("n_assets", [3000, 50_000])
def test_default_model_from_frame_reports_time(cupy, run_benchmark, record_metric, n_assets):
    returns = simulate_market(n_assets, 252).returns
    cuda_seconds = run_benchmark(synchronize_after(lambda: AdaptiveCovariance("cuda").fit(returns)))
    numba_seconds = measure_min_seconds(lambda: AdaptiveCovariance("numba").fit(returns))
    record_metric("milliseconds", 1e3 * cuda_seconds, numba=1e3 * numba_seconds)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("n_assets", [3000, 50_000])
def test_calibrated_optimizer_reports_time(cupy, benchmark, record_metric, n_assets, optimizer):
    """The first call on each new model is run_benchmark, so no factorization is cached."""
    returns = simulate_market(n_assets, 252).returns
    is_small = n_assets < 10_000
    n_repeats = 3 if is_small else 1
    milliseconds = {}

    def time_first_call(backend):
        model = AdaptiveCovariance(backend).fit(returns).risk_model_
        return 1e3 * measure_min_seconds(
            lambda: OPTIMIZERS[optimizer](model, returns), max_repeats=1
        )

    def time_backends():
        for backend in ["cuda", "numba"] if is_small else ["cuda"]:
            milliseconds[backend] = min(time_first_call(backend) for _ in range(n_repeats))

    benchmark.pedantic(time_backends)
    record_metric("milliseconds", milliseconds.pop("cuda"), **milliseconds)


def test_fit_and_solve_reports_speedup_over_dense_cupy(cupy, run_benchmark, record_metric):
    """The baseline receives its labels, so its time excludes k-means."""
    returns = simulate_device_returns(cupy, 2000)
    points, centers = build_kmeans_inputs(cupy, returns, 50)
    labels = run_batched_lloyd(load_backend("cuda"), points, centers, 5)[None]
    seconds = run_benchmark(synchronize_after(lambda: fit_and_solve(returns, 50, "cuda", cupy)))

    def run_baseline():
        cupy.linalg.solve(peers.compute_dense_covariance(returns, labels, cupy), cupy.ones(2000))

    peers.compute_dense_covariance(returns, labels[:, :1], cupy)  # Compiles CuPy's kernels.
    baseline_seconds = measure_min_seconds(synchronize_after(run_baseline))
    record_metric(
        "times plain CuPy", baseline_seconds / seconds, ours=seconds, plain=baseline_seconds
    )


@pytest.mark.parametrize(("n_assets", "n_clusters"), [(2000, 50), (100_000, 100)])
def test_kmeans_is_faster_than_cuml(cupy, run_benchmark, record_metric, n_assets, n_clusters):
    pytest.importorskip("cuml")
    backend = load_backend("cuda")
    points, centers = build_kmeans_inputs(cupy, simulate_device_returns(cupy, n_assets), n_clusters)
    seconds = run_benchmark(lambda: run_batched_lloyd(backend, points, centers, N_PASSES))
    peers.run_cuml_lloyd(points, centers[:1], N_PASSES)  # Warm-up.
    cuml_seconds = measure_min_seconds(
        synchronize_after(lambda: peers.run_cuml_lloyd(points, centers, N_PASSES))
    )
    record_metric(
        "times cuML", cuml_seconds / seconds, at_least=10, ours=seconds, cuml=cuml_seconds
    )


@pytest.mark.parametrize(
    ("n_assets", "n_days", "n_clusters"), [(2000, 21, 50), (100_000, 21, 100), (5000, 252, 100)]
)
def test_kmeans_reports_speedup_over_flash_kmeans(
    cupy, run_benchmark, record_metric, n_assets, n_days, n_clusters
):
    pytest.importorskip("flash_kmeans")
    backend = load_backend("cuda")
    points, centers = build_kmeans_inputs(
        cupy, simulate_device_returns(cupy, n_assets, n_days), n_clusters
    )
    seconds = run_benchmark(lambda: run_batched_lloyd(backend, points, centers, N_PASSES))
    labels = run_batched_lloyd(backend, points, centers, N_PASSES)
    peer_seconds = {}
    for dtype in "float16", "float32":
        run_peer = peers.build_flash_lloyd(points, centers, N_PASSES, dtype)
        # Matching labels show that both sides perform the same computation.
        assert (cupy.from_dlpack(run_peer()) == labels).mean() > 0.9
        peer_seconds[dtype] = measure_min_seconds(synchronize_after(run_peer))
    record_metric(
        "times flash-kmeans", min(peer_seconds.values()) / seconds, ours=seconds, **peer_seconds
    )
