"""Atomic writes, and the formats of written tables."""

import errno
import os
import stat

import openpyxl
import pandas as pd
import pytest

from gpu_mlrisk.data.outputs import open_atomic, open_atomic_group
from gpu_mlrisk.data.readers.asset_tables import write_asset_table

TEXT_LABELS = ["=1+1", "{=A1}", "0700", "1E5", "http://example.com", "TRUE", "NA", "@x"]


def test_open_atomic_follows_link_and_keeps_permissions(tmp_path):
    target = tmp_path / "target"
    target.write_text("old")
    target.chmod(0o640)
    (tmp_path / "link").symlink_to(target)
    with open_atomic(tmp_path / "link") as file:
        file.write(b"new")
        assert target.read_text() == "old"
    assert target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert (tmp_path / "link").is_symlink()


@pytest.mark.parametrize("failing_call", [1, 2, 3])
def test_group_is_unchanged_if_any_file_fails(tmp_path, monkeypatch, failing_call):
    paths = [tmp_path / name for name in "abc"]
    for path in paths[:2]:
        path.write_text("old")
    calls = []

    def fail_fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(OSError, match="No space left"), open_atomic_group(paths) as files:
        for file in files:
            file.write(b"new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old", "b": "old"}


def test_workbook_stores_labels_as_text(tmp_path):
    table = pd.DataFrame({"weight": 0.125, "=note": TEXT_LABELS}, TEXT_LABELS)
    write_asset_table(table, tmp_path / "w.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "w.xlsx").active.rows)
    assert [[cell.value for cell in row] for row in rows] == [
        ["asset", "weight", "=note"],
        *([label, 0.125, label] for label in TEXT_LABELS),
    ]
    assert {tuple(cell.data_type for cell in row) for row in rows[1:]} == {("s", "n", "s")}


def test_parquet_keeps_labels_and_values_exactly(tmp_path):
    weights = pd.Series(1 / 3, TEXT_LABELS, name="weight")
    write_asset_table(weights, tmp_path / "w.parquet")
    assert pd.read_parquet(tmp_path / "w.parquet")["weight"].to_dict() == weights.to_dict()


@pytest.mark.parametrize("name", ["w.csv", "w", "w.csv.gz", "w.csv.bz2", "w.csv.zip"])
def test_csv_escapes_text_but_not_numbers(tmp_path, name):
    write_asset_table(pd.DataFrame({"weight": -0.5, "note": "=x"}, ["-A"]), tmp_path / name)
    assert pd.read_csv(tmp_path / name).to_dict("records") == [
        {"asset": "'-A", "weight": -0.5, "note": "'=x"}
    ]


def test_unsupported_format_is_rejected(tmp_path):
    with pytest.raises(ValueError, match=r"Cannot write a table as \.xls"):
        write_asset_table(pd.Series({"A": 1.0}), tmp_path / "w.xls")
    assert not list(tmp_path.iterdir())
