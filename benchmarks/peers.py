"""Baseline implementations that use other libraries and no code of this package."""

import numpy as np
import scipy.linalg
from sklearn.cluster import KMeans


def compute_features(returns, xp=np):
    """Return the paper's (n_assets, n_days) normalized returns, which k-means clusters."""
    volatility = returns.std(axis=0, ddof=1)
    log_volatility = xp.log(volatility)
    median = xp.median(log_volatility)
    threshold = xp.exp(median - 3 * 1.4826 * xp.median(abs(log_volatility - median)))
    return xp.ascontiguousarray((returns / (volatility * xp.maximum(1, volatility / threshold))).T)


def compute_dense_covariance(returns, labels_by_iteration, xp=np):
    """Apply the paper's formula to (n_iterations, n_samplings, n_assets) labels, using `xp`."""
    correlation = xp.corrcoef(returns.T)
    for labels_by_sampling in labels_by_iteration:
        total = xp.zeros_like(correlation)
        for labels in labels_by_sampling:
            loadings = xp.zeros((len(labels), int(labels.max()) + 1))
            for cluster in range(loadings.shape[1]):
                members = xp.flatnonzero(labels == cluster)
                if len(members):
                    _, eigenvectors = xp.linalg.eigh(correlation[xp.ix_(members, members)])
                    loadings[members, cluster] = eigenvectors[:, -1]
            total += loadings @ (loadings.T @ correlation @ loadings) @ loadings.T
        correlation = total / len(labels_by_sampling)
        xp.fill_diagonal(correlation, 1)
    volatility = returns.std(axis=0, ddof=1)
    return correlation * xp.outer(volatility, volatility)


def fit_sklearn_covariance(returns, n_clusters, n_samplings=100, n_iterations=1):
    """Run scikit-learn's default KMeans once per sampling, then apply the dense formula."""
    points = compute_features(returns)
    seeds_by_iteration = np.arange(n_iterations * n_samplings).reshape(n_iterations, -1)
    labels = [
        [KMeans(n_clusters, random_state=seed).fit_predict(points) for seed in seeds]
        for seeds in seeds_by_iteration
    ]
    return compute_dense_covariance(returns, labels)


def fit_and_solve_dense(returns, n_clusters, n_iterations=1, precision=False):
    """Fit with scikit-learn, then solve by Cholesky for a vector of ones or for the `precision`."""
    cholesky_factor = scipy.linalg.cho_factor(
        fit_sklearn_covariance(returns, n_clusters, n_iterations=n_iterations)
    )
    n_assets = returns.shape[1]
    right_hand_side = np.eye(n_assets) if precision else np.ones(n_assets)
    return scipy.linalg.cho_solve(cholesky_factor, right_hand_side)


def build_cvxpy_solver(covariance, lower, upper, budget, solver_name):
    """Return a function from a linear term to weights. Later calls reuse the compiled problem."""
    import cvxpy

    scale = 1 / np.median(covariance.diagonal())
    weights = cvxpy.Variable(len(covariance))
    linear_term = cvxpy.Parameter(len(covariance))
    variance = cvxpy.quad_form(weights, cvxpy.psd_wrap(scale * covariance))
    problem = cvxpy.Problem(
        cvxpy.Minimize(variance / 2 - scale * linear_term @ weights),
        [cvxpy.sum(weights) == budget, weights >= lower, weights <= upper],
    )
    options = {"eps_abs": 1e-7, "eps_rel": 1e-7} if solver_name == "OSQP" else {}

    def solve_problem(coefficients):
        linear_term.value = coefficients
        problem.solve(solver_name, **options)
        return weights.value

    return solve_problem


def run_sklearn_lloyd(points, initial_centers, n_passes):
    """Return the labels after `n_passes` assignments from each run's (K, T) `initial_centers`."""
    options = {"n_init": 1, "max_iter": n_passes - 1, "tol": 0, "copy_x": False}
    return [
        KMeans(len(centers), init=centers, **options).fit(points).labels_
        for centers in initial_centers
    ]


def run_faiss_lloyd(points, initial_centers, n_passes, subsample=False):
    """Like `run_sklearn_lloyd`. `subsample` trains on FAISS's default of 256 points per cluster."""
    import faiss

    limits = {
        "min_points_per_centroid": 1,
        "max_points_per_centroid": 256 if subsample else len(points),
    }
    labels = []
    for centers in initial_centers:
        kmeans = faiss.Kmeans(points.shape[1], len(centers), niter=n_passes - 1, **limits)
        kmeans.train(points, init_centroids=centers)
        labels.append(kmeans.assign(points)[1])
    return labels


def run_cuml_lloyd(points, initial_centers, n_passes):
    """Like `run_sklearn_lloyd`, on CuPy arrays."""
    from cuml.cluster import KMeans

    options = {"n_init": 1, "max_iter": n_passes - 1, "tol": 1e-30}
    return [
        KMeans(n_clusters=len(centers), init=centers, **options).fit(points).labels_
        for centers in initial_centers
    ]


def build_flash_lloyd(points, initial_centers, n_passes, dtype):
    """Return a function that runs flash-kmeans on all runs as one batch, and returns the labels.

    The padding to a power of two, which its kernels need, and the conversions are not timed.
    """
    import torch
    from flash_kmeans import batch_kmeans_Euclid

    padding = (0, (1 << (points.shape[1] - 1).bit_length()) - points.shape[1])
    rows, centers = (
        torch.nn.functional.pad(torch.from_dlpack(array), padding).to(getattr(torch, dtype))
        for array in (points, initial_centers)
    )
    batch = rows.expand(len(initial_centers), -1, -1).contiguous()
    return lambda: batch_kmeans_Euclid(batch, centers.shape[1], n_passes, 0.0, centers)[0]
