"""Detect bad ticks: prices that change by a large factor and revert within a few quotes."""

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray

MIN_JUMP_RATIO = 3.0
"""The smallest price ratio that can start a bad tick. Valid prices do double and then revert."""
MAX_REVERSION_RATIO = 1.5
"""The largest ratio to the price before the jump that counts as a reversion."""
MAX_RUN_LENGTH = 3
"""The maximum number of consecutive bad ticks.

They must be within `MAX_REVERSION_RATIO` of each other, because a valid spike is not flat.
"""


def find_bad_ticks(log_prices: FloatArray) -> BoolArray:
    """Return the mask of bad ticks in (n_days, n_assets) `log_prices`, skipping NaN entries."""
    min_jump = np.log(MIN_JUMP_RATIO)
    tolerance = np.log(MAX_REVERSION_RATIO)
    is_bad_tick = np.zeros(log_prices.shape, bool)
    log_range = np.fmax.reduce(log_prices) - np.fmin.reduce(log_prices)
    for asset in np.flatnonzero(log_range >= min_jump):
        quoted_rows = np.flatnonzero(~np.isnan(log_prices[:, asset]))
        quotes = log_prices[quoted_rows, asset]
        run_stop = 0
        for reference in np.flatnonzero(np.abs(np.diff(quotes)) >= min_jump):
            run_start = int(reference) + 1
            next_quotes = quotes[run_start : run_start + MAX_RUN_LENGTH + 1]
            distances = np.abs(next_quotes - quotes[reference])
            run_length = int(np.argmin(distances >= min_jump))
            if (
                reference >= run_stop
                and distances[run_length] <= tolerance
                and np.ptp(distances[:run_length]) <= tolerance
            ):
                run_stop = run_start + run_length
                is_bad_tick[quoted_rows[run_start:run_stop], asset] = True
    return is_bad_tick


def mask_bad_ticks(returns: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Set the returns into and out of each bad tick to NaN.

    Parameters
    ----------
    returns : ndarray of shape (n_days, n_assets)
        Simple returns, with NaN for a missing value. It is not modified.

    Returns
    -------
    masked_returns : ndarray of shape (n_days, n_assets)
        A copy of `returns` with the additional NaN entries.
    is_bad_tick : ndarray of shape (n_days, n_assets)
        True where the price at the end of the day is a bad tick.
    """
    returns = returns.copy()
    is_missing = np.isnan(returns)
    # Either the jump or the reversion of every bad tick is a gain of at least this size.
    if not (returns >= MIN_JUMP_RATIO / MAX_REVERSION_RATIO - 1).any():
        return returns, np.zeros(returns.shape, bool)
    log_prices = np.nancumsum(np.log(np.maximum(1 + returns, 1e-300)), axis=0)
    initial_log_prices = np.zeros(returns.shape[1])
    is_bad_tick = find_bad_ticks(
        np.vstack([initial_log_prices, np.where(is_missing, np.nan, log_prices)])
    )[1:]
    for row, asset in zip(*np.nonzero(is_bad_tick), strict=True):
        next_observed_row = row + 1 + is_missing[row + 1 :, asset].argmin()
        returns[[row, next_observed_row], asset] = np.nan
    return returns, is_bad_tick
