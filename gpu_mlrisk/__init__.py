"""Equity risk models for universes with far more assets than days of history."""

from typing import TYPE_CHECKING, Any

from mlrisk_kernels import BackendUnavailableError

from .backtesting.backtest import backtest
from .backtesting.comparison import Comparison
from .backtesting.minimum_variance import evaluate
from .data.prices import Prices, read_prices
from .data.returns import BadTickWarning, StaleDataError, read_returns
from .data.simulation import simulate_market, simulate_prices
from .experiments.portfolios import hold_portfolios
from .experiments.ranking import rank_events
from .model.hedging import TradeImpact
from .model.loss_distribution import LossDistribution
from .model.named_factors import NamedFactors
from .model.risk_model import RiskModel
from .model.storage import ModelFileError
from .model.stress import StressResult
from .optimization.infeasibility import ConvergenceError, InfeasibleError
from .optimization.lots import round_trades
from .optimization.portfolios import Portfolio, max_sharpe, mean_variance, min_variance
from .optimization.rebalancing import rebalance
from .optimization.results import Orders, Rebalance
from .parallel import fit_many
from .production.asset_addition import add_assets
from .production.history import ModelHistory
from .reporting.model_diff import compare_models
from .reporting.risk_report import RiskReport, build_risk_report
from .version import __version__

if TYPE_CHECKING:
    from .estimators import (
        AdaptiveCovariance,
        Connectedness,
        HeteroticCovariance,
        MLRiskCovariance,
        StatisticalCovariance,
    )

__all__ = [
    "AdaptiveCovariance",
    "BackendUnavailableError",
    "BadTickWarning",
    "Comparison",
    "Connectedness",
    "ConvergenceError",
    "HeteroticCovariance",
    "InfeasibleError",
    "LossDistribution",
    "MLRiskCovariance",
    "ModelFileError",
    "ModelHistory",
    "NamedFactors",
    "Orders",
    "Portfolio",
    "Prices",
    "Rebalance",
    "RiskModel",
    "RiskReport",
    "StaleDataError",
    "StatisticalCovariance",
    "StressResult",
    "TradeImpact",
    "__version__",
    "add_assets",
    "backtest",
    "build_risk_report",
    "compare_models",
    "evaluate",
    "fit_many",
    "hold_portfolios",
    "max_sharpe",
    "mean_variance",
    "min_variance",
    "rank_events",
    "read_prices",
    "read_returns",
    "rebalance",
    "round_trades",
    "simulate_market",
    "simulate_prices",
]


def __getattr__(name: str) -> Any:
    # Importing scikit-learn takes longer than most builds, and `build` has no use for it.
    if name in __all__:
        from . import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
