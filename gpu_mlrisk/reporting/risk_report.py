"""Assemble the risk report of one portfolio, or of a batch."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from .._typing import AssetNames, PathLike, WeightsLike
from ..data.outputs import open_output
from ..model.factor_portfolios import MARKET
from ..model.named_factors import NamedFactors
from ..model.portfolio_batch import align_portfolio
from ..model.risk_model import RiskModel
from .holding_units import MAX_GROSS_WEIGHT
from .holdings import Holdings
from .report_page import render_report
from .report_scenarios import (
    Replays,
    Shocks,
    build_adverse_shocks,
    build_market_shocks,
    run_scenarios,
)
from .report_sections import (
    ReportSettings,
    Section,
    build_loss_histogram,
    build_records,
    describe_contributions,
    describe_model,
    describe_stresses,
    describe_trades,
    measure_headline_figures,
)
from .report_warnings import describe_proxies, list_warnings

REPORT_SCHEMA = "gpu-mlrisk/risk-report/1"
BATCH_SCHEMA = "gpu-mlrisk/risk-batch/1"


@dataclass(frozen=True, repr=False)
class RiskReport:
    """The result of `build_risk_report`.

    Attributes
    ----------
    data : dict
        Every figure, as JSON values. The manual's Risk report page has the schema.
    """

    data: Section

    def to_json(self) -> str:
        """Serialize `data`.

        Returns
        -------
        text : str
            One line of strict JSON.
        """
        return json.dumps(self.data, allow_nan=False)

    def to_html(self, max_rows: int = 10) -> str:
        """Render the report as one page, with no script and no external resource.

        Parameters
        ----------
        max_rows : int, default=10
            The number of top contributors. A collapsed table has all the holdings.

        Returns
        -------
        page : str
            The HTML document.
        """
        return render_report(self.data, max_rows)

    def save(self, path: PathLike, max_rows: int = 10) -> None:
        """Write `to_json` for a ``.json`` suffix, and otherwise `to_html`, atomically.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        max_rows : int, default=10
            The number of top contributors on a page.
        """
        text = self.to_json() if Path(path).suffix.lower() == ".json" else self.to_html(max_rows)
        with open_output(path) as file:
            file.write(text.encode(errors="replace"))


def build_risk_report(
    risk: RiskModel,
    weights: WeightsLike | Holdings,
    *,
    benchmark: WeightsLike | None = None,
    factors: NamedFactors | None = None,
    periods: float | None = None,
    level: float = 0.99,
    horizon: int = 1,
    shocks: Shocks | None = None,
    replays: Replays | None = None,
    trades: WeightsLike | None = None,
    instruments: AssetNames | pd.DataFrame | None = None,
    max_instruments: int | None = None,
    title: str = "Portfolio",
    notices: Iterable[str] = (),
) -> RiskReport:
    """Report a portfolio's volatility, factors, contributors, tail, stresses and hedges.

    Parameters
    ----------
    risk : RiskModel
        The model. Call its `add_proxies` first if it lacks some of the holdings.
    weights : Series, dict or array-like of shape (n_assets,)
        Fractions of the net asset value or, if their absolute values sum to over 20, currency.
    benchmark : Series, dict or array-like of shape (n_assets,), default=None
        In the units of `weights`. It adds a report of the active risk.
    factors : NamedFactors, default=None
        From `RiskModel.build_factors`. By default, the market and the consensus clusters.
    periods : float, default=None
        The horizon of the volatilities. By default, a year.
    level : float, default=0.99
        The confidence level of the value at risk and the expected shortfall.
    horizon : int, default=1
        Their horizon, in periods.
    shocks : dict of str to dict, default=None
        Named scenarios for `RiskModel.apply_shocks`, in addition to the standard ones.
    replays : dict of str to DataFrame, default=None
        Named periods for `RiskModel.replay_period`: the returns of each, by date.
    trades : Series, dict or array-like of shape (n_assets,), default=None
        Proposed trades, in the units of `weights`.
    instruments : collection of hashable, or DataFrame, default=None
        As in `RiskModel.find_hedge`.
    max_instruments : int, default=None
        As in `RiskModel.find_hedge`.
    title : str, default="Portfolio"
        The heading of the page.
    notices : iterable of str, default=()
        Further warnings to show, such as those from reading the inputs.

    Returns
    -------
    report : RiskReport
        The figures, which it renders as HTML or JSON.

    Raises
    ------
    ValueError
        If an argument is invalid for the method of `risk` that it is passed to.

    Examples
    --------
    >>> from gpu_mlrisk import AdaptiveCovariance, build_risk_report, simulate_market
    >>> risk = AdaptiveCovariance().fit(simulate_market(30, 63).returns).risk_model_
    >>> report = build_risk_report(risk, {"S01": 0.6, "S02": 0.4})
    >>> report.data["total"]["factors"][0]["factor"]
    'market'
    """
    holdings = weights if isinstance(weights, Holdings) else _infer_holdings(risk, weights)
    factors = factors or risk.build_factors()
    settings = ReportSettings(risk.periods_per_year if periods is None else periods, level, horizon)
    columns = {"total": align_portfolio(risk.assets, holdings.positions)}
    if benchmark is not None:
        columns["active"] = align_portfolio(risk.assets, holdings.positions, benchmark)
    portfolios = pd.DataFrame(columns, risk.assets)
    attribution = risk.attribute_risk(portfolios, factors, settings.periods)
    headlines = measure_headline_figures(risk, portfolios, attribution, settings)
    adverse_shocks = build_adverse_shocks(
        risk, factors, attribution.loc[[list(columns)[-1]]].droplevel(0)
    )
    all_shocks = {**(shocks or {}), **build_market_shocks(), **adverse_shocks}
    if not factors.market_variance:  # Every asset is cash.
        all_shocks = {}
    results = run_scenarios(risk, portfolios, factors, all_shocks, replays or {})
    instrument_name = "Best assets" if instruments is None else "Given instruments"
    hedge_options = {
        "Market": (factors.portfolios[[MARKET]], None),
        instrument_name: (instruments, max_instruments),
    }

    views: Section = {"active": None}
    for view in columns:
        column, figures = portfolios[view], headlines.loc[view].to_dict()
        trade_arguments = settings.periods, benchmark if view == "active" else None
        views[view] = {
            **figures,
            "factors": build_records(attribution.loc[[view]].droplevel(0), "factor"),
            **describe_contributions(risk, column, factors, settings),
            "losses": build_loss_histogram(risk, column, figures["expected_shortfall"], settings),
            "stresses": describe_stresses(results, column, factors),
            "what_if": None,
            "hedges": [
                describe_trades(name, risk.find_hedge(holdings.positions, *pair, *trade_arguments))
                for name, pair in hedge_options.items()
            ],
        }
        if trades is not None:
            impact = risk.evaluate_trades(holdings.positions, trades, *trade_arguments)
            views[view]["what_if"] = describe_trades("Proposed trades", impact)
    return RiskReport(
        {
            "schema": REPORT_SCHEMA,
            "title": title,
            "model": describe_model(risk),
            "settings": asdict(settings),
            "holdings": _describe_holdings(holdings),
            "beta": _compute_beta(risk, holdings, benchmark, factors),
            "total": views["total"],
            "active": views["active"],
            "proxies": describe_proxies(risk, portfolios["total"], settings.periods),
            "warnings": [*notices, *list_warnings(risk, portfolios["total"], factors)],
        }
    )


def build_batch_report(
    risk: RiskModel,
    portfolios: Mapping[str, Holdings],
    benchmark: Holdings | None,
    factors: NamedFactors,
    settings: ReportSettings,
    shocks: Shocks,
    replays: Replays,
    title: str,
    notices: Iterable[str] = (),
) -> RiskReport:
    """Report the headline figures, factors and stress losses of many portfolios at once.

    `benchmark` is scaled to each portfolio's net asset value.
    """
    assets = risk.assets
    total = pd.DataFrame(
        {name: align_portfolio(assets, item.positions) for name, item in portfolios.items()}, assets
    )
    views = {"total": total}
    if benchmark is not None:
        weights = align_portfolio(assets, benchmark.proportions)
        views["active"] = total - weights[:, None] * [item.capital for item in portfolios.values()]
    gross_exposure = total.abs().sum()
    proxy_shares = total[assets.isin(risk.proxies)].abs().sum() / gross_exposure.replace(0, 1)
    rows: list[Section] = [
        {"name": name, "holdings": _describe_holdings(item), "proxy_share": share, "active": None}
        for (name, item), share in zip(portfolios.items(), proxy_shares.tolist(), strict=True)
    ]
    for view, table in views.items():
        attribution = risk.attribute_risk(table, factors, settings.periods)
        headlines = measure_headline_figures(risk, table, attribution, settings)
        results = run_scenarios(risk, table, factors, {**shocks, **build_market_shocks()}, replays)
        losses = pd.DataFrame({name: result.loss for name, result in results.items()})
        records = build_records(attribution.droplevel(0), "factor")
        count = len(records) // len(rows)
        for index, (figures, stresses) in enumerate(
            zip(headlines.to_dict("records"), losses.to_dict("records"), strict=True)
        ):
            rows[index][view] = {
                **figures,
                "factors": records[index * count : (index + 1) * count],
                "stresses": [{"name": name, "loss": loss} for name, loss in stresses.items()],
            }
    combined_weights = (total.abs() / gross_exposure.replace(0, 1)).sum(axis=1)
    return RiskReport(
        {
            "schema": BATCH_SCHEMA,
            "title": title,
            "model": describe_model(risk),
            "settings": asdict(settings),
            "portfolios": rows,
            "warnings": [*notices, *list_warnings(risk, combined_weights, factors)],
        }
    )


def _infer_holdings(risk: RiskModel, weights: WeightsLike) -> Holdings:
    positions = pd.Series(align_portfolio(risk.assets, weights), risk.assets)
    if positions.abs().sum() <= MAX_GROSS_WEIGHT:
        return Holdings(positions)
    return Holdings(positions, "currency", True, net_asset_value=float(positions.sum()))


def _describe_holdings(holdings: Holdings) -> Section:
    positions = holdings.positions.to_numpy()
    has_value = holdings.has_net_asset_value
    return {
        "units": holdings.units,
        "is_currency": holdings.is_currency,
        "n_positions": int((positions != 0).sum()),
        "net_exposure": float(positions.sum()),
        "gross_exposure": float(abs(positions).sum()),
        "cash": float(holdings.cash),
        "net_asset_value": float(holdings.net_asset_value) if has_value else None,
        "other_lines": holdings.other_lines,
    }


def _compute_beta(
    risk: RiskModel, holdings: Holdings, benchmark: WeightsLike | None, factors: NamedFactors
) -> float:
    """Return the beta to `benchmark` or the market: in currency, without a net asset value."""
    weights = align_portfolio(risk.assets, holdings.positions)
    if benchmark is not None:
        return float(weights @ risk.betas(benchmark).to_numpy())
    capital = holdings.net_asset_value if holdings.has_net_asset_value else 1
    return float(weights @ factors.exposures[MARKET].to_numpy() / capital)
