"""A risk model with PyPortfolioOpt's interface: prices in, an annualized covariance out."""

import warnings
from typing import cast

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import ConvertibleFrame
from ..data.periods import convert_to_dates
from ..data.readers.reader import ValueType
from ..data.returns import read_returns
from ..estimators.base import BaseRiskCovariance
from ..validation import format_names
from .fitting import clean_table, fit_estimator


def ml_risk_cov(
    prices: pd.DataFrame | ConvertibleFrame | FloatArray,
    returns_data: bool = False,
    frequency: float | None = None,
    log_returns: bool = False,
    estimator: BaseRiskCovariance | None = None,
    *,
    include_delisted: bool = False,
) -> pd.DataFrame:
    """Estimate an annualized covariance matrix, as a replacement for PyPortfolioOpt's sample_cov.

    Parameters
    ----------
    prices : DataFrame or ndarray of shape (n_days, n_assets)
        Close prices, or returns if `returns_data` is True, cleaned as by `read_returns`. NaN is a
        missing value. A pandas or Polars frame may have its dates in a column.
    returns_data : bool, default=False
        Whether `prices` contains returns.
    frequency : float or None, default=None
        The number of periods in a year. None infers it from the dates, and is 252 without dates.
    log_returns : bool, default=False
        Whether to compute log returns instead of simple returns. Ignored if `returns_data` is True.
    estimator : estimator or None, default=None
        A covariance estimator of this package, which is cloned. None is ``AdaptiveCovariance()``.
    include_delisted : bool, default=False
        Whether to keep the assets of `RiskModel.delisted`, which an optimizer could then buy.

    Returns
    -------
    DataFrame of shape (n_kept_assets, n_kept_assets)
        The annualized covariance, in the order of the columns of `prices`. Its ``attrs`` list the
        ``delisted`` assets, beside the ``attrs`` of `read_returns`.

    Raises
    ------
    ValueError
        If a price is zero or negative, or the values do not match `returns_data`.

    Warns
    -----
    UserWarning
        If a delisted asset is omitted.

    Examples
    --------
    >>> from gpu_mlrisk import simulate_prices
    >>> from gpu_mlrisk.adapters.pypfopt import ml_risk_cov
    >>> prices, _ = simulate_prices(n_assets=20, n_days=30, n_industries=4)
    >>> ml_risk_cov(prices.close).shape
    (20, 20)
    """
    values: ValueType = "returns" if returns_data else "prices"
    log = log_returns and not returns_data
    table = pd.DataFrame(prices) if isinstance(prices, np.ndarray | list | dict) else prices
    try:
        if isinstance(table, pd.DataFrame) and _is_parsed_table(table):
            returns = clean_table(table, values, log)
        else:
            returns = read_returns(cast("pd.DataFrame", table), values, log=log)
    except ValueError as error:
        error.add_note("In ml_risk_cov, returns_data=True declares returns, and False prices.")
        raise
    risk_model = fit_estimator(estimator, returns).risk_model_
    delisted = risk_model.delisted
    if len(delisted) and not include_delisted:
        warnings.warn(
            f"Omitted {len(delisted)} delisted asset(s): {format_names(delisted)}. Select the "
            "expected returns by the result's index, or pass include_delisted=True.",
            stacklevel=2,
        )
        risk_model = risk_model.subset(risk_model.assets[~risk_model.assets.isin(delisted)])
    periods_per_year = risk_model.periods_per_year if frequency is None else frequency
    assets = risk_model.assets
    covariance = pd.DataFrame(periods_per_year * risk_model.to_dense(), assets, assets)
    covariance.attrs = {**returns.attrs, "delisted": delisted.tolist()}
    return covariance


def _is_parsed_table(table: pd.DataFrame) -> bool:
    """Return whether `table` has only numeric columns, and row numbers or unique dates."""
    dates = convert_to_dates(table.index)
    has_valid_index = table.index.dtype.kind in "iuf" if dates is None else dates.is_unique
    return has_valid_index and all(dtype.kind in "iuf" for dtype in table.dtypes.unique())
