"""Read a table of prices or returns, and convert it to cleaned returns."""

import warnings
from dataclasses import dataclass, replace
from typing import Self, Unpack

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import DateLike
from ..validation import format_names
from .bad_ticks import MIN_JUMP_RATIO, find_bad_ticks, mask_bad_ticks
from .calendars import find_common_days, find_holiday_gaps, select_rows
from .holidays import find_filled_holidays, find_trading_days
from .periods import CALENDAR_DAYS_PER_YEAR, CALENDAR_FREQUENCIES, infer_periods_per_year
from .readers.raw import ReadKeywords, ReadOptions
from .readers.reader import PathOrFrame, ValueType, open_source, select_field
from .readers.sources import Source
from .repairs import Cells, Repair, find_cells, label_cells, repair_returns
from .value_checks import is_price_like, reject_invalid_cells, require_prices

VALUE_TYPES: tuple[ValueType, ...] = ("prices", "returns", "percent")
MISSING_PERCENT_CODES = (-99.99, -999)
"""The codes for a missing value in Kenneth French's data library."""


class StaleDataError(ValueError):
    """The data ends before the requested date.

    `read_returns` raises it if `as_of` is one weekday or more after the last row. For weekly or
    less frequent rows, the limit is one period.
    """


class BadTickWarning(UserWarning):
    """`read_returns` treated one or more prices as missing, or rescaled them.

    ``returns.attrs["bad_ticks"]`` lists the misscaled prices that reverted within 3 quotes, and
    ``returns.attrs["repairs"]`` the splits, unit changes and halts.
    """


def read_returns(
    path: PathOrFrame,
    values: ValueType = "prices",
    *,
    log: bool = False,
    as_of: DateLike | None = None,
    **options: Unpack[ReadKeywords],
) -> pd.DataFrame:
    """Read daily returns from a wide or long table of prices or returns.

    The layout, delimiter, date format and number format are detected. Holidays are removed,
    unadjusted splits and unit changes are divided out, and bad ticks and halts become missing
    values. The manual's Data page lists the layouts, and its Cleaning page the rules.

    Parameters
    ----------
    path : str, path-like or DataFrame
        A CSV, Parquet or Excel file; a directory with one file per asset, or with a table named
        ``close``; or a pandas or Polars frame.
    values : {"prices", "returns", "percent"}, default="prices"
        What the table contains: prices, simple returns as fractions, or simple returns in percent.
    log : bool, default=False
        Whether to return log returns instead of simple returns.
    as_of : str or date, optional
        The last date to use, inclusive; a string is ISO 8601. Later rows affect no return, and are
        not used to detect faults. By default, all rows are used.
    **options
        Parsing options. Each is required only if an error message names it.

        date_format : str, optional
            A `strptime` format, such as ``"%d/%m/%Y"``.
        decimal : {".", ","}, optional
            The decimal separator.
        encoding : str, default="utf-8"
            The codec of a text file.
        column : str, optional
            The name of the column or field that contains the values.
        asset_column : str, optional
            The name of the column that contains the asset names, in a long table.
        table : int or str, optional
            The sheet or stacked table to read, by title or by 1-based number.
        duplicates : {"first", "last"}, optional
            Which of the conflicting rows to keep. By default, a conflict is an error.
        layout : {"wide"}, optional
            Read every column beside the dates as an asset, whatever its name and values.

    Returns
    -------
    returns : DataFrame of shape (n_days, n_assets)
        Returns per day as fractions, in ascending date order, with NaN for a missing value.
        ``returns.attrs["bad_ticks"]`` is a list of ``(asset, "YYYY-MM-DD")`` tuples.
        ``returns.attrs["repairs"]`` is a list of ``(asset, "YYYY-MM-DD", kind, factor)`` tuples.
        The kind is ``"split"``, ``"unit change"`` or ``"halt"``, and the factor is the new scale
        of the price divided by the old: 0.25 for a four-for-one split, and 1 for a halt.

    Raises
    ------
    FileNotFoundError
        If `path` does not exist.
    StaleDataError
        If `as_of` is one weekday or more after the last row, or one period for weekly or less
        frequent rows.
    ValueError
        If the table is malformed or ambiguous, its contents do not match `values`, or `as_of` is
        before the first row.

    Warns
    -----
    BadTickWarning
        If a price was treated as missing, or rescaled.

    See Also
    --------
    read_prices : Read prices and volumes for a backtest.

    Examples
    --------
    >>> import pandas as pd
    >>> from gpu_mlrisk import read_returns
    >>> dates = pd.bdate_range("2024-01-02", periods=3)
    >>> prices = pd.DataFrame({"AAA": [100, 110, 99], "BBB": [50, 49, None]}, dates)
    >>> read_returns(prices).round(4).to_dict("list")
    {'AAA': [0.1, -0.1], 'BBB': [-0.02, nan]}
    >>> read_returns(prices, as_of="2024-01-03").shape
    (1, 2)
    """
    if values not in VALUE_TYPES:
        raise ValueError(f"values must be one of {VALUE_TYPES}, not {values!r}.")
    read_options = ReadOptions(**options)
    quotes = Quotes.from_source(open_source(path, read_options), values, read_options)
    return quotes.truncate_to_date(as_of).compute_returns(log)


@dataclass(frozen=True)
class Quotes:
    """Parsed prices or returns, before their faults are repaired.

    Attributes
    ----------
    table : DataFrame of shape (n_days, n_assets)
        The values, in ascending date order. Percentages are already converted to fractions.
    value_type : {"prices", "returns", "percent"}
        What the source contained.
    """

    table: pd.DataFrame
    value_type: ValueType

    @classmethod
    def from_source(cls, source: Source, values: ValueType, options: ReadOptions) -> Self:
        """Read the field of `source` that contains `values`, without its nearly empty rows."""
        field, value_type = select_field(source, values, options)
        table = source.read_field(field, allow_percent=value_type == "percent")
        if value_type == "percent":
            table = table.mask(np.isin(table.to_numpy(), MISSING_PERCENT_CODES)) / 100
        return cls(select_rows(table, find_trading_days(table), value_type == "prices"), value_type)

    def truncate_to_date(self, as_of: DateLike | None) -> Self:
        """Drop the rows after `as_of`. Raise `StaleDataError` if a row up to it is missing."""
        if as_of is None or self.table.empty:
            return self
        end_date = _parse_date(as_of, "as_of (--as-of)")
        dates = pd.DatetimeIndex(self.table.index).normalize()
        if end_date < dates[0] or (end_date > dates[-1] and end_date >= _get_due_date(dates)):
            error_type = ValueError if end_date < dates[0] else StaleDataError
            raise error_type(
                f"as_of (--as-of) is {end_date:%Y-%m-%d}, but the data runs from "
                f"{dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}."
            )
        return replace(self, table=self.table.iloc[: (dates <= end_date).sum()])

    def select_latest_rows(self, n_days: int) -> Self:
        """Keep the rows for `n_days` returns, plus a 50% margin for weekends and holidays."""
        return replace(self, table=self.table.iloc[-(n_days + n_days // 2) :])

    def list_trading_days(self, start_date: DateLike) -> pd.Index:
        """Return the dates from `start_date` that are not holidays, or raise `StaleDataError`."""
        table = self._select_common_days()
        changes = table.diff() if self.value_type == "prices" else table
        dates = table.index[~find_filled_holidays(changes.to_numpy())]
        dates = dates[dates >= _parse_date(start_date, "--from")]
        if dates.empty:
            raise StaleDataError(f"There is no trading day from {start_date} to the last date.")
        return dates

    def get_last_prices(self) -> pd.Series | None:
        """Return each asset's last price, or NaN if it has none. None for a table of returns."""
        if self.value_type != "prices":
            return None
        prices = self.table.to_numpy()
        last_rows = len(prices) - 1 - np.isnan(prices[::-1]).argmin(axis=0)
        return pd.Series(prices[last_rows, np.arange(prices.shape[1])], self.table.columns)

    def compute_returns(self, log: bool) -> pd.DataFrame:
        """Return the cleaned simple or `log` returns, as described in `read_returns`."""
        table = self.table
        reject_invalid_cells(
            table, np.isinf(table.to_numpy()), "Infinite values", "Leave a missing value empty."
        )
        min_row_count = 2 if self.value_type == "prices" else 1
        if len(table) < min_row_count:
            raise ValueError(
                f"A return needs at least {min_row_count} row(s) of {self.value_type}, "
                f"but got {len(table)}."
            )

        if self.value_type == "prices":
            require_prices(table)
            table = self._select_common_days()
            values, tick_cells = _convert_prices_to_returns(table.to_numpy())
        else:
            _check_return_scale(table, self.value_type)
            table = self._select_common_days()
            values, is_bad_tick = mask_bad_ticks(table.to_numpy())
            tick_cells = find_cells(is_bad_tick)
        dates = table.index[len(table) - len(values) :]
        if (is_holiday := find_filled_holidays(values)).any():
            values, dates = values[~is_holiday], dates[~is_holiday]
        repairs = repair_returns(values, infer_periods_per_year(dates))
        returns = pd.DataFrame(values, dates, table.columns, copy=False)
        if log:
            reject_invalid_cells(
                returns,
                returns.to_numpy() == -1,
                "Returns of -100%",
                "Their log return is undefined.",
            )
            returns = returns.transform(np.log1p)

        bad_ticks = label_cells(table, tick_cells)
        bad_ticks += label_cells(returns, repairs.bad_ticks)
        bad_ticks.sort(key=lambda tick: tick[1])
        repair_list = repairs.list_repairs(returns)
        returns.attrs.update(bad_ticks=bad_ticks, repairs=repair_list)
        _warn_of_faults(bad_ticks, repair_list)
        return returns

    def _select_common_days(self) -> pd.DataFrame:
        has_prices = self.value_type == "prices"
        return select_rows(self.table, find_common_days(self.table, has_prices), has_prices)


def _get_due_date(dates: pd.DatetimeIndex) -> pd.Timestamp:
    """Return the date of the row after `dates`: the next weekday, or the next period's date."""
    periods_per_year = infer_periods_per_year(dates)
    if periods_per_year not in CALENDAR_FREQUENCIES:
        return dates[-1] + pd.offsets.BDay()
    return dates[-1] + pd.Timedelta(days=round(CALENDAR_DAYS_PER_YEAR / periods_per_year))


def _parse_date(date: DateLike, parameter_name: str) -> pd.Timestamp:
    """Convert an ISO 8601 `date` to midnight of that day, without a time zone."""
    try:
        return pd.to_datetime(str(date), format="ISO8601").tz_localize(None).normalize()
    except (ValueError, AttributeError):
        raise ValueError(f"{parameter_name} must be a date, YYYY-MM-DD, not {date!r}.") from None


def _warn_of_faults(bad_ticks: list[tuple[str, str]], repairs: list[Repair]) -> None:
    messages = []
    if bad_ticks:
        locations = format_names([f"{asset} on {date}" for asset, date in bad_ticks])
        messages.append(
            f"Treated {len(bad_ticks)} bad tick(s) as missing: {locations}. See attrs['bad_ticks']."
        )
    if repairs:
        locations = format_names(
            [f"{asset} on {date} ({kind})" for asset, date, kind, _ in repairs]
        )
        messages.append(f"Made {len(repairs)} repair(s): {locations}. See attrs['repairs'].")
    if messages:
        warnings.warn(" ".join(messages), BadTickWarning, stacklevel=4)


def _convert_prices_to_returns(prices: FloatArray) -> tuple[FloatArray, Cells]:
    """Return (n_days - 1, n_assets) simple returns, and the cells of `prices` with a bad tick."""
    ratios = prices[1:] / prices[:-1]
    # Only the columns with a jump, or with an inner gap that may contain one, are searched.
    is_candidate = np.fmax.reduce(ratios, initial=1) >= MIN_JUMP_RATIO
    is_candidate |= np.fmin.reduce(ratios, initial=1) <= 1 / MIN_JUMP_RATIO
    is_missing = np.isnan(prices)
    if has_gaps := is_missing.any():
        gap_counts = (is_missing[:-1] > is_missing[1:]).sum(axis=0, dtype=np.int32)
        is_candidate |= gap_counts > is_missing[0]
    candidates = np.flatnonzero(is_candidate)
    rows, candidate_indices = find_cells(find_bad_ticks(np.log(prices[:, candidates])))
    columns = candidates[candidate_indices]
    # A bad tick is never the first or the last quote.
    ratios[rows - 1, columns] = ratios[rows, columns] = np.nan
    if has_gaps:
        starts, stops, gap_columns = find_holiday_gaps(is_missing)
        is_missing[rows, columns] = True
        is_valid = ~(is_missing[starts - 1, gap_columns] | is_missing[stops, gap_columns])
        gap_ratios = prices[stops, gap_columns] / prices[starts - 1, gap_columns]
        ratios[stops - 1, gap_columns] = np.where(is_valid, gap_ratios, np.nan)
    ratios -= 1
    return ratios, (rows, columns)


def _check_return_scale(table: pd.DataFrame, value_type: ValueType) -> None:
    """Raise `ValueError`, or warn, if the scale of `table` does not match `value_type`."""
    returns = table.to_numpy()
    if is_price_like(returns):
        raise ValueError(
            f"The values look like prices, not {value_type}: none is negative, and each is close "
            "to the previous one. Use values='prices' (--values)."
        )
    remedy = "Leave a missing return empty."
    if value_type == "returns":
        remedy += " If the file is in percent, use values='percent' (--values)."
    reject_invalid_cells(table, returns < -1, "Returns below -100%", remedy)
    observed_count = np.isfinite(returns).sum()
    if value_type == "returns" and (np.abs(returns) > 0.25).sum() > observed_count / 2:
        raise ValueError(
            "The values look like percentages: as fractions, most exceed 25% in magnitude. "
            "Use values='percent' (--values)."
        )
    if value_type == "percent" and (np.abs(returns) > 1e-3).sum() < 0.01 * observed_count:
        warnings.warn(
            "Hardly any return reaches 0.1%. If the file holds fractions, use values='returns'.",
            stacklevel=4,
        )
