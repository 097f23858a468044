"""The first iteration's factors: one per cluster, from the standardized returns."""

import numpy as np

from mlrisk_kernels import Backend, FloatArray, IntArray

from ..backends import get_namespace
from ..data.standardization import StandardizedReturns
from .batching import BatchRunner


def compute_sample_factors(
    runner: BatchRunner, data: StandardizedReturns, member_labels: IntArray, n_clusters: int
) -> FloatArray:
    """Return (n_samplings, n_clusters, rank) factors from (n_samplings, n_members) labels.

    The factor of an empty cluster is `data.market`, or 0 if that is None.
    """
    backend = runner.backend
    member_series = data.select_members(data.compact_series)
    n_members, rank = member_series.shape

    def compute_batch(batch: slice) -> tuple[FloatArray]:
        return (backend.compute_leading_vectors(member_series, member_labels[batch], n_clusters),)

    (factors,) = runner.map_batches(
        "factors", compute_batch, 12 * n_members + 8 * n_clusters * rank
    )
    if data.market_series is not None:
        factors += ~factors.any(axis=2, keepdims=True) * data.market_series
    return factors


def compute_principal_axes(rows: FloatArray, rank: int) -> FloatArray:
    """Return the (n_columns, rank) leading right singular vectors of `rows`, the largest last."""
    axes: FloatArray = get_namespace(rows).linalg.eigh(rows.T @ rows)[1][:, -rank:]
    return axes


def assign_remaining_assets(
    backend: Backend, data: StandardizedReturns, member_labels: IntArray, factors: FloatArray
) -> IntArray:
    """Return (n_samplings, n_assets) labels, in which a non-member has its nearest factor's."""
    xp = backend.xp
    n_assets = len(data.compact_series)
    is_non_member = xp.ones(n_assets, bool)
    is_non_member[data.member_indices] = False
    non_members = xp.flatnonzero(is_non_member)
    labels: IntArray = xp.empty((len(member_labels), n_assets), np.int32)
    labels[:, data.member_indices] = member_labels
    labels[:, non_members] = find_nearest_factor(backend, data.compact_series[non_members], factors)
    return labels


def find_nearest_factor(backend: Backend, series: FloatArray, factors: FloatArray) -> IntArray:
    """Return the (n_samplings, n_series) factor with the largest absolute correlation."""
    # For unit vectors, that is the nearest neighbor among the factors and their negatives.
    centers = backend.xp.concatenate([factors, -factors], axis=1).astype(np.float32)
    n_clusters: int = factors.shape[1]
    return backend.prepare_points(series).assign_labels(centers) % n_clusters
