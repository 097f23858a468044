"""Directories with one file per asset, and the keyword options of the public readers."""

from dataclasses import fields
from typing import get_type_hints

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import read_prices, read_returns
from gpu_mlrisk.data.readers.raw import ReadKeywords, ReadOptions
from tests.helpers.oracle import assert_close
from tests.helpers.sample_prices import assert_sample_returns


@pytest.fixture
def asset_directory(tmp_path, prices):
    """One file per asset. NA has no adjusted close and is reversed; BRK.B is compressed."""
    for asset, close in prices.items():
        table = pd.DataFrame(
            {"Open": 2 * close + 2, "Close": 2 * close, "Adj Close": close, "Volume": 7}
        )
        if asset == "NA":
            table = table.drop(columns="Adj Close")[::-1]
        suffix = ".csv.gz" if asset == "BRK.B" else ".csv"
        table.to_csv(tmp_path / f"{asset}{suffix}")
    (tmp_path / ".DS_Store").touch()
    return tmp_path


def test_asset_directory_matches_sample(asset_directory):
    assert_sample_returns(read_returns(asset_directory))


def test_opens_and_volumes_are_adjusted_like_closes(asset_directory, prices):
    result = read_prices(asset_directory)
    assert_close(result.open["AAA"], prices["AAA"] + 1)
    assert_close(result.volume["AAA"], np.full(31, 14))


def test_wide_table_in_asset_directory_raises(asset_directory, prices):
    prices.to_csv(asset_directory / "all.csv")
    with pytest.raises(ValueError, match=r"all\.csv is not one asset's"):
        read_returns(asset_directory)


def test_read_keywords_match_read_options():
    expected = {field.name: field.type for field in fields(ReadOptions)}
    assert get_type_hints(ReadKeywords) == expected
    assert not ReadKeywords.__required_keys__


@pytest.mark.parametrize("reader", [read_returns, read_prices])
def test_invalid_options_raise(reader, prices):
    with pytest.raises(ValueError, match=r"decimal must be '\.' or ',', not ';'"):
        reader(prices, decimal=";")
    with pytest.raises(ValueError, match="duplicates must be 'first' or 'last', not 'mean'"):
        reader(prices, duplicates="mean")
    with pytest.raises(TypeError, match="delimiter"):
        reader(prices, delimiter=";")
