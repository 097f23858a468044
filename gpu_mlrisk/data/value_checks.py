"""Check that a table contains the declared type of value: prices, returns or percentages."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

from ..backends import to_host
from ..validation import format_names


class Persistence(NamedTuple):
    """Medians, over assets, of the statistics that distinguish prices from returns."""

    mean: float
    mean_to_std: float
    """The magnitude of the mean, divided by the standard deviation."""
    autocorrelation: float
    """At a lag of one day."""


def measure_persistence(values: FloatArray) -> Persistence:
    """Estimate `Persistence` from a sample of the non-constant columns of (n_days, n_assets)."""
    n_days, n_assets = values.shape
    sample_size = min(500, 10 + 10**5 // n_days)
    sample = to_host(values[:, :: max(1, n_assets // sample_size)])
    sample = sample[:, np.fmax.reduce(sample) > np.fmin.reduce(sample)]
    if not sample.size:
        return Persistence(0, 0, 0)
    mean = np.nanmean(sample, axis=0)
    deviations = sample / mean - 1
    sum_of_squares = np.nansum(deviations**2, axis=0) + 1e-300
    mean_to_std = np.sqrt(np.isfinite(sample).sum(axis=0) / sum_of_squares)
    autocorrelation = np.nansum(deviations[1:] * deviations[:-1], axis=0) / sum_of_squares
    return Persistence(*np.median([mean, mean_to_std, autocorrelation], axis=1))


def is_price_like(values: FloatArray) -> bool:
    """Return whether (n_days, n_assets) `values` look like prices or gross returns.

    Money-market returns are also positive and persistent, but their mean is below the thresholds.
    """
    # A minority of zeros is allowed, because some price files encode a missing day as 0.
    if (values < 0).any() or 2 * int((values > 0).sum()) <= int((values >= 0).sum()):
        return False
    mean, mean_to_std, autocorrelation = measure_persistence(values)
    if mean > 0.01 and autocorrelation > 0.3:
        return True
    # Fewer than 10 rows give no reliable autocorrelation, and gross returns have none.
    is_short_price_series = len(values) < 10 and mean > 0.25
    is_gross_return = 0.9 < mean < 1.1
    return mean_to_std > 5 and (is_short_price_series or is_gross_return)


def reject_invalid_cells(
    table: pd.DataFrame, is_invalid: BoolArray, problem: str, remedy: str
) -> None:
    """Raise `ValueError` with each asset's first date on which `is_invalid` is True, if any.

    `table` and `is_invalid` have shape (n_days, n_assets). `problem` starts the message, and
    `remedy` ends it.
    """
    if is_invalid.any():
        columns = np.flatnonzero(is_invalid.any(axis=0))
        first_rows = is_invalid[:, columns].argmax(axis=0)
        dates = pd.DatetimeIndex(table.index[first_rows]).strftime("%Y-%m-%d")
        locations = [
            f"{asset} on {date}" for asset, date in zip(table.columns[columns], dates, strict=True)
        ]
        raise ValueError(f"{problem}: {format_names(locations)}. {remedy}")


def require_prices(table: pd.DataFrame) -> None:
    """Raise `ValueError` if `table` has a non-positive value or looks like gross returns."""
    prices = table.to_numpy()
    is_non_positive = prices <= 0
    if is_non_positive.any() and (prices < 0).sum() > 0.1 * np.isfinite(prices).sum():
        raise ValueError(
            "The values look like returns, not prices: more than 10% are negative. "
            "To fit a model, use values='returns' or values='percent' (--values)."
        )
    reject_invalid_cells(
        table, is_non_positive, "Prices at or below zero", "Leave a missing price empty."
    )
    mean, mean_to_std, autocorrelation = measure_persistence(prices)
    if len(prices) >= 20 and abs(mean - 1) < 0.01 and mean_to_std < 500 and autocorrelation < 0.2:
        raise ValueError(
            "The values look like gross returns, not prices: their mean is near 1 and their "
            "autocorrelation is low. Subtract 1 and use values='returns' (--values)."
        )
