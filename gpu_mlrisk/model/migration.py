"""Convert the contents of an earlier model format version to the current version."""

from typing import Any

import numpy as np

from ..data.periods import infer_periods_from_range


def migrate_contents(
    format_version: int, metadata: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    """Add, in place, the `metadata` and `arrays` entries that `format_version` lacks."""
    if format_version < 2:
        metadata["periods_per_year"] = infer_periods_from_range(
            metadata.get("first_date"), metadata.get("last_date"), metadata["n_days"]
        )
        for name in [name for name in arrays if name.endswith("volatility")]:
            prefix, shape = name.removesuffix("volatility"), arrays[name].shape
            arrays[f"{prefix}cash"] = np.zeros(shape, bool)
            arrays[f"{prefix}delisted"] = np.zeros(shape, bool)
            arrays[f"{prefix}last_price"] = np.full(shape, np.nan)
