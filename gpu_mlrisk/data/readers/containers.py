"""Extract delimited UTF-8 text from a plain or compressed file, a ZIP archive or a workbook."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from .limits import check_decompressed_size
from .raw import ReadOptions
from .workbooks import read_sheets

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
CHUNK_BYTES = 2**22
MAX_UNCHECKED_BYTES = 10**9
"""The most that is held in memory before the decompressed size is known to be within its limit."""

type Utf8Buffer = bytes | memoryview


def read_text(path: Path, options: ReadOptions) -> tuple[Utf8Buffer, ReadOptions]:
    """Return the contents of `path` as UTF-8, and the options that still apply to them.

    If `options.table` selected a sheet, it is None in the returned options.
    """
    suffix = path.suffix.lower()
    if suffix in EXCEL_SUFFIXES:
        return select_sheet(read_sheets(path), options)
    if suffix == ".zip" or suffix in CODECS:
        source = pa.py_buffer(_decompress_file(path))
    elif suffix in TEXT_SUFFIXES and path.stat().st_size:
        source = pa.memory_map(str(path))  # This avoids a copy of the file.
    else:
        source = path
    with pa.input_stream(source) as stream:
        text = pa.transcoding_input_stream(stream, options.encoding, "utf-8").read_buffer()
    return memoryview(text).cast("B"), options


def select_sheet(sheets: dict[str, bytes], options: ReadOptions) -> tuple[bytes, ReadOptions]:
    """Return the sheet that `options.table` selects, and the options that still apply to it."""
    texts = list(sheets.values())
    if len(sheets) == 1 and options.table not in sheets:
        return texts[0], options  # `options.table` selects among the sheet's stacked tables.
    return texts[options.get_table_index(list(sheets), "sheets")], replace(options, table=None)


def _decompress_file(path: Path) -> bytearray:
    """Return the decompressed contents of `path`, if they are within the size limit."""
    iterate_chunks = _iterate_zip_chunks if path.suffix.lower() == ".zip" else _iterate_chunks
    data = bytearray()
    chunks = iterate_chunks(path)
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_UNCHECKED_BYTES and iterate_chunks is _iterate_chunks:
            # A stream has no reliable size field, so a second pass measures it.
            for _ in iterate_chunks(path):
                pass
            break
    for chunk in chunks:
        data += chunk
    return data


def _iterate_chunks(path: Path) -> Iterator[bytes]:
    """Decompress a stream, and raise `SizeLimitError` as soon as it exceeds the limit."""
    size = 0
    with (
        pa.OSFile(str(path)) as file,
        pa.CompressedInputStream(file, CODECS[path.suffix.lower()]) as stream,
    ):
        try:
            while chunk := stream.read(CHUNK_BYTES):
                size += len(chunk)
                check_decompressed_size(size, file.tell())
                yield chunk
        except OSError as error:
            raise ValueError(f"The file cannot be decompressed: {error}") from None


def _iterate_zip_chunks(path: Path) -> Iterator[bytes]:
    """Decompress the only file in the ZIP archive `path`, ignoring directories and metadata."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if not member.is_dir() and not member.filename.startswith("__MACOSX")
            ]
            if len(members) != 1:
                raise ValueError(
                    f"The archive contains {len(members)} files, not 1. Extract it, and pass the "
                    "directory."
                )
            # `zipfile` returns no more than the declared size.
            check_decompressed_size(members[0].file_size, path.stat().st_size)
            with archive.open(members[0]) as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    yield chunk
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"The file cannot be decompressed: {error}") from None
