"""The recent scale of prediction errors, shared by the model and its baselines."""

import numpy as np

from mlrisk_kernels import FloatArray

HALF_LIFE_WEIGHTS = {2: 0.2, 15: 0.4, 100: 0.4}
"""The weight of each exponential moving average in the recent scale, by half-life in days."""
ASYMMETRY = 0.3
"""A negative value counts 1 + this times its magnitude, and a positive one 1 - this."""
QUARTER_DAYS = 63
TIMING_ERROR_DAYS = 2.5
"""The standard deviation of the interval between two earnings announcements."""
SEASONAL_HALF_LIFE_QUARTERS = 4
MAX_RELATIVE_MAGNITUDE = 8
"""The cap on a value's magnitude over its typical magnitude, wherever one day could dominate."""
TYPICAL_RELATIVE_SQUARE = 2


def forecast_error_scale(errors: FloatArray, observed_mask: FloatArray) -> FloatArray:
    """Forecast the next day's mean absolute error of each asset.

    It is the recent scale, raised if the asset had large errors a whole number of quarters before
    that day, because many crashes follow earnings announcements. The arguments are those of
    `estimate_recent_scale`.
    """
    lags = np.arange(len(errors), 0, -1) / QUARTER_DAYS
    offsets = (lags - np.maximum(lags.round(), 1)) * QUARTER_DAYS / TIMING_ERROR_DAYS
    weights = np.exp(-0.5 * offsets**2) * 0.5 ** (lags / SEASONAL_HALF_LIFE_QUARTERS)
    magnitudes = np.abs(errors) * observed_mask
    magnitudes /= magnitudes.sum(axis=0) / np.maximum(observed_mask.sum(axis=0), 1) + 1e-12
    squares = np.minimum(magnitudes, MAX_RELATIVE_MAGNITUDE) ** 2
    seasonal_squares = (weights @ squares + TYPICAL_RELATIVE_SQUARE) / (weights @ observed_mask + 1)
    multipliers = np.sqrt((1 + seasonal_squares) / (1 + TYPICAL_RELATIVE_SQUARE))
    scale: FloatArray = estimate_recent_scale(errors, observed_mask) * multipliers
    return scale


def estimate_recent_scale(values: FloatArray, observed_mask: FloatArray) -> FloatArray:
    """Return the recency-weighted mean absolute value of each column, in which falls weigh more.

    Both arguments have shape (n_days, n_columns), and `observed_mask` is 1.0 or 0.0. A column with
    few observations is shrunk toward the 90th percentile of the columns' mean absolute values.
    """
    ages = np.arange(len(values))[::-1]
    magnitudes = (np.abs(values) - ASYMMETRY * values) * observed_mask
    decay = 0.5 ** (ages / np.array(list(HALF_LIFE_WEIGHTS))[:, None])
    has_data = observed_mask.any(axis=0)
    totals = magnitudes.sum(axis=0)
    counts = observed_mask.sum(axis=0)
    prior_scale = np.quantile(totals[has_data] / counts[has_data], 0.9) + 1e-12
    long_run_scale = (totals + prior_scale) / (counts + 1)
    moving_averages = (decay @ magnitudes + long_run_scale / 2) / (decay @ observed_mask + 0.5)
    scale: FloatArray = np.array(list(HALF_LIFE_WEIGHTS.values())) @ moving_averages
    return scale
