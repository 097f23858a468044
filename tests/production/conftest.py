import json
from pathlib import Path

import numpy as np
import pytest

from gpu_mlrisk import simulate_prices
from gpu_mlrisk.cli.main import main


@pytest.fixture
def prices(tmp_path, monkeypatch):
    """Prices from 2020-01-02 to 2020-03-25, also saved in `data/` of a temporary working directory.

    S00 is listed late, S01 is delisted, and S02 has a bad tick in row 40.
    """
    monkeypatch.chdir(tmp_path)
    prices = simulate_prices(40, 60, 4)[0]
    prices.close.iloc[:30, 0] = prices.close.iloc[25:, 1] = np.nan
    prices.close.iloc[40, 2] /= 100
    Path("data").mkdir()
    prices.close.to_csv("data/close.csv")
    prices.volume.to_csv("data/volume.csv")
    return prices


@pytest.fixture
def create_build_command(prices):
    """A function that returns the arguments to build a history of `prices` in a directory."""

    def create_command(output_directory, extra_options=""):
        options = f"--lookback 12 --from 2020-01-24 -m 10 --json {extra_options}"
        return ["build", "data", "-o", output_directory, *options.split()]

    return create_command


@pytest.fixture
def run_build(create_build_command, capsys):
    """A function that builds a history of `prices` and returns the command's JSON summary."""

    def run_command(output_directory, extra_options=""):
        assert main(create_build_command(output_directory, extra_options)) == 0
        return json.loads(capsys.readouterr().out)

    return run_command
