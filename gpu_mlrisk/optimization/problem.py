"""The convex problem that every optimizer solves, for C portfolios at once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray, IntArray

from ..backends import get_namespace, transfer_array

type PortfolioNames = pd.Index | range
"""The columns of a labeled table of portfolios, or a `range` for an unlabeled one."""


@dataclass(frozen=True)
class Problem:
    """Minimize a multiple of the variance, plus costs, minus the expected return.

    An array with one row per portfolio may instead have one row that all portfolios share. None
    stands for zeros. Everything is in units of weight.

    Attributes
    ----------
    portfolio_names : Index or range of length C
        For error messages.
    expected_returns, lower, upper : ndarray of shape (C, N)
        The bounds on the weights may be infinite.
    exposures : ndarray of shape (E, N)
        One row per linear constraint.
    limit_names : tuple
        The names of the E linear constraints, then ``"turnover"`` if `limits_turnover`, and then
        ``"gross"`` if `limits_gross`. The last two limit the absolute trades and weights.
    limit_lower, limit_upper : ndarray of shape (C, len(limit_names))
        The limits, which are equal for an equality and may be infinite.
    limit_offsets : ndarray of shape (C, len(limit_names)) or None
        The part of each limit that the caller did not specify, such as a benchmark's exposure.
    holdings, benchmark : ndarray of shape (C, N) or None
        The weights from which the trades and the active risk are measured.
    linear_cost, impact_cost, borrow_cost : ndarray of shape (C, N) or None
        The coefficients of ``abs(trade)``, ``abs(trade) ** 1.5`` and ``max(-weight, 0)``.
    """

    portfolio_names: PortfolioNames
    expected_returns: FloatArray
    lower: FloatArray
    upper: FloatArray
    exposures: FloatArray
    limit_names: tuple[Hashable, ...]
    limit_lower: FloatArray
    limit_upper: FloatArray
    limit_offsets: FloatArray | None = None
    limits_turnover: bool = False
    limits_gross: bool = False
    holdings: FloatArray | None = None
    benchmark: FloatArray | None = None
    linear_cost: FloatArray | None = None
    impact_cost: FloatArray | None = None
    borrow_cost: FloatArray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of portfolios and of assets."""
        return len(self.portfolio_names), self.lower.shape[1]

    @property
    def costs(self) -> list[FloatArray]:
        """The cost coefficients that are not None."""
        costs = self.linear_cost, self.impact_cost, self.borrow_cost
        return [cost for cost in costs if cost is not None]

    def transfer_arrays(self, *, on_device: bool) -> Self:
        """Return the same problem with its arrays on the device or on the host."""
        return self._map_arrays(lambda array: transfer_array(array, on_device))

    def select_portfolios(self, indices: IntArray) -> Self:
        """Return the problem of the portfolios at the host `indices`."""
        selected = self._map_arrays(
            lambda array: array if array is self.exposures or len(array) == 1 else array[indices]
        )
        return replace(selected, portfolio_names=pd.Index(self.portfolio_names)[indices])

    def compute_limit_values(self, weights: FloatArray) -> FloatArray:
        """Return the values that `limit_lower` and `limit_upper` limit, for (C, N) `weights`."""
        xp, parts = get_namespace(weights), [weights @ self.exposures.T]
        if self.limits_turnover:
            parts.append(xp.abs(xp.subtract(weights, self.holdings)).sum(axis=1, keepdims=True))
        if self.limits_gross:
            parts.append(xp.abs(weights).sum(axis=1, keepdims=True))
        values: FloatArray = xp.concatenate(parts, axis=1)
        return values

    def compute_limit_scales(self) -> FloatArray:
        """Return each limited value's largest change per unit of weight, or 1 where that is 0."""
        xp = get_namespace(self.exposures)
        scales: FloatArray = xp.ones(len(self.limit_names))
        if len(self.exposures):
            largest = xp.abs(self.exposures).max(axis=1)
            scales[: len(largest)] = xp.where(largest > 0, largest, 1.0)
        return scales

    def _map_arrays(self, function: Callable[[FloatArray], FloatArray]) -> Self:
        arrays: dict[str, Any] = {
            name: function(value)
            for name, value in vars(self).items()
            if isinstance(value, get_namespace(self.lower).ndarray)
        }
        return replace(self, **arrays)


def stack_columns(columns: Sequence[FloatArray]) -> FloatArray:
    """Join host arrays of shape (1, K) or (C, K) side by side."""
    n_rows = max((len(column) for column in columns), default=1)
    expanded = [np.broadcast_to(column, (n_rows, column.shape[1])) for column in columns]
    return np.concatenate([np.zeros((n_rows, 0)), *expanded], axis=1)
