"""The sample correlations as factor loadings, with nonlinear shrinkage of their eigenvalues."""

from dataclasses import replace

import numpy as np

from mlrisk_kernels import FloatArray

from ..backends import get_namespace, to_host
from ..data.standardization import StandardizedReturns
from ..model.blend import Blend
from ..model.ensemble import Ensemble
from .factors import compute_principal_axes

MAX_SAMPLE_RANK = 300
"""The most principal components of the sample correlations that are blended in."""
MIN_SAMPLE_RANK = 32
DAYS_PER_COMPONENT = 6
"""Between the limits, the rank is the number of days over this. The rest is nearly isotropic."""
MIN_EIGENVALUE_DAYS = 2.5
"""No shrunk eigenvalue is below this over the number of days."""


def shrink_eigenvalues(eigenvalues: FloatArray, n_assets: int, n_days: int) -> FloatArray:
    """Apply Ledoit and Wolf's quadratic-inverse shrinkage (2022), which preserves the trace.

    `eigenvalues` are the positive ones of a sample correlation matrix, ascending, on the host.
    Return all `n_assets` shrunk eigenvalues, ascending.
    """
    rank = len(eigenvalues)
    inverses = 1 / eigenvalues
    column = inverses[:, None]
    bandwidth = rank ** (-1 / 3)
    differences = column - inverses
    denominators = differences**2 + (bandwidth * column) ** 2
    real_part = (column * differences / denominators).mean(axis=0)
    squared_modulus = real_part**2 + (bandwidth * column**2 / denominators).mean(axis=0) ** 2
    ratio = rank / (n_days - 1)
    shrunk = eigenvalues / (
        (1 - ratio) ** 2 + 2 * ratio * (1 - ratio) * real_part + ratio**2 * squared_modulus
    )
    # With fewer days than assets, the null space is unobserved. Otherwise it has no variance.
    is_unobserved = n_assets > n_days - 1
    null_eigenvalue = 1 / ((n_assets / (n_days - 1) - 1) * inverses.mean()) if is_unobserved else 0
    shrunk = np.sort(np.concatenate([np.full(n_assets - rank, null_eigenvalue), shrunk]))
    normalized: FloatArray = shrunk * (eigenvalues.sum() / shrunk.sum())
    return normalized


def compute_shrunk_loadings(data: StandardizedReturns) -> FloatArray:
    """Return (n_assets, rank) loadings of the shrunk correlations, the largest component last.

    The shrunk matrix is these components plus a multiple of the identity, scaled to a unit
    diagonal. Only the members determine the components.
    """
    xp = get_namespace(data.compact_series)
    series = data.compact_series
    member_series = data.select_members(series)
    n_days = data.daily_series.shape[1]
    eigenvalues, eigenvectors = xp.linalg.eigh(member_series.T @ member_series)
    eigenvalues = to_host(eigenvalues)
    n_positive = min(int((eigenvalues > 1e-10 * eigenvalues[-1]).sum()), n_days - 1)
    shrunk = shrink_eigenvalues(eigenvalues[-n_positive:], len(member_series), n_days)
    rank = min(n_positive, MAX_SAMPLE_RANK, max(MIN_SAMPLE_RANK, n_days // DAYS_PER_COMPONENT))
    floor = max(shrunk[: max(1, len(shrunk) - rank)].mean(), min(0.5, MIN_EIGENVALUE_DAYS / n_days))
    gains = np.sqrt(np.maximum(shrunk[-rank:] - floor, 0) / eigenvalues[-rank:])
    loadings: FloatArray = series @ (eigenvectors[:, -rank:] * xp.asarray(gains))
    # The variance outside the members' span, or on missing days, is specific in full.
    spanned = _sum_row_squares(series) - _sum_row_squares(series @ eigenvectors[:, :-n_positive])
    loadings /= xp.sqrt(_sum_row_squares(loadings) + 1 - (1 - floor) * spanned)[:, None]
    return loadings


def compute_unshrunk_loadings(data: StandardizedReturns) -> FloatArray:
    """Return (n_assets, rank) loadings of the sample correlations, up to `MAX_SAMPLE_RANK`."""
    series = data.compact_series
    if series.shape[1] <= MAX_SAMPLE_RANK:
        return series
    return series @ compute_principal_axes(data.select_members(series), MAX_SAMPLE_RANK)


def compute_specific_variances(loadings: FloatArray) -> FloatArray:
    """Return the (n_assets,) variances that complete `loadings` to a unit diagonal."""
    specific: FloatArray = get_namespace(loadings).maximum(1 - _sum_row_squares(loadings), 0)
    return specific


def blend_sample_correlations(ensemble: Ensemble, loadings: FloatArray, weight: float) -> Blend:
    """Average `ensemble`, whose loadings are scaled in place, with the matrix of `loadings`."""
    ensemble.loadings[...] *= (1 - weight) ** 0.5
    specific = (1 - weight) * ensemble.specific + weight * compute_specific_variances(loadings)
    return Blend(**vars(replace(ensemble, specific=specific)), common=weight**0.5 * loadings)


def _sum_row_squares(rows: FloatArray) -> FloatArray:
    sums: FloatArray = (rows * rows).sum(axis=1)
    return sums
