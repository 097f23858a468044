"""The workloads of this package that the benchmarks time."""

import numpy as np

from gpu_mlrisk import MLRiskCovariance, max_sharpe, min_variance
from gpu_mlrisk.fitting.kmeans import KMeans, run_lloyd

N_RUNS = 100
N_PASSES = 10
OPTIMIZERS = {
    "min_variance": lambda model, returns: min_variance(model),
    "long_only": lambda model, returns: min_variance(model, long_only=True),
    "max_sharpe": lambda model, returns: max_sharpe(model, returns.mean(), bounds=(-0.01, 0.01)),
}


def fit_and_solve(returns, n_clusters, backend="numba", xp=np, **parameters):
    estimator = MLRiskCovariance(n_clusters, backend=backend, **parameters).fit(returns)
    return estimator.risk_model_.solve(xp.ones(returns.shape[1]))


def select_initial_centers(backend, points, n_clusters):
    return KMeans(backend, points, n_clusters, (0,)).select_centers(slice(0, N_RUNS))


def run_batched_lloyd(backend, points, initial_centers, n_passes):
    """Assign every point in every pass, as the baselines do, although a large fit subsamples."""
    prepared_points = backend.prepare_points(points)
    centers = run_lloyd(prepared_points, initial_centers.copy(), n_passes - 1)
    labels = prepared_points.assign_labels(centers)
    backend.synchronize()
    return labels
