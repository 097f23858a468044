"""The model as the paper defines it: dense, slow, and sharing no code with the package."""

import numpy as np


def compute_features(returns):
    """Return the (N, T) normalized returns that k-means clusters."""
    volatility = returns.std(axis=0, ddof=1)
    log_volatility = np.log(volatility)
    median = np.median(log_volatility)
    cutoff = np.exp(median - 3 * 1.4826 * np.median(abs(log_volatility - median)))
    return (returns / (volatility * np.maximum(1, volatility / cutoff))).T


def build_sampling_model(correlation, labels):
    """Return the (N, N) factor model of one clustering, and its (N,) specific variances."""
    loadings = np.zeros((len(labels), len(set(labels))))
    for column, label in enumerate(set(labels)):
        members = np.flatnonzero(labels == label)
        loadings[members, column] = np.linalg.eigh(correlation[np.ix_(members, members)])[1][:, -1]
    systematic = loadings @ (loadings.T @ correlation @ loadings) @ loadings.T
    specific = 1 - np.diag(systematic)
    return systematic + np.diag(specific), specific


def compute_sampling_weight(rule, points, labels, model, specific):
    """Return the unnormalized weight of one sampling under the weighting `rule`."""
    if rule == "distance":
        clusters = [points[labels == label] for label in set(labels)]
        return 1 / sum(((cluster - cluster.mean(axis=0)) ** 2).sum() for cluster in clusters)
    return {"equal": 1, "correlation": model.mean()}.get(rule) or 1 / specific.sum()


def deform_tail(correlation, tail):
    """Raise the smallest eigenvalues by the method `tail`, keeping the unit diagonal."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    small_eigenvalues = eigenvalues[eigenvalues <= 1 + 1e-9]
    probabilities = small_eigenvalues / small_eigenvalues.sum()
    effective_rank = np.exp(-(probabilities * np.log(probabilities)).sum())
    tail_size = len(small_eigenvalues) - int(effective_rank + 1e-9)
    if tail_size == 0:
        return correlation
    tail_values, tail_vectors = eigenvalues[:tail_size], eigenvectors[:, :tail_size]
    if tail == "erank":
        scale = np.sqrt((tail_values * tail_vectors**2).sum(axis=1) / (tail_vectors**2).sum(axis=1))
        original_tail = tail_vectors @ np.diag(tail_values) @ tail_vectors.T
        deformed_tail = np.outer(scale, scale) * (tail_vectors @ tail_vectors.T)
        return correlation - original_tail + deformed_tail
    raised = eigenvectors @ np.diag(np.maximum(eigenvalues, tail_values[-1])) @ eigenvectors.T
    return raised / np.sqrt(np.outer(np.diag(raised), np.diag(raised)))


def build_covariance(returns, labels, weights="equal", tail=None):
    """Return the (N, N) model of (T, N) `returns` for (n_iterations, M, N) `labels`."""
    returns = np.asarray(returns)
    correlation = np.atleast_2d(np.corrcoef(returns.T))
    for clusterings in labels:
        samplings = [build_sampling_model(correlation, clustering) for clustering in clusterings]
        models, specifics = zip(*samplings, strict=True)
        sampling_weights = weights
        if isinstance(weights, str):
            sampling_weights = [
                compute_sampling_weight(weights, compute_features(returns), *arguments)
                for arguments in zip(clusterings, models, specifics, strict=True)
            ]
        correlation = np.average(models, 0, sampling_weights)
        specific = np.average(specifics, 0, sampling_weights)
    shrinkage = np.sqrt(0.95 / np.maximum(1 - specific, 0.95))
    correlation = correlation * np.outer(shrinkage, shrinkage)
    np.fill_diagonal(correlation, 1)
    if tail:
        correlation = deform_tail(correlation, tail)
    volatility = returns.std(axis=0, ddof=1)
    return correlation * np.outer(volatility, volatility)


def assert_close(actual, expected, tolerance=1e-9):
    """Assert equal shapes, and errors within `tolerance` times the largest entry of `expected`."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert abs(actual - expected).max() <= tolerance * abs(expected).max()
