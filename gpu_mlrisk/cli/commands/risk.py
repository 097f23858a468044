"""Report a portfolio's risk under a saved model: factors, tail, stresses and hedges."""

import argparse
import math
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import get_args

import pandas as pd

from ...data.readers.asset_columns import HoldingUnits
from ...model.named_factors import NamedFactors
from ...reporting.report_scenarios import Replays, Shocks
from ...reporting.report_sections import ReportSettings
from ...reporting.report_warnings import list_replay_repairs
from ...reporting.risk_report import RiskReport, build_batch_report, build_risk_report
from ..factor_options import add_factor_options, list_factor_inputs, load_factors, load_history
from ..holdings import UNIT_DESCRIPTIONS, add_holdings_options, format_line_names, summarize_lines
from ..options import (
    add_periods_option,
    add_read_options,
    add_top_option,
    check_output,
    parse_positive_int,
    parse_report_path,
)
from ..risk_inputs import RiskInputs, load_risk_inputs
from ..risk_text import print_report


def _parse_fraction(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"expected a fraction or a percentage, not {text!r}")
    return value


def _parse_shock(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name.strip():
        raise argparse.ArgumentTypeError(f"expected NAME=RETURN, such as market=-10%, not {text!r}")
    return name.strip(), _parse_fraction(value.strip())


def _parse_period(text: str) -> tuple[str, str]:
    dates = text.split(":")
    try:
        if len(dates) <= 2 and pd.Period(dates[0]).start_time <= pd.Period(dates[-1]).end_time:
            return dates[0], dates[-1]
    except (ValueError, AttributeError):
        pass
    raise argparse.ArgumentTypeError(f"expected dates such as 2008-09-15:2008-11-20, not {text!r}")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model file from the build command")
    parser.add_argument(
        "holdings",
        type=Path,
        nargs="+",
        help="a table of assets and their weights, amounts or share counts; several are a batch",
    )
    parser.add_argument(
        "--benchmark", type=Path, metavar="FILE", help="benchmark weights, for the active risk"
    )
    parser.add_argument(
        "--output", "-o", type=parse_report_path, metavar="FILE", help="a .html page or .json file"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--title", help="default: the name of the holdings file")
    add_periods_option(parser)
    add_top_option(parser)
    group = parser.add_argument_group("coverage")
    group.add_argument(
        "--proxy", action="store_true", help="give a cautious proxy to assets that the model lacks"
    )
    group.add_argument(
        "--prices", type=Path, metavar="FILE", help="prices of shares (default: the model's last)"
    )
    group.add_argument("--batch", action="store_true", help="read each column as a portfolio")
    add_factor_options(parser)
    group = parser.add_argument_group("tail and stresses")
    group.add_argument(
        "--level", type=_parse_fraction, default=0.99, help="of the value at risk (default: 0.99)"
    )
    group.add_argument(
        "--horizon",
        type=parse_positive_int,
        default=1,
        metavar="PERIODS",
        help="of the value at risk (default: 1)",
    )
    group.add_argument(
        "--shock",
        type=_parse_shock,
        nargs="+",
        action="append",
        default=[],
        metavar="NAME=RETURN",
        help="one scenario for assets, groups or factors, such as market=-10%%; may be repeated",
    )
    group.add_argument(
        "--replay",
        type=_parse_period,
        action="append",
        default=[],
        metavar="START:END",
        help="a period of --history; may be repeated",
    )
    group = parser.add_argument_group("trades and hedges")
    group.add_argument("--trades", type=Path, metavar="FILE", help="proposed trades")
    group.add_argument(
        "--trade-units",
        choices=get_args(HoldingUnits.__value__),
        help="default: from the header, or else those of the holdings",
    )
    group.add_argument(
        "--hedge", nargs="+", action="extend", metavar="ASSET", help="default: the assets not held"
    )
    group.add_argument(
        "--max-instruments",
        type=parse_positive_int,
        metavar="N",
        help="default: all of --hedge, or else 3",
    )
    add_holdings_options(parser)
    add_read_options(parser)


def run_command(options: argparse.Namespace) -> int:
    is_batch = options.batch or len(options.holdings) > 1
    if is_batch and (options.trades or options.hedge or options.max_instruments):
        raise ValueError("--trades, --hedge and --max-instruments apply to one portfolio.")
    if options.replay and not options.history:
        raise ValueError("--replay requires --history, a price file that covers the period.")
    paths = [options.model, *options.holdings, options.benchmark, options.trades, options.prices]
    check_output(options.output, "report", [*paths, *list_factor_inputs(options)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        inputs = load_risk_inputs(options)
        history = load_history(options)
        factors = load_factors(inputs.model, options, history, inputs.held_assets)
    notices = list(dict.fromkeys(str(warning.message) for warning in caught))
    report = _build_report(inputs, factors, history, notices, is_batch, options)
    for message in report.data["warnings"]:
        warnings.warn(message, stacklevel=1)
    if options.output:
        report.save(options.output, options.top)
    if options.json:
        print(report.to_json())
        return 0
    print_report(report.data, _summarize_inputs(inputs), options.top)
    if options.output:
        print(f"\nSaved {options.output}")
    return 0


def _build_report(
    inputs: RiskInputs,
    factors: NamedFactors,
    history: pd.DataFrame | None,
    notices: list[str],
    is_batch: bool,
    options: argparse.Namespace,
) -> RiskReport:
    model, benchmark = inputs.model, inputs.benchmark
    periods = options.periods or model.periods_per_year
    shocks = _name_shocks(options.shock)
    replays = {} if history is None else _select_replays(history, options.replay)
    notices = [*notices, *list_replay_repairs(replays, inputs.held_assets)]
    if is_batch:
        settings = ReportSettings(periods, options.level, options.horizon)
        title = options.title or f"{len(inputs.portfolios):,} portfolios"
        return build_batch_report(
            model, inputs.portfolios, benchmark, factors, settings, shocks, replays, title, notices
        )
    ((name, holdings),) = inputs.portfolios.items()
    return build_risk_report(
        model,
        holdings,
        benchmark=None if benchmark is None else benchmark.proportions * holdings.capital,
        factors=factors,
        periods=periods,
        level=options.level,
        horizon=options.horizon,
        shocks=shocks,
        replays=replays,
        trades=inputs.trades,
        instruments=options.hedge,
        max_instruments=options.max_instruments,
        title=options.title or name,
        notices=notices,
    )


def _name_shocks(scenarios: list[list[tuple[str, float]]]) -> Shocks:
    shocks: dict[str, dict[Hashable, float]] = {}
    for pairs in scenarios:
        title = ", ".join(f"{name} {100 * value:+g}%" for name, value in pairs)
        shocks[title] = dict(pairs)
        if len(shocks[title]) < len(pairs):
            raise ValueError(f"--shock repeats a name in the scenario {title}.")
    return shocks


def _select_replays(history: pd.DataFrame, periods: list[tuple[str, str]]) -> Replays:
    """Name each period by the dates that `history` has in it, which may be fewer than requested."""
    replays = {}
    for start, end in periods:
        window = history.loc[slice(start, end)]
        if window.empty:
            raise ValueError(
                f"--history has no return from {start} to {end}. Its returns run from "
                f"{history.index[0]:%Y-%m-%d} to {history.index[-1]:%Y-%m-%d}."
            )
        replays[f"{window.index[0]:%Y-%m-%d} to {window.index[-1]:%Y-%m-%d}"] = window
    return replays


def _summarize_inputs(inputs: RiskInputs) -> dict[str, str]:
    holdings = next(iter(inputs.portfolios.values()))
    summary = {"Read as": UNIT_DESCRIPTIONS[holdings.units], **summarize_lines(holdings)}
    other_lines = inputs.benchmark.other_lines if inputs.benchmark else {}
    if labels := [label for kind_labels in other_lines.values() for label in kind_labels]:
        summary["Benchmark's other lines"] = format_line_names(labels)
    return summary
