"""The traded value by which universes rank assets."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk.data.liquidity import compute_traded_value


@pytest.fixture
def tables():
    """Closes and volumes for 30 days, of which the last 21 are in the window."""
    dates = pd.bdate_range("2024-01-02", periods=30)
    close = pd.DataFrame({"complete": 10.0, "volume_gaps": 20.0, "close_gaps": 5.0}, dates)
    volume = pd.DataFrame({"complete": 100.0, "volume_gaps": 100.0, "close_gaps": 240.0}, dates)
    volume.loc[dates[12:26], "volume_gaps"] = np.nan
    close.loc[dates[15:21], "close_gaps"] = np.nan
    return close, volume


@pytest.mark.parametrize(
    ("statistic", "expected_ranking"),
    [
        ("mean", [("volume_gaps", 2000), ("close_gaps", 1200), ("complete", 1000)]),
        ("sum", [("complete", 21 * 1000), ("close_gaps", 15 * 1200), ("volume_gaps", 7 * 2000)]),
    ],
)
def test_partial_gaps_reverse_the_ranking_between_mean_and_sum(tables, statistic, expected_ranking):
    traded_value = compute_traded_value(*tables, statistic)
    assert list(traded_value.sort_values(ascending=False).items()) == expected_ranking


@pytest.mark.parametrize(("statistic", "expected"), [("mean", 2000), ("sum", 42_000)])
def test_window_is_exactly_the_last_21_rows(tables, statistic, expected):
    close, volume = tables
    volume.iloc[-22, 0] = 1e9
    volume.iloc[-21, 0] = 2200
    assert compute_traded_value(close, volume, statistic)["complete"] == expected


@pytest.mark.parametrize(("statistic", "expected"), [("mean", 1000), ("sum", 4000)])
def test_history_shorter_than_the_window_uses_all_rows(tables, statistic, expected):
    close, volume = tables
    assert compute_traded_value(close[:4], volume[:4], statistic)["complete"] == expected


@pytest.mark.parametrize("statistic", ["mean", "sum"])
def test_asset_without_a_complete_day_has_zero_traded_value(tables, statistic):
    close, volume = tables
    close.iloc[::2, 0] = np.nan
    volume.iloc[1::2, 0] = np.nan
    assert compute_traded_value(close, volume, statistic)["complete"] == 0
