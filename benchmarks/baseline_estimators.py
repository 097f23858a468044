"""Baseline covariance estimators, each applied to standardized returns and then rescaled."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.base import BaseEstimator
from sklearn.covariance import ledoit_wolf


class RescaledCorrelation(BaseEstimator):
    """`estimate_correlation` maps (n_days, n_assets) z-scores to an N x N correlation matrix."""

    def __init__(self, estimate_correlation):
        self.estimate_correlation = estimate_correlation

    def fit(self, X):
        returns = np.asarray(X)
        volatility = returns.std(axis=0, ddof=1)
        correlation = self.estimate_correlation((returns - returns.mean(axis=0)) / volatility)
        self.covariance_ = correlation * np.outer(volatility, volatility)
        return self


def estimate_linear_shrinkage(z_scores):
    return ledoit_wolf(z_scores)[0]


def estimate_nonlinear_shrinkage(z_scores):
    """Apply Ledoit and Wolf's quadratic-inverse shrinkage (2022)."""
    degrees_of_freedom = len(z_scores) - 1
    n_assets = z_scores.shape[1]
    _, singular_values, eigenvectors = np.linalg.svd(z_scores, full_matrices=False)
    concentration = n_assets / degrees_of_freedom
    rank = min(degrees_of_freedom, n_assets)
    inverse_eigenvalues = degrees_of_freedom / singular_values[:rank] ** 2
    inverse_column = inverse_eigenvalues[:, None]
    bandwidth = min(concentration**2, concentration**-2) ** 0.35 / n_assets**0.35
    differences = inverse_column - inverse_eigenvalues
    denominators = differences**2 + (bandwidth * inverse_column) ** 2
    stein_shrinker = (inverse_column * differences / denominators).mean(axis=0)
    conjugate = (bandwidth * inverse_column**2 / denominators).mean(axis=0)
    squared_amplitude = stein_shrinker**2 + conjugate**2
    if concentration > 1:
        eigenvalues = 1 / (inverse_eigenvalues * squared_amplitude)
        null_eigenvalue = 1 / ((concentration - 1) * inverse_eigenvalues.mean())
    else:
        shrinkage = (
            (1 - concentration) ** 2
            + 2 * concentration * (1 - concentration) * stein_shrinker
            + concentration**2 * squared_amplitude
        )
        eigenvalues = 1 / inverse_eigenvalues / shrinkage
        null_eigenvalue = 0
    eigenvectors = eigenvectors[:rank]
    matrix = (eigenvectors.T * (eigenvalues - null_eigenvalue)) @ eigenvectors
    matrix += null_eigenvalue * np.eye(n_assets)
    return matrix * n_assets / matrix.trace()


def estimate_bahc(z_scores, order=3, n_bootstrap_samples=30):
    """Apply Bongiorno and Challet's k-BAHC: average-linkage filters of bootstrap correlations."""
    rng = np.random.default_rng(0)
    total = 0
    for _ in range(n_bootstrap_samples):
        sample = z_scores[rng.integers(len(z_scores), size=len(z_scores))]
        correlation = np.corrcoef((sample + rng.normal(0, 1e-9, sample.shape)).T)
        filtered = np.eye(len(correlation))
        for _ in range(order):
            distances = 4 - squareform(correlation - filtered, checks=False)
            dendrogram = hierarchy.linkage(distances, "average")
            filtered += squareform(4 - hierarchy.cophenet(dendrogram))
        eigenvalues, eigenvectors = np.linalg.eigh(filtered)
        total = total + (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T
    return total / n_bootstrap_samples
