"""The validation of the price tables of a backtest."""

import pytest

from gpu_mlrisk import Prices, read_prices
from tests.helpers.backtests import create_price_tables


def test_returns_passed_as_close_raise_value_error():
    with pytest.raises(ValueError, match="look like returns"):
        Prices(create_price_tables()["close"].pct_change())


def test_open_without_common_assets_raises_value_error():
    tables = create_price_tables()
    with pytest.raises(ValueError, match="open has no value"):
        Prices(tables["close"], tables["open"].add_prefix("x"))


def test_directory_without_tables_raises_value_error(tmp_path):
    (tmp_path / "script.py").touch()
    with pytest.raises(ValueError, match="holds no CSV"):
        read_prices(tmp_path)
