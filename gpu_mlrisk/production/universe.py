"""Point-in-time universes: the assets that a model covers, or is estimated from, on each date."""

from collections.abc import Callable

import pandas as pd

from ..data.liquidity import compute_traded_value
from ..data.prices import extract_prices
from ..data.readers.cells import DATE_PATTERN, parse_dates
from ..data.readers.membership import read_membership_table
from ..data.readers.raw import ReadOptions
from ..data.readers.reader import annotate_file_errors
from ..data.readers.sources import Source

MAX_INACTIVE_DAYS = 5
"""An asset with no traded value in this many latest rows is excluded from the most traded."""
MIN_DATE = pd.Timestamp("1800")
"""The value of a blank start date."""
MAX_DATE = pd.Timestamp("2200")
"""The value of a blank end date."""

type Universe = Callable[[pd.Timestamp], pd.Index]
"""A function from a date to the names of the member assets, which uses no later data."""


def build_universe(spec: str, source: Source, options: ReadOptions) -> Universe:
    """Parse `spec`: a number of most traded assets in `source`, or a membership file's path."""
    if spec.isdecimal():
        return _build_liquidity_universe(int(spec), source, options)
    # The other options describe the layout of `source`, and do not apply to this file.
    file_options = ReadOptions(encoding=options.encoding, date_format=options.date_format)
    table = read_membership_table(spec, file_options)
    with annotate_file_errors(spec, file_options):
        return _build_membership_universe(table, options.date_format)


def _build_liquidity_universe(n_assets: int, source: Source, options: ReadOptions) -> Universe:
    """Select the `n_assets` assets with the largest sum of recent traded value."""
    prices = extract_prices(source, options)
    close, volume = prices.close, prices.volume
    if volume is None:
        raise ValueError(
            f"Selecting the {n_assets} most traded assets requires volumes, and the data has none."
        )

    def select_most_traded(date: pd.Timestamp) -> pd.Index:
        past_close = close.loc[:date]
        past_volume = volume.loc[:date]
        latest_values = past_close.tail(MAX_INACTIVE_DAYS) * past_volume.tail(MAX_INACTIVE_DAYS)
        is_active = latest_values.notna().any()
        traded_value = compute_traded_value(past_close, past_volume, "sum")
        return traded_value[is_active].nlargest(n_assets).index

    return select_most_traded


def _build_membership_universe(table: pd.DataFrame, date_format: str | None) -> Universe:
    """Interpret a table of strings, indexed by its first column, as snapshots or as intervals.

    Snapshots have the columns date and asset. Intervals have asset, start and optionally end.
    """
    column_count = table.shape[1]
    if len(table) and (DATE_PATTERN.fullmatch(table.index[0]) or date_format) and column_count == 1:
        snapshot_dates = _parse_optional_dates(table.index.to_series(), MIN_DATE, date_format)
        assets = pd.Index(table.iloc[:, 0])

        def select_latest_snapshot(date: pd.Timestamp) -> pd.Index:
            latest_date = snapshot_dates[snapshot_dates <= date].max()
            members: pd.Index = assets[snapshot_dates == latest_date]
            return members.unique()

        return select_latest_snapshot

    if column_count not in (1, 2):
        raise ValueError(
            "Expected the columns asset, start and end, or date and asset, "
            f"but the table has {column_count + 1} column(s)."
        )
    start_dates = _parse_optional_dates(table.iloc[:, 0], MIN_DATE, date_format)
    end_dates: pd.Series | pd.Timestamp = MAX_DATE
    if column_count == 2:
        end_dates = _parse_optional_dates(table.iloc[:, 1], MAX_DATE, date_format)
    return lambda date: table.index[
        (start_dates <= date) & (date.normalize() <= end_dates)
    ].unique()


def _parse_optional_dates(
    cells: pd.Series, default: pd.Timestamp, date_format: str | None
) -> pd.Series:
    """Parse strings to a Series of dates with a RangeIndex. A blank string becomes `default`."""
    dates = pd.Series(default, range(len(cells)), "M8[us]")
    has_date = (cells != "").to_numpy()
    if has_date.any():
        parsed_dates = parse_dates(cells[has_date].reset_index(drop=True), date_format)
        dates[has_date] = parsed_dates.as_unit("us")
    return dates
