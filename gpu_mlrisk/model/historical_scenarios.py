"""A model's rescaled days as scenarios, with estimates in place of the missing returns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlrisk_kernels import FloatArray, IntArray

from .covariance_operator import CovarianceOperator


@dataclass(frozen=True)
class HistoricalScenarios:
    """The days of a filtered historical simulation, on the host.

    Attributes
    ----------
    returns : ndarray of shape (n_days, n_assets)
        Deviations from each asset's mean. A missing one is its expectation given the day's market.
    incomplete_indices : ndarray of shape (n_incomplete_assets,)
        The assets that have a missing return.
    missing_volatility : ndarray of shape (n_days, n_incomplete_assets)
        The volatility of those assets where their return is missing, and 0 elsewhere.
    volatility : ndarray of shape (n_assets,)
    """

    returns: FloatArray
    incomplete_indices: IntArray
    missing_volatility: FloatArray
    volatility: FloatArray

    @classmethod
    def from_returns(cls, returns: FloatArray, model: CovarianceOperator) -> Self:
        """Complete the (n_days, n_assets) `returns`, in which NaN is a missing value."""
        volatility = model.volatility.to_numpy()
        is_observed = ~np.isnan(returns)
        returns = np.where(is_observed, returns, 0.0)
        returns -= is_observed * (returns.sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1))
        indices = np.flatnonzero(~is_observed.all(axis=0))
        is_missing = ~is_observed[:, indices]
        if len(indices):
            # The market is the portfolio of inverse volatilities, scaled to a variance of 1.
            inverse = np.divide(1, volatility, out=np.zeros_like(volatility), where=volatility > 0)
            loadings = model.matvec(inverse)
            loadings /= (inverse @ loadings) ** 0.5
            correlations = loadings * inverse
            market = returns @ (correlations * inverse) / (1 + is_observed @ correlations**2)
            returns[:, indices] += is_missing * np.outer(market, loadings[indices])
        return cls(returns, indices, is_missing * volatility[indices], volatility)

    def compute_losses(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the losses and the coverage of each day, as (n_portfolios, n_days) arrays.

        The (n_assets, n_portfolios) `weights` are scaled to a volatility of 1. The coverage is 1 if
        every holding has a return, and falls to 0 as the other holdings come to dominate the risk.
        """
        sizes = np.abs(weights)
        gross_risk = np.maximum(self.volatility @ sizes, 1e-300)
        sizes = sizes[self.incomplete_indices].T
        # The first share detects a day with few returns, and the second a missing leg of a hedge.
        missing_share = np.maximum(
            sizes @ self.missing_volatility.T / gross_risk[:, None],
            sizes**2 @ self.missing_volatility.T**2,
        )
        coverage = np.maximum(1 - missing_share, 0) ** 2
        return -(weights.T @ self.returns.T), coverage
