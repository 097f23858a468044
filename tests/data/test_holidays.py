"""The removal of rows that are market holidays."""

import pandas as pd


def test_sparse_and_forward_filled_holidays_are_dropped(read_as_csv, prices):
    with_holidays = prices.copy()
    with_holidays.loc[pd.Timestamp("2024-01-06"), "AAA"] = 19.0
    with_holidays.loc[pd.Timestamp("2024-01-13")] = prices.loc["2024-01-12"]
    assert read_as_csv(with_holidays).equals(read_as_csv(prices))
