"""The parameter layout, the loss and its exact gradient.

For day t and asset k, with active returns a, betas b, index returns m and links W::

    residual[t, j]   = return[t, j] - a[j] - b[j] m[t]
    prediction[t, k] = a[k] + b[k] m[t] + sum over j != k of W[j, k] residual[t, j]

All parameters are in one array, `theta`, with a row per asset and a last row for the index.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from mlrisk_kernels import FloatArray

from ..backends import get_namespace
from .training_data import TrainingData

type LinkForm = Literal["factored", "direct"]

FORMS: tuple[LinkForm, ...] = ("factored", "direct")


class Parameters(NamedTuple):
    """The blocks of `theta`. Off the diagonal, W is ``left_factor @ right_factor.T``.

    Attributes
    ----------
    active_returns, betas : ndarray of shape (n_assets,)
    left_factor : ndarray of shape (n_assets, rank) or (n_assets, n_assets)
        W itself if `right_factor` is None.
    right_factor : ndarray of shape (n_assets, rank) or None
        None in the direct form at full rank.
    """

    active_returns: FloatArray
    betas: FloatArray
    left_factor: FloatArray
    right_factor: FloatArray | None


@dataclass(frozen=True)
class ParameterLayout:
    """The columns of `theta`. The first is a.

    In the factored form the others are P, and P P' contains both W and b. In the direct form they
    are b followed by either W, or U and V with W = U V'.
    """

    form: LinkForm
    rank: int | None
    """None for the direct form at full rank."""

    def count_columns(self, n_assets: int) -> int:
        """Return the number of columns of `theta`."""
        rank = self.rank or 0
        return 1 + rank if self.form == "factored" else 2 + (2 * rank or n_assets)

    def split_parameters(self, theta: FloatArray) -> Parameters:
        """Return the blocks of `theta`. All but the factored form's betas are views."""
        active_returns = theta[:-1, 0]
        if self.form == "factored":
            factor = theta[:-1, 1:]
            return Parameters(active_returns, factor @ theta[-1, 1:], factor, factor)
        betas = theta[:-1, 1]
        link_columns = theta[:-1, 2:]
        if self.rank is None:
            return Parameters(active_returns, betas, link_columns, None)
        return Parameters(
            active_returns, betas, link_columns[:, : self.rank], link_columns[:, self.rank :]
        )

    def compute_links(self, theta: FloatArray) -> FloatArray:
        """Return W, of shape (n_assets, n_assets), with a diagonal of 0."""
        _, _, left_factor, right_factor = self.split_parameters(theta)
        links = left_factor.copy() if right_factor is None else left_factor @ right_factor.T
        get_namespace(theta).fill_diagonal(links, 0)
        return links

    def initialize_parameters(self, data: TrainingData) -> FloatArray:
        """Return `theta` from weighted regressions on the index, with small residual links."""
        index_returns = data.index_returns
        xp = get_namespace(index_returns)
        n_assets = data.returns.shape[1]
        # The offset gives every asset a positive total weight.
        weights = data.sample_weights + 1e-3 * data.sample_weights.mean()
        total_weights = weights.sum(axis=0)
        centered_index = index_returns[:, None] - index_returns @ weights / total_weights
        index_variances = (weights * centered_index**2).sum(axis=0) + 1e-12 * total_weights
        betas = (weights * centered_index * data.returns).sum(axis=0) / index_variances
        residuals = data.returns - index_returns[:, None] * betas

        theta: FloatArray = xp.zeros((n_assets + 1, self.count_columns(n_assets)))
        theta[:-1, 0] = (weights * residuals).sum(axis=0) / total_weights
        if self.rank is not None:
            residuals *= data.observed_mask
            components = xp.linalg.svd(residuals, full_matrices=False)[2][: self.rank].T
            n_components = components.shape[1]
            # The other columns are random, because a column of zeros has a gradient of zero.
            factors = xp.asarray(np.random.default_rng(0).normal(0, 1e-3, (n_assets, self.rank)))
            factors[:, :n_components] = components * 0.2 / xp.sqrt(1 + xp.arange(n_components))
        if self.form == "factored":
            index_loading = (2 * n_assets) ** 0.5
            theta[-1, 1] = index_loading
            theta[:-1, 1] = betas / index_loading
            theta[:-1, 2:] = factors[:, :-1]
        else:
            theta[:-1, 1] = betas
            if self.rank is not None:
                theta[:-1, 2:] = xp.concatenate([factors, factors], axis=1)
        return theta


@dataclass(frozen=True)
class Objective:
    """The weighted squared errors plus a ridge penalty on all but the direct form's betas."""

    layout: ParameterLayout
    data: TrainingData
    penalty: float

    @cached_property
    def _penalties(self) -> FloatArray | float:
        """The penalty, or a column of one penalty per row of `theta`."""
        link_penalties = self.data.link_penalties
        if link_penalties is None or self.layout.rank is not None:
            return self.penalty
        xp = get_namespace(link_penalties)
        penalties: FloatArray = self.penalty * xp.concatenate([link_penalties, xp.ones(1)])[:, None]
        return penalties

    def compute_errors(self, theta: FloatArray) -> FloatArray:
        """Return the (n_days, n_assets) prediction errors, undefined where a return is missing."""
        return self._run_forward_pass(theta)[1]

    def __call__(self, theta: FloatArray) -> tuple[float, FloatArray]:
        """Return the loss and its gradient, which has the shape of `theta`."""
        xp = get_namespace(theta)
        data = self.data
        _, _, left_factor, right_factor = self.layout.split_parameters(theta)
        residuals, errors, intermediate = self._run_forward_pass(theta)

        # Each gradient below is half of the derivative. The return statement doubles the result.
        error_gradient = data.sample_weights * errors
        if right_factor is None or _should_use_dense_links(left_factor):
            residual_gradient = error_gradient - error_gradient @ intermediate.T
            left_gradient = -(residuals.T @ error_gradient)
            xp.fill_diagonal(left_gradient, 0)
            if right_factor is not None:  # the chain rule from W to its factors
                left_gradient, right_gradient = (
                    left_gradient @ right_factor,
                    left_gradient.T @ left_factor,
                )
        else:
            projected_gradient = error_gradient @ right_factor
            diagonal_gradient = (residuals * error_gradient).sum(axis=0)[:, None]
            residual_gradient = (
                error_gradient * (1 + (left_factor * right_factor).sum(axis=1))
                - projected_gradient @ left_factor.T
            )
            left_gradient = diagonal_gradient * right_factor - residuals.T @ projected_gradient
            right_gradient = diagonal_gradient * left_factor - error_gradient.T @ intermediate
        residual_gradient *= data.observed_mask
        beta_gradient = -(data.index_returns @ residual_gradient)

        gradient = self._penalties * theta
        if self.layout.form == "direct":
            gradient[:, 1] = 0
        loss = (error_gradient * errors).sum() + (gradient * theta).sum()

        gradient[:-1, 0] -= residual_gradient.sum(axis=0)
        if self.layout.form == "factored":
            gradient[:-1, 1:] += (
                left_gradient + right_gradient + beta_gradient[:, None] * theta[-1, 1:]
            )
            gradient[-1, 1:] += beta_gradient @ left_factor
        else:
            gradient[:-1, 1] = beta_gradient
            if right_factor is None:
                gradient[:-1, 2:] += left_gradient
            else:
                gradient[:-1, 2:] += xp.concatenate([left_gradient, right_gradient], 1)
        return float(loss), 2 * gradient

    def estimate_hessian_diagonal(self, theta: FloatArray) -> FloatArray:
        """Return the preconditioner. Its entries differ by orders of magnitude."""
        xp = get_namespace(theta)
        _, _, left_factor, right_factor = self.layout.split_parameters(theta)
        residuals = self._run_forward_pass(theta)[0]
        weights = self.data.sample_weights

        diagonal: FloatArray = xp.zeros(theta.shape)
        diagonal[:-1, 0] = weights.sum(axis=0)
        beta_curvature = self.data.index_returns**2 @ weights
        if right_factor is None:
            left_curvature = (residuals**2).T @ weights
        else:
            left_curvature = (residuals**2).T @ (weights @ right_factor**2)
            right_curvature = weights.T @ (residuals @ left_factor) ** 2
        if self.layout.form == "factored":
            diagonal[:-1, 1:] = (
                left_curvature + right_curvature + beta_curvature[:, None] * theta[-1, 1:] ** 2
            )
            diagonal[-1, 1:] = beta_curvature @ left_factor**2
        else:
            diagonal[:-1, 1] = beta_curvature
            if right_factor is None:
                diagonal[:-1, 2:] = left_curvature
            else:
                diagonal[:-1, 2:] = xp.concatenate([left_curvature, right_curvature], 1)
        return 2 * (diagonal + self._penalties + 1e-3)

    def _run_forward_pass(self, theta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the (n_days, n_assets) residuals and errors, and an array for the gradient.

        That array is W on the dense path, and otherwise ``residuals @ left_factor``.
        """
        active_returns, betas, left_factor, right_factor = self.layout.split_parameters(theta)
        data = self.data
        residuals = data.returns - active_returns - data.index_returns[:, None] * betas
        residuals *= data.observed_mask
        if right_factor is None or _should_use_dense_links(left_factor):
            links = self.layout.compute_links(theta)
            return residuals, residuals - residuals @ links, links
        exposures = residuals @ left_factor
        errors = (
            residuals * (1 + (left_factor * right_factor).sum(axis=1)) - exposures @ right_factor.T
        )
        return residuals, errors, exposures


def _should_use_dense_links(left_factor: FloatArray) -> bool:
    """Return whether one product with W costs less than a product with each of its factors."""
    rank: int = left_factor.shape[1]
    return 2 * rank > len(left_factor)
