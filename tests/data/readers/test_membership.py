"""The column order of membership files."""

import pytest

from gpu_mlrisk.data.readers.membership import read_membership_table
from gpu_mlrisk.data.readers.raw import ReadOptions

SNAPSHOTS = [["2020-01-15", "A1"], ["2020-01-15", "B2"], ["2020-03-20", "A1"]]
INTERVALS = [["A1", "", ""], ["B2", "2020-01-15", "2020-02-28"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2020-01-15,A1\n2020-01-15,B2\n2020-03-20,A1", SNAPSHOTS),
        ("asset,date\nA1,2020-01-15\nB2,2020-01-15\nA1,2020-03-20", SNAPSHOTS),
        ("date,ticker,weight\n2020-01-15,A1,.5\n2020-01-15,B2,.5\n2020-03-20,A1,1", SNAPSHOTS),
        ("A1,,\nB2,2020-01-15,2020-02-28", INTERVALS),
        ("end,start,name,ticker\n,,Agile,A1\n2020-02-28,2020-01-15,Bank,B2", INTERVALS),
        ("asset,date\nA1,2020-01-15", [["A1", "2020-01-15"]]),
    ],
)
def test_columns_are_ordered_by_role(tmp_path, text, expected):
    (tmp_path / "members.csv").write_text(text)
    table = read_membership_table(tmp_path / "members.csv", ReadOptions())
    assert [list(row) for row in table.itertuples()] == expected
