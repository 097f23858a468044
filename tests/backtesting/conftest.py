import numpy as np
import pytest

from tests.helpers.backtests import create_price_tables


@pytest.fixture
def price_tables():
    return create_price_tables()


@pytest.fixture(params=["complete_volumes", "missing_volumes"])
def liquidity_tables(request, price_tables):
    """Price tables, with and without missing volumes that make mean and sum rank differently."""
    if request.param == "missing_volumes":
        price_tables["volume"].iloc[np.arange(44) % 5 > 0, :15] = np.nan
    return price_tables
