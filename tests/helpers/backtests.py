"""Parameters and a reference implementation shared by the tests of the walk-forward evaluations."""

import numpy as np
from sklearn.covariance import LedoitWolf

from gpu_mlrisk import MLRiskCovariance, simulate_prices

SCHEDULE = {"lookback": 10, "hold": 6, "universe": 20}
START_ROWS = range(11, 36, 6)
"""The first row of each block of `SCHEDULE` in the tables of `create_price_tables`."""
ESTIMATOR = MLRiskCovariance(4, 8)


def create_price_tables():
    """Return mutable close, open and volume tables of 30 assets over 44 days."""
    prices = simulate_prices(30, 44, 4)[0]
    return {name: getattr(prices, name).copy() for name in ("close", "open", "volume")}


def iterate_reference_blocks(price_tables):
    """Yield the assets, holding dates and Ledoit-Wolf covariance of each block of `SCHEDULE`."""
    close, volume = price_tables["close"], price_tables["volume"]
    log_returns = np.log(close).diff()
    for row in START_ROWS:
        assets = (close * volume).iloc[max(0, row - 21) : row].mean().nlargest(20).index
        covariance = LedoitWolf().fit(log_returns[assets].iloc[row - 10 : row]).covariance_
        yield assets, close.index[row : row + 6], covariance
