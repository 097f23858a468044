"""Values by asset that may change over time, looked up without any later date."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray, IntArray

from ..validation import format_names, match_names, require_unique

type DatedValuesLike = float | pd.Series | Mapping[Hashable, float] | pd.DataFrame
"""One number, one per asset, or a table of shape (n_dates, n_assets)."""


@dataclass(frozen=True)
class DatedValues:
    """Versions of a vector over the columns of a price table.

    Attributes
    ----------
    values : ndarray of shape (n_versions, n_assets)
        The versions in date order, with NaN for an omitted asset.
    rows : ndarray of shape (n_versions,)
        The row index of the first close at which each version is known.
    is_dated : bool
        Whether the input was a table. Otherwise the only version applies to every row.
    """

    values: FloatArray
    rows: IntArray
    is_dated: bool

    @classmethod
    def from_input(
        cls, values: DatedValuesLike, close: pd.DataFrame, parameter_name: str, lag: int = 0
    ) -> Self:
        """Align `values` with `close`. Each date of a table is delayed by `lag` rows."""
        if isinstance(values, pd.DataFrame):
            table = _validate_dates(values, parameter_name)
            rows = _find_close_rows(pd.DatetimeIndex(close.index), pd.DatetimeIndex(table.index))
            return cls(_align_columns(table, close.columns, parameter_name), rows + lag, True)
        if isinstance(values, pd.Series | Mapping):
            vector = _align_columns(pd.Series(values).to_frame().T, close.columns, parameter_name)
        elif np.ndim(values) == 0 and not np.isnan(values):
            vector = np.full((1, close.shape[1]), float(values))
        else:
            raise ValueError(
                f"{parameter_name} must be a number, a Series by asset, or a DataFrame with a row "
                "per date and a column per asset."
            )
        return cls(vector, np.zeros(1, int), False)

    def get_values(self, row: int) -> FloatArray:
        """Return the (n_assets,) latest version at the close of `row`, or NaN before the first."""
        index = self.rows.searchsorted(row, "right") - 1
        return self.values[index] if index >= 0 else np.full(self.values.shape[1], np.nan)

    def get_age(self, row: int) -> int:
        """Return the number of rows for which the latest version has been known at `row`."""
        return int(row - self.rows[self.rows <= row][-1]) if self.is_dated else 0


def find_asset_columns(assets: pd.Index, names: pd.Index, parameter_name: str) -> IntArray:
    """Return the index of each of `names` in `assets`, or -1 with a warning where there is none."""
    require_unique(names, parameter_name)
    indices = match_names(assets, names)
    if len(unknown := names[indices < 0]):
        if len(unknown) == len(names):
            raise ValueError(
                f"{parameter_name} has no asset of prices: its names are {format_names(names)}, "
                f"and those of prices are {format_names(assets)}."
            )
        message = f"{parameter_name} has assets without prices, which are ignored"
        warnings.warn(f"{message}: {format_names(unknown)}.", stacklevel=1)
    return indices


def _validate_dates(table: pd.DataFrame, parameter_name: str) -> pd.DataFrame:
    """Return `table` in date order, without its empty rows."""
    if not isinstance(table.index, pd.DatetimeIndex) or table.index.hasnans:
        raise ValueError(
            f"A table for {parameter_name} must have a DatetimeIndex and a column per asset."
        )
    if not table.index.is_unique:
        duplicate_dates = format_names(table.index[table.index.duplicated()])
        raise ValueError(f"{parameter_name} has duplicate dates: {duplicate_dates}.")
    table = table.dropna(how="all").sort_index()
    if table.empty:
        raise ValueError(f"{parameter_name} has no value.")
    dates = pd.DatetimeIndex(table.index)
    if len(dates) > 2 and (dates.day == 1).all():
        warnings.warn(
            f"Every date of {parameter_name} is the first of a month, and is used from that day "
            "on. If a row depends on data of its month, date it at the end of that month.",
            stacklevel=1,
        )
    return table


def _align_columns(table: pd.DataFrame, assets: pd.Index, parameter_name: str) -> FloatArray:
    indices = find_asset_columns(assets, table.columns, parameter_name)
    values = np.full((len(table), len(assets)), np.nan)
    values[:, indices[indices >= 0]] = table.loc[:, indices >= 0].to_numpy(float, na_value=np.nan)
    return values


def _find_close_rows(price_dates: pd.DatetimeIndex, dates: pd.DatetimeIndex) -> IntArray:
    """Return the index of the first of `price_dates` that is not before each of `dates`.

    Dates without a time of day stand for the last row of that day.
    """
    is_date_only = bool((dates == dates.normalize()).all())
    if dates.tz and price_dates.tz and not is_date_only:
        dates = dates.tz_convert(price_dates.tz)
    price_times, times = (index.tz_localize(None).to_numpy() for index in (price_dates, dates))
    rows: IntArray = np.searchsorted(price_times, times)
    if is_date_only:
        rows = np.maximum(rows, np.searchsorted(price_times, times + np.timedelta64(1, "D")) - 1)
    return rows
