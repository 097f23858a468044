"""The options of `risk` and `export` for factors, stresses, trades, proxies and batches."""

import json

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, simulate_market
from tests.helpers.command_line import run_cli

WEIGHTS = pd.Series({"S01": 0.5, "S02": 0.3, "S03": 0.2})
RISK = "risk", "model.npz", "book.csv"


@pytest.fixture(scope="module")
def prices():
    return 100 * (1 + simulate_market(30, 130, 6).returns).cumprod()


@pytest.fixture(scope="module")
def model(prices):
    fit = AdaptiveCovariance(backend="numpy").fit(prices.pct_change().iloc[1:])
    return fit.risk_model_.with_last_prices(prices.iloc[-1])


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch, model, prices):
    monkeypatch.chdir(tmp_path)
    model.save("model.npz")
    prices.to_csv("prices.csv")
    WEIGHTS.rename("weight").rename_axis("asset").to_csv("book.csv")
    pd.Series(list("abc") * 10, model.assets, name="sector").rename_axis("asset").to_csv(
        "groups.csv"
    )
    return tmp_path


@pytest.fixture
def get_json(capsys):
    def run_and_parse(*arguments):
        assert run_cli(*arguments, "--json") == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run_and_parse


def test_factor_files_define_the_factors_of_risk_and_export(get_json, model, prices):
    size = pd.Series(np.linspace(-1, 1, 30), model.assets)
    pd.DataFrame({"company": "3M Co", "size": size}).rename_axis("asset").to_csv("styles.csv")
    (prices.pct_change()["S09"] / 10).dropna().rename("rates").to_csv("rates.csv")
    options = ["--classification", "groups.csv", "--exposures", "styles.csv"]
    options += ["--factor-returns", "rates.csv", "--history", "prices.csv"]
    total = get_json(*RISK, *options)["total"]
    table = pd.DataFrame(total["factors"]).set_index("factor")
    assert table.index.tolist() == ["market", "a", "b", "c", "size", "rates", "specific"]
    assert table.loc["size", "weight"] == pytest.approx(WEIGHTS @ size[WEIGHTS.index])
    for _ in range(2):
        assert run_cli("export", "model.npz", "-o", "out", "--annualize", *options) == 0
    exposures, covariance, specific = (
        pd.read_csv(f"out/{name}.csv", index_col=0)
        for name in ("exposures", "factor_covariance", "specific_risk")
    )
    variances = np.diag(exposures @ covariance @ exposures.T) + specific["specific_risk"] ** 2
    np.testing.assert_allclose(variances, 252 * model.volatility**2, 1e-6)
    assert np.linalg.eigvalsh(covariance)[0] > 0
    for row in total["assets"]:
        assert specific.loc[row["asset"], "specific_risk"] == pytest.approx(row["specific"])


def test_shocks_and_replays(get_json, prices):
    stresses = get_json(
        *RISK,
        *("--history", "prices.csv", "--replay", "2020-03", "--classification", "groups.csv"),
        *("--shock", "S01=-10%", "S02=0", "S03=0.05", "--shock", "a=-5%"),
    )["total"]["stresses"]
    march = prices.loc["2020-03-31"] / prices.loc["2020-02-28"] - 1
    assert stresses[0]["name"] == "2020-03-02 to 2020-03-31"
    assert stresses[0]["loss"] == pytest.approx(-WEIGHTS @ march[WEIGHTS.index])
    assert stresses[1]["loss"] == pytest.approx(0.04)
    assert stresses[2]["factor_returns"]["a"] == pytest.approx(-0.05)


def test_replay_reports_only_the_corrections_that_affect_it(get_json, prices):
    damaged = prices.copy()
    damaged.loc["2020-03-10", ["S01", "S20"]] /= 100
    damaged.loc["2020-05-12", "S02"] /= 100
    damaged.to_csv("prices.csv")
    (warning,) = get_json(*RISK, "--history", "prices.csv", "--replay", "2020-03")["warnings"]
    assert warning.endswith("corrected prices: S01 on 2020-03-10 (bad tick).")


@pytest.mark.parametrize(
    "text",
    [
        "asset,trade\nS01,-0.1\nS04,0.05\nS04,0.05",
        "S01,-10%\nS04,10%",
        "asset,holding,weight,trade,trade_amount\nS01,0.5,0.4,-0.1,-100\nS04,0,0.1,0.1,100",
        "Ticker,Side,Amount\nS01,SELL,100\nS04,Buy,100",
        "Ticker,Quantity\nS01,-{S01}\nS04,{S04}",
    ],
)
def test_trade_lists_in_any_units(get_json, directory, model, text):
    (directory / "trades.csv").write_text(text.format(**100 / model.last_prices))
    what_if = get_json(*RISK, "--trades", "trades.csv", "--nav", 1000)["total"]["what_if"]
    new_positions = {"S01": 400, "S02": 300, "S03": 200, "S04": 100}
    assert what_if["after"] == pytest.approx(model.portfolio_volatility(new_positions, 252))


def test_hedge_options_select_instruments(get_json, model):
    hedge = get_json(*RISK, "--hedge", "S05", "S06", "--max-instruments", 1)["total"]["hedges"][1]
    expected = min(model.find_hedge(WEIGHTS, [name], periods=252).after for name in ("S05", "S06"))
    assert hedge["after"] == pytest.approx(expected)


def test_unknown_holding_needs_proxy_option(get_json, directory, capsys, model):
    (directory / "book.csv").write_text("asset,shares\nS01,10\nNEW,5\nCash,100")
    assert run_cli(*RISK) == 1
    assert "--proxy" in capsys.readouterr().err
    (directory / "last.csv").write_text("asset,price\nNEW,50\nS01,75")
    data = get_json(*RISK, "--proxy", "--prices", "last.csv")
    assert [(row["asset"], row["share"]) for row in data["proxies"]] == [("NEW", 0.25)]
    assert data["holdings"]["net_asset_value"] == 1100
    assert data["total"]["volatility"] > model.portfolio_volatility({"S01": 750}, 252)
    assert "given a proxy: NEW, 25.0%" in data["warnings"][0]


def test_gaps_in_the_other_files_are_warnings(get_json, directory):
    (directory / "index.csv").write_text("S01,0.5\nNEW,0.5")
    (directory / "styles.csv").write_text("asset,size\nS01,1\nS02,2\nS03,\nS04,3")
    data = get_json(*RISK, "--proxy", "--benchmark", "index.csv", "--exposures", "styles.csv")
    assert [message.rpartition(": ")[2] for message in data["warnings"]] == ["S03.", "NEW."]


def test_batch_equals_single_reports(get_json, directory):
    (directory / "wide.csv").write_text(
        "asset,name,first,second\nS01,A,0.5,\nS02,B,0.3,$700\nS03,C,0.2,\nCash,,,$300"
    )
    (directory / "money.csv").write_text("asset,value\nS02,700\nCash,300")
    options = "--benchmark", "book.csv"
    by_column = get_json("risk", "model.npz", "wide.csv", "--batch", *options, "-o", "batch.html")
    by_file = get_json(*RISK, "money.csv", *options)
    for index, path in enumerate(["book.csv", "money.csv"]):
        expected = get_json("risk", "model.npz", path, *options)
        for batch in by_column, by_file:
            for view in "total", "active":
                for key in "volatility", "specific", "value_at_risk":
                    value = batch["portfolios"][index][view][key]
                    assert value == pytest.approx(expected[view][key])
    assert ">second</td>" in (directory / "batch.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["report.html", "report.json"])
def test_output_replaces_only_a_report(directory, name):
    assert run_cli(*RISK, "-o", name) == run_cli(*RISK, "-o", name) == 0
    (directory / name).write_text("notes")
    assert run_cli(*RISK, "-o", name) == 1
    assert (directory / name).read_text() == "notes"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--replay", "2020-03"], "requires --history"),
        (["--replay", "2008", "--history", "prices.csv"], "no return from 2008"),
        (["--factor-returns", "prices.csv"], "requires --history"),
        (["--shock", "market=-10"], "below -100%"),
        (["--shock", "S01=0", "S01=1%"], "repeats a name"),
        (["--level", "99"], "level must be"),
        (["--exposures", "groups.csv"], "no column of numbers"),
        (["--trades", "book.csv", "--trade-units", "shares"], "Set --nav"),
        (["--batch", "--hedge", "S01"], "one portfolio"),
    ],
)
def test_invalid_options_name_the_cause(capsys, options, message):
    assert run_cli(*RISK, *options) == 1
    assert message in capsys.readouterr().err
