"""Weight the samplings, average them, and keep the average positive definite."""

from dataclasses import dataclass, replace

import numpy as np

from mlrisk_kernels import Backend, BoolArray, FloatArray, IntArray

from ..data.standardization import StandardizedReturns, Treatment
from ..model.ensemble import Ensemble
from .config import SamplingWeightsLike

SPECIFIC_FLOOR = 0.05
"""The minimum specific variance, as a fraction of an asset's variance."""
MAX_LOADING_SCALE = 2.0
"""The largest multiplier that `restore_market_correlation` applies to a loading."""


@dataclass(frozen=True)
class FactorModels:
    """One factor model per sampling, before weighting.

    Attributes
    ----------
    labels : ndarray of shape (n_samplings, n_assets)
        Each asset's cluster.
    loadings : ndarray of shape (n_samplings, n_assets)
        Each asset's loading on its cluster's factor.
    factors : ndarray of shape (n_samplings, n_clusters, rank)
        Unit vectors whose inner products are the factor correlations.
    """

    labels: IntArray
    loadings: FloatArray
    factors: FloatArray

    @property
    def n_clusters(self) -> int:
        return int(self.factors.shape[1])


def compute_sampling_weights(
    backend: Backend, rule: SamplingWeightsLike, data: StandardizedReturns, models: FactorModels
) -> FloatArray:
    """Return (n_samplings,) positive weights that sum to 1, from a rule's name or from numbers."""
    xp = backend.xp
    n_samplings, n_assets = models.labels.shape
    if not isinstance(rule, str):
        scores = xp.asarray(np.divide(rule, np.max(rule)))
    elif rule == "equal":
        scores = xp.ones(n_samplings)
    elif rule == "distance":
        scores = 1 / _compute_inertia(backend, data, models)
    else:
        min_total = 1e-9 * n_assets  # makes exact fits tie, and prevents a division by 0
        total_specific = n_assets - (models.loadings * models.loadings).sum(axis=1)
        if rule == "specific_variance":
            scores = 1 / xp.maximum(total_specific, min_total)
        else:
            # Sum all entries: unlike the off-diagonal sum, that is never negative.
            scores = xp.maximum(
                _sum_systematic_correlations(backend, models) + total_specific, min_total
            )
    weights: FloatArray = scores / scores.sum()
    return weights


def _compute_inertia(
    backend: Backend, data: StandardizedReturns, models: FactorModels
) -> FloatArray:
    """Return the (n_samplings,) positive within-cluster sums of squares of the members."""
    xp = backend.xp
    features = data.compute_features()
    labels = data.select_members(models.labels.T).T
    membership = backend.build_membership(labels, models.n_clusters, xp.ones(labels.shape))
    sizes = xp.maximum(membership.sum_by_cluster(xp.ones((len(features), 1))), 1)
    between_squares = (membership.sum_by_cluster(features) ** 2 / sizes).sum(axis=(1, 2))
    total_squares = (features**2).sum()
    inertia: FloatArray = xp.maximum(total_squares - between_squares, 1e-12 * total_squares)
    return inertia


def _sum_systematic_correlations(backend: Backend, models: FactorModels) -> FloatArray:
    """Return the (n_samplings,) sums of all entries of each model, without specific variances."""
    loading_sums = backend.build_membership(
        models.labels, models.n_clusters, models.loadings
    ).sum_by_cluster(backend.xp.ones((models.labels.shape[1], 1)))
    totals: FloatArray = ((loading_sums * models.factors).sum(axis=1) ** 2).sum(axis=1)
    return totals


def average_factor_models(backend: Backend, models: FactorModels, weights: FloatArray) -> Ensemble:
    """Return the weighted average of the samplings. `models.loadings` is scaled in place."""
    xp = backend.xp
    loadings = models.loadings
    loadings *= xp.sqrt(weights)[:, None]
    n_samplings, n_assets = loadings.shape
    chunk_size = max(1, 2**22 // n_samplings)  # avoids a temporary as large as `loadings`
    chunks = (loadings[:, start : start + chunk_size] for start in range(0, n_assets, chunk_size))
    specific = 1 - xp.concatenate([(chunk * chunk).sum(axis=0) for chunk in chunks])
    return Ensemble(backend, models.labels, loadings, models.factors, specific)


def restore_market_correlation(
    ensemble: Ensemble, weights: FloatArray, data: StandardizedReturns
) -> Ensemble:
    """Scale up, in place, the loadings of incomplete assets to preserve their market correlation.

    On a missing day, an asset's series is imputed from the market. One cluster's factor explains
    only part of the market, so the model would otherwise treat the asset as a diversifier.
    """
    if data.market_series is None:  # every asset is complete
        return ensemble
    xp = ensemble.backend.xp
    n_days = data.daily_series.shape[1]
    incomplete = xp.flatnonzero(data.treatment)
    has_usable_returns = data.treatment[incomplete] <= int(Treatment.SPARSE)
    imputed_fraction = 1 - has_usable_returns * data.n_days[incomplete] / n_days
    exposures = (ensemble.factors @ data.market_series) * xp.sqrt(weights)[:, None]
    model_correlation = ensemble.membership.gather_to_points(exposures[:, :, None])[incomplete, 0]
    ratio = xp.clip(
        data.compact_series[incomplete] @ data.market_series / xp.maximum(model_correlation, 1e-9),
        1,
        MAX_LOADING_SCALE,
    )
    systematic = xp.maximum(1 - ensemble.specific[incomplete], 1e-9)
    max_squared_scale = xp.maximum((1 - 2 * SPECIFIC_FLOOR) / systematic, 1)
    scale = xp.minimum(1 + imputed_fraction * (ratio - 1), xp.sqrt(max_squared_scale))
    return _scale_loadings(ensemble, incomplete, scale)


def floor_specific_variance(ensemble: Ensemble) -> tuple[Ensemble, BoolArray]:
    """Scale down, in place, the loadings of assets whose specific variance is below the floor.

    Returns the ensemble and the (n_assets,) mask of those assets. The asset of a singleton cluster
    has no specific variance, and enough such assets make the model singular.
    """
    xp = ensemble.backend.xp
    is_floored = ensemble.specific < SPECIFIC_FLOOR
    indices = xp.flatnonzero(is_floored)
    scale = xp.sqrt((1 - SPECIFIC_FLOOR) / (1 - ensemble.specific[indices]))
    return _scale_loadings(ensemble, indices, scale), is_floored


def _scale_loadings(ensemble: Ensemble, asset_indices: IntArray, scale: FloatArray) -> Ensemble:
    """Scale the loadings of some assets in place, keeping the unit diagonal."""
    ensemble.loadings[:, asset_indices] *= scale
    ensemble.specific[asset_indices] = 1 - (1 - ensemble.specific[asset_indices]) * scale**2
    return replace(ensemble)  # a new instance has no stale cached properties
