"""Terminal output that several subcommands share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pandas as pd
from tqdm import tqdm

from ..fitting.batching import ProgressCallback
from ..model.risk_model import RiskModel
from ..validation import format_names

PROGRESS_DELAY_SECONDS = 1.0
"""Seconds of work before a progress bar appears."""
PERIOD_NAMES: dict[object, str] = {365: "days", 302: "days", 252: "days", 52: "weeks", 12: "months"}
"""By periods per year."""


@contextmanager
def show_progress_bar(n_steps: int) -> Iterator[ProgressCallback]:
    """Yield a callback that advances a bar, which is drawn only if stderr is a terminal."""
    with tqdm(
        total=n_steps,
        bar_format="Fitting {percentage:3.0f}% |{bar}| {elapsed}",
        delay=PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=None,
    ) as bar:
        yield lambda stage, n_samplings: bar.update(n_samplings)


def print_summary(summary: Mapping[str, object]) -> None:
    """Print one label and value per line, with the values aligned."""
    label_width = max(map(len, summary))
    for label, value in summary.items():
        print(f"{label:<{label_width}}  {value}")


def format_asset_count(assets: pd.Index) -> str:
    """Format the number of `assets` and their first names."""
    return f"{len(assets):,}: {format_names(assets)}" if len(assets) else "none"


def format_date_range(metadata: Mapping[str, object]) -> str:
    """Format the first date, last date and period count in a model's `metadata`."""
    unit = PERIOD_NAMES.get(metadata.get("periods_per_year", 252), "periods")
    return f"{metadata['first_date']} to {metadata['last_date']} ({metadata['n_days']} {unit})"


def format_treatment_counts(model: RiskModel) -> str:
    """Format the number of assets with each treatment other than "complete", or with a floor."""
    table = model.treatment
    is_only_floored = table["floored"] & (table["treatment"] == "complete")
    treatments = table["treatment"].mask(is_only_floored, "floored")
    counts = treatments[treatments != "complete"].value_counts()
    details = ", ".join(f"{count:,} {treatment}" for treatment, count in counts.items())
    return f"{counts.sum():,} of the assets ({details})" if details else "none"
