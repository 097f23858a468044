"""Align assets that have different trading calendars: weekend trading, and several exchanges."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, IntArray

from .holidays import find_filled_holidays

MAX_WEEKEND_ACTIVITY = 0.05
"""The fraction of weekend rows on which a weekday asset may have a spurious quote."""
MAX_CHANCE_PROBABILITY = 1e-3
"""The probability of an asset's idle weekends, at its weekday rate, that shows a closed market."""
MAX_HOLIDAY_ROWS = 7
"""The longest closure of an exchange, as at the Lunar New Year."""
MIN_HOLIDAY_RATE = 0.01
"""Gaps per row. Rarer gaps that several assets share are missing data."""
MAX_GAP_RATE = 0.25
"""Gaps per row. An asset with more is rarely traded, and shows nothing about the calendar."""
CLOSED_TO_QUOTED_RATIO = 3
"""With this many assets in a short gap for each quoted asset, a row is a holiday."""


class Gaps(NamedTuple):
    """Short runs of missing rows between two quotes, as parallel arrays with one entry per run."""

    starts: IntArray
    stops: IntArray
    columns: IntArray

    def select(self, mask: BoolArray) -> "Gaps":
        return Gaps(self.starts[mask], self.stops[mask], self.columns[mask])

    def count_per_row(self, row_count: int) -> IntArray:
        """Return the number of gaps that contain each row."""
        opened = np.bincount(self.starts, minlength=row_count)
        return np.cumsum(opened - np.bincount(self.stops, minlength=row_count))


def find_common_days(table: pd.DataFrame, has_prices: bool) -> BoolArray:
    """Return the (n_days,) mask of the rows of `table` on which the main market is open.

    Weekends are excluded if any asset trades only on weekdays. So are the holidays of the
    majority, in which the assets that trade at weekends have no vote. `table` contains prices if
    `has_prices`, and otherwise returns.
    """
    values = table.to_numpy()
    is_open = np.ones(len(values), bool)
    dates = pd.DatetimeIndex(table.index)
    is_weekend = np.asarray(dates.day_of_week >= 5)
    # Weekly and monthly rows can have weekend dates without any weekend trading.
    if is_weekend.any() and dates.to_series().diff().median() <= pd.Timedelta(days=1):
        changes = np.diff(values, axis=0, prepend=np.nan) if has_prices else values
        is_weekday_asset = _find_weekday_assets(~np.isnan(values) & (changes != 0), is_weekend)
        if is_weekday_asset.any():
            is_open = ~is_weekend & ~find_filled_holidays(changes[:, is_weekday_asset])
            values = values[is_open][:, is_weekday_asset]

    is_missing = np.isnan(values)
    missing_counts = is_missing.sum(axis=1, dtype=np.int32)
    quoted_counts = values.shape[1] - missing_counts
    if (missing_counts > quoted_counts).any():
        gaps = _find_short_gaps(is_missing)
        closed_counts = gaps.count_per_row(len(values))
        is_holiday = _find_exchange_holidays(gaps, *values.shape)
        is_holiday |= closed_counts >= CLOSED_TO_QUOTED_RATIO * quoted_counts
        is_open[is_open] = ~(is_holiday & (closed_counts > quoted_counts))
    return is_open


def find_holiday_gaps(is_missing: BoolArray) -> Gaps:
    """Return the gaps in (n_days, n_assets) `is_missing` that are holidays of an exchange."""
    gaps = _find_short_gaps(is_missing)
    trading_day_counts = np.cumsum(~_find_exchange_holidays(gaps, *is_missing.shape))
    return gaps.select(trading_day_counts[gaps.stops - 1] == trading_day_counts[gaps.starts - 1])


def select_rows(table: pd.DataFrame, row_mask: BoolArray, has_prices: bool) -> pd.DataFrame:
    """Return `table[row_mask]`. The returns of a dropped row are compounded into the next row."""
    if row_mask.all():
        return table
    if has_prices:
        return table[row_mask]
    values = table.to_numpy(copy=True)
    for row in np.flatnonzero(~row_mask[:-1]):
        dropped_returns = np.nan_to_num(values[row])
        # NaN is kept in a selected row, where it means that a price is missing.
        next_returns = values[row + 1] if row_mask[row + 1] else np.nan_to_num(values[row + 1])
        values[row + 1] = next_returns + dropped_returns * (1 + next_returns)
    return pd.DataFrame(values[row_mask], table.index[row_mask], table.columns, copy=False)


def _find_weekday_assets(is_active: BoolArray, is_weekend: BoolArray) -> BoolArray:
    """Return the (n_assets,) mask of the assets that are idle at weekends, and not by chance."""
    first_rows = is_active.argmax(axis=0)
    stop_rows = len(is_active) - is_active[::-1].argmax(axis=0)
    cumulative_weekends = np.append(0, np.cumsum(is_weekend))
    weekend_counts = cumulative_weekends[stop_rows] - cumulative_weekends[first_rows]
    weekday_counts = stop_rows - first_rows - weekend_counts
    active_weekends = is_active[is_weekend].sum(axis=0)
    idle_rate = 1 - (is_active.sum(axis=0) - active_weekends) / (weekday_counts + 1)
    is_weekday_asset: BoolArray = active_weekends <= MAX_WEEKEND_ACTIVITY * weekend_counts
    is_weekday_asset &= idle_rate**weekend_counts < MAX_CHANCE_PROBABILITY
    return is_weekday_asset


def _find_short_gaps(is_missing: BoolArray) -> Gaps:
    """Return the gaps of up to `MAX_HOLIDAY_ROWS` of the assets that trade regularly."""
    is_edge = is_missing[1:] != is_missing[:-1]
    edge_columns = np.flatnonzero(is_edge.any(axis=0))
    indices, rows = np.divmod(np.flatnonzero(is_edge[:, edge_columns].T), max(len(is_edge), 1))
    rows, columns = rows + 1, edge_columns[indices]
    gaps = Gaps(rows[:-1], rows[1:], columns[:-1]).select(
        is_missing[rows, columns][:-1]
        & (np.diff(columns) == 0)
        & (np.diff(rows) <= MAX_HOLIDAY_ROWS)
    )
    missing_counts = np.bincount(gaps.columns, gaps.stops - gaps.starts)
    return gaps.select(missing_counts[gaps.columns] <= MAX_GAP_RATE * len(is_missing))


def _find_exchange_holidays(gaps: Gaps, row_count: int, asset_count: int) -> BoolArray:
    """Return the (n_days,) mask of the rows in the gaps of any group with identical gaps."""
    gap_counts = np.bincount(gaps.columns)
    pattern_hashes = np.bincount(gaps.columns, np.log(gaps.starts + np.pi * gaps.stops))
    _, groups, group_sizes = np.unique(pattern_hashes, return_inverse=True, return_counts=True)
    sizes = group_sizes[groups]
    # Random gaps coincide in pairs of assets, but not repeatedly, and not in a large group.
    is_exchange = (gap_counts >= 3) | ((sizes >= asset_count / 5) & (sizes * gap_counts >= 4))
    is_exchange &= (sizes >= min(2, asset_count / 2)) & (gap_counts >= MIN_HOLIDAY_RATE * row_count)
    return gaps.select(is_exchange[gaps.columns]).count_per_row(row_count) > 0
