"""What `build` prints, for one model or for a history."""

import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from ..data.returns import Quotes
from ..model.risk_model import RiskModel
from ..production.history_builder import HistoryReport
from ..production.jobs import Job, Repair
from ..validation import format_names
from .display import format_date_range, format_treatment_counts


@dataclass(frozen=True)
class BuildSummary:
    """The fields that are printed with --json, and those that are printed without it."""

    json_fields: dict[str, object]
    text_fields: dict[str, object]


def summarize_model(model: RiskModel, job: Job, quotes: Quotes) -> BuildSummary:
    """Describe the model of `job`. `quotes` ends on the model's date."""
    metadata = model.metadata
    has_quote = quotes.table.reindex(columns=job.excluded).notna().any().to_numpy()
    delisted, unpriced = job.excluded[has_quote], job.excluded[~has_quote]
    corrections = _summarize_corrections(job.bad_ticks, job.repairs)
    text_fields: dict[str, object] = {
        "Assets": f"{len(model.assets):,}",
        "Dates": format_date_range(metadata),
        "Periods per year": f"{model.periods_per_year:g}",
        "Model": f"{metadata['estimator']}, {metadata['n_clusters']} clusters",
        "Back end": model.backend,
        "Special treatment": format_treatment_counts(model),
    }
    if len(delisted):
        text_fields["Delisted"] = f"{len(delisted):,} left out: {', '.join(map(str, delisted))}"
    if len(unpriced):
        text_fields["Never priced"] = f"{len(unpriced):,} left out: {format_names(unpriced)}"
    json_fields = {
        **metadata,
        "n_assets": len(model.assets),
        "treatment": model.treatment["treatment"].value_counts().to_dict(),
        "cash": model.cash.tolist(),
        "delisted": delisted.tolist(),
        "unpriced": unpriced.tolist(),
    }
    return BuildSummary(
        json_fields | corrections.json_fields, text_fields | corrections.text_fields
    )


def summarize_history(report: HistoryReport, dates: pd.DatetimeIndex) -> BuildSummary:
    """Describe a completed run over the scheduled `dates`."""
    text_fields: dict[str, object] = {
        "Dates": f"{dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}",
        "Models": f"{len(report.built):,} built, {len(report.kept):,} already up to date",
    }
    if report.replaced:
        text_fields["Replaced"] = f"{len(report.replaced):,}: {format_names(report.replaced)}"
    if report.other_release:
        text_fields["Other release"] = (
            f"{len(report.other_release):,} kept unchanged. --rebuild fits them with this release"
        )
    json_fields: dict[str, object] = {
        name: getattr(report, name)
        for name in ("built", "kept", "replaced", "other_release", "unverified", "superseded")
    }
    json_fields["archive_directory"] = report.archive_directory and str(report.archive_directory)
    corrections = _summarize_corrections(report.bad_ticks, report.repairs)
    if report.built:
        text_fields |= corrections.text_fields
    return BuildSummary(json_fields | corrections.json_fields, text_fields)


def warn_about_history(report: HistoryReport) -> None:
    """Warn about the files that were moved, and those that were kept without verification."""
    if report.superseded:
        counts = Counter(report.superseded.values())
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in counts.items())
        warnings.warn(
            f"Moved {len(report.superseded):,} superseded file(s) to {report.archive_directory} "
            f"({reasons}): {format_names(list(report.superseded))}.",
            stacklevel=1,
        )
    if report.unverified:
        warnings.warn(
            f"Kept {len(report.unverified):,} model(s) that another release built from different "
            f"returns: {format_names(report.unverified)}. The cleaning rules, the data or --log "
            "have changed since. Run once with --rebuild to replace them.",
            stacklevel=1,
        )


def _summarize_corrections(
    bad_ticks: Collection[tuple[str, str]], repairs: Collection[Repair]
) -> BuildSummary:
    """List every bad tick and every repair, in date order."""
    bad_ticks, repairs = (
        sorted(bad_ticks, key=lambda tick: tick[::-1]),
        sorted(repairs, key=lambda repair: (repair[1], repair)),
    )
    tick_names = ", ".join(f"{asset} on {date}" for asset, date in bad_ticks)
    repair_names = ", ".join(
        f"{asset} on {date} ({kind}{'' if factor == 1 else f' x{factor:.4g}'})"
        for asset, date, kind, factor in repairs
    )
    return BuildSummary(
        {"bad_ticks": bad_ticks, "repairs": repairs},
        {
            "Bad ticks": (
                f"{len(bad_ticks):,} treated as missing: {tick_names}" if bad_ticks else "none"
            ),
            "Repairs": f"{len(repairs):,}: {repair_names}" if repairs else "none",
        },
    )
