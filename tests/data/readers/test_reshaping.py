"""Missing, duplicate and invalid labels in wide and long tables."""

import numpy as np
import pytest

from tests.helpers.sample_prices import LONG_CSV, WIDE_CSV, assert_sample_returns

LONG_LINES = LONG_CSV.splitlines(keepends=True)


@pytest.mark.parametrize(
    ("label", "replacement", "message"),
    [
        ("BBB", "AAA", "Duplicate.*AAA"),
        ("BBB", "", "no name"),
        ("2024-01-04", "2024-01-03", "more than once: 2024-01-03"),
        ("2024-01-04", "", "no date"),
    ],
)
def test_duplicate_or_missing_label_raises(read_as_csv, label, replacement, message):
    with pytest.raises(ValueError, match=message):
        read_as_csv(WIDE_CSV.replace(label, replacement))


def test_missing_rows_of_long_table_give_missing_returns(read_as_csv):
    returns = read_as_csv("".join(LONG_LINES[:4] + LONG_LINES[6:]))
    assert np.flatnonzero(returns["0700"].isna()).tolist() == [2, 3, 4]


def test_identical_duplicate_rows_are_ignored(read_as_csv):
    assert_sample_returns(read_as_csv("".join(LONG_LINES + LONG_LINES[5:9])))


def test_conflicting_rows_require_duplicates_option(read_as_csv):
    text = LONG_CSV + "2024-01-03,0700,1,1,1\n"
    with pytest.raises(ValueError, match=r"0700 on 2024-01-03.*duplicates"):
        read_as_csv(text)
    assert_sample_returns(read_as_csv(text, duplicates="first"))


def test_name_variants_without_a_common_date_raise(read_as_csv):
    with pytest.raises(ValueError, match="'AAA', 'aaa' look like one asset"):
        read_as_csv(LONG_CSV.replace("2024-01-05,AAA", "2024-01-05,aaa"))


def test_name_variants_with_a_common_date_are_distinct_assets(read_as_csv):
    assert {"AAA", "aaa"} < set(read_as_csv(LONG_CSV.replace("BBB", "aaa")).columns)
