"""Identify the open, high, low, close, adjusted close and volume of an asset from their values.

All prices are logarithms, and a move is the mean magnitude of their change from row to row.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

MAX_VIOLATION_FRACTION = 0.05
"""The fraction of rows in which a price may be outside the range, because of vendor errors."""
MAX_RANGE_IN_MOVES = 10
MAX_RANGES_TESTED = 6
MAX_COLUMNS_WITHOUT_VOLUME = 40
MAX_PLAIN_COLUMNS = 8
MIN_EVIDENCE = 3
COLUMN_COUNT_STEPS = MAX_PLAIN_COLUMNS, 24
"""Among more columns, some assets enclose others by chance, so each step requires more evidence."""
MAX_GAP_RATIO = 0.7
"""The overnight gap, relative to the gap with the open and the close exchanged. It is near 0.3."""
MIN_VOLUME = 300
"""A price can vary as much as a volume, but only if it is low."""
MIN_VOLUME_MOVE = 0.06
MIN_RELIABLE_ROWS = 30
MAX_PRICE = 10**7
MAX_DIVIDEND_YIELD = 0.15


class PriceRange(NamedTuple):
    """The column indices of the low and the high, if any, and of the prices between them."""

    bounds: list[int]
    inner: list[int]


def find_price_range(values: FloatArray, is_one_series: bool) -> PriceRange | None:
    """Return the range of prices in a (n_rows, n_columns) sample, or None if it has none.

    If `is_one_series`, the rows are consecutive dates, and the columns could be distinct assets.
    A range must then behave like a day's trading. Otherwise, they are the rows of a long table.
    """
    prices = _take_logarithm(values)
    prices[:, 2 * np.isfinite(prices).sum(axis=0) <= len(prices)] = np.nan
    if not is_one_series:
        return next(_iterate_ranges(prices, np.full(prices.shape[1], 0.3), 2), None)
    if len(prices) < 3:
        return None
    moves = _measure_moves(prices)
    volumes = [
        column
        for column in np.flatnonzero(moves > MIN_VOLUME_MOVE / 4)
        if _is_volume(values[:, column])
    ]
    column_count = np.count_nonzero(moves)
    if not volumes and not 4 <= column_count <= MAX_COLUMNS_WITHOUT_VOLUME:
        return None
    max_price_move = max(moves[volumes], default=0) / 3
    # A volatile asset can pass for a volume, but its prices are not large integers.
    share_counts = [values[:, column] for column in volumes if _is_share_count(values[:, column])]
    max_price = np.log(max(map(np.nanmean, share_counts), default=1) / 10)
    has_shares = (moves < max_price_move) & (_compute_median(prices) < max_price)
    for min_inner_count in (2, 1) if volumes and column_count <= MAX_PLAIN_COLUMNS else (2,):
        for price_range in _iterate_ranges(prices, MAX_RANGE_IN_MOVES * moves, min_inner_count):
            has_volume = moves[price_range.inner[0]] < max_price_move
            is_decimal = (values[:, price_range.inner] % 1 > 0).any()
            if (
                has_shares[price_range.inner[0]]
                and is_decimal
                and column_count <= MAX_PLAIN_COLUMNS
            ):
                return price_range
            evidence = _score_trading_range(prices, price_range) + 2 * has_volume
            if evidence >= MIN_EVIDENCE + sum(column_count > count for count in COLUMN_COUNT_STEPS):
                return price_range
    # Without a high and a low, only a volume in shares distinguishes fields from assets.
    others = [int(column) for column in np.flatnonzero(moves > 0) if column not in volumes]
    if (
        0 < len(others) <= 3
        and has_shares[others].all()
        and moves[others].max() < max_price_move / 2
    ):
        spreads = prices[:, others] - prices[:, others[:1]]
        is_near = _compute_median(np.abs(spreads)) < 2 * moves[others]
        is_multiple = _compute_median(np.abs(np.diff(spreads, axis=0))) < moves[others] / 10
        if (is_near | is_multiple).all():
            inner = np.array(others)[~is_multiple].tolist()
            return PriceRange([], [others[0], *inner])
    return None


def has_second_asset(values: FloatArray, price_range: PriceRange) -> bool:
    """Return whether the other columns of the sample include the range of a different asset."""
    if values.shape[1] < 8:
        return False
    prices = _take_logarithm(values)
    reference = prices[:, price_range.inner]
    prices[:, price_range.bounds + price_range.inner] = np.nan
    moves = _measure_moves(prices)
    for other_range in _iterate_ranges(prices, MAX_RANGE_IN_MOVES * moves, 2):
        if np.ptp(other_range.bounds + other_range.inner) > 3:  # These are indicators.
            continue
        column = other_range.inner[0]
        is_adjusted = _measure_moves(reference - prices[:, [column]]).min() < moves[column] / 10
        if not is_adjusted and _score_trading_range(prices, other_range) >= MIN_EVIDENCE:
            return True
    return False


def _take_logarithm(values: FloatArray) -> FloatArray:
    logarithms: FloatArray = np.log(np.where((values > 0) & (values < np.inf), values, np.nan))
    return logarithms


def _compute_median(values: FloatArray) -> FloatArray:
    """Return the lower median along axis 0, ignoring NaN. It is faster than `np.nanmedian`."""
    indices = np.maximum(np.isfinite(values).sum(axis=0, keepdims=True) - 1, 0) // 2
    medians: FloatArray = np.take_along_axis(np.sort(values, axis=0), indices, axis=0)[0]
    return medians


def _compute_typical_size(values: FloatArray) -> FloatArray:
    """Return the mean magnitude along axis 0, ignoring NaN and the largest tenth of the values."""
    magnitudes = np.sort(np.abs(values), axis=0)
    counts = np.ceil(0.9 * np.isfinite(values).sum(axis=0))
    is_included = (np.arange(len(values)) < counts[..., None]).T
    sizes: FloatArray = magnitudes.sum(axis=0, where=is_included) / np.maximum(counts, 1)
    return sizes


def _measure_moves(prices: FloatArray) -> FloatArray:
    return _compute_typical_size(np.diff(prices, axis=0))


def _is_volume(values: FloatArray) -> bool:
    """Return whether (n_rows,) `values` vary more than prices do, and not by a few price ticks."""
    positive = values[values > 0]
    if len(positive) < 3 or (values < 0).any() or positive.mean() < MIN_VOLUME:
        return False
    # The volume of an index is the smoothest, but it exceeds any price.
    min_move = MIN_VOLUME_MOVE / (4 if positive.mean() > MAX_PRICE else 1)
    is_varied = 2 * len(np.unique(positive)) > min(len(positive), 40)
    return is_varied and bool(_measure_moves(np.log(positive)) > min_move)


def _is_share_count(values: FloatArray) -> bool:
    values = values[np.isfinite(values)]
    return bool(len(values) and (values % 1 == 0).all() and values.mean() >= 1000)


def _iterate_ranges(
    prices: FloatArray, max_widths: FloatArray, min_inner_count: int
) -> Iterator[PriceRange]:
    """Yield the pairs of columns that enclose others, the most probable low and high first."""
    is_valid = np.isfinite(prices).astype(np.float64)
    row_counts = is_valid.T @ is_valid
    sums = is_valid.T @ np.nan_to_num(prices)
    widths = (sums - sums.T) / np.maximum(row_counts, 1)
    violation_counts = (prices[:, :, None] > prices[:, None, :] + 1e-6).sum(axis=0)
    is_ordered = (violation_counts <= MAX_VIOLATION_FRACTION * row_counts + 0.5) & (row_counts > 0)
    is_below: BoolArray = is_ordered & ~is_ordered.T
    inner_counts = is_below.astype(np.float64) @ is_below
    lows, highs = np.nonzero(
        is_below & (inner_counts >= min_inner_count) & (widths < max_widths[:, None])
    )
    # Indicator bands also enclose the prices, but are wider. Moving averages can be ordered during
    # a trend, but the open and the close cross each other.
    is_inner = is_below[lows] & is_below.T[highs]
    has_crossing = ((is_inner @ ~(is_ordered | is_ordered.T)) & is_inner).any(axis=1)
    order = np.lexsort((widths[lows, highs], np.abs(lows - highs) > 1, ~has_crossing))
    for index in order[:MAX_RANGES_TESTED]:
        bounds = [int(lows[index]), int(highs[index])]
        inner = np.flatnonzero(is_inner[index])
        # An average can also stay within the range, but it is rarely next to the bounds.
        is_adjacent = (np.abs(inner[:, None] - bounds).max(axis=1) <= 3) & (np.ptp(bounds) == 1)
        yield PriceRange(bounds, (inner[is_adjacent] if is_adjacent.sum() > 1 else inner).tolist())


def _score_trading_range(prices: FloatArray, price_range: PriceRange) -> int:
    """Count the properties of a day's trading that assets with similar prices do not have.

    The spread between two assets is persistent. The spread between an open and a close is not.
    """
    low, high = prices[:, price_range.bounds].T
    # A history that has only closes, or a day with one trade, repeats one price in every field.
    is_flat = low == high
    has_flat_rows = len(np.unique(low[is_flat])) >= 5
    prices, low, high = prices[~is_flat], low[~is_flat], high[~is_flat]
    is_width_varied = _measure_moves(_take_logarithm(high - low)) > 0.2
    score = 0
    for first, second in combinations(price_range.inner[:4], 2):
        opens, closes = prices[:, first], prices[:, second]
        spread_move = _measure_moves(opens - closes)
        is_persistent = spread_move <= 0.8 * _compute_typical_size(opens - closes)
        is_independent = _measure_moves(high + low - opens - closes) > _measure_moves(high + low)
        if is_persistent or is_independent:
            continue
        row_count = np.count_nonzero(np.abs(opens - closes) > 0)
        high_moves = _measure_moves(high[:, None] - np.c_[opens, closes, np.fmax(opens, closes)])
        is_outside = np.fmax(np.fmax(opens, closes) - high, low - np.fmin(opens, closes)) > 1e-6
        columns = [*price_range.bounds, first, second]
        properties: list[object] = [
            is_width_varied,
            *[has_flat_rows] * 2,
            _is_open_of(opens, closes) or _is_open_of(closes, opens),
            row_count >= MIN_RELIABLE_ROWS and not is_outside.any(),
            row_count >= 10 and np.ptp(columns) == 3 and is_outside.mean() < 0.05,
            *[row_count >= 10 and high_moves.min() < spread_move / 10] * 2,
        ]
        score = max(score, len(list(filter(None, properties))) - 2 * bool(row_count < 10))
    return score


def _measure_gap(opens: FloatArray, closes: FloatArray) -> float:
    """Return the typical distance from a close to the next open."""
    return float(_compute_typical_size(opens[1:] - closes[:-1]))


def _is_open_of(opens: FloatArray, closes: FloatArray) -> bool:
    """Return whether `opens` continue the previous `closes`, more closely than by chance."""
    gap = _measure_gap(opens, closes)
    is_long = np.isfinite(opens - closes).sum() >= MIN_RELIABLE_ROWS
    is_significant = is_long or gap < _measure_moves(opens - closes) / 2
    return bool(is_significant and gap < MAX_GAP_RATIO * _measure_gap(closes, opens))


class FieldClassifier:
    """Assigns the standard field names to the columns of a table with a `PriceRange`.

    Parameters
    ----------
    sample : ndarray of shape (n_rows, n_columns)
        The sample in which the range was found.
    read_column : callable
        Maps a column index to its (n_days, n_assets) table, in ascending date order.
    """

    MAX_ASSETS = 50

    def __init__(self, sample: FloatArray, read_column: Callable[[int], pd.DataFrame]) -> None:
        self._sample = sample
        self._read_column = read_column
        self._values: dict[int, FloatArray] = {}

    def _read_values(self, column: int) -> FloatArray:
        """Return the series of the first assets, concatenated, with NaN after each."""
        if column not in self._values:
            table = self._read_column(column).to_numpy()[:, : self.MAX_ASSETS]
            self._values[column] = np.vstack([table, np.full(table.shape[1], np.nan)]).ravel("F")
        return self._values[column]

    def _read_prices(self, column: int) -> FloatArray:
        return _take_logarithm(self._read_values(column))

    def find_fields(self, price_range: PriceRange) -> dict[str, int]:
        """Return the columns of the close, the open and the volume, where they are unambiguous."""
        fields = self._find_open_and_close(price_range)
        volumes = [
            column
            for column, values in enumerate(self._sample.T)
            if column not in price_range.bounds + price_range.inner
            and _is_share_count(values)
            and self._is_volume_column(column)
        ]
        return fields | ({"volume": volumes[0]} if len(volumes) == 1 else {})

    def _is_volume_column(self, column: int) -> bool:
        with suppress(ValueError):
            return _is_volume(self._read_values(column))
        return False

    def _find_open_and_close(self, price_range: PriceRange) -> dict[str, int]:
        # An adjusted close within the range duplicates the close, or is a multiple of it.
        prices: dict[int, FloatArray] = {}
        for column in price_range.inner:
            series = self._read_prices(column)
            tolerance = _measure_moves(series) / 50
            if not any(_measure_moves(series - other) < tolerance for other in prices.values()):
                prices[column] = series
        if len(prices) == 1:
            return {"close": next(iter(prices))}
        gaps = {
            pair: _measure_gap(prices[pair[0]], prices[pair[1]]) for pair in permutations(prices, 2)
        }
        first, second = min(gaps, key=gaps.__getitem__)
        if _is_open_of(prices[first], prices[second]):
            return {"open": first, "close": second}
        # The gaps are inconclusive. The range may be centered on the close.
        if price_range.bounds:
            midpoint = _take_logarithm(self._sample[:, price_range.bounds]).mean(axis=1)
            offsets = _measure_moves(_take_logarithm(self._sample) - midpoint[:, None])
            second, first, *_ = sorted(prices, key=offsets.__getitem__)
            if offsets[second] < offsets[first] / 5:
                return {"open": first, "close": second}
            first, second = min(price_range.bounds) - 1, max(price_range.bounds) + 1
            if first in prices and second in prices:  # The order is open, high, low, close.
                return {"open": first, "close": second}
        return {}

    def find_adjusted_close(self, close_column: int) -> int | None:
        """Return the column that differs from the close only by dividends and splits, or None."""
        sample = _take_logarithm(self._sample)
        log_ratios = _compute_median(sample - sample[:, [close_column]])
        for column in np.flatnonzero(np.abs(log_ratios) < np.log(1000)).tolist():
            with suppress(ValueError):  # An indicator may have cells that are not numbers.
                if column != close_column and self._is_adjusted(column, close_column):
                    return int(column)
        return None

    def _is_adjusted(self, column: int, close_column: int) -> bool:
        adjusted, close = self._read_prices(column), self._read_prices(close_column)
        log_ratios = adjusted - close
        steps = np.diff(log_ratios)
        rounding_errors = sum(
            _find_tick_size(self._read_values(index)) / np.exp(prices[1:])
            for index, prices in ((column, adjusted), (close_column, close))
        )
        is_step = np.abs(steps) > rounding_errors + 1e-5
        if not 0 < is_step.sum() <= 0.4 * np.isfinite(steps).sum():
            return False
        # A market capitalization or a price-earnings ratio is also a multiple of the close.
        is_dividend = (steps > 0) & (steps < MAX_DIVIDEND_YIELD)
        is_split = np.abs(np.diff(adjusted)) < np.abs(steps) / 2
        is_rebased = np.nanmin(log_ratios) < 1e-3
        return bool(is_rebased and (is_dividend | is_split)[is_step].mean() >= 0.9)


def _find_tick_size(values: FloatArray) -> float:
    """Return the largest power of ten, up to 1, of which all `values` are multiples."""
    for decimals in range(7):
        if not (np.abs(values - values.round(decimals)) > 2e-7 * np.abs(values)).any():
            return 10.0**-decimals
    return 0.0
