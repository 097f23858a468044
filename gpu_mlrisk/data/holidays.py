"""Detect the rows of a table that are market holidays."""

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

MIN_QUOTE_FRACTION = 0.1
QUOTE_COUNT_WINDOW = 11
MIN_UNCHANGED_ASSETS = 10
"""From this number of assets, a row in which no price changes is not a coincidence."""


def find_trading_days(table: pd.DataFrame) -> BoolArray:
    """Return the (n_days,) mask of the rows of `table` that have enough quotes.

    A row with at most `MIN_QUOTE_FRACTION` of the trailing median quote count is a holiday with a
    few spurious quotes.
    """
    missing_counts = np.isnan(table.to_numpy()).sum(axis=1, dtype=np.int32)
    quote_counts = pd.Series(table.shape[1] - missing_counts)
    median_counts = quote_counts.rolling(QUOTE_COUNT_WINDOW, min_periods=1).median()
    return (quote_counts > MIN_QUOTE_FRACTION * median_counts).to_numpy()


def find_filled_holidays(changes: FloatArray) -> BoolArray:
    """Return the (n_days,) mask of the holidays that were forward-filled with the last prices.

    `changes` contains returns or price differences, with shape (n_days, n_assets).
    """
    is_holiday: BoolArray = np.fmax.reduce(changes, axis=1) == 0
    is_holiday &= np.fmin.reduce(changes, axis=1) == 0
    is_holiday[is_holiday] = (changes[is_holiday] == 0).sum(axis=1) >= MIN_UNCHANGED_ASSETS
    return is_holiday
