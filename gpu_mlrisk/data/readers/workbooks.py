"""Convert the sheets of a workbook to CSV, after checking their extents."""

import csv
import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase
from typing import IO, NamedTuple

from .limits import SHEET_CELLS, check_decompressed_size

XML_CHUNK_BYTES = 2**22
XLSX_CELL = re.compile(rb' r="([A-Z]{1,3})(\d+)"[^>]*+(?<!/)>')
"""Matches the reference of a cell with content. A cell with only a style is self-closing."""
XLSB_DIMENSION = re.compile(rb"\x94\x01\x10(.{16})", re.DOTALL)
ODS_ELEMENT = re.compile(
    rb"<table:(?:covered-)?table(-row|-cell|)(?=[ />])"
    rb'(?=(?:[^>]*?-repeated="(\d+)")?)([^>]*value-type)?'
)


class _Extent(NamedTuple):
    """The last row and column of a sheet, counted from 1, and its number of non-empty cells."""

    row_count: int
    column_count: int
    cell_count: int


def read_sheets(path: Path) -> dict[str, bytes]:
    """Return the CSV text of each sheet that has at least 2 columns, by name."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = {}
    try:
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.end is None or sheet.end[1] == 0:
                    continue
                row_count, column_count = sheet.end[0] + 1, sheet.end[1] + 1
                # A cell occupies at least one byte, even in a compressed workbook.
                _check_extent(_Extent(row_count, column_count, path.stat().st_size), repr(name))
                text = io.StringIO()
                csv.writer(text, lineterminator="\n").writerows(
                    map(_format_cell, row) for row in sheet.to_python(skip_empty_area=False)
                )
                sheets[name] = text.getvalue().encode()
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"The file is not a readable workbook: {error}") from None
    if not sheets:
        raise ValueError("No sheet contains a table of at least 2 columns.")
    return sheets


def _format_cell(cell: object) -> object:
    """Restore an integer, such as a numeric ticker, and the ticker TRUE, which is a boolean."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() else cell
    return str(cell).upper() if type(cell) is bool else cell


def _check_extent(extent: _Extent, sheet_name: str) -> None:
    letters, remainder = "", extent.column_count
    while remainder:
        remainder, index = divmod(remainder - 1, 26)
        letters = ascii_uppercase[index] + letters
    SHEET_CELLS.check_size(
        extent.row_count * extent.column_count,
        extent.cell_count,
        "non-empty cells",
        f"The sheet {sheet_name} extends to cell {letters}{extent.row_count}, so it",
        "Delete the cells outside the table, or save the table as CSV.",
    )


def _check_archive(path: Path) -> None:
    """Check the sizes in a zipped workbook. Calamine allocates a sheet's whole extent."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        check_decompressed_size(sum(member.file_size for member in members), path.stat().st_size)
        for member in members:
            if member.filename == "content.xml":
                measure_extents = _measure_ods_extents
            elif re.search(r"worksheets/[^/]+\.xml$", member.filename):
                measure_extents = _measure_xlsx_extents
            elif re.search(r"worksheets/[^/]+\.bin$", member.filename):
                measure_extents = _measure_xlsb_extents
            else:
                continue
            with archive.open(member) as stream:
                for extent in measure_extents(stream):
                    _check_extent(extent, f"in {member.filename}")


def _iterate_xml_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield chunks that do not split a tag."""
    partial_tag = b""
    while chunk := stream.read(XML_CHUNK_BYTES):
        complete_tags, separator, remainder = chunk.rpartition(b">")
        yield partial_tag + complete_tags + separator
        partial_tag = remainder


def _measure_xlsx_extents(stream: IO[bytes]) -> Iterator[_Extent]:
    """Scan the cell references, because the declared dimension includes empty, styled cells."""
    row_count = column_count = cell_count = 0
    for chunk in _iterate_xml_chunks(stream):
        if cells := XLSX_CELL.findall(chunk):
            cell_count += len(cells)
            row_count = max(row_count, *map(int, {row for _, row in cells}))
            letters = max({column for column, _ in cells}, key=lambda name: (len(name), name))
            column = sum((code - 64) * 26**power for power, code in enumerate(letters[::-1]))
            column_count = max(column_count, column)
        if row_count * column_count > SHEET_CELLS.maximum:
            break
    yield _Extent(row_count, column_count, cell_count)


def _measure_xlsb_extents(stream: IO[bytes]) -> Iterator[_Extent]:
    """Read the declared dimension. The cells are not counted, so only the maximum applies."""
    if record := XLSB_DIMENSION.search(stream.read(1024)):
        _, last_row, _, last_column = struct.unpack("<4I", record[1])
        yield _Extent(last_row + 1, last_column + 1, SHEET_CELLS.maximum)


def _measure_ods_extents(stream: IO[bytes]) -> Iterator[_Extent]:
    """Sum the repeat counts, with which OpenDocument encodes runs of rows and of cells."""
    row = column = row_count = column_count = cell_count = 0
    for chunk in _iterate_xml_chunks(stream):
        for kind, repeat_count, has_value in ODS_ELEMENT.findall(chunk):
            if kind == b"-cell":
                column += int(repeat_count or 1)
                if has_value:
                    row_count, column_count = row, max(column_count, column)
                    cell_count += 1
            elif kind == b"-row":
                row, column = row + int(repeat_count or 1), 0
            else:
                yield _Extent(row_count, column_count, cell_count)
                row = row_count = column_count = cell_count = 0
    yield _Extent(row_count, column_count, cell_count)
