"""Locate the table in delimited text, and read its columns with Arrow."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from .cells import (
    DATE_PATTERN,
    MISSING_MARKERS,
    MONTH_FORMAT,
    MONTH_PATTERN,
    NUMBER_PATTERN,
    SERIAL_FORMAT,
    SERIAL_PATTERN,
    UNIX_FORMAT,
    UNIX_PATTERN,
)
from .column_names import find_date_columns
from .containers import Utf8Buffer
from .limits import MAX_TEXT_COLUMNS, TABLE_CELLS, SizeLimitError, check_table_size
from .raw import SAMPLE_BLOCK_COUNT, SAMPLE_BLOCK_ROWS, CellArray, RawTable, ReadOptions

DELIMITERS = ",;\t|"
DELIMITER_SEARCH_BYTES = 2**16
MAX_PREAMBLE_ROWS = 100
"""The number of rows that are searched for the first data row."""
MAX_TITLE_LENGTH = 60
NUMERIC_DATE_PATTERNS = {
    MONTH_FORMAT: MONTH_PATTERN,
    SERIAL_FORMAT: SERIAL_PATTERN,
    UNIX_FORMAT: UNIX_PATTERN,
}
NAMED_DATE_FORMATS = SERIAL_FORMAT, UNIX_FORMAT
"""The formats that are accepted only in a column with a date's name."""
LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")


class MissingDatesError(ValueError):
    """The text has no header above a column of dates."""


@dataclass(frozen=True)
class _TextFormat:
    """The structure of delimited text. `RawTable` documents the fields that it shares."""

    delimiter: str
    header: list[list[str]]
    first_row: list[str]
    date_column: int | None
    data_offset: int
    """The byte offset of the end of the header."""


def wrap_text(data: Utf8Buffer, options: ReadOptions) -> RawTable:
    """Detect the delimiter and header of `data`, and wrap it in a `RawTable`."""
    text_format, options = _detect_date_format(data, options)
    if options.table is not None:
        data = _extract_table(data, text_format, options)
        text_format = _detect_format(data, options)

    def read_columns(
        label_columns: list[int], value_columns: list[int], missing_codes: list[str]
    ) -> tuple[list[pd.Series], pd.DataFrame]:
        selection = label_columns, value_columns, missing_codes
        try:
            return _read_csv_columns(data, text_format, options, *selection, pa.float64())
        except SizeLimitError:
            raise
        except ValueError:
            # A number requires `parse_numbers`, or another table follows. Retry as text.
            is_extracted = options.table is not None
            table_data = data if is_extracted else _extract_table(data, text_format, options)
        table_format = _detect_format(table_data, options)
        return _read_csv_columns(table_data, table_format, options, *selection, pa.string())

    read_sample = partial(_read_sample, data, text_format)
    return RawTable(
        text_format.header,
        text_format.first_row,
        text_format.date_column,
        read_columns,
        read_sample,
    )


def _detect_date_format(data: Utf8Buffer, options: ReadOptions) -> tuple[_TextFormat, ReadOptions]:
    """Detect the format. Dates that resemble numbers are accepted only if there are no others."""
    for date_format in [] if options.date_format else [None, *NUMERIC_DATE_PATTERNS]:
        candidate_options = replace(options, date_format=date_format)
        with suppress(MissingDatesError):
            text_format = _detect_format(data, candidate_options)
            names = [re.sub(r"(?i)^time$", "date", name) for name in text_format.header[-1]]
            is_named = text_format.date_column in find_date_columns(names)
            if is_named or date_format not in NAMED_DATE_FORMATS:
                return text_format, candidate_options
    return _detect_format(data, options), options


def add_date_column(data: Utf8Buffer, date: str) -> bytes:
    """Prepend a column with the constant `date` to text whose first line is a header."""
    header, *lines = [line for line in str(data, "utf-8-sig").splitlines() if line.strip()] or [""]
    delimiter = max(DELIMITERS, key=header.count)
    rows = [f"date{delimiter}{header}", *(f"{date}{delimiter}{line}" for line in lines)]
    return "\n".join(rows).encode()


def _read_sample(data: Utf8Buffer, text_format: _TextFormat) -> CellArray:
    """Implement `RawTable.sample` by seeking, so that its cost is independent of the row count."""
    start = text_format.data_offset
    block_bytes = SAMPLE_BLOCK_ROWS * (len(",".join(text_format.first_row)) + 2)
    last_start = max(start, len(data) - block_bytes)
    lines: dict[int, bytes] = {}
    for offset in np.linspace(start, last_start, SAMPLE_BLOCK_COUNT, dtype=int).tolist():
        matches = LINE.finditer(data, offset)
        if offset > start:
            next(matches)  # This line is partial.
        lines |= {line.start(): line[0] for line in itertools.islice(matches, SAMPLE_BLOCK_ROWS)}
    column_count = len(text_format.header[-1])
    rows = []
    for offset in sorted(lines):
        with suppress(csv.Error):
            line = str(lines[offset], "utf-8", "replace")
            row = next(csv.reader([line], delimiter=text_format.delimiter), [])
            # A repeated header or a footnote has text in the date column.
            if len(row) == column_count and re.search(r"\d|^$", row[text_format.date_column or 0]):
                rows.append(row)
    return np.array(rows, object).reshape(-1, column_count)


def _is_date(cell: str, options: ReadOptions) -> bool:
    if options.date_format in NUMERIC_DATE_PATTERNS:
        return bool(NUMERIC_DATE_PATTERNS[options.date_format].fullmatch(cell))
    if options.date_format:
        return pd.notna(pd.to_datetime(cell.strip(), format=options.date_format, errors="coerce"))
    return bool(DATE_PATTERN.fullmatch(cell))


def _iterate_leading_rows(data: Utf8Buffer, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Yield up to `MAX_PREAMBLE_ROWS` rows, each with the byte offset of its end."""
    end_offset = 0

    def decode_lines() -> Iterator[str]:
        nonlocal end_offset
        for line in LINE.finditer(data):
            end_offset = line.end()
            yield str(line[0], "utf-8-sig")

    reader = csv.reader(decode_lines(), delimiter=delimiter)
    try:
        for row in itertools.islice(reader, MAX_PREAMBLE_ROWS):
            yield row, end_offset
    except csv.Error:  # With the wrong delimiter, a whole line can exceed the field size limit.
        return


def _detect_format(data: Utf8Buffer, options: ReadOptions) -> _TextFormat:
    """Return the format under the delimiter that gives the most columns."""
    prefix = bytes(data[:DELIMITER_SEARCH_BYTES])
    candidates = [
        text_format
        for delimiter in DELIMITERS
        if delimiter.encode() in prefix and (text_format := _find_header(data, delimiter, options))
    ]
    if not candidates:
        raise MissingDatesError(
            "No header above a column of dates was found. Add a row of column names if there is "
            "none. If the dates have an unusual format, set date_format (--date-format), such as "
            "'%d%b%Y'."
        )
    text_format = max(candidates, key=lambda text_format: len(text_format.header[-1]))
    names = text_format.header[-1]
    decimal_count = sum(bool(re.fullmatch(r"\s*-?\d+[.,]\d+\s*", name)) for name in names[:20])
    is_data_row = len(text_format.header) == 2 and 3 * decimal_count > len(names[:20])
    if is_data_row and text_format.date_column is not None:
        date = names[text_format.date_column]
        raise ValueError(f"A row of values has no date: its date cell is {date!r}.")
    return text_format


def _find_header(data: Utf8Buffer, delimiter: str, options: ReadOptions) -> _TextFormat | None:
    """Find a header of dates, or the header above the first row with a date. None if neither."""
    preamble: list[list[str]] = []
    data_offset = 0
    for row, end_offset in _iterate_leading_rows(data, delimiter):
        if len(row) > MAX_TEXT_COLUMNS:
            raise SizeLimitError(
                f"A row has {len(row):,} columns. The limit is {MAX_TEXT_COLUMNS:,} columns."
            )
        if not any(cell.strip() for cell in row[1:]):
            continue
        last_cells = [cell for cell in row if cell.strip()][-3:]
        is_transposable = len(last_cells) == 3 and options.date_format not in NAMED_DATE_FORMATS
        if is_transposable and all(_is_date(cell, options) for cell in last_cells):
            return _TextFormat(delimiter, [row], [], None, end_offset)
        previous_row = preamble[-1] if preamble else []
        date_column = _find_date_cell(row, previous_row, options)
        if date_column is None:
            preamble.append(row)
            data_offset = end_offset
        elif previous_row and len(row) - 1 <= len(previous_row) <= len(row) + 8:
            if len(previous_row) == len(row) - 1 and row[-1].strip():
                header = [["", *previous_row]]  # R omits the header cell of the row names.
            else:
                header = [names for names in preamble[-2:] if len(names) == len(previous_row)]
            return _TextFormat(delimiter, header, row, date_column, data_offset)
    return None


def _find_date_cell(row: list[str], header_row: list[str], options: ReadOptions) -> int | None:
    """Return the index of the date in `row`, or None."""
    # Eight digits could be a volume or an identifier, so they count as a date only in the first
    # column or under a date's name.
    non_integer_columns = [
        column for column, cell in enumerate(row[:8]) if not cell.strip().isdecimal()
    ]
    for column in *find_date_columns(header_row), 0, *non_integer_columns:
        if column < len(row) and _is_date(row[column], options):
            return column
    return None


def _extract_table(data: Utf8Buffer, text_format: _TextFormat, options: ReadOptions) -> Utf8Buffer:
    """Return the stacked table that `options.table` selects, with its title and header.

    A repetition of the first header without a title continues the current table, and is removed.
    """
    date_column = text_format.date_column
    if date_column is None:
        return data
    body = io.StringIO(str(data[text_format.data_offset :], "utf-8"), newline="")
    preamble = str(data[: text_format.data_offset], "utf-8-sig").splitlines(keepends=True)
    tables = [list(preamble)]
    titles = [_find_title(preamble, text_format)]
    pending_lines: list[str] = []  # The lines since the last data row.
    for line in filter(str.strip, body):
        cells = line.split(text_format.delimiter, date_column + 1)
        date = cells[date_column].strip('"') if len(cells) > date_column + 1 else ""
        # A table of years may follow a table of months.
        is_year = options.date_format == MONTH_FORMAT and re.fullmatch(r"\s*\d{4}\s*", date)
        if not (is_year or _is_date(date, options)):
            pending_lines.append(line)
            continue
        if headers := [pending for pending in pending_lines if _is_header(pending, text_format)]:
            title = _find_title(pending_lines, text_format)
            if title or headers[-1].strip() != preamble[-1].strip():
                tables.append(pending_lines)
                titles.append(title)
        else:
            tables[-1] += pending_lines
        tables[-1].append(line)
        pending_lines = []
    tables[-1] += pending_lines
    return "".join(tables[options.get_table_index(titles, "tables")]).encode()


def _is_header(line: str, text_format: _TextFormat) -> bool:
    """Return whether the value cells of `line` are mostly non-numeric, or equal the header."""
    cells = [cell.strip(' "\r\n') for cell in line.split(text_format.delimiter)[1:]]
    cells = [cell for cell in cells if cell not in MISSING_MARKERS]
    if 2 * sum(not NUMBER_PATTERN.fullmatch(cell) for cell in cells) > len(cells):
        return True
    return bool(cells) and cells == [name.strip() for name in text_format.header[-1][1:]]


def _find_title(lines: list[str], text_format: _TextFormat) -> str:
    """Return the last of `lines` that is neither empty nor a header, or an empty string."""
    for line in reversed(lines):
        title = line.strip(f"{text_format.delimiter} \r\n")
        if title and not _is_header(line, text_format):
            return title[:MAX_TITLE_LENGTH]
    return ""


def _read_csv_columns(
    data: Utf8Buffer,
    text_format: _TextFormat,
    options: ReadOptions,
    label_columns: list[int],
    value_columns: list[int],
    missing_codes: list[str],
    value_dtype: pa.DataType,
) -> tuple[list[pd.Series], pd.DataFrame]:
    """Implement `ColumnReader`, with the value columns converted to `value_dtype`."""
    n_columns = len(text_format.header[-1])
    column_names = [str(column) for column in range(n_columns)]
    null_values = MISSING_MARKERS + missing_codes
    ragged_rows: list[pyarrow.csv.InvalidRow] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        # A row with neither a date nor a number is a footnote.
        first_cell, *other_cells = row.text.split(text_format.delimiter)
        has_number = any(cell.strip()[:1].isdigit() for cell in other_cells)
        if DATE_PATTERN.fullmatch(first_cell.strip('"')) or has_number:
            ragged_rows.append(row)
        return "skip"

    label_dtype = pa.dictionary(pa.int32(), pa.string())
    column_types = {column_names[column]: label_dtype for column in label_columns}
    column_types |= {column_names[column]: value_dtype for column in value_columns}
    if len(data) * len(column_types) > TABLE_CELLS.maximum * n_columns:  # A cell has a delimiter.
        codes = np.frombuffer(data, np.uint8)
        blocks = np.array_split(codes, len(codes) // 2**20 + 1)
        row_count = sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)
        check_table_size(row_count, len(column_types), len(data), "bytes")
    block_size = max(2**22, 2**12 * n_columns)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)[text_format.data_offset :]),
        pyarrow.csv.ReadOptions(column_names=column_names, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=text_format.delimiter, invalid_row_handler=handle_invalid_row
        ),
        pyarrow.csv.ConvertOptions(
            column_types=column_types,
            include_columns=list(column_types),
            null_values=null_values,
            decimal_point=options.decimal or ".",
        ),
    )
    if ragged_rows:
        row = ragged_rows[0]
        raise ValueError(
            f"The row starting {row.text[:30]!r} has {row.actual_columns} fields, and the header "
            f"has {n_columns}. The file may be truncated."
        )
    cells = table.select(range(len(label_columns), len(column_types))).to_pandas()
    if value_dtype == pa.string():
        cells = cells.mask(np.isin(np.strings.strip(cells.to_numpy(str)), null_values))
    return [table[index].to_pandas() for index in range(len(label_columns))], cells
