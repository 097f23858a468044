"""A forecaster of factor exposures and specific variances for cvxportfolio."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from cvxportfolio import FactorModelCovariance
from cvxportfolio.forecast import BaseForecast

from mlrisk_kernels import FloatArray

from ..estimators.base import BaseRiskCovariance
from .fitting import clean_table, find_untradable, fit_estimator

DELISTED_VARIANCE = 100.0
"""The variance per period of a delisted asset: a penalty of about a million times a stock's.

A forecaster cannot add a constraint, and a constraint could make the problem infeasible.
"""


@dataclass
class _ForecastCache:
    """The latest `past_returns` with its forecast, shared by the copies of one forecaster.

    A multi-period policy deep-copies its objective for each planning step, and passes the same
    frame to each. cvxportfolio's own cache is unsuitable: it persists on disk under the
    forecaster's `repr`, which identifies neither the estimator's data nor this package's version.
    """

    entry: tuple[pd.DataFrame, tuple[FloatArray, FloatArray]] | None = None

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


class RiskForecaster(BaseForecast):  # type: ignore[misc]
    """A cvxportfolio forecaster that refits a risk model to the latest returns in each period.

    The returns are cleaned as by `read_returns`. The planning steps of a period share one fit.

    Parameters
    ----------
    num_factors : int, default=50
        The number of factors of the compressed model, limited to the number of assets.
    lookback : int, default=252
        The number of past periods in each fit.
    estimator : estimator or None, default=None
        A covariance estimator of this package, which is cloned. None is ``AdaptiveCovariance()``.

    See Also
    --------
    risk_cost : The objective term that uses this forecaster.
    """

    def __init__(
        self,
        num_factors: int = 50,
        lookback: int = 252,
        estimator: BaseRiskCovariance | None = None,
    ) -> None:
        self.num_factors = num_factors
        self.lookback = lookback
        self.estimator = estimator
        self._cache = _ForecastCache()

    def finalize_estimator(self, **_: object) -> None:
        """Release the latest forecast. cvxportfolio calls this after a backtest or an execution.

        Parameters
        ----------
        **_
            Ignored.
        """
        self._cache.entry = None

    def values_in_time(
        self, past_returns: pd.DataFrame, **_: object
    ) -> tuple[FloatArray, FloatArray]:
        """Fit the estimator and return its factor form. cvxportfolio calls this in each period.

        Parameters
        ----------
        past_returns : DataFrame of shape (n_periods, n_assets + 1)
            Returns before the current period. The last column is cash, and is ignored.
        **_
            The other market data that cvxportfolio passes. Ignored.

        Returns
        -------
        exposures : ndarray of shape (min(num_factors, n_assets), n_assets)
            Loadings on uncorrelated unit-variance factors. If the model has fewer factors, the
            remaining rows are zero.
        specific_variance : ndarray of shape (n_assets,)
            Specific variances per period. A delisted asset has no exposures and a variance of 100,
            so that a policy does not hold it.
        """
        entry = self._cache.entry
        if entry is None or entry[0] is not past_returns:
            entry = self._cache.entry = past_returns, self._compute_forecast(past_returns)
        return entry[1]

    def _compute_forecast(self, past_returns: pd.DataFrame) -> tuple[FloatArray, FloatArray]:
        returns = clean_table(past_returns.iloc[-self.lookback :, :-1], "returns")
        n_factors = min(self.num_factors, returns.shape[1])
        risk_model = fit_estimator(self.estimator, returns).risk_model_
        loadings, specific_variance = risk_model.factor_form(n_factors)
        padding_row_count = n_factors - loadings.shape[1]
        exposures = np.pad(loadings.to_numpy().T, ((0, padding_row_count), (0, 0)))
        is_delisted = find_untradable(risk_model, returns)
        exposures[:, is_delisted] = 0
        return exposures, np.where(is_delisted, DELISTED_VARIANCE, specific_variance)


def risk_cost(
    num_factors: int = 50, lookback: int = 252, estimator: BaseRiskCovariance | None = None
) -> FactorModelCovariance:
    """Build the risk term of a cvxportfolio objective from a `RiskForecaster`.

    Parameters
    ----------
    num_factors : int, default=50
        The number of factors of the compressed model, limited to the number of assets.
    lookback : int, default=252
        The number of past periods in each fit.
    estimator : estimator or None, default=None
        A covariance estimator of this package, which is cloned. None is ``AdaptiveCovariance()``.

    Returns
    -------
    cvxportfolio.FactorModelCovariance
        The portfolio's variance per period.

    Examples
    --------
    >>> import cvxportfolio as cvx
    >>> from gpu_mlrisk.adapters.cvxportfolio import risk_cost
    >>> objective = cvx.ReturnsForecast() - 5 * risk_cost(num_factors=20)
    >>> policy = cvx.SinglePeriodOptimization(objective, [cvx.LongOnly()])
    """
    forecaster = RiskForecaster(num_factors, lookback, estimator)
    # Without `Sigma=None`, cvxportfolio ignores the forecaster.
    return FactorModelCovariance(num_factors=num_factors, Sigma=None, F_and_d_Forecaster=forecaster)
