"""The rebalance dates of a signal backtest, and the realized returns between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray, IntArray

from .blocks import RebalanceSchedule
from .dated_values import DatedValues


@dataclass(frozen=True)
class SignalSchedule(RebalanceSchedule):
    """Consecutive blocks, each from one of the row indices `boundaries` to the next."""

    boundaries: tuple[int, ...]
    # The drifted holdings are an input of the next rebalance, so no later row may change them.
    confirmation_rows = 0

    @classmethod
    def from_signal(
        cls, base: RebalanceSchedule, signal: DatedValues, first_row: int, on_signal_dates: bool
    ) -> Self:
        """Restrict `base` to the period of `signal`, with no holding day before `first_row`.

        The last version of a dated signal expires after the median interval between versions.
        """
        n_days, hold = len(base.prices.close), base.hold
        first_row = max(first_row, base.first_row)
        signal_rows = np.unique(signal.rows) + 1
        interval = int(np.median(np.diff(signal_rows))) if len(signal_rows) > 1 else hold
        if on_signal_dates:
            if not signal.is_dated:
                raise ValueError("on_signal_dates requires a dated table of expected_returns.")
            hold = interval
            start_rows = signal_rows[(signal_rows >= first_row) & (signal_rows < n_days)]
        else:
            start_rows = np.arange(first_row, n_days - hold + 1, hold)
            if signal.is_dated:
                start_rows = start_rows[start_rows < signal_rows[-1] + interval]
        if not len(start_rows):
            dates = base.prices.close.index
            raise ValueError(
                "No rebalance date has a value in expected_returns and in every other dated table. "
                f"With lookback={base.lookback} and hold={hold}, they must overlap the dates from "
                f"{dates[base.first_row - 1]:%Y-%m-%d} to {dates[-base.hold - 1]:%Y-%m-%d}."
            )
        boundaries = (*start_rows.tolist(), min(int(start_rows[-1]) + hold, n_days))
        fields: dict[str, Any] = vars(base) | {"hold": hold, "first_row": boundaries[0]}
        return cls(**fields, boundaries=boundaries)

    @property
    def start_rows(self) -> Sequence[int]:
        return self.boundaries[:-1]

    def get_end_row(self, row: int) -> int:
        return self.boundaries[self.boundaries.index(row) + 1]

    def compute_realized_returns(self, row: int) -> FloatArray:
        """Return every asset's (n_block_days, n_assets) log returns in the block from `row`.

        A day without a close has NaN, and the next close has the whole move since the last one.
        """
        close = self.prices.close
        log_returns, _ = self._compute_holding_returns(row, np.arange(close.shape[1]))
        block_close = close.to_numpy()[row - 1 : self.get_end_row(row)]
        last_close = pd.DataFrame(block_close[:-1]).ffill().to_numpy()
        return np.where(np.isnan(log_returns), np.log(block_close[1:] / last_close), log_returns)

    def _select_most_traded(
        self, candidate_indices: IntArray, row: int
    ) -> tuple[IntArray, FloatArray | None]:
        """Select only among the assets that have a close at which to trade."""
        has_close = np.isfinite(self.prices.close.to_numpy()[row - 1, candidate_indices])
        return super()._select_most_traded(candidate_indices[has_close], row)
