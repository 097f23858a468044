"""Find a few named clusters on which a model's correlations agree, from products alone.

The correlations of an ensemble are the average of its clusterings, so their spectral clustering is
a consensus of those. Unlike the stored labels, it exists for every form.
"""

import numpy as np
import pandas as pd
import scipy.linalg

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ..validation import format_label, get_name_order
from .covariance_operator import CovarianceOperator
from .portfolio_batch import UNCLASSIFIED

MAX_CLUSTERS = 16
MIN_MEAN_CLUSTER_SIZE = 8
MIN_CLUSTER_SIZE = 3
N_OVERSAMPLES = 12
N_SUBSPACE_ITERATIONS = 4
MAX_LLOYD_ITERATIONS = 30
N_LEADING_MEMBERS = 3


def find_consensus_clusters(model: CovarianceOperator, is_member: BoolArray) -> pd.Series:
    """Label each asset with the leading members of its cluster, such as "XOM, CVX, COP".

    There are about sqrt(N) / 2 clusters, as broad as sectors: narrow ones would count chance
    correlations as systematic risk. Assets outside the (N,) mask `is_member` are `UNCLASSIFIED`.
    """
    indices = np.flatnonzero(is_member)
    if (order := get_name_order(model.assets[indices])) is not None:
        indices = indices[order]  # The result must not depend on the order of the assets.
    n_clusters = min(
        round(len(indices) ** 0.5 / 2), len(indices) // MIN_MEAN_CLUSTER_SIZE, MAX_CLUSTERS
    )
    names = np.full(len(model.assets), UNCLASSIFIED, object)
    if n_clusters > 1:
        loadings = _compute_residual_loadings(model, indices, n_clusters)
        labels, scores = _cluster_directions(loadings)
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            leaders = members[np.argsort(-scores[members].round(9), kind="stable")]
            leader_names = model.assets[indices[leaders[:N_LEADING_MEMBERS]]]
            names[indices[members]] = ", ".join(map(format_label, leader_names))
    return pd.Series(names, model.assets, object, name="cluster")


def _compute_residual_loadings(
    model: CovarianceOperator, indices: IntArray, rank: int
) -> FloatArray:
    """Return the (n, rank) principal components of the correlations, net of their average."""
    volatility = model.volatility.to_numpy()[indices, None]

    def multiply_correlations(columns: FloatArray) -> FloatArray:
        padded = np.zeros((len(model.assets), columns.shape[1]))
        padded[indices] = columns / volatility
        product: FloatArray = model.matvec(padded)[indices] / volatility
        return product

    market = multiply_correlations(np.ones((len(indices), 1)))
    market /= market.sum() ** 0.5
    sketch_size = min(rank + N_OVERSAMPLES, len(indices))
    image = np.random.default_rng(0).standard_normal((len(indices), sketch_size))
    for _ in range(N_SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(image)[0]
        image = multiply_correlations(basis) - market @ (market.T @ basis)
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ image)
    loadings: FloatArray = image @ eigenvectors[:, -rank:] / np.sqrt(eigenvalues[-rank:])
    return loadings


def _cluster_directions(loadings: FloatArray) -> tuple[IntArray, FloatArray]:
    """Run spherical k-means on the rows, and return their labels and loadings on their centers.

    The pivots of a QR factorization are the initial centers, which needs no random choice.
    """
    pivots = scipy.linalg.qr(loadings.T, mode="r", pivoting=True)[1]
    centers = loadings[pivots[: loadings.shape[1]]]
    labels = np.full(len(loadings), -1)
    for _ in range(MAX_LLOYD_ITERATIONS):
        scores = loadings @ (centers.T / (np.linalg.norm(centers, axis=1) + 1e-300))
        previous_labels, labels = labels, scores.argmax(axis=1)
        is_kept = np.bincount(labels, minlength=len(centers)) >= MIN_CLUSTER_SIZE
        if is_kept.all() and (labels == previous_labels).all():
            break
        centers = (np.flatnonzero(is_kept)[:, None] == labels) @ loadings
    return labels, scores.max(axis=1)
