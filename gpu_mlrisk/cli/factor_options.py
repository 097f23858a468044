"""The options that define named factors, for the commands that use them."""

import argparse
import warnings
from pathlib import Path

import pandas as pd

from ..data.readers.asset_tables import read_asset_numbers, read_asset_table
from ..data.readers.raw import ReadOptions
from ..data.readers.reader import ValueType
from ..data.returns import VALUE_TYPES, BadTickWarning, read_returns
from ..model.named_factors import NamedFactors
from ..model.risk_model import RiskModel
from ..reporting.holdings import read_holdings
from ..validation import format_names

FACTOR_FILE_OPTIONS = {
    "classification": "assets, then their groups (default: the model's clusters)",
    "exposures": "assets, then a column of numbers per style, such as size",
    "market": "weights or capitalizations of the market (default: equal weights)",
    "factor_returns": "dates, then the returns of each factor as fractions; needs --history",
    "history": "a price file, as for the build command",
}


def add_factor_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("factors")
    for name, description in FACTOR_FILE_OPTIONS.items():
        group.add_argument(
            f"--{name.replace('_', '-')}", type=Path, metavar="FILE", help=description
        )
    group.add_argument(
        "--values", choices=VALUE_TYPES, default="prices", help="of --history (default: prices)"
    )
    group.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")


def list_factor_inputs(options: argparse.Namespace) -> list[Path]:
    return [path for name in FACTOR_FILE_OPTIONS if (path := getattr(options, name))]


def load_history(options: argparse.Namespace) -> pd.DataFrame | None:
    return _read_dated_table(options.history, options.values, options) if options.history else None


def load_factors(
    model: RiskModel,
    options: argparse.Namespace,
    history: pd.DataFrame | None,
    held_assets: pd.Index,
) -> NamedFactors:
    """Build the factors. A classification with none of the risky `held_assets` is an error."""
    read_options = ReadOptions(decimal=options.decimal, encoding=options.encoding)
    held_assets = held_assets[~held_assets.isin(model.cash)]
    sectors = exposures = market = factor_returns = None
    if options.classification:
        sectors = read_asset_table(options.classification, read_options, model.assets)
        if len(held_assets) and not held_assets.isin(sectors.index).any():
            raise ValueError(
                f"No asset in the classification ({format_names(sectors.index)}) matches the "
                f"holdings ({format_names(held_assets)}). Use the model's names in "
                "--classification."
            )
        sectors = sectors.rename(columns=lambda n: n if isinstance(n, str) else f"group {n}")
    if options.exposures:
        exposures = read_asset_numbers(options.exposures, read_options, model.assets)
        if len(missing := held_assets[~held_assets.isin(exposures.dropna().index)]):
            message = f"Given average exposures, for lack of a value: {format_names(missing)}."
            warnings.warn(message, stacklevel=1)
    if options.market:
        market = read_holdings(
            options.market, model, read_options, is_benchmark=True, prices=model.last_prices
        ).positions
        market = market[market.index.isin(model.assets)]
    if options.factor_returns:
        if history is None:
            raise ValueError("--factor-returns requires --history, the prices on the same dates.")
        factor_returns = _read_dated_table(options.factor_returns, "returns", options)
        # The sensitivities are of the model's own window, as its covariance is.
        metadata = model.metadata
        if metadata.get("last_date"):
            history = history.loc[: metadata["last_date"]].tail(
                max(metadata["n_days"], round(model.periods_per_year))
            )
    return model.build_factors(
        sectors, exposures, factor_returns=factor_returns, returns=history, market=market
    )


def _read_dated_table(path: Path, values: ValueType, options: argparse.Namespace) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore", category=BadTickWarning):
        return read_returns(
            path,
            values,
            date_format=options.date_format,
            decimal=options.decimal,
            encoding=options.encoding,
        )
