"""Histories written by an earlier release are still up to date: `build_key` is a stored format."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import ModelHistory
from gpu_mlrisk.cli.main import main
from tests.helpers.paths import CLEAN_PRICES, TESTS

HISTORIES = TESTS / "saved_histories"
OPTIONS = {
    "v1_adaptive": [],
    "v1_ml": ["-m", "3", "--estimation-universe", str(HISTORIES / "estimation_universe.csv")],
    "v1_independent": ["-m", "3", "--tail", "erank", "--independent"],
}


@pytest.mark.parametrize("name", OPTIONS)
def test_rerun_of_saved_history_builds_nothing(name, tmp_path, capsys):
    directory = shutil.copytree(HISTORIES / name, tmp_path / name)
    command = ["build", str(TESTS / "inputs/clean_wide.csv"), "-o", str(directory), "--json"]
    assert main([*command, "--lookback", "10", "--from", "2024-02-12", *OPTIONS[name]]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["built"], summary["kept"]) == ([], ["2024-02-12", "2024-02-13"])
    for path in (HISTORIES / name).iterdir():
        assert (directory / path.name).read_bytes() == path.read_bytes()
    assert ModelHistory(directory).on("2024-02-13").metadata["last_date"] == "2024-02-13"


@pytest.fixture
def saved_prices():
    return pd.read_csv(CLEAN_PRICES, index_col=0, dtype=str, keep_default_na=False)


@pytest.fixture
def rerun_build(tmp_path, capsys):
    """A function that builds on a copy of the adaptive history, and returns the JSON summary."""
    shutil.copytree(HISTORIES / "v1_adaptive", tmp_path / "models")

    def run_command(prices, *options, directory="models"):
        prices.to_csv(tmp_path / "prices.csv")
        command = ["build", str(tmp_path / "prices.csv"), "-o", str(tmp_path / directory)]
        assert main([*command, "--json", "--lookback", "10", "--from", "2024-02-12", *options]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.npz")}


def test_new_date_extends_saved_history_until_rebuild(rerun_build, saved_prices, tmp_path):
    saved_files = read_files(HISTORIES / "v1_adaptive")
    saved_prices.loc["2024-02-14"] = saved_prices.loc["2024-02-09"]
    summary = rerun_build(saved_prices)
    assert summary["built"] == ["2024-02-14"]
    assert summary["other_release"] == ["2024-02-12", "2024-02-13"]
    assert read_files(tmp_path / "models").items() > saved_files.items()
    assert not rerun_build(saved_prices)["built"]

    assert len(rerun_build(saved_prices, "--rebuild")["built"]) == 3
    assert read_files(tmp_path / "models/superseded/1") == saved_files
    rerun_build(saved_prices, directory="fresh")
    models = (ModelHistory(tmp_path / name).on("2024-02-14") for name in ("models", "fresh"))
    assert np.array_equal(*(model.to_dense() for model in models))


@pytest.mark.parametrize(
    "option", ["--lookback=8", "--lookback=12", "--seed=1", "--log", "-m3", "--horizon=1"]
)
def test_other_settings_supersede_saved_history(rerun_build, saved_prices, tmp_path, option):
    assert not rerun_build(saved_prices, option)["kept"]
    assert read_files(tmp_path / "models/superseded/1") == read_files(HISTORIES / "v1_adaptive")


def test_corrected_price_supersedes_saved_model(rerun_build, saved_prices):
    saved_prices.iloc[-1, 0] = str(float(saved_prices.iloc[-1, 0]) * 1.01)
    summary = rerun_build(saved_prices)
    assert (summary["kept"], list(summary["superseded"])) == (["2024-02-12"], ["2024-02-13"])


def test_difference_in_cleaned_window_keeps_saved_model(rerun_build, saved_prices, tmp_path):
    saved_prices.iloc[-4, 0] = ""
    assert rerun_build(saved_prices)["unverified"] == ["2024-02-12", "2024-02-13"]
    assert read_files(tmp_path / "models") == read_files(HISTORIES / "v1_adaptive")


@pytest.mark.parametrize("option", ["--horizon=21", "--horizon=none"])
def test_default_and_static_horizons_keep_saved_history(rerun_build, saved_prices, option):
    assert not rerun_build(saved_prices, option)["built"]
