"""An open input whose fields are parsed on demand, and the join of one input per asset."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import pandas as pd

from .column_names import PRICE_NAMES
from .limits import check_table_size

type FieldReader = Callable[[bool], pd.DataFrame]
"""Maps `allow_percent` to the (n_days, n_assets) table of one field."""

UNNAMED_FIELD = ""
"""The only field of a table that has one value per date and asset, and no field names."""


@dataclass(frozen=True)
class Source:
    """An open file, directory or frame, whose fields are parsed on demand.

    Attributes
    ----------
    field_readers : mapping of str to callable
        The reader of each field, by normalized name.
    is_crsp : bool
        Whether the table follows the conventions of CRSP.
    is_long : bool
        Whether a column contains the asset names.
    is_single_asset : bool
        Whether the header, or the sample of a long table, has only one asset.
    inferred_fields : mapping of str to str, optional
        The normalized column name of each field that was identified from its values.
    """

    field_readers: Mapping[str, FieldReader]
    is_crsp: bool = False
    is_long: bool = False
    is_single_asset: bool = False
    inferred_fields: Mapping[str, str] | None = None

    def find_field(self, *names: str) -> str | None:
        """Return the first of `names` that is a field, or None."""
        return next((name for name in names if name in self.field_readers), None)

    def read_field(self, name: str, allow_percent: bool = False) -> pd.DataFrame:
        """Parse a field as (n_days, n_assets). A percent sign requires `allow_percent`."""
        return self.field_readers[name](allow_percent)


def join_assets(sources: Mapping[str, Source], locations: Mapping[str, object]) -> Source:
    """Join one source per asset. `locations` names each asset's source in an error message."""
    fields = sorted({field for source in sources.values() for field in source.field_readers})
    return Source({field: partial(_join_field, sources, locations, field) for field in fields})


def _join_field(
    sources: Mapping[str, Source], locations: Mapping[str, object], field: str, allow_percent: bool
) -> pd.DataFrame:
    """Outer-join `field` of each asset's source on the dates."""
    # An asset that lacks the requested price field uses another, such as its unadjusted close.
    fallback_fields = PRICE_NAMES if field in PRICE_NAMES else ()
    columns = {}
    for asset, source in sources.items():
        asset_field = source.find_field(field, *fallback_fields)
        table = None if asset_field is None else source.read_field(asset_field, allow_percent)
        if table is None or table.shape[1] != 1:
            raise ValueError(
                f"{locations[asset]} is not one asset's table with {field or 'values'}."
            )
        columns[asset] = table.iloc[:, 0]
    first_index, *other_indices = (column.index for column in columns.values())
    dates = first_index.append(other_indices)
    check_table_size(dates.nunique(), len(columns), len(dates), "values")
    return pd.concat(columns, axis=1, sort=True)
