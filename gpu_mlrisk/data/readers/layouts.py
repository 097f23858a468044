"""Detect the layout of a raw table, and its fields, such as the close and the volume."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from ...validation import format_names
from .cells import DATE_PATTERN
from .column_names import (
    DATE_NAMES,
    FIELD_NAMES,
    GENERIC_IDENTIFIER_NAMES,
    IDENTIFIER_NAMES,
    PRICE_NAMES,
    RETURN_NAMES,
    normalize_name,
)
from .price_bars import FieldClassifier, PriceRange, find_price_range, has_second_asset
from .raw import MAX_LONG_COLUMNS, CellArray, RawTable, ReadOptions
from .reshaping import read_long_field, read_transposed_field, read_wide_field
from .samples import is_date_column, is_text_column, list_texts, parse_sample
from .sources import UNNAMED_FIELD, Source, join_assets

MAX_LABEL_INDEX = 16
"""The number of leading columns that are searched for unnamed identifiers and further dates."""

type FieldCache = dict[tuple[str, ...], dict[str, int]]
"""The fields that were identified from their values, by header, for the tables of one input."""


def detect_layout(
    table: RawTable, options: ReadOptions, default_asset: str, field_cache: FieldCache
) -> Source:
    """Return the fields of a wide, long, paired or transposed `table`.

    `default_asset` is the asset name if the header contains only field names.
    """
    if table.date_column is None:
        return Source({UNNAMED_FIELD: partial(read_transposed_field, table, options)})
    columns = [column for column in range(len(table.header[-1])) if column != table.date_column]
    if options.layout == "wide":
        return _build_wide_source(table, columns, options)
    for header_row in table.header[::-1]:  # A row of units may follow the row of names.
        asset_column = _find_named_asset_column(table, header_row, columns, options)
        if asset_column is not None:
            long_table = replace(table, header=[header_row])
            return _build_long_source(long_table, columns, asset_column, options, field_cache)
    if options.asset_column is not None:
        raise ValueError(f"asset_column must be one of {format_names(table.header[0])}.")
    if paired_source := _detect_paired_layout(table, options, field_cache):
        return paired_source
    if (asset_column := _infer_asset_column(table, columns)) is not None:
        return _build_long_source(table, columns, asset_column, options, field_cache)
    return _detect_wide_layout(table, columns, options, default_asset, field_cache)


def _find_named_asset_column(
    table: RawTable, header_row: list[str], columns: list[int], options: ReadOptions
) -> int | None:
    """Return the index of the column that has an identifier's name, or None."""
    if options.asset_column is None and len(header_row) > MAX_LONG_COLUMNS:
        return None
    indices = {normalize_name(header_row[column]): column for column in columns[::-1]}
    if options.asset_column is not None:
        return indices.get(normalize_name(options.asset_column))
    if not (len(columns) == 2 or options.column or FIELD_NAMES & set(indices)):
        return None
    first_cells = dict(enumerate(cell.strip() for cell in table.first_row))
    for name in IDENTIFIER_NAMES + GENERIC_IDENTIFIER_NAMES:
        # ID and RIC are also tickers. A first cell that is decimal or empty indicates prices.
        if name in indices and not re.fullmatch(
            r"[\d.,]*[.,]\d+|", first_cells.get(indices[name], "")
        ):
            return indices[name]
    return None


def _infer_asset_column(table: RawTable, columns: list[int]) -> int | None:
    """Return the first column of text or codes that distinguishes the rows of a date, or None."""
    if len(columns) > MAX_LONG_COLUMNS or table.date_column is None:
        return None
    candidates = []
    for column in columns[:MAX_LABEL_INDEX]:
        first_cell = "".join(table.first_row[column : column + 1]).strip()
        if re.fullmatch(r"\d{4,}", first_cell):
            # In a long table, either the dates or the codes repeat in consecutive rows.
            distinct_count = min(
                len(set(table.sample[:, index])) for index in (column, table.date_column)
            )
            if 2 * distinct_count <= len(table.sample):
                candidates.append(column)
        elif re.search(r"[^\W\d]", first_cell) and is_text_column(table.sample[:, column]):
            candidates.append(column)
    if not candidates:
        return None
    (dates, *label_columns), _ = table.read_columns([table.date_column, *candidates], [], [])
    date_codes, unique_dates = pd.factorize(dates)
    if len(unique_dates) > 0.75 * len(dates):
        return None
    for column, labels in zip(candidates, label_columns, strict=True):
        keys = pd.factorize(labels)[0] * len(unique_dates) + date_codes
        is_recurring = len(unique_dates) == 1 or 2 * labels.nunique() <= len(labels)
        if is_recurring and len(pd.unique(keys)) > 0.75 * len(keys):
            return column
    return None


def _build_long_source(
    table: RawTable,
    columns: list[int],
    asset_column: int,
    options: ReadOptions,
    field_cache: FieldCache,
) -> Source:
    """Return one field per value column."""
    names = [normalize_name(name) for name in table.header[-1]]
    if names.count(names[asset_column]) > 1 and names.count(names[table.date_column or 0]) > 1:
        raise ValueError("The file has several long tables side by side. Stack their rows.")
    is_crsp = names[asset_column] == "permno" or {"prc", "ret"} <= set(names)
    fields = {names[column]: column for column in columns[::-1] if column != asset_column}
    fields = dict(sorted(fields.items(), key=lambda field: field[1]))
    source = Source(
        {
            name: partial(read_long_field, table, options, asset_column, is_crsp, column)
            for name, column in fields.items()
        },
        is_crsp,
        is_long=True,
        is_single_asset=len(set(list_texts(table.sample[:, asset_column]))) == 1,
    )
    # The values of one date do not identify the fields. Those of a stack of such tables do.
    if _has_value_field(source, options) or len(set(table.sample[:, table.date_column or 0])) == 1:
        return source
    sample = parse_sample(table.sample, list(fields.values()))
    price_range = find_price_range(sample, is_one_series=False)
    return _add_standard_fields(source, list(fields), sample, price_range, field_cache)


def _has_value_field(source: Source, options: ReadOptions) -> bool:
    """Return whether the names suffice to select the field to read."""
    names = [normalize_name(options.column)] if options.column else PRICE_NAMES + RETURN_NAMES
    return source.find_field(*names) is not None


def _add_standard_fields(
    source: Source,
    names: list[str],
    sample: FloatArray,
    price_range: PriceRange | None,
    field_cache: FieldCache,
) -> Source:
    """Add aliases such as "close" for the fields `names`, which are the columns of `sample`."""
    classifier = FieldClassifier(sample, lambda column: source.read_field(names[column]))
    fields = field_cache.get(tuple(names), {})
    if not fields and price_range:
        fields = classifier.find_fields(price_range)
    if "close" not in fields:
        return source
    field_cache[tuple(names)] = fields
    if (adjusted_column := classifier.find_adjusted_close(fields["close"])) is not None:
        fields = fields | {"adjclose": adjusted_column}
    aliases = {field: source.field_readers[names[column]] for field, column in fields.items()}
    return replace(
        source,
        field_readers={**aliases, **source.field_readers},
        inferred_fields={field: names[column] for field, column in fields.items()},
    )


def _detect_paired_layout(
    table: RawTable, options: ReadOptions, field_cache: FieldCache
) -> Source | None:
    """Join the blocks of a table in which each asset has its own date column, or return None."""
    leading_cells = zip(table.first_row[:MAX_LABEL_INDEX], table.header[-1], strict=False)
    date_count = sum(
        bool(DATE_PATTERN.fullmatch(cell)) or normalize_name(name) in DATE_NAMES
        for cell, name in leading_cells
    )
    if date_count < 2:
        return None
    column_count = len(table.header[-1])
    date_columns = [
        column
        for column, name in enumerate(table.header[-1])
        if normalize_name(name) in DATE_NAMES or is_date_column(table.sample[:, column])
    ]
    blocks = [list(range(*bounds)) for bounds in pairwise([*date_columns, column_count])]
    # The asset name is in the lowest header row that differs between all the blocks.
    for header_row in table.header[::-1]:
        assets = [
            next(filter(None, (header_row[column].strip() for column in block[1:] + block[:1])), "")
            for block in blocks
        ]
        if len(set(assets) - {""}) == len(blocks) > 1:
            break
    else:
        return None
    value_columns = [column for block in blocks for column in block[1:]]
    read_all_columns = cache(partial(table.read_columns, date_columns, value_columns, []))

    def read_block_columns(
        block: list[int], label_columns: list[int], columns: list[int], missing_codes: list[str]
    ) -> tuple[list[pd.Series], pd.DataFrame]:
        dates, cells = read_all_columns()
        indices = np.searchsorted(value_columns, [block[column] for column in columns])
        return [dates[date_columns.index(block[0])]], cells.iloc[:, indices]

    def get_block_sample(block: list[int]) -> CellArray:
        return table.sample[:, block]

    sources = {}
    for asset, block in zip(assets, blocks, strict=True):
        header = [[table.header[-1][column] for column in block]]
        read_sample = partial(get_block_sample, block)
        block_table = RawTable(header, [], 0, partial(read_block_columns, block), read_sample)
        block_columns = list(range(1, len(block)))
        sources[asset] = _detect_wide_layout(
            block_table, block_columns, options, asset, field_cache, is_one_asset=True
        )
    field_sets = {frozenset(source.field_readers) - {"adjclose"} for source in sources.values()}
    if len(field_sets) > 1 or not all(source.is_single_asset for source in sources.values()):
        return None
    return join_assets(sources, {asset: f"The block {asset!r}" for asset in sources})


def _detect_wide_layout(
    table: RawTable,
    columns: list[int],
    options: ReadOptions,
    default_asset: str,
    field_cache: FieldCache,
    is_one_asset: bool = False,
) -> Source:
    """Group `columns` by field if the names or the values show fields, or else return one field.

    `is_one_asset` states that the columns are known to be the fields of `default_asset`.
    """
    header_rows = [[row[column].strip() for column in columns] for row in table.header]
    groupings = list(_iterate_groupings(header_rows, default_asset))
    named_groupings = [grouping for grouping in groupings if _has_field_names(grouping[0])]
    for fields, assets in named_groupings[:1] or groupings:
        field_assets: dict[str, dict[int, str]] = {}
        normalize_field = cache(normalize_name)
        for column, field, asset in zip(columns, fields, assets, strict=True):
            field_assets.setdefault(normalize_field(field), {})[column] = asset
        is_single_asset = len(set(assets) - {""}) == 1
        if is_single_asset:  # "Change" precedes "Change %", which has the same normalized name.
            field_assets = {
                field: dict([min(group.items())]) for field, group in field_assets.items()
            }
        source = Source(
            {
                field: partial(read_wide_field, table, options, group)
                for field, group in field_assets.items()
                if field
            },
            is_single_asset=is_single_asset,
        )
        names = list(source.field_readers)
        is_grid = 2 * len(names) <= len(columns) and len(set(assets)) < len(assets)
        if (named_groupings or is_grid or is_one_asset) and _has_value_field(source, options):
            return source
        if (is_grid or is_single_asset) and 1 < len(names) <= MAX_LONG_COLUMNS:
            sample = parse_sample(table.sample, [min(field_assets[name]) for name in names])
            price_range = find_price_range(sample, is_one_series=True)
            if price_range or tuple(names) in field_cache:
                is_ambiguous = price_range and has_second_asset(sample, price_range)
                if is_ambiguous or _has_value_field(source, options):
                    return source
                return _add_standard_fields(source, names, sample, price_range, field_cache)
        if named_groupings:
            return source
    return _build_wide_source(table, columns, options)


def _build_wide_source(table: RawTable, columns: list[int], options: ReadOptions) -> Source:
    """Return one unnamed field, in which each of `columns` is an asset."""
    header_rows = [[row[column].strip() for column in columns] for row in table.header]
    assets = header_rows[-1]
    if 2 * len(set(assets)) <= len(set(header_rows[0])) == len(columns):  # These are units.
        assets = header_rows[0]
    reader = partial(read_wide_field, table, options, dict(zip(columns, assets, strict=True)))
    return Source({UNNAMED_FIELD: reader}, is_single_asset=sum(map(bool, assets)) == 1)


def _iterate_groupings(
    header_rows: list[list[str]], default_asset: str
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each possible pair of the columns' field names and asset names."""
    if len(header_rows) == 2:
        upper_row, lower_row = header_rows
        # A merged cell has text only in its first column.
        for column in range(1, len(upper_row)):
            upper_row[column] = upper_row[column] or upper_row[column - 1]
        yield upper_row, lower_row
        yield lower_row, upper_row
    yield from _split_names(header_rows[-1])
    if len(header_rows[-1]) <= MAX_LONG_COLUMNS:
        yield header_rows[-1], [default_asset] * len(header_rows[-1])


def _split_names(names: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield both orders of the parts of names such as SPY.Close, if they form a grid."""
    for pattern in r"(.+?)[._ ](.+)", r"(.+)[._ ](.+)":
        matches = list(takewhile(bool, map(re.compile(pattern).fullmatch, names)))
        prefixes, suffixes = ([match[part] for match in matches if match] for part in (1, 2))
        counts = len(set(prefixes)), len(set(suffixes))
        if min(counts) > 1 and counts[0] * counts[1] == len(matches) == len(names):
            yield prefixes, suffixes
            yield suffixes, prefixes


def _has_field_names(header_row: list[str]) -> bool:
    """Return whether the distinct names are mostly those of fields, or include a whole bar."""
    names = [normalize_name(name) for name in set(header_row) - {""}]
    has_bar = {"open", "high", "low", "close"} <= set(names)
    return has_bar or 2 * sum(name in FIELD_NAMES for name in names) > len(names)
