"""Replace each past return by what it would have been under the forecast volatility.

A return is split into beta * market + residual. The market, the residuals' common level and each
asset's own level have one variance filter each, which applies as far as the window shows
that volatility clusters. docs/adaptive.md has the rules and the evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray

from ..backends import get_namespace
from ..data.periods import TRADING_DAYS_PER_YEAR
from ..model.term_structure import TermStructure
from .seasonality import forecast_seasonal_variance
from .variance_filter import FilteredVariance, Recursion, filter_variance, measure_clustering

MARKET_RECURSIONS = (Recursion(0.2, 0.92), Recursion(0.05, 0.995))
COMMON_RECURSIONS = (Recursion(0.3, 0.98),)
ASSET_RECURSIONS = (Recursion(0.12, 0.7), Recursion(0.025, 0.99))
MARKET_ASYMMETRY = 0.9
"""A squared market return counts 1 + this if the return is negative, and 1 - this if positive."""
COMMON_LEVEL_EXPONENT = 0.3
"""The elasticity of the market's variance forecast to the residuals' common level."""
COMMON_PRIOR_ASSETS = 8
"""With this many observed members, a period's common level counts half."""
MAX_SQUARED_RESIDUAL = 9.0
"""The cap on a squared residual over its mean, in the filters. Most larger ones do not persist."""
BETA_HALF_LIFE_DAYS = 42
RECENT_BETA_WEIGHT = 0.5
"""The weight of the exponentially weighted beta in the next period's beta."""
BETA_PERSISTENCE = 0.995
"""The fraction of the recent beta's deviation from the window's that remains after one day."""
SHARED_EVIDENCE_RANGE = (-3.0, 6.0)
"""The limits of the log odds that clustering in the other two parts adds to a part's own."""
FEW_ASSETS_LOG_ODDS = -10.0
"""Divided by the number of members, the prior log odds of clustering: a few show it by chance."""
MIN_MEAN_SQUARE = 1e-3
"""Normalized squares have a mean near 1. One below this is the rounding error of an exact fit."""
TINY = 1e-30
"""A floor for the denominators, which are of order 1 unless their numerators are 0."""


@dataclass(frozen=True)
class ReturnDecomposition:
    """Returns as ``mean + scale * (market[:, None] * beta + residuals)``, and their variances.

    Attributes
    ----------
    mean, scale, beta : ndarray of shape (n_assets,)
    market : ndarray of shape (n_periods,)
        The members' mean standardized return, with a root mean square of 1.
    residuals : ndarray of shape (n_periods, n_assets)
        Divided by the square root of `common_variance.history`, and 0 where a return is missing.
    market_variance, common_variance, asset_variance : FilteredVariance
        The variance of `market`, the level common to all residuals, and the level of `residuals`.
    asset_strength : ndarray of shape ()
        The probability that the assets' own levels vary over time.
    """

    mean: FloatArray
    scale: FloatArray
    beta: FloatArray
    market: FloatArray
    residuals: FloatArray
    market_variance: FilteredVariance
    common_variance: FilteredVariance
    asset_variance: FilteredVariance
    asset_strength: FloatArray


def rescale_returns(
    returns: FloatArray,
    is_member: BoolArray,
    periods_per_year: float = TRADING_DAYS_PER_YEAR,
    horizon: float = 1,
) -> FloatArray:
    """Return `returns` rescaled to the mean conditions of the next `horizon` periods.

    The sample covariance of the result is a forecast. Each asset keeps its mean and its missing
    values, and depends only on its own returns and on those of the members.

    Parameters
    ----------
    returns : ndarray of shape (n_periods, n_assets)
        Oldest first, on the host or the device. NaN is a missing value.
    is_member : ndarray of shape (n_assets,)
        The assets, at least one, that define the market and the common level of the residuals.
    periods_per_year : float, default=252
        The sampling frequency of `returns`.
    horizon : float, default=1
        At least 1. Infinity gives the long-run level of the window.
    """
    return rescale_with_term_structure(returns, is_member, periods_per_year, horizon)[0]


def rescale_with_term_structure(
    returns: FloatArray, is_member: BoolArray, periods_per_year: float, horizon: float
) -> tuple[FloatArray, TermStructure]:
    """Return the result of `rescale_returns`, and the next period's variance relative to it."""
    xp = get_namespace(returns)
    is_missing = xp.isnan(returns)
    n_observed = xp.maximum(len(returns) - is_missing.sum(axis=0), 1)
    parts = decompose_returns(returns, is_member, periods_per_year, horizon)
    market, residuals = parts.market, parts.residuals
    market_variance, common_variance = parts.market_variance, parts.common_variance

    days_per_period = TRADING_DAYS_PER_YEAR / periods_per_year
    ages = np.arange(len(returns))[::-1] * days_per_period
    weights = xp.asarray(0.5 ** (ages / BETA_HALF_LIFE_DAYS)) * market / market_variance.history
    beta_change = (weights * xp.sqrt(common_variance.history)) @ residuals
    beta_change *= parts.asset_strength / xp.maximum(weights @ market, TINY)
    persistence = BETA_PERSISTENCE**days_per_period
    mean_decay = (1 - persistence**horizon) / (horizon * (1 - persistence))
    # The longer the period, the fewer returns the recent beta is estimated from.
    beta = (
        parts.beta + RECENT_BETA_WEIGHT * mean_decay / max(1, days_per_period) ** 0.5 * beta_change
    )

    shocks = market / xp.sqrt(market_variance.history)
    shocks *= xp.sqrt(
        market_variance.forecast
        * common_variance.forecast**COMMON_LEVEL_EXPONENT
        / xp.maximum((shocks * shocks).mean(), TINY)
    )
    rescaled = residuals / xp.sqrt(parts.asset_variance.history)
    rescaled *= xp.sqrt(
        common_variance.forecast
        * parts.asset_variance.forecast
        * _sum_squares(residuals)
        / xp.maximum(_sum_squares(rescaled), TINY)
    )
    rescaled += shocks[:, None] * beta
    rescaled *= ~is_missing
    correlations = beta * xp.sqrt(
        (shocks * shocks).mean() * n_observed / xp.maximum(_sum_squares(rescaled), TINY)
    )
    common_ratio = float(common_variance.next_period / common_variance.forecast)
    term_structure = TermStructure(
        float(market_variance.next_period / market_variance.forecast)
        * common_ratio**COMMON_LEVEL_EXPONENT,
        common_ratio,
        float((correlations.clip(-1, 1) * is_member).sum() / is_member.sum()),
    )
    rescaled *= parts.scale
    rescaled += parts.mean - rescaled.sum(axis=0) / n_observed
    return xp.where(is_missing, np.nan, rescaled), term_structure


def decompose_returns(
    returns: FloatArray,
    is_member: BoolArray,
    periods_per_year: float = TRADING_DAYS_PER_YEAR,
    horizon: float = 1,
) -> ReturnDecomposition:
    """Split `returns`, and filter the variance of each part. See `rescale_returns`."""
    xp = get_namespace(returns)
    is_observed = ~xp.isnan(returns)
    observed = is_observed.astype(np.float64)
    n_observed = xp.maximum(observed.sum(axis=0), 1)
    residuals = xp.where(is_observed, returns, 0.0)
    mean = residuals.sum(axis=0) / n_observed
    residuals -= mean
    residuals *= observed
    scale = xp.sqrt(_sum_squares(residuals) / n_observed)
    residuals /= xp.where(scale > 0, scale, 1.0)

    member_weights = is_member.astype(np.float64)
    member_counts = observed @ member_weights
    # A period on which few members traded says little about the market.
    coverage = member_counts / xp.maximum(member_counts.max(), 1)
    market = residuals @ member_weights / xp.maximum(member_counts, 1)
    market /= xp.sqrt(xp.maximum((market * market).mean(), TINY))
    market_squares = market * market * (1 - MARKET_ASYMMETRY * xp.sign(market))

    def filter_and_test(
        surprises: FloatArray, recursions: Sequence[Recursion], weights: FloatArray | None = None
    ) -> tuple[FilteredVariance, FloatArray]:
        variance = filter_variance(surprises, recursions, periods_per_year, horizon)
        return variance, measure_clustering(
            surprises, variance.history, recursions, periods_per_year, weights
        )

    market_variance, market_evidence = filter_and_test(
        _compute_surprises(market_squares, coverage), MARKET_RECURSIONS
    )
    weights = market / market_variance.history
    beta = weights @ residuals / xp.maximum((weights * market) @ observed, TINY)
    residuals -= market[:, None] * beta
    residuals *= observed

    squares = _normalize_squares(residuals, n_observed)
    xp.minimum(squares, MAX_SQUARED_RESIDUAL, out=squares)
    common_squares = squares @ member_weights / xp.maximum(member_counts, 1)
    reliability = coverage * member_counts / (member_counts + COMMON_PRIOR_ASSETS)
    common_variance, common_evidence = filter_and_test(
        _compute_surprises(common_squares, reliability), COMMON_RECURSIONS
    )
    residuals /= xp.sqrt(common_variance.history)[:, None]

    squares = _normalize_squares(residuals, n_observed)
    seasonal_variance = forecast_seasonal_variance(
        squares, member_weights, periods_per_year, horizon
    )
    xp.minimum(squares, MAX_SQUARED_RESIDUAL, out=squares)
    mean_squares = squares.sum(axis=0) / n_observed
    squares -= mean_squares
    squares *= observed
    squares /= xp.maximum(mean_squares, MIN_MEAN_SQUARE)
    asset_variance, asset_evidence = filter_and_test(squares, ASSET_RECURSIONS, member_weights)

    evidence = xp.stack([market_evidence, common_evidence, asset_evidence])
    shared_evidence = xp.clip(evidence, *SHARED_EVIDENCE_RANGE)
    evidence += xp.clip(shared_evidence.sum() - shared_evidence, *SHARED_EVIDENCE_RANGE)
    evidence += FEW_ASSETS_LOG_ODDS / member_weights.sum()
    market_strength, common_strength, asset_strength = (1 + xp.tanh(evidence / 2)) / 2
    shrunk_common_variance = common_variance.shrink_to_mean(common_strength)
    residuals *= xp.sqrt(common_variance.history / shrunk_common_variance.history)[:, None]
    asset_variance = asset_variance.shrink_to_mean(asset_strength)
    return ReturnDecomposition(
        mean,
        scale,
        beta,
        market,
        residuals,
        market_variance.shrink_to_mean(market_strength),
        shrunk_common_variance,
        asset_variance._replace(forecast=asset_variance.forecast * seasonal_variance),
        asset_strength,
    )


def _sum_squares(columns: FloatArray) -> FloatArray:
    sums: FloatArray = get_namespace(columns).einsum("tn,tn->n", columns, columns)
    return sums


def _normalize_squares(residuals: FloatArray, n_observed: FloatArray) -> FloatArray:
    """Return the squares of `residuals` over their means, or about 0 for rounding errors."""
    squares = residuals * residuals
    squares /= get_namespace(squares).maximum(squares.sum(axis=0) / n_observed, 1e-20)
    return squares


def _compute_surprises(squares: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the (n_periods,) relative deviations from the weighted mean, times `weights`."""
    xp = get_namespace(squares)
    mean = (weights @ squares) / xp.maximum(weights.sum(), TINY)
    surprises: FloatArray = weights * (squares - mean) / xp.maximum(mean, MIN_MEAN_SQUARE)
    return surprises
