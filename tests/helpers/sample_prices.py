"""The sample price file, and the returns that every other layout of it must produce."""

import pandas as pd

from tests.helpers.oracle import assert_close
from tests.helpers.paths import CLEAN_PRICES, INPUTS

WIDE_CSV = CLEAN_PRICES.read_text("utf-8")
LONG_CSV = (INPUTS / "long_prices.csv").read_text("utf-8")
LAYOUT_NAMES = ["clean_wide", "assets_in_rows", "long_prices", "three_header_rows"]


def load_sample_prices():
    return pd.read_csv(CLEAN_PRICES, index_col=0, parse_dates=True)


def assert_sample_returns(returns, tolerance=1e-12):
    """Assert that `returns` equal the sample's simple returns, in any column order."""
    expected = load_sample_prices().pct_change()[1:]
    assert sorted(returns.columns) == sorted(expected.columns)
    assert returns.index.tolist() == expected.index.tolist()
    assert_close(returns[expected.columns], expected, tolerance)
