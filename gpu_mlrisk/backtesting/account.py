"""One simulated account: its trades on a rebalance date, and its value until the next."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from ..model.risk_model import RiskModel
from ..optimization.infeasibility import PARAMETER_NAMES, ConvergenceError, InfeasibleError
from ..optimization.rebalancing import rebalance
from ..optimization.results import Rebalance

RELAXATION_MARGIN = 0.01
"""A relaxed limit exceeds its nearest attainable value by this fraction, to have an interior."""
MAX_ATTEMPTS = 5


class Decision(NamedTuple):
    """The trades of one date. `reason` is the first error if `status` is not "optimal"."""

    result: Rebalance[pd.Series, float]
    status: Literal["optimal", "relaxed", "skipped"]
    reason: str


def decide_trades(risk: RiskModel, holdings: pd.Series, keywords: Mapping[str, Any]) -> Decision:
    """Call `rebalance` with `keywords`, and fall back if the problem is infeasible.

    An unattainable limit on the turnover, the gross exposure or a risk is raised to its nearest
    attainable value. After any other failure, only the holdings outside `risk` are sold.
    `max_turnover` does not apply to a first purchase from cash.
    """
    keywords = dict(keywords)
    if not holdings.any():
        keywords["max_turnover"] = None
    # `rebalance` takes holdings of which none is in the model for a naming error.
    holdings = holdings[(holdings != 0) | holdings.index.isin(risk.assets)]
    reason = ""
    for _ in range(MAX_ATTEMPTS):
        try:
            result = rebalance(risk, holdings=holdings, **keywords)
        except (InfeasibleError, ConvergenceError) as error:
            reason = reason or str(error)
            attainable = error.attainable if isinstance(error, InfeasibleError) else {}
            if not attainable or attainable.keys() - PARAMETER_NAMES.keys():
                break
            for name, value in attainable.items():
                keywords[PARAMETER_NAMES[name]] = value * (1 + RELAXATION_MARGIN)
        else:
            return Decision(result, "relaxed" if reason else "optimal", reason)
    names = keywords.keys() & {"expected_returns", "benchmark", "linear_cost", "impact_cost"}
    kept = {name: keywords[name] for name in names}
    result = rebalance(risk, holdings=holdings, frozen=risk.assets, budget=None, **kept)
    return Decision(result, "skipped", reason)


class HoldingPeriod(NamedTuple):
    """The result of holding fixed share counts for T days."""

    weights: FloatArray
    """Shape (T + 1, N): each position over the net asset value, from the rebalance on."""
    gross_returns: FloatArray
    """Shape (T,), like the costs a fraction of the previous day's net asset value."""
    trading_costs: FloatArray
    borrow_costs: FloatArray


def simulate_holding_period(
    weights: FloatArray,
    log_returns: FloatArray,
    trading_cost: float = 0.0,
    borrow_cost: FloatArray | float = 0.0,
) -> HoldingPeriod:
    """Let (N,) `weights` drift with (T, N) `log_returns`. Costs are paid from cash, which earns 0.

    `trading_cost` is charged on the first day, and `borrow_cost` daily on the short positions.
    """
    positions = np.vstack([weights, weights * np.exp(log_returns.cumsum(axis=0))])
    profits = np.diff(positions.sum(axis=1))
    borrow_costs = (np.maximum(-positions[:-1], 0) * borrow_cost).sum(axis=1)
    trading_costs = np.r_[trading_cost, np.zeros(len(profits) - 1)]
    values = np.r_[1, 1 + np.cumsum(profits - trading_costs - borrow_costs)]
    if values.min() <= 0:
        raise ValueError(
            "The portfolio lost its whole net asset value, with a gross exposure of "
            f"{np.abs(weights).sum():.3g}. expected_returns and the costs are fractions per "
            "period. Raise risk_aversion, or set a limit on the risk or the gross exposure."
        )
    return HoldingPeriod(
        positions / values[:, None],
        profits / values[:-1],
        trading_costs / values[:-1],
        borrow_costs / values[:-1],
    )
