"""The commands that read a saved model: optimize, risk, export and info."""

import re

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import Connectedness, MLRiskCovariance, RiskModel, min_variance
from gpu_mlrisk.cli.main import main
from gpu_mlrisk.data.readers.asset_tables import read_asset_values
from gpu_mlrisk.data.readers.raw import ReadOptions
from tests.helpers.oracle import assert_close


@pytest.fixture
def run_command(tmp_path, returns, monkeypatch, capsys):
    """Run a command in a directory that contains model.npz, and return its exit code and output."""
    monkeypatch.chdir(tmp_path)
    renamed_returns = returns.rename(columns={"S00": "=1+1", "S01": "NA"})
    MLRiskCovariance(4, 3).fit(renamed_returns).risk_model_.save("model.npz")
    return lambda command: (main(command.split()), "".join(capsys.readouterr()))


def test_optimize_and_risk_match_python_results(run_command, tmp_path):
    assert run_command("optimize model.npz -o weights.csv --max-weight 0.1")[0] == 0
    assert (tmp_path / "weights.csv").read_text().startswith("asset,weight\n'=1+1,")
    risk = RiskModel.load("model.npz")
    expected = min_variance(risk, bounds=(-0.1, 0.1))
    assert_close(read_asset_values("weights.csv", ReadOptions())[risk.assets], expected.weights)

    (tmp_path / "benchmark.csv").write_text("NA,300\nS05,100\n")
    (tmp_path / "groups.csv").write_text("ticker,sector\nNA,banks\n")
    exit_code, output = run_command(
        "risk model.npz weights.csv --benchmark benchmark.csv --classification groups.csv"
    )
    benchmark = {"NA": 0.75, "S05": 0.25}
    tracking_error = risk.tracking_error(expected.weights, benchmark, 252)
    assert exit_code == 0
    assert re.search(f"Volatility +{252**0.5 * expected.volatility:.2%}", output)
    assert re.search(f"Tracking error +{tracking_error:.2%}", output)
    assert re.search(f"Beta +{expected.weights @ risk.betas(benchmark):.2f}", output)
    assert "banks" in output


def test_optimize_max_sharpe_holds_only_assets_with_expected_returns(run_command, tmp_path):
    (tmp_path / "expected.csv").write_text("NA,300\nS05,100\n")
    command = "optimize model.npz -o weights.csv --objective max-sharpe --expected expected.csv"
    assert run_command(command)[0] == 0
    weights = read_asset_values("weights.csv", ReadOptions())
    assert weights.to_dict() == pytest.approx({"NA": 0.5, "S05": -0.5})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("asset,weight\nNA,1\nXYZ,1\nABC,1", "no asset named XYZ, ABC"),
        ("asset,weight\nNA,1\nNA,2", "Duplicate"),
        ("asset,weight\nNA,much", r"'much' \(NA\)"),
        ("asset,weight\nNA,\nS05,1", "NA are NaN"),
        ("asset,shares,price\nNA,1,2", "--column"),
        ("", "Expected a table"),
        ("asset,weight\n", "no assets"),
    ],
)
def test_risk_rejects_invalid_holdings(run_command, tmp_path, text, message):
    (tmp_path / "weights.csv").write_text(text)
    exit_code, output = run_command("risk model.npz weights.csv")
    assert exit_code == 1
    assert re.search(message, output)


def test_export_tables_reproduce_covariance(run_command):
    assert run_command("export model.npz -o tables --n-factors 5 --periods 252")[0] == 0
    assert run_command("export model.npz -o tables --dense --format parquet")[0] == 0
    exposures, factor_covariance, specific_risk = (
        pd.read_csv(f"tables/{name}.csv", index_col=0).to_numpy()
        for name in ("exposures", "factor_covariance", "specific_risk")
    )
    risk = RiskModel.load("model.npz")
    covariance = exposures @ factor_covariance @ exposures.T + np.diag(specific_risk[:, 0] ** 2)
    assert_close(covariance, 252 * risk.compress(5).to_dense())
    assert_close(pd.read_parquet("tables/covariance.parquet"), risk.to_dense())


def test_info_describes_risk_and_connectedness_models(run_command, returns):
    _, output = run_command("info model.npz")
    assert re.search(r"(?s)Assets +40.*2020-01-17 \(12 days\).*n_samplings=3", output)
    Connectedness(penalty=2).fit(returns).save("links.npz")
    assert re.search(r"Penalty +2", run_command("info links.npz")[1])


def test_optimize_refuses_to_overwrite_its_input(run_command, tmp_path):
    assert run_command("optimize model.npz -o model.npz")[0] == 1
    (tmp_path / "w.csv").write_text("asset,weight\nNA,1\n")
    command = "optimize model.npz --objective max-sharpe --expected w.csv -o w.csv"
    assert "would overwrite" in run_command(command)[1]
