"""Track and forecast the variance of many series at once, with GARCH(1, 1) recursions.

For a series x >= 0 of mean 1, such as squared returns, one recursion is

    v[0] = 1,  v[t + 1] = 1 + reaction * (x[t] - 1) + (persistence - reaction) * (v[t] - 1)

It is linear in x, so a block of periods is one matrix product, without a loop over the periods.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlrisk_kernels import FloatArray

from ..backends import get_namespace
from ..data.periods import TRADING_DAYS_PER_YEAR

BLOCK_SIZE = 128
"""The periods per matrix product. The operations grow with it, and the array calls fall."""
TESTED_SLOPE = 0.5
"""The fraction of the predicted deviations that `measure_clustering` expects to be realized."""


class Recursion(NamedTuple):
    """The constants of one recursion for daily data, with ``0 < reaction < persistence < 1``."""

    reaction: float
    persistence: float

    def convert_to_period(self, periods_per_year: float) -> "Recursion":
        """Return the constants for another sampling frequency, with the same half-life in years.

        The reaction is a Kalman gain, which grows with the square root of the period's length.
        """
        n_days = TRADING_DAYS_PER_YEAR / periods_per_year
        persistence = self.persistence**n_days
        decay = (1 - self.reaction / self.persistence) ** n_days**0.5
        return Recursion(persistence * (1 - decay), persistence)


class FilteredVariance(NamedTuple):
    """Variances as positive multiples of each series' mean.

    Attributes
    ----------
    history : ndarray of shape (n_periods, ...)
        The variance of each period, given the periods before it.
    forecast : ndarray of shape (...)
        The mean variance of the `horizon` periods after the last one.
    next_period : ndarray of shape (...)
        The variance of the first of those periods.
    """

    history: FloatArray
    forecast: FloatArray
    next_period: FloatArray

    def shrink_to_mean(self, strength: FloatArray) -> "FilteredVariance":
        """Keep the fraction `strength`, a scalar, of each deviation from 1."""
        history = self.history * strength
        history += 1 - strength
        return FilteredVariance(history, *(1 + strength * (value - 1) for value in self[1:]))


def filter_variance(
    surprises: FloatArray,
    recursions: Sequence[Recursion],
    periods_per_year: float = TRADING_DAYS_PER_YEAR,
    horizon: float = 1,
) -> FilteredVariance:
    """Apply the mean of `recursions` to each series.

    Parameters
    ----------
    surprises : ndarray of shape (n_periods,) or (n_periods, n_series)
        x - 1, oldest first, on the host or the device. It is at least -1, and 0 where x is missing.
    recursions : sequence of Recursion
        A fast and a slow one together approximate the long memory of volatility.
    periods_per_year : float, default=252
        The sampling frequency of `surprises`.
    horizon : float, default=1
        The number of periods that the forecast covers. For infinity, the forecast is 1.
    """
    xp = get_namespace(surprises)
    reactions, persistences = np.transpose(
        [recursion.convert_to_period(periods_per_year) for recursion in recursions]
    )
    decays = (persistences - reactions)[:, None]
    block_size = min(BLOCK_SIZE, len(surprises))
    steps = np.arange(block_size)
    responses = reactions[:, None] * decays**steps
    lags = steps[:, None] - 1 - steps

    def upload(array: FloatArray) -> FloatArray:
        uploaded: FloatArray = xp.asarray(array, surprises.dtype)
        return uploaded

    block_to_history = upload(np.where(lags >= 0, responses.mean(axis=0)[lags], 0))
    block_to_state = upload(np.ascontiguousarray(responses[:, ::-1]))
    state_to_history = upload((decays**steps).T / len(decays))
    state_to_state = upload(np.diagflat(decays**block_size))

    # The first block is the partial one, because it has no earlier state to carry over.
    first_size = (len(surprises) - 1) % block_size + 1
    first_block = surprises[:first_size]
    blocks = [block_to_history[:first_size, :first_size] @ first_block]
    state = block_to_state[:, -first_size:] @ first_block
    for start in range(first_size, len(surprises), block_size):
        block = surprises[start : start + block_size]
        blocks.append(block_to_history @ block)
        blocks[-1] += state_to_history @ state
        state = block_to_state @ block + state_to_state @ state
    history = xp.concatenate(blocks)
    history += 1
    mean_decays = (1 - persistences**horizon) / (horizon * (1 - persistences))
    forecast = 1 + upload(mean_decays / len(decays)) @ state
    return FilteredVariance(history, forecast, 1 + state.mean(axis=0))


def measure_clustering(
    surprises: FloatArray,
    history: FloatArray,
    recursions: Sequence[Recursion],
    periods_per_year: float,
    weights: FloatArray | None = None,
) -> FloatArray:
    """Return the scalar log likelihood ratio of clustered against constant variance.

    It compares the slopes `TESTED_SLOPE` and 0 in a pooled regression of the surprises on their
    predictions.

    Parameters
    ----------
    surprises, recursions, periods_per_year
        The arguments of `filter_variance`. Each series of `surprises` has a mean of 0.
    history : ndarray of the shape of `surprises`
        The result of `filter_variance`.
    weights : ndarray of shape (n_series,), optional
        1 for the series to pool, and 0 for the others. None if `surprises` is one series.
    """
    xp = get_namespace(surprises)
    predictions = history - 1

    def sum_products(left: FloatArray, right: FloatArray) -> FloatArray:
        total: FloatArray = (
            left @ right if weights is None else xp.einsum("tn,tn->n", left, right) @ weights
        )
        return total

    n_periods = len(surprises)
    n_series = 1 if weights is None else weights.sum()
    variance_sum = sum_products(surprises, surprises) / n_periods
    # Removing a series' mean gives independent surprises a covariance of -variance / n_periods.
    mean_response = filter_variance(np.ones(n_periods), recursions, periods_per_year).history.mean()
    score = sum_products(surprises, predictions) + variance_sum * (mean_response - 1)
    information = sum_products(predictions, predictions)
    log_ratio: FloatArray = TESTED_SLOPE * score - 0.5 * TESTED_SLOPE**2 * information
    log_ratio /= xp.maximum(variance_sum / n_series, 1e-6)
    return log_ratio
