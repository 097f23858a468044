"""Rank all assets by how well the others replicate them on held-out days.

One ridge regression of every asset on all others, a product with a T x T matrix, finds diversified
funds. Least squares on a few parents each finds concentrated ones. Both are in float32.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ...backends import get_namespace, to_host
from ...data.standardization import compact_rows
from .universe import LinkUniverse

MAX_BASKET_DAYS = 1008
HOLDOUT_STRIDE = 4
RIDGE = 1e-3
"""The penalty, relative to the mean eigenvalue."""
N_PARENTS_PER_ROUND = 12
N_FINALISTS = 48
"""The assets of a batch that get a second round of parents."""
MAX_BATCH_ENTRIES = 2**23
TINY = np.float32(1e-30)


@dataclass(frozen=True)
class BasketScreen:
    """The regressions of each asset on the possible parents.

    Attributes
    ----------
    series : ndarray of shape (N, T)
        See `_build_series`.
    whitened : ndarray of shape (N, n_coordinates)
        The training days, transformed so that the parents' Gram matrix over days is the identity.
        The dot product of two rows is then proportional to a ridge coefficient.
    test_weights : ndarray of shape (N, n_held_out_days)
        The inverse of the asset's sum of squares on its observed days, and 0 on the others.
    is_held_out : ndarray of shape (T,)
        On the host.
    ridge_share : ndarray of shape (N,)
        The unexplained share of the variance on the held-out days, on the host.
    """

    series: FloatArray
    whitened: FloatArray
    test_weights: FloatArray
    is_held_out: BoolArray
    ridge_share: FloatArray

    @classmethod
    def from_universe(cls, universe: LinkUniverse, is_parent: BoolArray) -> Self:
        """Run the ridge regressions on the assets of the host mask `is_parent`."""
        series = _build_series(universe)
        xp = get_namespace(series)
        is_held_out = np.arange(series.shape[1])[::-1] % HOLDOUT_STRIDE == 0
        test_days = np.flatnonzero(is_held_out)
        training = compact_rows(series.take(xp.asarray(np.flatnonzero(~is_held_out)), axis=1))
        test = series.take(xp.asarray(test_days), axis=1)
        parent_weights = xp.asarray(is_parent[:, None], np.float32)
        parent_rows = training * parent_weights
        gram = (parent_rows.T @ parent_rows).astype(np.float64)
        gram += xp.eye(len(gram)) * (RIDGE * gram.diagonal().mean() + 1e-30)
        inverse_root = xp.linalg.inv(xp.linalg.cholesky(gram)).astype(np.float32)
        whitened = training @ inverse_root.T
        errors = test - whitened @ (inverse_root @ (parent_rows.T @ test))
        # This removes each asset from its own regressors.
        leverage = parent_weights * xp.einsum("nt,nt->n", whitened, whitened)[:, None]
        errors /= xp.maximum(1 - leverage, np.float32(1e-6))
        is_observed = ~xp.isnan(universe.returns[-MAX_BASKET_DAYS:][test_days]).T[universe.columns]
        test_weights = is_observed / ((test * test * is_observed).sum(axis=1)[:, None] + TINY)
        ridge_share = to_host((errors * errors * test_weights).sum(axis=1))
        return cls(series, whitened, test_weights, is_held_out, ridge_share)

    @cached_property
    def signs(self) -> FloatArray:
        """The (N, 1) value -1 for an asset that moves against the market, and 1 for any other."""
        is_inverse = self.series @ self.series.sum(axis=0)[:, None] < 0
        signs: FloatArray = 1 - 2 * is_inverse.astype(np.float32)
        return signs

    @cached_property
    def _directions(self) -> FloatArray:
        xp = get_namespace(self.whitened)
        norms = xp.sqrt(xp.einsum("nt,nt->n", self.whitened, self.whitened))
        directions: FloatArray = self.whitened / (norms[:, None] + TINY)
        return directions

    def rank_parents(self, child: int, parents: IntArray) -> IntArray:
        """Sort the host indices `parents`, the most likely constituent of `child` first."""
        scores = to_host(self._directions @ (self.whitened[child] * self.signs[child]))
        ranked: IntArray = parents[np.argsort(-scores[parents], kind="stable")]
        return ranked

    def generate_batches(
        self, is_candidate: BoolArray, is_parent: BoolArray
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield candidates by ascending `ridge_share`, with their shares left by a few parents."""
        n_assets, n_days = self.series.shape
        candidates = np.flatnonzero(is_candidate)
        candidates = candidates[np.argsort(self.ridge_share[candidates], kind="stable")]
        size = max(N_FINALISTS, min(n_assets // 4, 2 * n_days, MAX_BATCH_ENTRIES // n_assets))
        for start in range(0, len(candidates), size):
            batch = candidates[start : start + size]
            shares: FloatArray = np.zeros(len(batch))
            if len(batch) > N_FINALISTS:
                shares = self._compute_sparse_share(batch, is_parent, 1)
            finalists = np.argsort(shares, kind="stable")[:N_FINALISTS]
            shares[finalists] = self._compute_sparse_share(batch[finalists], is_parent, 2)
            yield batch, shares

    def _compute_sparse_share(
        self, children: IntArray, is_parent: BoolArray, n_rounds: int
    ) -> FloatArray:
        """Return the host unexplained shares after `n_rounds` of selecting parents."""
        xp = get_namespace(self.series)
        n_selected = min(
            N_PARENTS_PER_ROUND, self.whitened.shape[1] // 4, int(is_parent.sum()) // 3
        )
        if not n_selected:
            return self.ridge_share[children]
        rows = xp.arange(len(children))[:, None]
        penalties = xp.asarray(np.where(is_parent, 0, -np.inf), np.float32)
        residuals = target = self.whitened[children] * self.signs[children]
        excluded = xp.asarray(children)[:, None]
        for index in range(n_rounds):
            if index:
                regressors = self.whitened[excluded[:, 1:]]
                residuals = target - (_solve_batch(regressors, target) @ regressors)[:, 0]
            scores = residuals @ self._directions.T
            scores += penalties
            scores[rows, excluded] = -np.inf
            best = xp.argpartition(scores, -n_selected, axis=1)[:, -n_selected:]
            excluded = xp.concatenate([excluded, best], axis=1)
        regressors, returns = self.series[excluded[:, 1:]], self.series[children]
        is_training = xp.asarray(~self.is_held_out)
        errors = returns - (_solve_batch(regressors * is_training, returns) @ regressors)[:, 0]
        errors = errors[:, np.flatnonzero(self.is_held_out)]
        shares: FloatArray = (errors * errors * self.test_weights[children]).sum(axis=1)
        return to_host(shares)


def _build_series(universe: LinkUniverse) -> FloatArray:
    """Return (N, T) returns that fit a fund of constant weights and one of constant holdings.

    The first needs plain returns, and the second price changes. This is their geometric mean.
    """
    xp = get_namespace(universe.series)
    series = universe.series[:, -MAX_BASKET_DAYS:].astype(np.float32)
    volatility = np.minimum(universe.volatility[:, None], 1e6)
    trend = (np.clip(universe.mean[:, None], -1, 1) - volatility**2 / 2) / 2
    log_scale = series * xp.asarray(volatility * universe.series.shape[1] ** 0.5 / 2, np.float32)
    log_scale += xp.asarray(trend, np.float32)
    log_scale = xp.cumsum(log_scale, axis=1)
    log_scale -= log_scale.mean(axis=1, keepdims=True)
    series *= xp.exp(xp.clip(log_scale, -1, 1))
    series *= xp.asarray(np.clip(volatility / np.median(volatility), 0.25, 2), np.float32)
    return series


def _solve_batch(regressors: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the (C, 1, P) least-squares weights of (C, P, T) `regressors` for (C, T) `targets`."""
    xp = get_namespace(regressors)
    gram = regressors @ regressors.swapaxes(1, 2)
    gram += xp.eye(gram.shape[1], dtype=np.float32) * (gram * np.float32(1e-5) + TINY)
    weights: FloatArray = xp.linalg.solve(gram, regressors @ targets[:, :, None]).swapaxes(1, 2)
    return weights
