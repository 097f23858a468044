"""Reading tables with one row per asset."""

import pandas as pd
import pytest

from gpu_mlrisk.data.readers.asset_tables import read_asset_table, read_asset_values
from gpu_mlrisk.data.readers.raw import ReadOptions


@pytest.mark.parametrize(
    "text",
    [
        "asset,weight\nNA,0.25\n0700,-1.5\n",
        "NA,0.25\n0700,-1.5",
        "weight,ticker\n0.25,NA\n-1.5,0700\n",
        "\ufeffDepot;\r\n\r\nTitel;Gewicht\r\nNA;25%\r\n0700;-150,0 %\r\n;\r\n",
        "My fund\nticker\tname\tshares\tWeight (%)\n NA \tA, Inc\t7\t25\n0700\tB\t9\t(150)\n",
        "NA;0,25\n0700;-1,5\n",
    ],
)
def test_holdings_file_layouts_give_same_weights(tmp_path, text):
    path = tmp_path / "holdings.csv"
    path.write_bytes(text.encode())
    assert read_asset_values(path, ReadOptions()).to_dict() == {"NA": 0.25, "0700": -1.5}


def test_header_of_unnamed_series_is_not_an_asset(tmp_path):
    values = pd.Series([0.125, -0.5], [10001, 10002])
    values.to_csv(tmp_path / "values.csv")
    result = read_asset_values(tmp_path / "values.csv", ReadOptions(), values.index)
    assert result.to_dict() == values.to_dict()


def test_missing_value_in_first_row_is_not_a_header(tmp_path):
    (tmp_path / "values.csv").write_text("S00,#N/A\nS01,0.3\nS02,0.4")
    with pytest.raises(ValueError, match=r"Line 1 \('S00,#N/A'\)"):
        read_asset_values(tmp_path / "values.csv", ReadOptions())


@pytest.mark.parametrize(
    "text",
    [
        "RIC,Mines\nB,Banks\nC,Banks",
        "Titel;Branche\nRIC;Mines\nB;Banks\nC;BANKS.",
        "Sectors, March 2031\n\nsector,ticker\nMines,RIC\nBanks,B\nBanks,C",
    ],
)
def test_classification_layouts_give_same_groups(tmp_path, text):
    (tmp_path / "groups.csv").write_text(text)
    groups = read_asset_table(tmp_path / "groups.csv", ReadOptions()).iloc[:, 0]
    assert groups.to_dict() == {"RIC": "Mines", "B": "Banks", "C": "Banks"}


def test_classification_reports_notes_and_rejects_unbalanced_quote(tmp_path):
    path = tmp_path / "groups.csv"
    path.write_text("ticker,sector\nA,Mines\nB,Banks\nSource: the exchange")
    with pytest.warns(UserWarning, match="Skipped as notes: Line 4"):
        assert list(read_asset_table(path, ReadOptions()).index) == ["A", "B"]
    path.write_text('ticker,sector\nA,"Mines\nB,Banks\nC,Banks')
    with pytest.raises(ValueError, match=r"Line 2 .* unbalanced quote"):
        read_asset_table(path, ReadOptions())
