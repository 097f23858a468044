"""Open a file, a directory or a frame as a `Source`, and select the requested field."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import pandas as pd

from ..._typing import ConvertibleFrame, PathLike
from ...validation import format_names
from .column_names import FIELD_NAMES, PRICE_NAMES, RETURN_NAMES, normalize_name
from .containers import CODECS, EXCEL_SUFFIXES, TEXT_SUFFIXES, read_text, select_sheet
from .frames import CollectableFrame, wrap_frame
from .layouts import FieldCache, detect_layout
from .limits import check_decompressed_size, check_table_size
from .raw import RawTable, ReadOptions
from .sources import Source, join_assets
from .stacking import can_stack_tables, stack_tables
from .text import MissingDatesError, add_date_column, wrap_text
from .workbooks import read_sheets

type PathOrFrame = PathLike | pd.DataFrame | pd.Series | ConvertibleFrame | CollectableFrame
type ValueType = Literal["prices", "returns", "percent"]

PARQUET_SUFFIXES = (".parquet", ".pq")
COMPRESSION_SUFFIXES = (*CODECS, ".zip")
STEM_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)(?!\d)")
FIELD_FILE_STEMS = ("close", "open", "volume", "index")
"""In a directory with a file named close, each file is a field. Otherwise, each is an asset."""


@contextmanager
def annotate_file_errors(path: PathLike, options: ReadOptions) -> Iterator[None]:
    """Re-raise a decoding, value or lookup error as a `ValueError` that starts with `path`."""
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding.upper()} text. Save it as UTF-8, or set "
            "encoding (--encoding), such as 'cp1252' or 'utf-16'."
        ) from None
    except (ValueError, LookupError) as error:
        raise ValueError(f"{path}: {error}") from None


def open_source(path_or_frame: PathOrFrame, options: ReadOptions) -> Source:
    """Detect the format and layout of a file, directory or frame, without parsing its fields."""
    if not isinstance(path_or_frame, str | os.PathLike):
        return detect_layout(wrap_frame(path_or_frame), options, "asset", {})
    path = Path(path_or_frame).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"No such file: {path}")
    if path.is_dir() and path.suffix.lower() not in PARQUET_SUFFIXES:
        return _open_directory(path, options)
    stem = _get_table_stem(path) or path.stem
    with annotate_file_errors(path, options):
        if path.suffix.lower() in EXCEL_SUFFIXES:
            source = _open_workbook(read_sheets(path), options, stem)
        else:
            source = detect_layout(_open_table(path, options), options, stem, {})
    return _annotate_field_errors(source, path, options)


def _annotate_field_errors(source: Source, location: PathLike, options: ReadOptions) -> Source:
    """Apply `annotate_file_errors` to the field readers, which run after the source is opened."""
    field_readers = {
        field: annotate_file_errors(location, options)(reader)
        for field, reader in source.field_readers.items()
    }
    return replace(source, field_readers=field_readers)


def _open_table(path: Path, options: ReadOptions, date: str | None = None) -> RawTable:
    """Open the table in a file. `date` is the date of all the rows of text that has none."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return wrap_frame(_read_parquet(path))
    text, options = read_text(path, options)
    try:
        return wrap_text(text, options)
    except MissingDatesError:
        if date is None:
            raise
        return wrap_text(add_date_column(text, date), options)


def _read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file, or a directory that is a partitioned Parquet dataset."""
    from pyarrow import parquet

    if path.is_dir():
        dataset = parquet.ParquetDataset(path)
        footers = [fragment.metadata for fragment in dataset.fragments]
        file_size = sum(map(os.path.getsize, dataset.files))
    else:
        dataset = parquet.ParquetFile(path)
        footers, file_size = [dataset.metadata], path.stat().st_size
    column_count = max((footer.num_columns for footer in footers), default=0)
    check_table_size(sum(footer.num_rows for footer in footers), column_count, file_size, "bytes")
    row_groups = [
        footer.row_group(index) for footer in footers for index in range(footer.num_row_groups)
    ]
    check_decompressed_size(sum(group.total_byte_size for group in row_groups), file_size)
    frame: pd.DataFrame = dataset.read().to_pandas(date_as_object=False)
    return frame


def _open_workbook(sheets: dict[str, bytes], options: ReadOptions, stem: str) -> Source:
    """Open the selected sheet, the only sheet with dates, or one sheet per asset."""
    if options.table is None and len(sheets) > 1:
        tables = {}
        first_lines = Counter(text.partition(b"\n")[0] for text in sheets.values())
        for name, text in sheets.items():
            # A sheet with the first line of another is one of a series, so it must have dates.
            first_line, _, body = text.partition(b"\n")
            is_optional = first_lines[first_line] == 1 or not body
            ignored_errors = [MissingDatesError] if is_optional else []
            with annotate_file_errors(f"Sheet {name!r}", options), suppress(*ignored_errors):
                tables[name] = wrap_text(text, options)
        locations = {name: f"Sheet {name!r}" for name in tables}
        sources = _detect_layouts(tables, locations, options)
        is_sheet_per_asset = all(
            source.is_single_asset and normalize_name(name).removesuffix("s") not in FIELD_NAMES
            for name, source in sources.items()
        )
        if len(tables) == 1 or (tables and is_sheet_per_asset):
            if ignored_names := [repr(name) for name in sheets if name not in tables]:
                warnings.warn(
                    f"Ignored the sheets without a table of dates: {format_names(ignored_names)}.",
                    stacklevel=4,
                )
            return join_assets(sources, locations) if len(tables) > 1 else sources.popitem()[1]
    table = wrap_text(*select_sheet(sheets, options))
    if len(sheets) > 1:
        stem = list(sheets)[options.get_table_index(list(sheets), "sheets")]
    return detect_layout(table, options, stem, {})


def _detect_layouts(
    tables: dict[str, RawTable], locations: Mapping[str, PathLike], options: ReadOptions
) -> dict[str, Source]:
    """Detect each table's layout. A short table takes the fields of another with its header."""
    field_cache: FieldCache = {}
    sources: dict[str, Source] = {}

    def detect_table_layout(name: str) -> None:
        with annotate_file_errors(locations[name], options):
            source = detect_layout(tables[name], options, name, field_cache)
        sources[name] = _annotate_field_errors(source, locations[name], options)

    for name in tables:
        detect_table_layout(name)
    for name in tables:
        if field_cache and not sources[name].find_field(*PRICE_NAMES):
            detect_table_layout(name)
    return sources


def select_field(
    source: Source, value_type: ValueType, options: ReadOptions
) -> tuple[str, ValueType]:
    """Return the field to read for `value_type`, and the type of value that it contains.

    For CRSP data, a request for prices selects the returns, because its prices are unadjusted.
    """
    fields = list(source.field_readers)
    if options.column is not None:
        requested_field = normalize_name(options.column)
        if requested_field not in fields:
            choices = format_names(list(filter(None, fields))) or "none: this table is wide"
            raise ValueError(f"There is no column {options.column!r}. The choices are {choices}.")
        return requested_field, value_type
    if source.is_crsp and value_type == "prices" and (field := source.find_field(*RETURN_NAMES)):
        return field, "returns"
    candidates = PRICE_NAMES if value_type == "prices" else RETURN_NAMES
    is_wide_possible = source.is_single_asset and not source.is_long
    wide_hint = " If each column is an asset, set layout='wide' (--layout wide)."
    if field := source.find_field(*candidates, "value"):
        if is_wide_possible and (column_name := (source.inferred_fields or {}).get(field)):
            warnings.warn(
                f"Read the table as the fields of one asset, with prices in {column_name!r}."
                + wide_hint,
                stacklevel=4,
            )
        return field, value_type
    if len(fields) == 1:
        return fields[0], value_type
    raise ValueError(
        f"None of the columns {format_names(fields)} is recognized as {value_type}. Select one "
        "with column (--column), or change values (--values)." + wide_hint * is_wide_possible
    )


def _get_table_stem(path: Path) -> str:
    """Return the file name without its format and compression suffixes: BRK.B for BRK.B.csv.gz.

    Return "" for a hidden file, a lock file or an unsupported format.
    """
    if path.suffix.lower() in COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    is_supported = path.suffix.lower() in PARQUET_SUFFIXES + EXCEL_SUFFIXES + TEXT_SUFFIXES
    return path.stem if is_supported and not path.name.startswith((".", "~")) else ""


def list_table_files(directory: Path) -> list[Path]:
    """List the files that `open_source` reads from `directory`, in sorted order."""
    paths = sorted(filter(_get_table_stem, directory.glob("*")))
    stems = {path: _get_table_stem(path).lower() for path in paths}
    if "close" in stems.values():
        return [path for path in paths if stems[path] in FIELD_FILE_STEMS]
    return paths


def _open_directory(directory: Path, options: ReadOptions) -> Source:
    """Open a directory with one file per field, per asset or per period."""
    paths: dict[str, Path] = {}
    for path in list_table_files(directory):
        stem = _get_table_stem(path)
        if stem in paths:
            raise ValueError(f"{directory} has both {paths[stem].name} and {path.name}. Keep one.")
        paths[stem] = path
    if not paths:
        raise ValueError(f"{directory} holds no CSV, Parquet or Excel file.")
    field_paths = {stem.lower(): path for stem, path in paths.items()}
    if "close" in field_paths:
        return Source(
            {field: partial(_read_field_file, path, options) for field, path in field_paths.items()}
        )
    tables = {}
    for stem, path in paths.items():
        date = "-".join(match.groups()) if (match := STEM_DATE.search(stem)) else None
        with annotate_file_errors(path, options):
            tables[stem] = _open_table(path, options, date)
    sources = _detect_layouts(tables, paths, options)
    if not can_stack_tables(list(tables.values()), list(sources.values())):
        return join_assets(sources, paths)
    named_tables = {
        paths[stem].name: replace(
            table, read_columns=annotate_file_errors(paths[stem].name, options)(table.read_columns)
        )
        for stem, table in tables.items()
    }
    with annotate_file_errors(directory, options):
        table = stack_tables(named_tables, is_long=sources.popitem()[1].is_long)
        source = detect_layout(table, options, directory.name, {})
    return _annotate_field_errors(source, directory, options)


def _read_field_file(path: Path, options: ReadOptions, allow_percent: bool) -> pd.DataFrame:
    """Read the (n_days, n_assets) table of a file that contains one field."""
    source = open_source(path, options)
    field, _ = select_field(source, "prices", options)
    return source.read_field(field, allow_percent)
