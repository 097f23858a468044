"""The metadata that records the input and the software of a fit."""

import pandas as pd

from mlrisk_kernels import Backend

from .._typing import JsonValue
from ..data.panel import Panel
from ..version import __version__


def build_provenance(panel: Panel, backend: Backend) -> dict[str, JsonValue]:
    """Return the metadata entries that identify `panel`, `backend` and the package version."""
    dates = panel.dates
    first_date = last_date = None
    if dates is not None and not isinstance(dates, pd.RangeIndex):
        endpoints = (dates.min(), dates.max()) if dates.dtype.kind == "M" else (dates[0], dates[-1])
        first_date, last_date = (str(date).removesuffix(" 00:00:00") for date in endpoints)
    return {
        "n_days": len(panel.values),
        "first_date": first_date,
        "last_date": last_date,
        "periods_per_year": panel.periods_per_year,
        "backend": backend.name,
        "package_version": __version__,
        "input_hash": panel.compute_fingerprint(),
    }
