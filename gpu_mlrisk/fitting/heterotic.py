"""The heterotic model: one factor per group, whose correlations the next level models in turn."""

from typing import NamedTuple

import numpy as np

from mlrisk_kernels import Backend, FloatArray, IntArray

from .._typing import JsonValue
from ..backends import require_memory, to_host
from ..data.standardization import compact_rows
from ..model.ensemble import Ensemble
from .averaging import floor_specific_variance
from .batching import BatchRunner
from .classification import cluster_hierarchically, encode_classification
from .config import HeteroticConfig
from .context import FitContext
from .factors import find_nearest_factor
from .memory import MemoryEstimate
from .preparation import FitInput, FitResult


class FactorTerm(NamedTuple):
    """For each asset, the index of one factor and the loading on it, as (n_assets,) host arrays."""

    factor_indices: IntArray
    loadings: FloatArray


def estimate_work(config: HeteroticConfig, n_days: int, n_assets: int) -> int:
    """Return the multiply-adds of one k-means pass at the finest level, or 100 per return."""
    if config.classification is None:
        return n_days * n_assets * config.n_clusters[0] * config.n_consensus
    return n_days * n_assets * 100


def estimate_memory(
    config: HeteroticConfig, backend: Backend, n_days: int, n_assets: int
) -> MemoryEstimate:
    """Estimate the peak memory without the factors, which are checked once their count is known."""
    bytes_per_asset = 72 * n_days
    if config.classification is None:
        bytes_per_asset += 8 * config.n_clusters[0] + 60 * config.n_consensus
    return MemoryEstimate(n_assets * bytes_per_asset)


def fit_heterotic_model(
    fit_input: FitInput, config: HeteroticConfig, context: FitContext
) -> FitResult:
    """Encode or estimate the classification, and fit the nested factor model to it."""
    backend, data, panel = fit_input.backend, fit_input.data, fit_input.panel
    with backend.limit_blas_threads():
        if config.classification is None:
            runner = BatchRunner(backend, 1, context.progress, context.client)
            codes = cluster_hierarchically(runner, data, config)
        else:
            codes = fit_input.sort_assets(
                encode_classification(config.classification, panel.assets)
            )
        ensemble, level_labels = _fit_nested_factors(
            backend, data.compact_series, codes, config.market, len(panel.values)
        )
    ensemble, is_floored = floor_specific_variance(ensemble)
    metadata: dict[str, JsonValue] = {
        "estimator": config.estimator_name,
        "parameters": config.to_record(),
    }
    label_layers = [backend.xp.asarray(labels) for labels in level_labels]
    return fit_input.build_result(ensemble, is_floored, metadata, label_layers)


def _fit_nested_factors(
    backend: Backend, series: FloatArray, codes: IntArray, add_market: bool, n_days: int
) -> tuple[Ensemble, list[IntArray]]:
    """Fit each level of the (n_levels, n_assets) `codes` to the factors of the level below.

    Returns the model and each level's (n_assets,) labels. The specific risk of a factor acts as a
    further factor for the assets in its group, so each level is one layer of an `Ensemble`.
    """
    xp = backend.xp
    if add_market or len(np.unique(codes[-1][codes[-1] >= 0])) >= n_days:
        codes = np.vstack([codes, np.zeros_like(codes[:1])])
    # For each asset, the row of `series` that represents it at this level, and its loading on it.
    row_indices: IntArray = np.arange(len(series), dtype=np.int32)
    asset_loadings: FloatArray = np.ones(len(series))
    level_labels = []
    specific_terms = []
    for level in range(len(codes)):
        row_codes = np.empty((len(codes) - level, len(series)), int)
        row_codes[:, row_indices] = codes[level:]
        groups, factors = _fit_level_factors(backend, series, row_codes)
        row_loadings = to_host(
            backend.project_rows(series, xp.asarray(groups[None]), factors[None])
        )[0]
        specific_volatility = np.sqrt(np.maximum(1 - row_loadings**2, 0))
        specific_terms.append(
            FactorTerm(row_indices, asset_loadings * specific_volatility[row_indices])
        )
        series = factors
        asset_loadings = asset_loadings * row_loadings[row_indices]
        row_indices = groups[row_indices]
        level_labels.append(row_indices)
    top_term = FactorTerm(row_indices, asset_loadings)
    # The first specific term is the assets' own specific risk, which is the diagonal.
    ensemble = _build_ensemble(backend, compact_rows(series), top_term, specific_terms[1:])
    return ensemble, level_labels


def _fit_level_factors(
    backend: Backend, series: FloatArray, codes: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return the (n_rows,) group of each row of `series`, and the (n_groups, rank) factors.

    `codes` has shape (n_levels, n_rows), for this level and all above it. A group is a unique
    column of `codes`, so an industry that spans sectors is split. A row without a code is a
    singleton group, except at the top level, where it is assigned to its nearest factor.
    """
    xp = backend.xp
    n_rows = len(series)
    is_unclassified = codes[0] < 0
    is_top_level = len(codes) == 1
    group_keys = np.where(is_unclassified, np.arange(n_rows) + codes.max() + 1, codes[0])
    for parent_codes in codes[1:]:
        combined_keys = group_keys * (parent_codes.max() + 2) + parent_codes + 1
        group_keys = np.unique(combined_keys, return_inverse=True)[1]
    grouped_rows = np.flatnonzero(~(is_unclassified & is_top_level))
    groups = np.empty(n_rows, np.int32)
    groups[grouped_rows] = np.unique(group_keys[grouped_rows], return_inverse=True)[1]
    n_groups = int(groups[grouped_rows].max()) + 1
    labels = xp.asarray(groups[None, grouped_rows])
    factors = backend.compute_leading_vectors(series[xp.asarray(grouped_rows)], labels, n_groups)
    if len(grouped_rows) < n_rows:
        unclassified = series[xp.asarray(np.flatnonzero(is_unclassified))]
        groups[is_unclassified] = to_host(find_nearest_factor(backend, unclassified, factors))[0]
    return groups, factors[0]


def _build_ensemble(
    backend: Backend,
    top_factors: FloatArray,
    top_term: FactorTerm,
    specific_terms: list[FactorTerm],
) -> Ensemble:
    """Stack the term on `top_factors` and the terms on uncorrelated factors as ensemble layers."""
    xp = backend.xp
    labels = [top_term.factor_indices]
    loadings = [top_term.loadings]
    for term in specific_terms:
        # A factor with one asset is dropped, which adds its variance to that asset's diagonal.
        is_shared = np.bincount(term.factor_indices) > 1
        new_indices = np.maximum(np.cumsum(is_shared, dtype=np.int32) - 1, 0)
        labels.append(new_indices[term.factor_indices])
        loadings.append(term.loadings * is_shared[term.factor_indices])
    n_groups = max(int(np.max(labels)) + 1, *top_factors.shape)
    require_memory(
        backend,
        24 * len(labels) * n_groups**2,
        f"A level of {n_groups:,} groups",
        "Use a coarser classification.",
    )
    is_used = np.array([np.arange(n_groups) <= layer_labels.max() for layer_labels in labels])
    factors = xp.eye(n_groups) * xp.asarray(is_used[:, None, :])
    factors[0] = 0
    factors[0, : len(top_factors), : top_factors.shape[1]] = top_factors
    specific = 1 - np.square(loadings).sum(axis=0)
    return Ensemble(
        backend,
        xp.asarray(np.array(labels)),
        xp.asarray(np.array(loadings)),
        factors,
        xp.asarray(specific),
    )
