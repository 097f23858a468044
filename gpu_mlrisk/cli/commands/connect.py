"""Rank stocks by crash probability given today's returns, or list a stock's strongest links."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ...connectedness.network import RANKING_RULES
from ...connectedness.objective import FORMS
from ...connectedness.training_data import WEIGHTINGS
from ...data.readers.raw import ReadOptions
from ...data.returns import VALUE_TYPES, read_returns
from ..display import print_summary
from ..options import (
    BACKEND_CHOICES,
    add_time_series_read_options,
    add_top_option,
    check_output,
    get_read_options,
    parse_output_path,
    parse_positive_int,
)

if TYPE_CHECKING:
    from ...estimators import Connectedness

ESTIMATOR_PARAMETERS = ("form", "weighting", "rank", "penalty", "backend")
DEFAULT_LOOKBACK = 500
DELISTING_DAYS = 5
"""A stock with no return in this many final days is excluded: a delisted stock cannot crash."""


def _parse_return(text: str) -> float:
    """Parse `-0.12` or `-12%` into a fraction."""
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a return such as -0.12 or -12%, not {text!r}"
        ) from None


def _parse_move(text: str) -> tuple[str, float]:
    """Parse `ASSET=-0.12` or `ASSET=-12%` into the asset and its return."""
    asset, _, number = text.rpartition("=")
    if not asset:
        raise argparse.ArgumentTypeError(f"expected ASSET=-0.12 or ASSET=-12%, not {text!r}")
    return asset, _parse_return(number)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="a wide table of prices or returns, or a saved .npz model"
    )
    parser.add_argument(
        "--moves",
        nargs="+",
        type=_parse_move,
        metavar="ASSET=RETURN",
        help="such as C=-0.12 BAC=-9%%",
    )
    parser.add_argument(
        "--index-move",
        type=_parse_return,
        metavar="RETURN",
        help="such as -0.02 or -2%% (default: estimated from --moves)",
    )
    parser.add_argument(
        "--by", choices=RANKING_RULES, default=RANKING_RULES[0], help="default: %(default)s"
    )
    parser.add_argument(
        "--links", metavar="ASSET", help="list the stocks with the strongest links from ASSET"
    )
    add_top_option(parser)
    parser.add_argument(
        "--output", "-o", type=parse_output_path, metavar="MODEL", help="save the model, as .npz"
    )
    _add_fitting_options(parser)


def _add_fitting_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fitting")
    group.add_argument(
        "--index", type=Path, metavar="FILE", help="the market index, with the same type of values"
    )
    group.add_argument(
        "--values",
        choices=VALUE_TYPES,
        default="prices",
        help="the type of values (default: prices)",
    )
    group.add_argument(
        "--lookback",
        type=parse_positive_int,
        metavar="DAYS",
        help=f"default: {DEFAULT_LOOKBACK}",
    )
    group.add_argument(
        "--as-of", metavar="YYYY-MM-DD", help="the last date to use: the day before --moves"
    )
    group.add_argument("--form", choices=FORMS, default="direct", help="default: %(default)s")
    group.add_argument(
        "--weighting", choices=WEIGHTINGS, default="filtered", help="default: %(default)s"
    )
    group.add_argument(
        "--rank", type=parse_positive_int, help="default: full up to 300 assets, then 40"
    )
    group.add_argument("--penalty", type=float, help="default: by cross-validation")
    group.add_argument(
        "--backend", choices=BACKEND_CHOICES, default="auto", help="default: %(default)s"
    )
    add_time_series_read_options(parser)


def run_command(options: argparse.Namespace) -> int:
    _validate_options(options)
    model = _load_or_fit_model(options)
    metadata = model.network_.metadata
    print_summary(
        {
            "Assets": f"{model.n_features_in_:,}",
            "Dates": f"{metadata['first_date']} to {metadata['last_date']}",
            "Penalty": model.penalty_,
        }
    )
    if options.output:
        model.save(options.output)
    if options.moves:
        ranking = model.rank_crashes(dict(options.moves), options.index_move, options.by)
        headers = ["Chance of a fall beyond 10%", "Predicted return"]
        table = ranking.head(options.top).set_axis(headers, axis=1)
        print("", table.to_string(float_format="{:.2%}".format), sep="\n")
    if options.links:
        links = model.strongest_links(options.links, options.top)
        table = links.to_frame(f"Move per unit of surprise in {options.links}")
        print("", table.to_string(float_format="{:.3f}".format), sep="\n")
    return 0


def _validate_options(options: argparse.Namespace) -> None:
    if not (options.moves or options.links or options.output):
        raise ValueError("At least one of --moves, --links and --output is required.")
    if options.output and options.output.suffix.lower() != ".npz":
        raise ValueError(f"--output must end in .npz, not {options.output.name!r}.")
    if options.moves and len(dict(options.moves)) < len(options.moves):
        raise ValueError("--moves names an asset twice.")
    if options.index_move is not None and not options.moves:
        raise ValueError("--index-move requires --moves.")
    check_output(options.output, "connectedness", [options.file, options.index])


def _reject_fitting_options(options: argparse.Namespace) -> None:
    """Raise ValueError if an option that applies only to a fit differs from its default."""
    parser = argparse.ArgumentParser()
    _add_fitting_options(parser)
    defaults = vars(parser.parse_args([]))
    if names := [name for name, default in defaults.items() if getattr(options, name) != default]:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in names)
        raise ValueError(
            f"{options.file} is a fitted model, to which {flags} cannot apply. "
            "Give a file of prices or returns to fit again."
        )


def _load_or_fit_model(options: argparse.Namespace) -> "Connectedness":
    from ...estimators import Connectedness  # Deferred, because it imports scikit-learn.

    if options.file.suffix.lower() == ".npz":
        _reject_fitting_options(options)
        return Connectedness.load(options.file)

    def read_file_returns(path: Path, read_options: ReadOptions) -> pd.DataFrame:
        return read_returns(path, options.values, as_of=options.as_of, **asdict(read_options))

    read_options = get_read_options(options)
    returns = read_file_returns(options.file, read_options)
    returns = returns.tail(options.lookback or DEFAULT_LOOKBACK)
    returns = returns.loc[:, returns.tail(DELISTING_DAYS).notna().any()]
    index_returns = None
    if options.index:
        index_options = replace(
            read_options, column=None, asset_column=None, table=None, layout=None
        )
        index_returns = read_file_returns(options.index, index_options)
    parameters = {
        name: value
        for name in ESTIMATOR_PARAMETERS
        if (value := getattr(options, name)) is not None
    }
    return Connectedness(**parameters).fit(returns, index=index_returns)
