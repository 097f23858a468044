"""Compute the sections of a risk report as JSON values. docs/risk-report.md has the schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..model.hedging import TradeImpact
from ..model.named_factors import NamedFactors
from ..model.risk_model import RiskModel
from ..model.stress import StressResult
from ..validation import format_label

type Section = dict[str, Any]

N_LARGEST_LOSSES = 5
N_HISTOGRAM_BINS = 48
HISTOGRAM_RANGE = 1.3
"""The histogram extends to this multiple of the expected shortfall, on both sides of 0."""


@dataclass(frozen=True)
class ReportSettings:
    """`periods` is the horizon of volatilities, and `horizon` that of the tail at `level`."""

    periods: float
    level: float
    horizon: int


def build_records(table: pd.DataFrame, key: str) -> list[Section]:
    """Return one object per row, with its label as text under `key`, and None for NaN."""
    columns: dict[str, list[Any]] = {key: [format_label(label) for label in table.index.tolist()]}
    for name, values in table.items():
        columns[str(name)] = [None if value != value else value for value in values.tolist()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def describe_model(model: RiskModel) -> Section:
    metadata = model.metadata
    return {
        **{key: metadata.get(key) for key in ("estimator", "last_date", "n_days")},
        "n_assets": len(model.assets) - len(model.proxies),
        "periods_per_year": model.periods_per_year,
    }


def measure_headline_figures(
    model: RiskModel, weights: pd.DataFrame, attribution: pd.DataFrame, settings: ReportSettings
) -> pd.DataFrame:
    """Return one row per column of `weights`, given their result of `attribute_risk`."""
    shape = weights.shape[1], -1
    volatility = attribution["contribution"].to_numpy().reshape(shape).sum(axis=1)
    systematic_share = attribution["share"].to_numpy().reshape(shape)[:, :-1].sum(axis=1).clip(0, 1)
    distribution = model.loss_distribution(weights, settings.horizon)
    return pd.DataFrame(
        {
            "volatility": volatility,
            "systematic": volatility * systematic_share**0.5,
            "specific": volatility * (1 - systematic_share) ** 0.5,
            "systematic_share": systematic_share,
            "value_at_risk": np.asarray(distribution.value_at_risk(settings.level)),
            "expected_shortfall": np.asarray(distribution.expected_shortfall(settings.level)),
        },
        weights.columns,
    )


def describe_contributions(
    model: RiskModel, weights: pd.Series, factors: NamedFactors, settings: ReportSettings
) -> Section:
    """Return the contributions by asset, and by group at each level of `factors`."""
    assets = model.contributions(weights, periods=settings.periods)
    indices = model.assets.get_indexer(assets.index)
    tails = model.tail_contributions(weights, settings.level, settings.horizon)
    groups = factors.groups.iloc[indices].map(format_label).set_axis(assets.index)
    assets["expected_shortfall"] = tails["expected_shortfall"].reindex(assets.index)
    assets["value_at_risk"] = tails["value_at_risk"].reindex(assets.index)
    group_records = {
        str(level): build_records(
            assets.groupby(labels).sum().sort_values("contribution", ascending=False), "group"
        )
        for level, labels in groups.items()
    }
    scale = settings.periods**0.5
    assets = assets.assign(
        marginal=assets["contribution"] / assets["weight"],
        volatility=scale * model.volatility.to_numpy()[indices],
        specific=scale * factors.specific_variance.to_numpy()[indices] ** 0.5,
        group=groups.iloc[:, 0] if groups.shape[1] else None,
    )
    return {"assets": build_records(assets, "asset"), "groups": group_records}


def build_loss_histogram(
    model: RiskModel, weights: pd.Series, expected_shortfall: float, settings: ReportSettings
) -> Section:
    """Return the probability of each interval of losses."""
    edges = HISTOGRAM_RANGE * expected_shortfall * np.linspace(-1, 1, N_HISTOGRAM_BINS + 1)
    distribution = model.loss_distribution(weights, settings.horizon)
    exceedances = np.asarray(distribution.exceedance_probability(edges))
    probabilities = np.maximum(exceedances[:-1] - exceedances[1:], 0)
    return {"edges": edges.tolist(), "probabilities": probabilities.tolist()}


def describe_stresses(
    results: Mapping[str, StressResult], weights: pd.Series, factors: NamedFactors
) -> list[Section]:
    """Describe each of `results` for the portfolio `weights`, which is named as their column."""
    sections = []
    for name, result in results.items():
        losses = pd.DataFrame(result.contributions)[weights.name]
        largest = losses[losses > 0].nlargest(N_LARGEST_LOSSES).to_frame("loss")
        largest["return"] = result.returns.reindex(largest.index)
        filled_exposure = weights[weights.index.isin(result.filled)].abs().sum()
        sections.append(
            {
                "name": name,
                "loss": float(losses.sum()),
                "filled_share": float(filled_exposure / (weights.abs().sum() or 1)),
                "factor_returns": (result.returns @ factors.portfolios).to_dict(),
                "largest_losses": build_records(largest, "asset"),
            }
        )
    return sections


def describe_trades(name: str, impact: TradeImpact) -> Section:
    trades = build_records(impact.trades, "instrument")
    return {"name": name, "before": impact.before, "after": impact.after, "trades": trades}
