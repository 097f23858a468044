"""The assets that can be linked, and the evidence that a link needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ...backends import to_host
from ...data.standardization import MAD_TO_STD, Treatment
from ..preparation import FitInput

FALSE_LINK_RATE = 1e-3
"""The nominal probability that a fit links any asset by chance."""
MAX_ROBUST_DEVIATIONS = 3.0
MIN_UNEXPLAINED_SHARE = 1e-7
"""The floor on a residual variance, over the child's, which keeps the model positive definite."""


@dataclass(frozen=True)
class LinkUniverse:
    """The N risky assets, in the order of `FitInput.data`.

    Attributes
    ----------
    returns : ndarray of shape (T, n_columns)
        The unscaled returns on the back end, in the caller's order, with NaN for a missing value.
    series : ndarray of shape (N, T)
        `StandardizedReturns.daily_series`, on the back end.
    columns, n_days, mean, volatility : ndarray of shape (N,)
        Each asset's column in `returns`, its observed days, mean and volatility, on the host.
    can_be_child, can_be_parent : ndarray of shape (N,)
        Host masks. A parent must be in the estimation universe.
    """

    returns: FloatArray
    series: FloatArray
    columns: IntArray
    n_days: IntArray
    mean: FloatArray
    volatility: FloatArray
    can_be_child: BoolArray
    can_be_parent: BoolArray

    @classmethod
    def from_input(cls, fit_input: FitInput) -> Self:
        """Exclude the delisted assets, and those whose returns do not estimate their risk."""
        panel, data = fit_input.panel, fit_input.data
        columns: IntArray = np.arange(len(panel.assets))
        if fit_input.asset_order is not None:
            columns = fit_input.asset_order
        can_be_child = to_host(data.treatment) <= int(Treatment.SPARSE)
        if panel.is_delisted is not None:
            can_be_child &= ~panel.is_delisted[columns]
        return cls(
            panel.values,
            data.daily_series,
            columns,
            to_host(data.n_days),
            to_host(data.mean),
            to_host(data.volatility),
            can_be_child,
            can_be_child & to_host(fit_input.is_eligible),
        )

    def get_returns(self, indices: IntArray) -> FloatArray:
        """Return the (T, len(indices)) returns of the assets at `indices`, on the host."""
        return to_host(self.returns[:, self.columns[indices]])


def find_usable_days(returns: FloatArray) -> BoolArray:
    """Mask the observed `returns` that follow an observed one. Any other may span several days."""
    is_usable = ~np.isnan(returns)
    is_usable[1:] &= ~np.isnan(returns[:-1])
    return is_usable


def compute_robust_variance(returns: FloatArray) -> FloatArray:
    """Return each column's winsorized variance, so that a shared extreme day cannot link assets.

    The columns of the host array `returns` may contain NaN.
    """
    n_days = (~np.isnan(returns)).sum(axis=0)

    def compute_median(values: FloatArray) -> FloatArray:
        return np.take_along_axis(np.sort(values, axis=0), n_days[None] // 2, axis=0)

    deviations = np.abs(returns - compute_median(returns))
    limits = MAX_ROBUST_DEVIATIONS * MAD_TO_STD * compute_median(deviations)
    variance: FloatArray = np.nansum(np.minimum(deviations, limits) ** 2, axis=0) / n_days
    return variance


def compute_share_limit[Days: (int, IntArray)](
    max_share: float, n_tests: float, n_days: Days
) -> FloatArray:
    """Return the largest unexplained share of variance that is evidence of a link.

    On n days, an ordinary asset attains x times its true share with a probability of about
    ``(4 * x) ** (n / 2)``. The limit is for `n_tests` such assets, of true share ``4 * max_share``.
    """
    limit: FloatArray = max_share * (FALSE_LINK_RATE / n_tests) ** (2 / np.maximum(n_days, 1))
    return limit


def is_unit_sum_consistent(
    unit_variance: FloatArray | float, variance: FloatArray | float, n_days: IntArray | int
) -> BoolArray:
    """Whether coefficients that sum to 1 leave little more variance than the fitted ones.

    They are then used. With any other sum the spread has a net value, and a budget constraint
    would lever the sampling error of that value.
    """
    return np.asarray(unit_variance <= variance * (1.25 + 16 / n_days))
