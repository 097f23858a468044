"""The periods, labels, limits and output of the `optimize` command."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import MLRiskCovariance, max_sharpe, min_variance, simulate_market
from gpu_mlrisk.cli.main import main

RETURNS = simulate_market(12, 40, 3).returns


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def save_model(returns):
    risk = MLRiskCovariance(3, 5).fit(returns).risk_model_
    risk.save("model.npz")
    return risk


def run_optimize(options=""):
    return main(f"optimize model.npz -o weights.csv {options}".split())


def read_weights():
    return pd.read_csv("weights.csv", index_col=0)["weight"]


@pytest.mark.parametrize(("options", "periods"), [("", 52), ("--periods 50", 50)])
def test_volatility_is_annualized_with_model_periods(capsys, options, periods):
    risk = save_model(RETURNS.set_axis(pd.date_range("2020-01-03", periods=40, freq="W-FRI")))
    assert run_optimize(options) == 0
    annual_volatility = periods**0.5 * min_variance(risk).volatility
    assert f"{annual_volatility:.4g} over {periods}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "assets", [pd.RangeIndex(101, 113), pd.MultiIndex.from_product([["US", "GB"], list("abcdef")])]
)
def test_non_text_labels_are_written_and_matched(assets):
    risk = save_model(RETURNS.set_axis(assets, axis=1))
    assert run_optimize() == 0
    alpha = read_weights()
    alpha.to_csv("expected.csv")
    assert run_optimize("--objective max-sharpe --long-only --expected expected.csv") == 0
    expected = max_sharpe(risk, alpha.to_numpy(), long_only=True).weights
    np.testing.assert_allclose(read_weights(), expected, atol=1e-9)


def test_delisted_asset_is_listed_and_not_held(capsys):
    save_model(RETURNS.assign(S00=RETURNS["S00"].iloc[:15]))
    assert run_optimize() == 0
    assert "S00" in capsys.readouterr().out
    assert read_weights()["S00"] == 0
    assert run_optimize("--include-delisted") == 0
    assert read_weights()["S00"] != 0


def test_max_weight_in_percent_is_rejected(capsys):
    save_model(RETURNS)
    assert run_optimize("--long-only --max-weight 15") == 1
    assert "give 0.15" in capsys.readouterr().err


def test_file_of_another_kind_is_not_overwritten(tmp_path):
    save_model(RETURNS)
    RETURNS.to_csv("weights.csv")
    content = (tmp_path / "weights.csv").read_text()
    assert run_optimize() == 1
    assert (tmp_path / "weights.csv").read_text() == content
