"""The `rebalance` command against the Python function, whose units are fractions per period."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, rebalance, simulate_market
from gpu_mlrisk.cli.main import main

RETURNS = simulate_market(20, 63, 3).returns
ASSETS = RETURNS.columns.rename("asset")
RNG = np.random.default_rng(0)
PRICES = pd.Series(RNG.uniform(10, 200, 20).round(2), ASSETS)
HOLDINGS = pd.Series(RNG.dirichlet(np.full(20, 5)), ASSETS, name="weight")
ALPHA = pd.Series(RNG.normal(0, 1e-3, 20), ASSETS, name="alpha")
BENCHMARK = pd.Series(0.05, ASSETS, name="weight")
SECTORS = pd.Series(["Tech", "Banks"] * 10, ASSETS, name="sector")
CONFIG = """
expected = "../alpha.csv"
benchmark = "../benchmark.csv"
groups = "../sectors.csv"
long_only = true
linear-cost = 5
impact_cost = 30
holding_periods = 21
max_tracking_error = 4
max_turnover = 10
max_weight = 12
max_group = 3
frozen = ["S03"]
budget = [98, 100]
[bounds]
S01 = [1, 2]
[group_bounds]
Tech = [-inf, 1]
"""


@pytest.fixture(scope="module")
def risk():
    return AdaptiveCovariance().fit(RETURNS).risk_model_.with_last_prices(PRICES)


@pytest.fixture(autouse=True)
def input_files(monkeypatch, tmp_path, risk):
    monkeypatch.chdir(tmp_path)
    risk.save("model.npz")
    tables = {"holdings": HOLDINGS, "alpha": ALPHA, "benchmark": BENCHMARK, "sectors": SECTORS}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv")


def run_rebalance(arguments):
    return main(f"rebalance model.npz {arguments} -o trades.csv".split())


def read_trades():
    return pd.read_csv("trades.csv", index_col="asset")


def test_config_file_and_options_match_python(risk, capsys):
    Path("settings").mkdir()
    Path("settings/limits.toml").write_text(CONFIG)
    assert run_rebalance("holdings.csv --config settings/limits.toml --max-turnover 40 --json") == 0
    expected = rebalance(
        risk,
        ALPHA,
        holdings=HOLDINGS,
        benchmark=BENCHMARK,
        linear_cost=5e-4,
        impact_cost=3e-3,
        holding_periods=21,
        max_tracking_error=0.04 / 252**0.5,
        max_turnover=0.4,
        bounds=({"S01": 0.01}, dict.fromkeys(ASSETS, 0.12) | {"S01": 0.02}),
        long_only=True,
        groups=SECTORS,
        group_bounds=({"Banks": -0.03}, {"Banks": 0.03, "Tech": 0.01}),
        frozen=["S03"],
        budget=(0.98, 1),
    )
    np.testing.assert_allclose(read_trades()["trade"], expected.trades, atol=1e-7)
    summary = json.loads(capsys.readouterr().out)
    assert summary["tracking_error"] == pytest.approx(252**0.5 * expected.tracking_error)
    assert summary["cost"] == pytest.approx(expected.cost)
    assert summary["constraints"]["tracking_error"]["upper"] == pytest.approx(0.04)
    assert summary["constraints"]["Tech"]["lower"] is None


def test_share_counts_give_orders_and_sell_asset_outside_model(capsys):
    Path("shares.csv").write_text("asset,shares\nS00,1000\nS01,2050\nGONE,300\nCash,5000\n")
    assert run_rebalance("shares.csv --long-only") == 1
    assert "no last price for GONE" in capsys.readouterr().err
    Path("prices.csv").write_text("asset,price\nGONE,20\n")
    assert run_rebalance("shares.csv --long-only --prices prices.csv --linear-cost 0.1") == 0
    assert "are sold: GONE" in capsys.readouterr().err
    trades = read_trades()
    assert trades.loc["GONE", ["weight", "trade_shares"]].tolist() == [0, -300]
    amounts = trades["trade_amount"]
    assert 0 <= 5000 - amounts.sum() - 1e-5 * amounts.abs().sum() < PRICES.max()


def test_first_purchase_from_cash(capsys):
    Path("cash.csv").write_text("asset,amount\nCash,1000000\n")
    assert run_rebalance("cash.csv --long-only --lot-size 10") == 0
    assert (read_trades()["trade_shares"] % 10 == 0).all()
    assert 990_000 < read_trades()["trade_amount"].sum() <= 1_000_000
    assert run_rebalance("cash.csv --max-turnover 20") == 1
    assert "limit is 20%, and the nearest attainable value is 100%" in capsys.readouterr().err


def test_each_holdings_file_is_an_account(risk, capsys):
    assert run_rebalance("holdings.csv benchmark.csv --max-turnover 10 --json") == 0
    assert list(json.loads(capsys.readouterr().out)["accounts"]) == ["holdings", "benchmark"]
    expected = rebalance(risk, holdings=BENCHMARK, max_turnover=0.1).trades
    actual = read_trades().query("account == 'benchmark'")["trade"]
    np.testing.assert_allclose(actual, expected, atol=1e-7)
    assert run_rebalance("holdings.csv") == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("max_turnovr = 1", "unrecognized arguments: --max-turnovr"),
        ("max_turnover = 'x'", "expected a percentage"),
        ("max_turnover =", "limits.toml"),
        ("max_group = 2", "require --groups"),
        ("lot_size = 100", "require --nav"),
        ("max_volatility = 0.1", "its limit is 0.1%"),
        ("[bounds]\nS00 = 1", "expected 3 arguments"),
        ("[bounds]\nXYZ = [0, 1]", "no asset named XYZ"),
    ],
)
def test_invalid_setting_is_one_error(capsys, config, message):
    Path("limits.toml").write_text(config)
    assert run_rebalance("holdings.csv --config limits.toml") == 1
    assert message in capsys.readouterr().err


def test_holdings_file_is_not_overwritten():
    assert main(["rebalance", "model.npz", "holdings.csv", "-o", "holdings.csv"]) == 1
    assert Path("holdings.csv").read_text() == HOLDINGS.to_csv()
