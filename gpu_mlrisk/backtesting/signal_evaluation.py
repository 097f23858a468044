"""The backtest of a user's expected returns, with holdings that carry from block to block."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import tee

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import Client
from ..model.risk_model import RiskModel
from ..parallel import map_jobs
from .account import decide_trades, simulate_holding_period
from .blocks import MAX_LOG_RETURN, Block
from .comparison import Comparison
from .engine import BlockResult, CompletedBlock, collect_results, guard_block
from .evaluation import CovarianceEstimator, EstimatorsLike, fit_risk_model, name_estimators
from .signal_schedule import SignalSchedule
from .strategy import Strategy
from .summary import build_comparison, compute_sharpe_ratio

MAX_UNMODELED_BENCHMARK = 0.02
"""The mean weight of the benchmark outside the universe above which a caution is given."""
MAX_SIGNAL_AGE = 2
"""The mean age of the signal at a rebalance, in rows, above which a caution is given."""


@dataclass
class _Account:
    """One model's current (N,) weights, and a row of each of its result tables per rebalance."""

    holdings: FloatArray
    weights: list[FloatArray] = field(default_factory=list)
    rebalances: list[dict[str, object]] = field(default_factory=list)


@dataclass
class SignalEvaluation:
    """Rebalance one account per model on each block of `schedule`, in date order."""

    schedule: SignalSchedule = field(repr=False)
    strategy: Strategy = field(repr=False)
    periods_per_year: float
    title = "Signal backtest"
    score_name = "the Sharpe ratio"

    def compare_estimators(
        self, models: EstimatorsLike, client: Client | None, progress: bool
    ) -> Comparison:
        """Run the test. The workers of `client` fit the models ahead of the sequential trades."""
        estimators = name_estimators(models)
        accounts = {name: _Account(self.strategy.initial_holdings) for name in estimators}
        completed_blocks = self._trade_blocks(estimators, accounts, client)
        result = collect_results(self.schedule, self, completed_blocks, progress)
        close = self.strategy.close
        dates = close.index[np.array(self.schedule.start_rows) - 1]
        weights, rebalances = {}, {}
        for name, account in accounts.items():
            rebalances[name] = pd.DataFrame(account.rebalances, dates)
            if (rebalances[name]["status"] == "skipped").all():
                reason = rebalances[name]["reason"].iloc[0]
                raise ValueError(f"{name} has no feasible date. On {dates[0]:%Y-%m-%d}: {reason}")
            table = pd.DataFrame(np.array(account.weights), dates, close.columns)
            weights[name] = table.loc[:, table.any()]
        comparison = build_comparison(result, self)
        turnovers = {name: _compute_mean_turnover(table) for name, table in rebalances.items()}
        return replace(
            comparison,
            summary=comparison.summary.assign(turnover=pd.Series(turnovers)),
            events=comparison.events | _count_account_events(rebalances),
            cautions=comparison.cautions + _build_cautions(rebalances),
            daily=result.daily,
            rebalances=rebalances,
            weights=weights,
        )

    def compute_score(self, returns: pd.Series) -> float:
        return compute_sharpe_ratio(returns, self.periods_per_year)

    def compute_metrics(
        self, daily: pd.DataFrame, block_results: list[BlockResult]
    ) -> dict[str, float]:
        annual_means = 100 * self.periods_per_year * daily.mean()
        risk_scale = 100 * self.periods_per_year**0.5
        forecasts = risk_scale * (daily**2).mean() ** 0.5
        metrics = {
            "net return %": annual_means["return"],
            "gross return %": annual_means["gross_return"],
            "Sharpe ratio": self.compute_score(daily["return"]),
            "volatility %": risk_scale * daily["gross_return"].std(),
            "forecast volatility %": forecasts["volatility"],
        }
        if self.strategy.benchmark is not None:
            benchmark = daily["benchmark_return"]
            metrics |= {
                "active return %": annual_means["return"] - annual_means["benchmark_return"],
                "information ratio": self.compute_score(daily["return"] - benchmark),
                "tracking error %": risk_scale * (daily["gross_return"] - benchmark).std(),
                "forecast tracking error %": forecasts["tracking_error"],
            }
        return metrics | {
            "trading cost %": annual_means["trading_cost"],
            "borrow cost %": annual_means["borrow_cost"],
        }

    def _trade_blocks(
        self,
        estimators: Mapping[str, CovarianceEstimator],
        accounts: Mapping[str, _Account],
        client: Client | None,
    ) -> Iterator[CompletedBlock]:
        blocks, blocks_to_fit = tee(self.schedule)
        fits = map_jobs(partial(_fit_models, estimators), blocks_to_fit, client)
        for risk_models, block in zip(fits, blocks, strict=True):
            log_returns = self.schedule.compute_realized_returns(block.start_row)
            block_results = {}
            for name, risk in risk_models.items():
                with guard_block(name, block):
                    daily = self._trade_block(accounts[name], risk, block, log_returns)
                block_results[name] = BlockResult(daily)
            yield block_results, self._count_events(block, log_returns)

    def _trade_block(
        self, account: _Account, risk: RiskModel, block: Block, log_returns: FloatArray
    ) -> pd.DataFrame:
        """Trade at the close before `block`, update `account`, and return the daily rows."""
        strategy, row = self.strategy, block.start_row - 1
        assets = strategy.close.columns
        result, status, reason = decide_trades(
            risk, pd.Series(account.holdings, assets), strategy.build_keywords(row, risk.assets)
        )
        weights = result.weights.reindex(assets, fill_value=0.0).to_numpy()
        benchmark = strategy.compute_benchmark(row, risk.assets)
        clipped_returns = np.clip(np.nan_to_num(log_returns), -MAX_LOG_RETURN, MAX_LOG_RETURN)
        period = simulate_holding_period(
            weights, clipped_returns, result.cost, strategy.get_borrow_cost(row)
        )
        capped_returns = np.expm1(clipped_returns) * (np.abs(log_returns) > MAX_LOG_RETURN)
        forecasts = {"volatility": result.volatility, "tracking_error": result.tracking_error}
        daily = {
            "return": period.gross_returns - period.trading_costs - period.borrow_costs,
            "gross_return": period.gross_returns,
            "benchmark_return": simulate_holding_period(benchmark, clipped_returns).gross_returns,
            "trading_cost": period.trading_costs,
            "borrow_cost": period.borrow_costs,
            "capped": (period.weights[:-1] * capped_returns).sum(axis=1),
        }
        account.rebalances.append(
            {
                "status": status,
                "is_from_cash": not account.holdings.any(),
                "turnover": result.turnover,
                "cost": result.cost,
                "expected_return": result.expected_return,
                **forecasts,
                "forced_sales": len(result.forced_sales),
                "unpriced_sales": int(strategy.close.iloc[row][result.forced_sales].isna().sum()),
                "unmodeled_benchmark": benchmark[~assets.isin(risk.assets)].sum(),
                "signal_age": strategy.signal.get_age(row),
                "reason": reason,
            }
        )
        account.weights.append(weights)
        account.holdings = period.weights[-1]
        return pd.DataFrame(daily | forecasts, block.dates)

    def _count_events(self, block: Block, log_returns: FloatArray) -> dict[str, int]:
        is_modeled = self.strategy.close.columns.isin(block.lookback_returns.columns)
        signal = self.strategy.signal.get_values(block.start_row - 1)[is_modeled]
        log_returns = log_returns[:, is_modeled]
        return {
            "left out of a block for a bad tick in its lookback": block.n_excluded_assets,
            "asset-blocks with no expected return, counted as 0": int(np.isnan(signal).sum()),
            "asset-days with no close, counted as flat": int(np.isnan(log_returns).sum()),
            "asset-days with a split or a unit change removed": block.n_rescaled_returns,
            "asset-days with a capped move": int((np.abs(log_returns) > MAX_LOG_RETURN).sum()),
        }


def _fit_models(
    estimators: Mapping[str, CovarianceEstimator], block: Block
) -> dict[str, RiskModel]:
    risk_models = {}
    for name, estimator in estimators.items():
        with guard_block(name, block):
            risk_models[name] = fit_risk_model(estimator, block.lookback_returns)
    return risk_models


def _compute_mean_turnover(rebalances: pd.DataFrame) -> float:
    return float(rebalances["turnover"][~rebalances["is_from_cash"]].mean())


def _count_account_events(rebalances: Mapping[str, pd.DataFrame]) -> dict[str, int]:
    """Return the counts, summed over the models."""
    table = pd.concat(rebalances.values())
    statuses = Counter(table["status"])
    return {
        "forced sales of assets that left the universe": int(table["forced_sales"].sum()),
        "forced sales at an earlier close, as on delisting": int(table["unpriced_sales"].sum()),
        "infeasible rebalances with a relaxed limit": statuses["relaxed"],
        "infeasible rebalances skipped": statuses["skipped"],
    }


def _build_cautions(rebalances: Mapping[str, pd.DataFrame]) -> list[str]:
    cautions = [
        f"{name} could not meet the constraints on {len(failed)} of {len(table)} dates. On "
        f"{failed.index[0]:%Y-%m-%d}, in fractions per period: {failed['reason'].iloc[0]}"
        for name, table in rebalances.items()
        if len(failed := table[table["status"] != "optimal"])
    ]
    means = pd.concat(rebalances.values())[["unmodeled_benchmark", "signal_age"]].mean()
    if means["unmodeled_benchmark"] > MAX_UNMODELED_BENCHMARK:
        cautions.append(
            f"On average {means['unmodeled_benchmark']:.1%} of the benchmark is outside the "
            "universe. It counts in the realized tracking error, and not in the forecast."
        )
    if means["signal_age"] > MAX_SIGNAL_AGE:
        cautions.append(
            f"On average the signal is {means['signal_age']:.1f} days old at a rebalance. "
            "on_signal_dates (--on-signal-dates) trades on its own dates."
        )
    return cautions
