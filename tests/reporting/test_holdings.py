"""Reading a holdings file against a model: its units, and the lines that are not positions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_mlrisk import RiskModel
from gpu_mlrisk.data.readers.asset_tables import write_asset_table
from gpu_mlrisk.data.readers.raw import ReadOptions
from gpu_mlrisk.reporting.holdings import read_holdings
from tests.helpers.paths import INPUTS

FUND_WEIGHTS = {"QORV": 0.345, "BLIX": 0.2625, "MUNT": 0.19, "ZEDA": 0.1275, "KOLP": 0.075}
WEIGHTS = {"A": 0.5, "NA": 0.3, "BRK B": 0.1}


def create_model(assets):
    covariance = pd.DataFrame(np.eye(len(assets)), assets, assets)
    return RiskModel.from_covariance(covariance, backend="numpy")


MODEL = create_model([*WEIGHTS, "USD", *FUND_WEIGHTS]).with_last_prices({"A": 10.0, "NA": 2.5})


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("holdings") / "holdings.csv"

    def read_holdings_text(text, **keywords):
        path.write_bytes(text.encode())
        return read_holdings(path, MODEL, ReadOptions(), **keywords)

    return read_holdings_text


@pytest.mark.parametrize(
    ("name", "scale", "other_kinds"),
    [
        ("fund_with_notes.xlsx", 1, {"notes"}),
        ("fund_with_cash.csv", 0.98, {"cash", "zero"}),
        ("pandas_series.csv", 1, set()),
    ],
)
def test_fund_exports_give_plain_weights(name, scale, other_kinds):
    holdings = read_holdings(INPUTS / "faults" / name, MODEL, ReadOptions())
    expected = {asset: scale * weight for asset, weight in FUND_WEIGHTS.items()}
    assert holdings.weights.to_dict() == pytest.approx(expected)
    assert holdings.cash == pytest.approx(1 - scale)
    assert set(holdings.other_lines) == other_kinds


@pytest.mark.parametrize(
    "text",
    [
        "A,0.5\nNA,0.3\nBRK B,0.1",
        ",0\nA,0.5\nNA,0.3\nBRK B,0.1",
        "ticker,0\nA,0.5\nNA,0.3\nBRK B,0.1",
        ",2031-03-31\nA,0.5\nNA,0.3\nBRK B,0.1",
        ",ticker,weight\n0,A,0.5\n1,NA,0.3\n2,BRK B,0.1",
        "asset,weight\nA,50\nNA,30\nBRK B,10",
        "A,50\nNA,30\nBRK B,10\nCash,10",
        "A,50\nNA,30\nBRK B,10\nOther assets less liabilities,10",
        "A,50%\nNA,30%\nBRK B,10%\nEUR,10%\nTotal,100%",
        "asset,weight\nA,.5\nNA,.3\nBRK B,.1\n,0.9",
        "asset,weight\nTotal,0.9\nA,.5\nNA,.3\nBRK B,.1",
        "asset,weight\nBanks\nA,50\nNA,30\nSubtotal,80\nOthers,\nBRK B,10\nSubtotal,10\nTOTAL,90",
        "asset,weight\nA,0.5\nasset,weight\nNA,0.3\nBRK B,0.1\n\nSource: custodian, unaudited",
        "asset,weight\nA,0.5\nNA,0.3\nBRK B,0.1\nHoldings as of March 31, 2031, may change",
        'asset,weight\nA,0.5\nNA,0.3\nBRK B,0.1\n"A long notice, which\nspans, in all, two lines"',
        "Fund,Growth\nAs of,2031-03-31\nNet assets,100\nasset,weight\nA,.5\nNA,.3\nBRK B,.1",
        "Depot, Stand heute\nTitel,Anteil\nA,.5\nNA,.3\nBRK B,.1",
        ",,\n,Name,Kürzel,Gewicht\n,Agile,A,50\n,National,NA,30\n,Berk,BRK B,10",
        'Name,Ticker,Weight\n"Agile\nInc",A,50\nNational,NA,30\nBerk,BRK B,10\nTotal,90',
        "ISIN,Ticker,% of Net Assets,Shares\nX1,A,50,1\nX2,NA,30,1\nX3,BRK B,10,1",
        "Symbol,Qty,Gain %,Market Value\nA,1,5,$500\nNA,1,7,$300\nBRK B,1,9,$100\n"
        "Cash & Cash Investments,-,-,$100\nAccount Total,-,-,$1000",
        "Ticker,Class,Weight\nA,Equity,50\nNA,Equity,30\nBRK B,Equity,10\nUSD,Cash,6\n"
        "-,Cash,4\n-,Futures,0\nESZ1,Futures,-",
    ],
)
def test_ordinary_files_give_same_weights(read_text, text):
    assert read_text(text).weights.to_dict() == pytest.approx(WEIGHTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('asset,weight\nA,0.3\n"NA,0.3\nQORV,0.4', "Line 3 .* unbalanced quote"),
        ('asset,weight\nA,0.3\n"NA,0.3\n' + "QORV,0.4\n" * 20_000, "Line 3 .* unbalanced quote"),
        ('asset,weight\nA,0.3\n"NA,0.3', "Line 3 .* unbalanced quote"),
        ('asset,name,weight\nA,"x,0.3\nNA,y",0.3\nQORV,z,0.4', "Line 2 .* unbalanced quote"),
        ("A,#N/A\nNA,0.3\nQORV,0.4", "Line 1 .* no number"),
        ("A,#REF!\nNA,0.3\nQORV,0.4", "Line 1 .* no number"),
        ("QORW,#N/A\nNA,0.3\nQORV,0.4", "Line 1 .* no number"),
        ("A,\nNA,0.3\nQORV,0.4", "Line 1 .* no number"),
        ("A,much\nNA,0.3\nQORV,0.4", "'much'"),
        ("A\t0.3\nNA,0.3\nQORV,0.4", "Line 1 .* another delimiter"),
        ("asset,weight\nA,0.3\nNA;0.3\nQORV,0.4", "Line 3 .* another delimiter"),
        ("asset,weight\nA,0.3\nQORV 0.4", "Line 3"),
        ("asset,weight\nA,0.3\nQORW", "Line 3 .* no number"),
        ("asset,weight\nA,0,3\nNA,0,7", "Line 2 .* 3 fields"),
        ("A,0.3\nasset,weight\nNA,0.7", "Line 1 .* above the header"),
        ("asset,weight\nA,0.3\nqorv,0.7", "no asset named qorv"),
        ("asset,weight\nA,0.3\n,0.3\nNA,0.4", "Line 3"),
        ("asset,name,weight\nA,Agile,0.3\nCSH,Cash America,0.7", "no asset named CSH"),
        ("asset,class,weight\nA,Equity,0.3\nCASH,Equity,0.7", "no asset named CASH"),
        ("asset,class,weight\nA,Equity,0.3\nESZ1,Futures,0.7", "ESZ1.*--ignore"),
        ("asset,weight\nA,0.5\nNA,0.3\nTotal SA,0.002", "Line 4 .* nor the total"),
        ("asset,weight\nA,50\nNA,30\nTotal,100", "nor the total .* 80"),
        ("asset,weight\nA,6.5\nNA,5.5", "1200% or 12%.*--units"),
        ("asset,weight\nA,1.5\nNA,1.2", "270% or 2.7%.*--units"),
        ("asset,type,weight\nA,Cash,0.3\nQORW,Cash,0.7", "no asset named QORW"),
        ("asset,weight\nA,25%\nNA,30", "'30' of NA has no percent sign"),
        ("asset,position\nA,100\nNA,200", "share counts or currency.*--units"),
        ("asset,shares\nA,100\nQORV,200", "share counts.* no last price for QORV"),
        ("asset,old weight,new weight\nA,1,1", "--column"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_or_ambiguous_lines_are_named(read_text, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(text)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.booleans(), st.integers(0, 70), st.sampled_from('\t",;| #\n'), st.booleans())
def test_stray_character_never_removes_an_asset(read_text, has_header, offset, stray, replaces):
    body = "".join(f"{asset},{weight}\n" for asset, weight in FUND_WEIGHTS.items())
    text = has_header * "asset,weight\n" + body[:offset] + stray + body[offset + replaces :]
    try:
        holdings = read_text(text)
    except ValueError as error:
        assert "holdings.csv: " in str(error)
    else:
        assert list(holdings.positions.index) == list(FUND_WEIGHTS)


def test_share_counts_are_valued_at_last_prices(read_text):
    holdings = read_text("asset,Shares Held\nA,100\nNA,-8\nQORV,0\nCash,20")
    assert holdings.positions.to_dict() == {"A": 1000, "NA": -20, "QORV": 0}
    assert holdings.net_asset_value == 1000


def test_options_resolve_units_and_unknown_lines(read_text):
    holdings = read_text(
        "asset,class,weight\nA,Equity,6.5\nESZ1,Futures,5.5",
        units="percent",
        net_asset_value=2000,
        ignored_labels=["Futures"],
    )
    assert holdings.positions.to_dict() == {"A": 130}
    assert holdings.other_lines == {"ignored": ["ESZ1"]}


def test_leveraged_weights_that_sum_to_one_are_fractions(read_text):
    assert read_text("asset,weight\nA,16\nNA,-15").weights.to_dict() == {"A": 16, "NA": -15}


def test_neutral_currency_amounts_have_no_weights(read_text):
    with pytest.raises(ValueError, match="--nav"):
        read_text("asset,value\nA,1000\nNA,-999").weights  # noqa: B018


def test_notional_exposure_with_zero_weight_warns(read_text):
    with pytest.warns(UserWarning, match="ESZ1.* notional exposure"):
        read_text("asset,weight,notional value\nA,100,500\nESZ1,0,250")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".xlsx", ".parquet"])
@pytest.mark.parametrize(
    "assets",
    [
        pd.Index(["=1+1", "0700", "TRUE", "a, b"]),
        pd.Index([0, 1, 10001, 10002]),
        pd.MultiIndex.from_product([["US", "EU"], [1, 2]]),
    ],
    ids=["text", "integers", "tuples"],
)
def test_written_weights_are_read_back(tmp_path, assets, suffix):
    weights = pd.Series([0.125, -1e-7, 1.234, -0.359], assets, name="weight")
    write_asset_table(weights, tmp_path / f"w{suffix}")
    holdings = read_holdings(tmp_path / f"w{suffix}", create_model(assets), ReadOptions())
    assert holdings.positions.to_dict() == weights.to_dict()
