import pytest

from gpu_mlrisk import simulate_market


@pytest.fixture
def returns():
    """12 named assets over 200 days."""
    return simulate_market(12, 200, 3).returns
