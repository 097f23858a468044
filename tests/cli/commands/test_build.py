"""The `build` command, for a single model."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import (
    AdaptiveCovariance,
    MLRiskCovariance,
    RiskModel,
    read_returns,
    simulate_market,
    simulate_prices,
)
from tests.helpers.command_line import run_cli
from tests.helpers.paths import CLEAN_PRICES, ROOT, TESTS


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "model.npz"


def test_build_matches_estimator(output_path, capsys):
    options = (
        "--lookback 10 --as-of 2024-02-01 -k 4 -m 7 --n-iterations 2 --tail rebonato "
        "--weights distance --n-consensus 2 --seed 5 --backend numpy --log"
    )
    assert run_cli("build", CLEAN_PRICES, "-o", output_path, *options.split()) == 0
    returns = read_returns(CLEAN_PRICES, log=True)[:"2024-02-01"][-10:]
    expected = MLRiskCovariance(4, 7, 2, "rebonato", "distance", 2, None, "numpy", 5).fit(returns)
    assert np.array_equal(RiskModel.load(output_path).to_dense(), expected.covariance_)
    stdout, stderr = capsys.readouterr()
    assert re.search(r"Assets +12\nDates +2024-01-19 to 2024-02-01 \(10 days\)", stdout)
    assert re.search(r"Back end +numpy", stdout)
    assert not stderr


def test_summary_reports_gaps_bad_ticks_and_short_history(tmp_path, output_path, capsys):
    input_path = tmp_path / "bad_tick.csv"
    input_path.write_text(CLEAN_PRICES.read_text("utf-8").replace("49.47", "0.49"), "utf-8")
    assert run_cli("build", input_path, "-o", output_path, "--lookback", 99, "-k", 1) == 0
    stdout, stderr = capsys.readouterr()
    assert "1 of the assets (1 gaps)" in stdout
    assert "BBB on 2024-01-03" in stdout
    assert stderr == "warning: --lookback is 99, but there are only 30 days of returns.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "No such file"),
        ([CLEAN_PRICES, "--values", "returns"], "look like prices"),
        ([CLEAN_PRICES, "--lookback", 2], "at least 3 days"),
        ([CLEAN_PRICES, "--as-of", "2010-01-01"], "--as-of"),
        ([CLEAN_PRICES, "-o", "absent/model.npz"], "directory absent does not exist"),
        ([CLEAN_PRICES, "--every", 2], "require --from"),
        ([CLEAN_PRICES, "--independent"], "require --from"),
        ([CLEAN_PRICES, "--horizon", 5, "-k", 2], "only to the adaptive model"),
        ([CLEAN_PRICES, "--rebuild"], "require --from"),
        ([CLEAN_PRICES, "--cash", "USD"], "--cash names USD"),
        ([CLEAN_PRICES, "--from", "2024-02-01", "--previous", "old.npz"], "--previous cannot"),
    ],
)
def test_failure_prints_one_line_and_writes_nothing(output_path, capsys, arguments, message):
    assert run_cli("build", "-o", output_path, *arguments) == 1
    assert re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)
    assert not output_path.exists()


def test_build_does_not_overwrite_input(tmp_path):
    input_path = Path(shutil.copy(CLEAN_PRICES, tmp_path))
    assert run_cli("build", input_path, "-o", input_path) == 1
    assert input_path.read_bytes() == CLEAN_PRICES.read_bytes()


def test_build_process_imports_no_optional_library(output_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "kernels"), prepend=":")
    python = [sys.executable, "-X", "importtime"]
    command = [*python, "-m", "gpu_mlrisk", "build", CLEAN_PRICES, "-o", output_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(sklearn|cupy|distributed)$", process.stderr, re.MULTILINE)
    assert len(RiskModel.load(output_path).assets) == 12


@pytest.mark.parametrize(("market", "n_assets"), [("us", 3480), ("sp500", 589)])
@pytest.mark.parametrize("lookback", [21, 252])
def test_real_prices_give_solvable_model(
    real_data, output_path, market, n_assets, lookback, capsys
):
    input_path = real_data / market / "close.parquet"
    assert run_cli("build", input_path, "--lookback", lookback, "-o", output_path, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    model = RiskModel.load(output_path)
    assert len(model.assets) + len(summary["delisted"]) + len(summary["unpriced"]) == n_assets
    assert np.allclose(model.matvec(model.solve(np.ones(len(model.assets)))), 1)


@pytest.fixture
def close():
    return simulate_prices(20, 90, 4)[0].close


@pytest.fixture
def build_from_frame(tmp_path, output_path, capsys):
    """A function that builds a model of a frame, and returns it with the JSON and text summary."""

    def build_model(frame, *options):
        frame.to_csv(tmp_path / "prices.csv")
        command = ["build", tmp_path / "prices.csv", "-o", output_path, *options]
        assert run_cli(*command) == 0
        text = capsys.readouterr().out
        assert run_cli(*command, "--json") == 0
        return RiskModel.load(output_path), json.loads(capsys.readouterr().out), text

    return build_model


@pytest.mark.parametrize("has_universe", [False, True])
def test_asset_with_no_price_for_21_days_is_left_out(
    close, build_from_frame, tmp_path, has_universe
):
    close.iloc[-21:, :7] = close.iloc[-20:, 7] = close.iloc[:, 8] = np.nan
    (tmp_path / "members.csv").write_text(
        "asset,start\n" + "".join(f"{asset},2019-01-01\n" for asset in [*close, "TYPO"])
    )
    options = ["--universe", tmp_path / "members.csv"] * has_universe
    model, summary, text = build_from_frame(close, *options)
    assert list(model.assets) == ["S07", *close.columns[9:]]
    assert summary["delisted"] == list(close.columns[:7])
    assert summary["unpriced"] == ["S08", *["TYPO"] * has_universe]
    assert "7 left out: S00, S01, S02, S03, S04, S05, S06\n" in text


def test_model_stores_last_prices_up_to_its_date(close, build_from_frame):
    close.iloc[58:61, 3] = np.nan
    model, _, _ = build_from_frame(close, "--as-of", f"{close.index[60]:%Y-%m-%d}")
    assert np.allclose(model.last_prices, close.ffill().iloc[60])
    model, _, _ = build_from_frame(close.pct_change(fill_method=None), "--values", "returns")
    assert model.last_prices.isna().all()


@pytest.mark.parametrize(
    ("name", "options", "expected_periods"),
    [("monthly", [], 12), ("hourly", [], 1764), ("monthly", ["--periods", "13.5"], 13.5)],
)
def test_periods_per_year_is_inferred_or_given(output_path, name, options, expected_periods):
    assert run_cli("build", TESTS / f"inputs/faults/{name}.csv", "-o", output_path, *options) == 0
    assert RiskModel.load(output_path).periods_per_year == expected_periods


def test_declared_cash_is_riskless_and_changes_no_other_asset(build_from_frame):
    prices = pd.read_csv(TESTS / "inputs/faults/cash_column.csv", index_col=0)
    model, summary, _ = build_from_frame(prices, "--cash", "CASH")
    stock_model, _, _ = build_from_frame(prices.drop(columns="CASH"))
    assert (summary["cash"], model.volatility["CASH"], model.last_prices["CASH"]) == (
        ["CASH"],
        0,
        1,
    )
    assert np.allclose(model.subset(stock_model.assets).to_dense(), stock_model.to_dense(), atol=0)
    assert build_from_frame(prices)[0].volatility["CASH"] > 0.01


def test_halted_asset_stays_and_every_repair_is_listed(close, build_from_frame):
    close.iloc[-45:, :7] = np.nan
    model, summary, text = build_from_frame(close.ffill())
    assert list(model.assets) == list(close.columns)
    date = f"{close.index[-45]:%Y-%m-%d}"
    assert summary["repairs"] == [[asset, date, "halt", 1] for asset in close.columns[:7]]
    assert all(f"{asset} on {date} (halt)" in text for asset in close.columns[:7])


@pytest.mark.parametrize("name", ["other.csv", "foreign.npz", "links.npz"])
def test_build_does_not_overwrite_file_of_another_kind(tmp_path, name):
    shutil.copy(CLEAN_PRICES, tmp_path / "other.csv")
    np.savez(tmp_path / "foreign.npz", x=np.ones(3))
    shutil.copy(TESTS / "saved_models/v1_connectedness.npz", tmp_path / "links.npz")
    content = (tmp_path / name).read_bytes()
    assert run_cli("build", CLEAN_PRICES, "-o", tmp_path / name) == 1
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize(("text", "horizon"), [("1", 1), ("inf", np.inf), ("none", None)])
def test_horizon_matches_estimator(output_path, text, horizon):
    assert run_cli("build", CLEAN_PRICES, "-o", output_path, "--horizon", text) == 0
    expected = AdaptiveCovariance(horizon=horizon).fit(read_returns(CLEAN_PRICES))
    assert np.array_equal(RiskModel.load(output_path).to_dense(), expected.covariance_)


@pytest.mark.parametrize(
    ("rows", "asset_count", "factor", "expected_factor"),
    [
        (slice(-1, None), 1, 100, 1),
        (slice(-1, None), 1, 0.01, 1),
        (slice(40, None), 1, 100, 1),
        (slice(None, 40), 1, 100, 1),
        (slice(-9, -1), 1, 100, 1),
        (slice(40, None), 12, 100, 100),
        (slice(40, None), 1, 0.25, 0.25),
    ],
)
def test_last_price_has_the_unit_of_the_table(tmp_path, rows, asset_count, factor, expected_factor):
    prices = 100 * (1 + simulate_market(12, 80, n_industries=3).returns).cumprod()
    expected = expected_factor * prices.iloc[-1, 0]
    prices.iloc[rows, :asset_count] *= factor
    prices.to_csv(tmp_path / "prices.csv")
    assert run_cli("build", tmp_path / "prices.csv", "-o", tmp_path / "model.npz") == 0
    assert RiskModel.load(tmp_path / "model.npz").last_prices.iloc[0] == pytest.approx(expected)
