"""The average of M factor models, one per clustering, stored without an N x N matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray, Membership

from . import preconditioners
from .conjugate_gradients import solve_conjugate_gradients
from .forms import MAIN_FACTOR_RANK, CorrelationForm, LinearMap, NormalSampler, insert_entries

MAX_EXACT_FACTOR_SAMPLINGS = 6
MAX_EXACT_FACTOR_RANK = 600
"""Up to these limits, `main_factors` is the systematic part itself and not an approximation."""


@dataclass(frozen=True, eq=False)
class Ensemble(CorrelationForm):
    """A sum of M cluster factor models, plus specific variances.

    Off the diagonal, entry (i, j) is the sum over the samplings m of
    ``loadings[m, i] * loadings[m, j] * factors[m, labels[m, i]] @ factors[m, labels[m, j]]``.

    Attributes
    ----------
    labels : ndarray of shape (M, N)
        The int32 cluster of each asset in each sampling.
    loadings : ndarray of shape (M, N)
        Each asset's loading on its cluster's factor, times the square root of the sampling's
        weight.
    factors : ndarray of shape (M, K, R)
        Unit vectors whose inner products are the factor correlations; 0 for an empty cluster.
    specific : ndarray of shape (N,)
        The specific variances, as fractions of the unit diagonal.
    """

    kind = "ensemble"
    labels: IntArray
    loadings: FloatArray
    factors: FloatArray
    specific: FloatArray

    @property
    def n_assets(self) -> int:
        return len(self.specific)

    @cached_property
    def membership(self) -> Membership:
        """The labels and loadings, prepared for the back end's sparse products."""
        return self.backend.build_membership(self.labels, self.factors.shape[1], self.loadings)

    def compute_factor_correlations(self, samplings: slice = slice(None)) -> FloatArray:
        """Return one (K, K) factor correlation matrix for each of `samplings`."""
        return self.factors[samplings] @ self.factors[samplings].swapaxes(1, 2)

    @cached_property
    def multiply_factor_correlations(self) -> LinearMap:
        """The function that multiplies an (M, K, C) table by the factor correlation matrices."""
        factors = self.factors
        if factors.shape[1] <= 2 * factors.shape[2]:
            return self.compute_factor_correlations().__matmul__
        return lambda table: factors @ (factors.swapaxes(1, 2) @ table)

    def multiply_systematic(self, columns: FloatArray) -> FloatArray:
        """Multiply (N, C) `columns` by the matrix without its specific variances."""
        return self.membership.gather_to_points(
            self.multiply_factor_correlations(self.membership.sum_by_cluster(columns))
        )

    @cached_property
    def main_factors(self) -> FloatArray:
        """The systematic part itself if its rank is low, and otherwise a Nystrom approximation.

        The samplings of a large ensemble share their leading directions, so those of the first
        serve as the sketch. The few levels of a heterotic model do not share them.
        """
        xp = self.backend.xp
        if len(self.labels) <= MAX_EXACT_FACTOR_SAMPLINGS:
            tables = [table[:, xp.flatnonzero(table.any(axis=0))] for table in self.factors]
            rank = sum(table.shape[1] for table in tables)
            if rank <= min(MAX_EXACT_FACTOR_RANK, 2**27 // self.n_assets):
                samplings = zip(tables, self.labels, self.loadings, strict=True)
                exact_loadings: FloatArray = xp.concatenate(
                    [table[labels] * loadings[:, None] for table, labels, loadings in samplings],
                    axis=1,
                )
                return exact_loadings
        directions = xp.linalg.svd(self.factors[0], full_matrices=False)[0][:, :MAIN_FACTOR_RANK]
        sketch = directions[self.labels[0]] * self.loadings[0][:, None]
        image = self.multiply_systematic(sketch)
        eigenvalues, eigenvectors = xp.linalg.eigh(sketch.T @ image)
        regularized = xp.abs(eigenvalues) + 1e-13 * eigenvalues[-1] + 1e-300
        approximate_loadings: FloatArray = image @ (eigenvectors / xp.sqrt(regularized))
        return approximate_loadings

    def multiply_columns(self, columns: FloatArray) -> FloatArray:
        return self.multiply_systematic(columns) + self.specific[:, None] * columns

    def build_matrix(self) -> FloatArray:
        self.require_matrix_memory(1, "The dense matrix")
        xp = self.backend.xp
        n_samplings, n_clusters, _ = self.factors.shape
        matrix: FloatArray = xp.zeros((self.n_assets, self.n_assets))
        batch_size = max(1, 2**24 // n_clusters**2)  # bounds the memory of the (K, K) tables
        for start in range(0, n_samplings, batch_size):
            batch = slice(start, start + batch_size)
            membership = self.backend.build_membership(
                self.labels[batch], n_clusters, self.loadings[batch]
            )
            membership.add_dense(matrix, self.compute_factor_correlations(batch))
        xp.fill_diagonal(matrix, 1.0)
        return matrix

    def solve(self, columns: FloatArray) -> FloatArray:
        """Solve for (N, C) right-hand sides, by Cholesky factorization or conjugate gradients."""
        # Only the shape selects the method, so a result never depends on what is already cached.
        n_assets, n_columns = columns.shape
        # A GPU factorizes a few thousand assets faster than it launches the iterations' kernels.
        is_small = n_assets <= (4096 if self.backend.on_device else 400)
        has_many_columns = n_assets <= 8000 and 100_000 * n_columns >= n_assets**2
        if is_small or has_many_columns:
            return super().solve(columns)
        return solve_conjugate_gradients(
            self.backend, self.multiply_columns, self._preconditioner, columns
        )

    @cached_property
    def _preconditioner(self) -> LinearMap:
        return preconditioners.select_preconditioner(self)

    @property
    def specific_share(self) -> FloatArray:
        return self.specific

    def draw_samples(self, draw_normal: NormalSampler, n_samples: int) -> FloatArray:
        n_samplings, _, n_coordinates = self.factors.shape
        specific_samples = self.specific[:, None] ** 0.5 * draw_normal(self.n_assets, n_samples)
        return specific_samples + self.membership.gather_to_points(
            self.factors @ draw_normal(n_samplings, n_coordinates, n_samples)
        )

    def select_assets(self, indices: IntArray) -> Self:
        return replace(
            self,
            labels=self.labels.take(indices, axis=1),
            loadings=self.loadings.take(indices, axis=1),
            specific=self.specific[indices],
        )

    def insert_uncorrelated(self, is_inserted: BoolArray) -> Self:
        return replace(
            self,
            labels=insert_entries(self.labels, is_inserted, axis=1),
            loadings=insert_entries(self.loadings, is_inserted, axis=1),
            specific=insert_entries(self.specific, is_inserted, 1),
        )

    def reorder_assets(self, indices: IntArray) -> Self:
        # In place and in batches, because `labels` and `loadings` are most of a fit's memory.
        batch_size = max(1, 2**24 // self.n_assets)
        for array in self.labels, self.loadings:
            for start in range(0, len(array), batch_size):
                batch = slice(start, start + batch_size)
                array[batch] = array[batch].take(indices, axis=1)
        return replace(self, specific=self.specific[indices])

    def is_consistent(self) -> bool:
        return bool(
            self.labels.dtype == np.int32
            and self.loadings.dtype == self.factors.dtype == self.specific.dtype == np.float64
            and self.factors.ndim == 3
            and self.specific.ndim == 1
            and self.labels.shape == self.loadings.shape == (len(self.factors), self.n_assets)
            and 0 <= self.labels.min() <= self.labels.max() < self.factors.shape[1]
            and self.specific.min() > 0
        )
