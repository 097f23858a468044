"""Gaussian likelihoods of days on which some assets are missing."""

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray

from ..backends import get_namespace, is_on_device, to_host, transfer_array
from .conjugate_gradients import solve_conjugate_gradients
from .covariance_operator import MAX_RESIDUAL
from .forms import CorrelationForm, Dense
from .risk_model import RiskModel

MIN_ITERATIVE_ASSETS = 400
"""Up to this many assets, the factorization of the dense matrix is faster than iterating."""
DAY_BATCH_SIZE = 64
"""Bounds the memory of the preconditioners, which have one (F, F) matrix per day."""


def compute_distances(model: RiskModel, deviations: FloatArray) -> FloatArray:
    """Return the `distances` of `compute_gaussian_terms`, in time linear in the number of assets.

    That function needs one solve per asset that is ever missing, and this one needs one per day.
    """
    form = model.form
    is_missing = get_namespace(deviations).isnan(deviations)
    n_incomplete = int(is_missing[~is_missing.all(axis=1)].any(axis=0).sum())
    if _is_schur_complement_faster(form, len(deviations), n_incomplete):
        return compute_gaussian_terms(model, deviations)[0]
    xp = form.backend.xp
    volatility = xp.asarray(model.volatility.replace(0, np.nan).to_numpy())
    standardized = transfer_array(deviations, form.backend.on_device) / volatility
    with form.backend.limit_blas_threads():
        distances = [
            _compute_block_distances(form, standardized[start : start + DAY_BATCH_SIZE].T)
            for start in range(0, len(deviations), DAY_BATCH_SIZE)
        ]
    all_distances: FloatArray = xp.concatenate(distances)
    return transfer_array(all_distances, is_on_device(deviations))


def _is_schur_complement_faster(form: CorrelationForm, n_days: int, n_incomplete: int) -> bool:
    """Compare one dense solve per incomplete asset with one (F, F) inverse per day."""
    if isinstance(form, Dense) or form.n_assets <= MIN_ITERATIVE_ASSETS or n_incomplete <= n_days:
        return True
    n_factors: int = form.main_factors.shape[1]
    return n_incomplete * form.n_assets**2 <= n_days * n_factors**3


def _compute_block_distances(form: CorrelationForm, columns: FloatArray) -> FloatArray:
    """Return the squared distance of each of (N, C) `columns` under its block of non-NaN assets.

    Each column's preconditioner is the inverse of the main factors' model on that block.
    """
    xp = form.backend.xp
    columns = xp.ascontiguousarray(columns)
    is_observed = ~xp.isnan(columns)
    columns = xp.where(is_observed, columns, 0.0)
    factors = form.main_factors
    inverse_specific = is_observed / form.specific_share[:, None]
    scaled_factors = factors / xp.sqrt(form.specific_share)[:, None]
    capacitance = scaled_factors.T @ scaled_factors + xp.eye(factors.shape[1])
    missing_factors = (scaled_factors[~mask] for mask in is_observed.T)
    inverses = xp.linalg.inv(xp.stack([capacitance - rows.T @ rows for rows in missing_factors]))

    def multiply_block(vectors: FloatArray) -> FloatArray:
        product: FloatArray = is_observed * form.multiply_columns(vectors)
        return product

    def precondition(vectors: FloatArray) -> FloatArray:
        coefficients = inverses @ ((inverse_specific * vectors).T @ factors)[:, :, None]
        result: FloatArray = inverse_specific * (vectors - factors @ coefficients[:, :, 0].T)
        return result

    solution = solve_conjugate_gradients(form.backend, multiply_block, precondition, columns)
    residual_norms = xp.linalg.norm(columns - multiply_block(solution), axis=0)
    if not (residual_norms <= MAX_RESIDUAL**0.5 * xp.linalg.norm(columns, axis=0)).all():
        # The error of a distance is quadratic in the residual.
        raise np.linalg.LinAlgError("The solve on the observed assets did not converge.")
    distances: FloatArray = (columns * solution).sum(axis=0)
    return distances


def compute_gaussian_terms(
    model: RiskModel, deviations: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute the terms of each day's Gaussian log-likelihood over its observed assets.

    Both terms follow from the precision matrix's block on the missing assets (a Schur complement),
    which is usually small.

    Parameters
    ----------
    model : RiskModel
        The covariance.
    deviations : ndarray of shape (n_days, n_assets)
        Returns minus their means. NaN is a missing value, and every value of a cash asset.

    Returns
    -------
    distances : ndarray of shape (n_days,)
        The squared Mahalanobis distances under the covariance's block on the observed assets.
    corrections : ndarray of shape (n_days,)
        The log-determinant of that block minus that of the whole covariance. Both results are 0
        for a day with no observation.
    """
    xp = get_namespace(deviations)
    is_missing = xp.isnan(deviations)
    filled: FloatArray = xp.where(is_missing, 0.0, deviations)
    solved = model.solve(filled.T).T
    distances = (filled * solved).sum(axis=1)
    corrections = xp.zeros(len(filled))
    is_missing &= ~is_missing.all(axis=1, keepdims=True)  # an empty day has distance 0
    is_missing[:, np.flatnonzero(model.volatility == 0)] = False  # `solve` ignores cash
    incomplete_assets = xp.flatnonzero(is_missing.any(axis=0))
    if len(incomplete_assets):
        unit_vectors: BoolArray = xp.arange(filled.shape[1])[:, None] == incomplete_assets
        precision = model.solve(unit_vectors)[incomplete_assets]
        for day in to_host(is_missing.any(axis=1)).nonzero()[0].tolist():
            missing = xp.flatnonzero(is_missing[day, incomplete_assets])
            precision_block = precision[missing[:, None], missing]
            solved_missing = solved[day, incomplete_assets[missing]]
            distances[day] -= solved_missing @ xp.linalg.solve(precision_block, solved_missing)
            corrections[day] = xp.linalg.slogdet(precision_block)[1]
    return distances, corrections
