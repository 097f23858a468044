"""Compressed files, archives, encodings and workbooks."""

import gzip
import zipfile

import pandas as pd
import pytest

from gpu_mlrisk import read_returns
from tests.helpers.paths import CLEAN_PRICES, INPUTS
from tests.helpers.sample_prices import LAYOUT_NAMES, WIDE_CSV, assert_sample_returns


def test_gzip_file_matches_sample(tmp_path, sample_returns):
    path = tmp_path / "prices.csv.gz"
    path.write_bytes(gzip.compress(CLEAN_PRICES.read_bytes()))
    pd.testing.assert_frame_equal(read_returns(path), sample_returns)


@pytest.mark.parametrize("layout", LAYOUT_NAMES)
def test_each_layout_in_zip_archive_matches_sample(tmp_path, layout):
    path = tmp_path / "prices.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(INPUTS / f"{layout}.csv", "prices.csv")
    assert_sample_returns(read_returns(path))


@pytest.mark.parametrize("layout", LAYOUT_NAMES)
def test_each_layout_in_utf16_matches_sample(tmp_path, layout):
    path = tmp_path / "prices.txt"
    path.write_text((INPUTS / f"{layout}.csv").read_text("utf-8").replace(",", "\t"), "utf-16")
    assert_sample_returns(read_returns(path, encoding="utf-16"))


def test_cp1252_file_requires_encoding_option(tmp_path, sample_returns):
    path = tmp_path / "prices.csv"
    path.write_text(WIDE_CSV, "cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        read_returns(path)
    assert read_returns(path, encoding="cp1252").equals(sample_returns)


def test_multiple_sheets_require_table_option(tmp_path, prices):
    pytest.importorskip("openpyxl")
    path = tmp_path / "workbook.xlsx"
    with pd.ExcelWriter(path) as writer:
        (prices + 9).to_excel(writer, sheet_name="Raw")
        with_boolean_ticker = prices.rename(columns={"TRUE": True})
        with_boolean_ticker.to_excel(writer, sheet_name="Adjusted", startrow=2, startcol=1)
    with pytest.raises(ValueError, match="2 sheets"):
        read_returns(path)
    assert_sample_returns(read_returns(path, table="Adjusted"))
