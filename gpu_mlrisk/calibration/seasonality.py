"""Forecast the jumps that recur every quarter, such as those on earnings announcements."""

import math

import numpy as np

from mlrisk_kernels import FloatArray

from ..backends import get_namespace

JUMP_RANGE = (4.0, 25.0)
"""A squared residual over its mean is clipped to this range. Its excess is the jump's size."""
TIMING_ERROR_QUARTERS = 3 / 63
"""The standard deviation of the interval between two announcements."""
N_QUARTERS = 4
"""The number of past quarters that a forecast uses."""
PERIODS_PER_YEAR_RANGE = (52, 365)
"""Longer periods cannot resolve an announcement, and shorter ones have an intraday pattern."""
PRIOR_OBSERVATIONS = 5000
"""With this many returns in the regression, the strength of the pattern is shrunk by half."""
MIN_VARIANCE = 0.5


def forecast_seasonal_variance(
    squares: FloatArray, member_weights: FloatArray, periods_per_year: float, horizon: float
) -> FloatArray | float:
    """Return each asset's multiplier of the residual variance over the next `horizon` periods.

    It is above 1 if the asset jumped a whole number of quarters before those periods. The strength
    is the slope of the same prediction for the members' last quarter, so it is about 0 in a market
    without the pattern.

    Parameters
    ----------
    squares : ndarray of shape (n_periods, n_assets)
        Squared residuals over their means, with 0 for a missing value.
    member_weights : ndarray of shape (n_assets,)
        1 for the assets that the strength is estimated from, and 0 for the others.
    periods_per_year, horizon : float
        As in `rescale_returns`.
    """
    xp = get_namespace(squares)
    quarter = periods_per_year / 4
    n_periods = min(len(squares), round((N_QUARTERS + 0.25) * quarter))
    has_resolution = PERIODS_PER_YEAR_RANGE[0] <= periods_per_year <= PERIODS_PER_YEAR_RANGE[1]
    if not has_resolution or n_periods < 1.9 * quarter or math.isinf(horizon):
        return 1.0
    # Whole quarters of the horizon contain the average number of jumps.
    n_future_periods = int(horizon % quarter)
    n_test_periods = round(quarter)
    targets = np.arange(n_periods - n_test_periods, n_periods + n_future_periods)
    lags = (targets[:, None] - np.arange(n_periods)) / quarter
    weights = np.exp(-0.5 * ((lags - np.maximum(lags.round(), 1)) / TIMING_ERROR_QUARTERS) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    # A prediction is relative to the asset's mean over the periods that it is made from.
    is_known = lags > 0.5
    weights[:n_test_periods] -= (is_known / is_known.sum(axis=1, keepdims=True))[:n_test_periods]
    future_weights = (weights[n_test_periods:] - 1 / n_periods).sum(axis=0) / horizon

    jumps = xp.clip(squares[-n_periods:], *JUMP_RANGE)
    jumps -= JUMP_RANGE[0]
    predictions = xp.asarray(weights[:n_test_periods]) @ jumps
    predictions -= predictions.mean(axis=0)
    covariance = (predictions * squares[-n_test_periods:].clip(0, JUMP_RANGE[1])).sum(axis=0)
    variance = (predictions * predictions).sum(axis=0)
    slope = covariance @ member_weights / xp.maximum(variance @ member_weights, 1e-30)
    n_observations = n_test_periods * member_weights.sum()
    strength = xp.clip(slope, 0, 1) * n_observations / (n_observations + PRIOR_OBSERVATIONS)
    multipliers: FloatArray = xp.maximum(
        1 + strength * (xp.asarray(future_weights) @ jumps), MIN_VARIANCE
    )
    return multipliers
