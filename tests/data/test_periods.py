"""The periods per year, from all dates and from the endpoints that a version 1 file stores."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.tseries.holiday import USFederalHolidayCalendar

from gpu_mlrisk import AdaptiveCovariance
from gpu_mlrisk.data.periods import infer_periods_from_range, infer_periods_per_year
from tests.helpers.paths import TESTS

WEEKDAYS = pd.bdate_range("2019-01-01", "2021-12-31")
TRADING_DAYS = WEEKDAYS.difference(USFederalHolidayCalendar().holidays("2019", "2022"))


def build_sessions(days, first_time, bar_length, n_bars):
    offsets = pd.timedelta_range(first_time, periods=n_bars, freq=bar_length)
    return pd.DatetimeIndex(np.add.outer(days.to_numpy(), offsets.to_numpy()).ravel())


def select_last_trading_days(frequency):
    return pd.DatetimeIndex(TRADING_DAYS.to_series().resample(frequency).last())


CALENDARS = {
    "trading days": (TRADING_DAYS, 252),
    "seven days": (pd.date_range("2020-01-01", periods=400), 365),
    "weeks": (select_last_trading_days("W"), 52),
    "every fifth trading day": (TRADING_DAYS[::5], 52),
    "fortnights": (select_last_trading_days("2W"), 26),
    "months": (select_last_trading_days("ME"), 12),
    "quarters": (pd.date_range("2010-01-01", periods=40, freq="QE"), 4),
    "years": (pd.date_range("1990-01-01", periods=30, freq="YE"), 1),
    "hours": (build_sessions(TRADING_DAYS[:60], "9h30min", "h", 7), 1764),
    "hours of seven days": (pd.date_range("2020-01-04", periods=24 * 30, freq="h"), 8760),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_calendar_gives_its_periods_per_year(name):
    dates, expected = CALENDARS[name]
    localized = dates.tz_localize("Asia/Tokyo")
    for labels in dates, dates[::-1], localized, dates.astype(str), dates.astype(object):
        assert infer_periods_per_year(labels) == expected
    assert infer_periods_from_range(str(dates[0]), str(dates[-1]), len(dates)) == expected


@given(name=st.sampled_from(list(CALENDARS)), seed=st.integers(0, 2**32))
def test_missing_rows_and_a_long_gap_do_not_change_the_result(name, seed):
    dates, expected = CALENDARS[name]
    is_kept = np.random.default_rng(seed).random(len(dates)) > (0.01 if expected > 365 else 0.1)
    is_kept[len(dates) // 3 : len(dates) // 2] = False
    assert infer_periods_per_year(dates[is_kept]) == expected


@pytest.mark.parametrize("n_days", [3, 4, 5, 8, 21])
def test_every_short_window_of_trading_days_is_daily(n_days):
    for start in range(260):
        dates = TRADING_DAYS[start : start + n_days]
        assert infer_periods_per_year(dates) == 252
        assert infer_periods_from_range(str(dates[0]), str(dates[-1]), n_days) == 252


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (None, 252),
        (pd.RangeIndex(30), 252),
        (pd.Index(["a", "b", "c"]), 252),
        (pd.period_range("2020-01", periods=9, freq="M"), 12),
        (pd.Index(["1/31/2020", "2/29/2020", "3/31/2020"]), 12),
        (pd.Index([20200103, 20200110, 20200117]), 52),
        (pd.Index(pd.date_range("2020-01-03", periods=9, freq="W").date), 52),
        (pd.bdate_range("2020-01-01", periods=60, freq="C", weekmask="Sun Mon Tue Wed Thu"), 252),
        (build_sessions(TRADING_DAYS[:1], "9h30min", "5min", 30), 252 * 78),
        (build_sessions(TRADING_DAYS[:20], "23h", "h", 6), 252 * 6),
    ],
)
def test_other_labels_and_sessions(labels, expected):
    assert infer_periods_per_year(labels) == expected


@pytest.mark.parametrize(("name", "expected"), [("hourly", 1764), ("monthly", 12)])
def test_fit_stores_the_periods_of_a_file(name, expected):
    prices = pd.read_csv(TESTS / f"inputs/faults/{name}.csv", index_col=0)
    model = AdaptiveCovariance().fit(prices.pct_change()).risk_model_
    assert model.periods_per_year == model.folds[0].model.periods_per_year == expected
    metadata = model.metadata
    endpoints = metadata["first_date"], metadata["last_date"]
    assert infer_periods_from_range(*endpoints, metadata["n_days"]) == expected
