"""The exponentially weighted moving average (EWMA), as a baseline for dynamic risk models."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator


class EWMACovariance(BaseEstimator):  # type: ignore[misc]
    """The exponentially weighted covariance about a mean of 0, as in RiskMetrics.

    Parameters
    ----------
    half_life : float, default=21
        The age, in periods, at which a return's weight is halved.
    shrinkage : float, default=0.1
        The fraction of the way that each correlation moves to the mean correlation. It keeps the
        matrix invertible with more assets than periods.

    Attributes
    ----------
    covariance_ : ndarray of shape (n_assets, n_assets)
        The covariance per period.
    """

    def __init__(self, half_life: float = 21, shrinkage: float = 0.1) -> None:
        self.half_life = half_life
        self.shrinkage = shrinkage

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit to complete returns `X` of shape (n_periods, n_assets), oldest first."""
        if not (self.half_life > 0 and 0 <= self.shrinkage <= 1):
            raise ValueError(
                "half_life must be positive and shrinkage from 0 to 1, "
                f"not {self.half_life!r} and {self.shrinkage!r}."
            )
        returns = np.asarray(X, float)
        n_periods, n_assets = returns.shape
        weights = 0.5 ** (np.arange(n_periods)[::-1] / self.half_life)
        weighted_returns = returns * np.sqrt(weights / weights.sum())[:, None]
        volatility = np.linalg.norm(weighted_returns, axis=0)
        correlation_sum = ((weighted_returns / volatility).sum(axis=1) ** 2).sum()
        mean_correlation = (correlation_sum - n_assets) / max(1, n_assets * (n_assets - 1))
        self.covariance_ = (1 - self.shrinkage) * (weighted_returns.T @ weighted_returns)
        self.covariance_ += self.shrinkage * mean_correlation * np.outer(volatility, volatility)
        np.fill_diagonal(self.covariance_, volatility**2)
        return self
