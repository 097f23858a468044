"""Daily prices and volumes for a backtest."""

from typing import Unpack

import numpy as np
import pandas as pd

from ..validation import format_names, require_unique
from .calendars import find_common_days
from .holidays import find_filled_holidays, find_trading_days
from .panel import get_frame_values
from .readers.column_names import ADJUSTED_CLOSE_NAMES, CLOSE_NAMES
from .readers.raw import ReadKeywords, ReadOptions
from .readers.reader import PathOrFrame, open_source, select_field
from .readers.sources import Source
from .value_checks import reject_invalid_cells, require_prices


class Prices:
    """Aligned daily prices and volumes: the input of a backtest.

    Every table has a `DatetimeIndex` in any order, and uses NaN for a missing value. The rows are
    sorted, market holidays are removed, and the other tables are reindexed to `close`.

    Parameters
    ----------
    close : DataFrame of shape (n_days, n_assets)
        Closing prices, adjusted for splits and dividends.
    open : DataFrame of shape (n_days, n_assets), optional
        Opening prices, with the same adjustment. `backtest` requires them.
    volume : DataFrame of shape (n_days, n_assets), optional
        Volumes in shares, such that ``close * volume`` is the traded value.
    index : Series of shape (n_days,) or DataFrame of shape (n_days, 1), optional
        The levels of a market index.

    Attributes
    ----------
    close : DataFrame of shape (n_trading_days, n_assets)
        Closing prices as float64, in ascending date order.
    open : DataFrame of shape (n_trading_days, n_assets) or None
        Opening prices, with the labels of `close`.
    volume : DataFrame of shape (n_trading_days, n_assets) or None
        Volumes, with the labels of `close`.
    index : Series of shape (n_trading_days,) or None
        Index levels, on the dates of `close`.

    Raises
    ------
    ValueError
        If a table has no `DatetimeIndex`, duplicate labels, an infinite value, or no value for
        the labels of `close`; if a price is not positive or a volume is negative; or if the
        prices look like returns.

    See Also
    --------
    read_prices : Read the tables from a file or a directory.

    Examples
    --------
    >>> import pandas as pd
    >>> from gpu_mlrisk import Prices
    >>> dates = pd.to_datetime(["2024-01-03", "2024-01-02"])
    >>> close = pd.DataFrame({"AAA": [11, 10], "BBB": [19, 20]}, dates)
    >>> volume = pd.DataFrame({"BBB": [700, 500]}, dates)
    >>> Prices(close, volume=volume).volume
                AAA    BBB
    2024-01-02  NaN  500.0
    2024-01-03  NaN  700.0
    """

    def __init__(
        self,
        close: pd.DataFrame,
        open: pd.DataFrame | None = None,
        volume: pd.DataFrame | None = None,
        index: pd.Series | pd.DataFrame | None = None,
    ) -> None:
        close = _validate_table(close, "close")
        close = close[find_trading_days(close)]
        require_prices(close)
        self.close = close[~find_filled_holidays(close.diff().to_numpy())]
        self.open = None if open is None else self._align_table(open, "open")
        self.volume = None if volume is None else self._align_table(volume, "volume")
        if self.open is not None:
            require_prices(self.open)
        if self.volume is not None:
            reject_invalid_cells(
                self.volume, self.volume.to_numpy() < 0, "Negative volumes", "Leave them empty."
            )
        self.index = None if index is None else self._align_index_levels(index)

    def _align_table(self, table: pd.DataFrame, parameter_name: str) -> pd.DataFrame:
        table = _validate_table(table, parameter_name).reindex_like(self.close)
        if table.isna().all(axis=None):
            raise ValueError(f"{parameter_name} has no value for any asset and date of close.")
        return table

    def _align_index_levels(self, index: pd.Series | pd.DataFrame) -> pd.Series:
        levels = _validate_table(pd.DataFrame(index), "index").reindex(self.close.index)
        if levels.shape[1] != 1 or levels.isna().all(axis=None):
            raise ValueError("index must be one column of levels, on the dates of close.")
        require_prices(levels)
        return levels.iloc[:, 0]


def select_common_days(prices: Prices) -> Prices:
    """Return `prices` without the rows on which only assets with another calendar trade."""
    is_common_day = find_common_days(prices.close, has_prices=True)
    if is_common_day.all():
        return prices
    return Prices(prices.close[is_common_day], prices.open, prices.volume, prices.index)


def _validate_table(table: pd.DataFrame, parameter_name: str) -> pd.DataFrame:
    """Return `table` as float64 in date order. Reject duplicate labels and infinite values."""
    if not (isinstance(table, pd.DataFrame) and isinstance(table.index, pd.DatetimeIndex)):
        raise ValueError(f"{parameter_name} must be a DataFrame with a DatetimeIndex.")
    require_unique(table.columns, parameter_name)
    if not table.index.is_unique:
        duplicate_dates = table.index[table.index.duplicated()]
        raise ValueError(f"{parameter_name} has duplicate dates: {format_names(duplicate_dates)}.")
    table = pd.DataFrame(get_frame_values(table), table.index, table.columns).sort_index()
    is_infinite = np.isinf(table.to_numpy())
    reject_invalid_cells(
        table, is_infinite, f"Infinite values in {parameter_name}", "Leave them empty."
    )
    return table


def read_prices(path: PathOrFrame, **options: Unpack[ReadKeywords]) -> Prices:
    """Read closes and, where the source has them, opens, volumes and a market index.

    If the source has both adjusted and unadjusted closes, the opens are multiplied by the ratio of
    the two, and the volumes are divided by it. For CRSP data, the closes are the compounded
    ``RET`` column, and there are no opens or volumes.

    Parameters
    ----------
    path : str, path-like or DataFrame
        Any source that `read_returns` accepts, including a directory of tables named ``close``,
        ``open``, ``volume`` and ``index``.
    **options
        The parsing options of `read_returns`: ``date_format``, ``decimal``, ``encoding``,
        ``column``, ``asset_column``, ``table``, ``duplicates`` and ``layout``.

    Returns
    -------
    prices : Prices
        Tables of shape (n_trading_days, n_assets).

    Raises
    ------
    FileNotFoundError
        If `path` does not exist.
    ValueError
        If the source is malformed or ambiguous, or if `Prices` rejects its values.

    Examples
    --------
    >>> import pandas as pd
    >>> from gpu_mlrisk import read_prices
    >>> table = pd.DataFrame(
    ...     [["2024-01-02", "AAA", 20, 10, 100], ["2024-01-03", "AAA", 11, 11, 300]],
    ...     columns=["date", "ticker", "close", "adj_close", "volume"],
    ... )
    >>> prices = read_prices(table)
    >>> prices.close["AAA"].tolist()
    [10.0, 11.0]
    >>> prices.volume["AAA"].tolist()
    [200.0, 300.0]
    """
    read_options = ReadOptions(**options)
    return extract_prices(open_source(path, read_options), read_options)


def extract_prices(source: Source, options: ReadOptions) -> Prices:
    """Build `Prices` from the fields of an open `source`. See `read_prices`."""
    close_field, value_type = select_field(source, "prices", options)
    close = source.read_field(close_field)
    if value_type == "returns":
        return Prices((1 + close).cumprod())
    opens, volume, index = (
        source.read_field(field) if field in source.field_readers else None
        for field in ("open", "volume", "index")
    )
    unadjusted_field = source.find_field(*CLOSE_NAMES)
    if close_field in ADJUSTED_CLOSE_NAMES and unadjusted_field:
        adjustment = close / source.read_field(unadjusted_field)
        opens = None if opens is None else opens * adjustment
        volume = None if volume is None else volume / adjustment
    return Prices(close, opens, volume, index)
