"""Values that are invalid, or that do not match the declared value type."""

import pytest

from tests.helpers.sample_prices import WIDE_CSV


@pytest.mark.parametrize(
    ("price", "message"),
    [
        ("0", "at or below zero: BBB on 2024-01-03"),
        ("-49.47", "at or below zero: BBB"),
        ("inf", "Infinite values: BBB"),
    ],
)
def test_invalid_price_error_names_the_asset(read_as_csv, price, message):
    with pytest.raises(ValueError, match=message):
        read_as_csv(WIDE_CSV.replace("49.47", price))


@pytest.mark.parametrize(
    ("actual_type", "declared_type", "message"),
    [
        ("returns", "prices", "look like returns"),
        ("gross_returns", "prices", "gross returns"),
        ("prices", "returns", "look like prices"),
        ("prices", "percent", "look like prices"),
        ("percent", "returns", "values='percent'"),
        ("prices", "levels", "values must be"),
    ],
)
def test_mismatched_value_type_raises(read_as_csv, prices, actual_type, declared_type, message):
    returns = prices.pct_change()
    tables = {
        "prices": prices,
        "returns": returns,
        "gross_returns": 1 + returns,
        "percent": 100 * returns,
    }
    with pytest.raises(ValueError, match=message):
        read_as_csv(tables[actual_type], declared_type)


def test_fractions_declared_as_percent_warn(read_as_csv, prices):
    with pytest.warns(UserWarning, match="fractions"):
        read_as_csv(prices.pct_change()[1:], "percent")
