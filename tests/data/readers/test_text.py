"""The detection of the delimiter, the header and stacked tables in text."""

import re

import pandas as pd
import pytest

from gpu_mlrisk import read_returns
from tests.helpers.paths import INPUTS
from tests.helpers.sample_prices import LAYOUT_NAMES, LONG_CSV, WIDE_CSV, assert_sample_returns

DIALECTS = {
    "crlf and bom": "\ufeff" + WIDE_CSV.replace("\n", "\r\n"),
    "cr": WIDE_CSV.replace("\n", "\r"),
    "tabs": WIDE_CSV.replace(",", "\t"),
    "title and footer": "Prices, adjusted\n2024-02-14,,\n\n" + WIDE_CSV + "\nSource: a vendor\n",
    "empty rows and columns": WIDE_CSV.replace("\n", ",,\n") + "," * 14 + "\n",
    "padded": WIDE_CSV.replace(",", " , "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', WIDE_CSV),
    "dates last": re.sub(r"(?m)^([^,]+),(.+)$", r"\2,\1", WIDE_CSV),
    "no date header": WIDE_CSV.removeprefix("date,"),
}


def convert_to_german_locale(text):
    """Use semicolons and decimal commas, and add a byte order mark, a title and a footnote."""
    lines = [
        ";".join(cell.replace(".", ",") if cell[:1].isdigit() else cell for cell in line.split(","))
        for line in text.splitlines()
    ]
    return "\r\n".join(["\ufeffKurse;;", "", *lines, ";;", "Quelle: Bank 2024", ""])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_matches_sample(read_as_csv, sample_returns, dialect):
    pd.testing.assert_frame_equal(read_as_csv(DIALECTS[dialect]), sample_returns)


@pytest.mark.parametrize("layout", LAYOUT_NAMES)
def test_each_layout_in_german_locale_matches_sample(read_as_csv, layout):
    text = (INPUTS / f"{layout}.csv").read_text("utf-8")
    assert_sample_returns(read_as_csv(convert_to_german_locale(text)))


def test_semicolon_file_in_descending_order_matches_sample(sample_returns):
    returns = read_returns(INPUTS / "semicolon_newest_first.csv")
    pd.testing.assert_frame_equal(returns, sample_returns)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(WIDE_CSV[:-30], "may be truncated", id="truncated"),
        pytest.param(WIDE_CSV.partition("\n")[2], "No header", id="no header"),
        pytest.param("", "No header", id="empty"),
    ],
)
def test_incomplete_file_raises(read_as_csv, text, message):
    with pytest.raises(ValueError, match=message):
        read_as_csv(text)


def test_repeated_header_of_concatenated_files_is_ignored(read_as_csv):
    lines = LONG_CSV.splitlines(keepends=True)
    assert_sample_returns(read_as_csv("".join(lines[:32] + lines[:1] + lines[32:])))


def test_stacked_tables_require_table_option(read_as_csv, prices):
    text = f"Value weighted\n{(prices + 9).to_csv()}\nEqual weighted\n{prices.to_csv()}\nThe end\n"
    message = r"2 tables: 1 'Value weighted', 2 'Equal weighted'.*--table"
    with pytest.raises(ValueError, match=message):
        read_as_csv(text)
    assert_sample_returns(read_as_csv(text, table=2))
    assert_sample_returns(read_as_csv(text, table="Equal weighted"))


def test_first_row_with_an_invalid_date_is_not_a_header(read_as_csv):
    with pytest.raises(ValueError, match="no date: its date cell is '2024-O1-02'"):
        read_as_csv(WIDE_CSV.replace("2024-01-02", "2024-O1-02"))
