"""A later iteration's factors: one per cluster, from the previous iteration's correlations."""

from collections.abc import Callable

import numpy as np

from mlrisk_kernels import Backend, BoolArray, FloatArray, IntArray, Membership

from ..model.ensemble import Ensemble
from .batching import BatchRunner

MAX_DENSE_ASSETS = 6000
"""Up to this many assets, the blocks are cheaper to read from the dense matrix (288 MB)."""
TOLERANCE = 1e-12
"""The residual norm, relative to the eigenvalue, at which an eigenvector has converged."""
MAX_STEPS = 1000
JITTER = 1e-12
"""Shrinks the factor correlations toward 0, so that a singular matrix has a Cholesky factor."""

type BlockProduct = Callable[[FloatArray], FloatArray]
"""Multiplies each row of (n_samplings, n_assets) vectors by its sampling's diagonal blocks."""


def compute_model_factors(
    runner: BatchRunner, previous: Ensemble, labels: IntArray, n_clusters: int
) -> tuple[FloatArray, FloatArray]:
    """Fit a factor model per row of `labels` to the correlations of `previous`.

    Returns (n_samplings, n_assets) loadings and (n_samplings, n_clusters, n_clusters) factors.
    """
    backend = runner.backend
    xp = backend.xp
    matrix = previous.build_matrix() if previous.n_assets <= MAX_DENSE_ASSETS else None

    def compute_batch(batch: slice) -> tuple[FloatArray, FloatArray]:
        blocks = backend.build_membership(labels[batch], n_clusters, xp.ones(labels[batch].shape))
        if matrix is None:
            multiply = _build_implicit_product(previous, labels[batch.start], n_clusters)
        else:
            multiply = _build_dense_product(matrix, blocks)
        portfolios, loadings = _compute_leading_eigenvectors(backend, blocks, multiply)
        correlations = xp.stack(
            [
                _compute_factor_correlations(previous, n_clusters, sampling_labels, portfolio)
                for sampling_labels, portfolio in zip(labels[batch], portfolios, strict=True)
            ]
        )
        return loadings, correlations

    # The implicit product handles one sampling at a time.
    bytes_per_sampling = None if matrix is None else 160 * previous.n_assets + 16 * n_clusters**2
    loadings, correlations = runner.map_batches("factors", compute_batch, bytes_per_sampling)
    return loadings, xp.ascontiguousarray(xp.linalg.cholesky(correlations))


def _build_dense_product(matrix: FloatArray, blocks: Membership) -> BlockProduct:
    return lambda vectors: blocks.replace_weights(vectors).multiply_blocks(matrix)


def _build_implicit_product(ensemble: Ensemble, labels: IntArray, n_clusters: int) -> BlockProduct:
    """Return the block product for one sampling's (n_assets,) labels, with no N x N matrix."""
    cluster_pairs = ensemble.backend.split_clusters(ensemble.membership, labels, n_clusters)
    n_samplings = len(ensemble.labels)

    def multiply(vector: FloatArray) -> FloatArray:
        table = ensemble.multiply_factor_correlations(
            cluster_pairs.sum_by_cluster(vector.T).reshape(n_samplings, -1, n_clusters)
        )
        systematic = cluster_pairs.gather_to_points(table.reshape(n_samplings, -1, 1)).T
        product: FloatArray = systematic + ensemble.specific * vector
        return product

    return multiply


def _compute_factor_correlations(
    ensemble: Ensemble, n_clusters: int, labels: IntArray, portfolio: FloatArray
) -> FloatArray:
    """Return the (n_clusters, n_clusters) correlations of the per-cluster parts of `portfolio`.

    `portfolio` has shape (n_assets,), and each part has variance 1 under `ensemble`.
    """
    backend = ensemble.backend
    exposures = backend.sum_by_cluster_pair(ensemble.membership, labels, n_clusters, portfolio)
    exposures = (ensemble.factors.swapaxes(1, 2) @ exposures).reshape(-1, n_clusters)
    correlations: FloatArray = (1 - JITTER) * (exposures.T @ exposures)
    backend.xp.fill_diagonal(correlations, 1.0)
    return correlations


def _compute_leading_eigenvectors(
    backend: Backend, blocks: Membership, multiply: BlockProduct
) -> tuple[FloatArray, FloatArray]:
    """Return each block's top eigenvector divided by, and multiplied by, sqrt(eigenvalue).

    Both have shape (n_samplings, n_assets). Conjugate gradients with an exact line search maximize
    the Rayleigh quotients of all blocks together. A converged block takes zero steps, so that its
    result is independent of its batch.
    """
    xp = backend.xp
    n_samplings, n_assets = blocks.labels.shape
    ones = xp.ones((n_assets, 1))
    block_indices = blocks.labels + blocks.n_clusters * xp.arange(n_samplings)[:, None]

    def dot_blocks(left: FloatArray, right: FloatArray) -> FloatArray:
        return blocks.replace_weights(left * right).sum_by_cluster(ones).ravel()

    def normalize_blocks(vectors: FloatArray, is_active: BoolArray | bool = True) -> FloatArray:
        scale: FloatArray = is_active / xp.sqrt(xp.maximum(dot_blocks(vectors, vectors), 1e-300))
        normalized: FloatArray = vectors * scale.take(block_indices)
        return normalized

    # The perturbation prevents a start that is exactly another eigenvector.
    vector = normalize_blocks(blocks.weights + xp.sin(xp.arange(n_assets, dtype=np.float64)) / 10)
    image = multiply(vector)
    direction = direction_image = xp.zeros(vector.shape)
    eigenvalue_gap = 1.0
    for step in range(MAX_STEPS):
        eigenvalue = dot_blocks(vector, image)
        residual = image - eigenvalue.take(block_indices) * vector
        is_active = dot_blocks(residual, residual) > (TOLERANCE * eigenvalue) ** 2
        if step % backend.steps_per_check == 0 and not is_active.any():
            break
        momentum = dot_blocks(residual, direction_image) / eigenvalue_gap
        direction = residual + momentum.take(block_indices) * direction
        direction = normalize_blocks(
            direction - dot_blocks(direction, vector).take(block_indices) * vector, is_active
        )
        direction_image = multiply(direction)
        # A Jacobi rotation diagonalizes the 2 x 2 problem in the span of `vector` and `direction`.
        twice_off_diagonal = 2 * dot_blocks(direction, residual)
        diagonal_difference = eigenvalue - dot_blocks(direction, direction_image)
        angle = xp.arctan2(twice_off_diagonal, diagonal_difference) / 2
        eigenvalue_gap = xp.maximum(xp.hypot(twice_off_diagonal, diagonal_difference), 1e-15)
        cos = xp.cos(angle).take(block_indices)
        sin = xp.sin(angle).take(block_indices)
        vector, direction = cos * vector + sin * direction, cos * direction - sin * vector
        image, direction_image = (
            cos * image + sin * direction_image,
            cos * direction_image - sin * image,
        )
    sqrt_eigenvalue = xp.sqrt(dot_blocks(vector, image).take(block_indices))
    return vector / sqrt_eigenvalue, image / sqrt_eigenvalue
