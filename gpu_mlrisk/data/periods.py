"""Infer the number of return periods in a year from the dates of the returns."""

import contextlib

import numpy as np
import pandas as pd

from .readers.cells import DATE_PATTERN, parse_dates

TRADING_DAYS_PER_YEAR = 252.0
"""The periods per year of a five-day week, and the default without dates."""
SIX_DAY_WEEK_DAYS_PER_YEAR = 302.0
CALENDAR_DAYS_PER_YEAR = 365.0
CALENDAR_FREQUENCIES = (52.0, 26.0, 24.0, 12.0, 6.0, 4.0, 2.0, 1.0)
FREQUENCY_TOLERANCE = 0.1
"""A rate within this relative distance of one of `CALENDAR_FREQUENCIES` is rounded to it."""
MIN_SESSION_LENGTH = np.timedelta64(390, "m")
"""The session length that is assumed for intraday dates that may contain no complete session."""


def convert_to_dates(labels: pd.Index | None) -> pd.DatetimeIndex | None:
    """Return row `labels` as dates, or None unless all are dates, periods or unambiguous text."""
    if labels is None or not len(labels) or labels.inferred_type == "mixed":
        return None
    dates = None
    if isinstance(labels, pd.PeriodIndex):
        dates = labels.to_timestamp()
    elif labels.inferred_type in ("datetime64", "datetime", "date"):
        with contextlib.suppress(ValueError):  # mixed time zones
            dates = labels if isinstance(labels, pd.DatetimeIndex) else pd.DatetimeIndex(labels)
    elif labels.inferred_type in ("string", "integer") and DATE_PATTERN.fullmatch(str(labels[0])):
        with contextlib.suppress(ValueError):
            dates = parse_dates(pd.Series(labels).astype(str), None)
    return None if dates is None or dates.hasnans else dates


def infer_periods_per_year(dates: pd.Index | None) -> float:
    """Infer the sampling frequency of returns from their row labels, in any order.

    The rule uses medians, so holidays, gaps and shortened sessions do not change the result.

    Returns
    -------
    periods_per_year : float
        252 for trading days or without dates, 365 for a seven-day week, 52 for weeks, 12 for
        months and 4 for quarters. For intraday dates, the days per year times the rows per day.
    """
    timestamps = convert_to_dates(dates)
    if timestamps is None:
        return TRADING_DAYS_PER_YEAR
    times = np.unique(timestamps.tz_localize(None).to_numpy())
    days, row_counts = np.unique(times.astype("M8[D]"), return_counts=True)
    if len(days) > 2:  # The first and the last session can be partial.
        rows_per_day = _compute_lower_median(row_counts[1:-1])
    elif len(times) > len(days):
        rows_per_day = max(
            int(row_counts.max()), round(MIN_SESSION_LENGTH / np.median(np.diff(times)))
        )
    else:
        rows_per_day = 1
    return float(rows_per_day) * _infer_days_per_year(days, row_counts)


def infer_periods_from_range(first_date: str | None, last_date: str | None, n_rows: int) -> float:
    """Infer the periods per year from only the first date, the last date and the row count."""
    endpoints = convert_to_dates(pd.Index([first_date, last_date])) if last_date else None
    if endpoints is None or n_rows < 2:
        return TRADING_DAYS_PER_YEAR
    first_day, last_day = np.sort(endpoints.tz_localize(None).to_numpy().astype("M8[D]"))
    n_days = int((last_day - first_day).astype(np.int64)) + 1
    n_weekdays = int(np.busday_count(first_day, last_day + np.timedelta64(1, "D")))
    if n_rows > n_days:
        if not np.is_busday([first_day, last_day]).all():
            return CALENDAR_DAYS_PER_YEAR * round(n_rows / n_days)
        n_sessions = np.ceil(n_weekdays * TRADING_DAYS_PER_YEAR / 261)
        return TRADING_DAYS_PER_YEAR * round(float(n_rows / n_sessions))
    if 2 * n_rows > n_days + n_weekdays:
        return CALENDAR_DAYS_PER_YEAR
    if n_rows - 1 > 0.6 * (n_weekdays - 1):
        return TRADING_DAYS_PER_YEAR
    mean_gap = (n_days - 1) / (n_rows - 1)
    return _convert_gap_to_frequency(mean_gap, mean_gap)


def count_periods(n_trading_days: int, periods_per_year: float) -> int:
    """Return the number of periods, at least 1, that span `n_trading_days` trading days."""
    return max(1, round(n_trading_days * periods_per_year / TRADING_DAYS_PER_YEAR))


def _infer_days_per_year(days: np.ndarray, row_counts: np.ndarray) -> float:
    """Return the yearly rate of the sorted, unique `days`, which have `row_counts` rows."""
    gaps = np.diff(days).astype(np.int64)
    if not len(gaps):
        return TRADING_DAYS_PER_YEAR
    if _compute_lower_median(np.busday_count(days[:-1], days[1:])) > 1:
        median_gap = _compute_lower_median(gaps)
        return _convert_gap_to_frequency(median_gap, gaps[gaps <= 3 * median_gap].mean())
    weekdays = (days.astype(np.int64) + 3) % 7  # Monday is 0, and 1970-01-01 is a Thursday.
    weekday_counts = np.bincount(weekdays, row_counts, minlength=7)
    n_open_weekdays = (2 * weekday_counts > weekday_counts.max()).sum()
    if n_open_weekdays == 7 or (gaps.max() == 1 and weekday_counts[5:].all()):
        return CALENDAR_DAYS_PER_YEAR
    return SIX_DAY_WEEK_DAYS_PER_YEAR if n_open_weekdays == 6 else TRADING_DAYS_PER_YEAR


def _convert_gap_to_frequency(median_gap: float, mean_gap: float) -> float:
    """Return the calendar frequency that matches either gap in days, or else the mean rate."""
    for gap in median_gap, mean_gap:
        errors = np.abs(np.multiply(CALENDAR_FREQUENCIES, gap / 365.25) - 1)
        if errors.min() <= FREQUENCY_TOLERANCE:
            return CALENDAR_FREQUENCIES[errors.argmin()]
    return round(float(365.25 / mean_gap), 1)


def _compute_lower_median(counts: np.ndarray) -> int:
    return int(np.sort(counts)[(len(counts) - 1) // 2])
