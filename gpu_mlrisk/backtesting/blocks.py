"""Split a price history into blocks: a universe, its lookback window and its holding period."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from .._typing import DateLike
from ..data.bad_ticks import find_bad_ticks
from ..data.liquidity import compute_traded_value
from ..data.periods import infer_periods_per_year
from ..data.prices import Prices, select_common_days
from ..data.repairs import repair_returns
from ..data.splits import CONFIRMATION_ROWS, CONTEXT_ROWS, find_scale_changes
from ..validation import require_count

MAX_LOG_RETURN = 0.7
"""The absolute log return at which realized returns are clipped. Most larger ones are bad ticks."""


@dataclass(frozen=True)
class Block:
    """One holding period. A model may depend only on `lookback_returns` and `traded_value`.

    Attributes
    ----------
    start_row : int
        The row index of the first holding day in the price tables.
    lookback_returns : DataFrame of shape (lookback, n_assets)
        Log returns of the days before the holding period, repaired without any later row.
    traded_value : ndarray of shape (n_assets,) or None
        Mean daily traded value before the holding period. None without volumes.
    dates : Index of shape (hold,)
        The days of the holding period.
    close : ndarray of shape (hold + 1, n_assets)
        Close prices, starting on the last day of `lookback_returns`.
    log_returns : ndarray of shape (hold, n_assets)
        Close-to-close log returns on `dates`, without splits and unit changes.
    n_rescaled_returns : int
        The number of `log_returns` from which a split or a unit change was removed.
    open : ndarray of shape (hold, n_assets) or None
        Open prices on `dates`.
    index_returns : ndarray of shape (lookback + hold,) or None
        Simple returns of the market index over `lookback_returns` and `dates`.
    n_excluded_assets : int
        The number of assets excluded for a bad tick in the lookback window.
    is_last : bool
        Whether this is the last block of the schedule.
    """

    start_row: int
    lookback_returns: pd.DataFrame
    traded_value: FloatArray | None
    dates: pd.Index
    close: FloatArray
    log_returns: FloatArray
    n_rescaled_returns: int
    open: FloatArray | None
    index_returns: FloatArray | None
    n_excluded_assets: int
    is_last: bool


@dataclass(frozen=True)
class RebalanceSchedule:
    """An iterable of one `Block` for every `hold` rows of `prices`, starting at `first_row`.

    Each block has the `universe_size` most traded assets among those with at least the fraction
    `min_coverage` of their `lookback` returns.
    """

    prices: Prices
    lookback: int
    hold: int
    universe_size: int
    first_row: int
    min_coverage: float
    periods_per_year: float
    confirmation_rows: ClassVar[int] = CONFIRMATION_ROWS
    """The rows after a block that help to tell a split in it from a real loss."""

    @classmethod
    def from_prices(
        cls,
        prices: Prices,
        lookback: int,
        hold: int,
        universe: int,
        start: DateLike | None,
        warm_up: int = 0,
        coverage: float = 1,
    ) -> Self:
        """Validate the parameters and resolve the `start` date to a row index.

        If `start` is None, skip `warm_up` days of returns, unless that leaves no complete block.
        """
        if not isinstance(prices, Prices):
            raise TypeError(
                "prices must be Prices(close, open, volume) or the result of read_prices, "
                f"not {type(prices).__name__}."
            )
        require_count("lookback", lookback, 3)
        require_count("hold", hold)
        require_count("universe", universe, 2)
        prices = select_common_days(prices)
        dates = pd.DatetimeIndex(prices.close.index)
        n_days = len(dates)
        if start is None:
            first_row = 1 + max(lookback, warm_up if warm_up + hold < n_days else 0)
        else:
            start_date = pd.to_datetime(str(start), format="ISO8601", errors="coerce")
            if pd.isna(start_date):
                raise ValueError(f"start must be a date, YYYY-MM-DD, not {start!r}.")
            first_row = int(dates.tz_localize(None).searchsorted(start_date.tz_localize(None)))
        if first_row <= lookback or first_row + hold > n_days:
            raise ValueError(
                f"With lookback={lookback} and hold={hold}, the test needs {lookback + 1} days of "
                f"prices before its start and {hold} from its start on. prices has "
                f"{min(first_row, n_days)} and {max(n_days - first_row, 0)}."
            )
        return cls(
            prices, lookback, hold, universe, first_row, coverage, infer_periods_per_year(dates)
        )

    @property
    def start_rows(self) -> Sequence[int]:
        """The row index of each block's first holding day."""
        return range(self.first_row, len(self.prices.close) - self.hold + 1, self.hold)

    def get_end_row(self, row: int) -> int:
        """Return the row index after the last holding day of the block that starts at `row`."""
        return row + self.hold

    def __iter__(self) -> Iterator[Block]:
        return map(self._build_block, self.start_rows)

    def _build_block(self, row: int) -> Block:
        prices, close = self.prices, self.prices.close
        window_start = row - self.lookback
        end_row = self.get_end_row(row)
        log_returns, has_bad_tick = self._repair_lookback(row)

        is_covered = np.isfinite(log_returns).mean(axis=0) >= self.min_coverage
        is_varying = np.fmax.reduce(log_returns) > np.fmin.reduce(log_returns)
        asset_indices, traded_value = self._select_most_traded(
            np.flatnonzero(is_covered & is_varying & ~has_bad_tick), row
        )
        if len(asset_indices) < 2:
            raise ValueError(
                f"Fewer than two assets have lookback={self.lookback} valid returns before "
                f"{close.index[row]:%Y-%m-%d}. Use a later start or a shorter lookback."
            )

        open_prices = index_returns = None
        if prices.open is not None:
            open_prices = prices.open.to_numpy()[row:end_row, asset_indices]
        if prices.index is not None:
            index_returns = prices.index.pct_change(fill_method=None).to_numpy()[
                window_start:end_row
            ]
        holding_returns, n_rescaled_returns = self._compute_holding_returns(row, asset_indices)
        return Block(
            start_row=row,
            lookback_returns=pd.DataFrame(
                log_returns[:, asset_indices],
                close.index[window_start:row],
                close.columns[asset_indices],
            ),
            traded_value=traded_value,
            dates=close.index[row:end_row],
            close=close.to_numpy()[row - 1 : end_row, asset_indices],
            log_returns=holding_returns,
            n_rescaled_returns=n_rescaled_returns,
            open=open_prices,
            index_returns=index_returns,
            n_excluded_assets=int(has_bad_tick.sum()),
            is_last=row == self.start_rows[-1],
        )

    def _repair_lookback(self, row: int) -> tuple[FloatArray, BoolArray]:
        """Return the (lookback, n_assets) log returns before `row`, using no later row.

        The second result is the (n_assets,) mask of the assets that have enough returns, but a bad
        tick among them.
        """
        close = self.prices.close.to_numpy()[max(row - self.lookback - CONTEXT_ROWS - 1, 0) : row]
        returns = close[1:] / close[:-1] - 1
        repairs = repair_returns(returns, self.periods_per_year)
        log_prices = np.log(close[-self.lookback - 1 :])
        log_returns = np.diff(log_prices, axis=0)
        has_bad_tick = find_bad_ticks(log_prices).any(axis=0)
        tick_rows, tick_columns = repairs.bad_ticks
        has_bad_tick[tick_columns[tick_rows >= len(returns) - self.lookback - 1]] = True
        has_bad_tick &= np.isfinite(log_returns).mean(axis=0) >= self.min_coverage
        repaired = np.union1d(repairs.rescaled[1], repairs.halts[1])
        log_returns[:, repaired] = np.log1p(returns[-self.lookback :, repaired])
        return log_returns, has_bad_tick

    def _compute_holding_returns(self, row: int, asset_indices: IntArray) -> tuple[FloatArray, int]:
        """Return the (hold, n_assets) realized log returns, and the number of rescaled ones.

        No position depends on these, so the rows after a jump may show that it was a real loss.
        """
        first_row, end_row = max(row - CONTEXT_ROWS, 1), self.get_end_row(row)
        hold = end_row - row
        close = self.prices.close.to_numpy()[first_row - 1 : end_row + self.confirmation_rows]
        close = close[:, asset_indices]
        changes = find_scale_changes(close[1:] / close[:-1] - 1, self.periods_per_year)
        offset = row - first_row
        log_returns = np.diff(np.log(close[offset : offset + hold + 1]), axis=0)
        is_held = (changes.rows >= offset) & (changes.rows < offset + hold)
        cells = changes.rows[is_held] - offset, changes.columns[is_held]
        log_returns[cells] -= np.log(changes.factors[is_held])
        return log_returns, int(is_held.sum())

    def _select_most_traded(
        self, candidate_indices: IntArray, row: int
    ) -> tuple[IntArray, FloatArray | None]:
        """Return the universe's sorted column indices and its mean traded value before `start_row`.

        Without volumes, return all of `candidate_indices` and None.
        """
        close, volume = self.prices.close, self.prices.volume
        if volume is None:
            return candidate_indices, None
        traded_value = compute_traded_value(close.iloc[:row], volume.iloc[:row], "mean").to_numpy()
        descending_order = np.argsort(-traded_value[candidate_indices], kind="stable")
        asset_indices = np.sort(candidate_indices[descending_order[: self.universe_size]])
        return asset_indices, traded_value[asset_indices]
