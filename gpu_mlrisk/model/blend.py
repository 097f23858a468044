"""An ensemble plus factors that are common to all assets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from . import preconditioners
from .ensemble import Ensemble
from .forms import LinearMap, NormalSampler, insert_entries


@dataclass(frozen=True, eq=False)
class Blend(Ensemble):
    """The ensemble's matrix plus ``common @ common.T``, where `common` has shape (N, F)."""

    kind = "blend"
    common: FloatArray

    @cached_property
    def main_factors(self) -> FloatArray:
        ensemble = Ensemble(self.backend, self.labels, self.loadings, self.factors, self.specific)
        xp = self.backend.xp
        loadings: FloatArray = xp.concatenate([ensemble.main_factors, self.common], axis=1)
        return loadings

    def multiply_systematic(self, columns: FloatArray) -> FloatArray:
        return super().multiply_systematic(columns) + self.common @ (self.common.T @ columns)

    def build_matrix(self) -> FloatArray:
        self.require_matrix_memory(2, "The dense matrix")
        matrix = super().build_matrix()
        matrix += self.common @ self.common.T
        self.backend.xp.fill_diagonal(matrix, 1.0)
        return matrix

    @cached_property
    def _preconditioner(self) -> LinearMap:
        # The exact preconditioner inverts the cluster factors only, and would ignore `common`.
        return preconditioners.build_nystrom_preconditioner(self)

    def draw_samples(self, draw_normal: NormalSampler, n_samples: int) -> FloatArray:
        return super().draw_samples(draw_normal, n_samples) + self.common @ draw_normal(
            self.common.shape[1], n_samples
        )

    def select_assets(self, indices: IntArray) -> Self:
        return replace(super().select_assets(indices), common=self.common[indices])

    def insert_uncorrelated(self, is_inserted: BoolArray) -> Self:
        common = insert_entries(self.common, is_inserted)
        return replace(super().insert_uncorrelated(is_inserted), common=common)

    def reorder_assets(self, indices: IntArray) -> Self:
        return replace(super().reorder_assets(indices), common=self.common[indices])

    def is_consistent(self) -> bool:
        has_valid_shape = self.common.ndim == 2 and len(self.common) == self.n_assets
        return super().is_consistent() and has_valid_shape and self.common.dtype == np.float64
