import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import simulate_market


@pytest.fixture
def close():
    """85 closes of 20 assets with frequent crashes. S03 has a gap, and S04 ends at row 70."""
    pytest.importorskip("arch")
    prices = 50 * np.exp(5 * simulate_market(20, 85, 2).returns.cumsum())
    prices.iloc[30, 3] = np.nan
    prices.iloc[70:, 4] = np.nan
    return prices


@pytest.fixture
def sectors(close):
    """The first ten assets are in sector "a", and the others in "b"."""
    return pd.Series(["a"] * 10 + ["b"] * 10, close.columns)
