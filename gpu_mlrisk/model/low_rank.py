"""A correlation matrix of uncorrelated factors plus specific variances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from .forms import CorrelationForm, NormalSampler, insert_entries


@dataclass(frozen=True, eq=False)
class LowRank(CorrelationForm):
    """The matrix ``loadings @ loadings.T + diag(specific)``, from (N, F) and (N,) arrays."""

    kind = "low_rank"
    loadings: FloatArray
    specific: FloatArray

    @property
    def n_assets(self) -> int:
        return len(self.specific)

    @property
    def main_factors(self) -> FloatArray:
        return self.loadings

    def multiply_columns(self, columns: FloatArray) -> FloatArray:
        return self.loadings @ (self.loadings.T @ columns) + self.specific[:, None] * columns

    def build_matrix(self) -> FloatArray:
        self.require_matrix_memory(1, "The dense matrix")
        matrix = self.loadings @ self.loadings.T
        self.backend.xp.fill_diagonal(matrix, 1.0)
        return matrix

    def solve(self, columns: FloatArray) -> FloatArray:
        """Solve for (N, C) right-hand sides with the Woodbury identity."""
        scaled = columns / self.specific[:, None]
        coefficients = self.backend.solve_cholesky(
            self._capacitance_cholesky, self.loadings.T @ scaled
        )
        return scaled - self.loadings @ coefficients / self.specific[:, None]

    @cached_property
    def _capacitance_cholesky(self) -> FloatArray:
        """The (F, F) lower Cholesky factor of the Woodbury identity's capacitance matrix."""
        gram = self.loadings.T @ (self.loadings / self.specific[:, None])
        return self.backend.compute_cholesky(gram + self.backend.xp.eye(len(gram)))

    @property
    def specific_share(self) -> FloatArray:
        return self.specific

    def draw_samples(self, draw_normal: NormalSampler, n_samples: int) -> FloatArray:
        specific_samples = self.specific[:, None] ** 0.5 * draw_normal(self.n_assets, n_samples)
        return specific_samples + self.loadings @ draw_normal(self.loadings.shape[1], n_samples)

    def select_assets(self, indices: IntArray) -> "LowRank":
        return LowRank(self.backend, self.loadings[indices], self.specific[indices])

    def insert_uncorrelated(self, is_inserted: BoolArray) -> "LowRank":
        loadings = insert_entries(self.loadings, is_inserted)
        return LowRank(self.backend, loadings, insert_entries(self.specific, is_inserted, 1))

    def is_consistent(self) -> bool:
        return bool(
            self.loadings.dtype == self.specific.dtype == np.float64
            and self.loadings.ndim == 2
            and self.specific.shape == self.loadings.shape[:1]
            and self.specific.min() > 0
        )
