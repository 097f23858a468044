"""The distribution of portfolios' losses, with labeled results."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlrisk_kernels import FloatArray

from .loss_mixture import LossMixture

type PortfolioValues = float | pd.Series
MIN_COVERAGE = 0.25
"""`historical_losses` omits a day with a smaller weight."""


class LossDistribution:
    """The distribution of the loss of one portfolio, or of one per column.

    Get one from `RiskModel.loss_distribution`. A loss is minus the return, in the units of the
    weights, and has a mean of 0. A figure is a float for one portfolio, and a Series for several.

    Parameters
    ----------
    mixture : LossMixture
        The standardized distributions.
    volatility : ndarray of shape (n_portfolios,)
        The standard deviations over `periods`.
    periods : float
        The horizon.
    names : pandas.Index of shape (n_portfolios,), or None
        The portfolios' labels. None is a single portfolio.

    Examples
    --------
    >>> from gpu_mlrisk import RiskModel
    >>> losses = RiskModel.from_covariance([[1e-4]]).loss_distribution([1.0])
    >>> print(f"{losses.exceedance_probability(losses.value_at_risk(0.95)):.2f}")
    0.05
    """

    def __init__(
        self, mixture: LossMixture, volatility: FloatArray, periods: float, names: pd.Index | None
    ) -> None:
        self._mixture = mixture
        self._volatility = volatility
        self._periods = periods
        self._names = names

    @property
    def volatility(self) -> PortfolioValues:
        """The standard deviation of the loss.

        Returns
        -------
        volatility : float, or Series of shape (n_portfolios,)
            Over the whole horizon.
        """
        return self._wrap_values(self._volatility)

    @property
    def n_days(self) -> PortfolioValues:
        """The number of historical days behind the distribution.

        Returns
        -------
        n_days : float, or Series of shape (n_portfolios,)
            A day with missing returns counts in part. With 0, the distribution is a Student t.
        """
        return self._wrap_values(self._mixture.n_days)

    @property
    def degrees_of_freedom(self) -> PortfolioValues:
        """The parameter of the fitted Student t tail, for one period.

        Returns
        -------
        degrees_of_freedom : float, or Series of shape (n_portfolios,)
            From 3.3 for the heaviest tail to 32 for a nearly normal one.
        """
        return self._wrap_values(self._mixture.degrees_of_freedom)

    @property
    def historical_losses(self) -> pd.Series | pd.DataFrame:
        """The one-period loss on each rescaled day, scaled to the forecast variance.

        Returns
        -------
        losses : Series of shape (n_days,), or DataFrame of shape (n_days, n_portfolios)
            Oldest first, with NaN where returns are missing for over half of the risk.
        """
        losses = self._mixture.shocks.T * (self._volatility / self._periods**0.5)
        return self._wrap_rows(np.where(self._mixture.coverage.T < MIN_COVERAGE, np.nan, losses))

    def value_at_risk(self, level: float = 0.99) -> PortfolioValues:
        """Compute the loss that is exceeded with probability ``1 - level``.

        Parameters
        ----------
        level : float, default=0.99
            The confidence level, above 0.5 and below 1.

        Returns
        -------
        value_at_risk : float, or Series of shape (n_portfolios,)
            Positive for a loss.
        """
        quantile = self._mixture.compute_quantile(validate_level(level))
        return self._wrap_values(self._volatility * quantile)

    def expected_shortfall(self, level: float = 0.99) -> PortfolioValues:
        """Compute the mean of the losses beyond the value at risk.

        Parameters
        ----------
        level : float, default=0.99
            The confidence level, above 0.5 and below 1.

        Returns
        -------
        expected_shortfall : float, or Series of shape (n_portfolios,)
            Positive for a loss, and at least the value at risk.
        """
        quantile = self._mixture.compute_quantile(validate_level(level))
        shortfall = self._mixture.compute_shortfall(quantile, level)
        return self._wrap_values(self._volatility * shortfall)

    def exceedance_probability(self, losses: ArrayLike) -> PortfolioValues | pd.DataFrame:
        """Compute the probability of a loss greater than each of `losses`.

        Parameters
        ----------
        losses : float or array-like of shape (n_losses,)
            Positive for a loss.

        Returns
        -------
        probability : float, Series or DataFrame
            An array of losses adds a first axis of length n_losses.
        """
        return self._evaluate(
            losses, lambda x, _: self._mixture.compute_survival(x), lambda loss: float(loss < 0)
        )

    def density(self, losses: ArrayLike) -> PortfolioValues | pd.DataFrame:
        """Compute the probability density at each of `losses`.

        Parameters
        ----------
        losses : float or array-like of shape (n_losses,)
            Positive for a loss.

        Returns
        -------
        density : float, Series or DataFrame
            An array of losses adds a first axis of length n_losses. It is 0 for a portfolio
            without risk.
        """
        return self._evaluate(
            losses, lambda x, scale: self._mixture.compute_density(x) / scale, lambda _: 0.0
        )

    def _evaluate(
        self,
        losses: ArrayLike,
        compute_value: Callable[[FloatArray, FloatArray], FloatArray],
        compute_riskless_value: Callable[[float], float],
    ) -> PortfolioValues | pd.DataFrame:
        """Apply `compute_value` to each standardized loss and the volatilities."""
        points = np.asarray(losses, float)
        if points.ndim > 1:
            raise ValueError(f"losses must be a number or 1-D, not of shape {points.shape}.")
        has_risk = self._volatility > 0
        scale = np.where(has_risk, self._volatility, 1)
        values = np.empty((points.size, len(scale)))
        for row, loss in zip(values, points.flat, strict=True):
            row[:] = np.where(
                has_risk, compute_value(loss / scale, scale), compute_riskless_value(loss)
            )
        if points.ndim:
            return self._wrap_rows(values, pd.Index(points, name="loss"))
        return self._wrap_values(values[0])

    def _wrap_rows(
        self, values: FloatArray, index: pd.Index | None = None
    ) -> pd.Series | pd.DataFrame:
        if self._names is None:
            return pd.Series(values[:, 0], index)
        return pd.DataFrame(values, index, self._names)

    def _wrap_values(self, values: FloatArray) -> PortfolioValues:
        return float(values[0]) if self._names is None else pd.Series(values.copy(), self._names)


def validate_level(level: float) -> float:
    """Return the confidence `level`, or raise ValueError if it is not between 0.5 and 1."""
    if not 0.5 < level < 1:
        raise ValueError(f"level must be above 0.5 and below 1, such as 0.99, not {level!r}.")
    return level
