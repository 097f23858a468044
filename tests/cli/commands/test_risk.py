"""The figures that risk, diff, export and info print, against sample statistics and formulas."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, RiskModel, StatisticalCovariance, simulate_market
from tests.helpers.command_line import run_cli
from tests.helpers.paths import INPUTS

FAULTS = INPUTS / "faults"
REPORTS = INPUTS / "reports"
EQUAL_WEIGHTS = REPORTS / "equal_weights.csv"


def save_model(prices_path, model_path):
    prices = pd.read_csv(prices_path, index_col=0, parse_dates=True)
    model = AdaptiveCovariance(backend="numpy").fit(prices.pct_change().iloc[1:]).risk_model_
    model.with_last_prices(prices.iloc[-1]).save(model_path)
    return model_path


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return save_model(REPORTS / "prices.csv", tmp_path_factory.mktemp("risk") / "model.npz")


@pytest.fixture
def get_output(capsys):
    def run_and_capture(*arguments):
        assert run_cli(*arguments) == 0
        return capsys.readouterr().out

    return run_and_capture


def parse_figure(output, label):
    number, percent_sign = re.search(rf"{label} +(-?[\d,.]*\d)(%?)", output).groups()
    return float(number.replace(",", "")) / (100 if percent_sign else 1)


@pytest.mark.parametrize(
    ("name", "periods", "volatility"), [("monthly", 12, 0.2179), ("hourly", 1764, 0.237)]
)
def test_commands_use_the_periods_of_the_model(tmp_path, get_output, name, periods, volatility):
    path = save_model(FAULTS / f"{name}.csv", tmp_path / "model.npz")
    holdings_path = FAULTS / "one_holding.csv"
    annual = parse_figure(get_output("risk", path, holdings_path), "Volatility")
    assert annual == pytest.approx(volatility, rel=0.1)
    per_period = parse_figure(get_output("risk", path, holdings_path, "--periods", 1), "Volatility")
    assert per_period == pytest.approx(annual / periods**0.5, abs=1e-4)
    changes = json.loads(get_output("diff", path, path, holdings_path, "--json"))
    assert changes["risk"]["new"] == pytest.approx(annual, abs=1e-4)
    assert parse_figure(get_output("info", path), "Periods per year") == periods
    get_output("export", path, "-o", tmp_path, "--dense", "--annualize")
    covariance = pd.read_csv(tmp_path / "covariance.csv", index_col=0)
    assert covariance.loc["QORV", "QORV"] ** 0.5 == pytest.approx(annual, abs=1e-4)


def test_uninvested_weight_is_cash_in_tracking_error(model_path, get_output):
    benchmark_volatility = parse_figure(get_output("risk", model_path, EQUAL_WEIGHTS), "Volatility")
    output = get_output(
        "risk", model_path, REPORTS / "invested_80_percent.csv", "--benchmark", EQUAL_WEIGHTS
    )
    tracking_error = parse_figure(output, "Tracking error")
    assert tracking_error == pytest.approx(0.2 * benchmark_volatility, abs=1e-4)
    assert tracking_error == pytest.approx(0.0295, rel=0.1)
    assert parse_figure(output, "Beta") == 0.8


def test_beta_of_currency_amounts_is_a_ratio(model_path, get_output):
    arguments = ["risk", model_path, REPORTS / "money_holdings.csv", "--benchmark", EQUAL_WEIGHTS]
    assert parse_figure(get_output(*arguments), "Beta") == 1
    assert parse_figure(get_output(*arguments, "--nav", 200_000), "Beta") == 0.5


def test_share_counts_are_reported_in_currency(model_path, get_output):
    output = get_output("risk", model_path, REPORTS / "share_counts.csv")
    assert parse_figure(output, "net") == pytest.approx(73925.7)
    assert parse_figure(output, "Volatility") == pytest.approx(15078.92, rel=0.1)


def test_lines_that_are_not_positions_are_listed(model_path, get_output):
    for command in ["risk", model_path], ["diff", model_path, model_path]:
        output = get_output(*command, FAULTS / "fund_with_cash.csv")
        assert re.search(r"Cash +2.00%: XXD\n.*value 0 +FUTZ1", output)


def test_classification_that_matches_no_holding_is_rejected(model_path, capsys):
    classification = REPORTS / "sectors_with_suffix.csv"
    assert run_cli("risk", model_path, EQUAL_WEIGHTS, "--classification", classification) == 1
    assert "No asset in the classification (QORV.N" in capsys.readouterr().err


def test_cash_and_delisted_assets_are_reported(tmp_path, capsys, get_output):
    returns = simulate_market(8, 60).returns.set_axis(range(101, 109), axis=1)
    returns.iloc[-30:, 1] = np.nan
    for name, cash in ("old", [101]), ("new", [101, 103]):
        StatisticalCovariance(2).fit(returns, cash=cash).risk_model_.save(tmp_path / name)
    holdings_path = tmp_path / "holdings.csv"
    holdings_path.write_text("101,0.4\n102,0.3\n103,0.3")
    (tmp_path / "groups.csv").write_text("102,banks\n103,mines")
    assert re.search("Delisted +1: 102\nCash +1: 101", get_output("info", tmp_path / "old"))
    run_cli("risk", tmp_path / "old", holdings_path, "--classification", tmp_path / "groups.csv")
    captured = capsys.readouterr()
    assert "holds delisted assets: 102" in captured.err
    assert "banks" in captured.out
    output = get_output("diff", tmp_path / "new", tmp_path / "old", holdings_path, "--json")
    changes = json.loads(output, parse_constant=pytest.fail)
    expected = RiskModel.load(tmp_path / "new").volatility[102] * 0.3 * 252**0.5
    assert changes["risk"]["old"] == pytest.approx(expected)


@pytest.mark.parametrize("file_format", ["csv", "parquet", "xlsx"])
def test_export_writes_tuple_labels_and_can_be_repeated(tmp_path, get_output, file_format):
    assets = pd.MultiIndex.from_product([["US", "EU"], [1, 2]])
    RiskModel.from_covariance(pd.DataFrame(np.eye(4) + 1, assets, assets)).save(tmp_path / "m")
    for options in 2 * [[], ["--dense"]]:
        get_output("export", tmp_path / "m", "-o", tmp_path, "--format", file_format, *options)
    path = tmp_path / f"covariance.{file_format}"
    if file_format == "parquet":
        table = pd.read_parquet(path)
    elif file_format == "xlsx":
        table = pd.read_excel(path, index_col=0, engine="openpyxl")
    else:
        table = pd.read_csv(path, index_col=0)
    assert list(table.index) == list(table.columns) == [str(asset) for asset in assets.tolist()]
    assert table.to_numpy() == pytest.approx(np.eye(4) + 1)
