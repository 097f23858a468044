"""Locations of the checkout and of the committed test data."""

from pathlib import Path

TESTS = Path(__file__).parent.parent
ROOT = TESTS.parent
INPUTS = TESTS / "inputs"
CLEAN_PRICES = INPUTS / "clean_wide.csv"
