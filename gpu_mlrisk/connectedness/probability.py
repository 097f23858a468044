"""The conditional distribution of a day's unobserved returns, given the observed ones.

The constants were chosen for the likelihood of falls of S&P 500 stocks from 2002 to 2006, given
none, one, three or 80% of the other stocks of their sector.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from mlrisk_kernels import FloatArray

from .error_scale import MAX_RELATIVE_MAGNITUDE
from .links import Links
from .training_data import CRASH_THRESHOLD, MAX_ABS_RETURN

DEGREES_OF_FREEDOM = 3
"""Of the Student t distributions of the errors and of the index return."""
SCALE_PER_MEAN_ERROR = 0.77
"""The scale parameter of that distribution over the forecast mean absolute error."""
T_SCORE_OFFSET = 0.28
"""The intercept of the calibration. Without it, high probabilities are too high."""
UNOBSERVED_EXPONENT = 2.4
MAX_CORRECTED_RATIO = 1.25
"""Shrunk links understate how much unobserved assets add to an error scale. That ratio, up to this
limit, multiplies the scale again with `UNOBSERVED_EXPONENT`."""
SURPRISE_ASYMMETRY = 0.5
"""A negative residual counts 1 + this times its magnitude, and a positive one 1 - this."""
COMMON_EXPONENT = 0.25
"""The elasticity of every error scale to the day's mean surprise."""
LINKED_EXPONENT = 0.5
"""The elasticity of an error scale to the linked assets' surprise, relative to that mean."""
LINKED_PRIOR_WEIGHT = 0.03
"""If the squares of an asset's observed links have this sum, their surprise counts half."""
MAX_TRANSMITTED_SURPRISE = 7
"""A residual saturates at this multiple of its scale, because an outlier is mostly firm news."""
LEVEL_PRIOR_ASSETS = 10
"""With this many observed assets, the day's mean surprise counts half in that scale."""
N_INDEX_GRID_POINTS = 4001


class IndexMove(NamedTuple):
    """The index's simple return on one day."""

    mean: float
    error: float = 0
    """The mean absolute error of an estimated `mean`, or 0 if it is observed."""


def predict_residual_distribution(
    links: Links, residuals: FloatArray, scale: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the conditional means and mean absolute errors of the NaN entries of `residuals`.

    A large residual moves the means of the linked assets, and also widens their distributions.

    Parameters
    ----------
    links : Links
    residuals : ndarray of shape (n_scenarios, n_assets)
        Every row must have the same number of NaN entries.
    scale : ndarray of shape (n_assets,)
        The forecast mean absolute error of each asset, given all the others.
    """
    is_observed = ~np.isnan(residuals)
    magnitudes = np.abs(residuals) - SURPRISE_ASYMMETRY * residuals
    surprises = np.where(is_observed, np.minimum(magnitudes / scale, MAX_RELATIVE_MAGNITUDE), 0)
    total_surprise = surprises.sum(axis=1, keepdims=True)
    n_observed = is_observed.sum(axis=1, keepdims=True)

    level = (LEVEL_PRIOR_ASSETS + total_surprise) / (LEVEL_PRIOR_ASSETS + n_observed)
    limits = MAX_TRANSMITTED_SURPRISE * level * scale
    means, scale_ratios = links.predict_missing_residuals(limits * np.tanh(residuals / limits))

    common_surprise = (1 + total_surprise) / (1 + n_observed)
    linked_surprise = (
        LINKED_PRIOR_WEIGHT + links.apply_squared_links(surprises / common_surprise)
    ) / (LINKED_PRIOR_WEIGHT + links.apply_squared_links(is_observed * 1.0))
    multipliers = common_surprise**COMMON_EXPONENT * linked_surprise**LINKED_EXPONENT
    multipliers *= np.minimum(scale_ratios, MAX_CORRECTED_RATIO) ** UNOBSERVED_EXPONENT
    return means, scale * scale_ratios * multipliers


def compute_crash_probability(means: FloatArray, mean_errors: FloatArray) -> FloatArray:
    """Return the probability of a return below `CRASH_THRESHOLD`."""
    t_scores = (CRASH_THRESHOLD - means) / (SCALE_PER_MEAN_ERROR * mean_errors)
    probability: FloatArray = scipy.special.stdtr(DEGREES_OF_FREEDOM, t_scores - T_SCORE_OFFSET)
    return probability


def estimate_index_move(
    links: Links, returns: FloatArray, betas: FloatArray, scale: FloatArray, index_scale: float
) -> IndexMove:
    """Return the posterior of the index return, given (n_assets,) `returns`, NaN where unobserved.

    The index return and the vector of residuals are independent Student t variables, so the crash
    of a single stock is mostly attributed to that stock. The likelihood uses the links, because
    linked assets that fall together say little more about the index than one of them does.
    """
    is_observed = ~np.isnan(returns)
    vectors = np.where(is_observed, [returns, betas], np.nan)
    vectors = np.where(is_observed, vectors, links.predict_missing_residuals(vectors)[0])
    # With the unobserved entries at their conditional means, their errors are 0.
    errors = vectors - links.predict_residuals(vectors)
    products = errors / (SCALE_PER_MEAN_ERROR * scale) ** 2 @ vectors.T

    grid = np.linspace(-MAX_ABS_RETURN, MAX_ABS_RETURN, N_INDEX_GRID_POINTS)
    coefficients = np.array([np.ones_like(grid), -grid])
    squared_distances = np.maximum((products @ coefficients * coefficients).sum(axis=0), 0)
    log_density = _compute_log_density(squared_distances, int(is_observed.sum()))
    log_density += _compute_log_density((grid / (SCALE_PER_MEAN_ERROR * index_scale)) ** 2, 1)
    posterior = scipy.special.softmax(log_density)
    mean = float(posterior @ grid)
    return IndexMove(mean, float(posterior @ np.abs(grid - mean)))


def _compute_log_density(squared_distances: FloatArray, n_dimensions: int) -> FloatArray:
    """Return the log density of a multivariate Student t distribution, up to a constant."""
    exponent = -(DEGREES_OF_FREEDOM + n_dimensions) / 2
    return exponent * np.log1p(squared_distances / DEGREES_OF_FREEDOM)
