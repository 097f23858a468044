"""The conversion of prices to returns, and the `as_of` date."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import StaleDataError, read_returns
from gpu_mlrisk.data.returns import Quotes
from tests.helpers.oracle import assert_close
from tests.helpers.paths import CLEAN_PRICES, INPUTS


def test_simple_returns_equal_pct_change(prices):
    returns = read_returns(CLEAN_PRICES)
    assert {"NA", "TRUE", "0700", "MÜV2"} < set(returns.columns)
    assert returns.index.tolist() == prices.index[1:].tolist()
    assert_close(returns, prices.pct_change()[1:], 1e-15)


def test_log_returns_equal_log_price_differences(prices):
    assert_close(read_returns(CLEAN_PRICES, log=True), np.log(prices).diff()[1:], 1e-12)


@pytest.mark.parametrize(("value_type", "scale"), [("returns", 1), ("percent", 100)])
def test_returns_are_read_as_fractions(read_as_csv, prices, value_type, scale):
    returns = prices.pct_change()
    assert_close(read_as_csv(scale * returns, value_type), returns[1:])


def test_percent_file_with_title_matches_sample(sample_returns):
    returns = read_returns(INPUTS / "percent_returns_with_title.csv", "percent")
    pd.testing.assert_frame_equal(returns, sample_returns, atol=1e-4)


def test_price_gap_makes_the_next_return_missing(read_as_csv, prices):
    prices.iloc[5:8, 0] = np.nan
    assert np.flatnonzero(read_as_csv(prices)["AAA"].isna()).tolist() == [4, 5, 6, 7]


@pytest.mark.filterwarnings("ignore::gpu_mlrisk.BadTickWarning")
def test_as_of_ignores_later_rows(read_as_csv, prices):
    prices.iloc[10, 1] *= 10
    prices.iloc[20, 2] = -1
    assert read_as_csv(prices, as_of="2024-01-16").equals(read_as_csv(prices[:11]))


def test_as_of_on_sunday_accepts_data_ending_on_friday(read_as_csv, prices):
    assert read_as_csv(prices[:9], as_of="2024-01-14").equals(read_as_csv(prices[:9]))


@pytest.mark.parametrize(
    ("as_of", "error_type", "message"),
    [
        ("2024-02-14", StaleDataError, "runs from"),
        ("2023-01-01", ValueError, "runs from"),
        ("1/2/24", ValueError, "YYYY"),
    ],
)
def test_invalid_as_of_raises(read_as_csv, prices, as_of, error_type, message):
    with pytest.raises(ValueError, match=message) as error:
        read_as_csv(prices, as_of=as_of)
    assert error.type is error_type


def test_last_prices_are_the_last_quotes(prices):
    prices.iloc[-5:, 0] = prices.iloc[:, 1] = np.nan
    last_prices = Quotes(prices, "prices").get_last_prices()
    pd.testing.assert_series_equal(last_prices, prices.ffill().iloc[-1], check_names=False)
    assert Quotes(prices.pct_change(), "returns").get_last_prices() is None


@pytest.mark.parametrize(
    ("frequency", "current_date", "stale_date"),
    [("W-FRI", "2024-06-06", "2024-06-07"), ("ME", "2024-06-28", "2024-06-30")],
)
def test_data_is_current_until_its_next_period(frequency, current_date, stale_date):
    dates = pd.date_range(end="2024-05-31", periods=6, freq=frequency)
    prices = pd.DataFrame({"A": [10, 10.2, 10.1, 10.4, 10.3, 10.5]}, dates)
    assert len(read_returns(prices, as_of=current_date)) == 5
    with pytest.raises(StaleDataError):
        read_returns(prices, as_of=stale_date)
