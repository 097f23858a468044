"""`backtest --expected`, against the Python interface."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import Prices, StatisticalCovariance, backtest, simulate_prices
from tests.helpers.command_line import run_cli

COMMAND = ("backtest", "prices.csv", "--model", "statistical", "--lookback", 20, "--hold", 10)
CLOSE = simulate_prices(12, 61, 3)[0].close.rename_axis(index="date", columns="asset")
SIGNAL = (0 * CLOSE + np.random.default_rng(0).normal(0, 1e-3, CLOSE.shape)).iloc[::5]


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CLOSE.to_csv("prices.csv")
    SIGNAL.to_csv("signal.csv")


def assert_command_matches(flags, **options):
    assert run_cli(*COMMAND, *flags.split(), "-o", "summary.csv") == 0
    models = {"statistical": StatisticalCovariance()}
    expected = backtest(
        Prices(CLOSE), models, expected_returns=SIGNAL, lookback=20, hold=10, **options
    )
    actual = pd.read_csv("summary.csv", index_col="model")
    pd.testing.assert_frame_equal(actual, expected.summary, rtol=1e-5, check_dtype=False)


def test_options_are_converted_from_annual_percent():
    assert_command_matches(
        "--expected signal.csv --benchmark equal --max-tracking-error 8 --max-weight 30 "
        "--linear-cost 5 --impact-cost 10 --borrow-cost 50 --signal-lag 1 --on-signal-dates",
        benchmark="equal",
        max_tracking_error=0.08 / 252**0.5,
        bounds=(-0.3, 0.3),
        linear_cost=5e-4,
        impact_cost=1e-3,
        borrow_cost=5e-3 / 252,
        signal_lag=1,
        on_signal_dates=True,
    )


def test_config_of_the_rebalance_command_is_accepted(tmp_path):
    sectors = pd.Series(["a", "b", "c"] * 4, CLOSE.columns, name="sector")
    sectors.to_csv("sectors.csv")
    (tmp_path / "fund.toml").write_text(
        'expected = "today.csv"\nbenchmark = "equal"\ngroups = "sectors.csv"\nlong_only = true\n'
        "max_group = 2\nmax_turnover = 30\nlot_size = 100\n[group_bounds]\na = [-inf, 0]\n"
    )
    assert_command_matches(
        "--config fund.toml --expected signal.csv --max-turnover 50",
        benchmark="equal",
        groups=sectors,
        group_bounds=({"b": -0.02, "c": -0.02}, {"a": 0, "b": 0.02, "c": 0.02}),
        long_only=True,
        max_turnover=0.5,
    )


@pytest.mark.parametrize("layout", ["long", "percent", "parquet"])
def test_signal_layouts_give_the_same_result(layout):
    path = "signal.parquet" if layout == "parquet" else "signal.csv"
    if layout == "long":
        SIGNAL.stack().to_frame("alpha").assign(rank=1.5).to_csv(path)
    elif layout == "percent":
        SIGNAL.map("{:.12%}".format).to_csv(path)
    else:
        SIGNAL.to_parquet(path)
    assert_command_matches(f"--expected {path} --long-only", long_only=True)


@pytest.mark.parametrize("is_dated", [False, True])
def test_benchmark_file_is_fixed_or_dated(is_dated):
    benchmark = CLOSE.iloc[::10] if is_dated else CLOSE.iloc[0]
    (benchmark.stack() if is_dated else benchmark).rename("weight").to_csv("index.csv")
    flags = "--expected signal.csv --benchmark index.csv --risk-aversion 50"
    assert_command_matches(flags, benchmark=benchmark, risk_aversion=50)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--long-only", "(--expected) is required by long_only"),
        ("--expected signal.csv --cost 5", "--linear-cost"),
        ("--expected signal.csv -o signal.csv", "would overwrite the input"),
        ("--expected two.csv", "has the value columns fast, slow"),
        ("--expected signal.csv --benchmark two.csv", "As a dated table"),
    ],
)
def test_invalid_input_is_rejected(capsys, flags, message):
    SIGNAL.stack().to_frame("fast").assign(slow=0.5).to_csv("two.csv")
    assert run_cli(*COMMAND, *flags.split()) == 1
    assert message in capsys.readouterr().err
