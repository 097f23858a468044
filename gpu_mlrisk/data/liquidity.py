"""The recent traded value, by which universes select their assets."""

from typing import Literal

import pandas as pd

LIQUIDITY_DAYS = 21


def compute_traded_value(
    close: pd.DataFrame, volume: pd.DataFrame, statistic: Literal["mean", "sum"]
) -> pd.Series:
    """Aggregate `close * volume` over the last `LIQUIDITY_DAYS` rows, per asset.

    Parameters
    ----------
    close : DataFrame of shape (n_days, n_assets)
        Closing prices, in ascending date order. NaN is a missing value.
    volume : DataFrame of shape (n_days, n_assets)
        Share volumes, with the labels of `close`.
    statistic : {"mean", "sum"}
        A day with a missing close or volume is excluded from the mean, and adds 0 to the sum.

    Returns
    -------
    traded_value : Series of shape (n_assets,)
        In the currency of `close`. It is 0 for an asset with no complete day in the window.
    """
    traded_value = close.tail(LIQUIDITY_DAYS) * volume.tail(LIQUIDITY_DAYS)
    return traded_value.mean().fillna(0) if statistic == "mean" else traded_value.sum()
