"""The stress scenarios of a risk report: standard ones, and those that the user gives."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from ..model.factor_portfolios import MARKET
from ..model.named_factors import NamedFactors
from ..model.risk_model import RiskModel
from ..model.stress import FACTOR_PREFIX, StressResult

type Shocks = Mapping[str, Mapping[Hashable, float]]
"""The simultaneous shocks of each scenario, by the scenario's name."""
type Replays = Mapping[str, pd.DataFrame]
"""The returns by date of each past period, by the period's name."""

MARKET_SHOCKS = (-0.1, 0.1)
N_ADVERSE_FACTORS = 3
N_DEVIATIONS = 3
MONTHS_PER_YEAR = 12
MIN_ADVERSE_SHARE = 0.001
"""A factor with a smaller share of the variance gets no scenario."""


def build_market_shocks() -> dict[str, Mapping[Hashable, float]]:
    return {f"Market {move:+.0%}": {FACTOR_PREFIX + MARKET: move} for move in MARKET_SHOCKS}


def build_adverse_shocks(
    model: RiskModel, factors: NamedFactors, attribution: pd.DataFrame
) -> dict[str, Mapping[Hashable, float]]:
    """Move each of the factors that contribute most against the portfolio, in a flat market.

    The move is `N_DEVIATIONS` standard deviations of a month. `attribution` is the portfolio's
    result of `RiskModel.attribute_risk`.
    """
    rows = attribution.iloc[1:-1].nlargest(N_ADVERSE_FACTORS, "share")
    variances = pd.Series(np.diag(factors.covariance), factors.kinds.index)
    deviations = (variances * model.periods_per_year / MONTHS_PER_YEAR) ** 0.5
    shocks: dict[str, Mapping[Hashable, float]] = {}
    for name in rows.index[rows["share"] > MIN_ADVERSE_SHARE]:
        move = -np.sign(rows["marginal"][name]) * N_DEVIATIONS * deviations[name]
        move = float(f"{move:.2g}")
        if factors.kinds[name] != "style":
            move = max(move, -1)
        shocks[f"{name} {100 * move:+.3g}%, market flat"] = {
            FACTOR_PREFIX + name: move,
            FACTOR_PREFIX + MARKET: 0,
        }
    return shocks


def run_scenarios(
    model: RiskModel, weights: pd.DataFrame, factors: NamedFactors, shocks: Shocks, replays: Replays
) -> dict[str, StressResult]:
    """Return the result of each scenario for all columns of `weights`, starting with `replays`."""
    results = {name: model.replay_period(weights, returns) for name, returns in replays.items()}
    return results | {
        name: model.apply_shocks(weights, moves, factors) for name, moves in shocks.items()
    }
