"""Show what changed between two saved models, and attribute the change in a portfolio's risk."""

import argparse
import json
import math
from pathlib import Path

from ...model.risk_model import RiskModel
from ...reporting.holdings import Holdings
from ...reporting.model_diff import Changes, compare_models
from ...validation import format_names, match_names
from ..display import format_asset_count, print_summary
from ..holdings import UNIT_DESCRIPTIONS, add_holdings_options, load_holdings, summarize_lines
from ..options import add_periods_option, add_read_options, add_top_option


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument(
        "holdings",
        type=Path,
        nargs="?",
        help="a table of assets and their weights, amounts or share counts",
    )
    add_periods_option(parser)
    add_top_option(parser)
    parser.add_argument("--json", action="store_true", help="print the changes as JSON")
    add_holdings_options(parser)
    add_read_options(parser)


def run_command(options: argparse.Namespace) -> int:
    old_model = RiskModel.load(options.old)
    new_model = RiskModel.load(options.new)
    holdings = positions = None
    if options.holdings:
        holdings = load_holdings(options.holdings, new_model, options)
        positions = holdings.positions[holdings.positions != 0]
        if len(new_assets := positions.index[match_names(old_model.assets, positions.index) < 0]):
            raise ValueError(
                f"{options.old} has no asset named {format_names(new_assets)}. Exclude such "
                "holdings with --ignore NAME."
            )
    changes = compare_models(old_model, new_model, positions, options.periods)
    print_changes = _print_json if options.json else _print_text
    print_changes(changes, holdings, options.top)
    return 0


def _print_json(changes: Changes, holdings: Holdings | None, max_rows: int) -> None:
    """Print one JSON object. `max_rows` limits the volatility and beta tables only."""
    tables = {
        # An asset that is no longer cash has an infinite change, which JSON cannot represent.
        "volatility": changes.volatility.head(max_rows).replace({math.inf: None}),
        "beta": changes.beta.head(max_rows),
        "treatment": changes.treatment,
    }
    record: dict[str, object] = {
        "added": changes.added.tolist(),
        "dropped": changes.dropped.tolist(),
        **{
            name: table.rename_axis("asset").reset_index().to_dict("records")
            for name, table in tables.items()
        },
        "risk": None if changes.risk is None else changes.risk.to_dict(),
    }
    if holdings is not None:
        record["holdings"] = {"units": holdings.units, "other_lines": holdings.other_lines}
    print(json.dumps(record))


def _print_text(changes: Changes, holdings: Holdings | None, max_rows: int) -> None:
    summary = {
        "Added": format_asset_count(changes.added),
        "Dropped": format_asset_count(changes.dropped),
        "Treatment changed": f"{len(changes.treatment):,}",
    }
    if holdings is not None and changes.risk is not None:
        summary |= {"Read as": UNIT_DESCRIPTIONS[holdings.units], **summarize_lines(holdings)}
        summary |= {f"Risk, {name}": f"{value:,.4f}" for name, value in changes.risk.items()}
    print_summary(summary)
    tables = {
        "volatility": changes.volatility,
        "beta": changes.beta,
        "treatment": changes.treatment,
    }
    for name, table in tables.items():
        if len(table):
            text = table.head(max_rows).rename_axis(None).to_string(float_format="{:.3f}".format)
            print(f"\nChanges in {name}", text, sep="\n")
