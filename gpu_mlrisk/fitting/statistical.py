"""The principal components of the sample correlations, with the diagonal restored to 1."""

import numpy as np

from mlrisk_kernels import Backend, FloatArray

from .._typing import JsonValue
from ..backends import get_namespace, to_host
from ..model.low_rank import LowRank
from .config import StatisticalConfig
from .context import FitContext
from .memory import MemoryEstimate
from .preparation import FitInput, FitResult
from .tail import compute_effective_rank

SPECIFIC_FLOOR = 1e-4
"""Only keeps the matrix nonsingular: small specific variances are inherent in this model."""


def estimate_work(config: StatisticalConfig, n_days: int, n_assets: int) -> int:
    """Return the multiply-adds of the (n_days, n_days) Gram matrix."""
    return n_assets * n_days**2


def estimate_memory(
    config: StatisticalConfig, backend: Backend, n_days: int, n_assets: int
) -> MemoryEstimate:
    """Estimate the peak memory as nine float64 copies of the returns."""
    return MemoryEstimate(72 * n_days * n_assets)


def fit_statistical_model(
    fit_input: FitInput, config: StatisticalConfig, context: FitContext
) -> FitResult:
    """Keep the leading principal components, and floor the specific variances."""
    backend, data = fit_input.backend, fit_input.data
    xp = backend.xp
    n_assets, n_days = data.daily_series.shape
    with backend.limit_blas_threads():
        member_series = data.select_members(data.compact_series)
        eigenvalues, eigenvectors = xp.linalg.eigh(member_series.T @ member_series)
        eigenvalues = to_host(eigenvalues)[::-1]
        eigenvalues = eigenvalues[eigenvalues > 1e-12 * eigenvalues[0]]
        loadings = data.compact_series @ eigenvectors[:, ::-1][:, : len(eigenvalues)]
    max_factors = min(n_days - 2, n_assets - 1, len(eigenvalues))
    if config.n_factors == "erank":
        n_factors = min(round(compute_effective_rank(eigenvalues)), max_factors)
    elif config.n_factors == "balance":
        n_factors = _count_balanced_factors(data.select_members(loadings)[:, :max_factors])
    elif (n_factors := config.n_factors) > max_factors:
        raise ValueError(
            f"n_factors is {n_factors}, but {n_assets:,} assets and {n_days} days allow "
            f"at most {max_factors}."
        )
    if n_factors:
        loadings = xp.ascontiguousarray(loadings[:, :n_factors])
    else:
        loadings = xp.zeros((n_assets, 1))
    systematic = (loadings * loadings).sum(axis=1)
    is_floored = systematic > 1 - SPECIFIC_FLOOR
    loadings *= xp.sqrt((1 - SPECIFIC_FLOOR) / xp.maximum(systematic, 1 - SPECIFIC_FLOOR))[:, None]
    form = LowRank(backend, loadings, xp.maximum(1 - systematic, SPECIFIC_FLOOR))
    metadata: dict[str, JsonValue] = {
        "estimator": config.estimator_name,
        "parameters": config.to_record(),
        "n_factors": n_factors,
    }
    return fit_input.build_result(form, is_floored, metadata)


def _count_balanced_factors(loadings: FloatArray) -> int:
    """Return the factor count at the first local minimum of |min + max - 1|.

    The minimum and maximum are over the specific volatilities that the leading columns of the
    (n_members, n_components) `loadings` leave.
    """
    if not loadings.shape[1]:
        return 0
    xp = get_namespace(loadings)
    specific_volatility = xp.sqrt(xp.maximum(1 - xp.cumsum(loadings * loadings, axis=1), 0))
    extreme_sums = to_host(specific_volatility.min(axis=0) + specific_volatility.max(axis=0))
    imbalance = np.abs(extreme_sums - 1)
    return 1 + int(np.argmax(np.diff(imbalance, append=np.inf) > 0))
