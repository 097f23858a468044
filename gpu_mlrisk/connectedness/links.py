"""The link matrix W, dense or of low rank, and the conditional predictions that it implies.

Column k of W has the regression coefficients of asset k on the other assets. Its diagonal is 0.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mlrisk_kernels import FloatArray, IntArray

MAX_SPECTRAL_RADIUS = 0.95
N_POWER_ITERATIONS = 30


@dataclass(frozen=True, eq=False)
class Links(ABC):
    """A matrix W of shape (n_assets, n_assets), which is linear in `left_factor`."""

    left_factor: FloatArray

    @abstractmethod
    def predict_residuals(self, residuals: FloatArray) -> FloatArray:
        """Return ``residuals @ W``, for `residuals` of shape (..., n_assets)."""

    @abstractmethod
    def apply_squared_links(self, values: FloatArray) -> FloatArray:
        """Return ``values @ W**2``, with the elementwise square, for (n_rows, n_assets) values."""

    @abstractmethod
    def _propagate_effects(
        self, effects: FloatArray, indices: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return ``effects @ P`` and the diagonal of P = inv(I - W[indices, indices]), per row."""

    def limit_spectral_radius(self) -> Self:
        """Scale W to a spectral radius of at most `MAX_SPECTRAL_RADIUS`, so that shocks decay."""
        vector: FloatArray = np.ones(len(self.left_factor))
        spectral_radius = 1.0
        for _ in range(N_POWER_ITERATIONS):
            vector = self.predict_residuals(vector / (spectral_radius or 1))
            spectral_radius = float(np.linalg.norm(vector))
        factor = MAX_SPECTRAL_RADIUS / max(spectral_radius, MAX_SPECTRAL_RADIUS)
        return replace(self, left_factor=self.left_factor * factor)

    def predict_missing_residuals(self, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Predict the NaN entries of `residuals` jointly, since they also depend on each other.

        Parameters
        ----------
        residuals : ndarray of shape (n_scenarios, n_assets)
            Every row must have the same number of NaN entries.

        Returns
        -------
        means : ndarray of shape (n_scenarios, n_assets)
            The conditional means, NaN where the residual is observed.
        scale_ratios : ndarray of shape (n_scenarios, n_assets)
            The error scale over its value with all other assets observed. NaN where `means` is.
        """
        is_missing = np.isnan(residuals)
        missing_indices = np.nonzero(is_missing)[1].reshape(len(is_missing), -1)
        direct_effects = self.predict_residuals(np.where(is_missing, 0, residuals))[is_missing]
        total_effects, variance_ratios = self._propagate_effects(
            direct_effects.reshape(missing_indices.shape), missing_indices
        )
        means, scale_ratios = np.full((2, *is_missing.shape), np.nan)
        means[is_missing] = total_effects.ravel()
        scale_ratios[is_missing] = np.sqrt(np.maximum(variance_ratios, 1)).ravel()
        return means, scale_ratios


class DenseLinks(Links):
    """W is `left_factor`."""

    def predict_residuals(self, residuals: FloatArray) -> FloatArray:
        return residuals @ self.left_factor

    def apply_squared_links(self, values: FloatArray) -> FloatArray:
        return values @ self.left_factor**2

    def _propagate_effects(
        self, effects: FloatArray, indices: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        blocks = self.left_factor[indices[:, :, None], indices[:, None]]
        propagation = np.linalg.inv(np.eye(indices.shape[1]) - blocks)
        return (effects[:, None] @ propagation)[:, 0], propagation.diagonal(0, 1, 2)


@dataclass(frozen=True, eq=False)
class LowRankLinks(Links):
    """Off the diagonal, W is ``left_factor @ right_factor.T``. Memory is O(n_assets * rank)."""

    right_factor: FloatArray

    @cached_property
    def _product_diagonal(self) -> FloatArray:
        diagonal: FloatArray = np.vecdot(self.left_factor, self.right_factor)
        return diagonal

    def predict_residuals(self, residuals: FloatArray) -> FloatArray:
        products = residuals @ self.left_factor @ self.right_factor.T
        return products - residuals * self._product_diagonal

    def apply_squared_links(self, values: FloatArray) -> FloatArray:
        moments = self.left_factor.T * values[:, None] @ self.left_factor
        sums: FloatArray = np.vecdot(self.right_factor @ moments, self.right_factor)
        return sums - values * self._product_diagonal**2

    def _propagate_effects(
        self, effects: FloatArray, indices: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        # The Woodbury identity, for I - W = diag(pivots) - left_factor @ right_factor.T.
        pivots = 1 + self._product_diagonal[indices]
        left = self.left_factor[indices] / pivots[..., None]
        right = self.right_factor[indices]
        left = left @ np.linalg.inv(np.eye(left.shape[2]) - right.mT @ left)
        total_effects = effects + (effects[:, None] @ left @ right.mT)[:, 0]
        return total_effects / pivots, (1 + np.vecdot(left, right)) / pivots
