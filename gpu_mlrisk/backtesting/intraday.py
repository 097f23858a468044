"""The paper's backtest: trade against the overnight return at the open, and exit at the close."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import Client
from ..model.risk_model import RiskModel
from ..optimization.portfolios import max_sharpe
from .blocks import MAX_LOG_RETURN, Block, RebalanceSchedule
from .comparison import Comparison
from .engine import BlockResult
from .evaluation import EstimatorsLike, RiskEvaluation
from .summary import compute_sharpe_ratio

MAX_OVERNIGHT_LOG_RETURN = np.log(1.5)
"""An asset is not traded on a day when its absolute overnight log return exceeds this."""
MAX_CAPACITY_FRACTION = 0.9
"""The maximum gross exposure, as a fraction of the sum of all position limits but the largest."""
MIN_SIGNAL_STD = 1e-9
"""Nothing is traded on a day when the expected returns' standard deviation is at most this."""


def backtest_intraday(
    schedule: RebalanceSchedule,
    models: EstimatorsLike,
    investment: float,
    max_share: float | None,
    cost: float,
    client: Client | None,
    progress: bool,
) -> Comparison:
    """Run the test that `backtest` documents for a call without `expected_returns`."""
    prices = schedule.prices
    if prices.open is None or (prices.volume is None and max_share is not None):
        raise ValueError(
            "backtest needs open prices, and volumes unless max_share is None. "
            "A test of your own expected_returns (--expected) needs neither."
        )
    if not (investment > 0 and cost >= 0 and (max_share is None or max_share > 0)):
        raise ValueError(
            "investment and max_share must be above 0, and cost at least 0, not "
            f"investment={investment}, max_share={max_share} and cost={cost}."
        )
    evaluation = IntradayEvaluation(investment, max_share, cost, schedule.periods_per_year)
    return evaluation.compare_estimators(schedule, models, client, progress)


class _DailyProblems(NamedTuple):
    """The optimizer's inputs for each day of a block, from the data available at its open."""

    expected_returns: FloatArray
    """Shape (hold, n_assets)."""
    position_limits: FloatArray
    """Shape (hold, n_assets), in currency. 0 for an asset that is not traded on that day."""
    gross_exposure: FloatArray
    """Shape (hold,), in currency. 0 for a day without trading."""


@dataclass
class IntradayEvaluation(RiskEvaluation):
    """The evaluation that `backtest` runs. The field names are keys of `Comparison.settings`."""

    investment: float
    max_share: float | None
    cost: float
    periods_per_year: float
    title = "Intraday backtest"
    score_name = "the Sharpe ratio"

    def simulate_portfolio(self, risk_model: RiskModel, block: Block) -> BlockResult:
        expected_returns, position_limits, gross_exposure = self._build_daily_problems(block)
        positions = np.zeros(expected_returns.shape)
        is_active_day = gross_exposure > 0
        if is_active_day.any():
            portfolio = max_sharpe(
                risk_model.with_folds(()),
                expected_returns[is_active_day].T,
                gross=gross_exposure[is_active_day],
                bounds=(-position_limits[is_active_day].T, position_limits[is_active_day].T),
            )
            positions[is_active_day] = portfolio.weights.to_numpy().T
        log_returns = np.nan_to_num(_compute_intraday_log_returns(block))
        pnl = positions * np.expm1(np.clip(log_returns, -MAX_LOG_RETURN, MAX_LOG_RETURN))
        round_trip_cost = 2e-4 * self.cost * gross_exposure  # two trades, at `cost` basis points
        daily = {
            "return": (pnl.sum(axis=1) - round_trip_cost) / self.investment,
            "capped": (pnl * (np.abs(log_returns) > MAX_LOG_RETURN)).sum(axis=1) / self.investment,
            "shares": 2 * np.nansum(np.abs(positions) / _get_open_prices(block), axis=1),
        }
        return BlockResult(pd.DataFrame(daily, block.dates))

    def count_events(self, block: Block) -> dict[str, int]:
        _, position_limits, gross_exposure = self._build_daily_problems(block)
        overnight_returns = _compute_overnight_log_returns(block)
        intraday_returns = _compute_intraday_log_returns(block)[position_limits > 0]
        is_jump = np.abs(overnight_returns) > MAX_OVERNIGHT_LOG_RETURN
        event_masks = {
            "asset-days sat out for a missing open or previous close": np.isnan(overnight_returns),
            "asset-days sat out for an overnight jump": is_jump,
            "asset-days with no close, counted as flat": np.isnan(intraday_returns),
            "asset-days with a capped move": np.abs(intraday_returns) > MAX_LOG_RETURN,
            "days on which less than the investment was placed": gross_exposure < self.investment,
        }
        return {event: int(mask.sum()) for event, mask in event_masks.items()}

    def compute_score(self, returns: pd.Series) -> float:
        return compute_sharpe_ratio(returns, self.periods_per_year)

    def compute_metrics(
        self, daily: pd.DataFrame, block_results: list[BlockResult]
    ) -> dict[str, float]:
        returns = daily["return"]
        pnl_in_cents = 100 * self.investment * returns.sum()
        return {
            "ROC %": 100 * self.periods_per_year * returns.mean(),
            "Sharpe ratio": self.compute_score(returns),
            "cents per share": pnl_in_cents / (daily["shares"].sum() or np.nan),
        }

    def _build_daily_problems(self, block: Block) -> _DailyProblems:
        overnight_returns = _compute_overnight_log_returns(block)
        is_tradable = np.abs(overnight_returns) <= MAX_OVERNIGHT_LOG_RETURN
        liquidity_limit: FloatArray | float = np.inf
        if self.max_share is not None and block.traded_value is not None:
            liquidity_limit = self.max_share * block.traded_value
        position_limits = np.where(is_tradable, liquidity_limit, 0)
        expected_returns = np.where(is_tradable, -overnight_returns, 0)
        # Dollar neutrality can force any one position to 0, so the largest limit is not counted.
        capacity = np.sort(position_limits)[:, :-1].sum(axis=1)
        signal_std = pd.DataFrame(expected_returns).where(position_limits > 0).std(axis=1)
        has_signal = signal_std.to_numpy() > MIN_SIGNAL_STD
        gross_exposure = np.minimum(self.investment, MAX_CAPACITY_FRACTION * capacity) * has_signal
        return _DailyProblems(expected_returns, position_limits, gross_exposure)


def _get_open_prices(block: Block) -> FloatArray:
    assert block.open is not None, "backtest validates that prices.open is present"
    return block.open


def _compute_overnight_log_returns(block: Block) -> FloatArray:
    """Return log(open / previous close), of shape (hold, n_assets)."""
    return np.log(_get_open_prices(block) / block.close[:-1])


def _compute_intraday_log_returns(block: Block) -> FloatArray:
    """Return log(close / open), of shape (hold, n_assets)."""
    return np.log(block.close[1:] / _get_open_prices(block))
