"""Fixtures of the tests that read prices and returns."""

import pytest

from gpu_mlrisk import read_returns
from tests.helpers.paths import CLEAN_PRICES
from tests.helpers.sample_prices import load_sample_prices


@pytest.fixture
def prices():
    """A mutable copy of the sample prices: 31 days of 12 assets."""
    return load_sample_prices()


@pytest.fixture
def sample_returns():
    """The result of `read_returns` for the sample file."""
    return read_returns(CLEAN_PRICES)


@pytest.fixture
def read_as_csv(tmp_path):
    """A function that writes text or a frame to a CSV file, and calls `read_returns` on it."""

    def write_and_read(content, *arguments, **options):
        text = content if isinstance(content, str) else content.to_csv()
        path = tmp_path / "file.csv"
        path.write_bytes(text.encode())
        return read_returns(path, *arguments, **options)

    return write_and_read
