"""The parsing of dates and numbers."""

import re

import pandas as pd
import pytest

from gpu_mlrisk import read_returns
from tests.helpers.oracle import assert_close
from tests.helpers.sample_prices import WIDE_CSV

DATE_FORMATS = [
    *("%Y%m%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%d-%b-%y", "%d %B %Y"),
    *('"%b %d, %Y"', "%Y-%m-%d 00:00:00-05:00", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 0:00"),
]


def reformat_dates(text, date_format):
    return re.sub(
        r"(?m)^\d{4}-\d\d-\d\d", lambda match: pd.Timestamp(match[0]).strftime(date_format), text
    )


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_each_date_format_is_inferred(read_as_csv, sample_returns, date_format):
    returns = read_as_csv(reformat_dates(WIDE_CSV, date_format))
    pd.testing.assert_frame_equal(returns, sample_returns)


def test_currency_signs_and_thousands_separators_are_ignored(read_as_csv, sample_returns):
    text = re.sub(r"\d+\.\d+", lambda match: f'"${float(match[0]):,}"', WIDE_CSV)
    pd.testing.assert_frame_equal(read_as_csv(text), sample_returns)


def test_ambiguous_dates_require_date_format_option(read_as_csv, sample_returns):
    # No day of the month in the first 7 rows exceeds 12.
    text = "\n".join(reformat_dates(WIDE_CSV, "%d/%m/%Y").splitlines()[:8])
    with pytest.raises(ValueError, match="date_format"):
        read_as_csv(text)
    assert read_as_csv(text, date_format="%d/%m/%Y").equals(sample_returns[:6])


def test_ambiguous_numbers_require_decimal_option(read_as_csv):
    text = "date;A\n2024-01-02;1,250\n2024-01-03;990\n"
    with pytest.raises(ValueError, match="--decimal"):
        read_as_csv(text)
    assert read_as_csv(text, decimal=".").iloc[0, 0] == 990 / 1250 - 1


@pytest.mark.parametrize(
    ("cell", "replacement", "message"),
    [
        ("49.47", "halted", r"'halted' \(BBB on 2024-01-03\)"),
        ("2024-01-04", "2024-01-44", "2024-01-44"),
    ],
)
def test_unparsable_cell_is_quoted_in_the_error(read_as_csv, cell, replacement, message):
    with pytest.raises(ValueError, match=message):
        read_as_csv(WIDE_CSV.replace(cell, replacement))


def test_spreadsheet_day_numbers_require_a_date_header(read_as_csv, prices, sample_returns):
    table = prices.set_axis(45293 + (prices.index - prices.index[0]).days)
    pd.testing.assert_frame_equal(read_as_csv(table), sample_returns)
    with pytest.raises(ValueError, match="No header above a column of dates"):
        read_as_csv(table.rename_axis("permno"))


@pytest.mark.parametrize("date_format", ["%d-%b-%Y", "%d %B %Y"])
@pytest.mark.parametrize("start_date", ["2024-01-15", "2024-05-15"])
def test_uppercase_month_names_are_inferred(read_as_csv, prices, date_format, start_date):
    dates = pd.bdate_range(start_date, periods=len(prices))
    returns = read_as_csv(prices.set_axis(dates.strftime(date_format).str.upper()))
    assert returns.index.tolist() == dates[1:].tolist()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#WERT!"])
def test_spreadsheet_error_is_a_missing_price(tmp_path, error, row, suffix):
    dates = pd.bdate_range("2024-01-02", periods=5)
    prices = pd.DataFrame({"A": [10.0, 10.1, 10.3, 10.2, 10.4], "B": [7, 7.1, 7, 7.2, 7.1]}, dates)
    cells = prices.astype(object)
    cells.iloc[row, 0], prices.iloc[row, 0] = error, None
    path = tmp_path / f"prices{suffix}"
    (cells.to_csv if suffix == ".csv" else cells.to_excel)(path)
    assert_close(read_returns(path).fillna(9), (prices / prices.shift() - 1)[1:].fillna(9))


@pytest.mark.parametrize("unit", ["s", "ms"])
@pytest.mark.parametrize("start", ["2001-09-06", "2024-01-02 14:30"])
def test_unix_time_is_parsed(tmp_path, unit, start):
    dates = pd.bdate_range(start, periods=4, normalize=False)
    prices = pd.DataFrame({"time": dates.as_unit(unit).asi8, "A": [10, 10.1, 10.3, 10.2]})
    prices.to_csv(tmp_path / "prices.csv", index=False)
    assert read_returns(tmp_path / "prices.csv").index.tolist() == dates[1:].tolist()
