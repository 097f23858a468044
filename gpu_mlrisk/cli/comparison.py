"""The options, inputs and output of the commands that compare models."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ..backtesting.comparison import OUTPUT_SUFFIXES, Comparison
from ..data.prices import Prices, read_prices
from ..data.readers.asset_tables import read_asset_table
from ..data.readers.raw import ReadOptions
from ..data.simulation import simulate_prices
from ..parallel import connect_client
from .model_specs import NAMED_MODELS, build_estimators
from .options import (
    BACKEND_CHOICES,
    add_scheduler_option,
    add_time_series_read_options,
    check_output,
    get_read_options,
    parse_output_path,
    parse_positive_int,
)

type ComparisonFunction = Callable[..., Comparison]
"""`backtest`, `evaluate` or an experiment. Each takes the rebalance schedule as keywords."""


def _parse_result_path(text: str) -> Path:
    path = parse_output_path(text)
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise argparse.ArgumentTypeError(
            f"the file name must end in one of {', '.join(OUTPUT_SUFFIXES)}, not {path.name!r}"
        )
    return path


def add_comparison_options(
    parser: argparse.ArgumentParser, default_lookback: int, default_hold: int
) -> None:
    """Add the options for the input data, the rebalance schedule and the result files."""
    source_group = parser.add_mutually_exclusive_group(required=True)
    source_group.add_argument(
        "data", nargs="?", type=Path, help="a directory with close, open and volume tables"
    )
    source_group.add_argument(
        "--simulated", action="store_true", help="use a simulated market instead"
    )
    parser.add_argument(
        "--classification", type=Path, metavar="CSV", help="assets, then a column per level"
    )
    parser.add_argument(
        "--output",
        "-o",
        action="append",
        default=[],
        type=_parse_result_path,
        metavar="FILE",
        help=".csv, .json or an .html report; may be repeated",
    )
    parser.add_argument(
        "--lookback",
        type=parse_positive_int,
        default=default_lookback,
        metavar="DAYS",
        help=f"default: {default_lookback}",
    )
    parser.add_argument(
        "--hold",
        type=parse_positive_int,
        default=default_hold,
        metavar="DAYS",
        help="the length of a block (default: %(default)s)",
    )
    parser.add_argument("--start", metavar="YYYY-MM-DD", help="the first day to hold a portfolio")
    add_scheduler_option(parser)
    add_time_series_read_options(parser)


def add_risk_evaluation_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `compare_risk_models` reads, except --model."""
    add_comparison_options(parser, default_lookback=21, default_hold=21)
    parser.add_argument(
        "--universe",
        type=parse_positive_int,
        default=2000,
        metavar="N",
        help="use the N most traded assets (default: %(default)s)",
    )
    parser.add_argument(
        "--backend", choices=BACKEND_CHOICES, default="auto", help="default: %(default)s"
    )
    parser.add_argument(
        "--random-state", "--seed", type=int, default=0, metavar="SEED", help="default: 0"
    )


def add_model_spec_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        action="append",
        metavar="SPEC",
        help="NAME[:PARAMETER=VALUE,...]..., such as ml:K=10,50. "
        f"Names: {', '.join(NAMED_MODELS)} (default: adaptive)",
    )


def load_inputs(options: argparse.Namespace) -> tuple[Prices, pd.DataFrame | None]:
    """Return the prices, and the classification or None."""
    for output_path in options.output:
        check_output(output_path, "comparison", [options.data, options.classification])
    classification: pd.DataFrame | None = None
    if options.simulated:
        prices, classification = simulate_prices(n_days=max(505, (options.lookback or 0) + 253))
    else:
        prices = read_prices(options.data, **asdict(get_read_options(options)))
    if options.classification:
        classification = read_asset_table(
            options.classification, ReadOptions(encoding=options.encoding)
        )
    return prices, classification


def compare_risk_models(
    options: argparse.Namespace,
    comparison_function: ComparisonFunction,
    specs: Iterable[str] | None = None,
    **keywords: object,
) -> Comparison:
    """Run `comparison_function` on the models in `specs`, by default those of --model."""
    prices, classification = load_inputs(options)
    estimators = build_estimators(
        specs or options.model or ["adaptive"],
        classification,
        {"backend": options.backend, "random_state": options.random_state},
    )
    return run_comparison(
        options, comparison_function, prices, estimators, universe=options.universe, **keywords
    )


def run_comparison(
    options: argparse.Namespace,
    comparison_function: ComparisonFunction,
    *arguments: object,
    **keywords: object,
) -> Comparison:
    """Call `comparison_function` with the schedule in `options`, then print and save its result."""
    with connect_client(options.scheduler) as client:
        result = comparison_function(
            *arguments,
            lookback=options.lookback,
            hold=options.hold,
            start=options.start,
            client=client,
            progress=True,
            **keywords,
        )
    print(result)  # Before saving, so that a failed write does not lose the result.
    for output_path in options.output:
        result.save(output_path)
    return result
