"""Convert a variance forecast that is the mean over a model's horizon to a shorter horizon."""

from dataclasses import dataclass

import numpy as np

from mlrisk_kernels import FloatArray

from ..data.periods import TRADING_DAYS_PER_YEAR

METADATA_KEY = "term_structure"
PERSISTENCE = 0.95
"""The fraction of the next day's excess variance that remains one day later."""


@dataclass(frozen=True)
class TermStructure:
    """The next period's variance over the model's. The fields are keys of a metadata entry.

    Attributes
    ----------
    market_ratio, residual_ratio : float
        The ratios for the market's part of a variance, and for the rest.
    market_correlation : float
        The mean correlation of an asset with the market.
    """

    market_ratio: float
    residual_ratio: float
    market_correlation: float

    def adjust_covariances(
        self, weights: FloatArray, covariances: FloatArray, volatility: FloatArray, weight: float
    ) -> FloatArray:
        """Return `covariances`, the model's product with the (N, C) `weights`, for a horizon.

        `weight` is the result of `compute_next_period_weight`. The market's part of a portfolio
        is estimated from its own holdings' `volatility`, so that a subset of the model agrees.
        """
        market_ratio = 1 + weight * (self.market_ratio - 1)
        residual_ratio = 1 + weight * (self.residual_ratio - 1)
        loadings = self.market_correlation * volatility
        exposures = loadings @ weights
        has_residual = exposures**2 < np.einsum("nc,nc->c", weights, covariances)
        adjusted: FloatArray = covariances * np.where(has_residual, residual_ratio, market_ratio)
        adjusted += np.outer(loadings, has_residual * (market_ratio - residual_ratio) * exposures)
        return adjusted


def compute_next_period_weight(periods: float, horizon: float, periods_per_year: float) -> float:
    """Return 1 for up to one period, falling to 0 as `periods` reaches the model's `horizon`."""
    if periods >= horizon or horizon == 1:
        return 0.0
    rate = -np.log(PERSISTENCE) * TRADING_DAYS_PER_YEAR / periods_per_year
    lengths = np.array([1, max(periods, 1), horizon])
    first, mean, last = -np.expm1(-rate * lengths) / lengths
    return float((mean - last) / (first - last))
