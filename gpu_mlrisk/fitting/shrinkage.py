"""Shrink each asset's loadings and volatility toward the means of its clusters."""

from typing import NamedTuple

from mlrisk_kernels import Backend, BoolArray, FloatArray

from ..data.standardization import StandardizedReturns, Treatment
from ..model.ensemble import Ensemble
from .averaging import (
    FactorModels,
    average_factor_models,
    floor_specific_variance,
    restore_market_correlation,
)
from .rules import Rules

MAX_LOG_VOLATILITY_GAP = 1.0
"""The distance to the cluster mean is clipped to this, so that a low volatility remains low."""


class ShrunkEnsemble(NamedTuple):
    """The correlations, the (n_assets,) volatilities, and the mask of the floored assets."""

    ensemble: Ensemble
    volatility: FloatArray
    is_floored: BoolArray


def build_shrunk_ensemble(
    backend: Backend, data: StandardizedReturns, models: FactorModels, rules: Rules
) -> ShrunkEnsemble:
    """Shrink, average and floor `models`, whose loadings this overwrites."""
    volatility = _shrink_to_cluster_means(backend, data, models, rules)
    weights = backend.xp.full(len(models.labels), 1 / len(models.labels))
    ensemble = average_factor_models(backend, models, weights)
    ensemble = restore_market_correlation(ensemble, weights, data)
    ensemble, is_floored = floor_specific_variance(ensemble)
    return ShrunkEnsemble(ensemble, volatility, is_floored)


def _shrink_to_cluster_means(
    backend: Backend, data: StandardizedReturns, models: FactorModels, rules: Rules
) -> FloatArray:
    """Shrink `models.loadings` in place, and return the (n_assets,) shrunk volatilities.

    Each target is the mean over the members of the asset's cluster. Assets with a conservative
    volatility estimate (a treatment after SPARSE) keep that estimate.
    """
    xp = backend.xp
    labels, loadings = models.labels, models.loadings
    n_samplings, n_assets = labels.shape

    is_member = xp.zeros((n_assets, 1))
    is_member[slice(None) if data.member_indices is None else data.member_indices] = 1
    log_volatility = xp.log(data.volatility)
    centered_logs = is_member * (log_volatility - log_volatility.mean())[:, None]
    log_gaps = xp.zeros(n_assets)
    batch_size = max(1, 2**22 // n_assets)  # bounds the scratch memory
    for start in range(0, n_samplings, batch_size):
        batch = slice(start, start + batch_size)
        membership = backend.build_membership(
            labels[batch], models.n_clusters, xp.ones(labels[batch].shape)
        )
        sizes = xp.maximum(membership.sum_by_cluster(is_member), 1)
        mean_loadings = (
            membership.replace_weights(loadings[batch]).sum_by_cluster(is_member) / sizes
        )
        loadings[batch] += rules.loading_shrinkage * (
            xp.take_along_axis(mean_loadings[:, :, 0], labels[batch], 1) - loadings[batch]
        )
        mean_logs = membership.sum_by_cluster(centered_logs) / sizes
        log_gaps += membership.gather_to_points(mean_logs)[:, 0] / n_samplings
    log_gaps = xp.clip(
        log_gaps + log_volatility.mean() - log_volatility,
        -MAX_LOG_VOLATILITY_GAP,
        MAX_LOG_VOLATILITY_GAP,
    )
    shrunk = data.volatility * xp.exp(log_gaps * rules.volatility_shrinkage)
    # Shrinking logarithms lowers the mean volatility, which would bias every long portfolio's risk.
    shrunk *= data.select_members(data.volatility).sum() / data.select_members(shrunk).sum()
    is_conservative = data.treatment > int(Treatment.SPARSE)
    volatility: FloatArray = xp.where(is_conservative, data.volatility, shrunk)
    return volatility
