"""The interfaces of the models that `rank_events` and `hold_portfolios` compare.

In every array, the columns are the assets of one sector followed by the market index, so
``n_columns`` is the sector's number of assets plus 1. Returns are simple, and NaN is missing.
"""

from collections.abc import Mapping
from typing import Any, Protocol

from mlrisk_kernels import BoolArray, FloatArray


class FittedRanker(Protocol):
    """The state of a `Ranker` on one day."""

    def scores(self, observed_returns: FloatArray, /) -> Mapping[str, FloatArray]:
        """Score the crash risk of the hidden assets.

        Parameters
        ----------
        observed_returns : ndarray of shape (n_splits, n_columns)
            The day's returns, once per split, with NaN for the hidden and the missing assets.

        Returns
        -------
        scores : mapping of str to ndarray
            By rule name, an array that broadcasts to (n_splits, n_columns), highest for the most
            probable crash. Each rule is a result row. The rule ``""`` adds no suffix to its label.
        """


class Ranker(Protocol):
    """A model for `rank_events`."""

    def __call__(self, past_returns: FloatArray, day_index: int, previous: Any, /) -> FittedRanker:
        """Fit to the lookback window of a day that is ranked.

        Parameters
        ----------
        past_returns : ndarray of shape (lookback, n_columns)
            The returns before the day, oldest first.
        day_index : int
            The index of the day in its block. Days that are not ranked are skipped.
        previous : FittedRanker or None
            This ranker's last result for the same sector and block, or None on the first call.

        Returns
        -------
        fitted : FittedRanker
            The model that scores the day.
        """


class FittedAllocator(Protocol):
    """The state of an `Allocator` on one day.

    If the first allocator's state has a ``matrix`` attribute of shape (n_columns, n_columns), the
    comparison's heat map shows it for the largest sector on the last day.
    """

    def weights(self, is_tradable: BoolArray, /) -> FloatArray:
        """Compute the day's portfolio.

        Parameters
        ----------
        is_tradable : ndarray of bool of shape (n_columns,)
            Whether each column has a return in the last five days.

        Returns
        -------
        weights : ndarray of shape (n_columns,)
            Non-negative weights that sum to 1, and are 0 where `is_tradable` is False.
        """


class Allocator(Protocol):
    """A model for `hold_portfolios`."""

    def __call__(
        self, past_returns: FloatArray, day_index: int, previous: Any, /
    ) -> FittedAllocator:
        """Fit to the lookback window of a day.

        Parameters
        ----------
        past_returns : ndarray of shape (lookback, n_columns)
            The returns before the day, oldest first.
        day_index : int
            The index of the day in its block.
        previous : FittedAllocator or None
            This allocator's result for the same sector on the previous day, or None on day 0.

        Returns
        -------
        fitted : FittedAllocator
            The model that computes the day's weights.
        """
