"""Read the portfolios, the benchmark and the trades of the risk command."""

import argparse
from dataclasses import dataclass, replace

import pandas as pd

from ..data.readers.asset_tables import read_asset_values
from ..model.risk_model import RiskModel
from ..reporting.holdings import Holdings, read_holdings
from ..reporting.portfolio_tables import read_portfolios
from ..reporting.trade_lists import read_trades
from ..validation import format_names, require_unique
from .holdings import load_holdings
from .options import get_read_options


@dataclass(frozen=True)
class RiskInputs:
    """`model` has a proxy for each asset of the other fields that the saved model lacks."""

    model: RiskModel
    portfolios: dict[str, Holdings]
    benchmark: Holdings | None
    trades: pd.Series | None
    held_assets: pd.Index


def load_risk_inputs(options: argparse.Namespace) -> RiskInputs:
    model = RiskModel.load(options.model)
    read_options = get_read_options(options)
    other_options = replace(read_options, column=None, table=None)  # Those are of the holdings.
    prices = model.last_prices
    if options.prices:
        prices = read_asset_values(options.prices, other_options, model.assets).combine_first(
            prices
        )
    # With prices, the readers keep the securities that the model lacks.
    holding_prices = prices if options.proxy or options.prices else None
    portfolios = _load_portfolios(model, options, holding_prices)
    vectors = [holdings.positions for holdings in portfolios.values()]
    weights = pd.concat([v / (v.abs().sum() or 1) for v in vectors], axis=1, ignore_index=True)
    weights = weights.fillna(0.0)
    held_assets = weights.index[(weights != 0).any(axis=1)]
    benchmark = trades = None
    if options.benchmark:
        benchmark = read_holdings(
            options.benchmark,
            model,
            replace(read_options, table=None),
            ignored_labels=options.ignore,
            is_benchmark=True,
            prices=holding_prices,
        )
    if options.trades:
        (holdings,) = portfolios.values()
        trades = read_trades(
            options.trades, holdings, model.assets, prices, other_options, options.trade_units
        )
    for vector in (benchmark.positions if benchmark else None), trades:
        if vector is not None:
            weights = weights.reindex(weights.index.union(vector.index, sort=False), fill_value=0.0)
    if len(unknown := weights.index[~weights.index.isin(model.assets)]):
        if not options.proxy:
            raise ValueError(
                f"The model has no asset named {format_names(unknown)}. Correct the name, or give "
                "it a cautious proxy with --proxy."
            )
        model = model.add_proxies(weights)
    return RiskInputs(model, portfolios, benchmark, trades, held_assets)


def _load_portfolios(
    model: RiskModel, options: argparse.Namespace, prices: pd.Series | None
) -> dict[str, Holdings]:
    paths = options.holdings
    names = pd.Index([path.stem for path in paths])
    names = names if names.is_unique else pd.Index(map(str, paths))
    require_unique(names, "the holdings files")
    files = dict(zip(names, paths, strict=True))
    if not options.batch:
        return {name: load_holdings(path, model, options, prices) for name, path in files.items()}
    arguments = get_read_options(options), options.units, options.nav, options.ignore, prices
    return {
        f"{name}: {column}" if len(files) > 1 else column: holdings
        for name, path in files.items()
        for column, holdings in read_portfolios(path, model, *arguments).items()
    }
