"""Split the text of an asset table into titles, a header, data rows and notes.

A line is a title or a note only if it cannot be an asset's row. Any other irregular line is an
error that gives its line number.
"""

import csv
import io
import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .asset_columns import ASSET_COLUMN_NAMES, is_column_name
from .cells import DATE_PATTERN, MISSING_MARKERS, NUMBER_PATTERN
from .column_names import normalize_name

DELIMITERS = "|\t;,"
"""In order of preference. The comma is last, because it may be a decimal separator."""
SAMPLE_ROW_COUNT = 100
"""The number of leading rows from which the structure is inferred."""
MIN_SENTENCE_WORDS = 4
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]{2,}[!?]?")
TOTAL_LABEL = re.compile(r"(?i)\b(sub)?totals?\b|^(sum|summe|gesamt\w*|net assets)\W*$")
WRITTEN_DATE = re.compile(r"(?i)\b[a-z]{3,9}\.? \d{1,2}[,;] ?(19|20)\d\d\b")
"""Matches "March 31, 2031", whose year is a cell of its own if the text is not quoted."""


class Row(NamedTuple):
    """The stripped cells of a row, and the 1-based number of its first line in the file."""

    line_number: int
    cells: list[str]

    def describe(self) -> str:
        return f"Line {self.line_number} ({','.join(self.cells).strip(',')[:60]!r})"


@dataclass(frozen=True)
class AssetRows:
    """The structure of an asset table.

    Attributes
    ----------
    header : list of str or None
        The column names, if the file has them.
    rows : list of Row
        The data rows, which all have the same number of cells.
    notes : list of Row
        The lines of text below the header that are not data.
    asset_column : int
        The index of the cell that names the asset.
    delimiter : str
        The character between cells.
    """

    header: list[str] | None
    rows: list[Row]
    notes: list[Row]
    asset_column: int
    delimiter: str


def parse_asset_rows(text: str, known_assets: Collection[str]) -> AssetRows:
    """Parse `text`. A line with one of `known_assets`, which may be empty, is always data."""
    lines = io.StringIO(text, newline="").readlines()
    delimiter, column_count = _detect_delimiter(lines)
    rows = _drop_empty_margin(_split_rows(lines, delimiter, column_count))
    header_index = _find_header(rows[:SAMPLE_ROW_COUNT], known_assets)
    header = None
    if header_index is not None:
        header = rows[header_index].cells
        for row in rows[:header_index]:
            if _get_first_text(row.cells) in known_assets and _has_number(row.cells):
                raise ValueError(f"{row.describe()} is above the header.")
        rows = [row for row in rows[header_index + 1 :] if row.cells != header]
    sample = [row.cells for row in rows[:SAMPLE_ROW_COUNT] if _count_filled(row.cells) > 1]
    if not rows:
        raise ValueError("The table has a header, but no assets.")
    column_count = len(header) if header else _get_mode([len(cells) for cells in sample], 2)
    sample = [cells for cells in sample if len(cells) == column_count]
    asset_column = _find_asset_column(header, sample, known_assets)
    style = _TableStyle.from_sample(sample, column_count, asset_column, known_assets)

    data_rows, notes = [], []
    for row in rows:
        if style.is_regular(row.cells):
            data_rows.append(row)
        elif style.is_note(row.cells):
            notes.append(row)
        else:
            data_rows.append(style.resize_row(row))
    if not data_rows:
        raise ValueError(f"The table has no assets. {notes[0].describe()} is not an asset's row.")
    return AssetRows(header, data_rows, notes, asset_column, delimiter)


def _is_number(cell: str) -> bool:
    return bool(NUMBER_PATTERN.fullmatch(cell)) and not DATE_PATTERN.fullmatch(cell)


def _has_number(cells: Sequence[str]) -> bool:
    return any(map(_is_number, reversed(cells)))


def is_missing_value(cell: str) -> bool:
    """Return whether `cell` is blank, a missing-value marker or a spreadsheet's error code."""
    return cell in MISSING_MARKERS or bool(SPREADSHEET_ERROR.fullmatch(cell))


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _get_filled_length(cells: list[str]) -> int:
    """Return the length of `cells` without its trailing blank cells."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _get_first_text(cells: list[str]) -> str:
    return next(filter(None, cells))


def _get_mode(values: list[int], default: int) -> int:
    return max(statistics.multimode(values), default=default)


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split one physical line, whose quotes cannot extend to the next."""
    [cells] = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter)
    return [cell.strip() for cell in cells]


def _detect_delimiter(lines: list[str]) -> tuple[str, int]:
    """Return the delimiter and cell count of most lines. A line with a number counts twice."""
    scores: Counter[tuple[str, int]] = Counter()
    for delimiter in DELIMITERS:
        for line in lines[:SAMPLE_ROW_COUNT]:
            if delimiter in line and len(cells := _split_line(line, delimiter)) > 1 and any(cells):
                scores[delimiter, len(cells)] += 1 + _has_number(cells)
    if not scores:
        raise ValueError("Expected a table: a column of assets, then one or more of values.")
    return scores.most_common(1)[0][0]


def _split_rows(lines: list[str], delimiter: str, column_count: int) -> list[Row]:
    """Return the rows that are not blank. A quoted cell may span lines, but not contain rows."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                _reject_quoted_rows(lines[start : reader.line_num], cells, delimiter, column_count)
            if any(stripped_cells := list(map(str.strip, cells))):
                rows.append(Row(start + 1, stripped_cells))
            start = reader.line_num
    except csv.Error:
        raise ValueError(
            f"Line {start + 1} ({lines[start].strip()[:60]!r}) has an unbalanced quote."
        ) from None
    return rows


def _reject_quoted_rows(
    lines: list[str], cells: list[str], delimiter: str, column_count: int
) -> None:
    """Raise `csv.Error` if the `lines` of the record `cells` contain more rows than it does."""

    def is_table_row(fields: list[str]) -> bool:
        fields = [field.strip() for field in fields]
        is_prose = bool(fields) and " " in fields[0] and not fields[0].isupper()
        return len(fields) == column_count and (_has_number(fields) or not is_prose)

    row_count = sum(
        is_table_row(_split_line(line, delimiter))
        or is_table_row(line.replace('"', "").split(delimiter))
        for line in lines
    )
    if row_count > is_table_row(cells):
        raise csv.Error


def _drop_empty_margin(rows: list[Row]) -> list[Row]:
    """Remove the blank columns to the left of a table that does not start in the first."""
    while rows and all(not row.cells[0] for row in rows):
        rows = [Row(row.line_number, row.cells[1:]) for row in rows]
    return rows


def _find_header(rows: list[Row], known_assets: Collection[str]) -> int | None:
    """Return the index of the header in `rows`, or None if the first row of the table is data."""
    for index, row in enumerate(rows):
        if not _has_number(row.cells) and sum(map(is_column_name, row.cells)) > 1:
            return index
    lengths = [_get_filled_length(row.cells) for row in rows]
    table_length = _get_mode([length for length in lengths if length > 1], 2)
    candidates = [index for index, length in enumerate(lengths) if length >= table_length]
    for position, index in enumerate(candidates):
        cells = rows[index].cells
        later_rows = [rows[later].cells for later in candidates[position + 1 :]]
        if not _is_title(cells, later_rows, known_assets):
            return None if _is_data_row(cells, later_rows, known_assets) else index
    return None


def _is_title(cells: list[str], later_rows: list[list[str]], known_assets: Collection[str]) -> bool:
    """Return whether `cells` is a phrase above the header, which a delimiter happens to split."""
    if not later_rows or cells[0] in known_assets:
        return False
    next_row = later_rows[0]
    precedes_header = any(map(is_column_name, next_row)) or (
        _has_number(later_rows[-1]) and not _is_data_row(next_row, [], known_assets)
    )
    is_phrase = " " in "".join(cells) and not any(map(is_column_name, cells))
    return cells[0].endswith(":") or (is_phrase and precedes_header)


def _is_data_row(
    cells: list[str], later_rows: list[list[str]], known_assets: Collection[str]
) -> bool:
    """Return whether the first row of a table is data, and not a header."""
    first_cell = cells[0]
    if first_cell in known_assets:
        return True
    # A Series is written under its name, which is 0 by default and may be a date.
    if not first_cell and (cells[1] == "0" or DATE_PATTERN.fullmatch(cells[1])):
        return False
    is_ticker = first_cell.isupper() and len(first_cell) <= 4
    if is_column_name(first_cell) and not is_ticker:
        return False
    for cell in filter(None, cells):
        if _is_number(cell) or DATE_PATTERN.fullmatch(cell) or is_missing_value(cell):
            return True
    if any(map(is_column_name, cells[1:])) or not later_rows:
        return False
    # In a table of text, a data row shares a group with another, or starts with a like ticker.
    return any(cells[1] == row[1] for row in later_rows) or (
        first_cell.isupper()
        and not cells[1].isupper()
        and all(row[0].isupper() and not _has_number(row[1:]) for row in later_rows)
    )


def _find_asset_column(
    header: list[str] | None, sample: list[list[str]], known_assets: Collection[str]
) -> int:
    """Return the column with most known assets. The header's names limit and order the choice."""
    names = [normalize_name(name) for name in header or []]
    named_columns = [names.index(name) for name in ASSET_COLUMN_NAMES if name in names]
    if 0 in named_columns and names[0] not in ("name", "security", "stock", "id"):
        named_columns.insert(0, 0)
    match_counts = Counter(
        column for cells in sample for column, cell in enumerate(cells) if cell in known_assets
    )
    for columns in named_columns, sorted(match_counts):
        if any(match_counts[column] for column in columns):
            return max(columns, key=match_counts.__getitem__)
    has_generic_names = all(names[column] == "name" for column in named_columns)
    return 0 if has_generic_names else named_columns[0]


@dataclass(frozen=True)
class _TableStyle:
    """The properties of a table's data rows that distinguish them from its notes."""

    column_count: int
    asset_column: int
    known_assets: Collection[str]
    has_numbers: bool
    has_uppercase_labels: bool
    label_word_count: float

    @classmethod
    def from_sample(
        cls,
        sample: list[list[str]],
        column_count: int,
        asset_column: int,
        known_assets: Collection[str],
    ) -> "_TableStyle":
        numeric_rows = [cells for cells in sample if _has_number(cells)]
        has_numbers = 2 * len(numeric_rows) >= len(sample)
        labels = [cells[asset_column] for cells in (numeric_rows if has_numbers else sample)]
        labels = labels or [""]
        return cls(
            column_count,
            asset_column,
            known_assets,
            has_numbers,
            has_uppercase_labels=2 * sum(label == label.upper() for label in labels) > len(labels),
            label_word_count=statistics.median(len(label.split()) for label in labels),
        )

    def is_regular(self, cells: list[str]) -> bool:
        """Return whether `cells` is evidently a data row. This is the fast path of most rows."""
        if len(cells) != self.column_count:
            return False
        label = cells[self.asset_column]
        is_ticker = label.isupper() or label.isdecimal()
        return label in self.known_assets or (is_ticker and " " not in label and all(cells))

    def is_note(self, cells: list[str]) -> bool:
        """Return whether `cells` has no value, and starts with text that is unlike a label."""
        is_full_length = len(cells) == self.column_count
        text = (is_full_length and cells[self.asset_column]) or _get_first_text(cells)
        label = re.split("[,;|\t]", text)[0].strip()
        if label in self.known_assets:
            return False
        if not re.search(r"\w", "".join(cells)):
            return True
        # The cells of a row with the wrong delimiter are not yet separated.
        fields = re.split("[;|\t]", WRITTEN_DATE.sub("date", ";".join(cells)))
        has_value = _has_number(fields) or re.fullmatch(r"\S+ +\W*\d*[.,]\d+%?", text)
        if has_value or any(cell and is_missing_value(cell) for cell in cells[1:]):
            return not is_full_length and bool(TOTAL_LABEL.search(label))
        word_count = len(text.split())
        if re.search(r"(?::$|: )|^#|^\W*$", text):
            return True
        is_other_case = self.has_uppercase_labels and label != label.upper()
        if _count_filled(cells) > 1 and (not self.has_numbers or is_full_length):
            is_sentence = len(" ".join(cells).split()) >= MIN_SENTENCE_WORDS
            return is_other_case and word_count > 1 and is_sentence
        return is_other_case or word_count > self.label_word_count + 1

    def resize_row(self, row: Row) -> Row:
        """Remove or add trailing blank cells, unless a value could then be in the wrong column."""
        cells = row.cells
        is_too_long = _get_filled_length(cells) > self.column_count
        is_too_short = len(cells) < self.column_count and self.has_numbers and len(cells) > 1
        is_not_split = _count_filled(cells) == 1 and re.search("[,;|\t]", cells[0])
        if is_not_split and cells[0] not in self.known_assets:
            raise ValueError(f"{row.describe()} has another delimiter or an unbalanced quote.")
        if is_too_long or is_too_short:
            raise ValueError(
                f"{row.describe()} has {len(cells)} fields, and the table has {self.column_count}."
            )
        return Row(row.line_number, (cells + [""] * self.column_count)[: self.column_count])
