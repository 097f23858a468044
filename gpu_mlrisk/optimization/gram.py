"""Weighted Gram matrices of shared rows, updated for the assets whose coefficient changed."""

from dataclasses import dataclass
from typing import Self

from mlrisk_kernels import FloatArray, IntArray

from ..backends import get_namespace

MAX_STALENESS = 0.02
"""The relative change up to which an asset keeps its previous coefficient."""
MAX_CANCELLATION = 1e3
"""The matrices are rebuilt when the updates exceed the current coefficients by this factor."""
MAX_SCRATCH_SIZE = 2**20


@dataclass
class GramMatrices:
    """``columns.T @ diag(coefficients[c]) @ columns`` for (N, R) `columns` and C portfolios.

    Attributes
    ----------
    matrices : ndarray of shape (C, R, R)
    coefficients : ndarray of shape (C, N)
        The non-negative values that `matrices` is computed from.
    peak_sums : ndarray of shape (C,)
        The largest sum of the coefficients since the matrix was last rebuilt.
    """

    matrices: FloatArray
    coefficients: FloatArray
    peak_sums: FloatArray

    @classmethod
    def create_empty(cls, columns: FloatArray, n_portfolios: int) -> Self:
        """Return the matrices of coefficients that are all 0."""
        xp, (n_assets, n_rows) = get_namespace(columns), columns.shape
        shapes = (n_portfolios, n_rows, n_rows), (n_portfolios, n_assets), n_portfolios
        return cls(*map(xp.zeros, shapes))

    def update(self, columns: FloatArray, coefficients: FloatArray) -> None:
        """Bring `self.coefficients` within `MAX_STALENESS` of the (C, N) `coefficients`."""
        xp = get_namespace(columns)
        sums = coefficients.sum(axis=1)
        self.peak_sums = xp.maximum(self.peak_sums, sums)
        is_accurate = self.peak_sums <= MAX_CANCELLATION * sums
        if not is_accurate.all():
            self.matrices *= is_accurate[:, None, None]
            self.coefficients *= is_accurate[:, None]
            self.peak_sums = xp.where(is_accurate, self.peak_sums, sums)
        new, old = coefficients.ravel(), self.coefficients.ravel()
        indices = xp.flatnonzero(new != old)
        new_values = new[indices]
        changes = new_values - old[indices]
        stale_positions = xp.flatnonzero(xp.abs(changes) > MAX_STALENESS * new_values)
        if not len(stale_positions):
            return
        indices = indices[stale_positions]
        old[indices] = new_values[stale_positions]
        asset_indices, changes = _pack_changes(
            indices, changes[stale_positions], coefficients.shape
        )
        batch_size = max(16, MAX_SCRATCH_SIZE // max(1, len(changes) * columns.shape[1]))
        for start in range(0, asset_indices.shape[1], batch_size):
            batch = slice(start, start + batch_size)
            selected = columns[asset_indices[:, batch]]
            self.matrices += (selected * changes[:, batch, None]).swapaxes(1, 2) @ selected


def _pack_changes(
    flat_indices: IntArray, values: FloatArray, shape: tuple[int, ...]
) -> tuple[IntArray, FloatArray]:
    """Arrange `values` of an array of `shape` by row, padded with zeros, with their columns."""
    xp = get_namespace(values)
    n_portfolios, n_assets = shape
    if n_portfolios == 1:
        return flat_indices[None], values[None]
    portfolio_indices = flat_indices // n_assets
    starts = xp.searchsorted(portfolio_indices, xp.arange(n_portfolios))
    positions = xp.arange(len(flat_indices)) - starts[portfolio_indices]
    shape = n_portfolios, int(positions.max()) + 1
    asset_indices, packed_changes = xp.zeros(shape, int), xp.zeros(shape)
    asset_indices[portfolio_indices, positions] = flat_indices % n_assets
    packed_changes[portfolio_indices, positions] = values
    return asset_indices, packed_changes
