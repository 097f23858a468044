"""Split each asset's returns into a volatility and a series whose dot products are correlations.

docs/data.md states these rules for users.
"""

from dataclasses import dataclass
from enum import IntEnum
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ..backends import get_namespace

MIN_OBSERVED_DAYS = 5
MIN_COVERAGE = 0.75
"""The observed days that a member needs, as a fraction of their 90th percentile over assets."""
FALLBACK_VOLATILITY_QUANTILE = 0.9
"""The quantile of the estimable assets' volatilities that is the floor for the other assets."""
PRIOR_DAYS = 20
"""The weight, in days, of the median market correlation as the prior of an asset's beta."""
MAD_TO_STD = 1.4826
"""The ratio of the standard deviation to the median absolute deviation of a normal variable."""


class NoVarianceError(ValueError):
    """No asset of the estimation universe has enough returns with a nonzero variance."""


class Treatment(IntEnum):
    """How an asset was estimated. Saved models store these values, and reports show the names."""

    COMPLETE = 0
    GAPS = 1
    SPARSE = 2
    TOO_SHORT = 3
    CONSTANT = 4
    STALE = 5
    LIMIT_LOCKED = 6
    CASH = 7
    PROXY = 8


@dataclass(frozen=True)
class StandardizedReturns:
    """The standardized returns of N assets over T days, on the host or the device.

    Attributes
    ----------
    daily_series : ndarray of shape (N, T)
        The row of a complete asset is its demeaned returns, scaled to unit norm. Any other row has
        a smaller norm: its unobserved variance remains as specific risk.
    compact_series : ndarray of shape (N, n_coordinates)
        `daily_series` after `compact_rows`: the same dot products, with `n_coordinates <= T`.
    mean : ndarray of shape (N,)
        The mean of the observed returns.
    volatility : ndarray of shape (N,)
        The estimated standard deviation per day.
    n_days : ndarray of shape (N,)
        The number of observed returns.
    treatment : ndarray of shape (N,)
        The `Treatment` value of each asset.
    member_indices : ndarray of shape (n_members,) or None
        The indices of the assets that the factors are estimated from, or None for all assets.
    market_series : ndarray of shape (n_coordinates,) or None
        The mean series of the members, with unit norm. None if every asset is complete and no
        eligibility mask was passed.
    """

    daily_series: FloatArray
    compact_series: FloatArray
    mean: FloatArray
    volatility: FloatArray
    n_days: IntArray
    treatment: IntArray
    member_indices: IntArray | None = None
    market_series: FloatArray | None = None

    def select_members[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return the members' rows of an (N, ...) `array`."""
        return array if self.member_indices is None else array[self.member_indices]

    def compute_features(self) -> FloatArray:
        """Return the (n_members, T) clustering features: returns divided by s * max(1, s / v).

        s is the asset's volatility. log(v) is 3 robust standard deviations below the median log(s).
        """
        xp = get_namespace(self.compact_series)
        volatility = self.select_members(self.volatility)
        log_volatility = xp.log(volatility)
        median = xp.median(log_volatility)
        log_threshold = median - 3 * MAD_TO_STD * xp.median(xp.abs(log_volatility - median))
        # An asset at this limit is already a singleton cluster. A larger value would dominate the
        # float32 sums.
        scaled_mean = xp.clip(self.select_members(self.mean) / volatility, -100, 100)
        features: FloatArray = (
            self.select_members(self.daily_series) * (self.daily_series.shape[1] - 1) ** 0.5
        )
        features += scaled_mean[:, None]
        features *= xp.exp(xp.minimum(log_threshold - log_volatility, 0))[:, None]
        return features


def standardize_returns(
    returns: FloatArray, eligible: BoolArray | bool = True
) -> StandardizedReturns:
    """Estimate the volatility, treatment and standardized series of each asset.

    Parameters
    ----------
    returns : ndarray of shape (T, N)
        Returns on the host or the device. NaN is a missing value.
    eligible : ndarray of shape (N,) or True, default=True
        The assets that can be members. Only they enter the cross-sectional medians and quantiles.

    Raises
    ------
    NoVarianceError
        If no eligible asset has enough returns with a nonzero variance.
    """
    xp = get_namespace(returns)
    window_length = len(returns)
    is_observed = ~xp.isnan(returns)
    n_days = is_observed.sum(axis=0, dtype=np.int32)
    standardized = xp.where(is_observed, returns, 0.0)
    mean = standardized.sum(axis=0) / xp.maximum(n_days, 1)
    standardized -= mean
    standardized *= is_observed
    norm = xp.sqrt((standardized * standardized).sum(axis=0))
    sample_std = norm / xp.sqrt(xp.maximum(n_days - 1.0, 1))
    n_zeros = (returns == 0).sum(axis=0)
    treatment = _classify_assets(xp, window_length, n_days, n_zeros, mean, sample_std, eligible)
    standardized /= xp.where(norm > 0, norm, 1.0)
    if eligible is True and not treatment.any():
        daily = xp.ascontiguousarray(standardized.T)
        return StandardizedReturns(daily, compact_rows(daily), mean, sample_std, n_days, treatment)

    is_estimable = treatment <= int(Treatment.GAPS)
    is_reference = is_estimable & eligible
    has_coverage = n_days >= MIN_COVERAGE * xp.quantile(n_days[is_reference], 0.9)
    treatment[is_estimable & ~has_coverage] = int(Treatment.SPARSE)
    is_member = is_reference & has_coverage
    members = xp.flatnonzero(is_member)
    market = _compute_market_series(xp, standardized, is_observed, n_days, is_member)
    median_correlation = xp.median((market @ standardized)[members])
    volatility = sample_std.copy()

    incomplete = xp.flatnonzero(is_estimable & (n_days < window_length))
    standardized[:, incomplete], inflation = _impute_missing_days(
        xp, standardized[:, incomplete], is_observed[:, incomplete], market, median_correlation
    )
    observed_days = n_days[incomplete]
    # Correct the additional downward bias of a standard deviation from fewer days.
    inflation *= 1 + (1 / (observed_days - 1) - 1 / (window_length - 1)) / 4
    inflated_std = sample_std[incomplete] * inflation
    # A small sample can have a low variance by chance, so shrink upward to the members' median.
    shrinkage = 4 / (observed_days + 3) * (1 - observed_days / window_length)
    ratio_to_median = xp.maximum(xp.median(sample_std[members]) / inflated_std, 1)
    volatility[incomplete] = inflated_std * ratio_to_median**shrinkage

    degenerate = xp.flatnonzero(~is_estimable)
    volatility_floor = xp.quantile(sample_std[is_reference], FALLBACK_VOLATILITY_QUANTILE)
    volatility[degenerate] = xp.maximum(xp.hypot(mean, sample_std)[degenerate], volatility_floor)
    standardized[:, degenerate] = median_correlation * market[:, None]

    # The market is the last row, so that it is rotated into the same coordinates as the assets.
    rows = xp.ascontiguousarray(xp.concatenate([standardized.T, market[None]]))
    compacted_rows = compact_rows(rows)
    return StandardizedReturns(
        daily_series=rows[:-1],
        compact_series=compacted_rows[:-1],
        mean=mean,
        volatility=volatility,
        n_days=n_days,
        treatment=treatment,
        member_indices=members if len(members) < len(mean) else None,
        market_series=compacted_rows[-1],
    )


def compact_rows(rows: FloatArray) -> FloatArray:
    """Rotate (N, T) `rows` into (N, N), which preserves their dot products and distances.

    If N > 0.8 * T, return `rows` unchanged.
    """
    if 5 * len(rows) > 4 * rows.shape[1]:
        return rows
    xp = get_namespace(rows)
    compacted_rows: FloatArray = xp.ascontiguousarray(xp.linalg.qr(rows.T, "r").T)
    return compacted_rows


def _classify_assets(
    xp: ModuleType,
    window_length: int,
    n_days: IntArray,
    n_zeros: IntArray,
    mean: FloatArray,
    sample_std: FloatArray,
    eligible: BoolArray | bool,
) -> IntArray:
    """Return the (N,) `Treatment` values, with GAPS for the assets that may become SPARSE."""
    absolute_mean = xp.abs(mean)
    min_days = min(MIN_OBSERVED_DAYS, window_length)
    is_too_short = n_days < min_days
    is_varying = ~is_too_short & (sample_std > 1e-9 * absolute_mean)
    is_reference = is_varying & eligible
    if not is_reference.any():
        raise NoVarianceError(
            f"No asset has {min_days} days of returns with a nonzero variance, so risk cannot be "
            "estimated."
        )
    median_std = xp.median(sample_std[is_reference])
    is_varying &= sample_std > 1e-12 * median_std  # A smaller value is rounding error.
    is_stale = 2 * n_zeros > n_days
    # A small sample can have a large ratio of mean to standard deviation by chance. This threshold
    # limits the false positive rate to about 1e-6.
    min_ratio = xp.maximum(10.0 ** (6 / xp.maximum(n_days - 1, 1)), 3)
    has_large_mean = absolute_mean > xp.maximum(0.25 * median_std, 0.005)
    is_limit_locked = has_large_mean & (absolute_mean > min_ratio * sample_std)
    # The fallback volatility is a quantile over the regular assets. If there are none, stale and
    # limit-locked assets use their sample estimates.
    has_regular_asset = (is_varying & eligible & ~(is_stale | is_limit_locked)).any()

    treatment: IntArray = (n_days < window_length).astype(np.int8)
    # A later entry takes precedence.
    for mask, code in (
        (is_limit_locked & has_regular_asset, Treatment.LIMIT_LOCKED),
        (is_stale & has_regular_asset, Treatment.STALE),
        (~is_varying, Treatment.CONSTANT),
        (is_too_short, Treatment.TOO_SHORT),
    ):
        treatment = xp.where(mask, np.int8(code), treatment)
    return treatment


def _compute_market_series(
    xp: ModuleType,
    standardized: FloatArray,
    is_observed: BoolArray,
    n_days: IntArray,
    is_member: BoolArray,
) -> FloatArray:
    """Return the (T,) daily mean of the observed members, demeaned and scaled to unit norm.

    The columns of (T, N) `standardized` have unit norm, and are rescaled to equal variance.
    """
    member_counts = xp.maximum((is_observed & is_member).sum(axis=1), 1)
    market: FloatArray = standardized @ (xp.sqrt(n_days) * is_member) / member_counts
    market -= market.mean()
    if xp.linalg.norm(market) < 1e-9:  # The members sum to zero, so use the first one instead.
        market = standardized[:, int(is_member.argmax())]
    unit_market: FloatArray = market / xp.linalg.norm(market)
    return unit_market


def _impute_missing_days(
    xp: ModuleType,
    standardized: FloatArray,
    is_observed: BoolArray,
    market: FloatArray,
    prior_correlation: float,
) -> tuple[FloatArray, FloatArray]:
    """Extend incomplete series to the whole window, as beta * market + the observed residual.

    Variances in this function are per day, in units of the asset's observed variance.

    Parameters
    ----------
    xp : module
        The array namespace.
    standardized : ndarray of shape (T, n_incomplete)
        Demeaned columns of unit norm, with 0 on the missing days.
    is_observed : ndarray of shape (T, n_incomplete)
        False on the missing days.
    market_series : ndarray of shape (T,)
        The market series, with unit norm.
    prior_correlation : float
        The value that each beta is shrunk toward.

    Returns
    -------
    imputed : ndarray of shape (T, n_incomplete)
        The extended series.
    inflation : ndarray of shape (n_incomplete,)
        The factor, at least 1, by which the market's returns on the missing days increase each
        volatility.
    """
    window_length = len(standardized)
    n_days = is_observed.sum(axis=0)
    market = market[:, None] * window_length**0.5
    standardized = standardized * xp.sqrt(n_days)
    observed_market = (market - (market * is_observed).sum(axis=0) / n_days) * is_observed
    market_variance = xp.maximum((observed_market**2).sum(axis=0) / n_days, 1e-12)
    covariance = (observed_market * standardized).sum(axis=0) / n_days
    residual = standardized - covariance / market_variance * observed_market

    prior_weight = PRIOR_DAYS * (1 - n_days / window_length)
    beta = (n_days * covariance + prior_weight * prior_correlation) / (
        n_days * market_variance + prior_weight
    )
    explained_variance = xp.minimum(covariance**2 / market_variance, beta**2 * market_variance)
    total_variance = beta**2 + 1 - explained_variance
    imputed = (beta * market + residual) / xp.sqrt(window_length * total_variance)
    return imputed, xp.sqrt(xp.maximum(total_variance, 1))
