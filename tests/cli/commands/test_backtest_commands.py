"""The `backtest`, `evaluate` and `tables` commands, against the Python interface."""

import pandas as pd
import pytest

from gpu_mlrisk import (
    AdaptiveCovariance,
    HeteroticCovariance,
    MLRiskCovariance,
    Prices,
    StatisticalCovariance,
    backtest,
    evaluate,
    simulate_prices,
)
from gpu_mlrisk.cli import comparison
from gpu_mlrisk.cli.main import main
from tests.helpers.backtests import ESTIMATOR, SCHEDULE, create_price_tables
from tests.helpers.oracle import assert_close


@pytest.fixture
def simulated_market(monkeypatch):
    """The prices and classification of a small market, which replaces that of --simulated."""
    market = simulate_prices(40, 64)
    monkeypatch.setattr(comparison, "simulate_prices", lambda **_: market)
    return market


def run_on_simulated_market(command, tmp_path):
    """Return the summary that `command` saves."""
    assert main([*command.split(), "--simulated", "-o", str(tmp_path / "summary.csv")]) == 0
    return pd.read_csv(tmp_path / "summary.csv", index_col="model")


def test_backtest_command_matches_python_interface(tmp_path, capsys):
    price_tables = create_price_tables()
    for name, table in price_tables.items():
        table.to_csv(tmp_path / f"{name}.csv")
    rows = "".join(f"S{index:02};{'NA' if index % 2 else 'EU'}\n" for index in range(30))
    (tmp_path / "groups.csv").write_text(f"\ufeffticker;region\n{rows};\n", "utf-8")
    options = "--lookback 10 --hold 6 --universe 20 --cost 1 --model ml:K=3,4:M=8 --model heterotic"
    options += " --model sklearn.covariance.OAS"
    command = ["backtest", str(tmp_path), *options.split()]
    command += ["--classification", str(tmp_path / "groups.csv"), "-o"]
    assert main([*command, str(tmp_path / "summary.csv")]) == 0
    table = pd.read_csv(tmp_path / "summary.csv", index_col=0)
    assert list(table.index) == ["ml K=3 M=8", "ml K=4 M=8", "heterotic", "sklearn.covariance.OAS"]
    expected = backtest(Prices(**price_tables), ESTIMATOR, **SCHEDULE, cost=1)
    assert_close(table.iloc[1], expected.summary.iloc[0], 1e-6)
    assert main([*command, str(tmp_path / "close.csv")]) == 1
    assert "would overwrite the input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "options"),
    [("", {}), ("--long-only --max-weight 0.05", {"long_only": True, "max_weight": 0.05})],
)
def test_evaluate_command_matches_python_interface(simulated_market, tmp_path, flags, options):
    prices, _ = simulated_market
    expected = evaluate(prices, {"adaptive": AdaptiveCovariance()}, **options).summary
    actual = run_on_simulated_market(f"evaluate {flags}", tmp_path)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)


def test_tables_command_backtests_every_variant(simulated_market, tmp_path):
    prices, classification = simulated_market
    estimators = {
        "ml K=5": MLRiskCovariance(5),
        "ml n_iterations=2 K=5": MLRiskCovariance(5, n_iterations=2),
        "ml tail=erank K=5": MLRiskCovariance(5, tail="erank"),
        "ml tail=rebonato K=5": MLRiskCovariance(5, tail="rebonato"),
        "ml M=1 K=40": MLRiskCovariance(40, 1),
        "ml M=1 n_consensus=100 K=30": MLRiskCovariance(30, 1, n_consensus=100),
        "statistical n_factors=erank": StatisticalCovariance("erank"),
        "statistical n_factors=balance": StatisticalCovariance("balance"),
        "clustered": HeteroticCovariance(),
        "heterotic": HeteroticCovariance(classification),
    }
    actual = run_on_simulated_market("tables -k 5", tmp_path)
    pd.testing.assert_frame_equal(actual, backtest(prices, estimators).summary, rtol=1e-9)


@pytest.mark.parametrize(
    ("spec", "message"),
    [("nothing", "must start with"), ("ml:K", "PARAMETER=VALUE"), ("ml:k=3", "Invalid parameter")],
)
def test_invalid_model_spec_prints_error(spec, message, capsys):
    assert main(["evaluate", "--simulated", "--model", spec]) == 1
    assert message in capsys.readouterr().err
