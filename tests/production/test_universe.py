"""Point-in-time universes, from a membership file or from traded value."""

from pathlib import Path

import numpy as np
import pytest

from gpu_mlrisk import ModelHistory, RiskModel
from gpu_mlrisk.cli.main import main

INTERVALS_CSV = """\
asset,start,end
S03,,
S04,2020-01-01,2020-02-28
S05,2020-03-02,
S06,2019-01-01,
S04,2020-03-20,
"""
SNAPSHOTS_CSV = """\
date;asset
01.01.2020;S03
01.01.2020;S04
01.01.2020;S06
02.03.2020;S03
02.03.2020;S05
02.03.2020;S06
20.03.2020;S03
20.03.2020;S04
20.03.2020;S05
20.03.2020;S06
"""


@pytest.mark.parametrize("csv_text", [INTERVALS_CSV, SNAPSHOTS_CSV], ids=["intervals", "snapshots"])
def test_membership_file_selects_assets_by_date(run_build, csv_text):
    Path("members.csv").write_text(csv_text)
    run_build("models", "--universe members.csv")
    expected_assets = {
        "2020-02-28": ["S03", "S04", "S06"],
        "2020-03-02": ["S03", "S05", "S06"],
        "2020-03-20": ["S03", "S04", "S05", "S06"],
    }
    history = ModelHistory("models")
    assert {date: list(history.on(date).assets) for date in expected_assets} == expected_assets


def test_liquidity_universe_ranks_by_sum_of_traded_value(prices):
    prices.volume.iloc[-21:-8, ::2] = np.nan
    prices.volume.to_csv("data/volume.csv")
    options = "--universe 25 --estimation-universe 10 --lookback 20 -o model.npz"
    command = ["build", "data", *options.split()]
    assert main([*command, "--as-of", "2020-03-20"]) == 0
    assert main([*command, "--previous", "model.npz"]) == 0
    risk_model = RiskModel.load("model.npz")
    assert risk_model.metadata["age"] == 3
    traded_value = (prices.close * prices.volume).tail(21)
    estimation_assets = risk_model.treatment.query("estimation").index
    for assets, n_assets in (risk_model.assets, 25), (estimation_assets, 10):
        assert set(assets) == set(traded_value.sum().nlargest(n_assets).index)
        assert set(assets) != set(traded_value.mean().nlargest(n_assets).index)


def test_liquidity_universe_excludes_asset_inactive_for_five_days(prices):
    prices.volume[["S10", "S11"]] *= 1e6
    prices.volume.iloc[-5:, 10] = prices.volume.iloc[-4:, 11] = np.nan
    prices.volume.to_csv("data/volume.csv")
    assert main(["build", "data", "--universe", "10", "--lookback", "20", "-o", "model.npz"]) == 0
    assets = RiskModel.load("model.npz").assets
    assert "S10" not in assets
    assert "S11" in assets
