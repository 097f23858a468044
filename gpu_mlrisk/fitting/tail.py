"""Deform the smallest eigenvalues of a correlation matrix, keeping its unit diagonal."""

import numpy as np

from mlrisk_kernels import FloatArray

from ..backends import to_host
from ..model.forms import CorrelationForm, Dense
from .config import TailMethod

ROUNDING_TOLERANCE = 1e-9
N_MATRICES = 5
"""The N x N arrays of a deformation: the matrix, its eigenvectors and the solver's workspace."""


def compute_effective_rank(eigenvalues: FloatArray) -> float:
    """Compute the exponential of the entropy of `eigenvalues`.

    Parameters
    ----------
    eigenvalues : ndarray of shape (n_eigenvalues,)
        Positive eigenvalues on the host, in any order.

    Returns
    -------
    effective_rank : float
        A value from 1 to `n_eigenvalues`.
    """
    probabilities = eigenvalues / eigenvalues.sum()
    return float(np.exp(-probabilities @ np.log(probabilities)))


def count_tail_eigenvalues(eigenvalues: FloatArray) -> int:
    """Return the number of eigenvalues of at most 1, minus their effective rank rounded down."""
    small_eigenvalues = eigenvalues[eigenvalues <= 1 + ROUNDING_TOLERANCE]
    effective_rank = compute_effective_rank(small_eigenvalues)
    return len(small_eigenvalues) - int(effective_rank + ROUNDING_TOLERANCE)


def deform_tail(form: CorrelationForm, method: TailMethod) -> Dense:
    """Return the dense matrix of `form` after the "erank" or the "rebonato" deformation."""
    xp = form.backend.xp
    matrix = form.build_matrix()
    eigenvalues, eigenvectors = xp.linalg.eigh(matrix)
    if tail_size := count_tail_eigenvalues(to_host(eigenvalues)):
        tail_values = eigenvalues[:tail_size]
        tail_vectors = xp.ascontiguousarray(eigenvectors[:, :tail_size])
        del eigenvectors
        if method == "erank":
            squares = tail_vectors * tail_vectors
            scale = xp.sqrt(squares @ tail_values / xp.maximum(squares.sum(axis=1), 1e-300))
            old_loadings = tail_vectors * xp.sqrt(tail_values)
            new_loadings = tail_vectors * scale[:, None]
            matrix += new_loadings @ new_loadings.T - old_loadings @ old_loadings.T
        else:
            added_loadings = tail_vectors * xp.sqrt(tail_values[-1] - tail_values)
            matrix += added_loadings @ added_loadings.T
            scale = 1 / xp.sqrt(matrix.diagonal())
            matrix *= scale[:, None] * scale
        matrix = (matrix + matrix.T) / 2
        xp.fill_diagonal(matrix, 1.0)
    return Dense(form.backend, xp.ascontiguousarray(matrix))
