"""Run one of the connectedness paper's experiments: ranking crashes, or sector portfolios."""

import argparse

from ...experiments.portfolios import hold_portfolios
from ...experiments.ranking import rank_events
from ..comparison import add_comparison_options, load_inputs, run_comparison


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", choices=["ranking", "portfolios"])
    add_comparison_options(parser, default_lookback=500, default_hold=126)
    parser.add_argument(
        "--sector", action="append", metavar="NAME", help="may be repeated (default: all)"
    )
    parser.add_argument(
        "--split-year",
        type=int,
        metavar="YEAR",
        help="for ranking: also score the years after YEAR separately",
    )


def run_command(options: argparse.Namespace) -> int:
    prices, sectors = load_inputs(options)
    if sectors is None:
        raise ValueError("The experiments need --classification, a table of sectors.")
    if options.experiment == "ranking":
        run_comparison(
            options,
            rank_events,
            prices,
            sectors,
            only=options.sector,
            split_year=options.split_year,
        )
    else:
        run_comparison(options, hold_portfolios, prices, sectors, only=options.sector)
    return 0
