"""Check a back end against the NumPy reference on a small simulated market."""

import numpy as np

from .._typing import BackendName
from ..data.simulation import simulate_market
from ..fitting.config import FitConfig
from ..fitting.pipeline import fit_model

N_ASSETS = 450
MAX_LABEL_MISMATCH = 0.02
"""Rounding can reassign a point that is almost equidistant from two centers, but only a few."""


def measure_backend_error(backend_name: BackendName) -> float:
    """Return the largest relative error of a covariance and a solve, against NumPy's.

    The reference model is fitted with the back end's labels, so only rounding errors remain.

    Raises
    ------
    RuntimeError
        If more than `MAX_LABEL_MISMATCH` of the k-means labels differ from NumPy's.
    """
    returns = simulate_market(N_ASSETS, 12, 5).returns
    ones = np.ones(N_ASSETS)
    fit = fit_model(returns, FitConfig(n_clusters=4, n_samplings=2, backend=backend_name))
    reference = fit_model(returns, FitConfig(clusterer=fit.labels, backend="numpy")).risk_model
    numpy_fit = fit_model(returns, FitConfig(n_clusters=4, n_samplings=2, backend="numpy"))
    result_pairs = [
        (fit.risk_model.to_dense(), reference.to_dense()),
        (fit.risk_model.solve(ones), reference.solve(ones)),
    ]
    label_mismatch = np.mean(fit.labels != numpy_fit.labels)
    if label_mismatch > MAX_LABEL_MISMATCH:
        raise RuntimeError(f"k-means differs from numpy's on {label_mismatch:.0%} of the labels")
    errors = [
        np.abs(actual - expected).max() / np.abs(expected).max()
        for actual, expected in result_pairs
    ]
    return float(np.max(errors))
