"""The distinction between bad ticks and valid price jumps."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import BadTickWarning
from tests.helpers.oracle import assert_close


@pytest.mark.parametrize("value_type", ["prices", "returns"])
@pytest.mark.parametrize("multipliers", [[0.01], [4], [10, 10]], ids=str)
def test_bad_ticks_are_masked_and_reported(read_as_csv, prices, multipliers, value_type):
    bad_rows = slice(10, 10 + len(multipliers))
    masked_prices = prices.copy()
    masked_prices.iloc[bad_rows, 1] = np.nan
    prices.iloc[bad_rows, 1] *= multipliers
    with pytest.warns(BadTickWarning, match="BBB on 2024-01-16"):
        returns = read_as_csv(prices if value_type == "prices" else prices.pct_change(), value_type)
    expected_ticks = [("BBB", f"{date:%Y-%m-%d}") for date in prices.index[bad_rows]]
    assert returns.attrs["bad_ticks"] == expected_ticks
    pd.testing.assert_frame_equal(returns, read_as_csv(masked_prices))


@pytest.mark.parametrize("multipliers", [[2.2], [0.41] * 21, [3.5, 6], [5, 2.5]], ids=str)
def test_valid_jumps_are_not_masked(read_as_csv, prices, multipliers):
    prices.iloc[10 : 10 + len(multipliers), 1] *= multipliers
    assert_close(read_as_csv(prices), prices.pct_change()[1:])
