"""Compare risk models by their minimum-variance portfolios and the bias of their forecasts."""

import argparse

from ...backtesting.minimum_variance import evaluate
from ..comparison import add_model_spec_option, add_risk_evaluation_options, compare_risk_models


def add_options(parser: argparse.ArgumentParser) -> None:
    add_model_spec_option(parser)
    add_risk_evaluation_options(parser)
    group = parser.add_argument_group("portfolio")
    group.add_argument(
        "--max-weight", type=float, metavar="W", help="bound each absolute weight, such as 0.02"
    )
    group.add_argument("--long-only", action="store_true", help="allow no short positions")


def run_command(options: argparse.Namespace) -> int:
    compare_risk_models(
        options, evaluate, max_weight=options.max_weight, long_only=options.long_only
    )
    return 0
