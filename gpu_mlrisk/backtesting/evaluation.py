"""The base of the tests of covariance estimators: one fit per block, on its lookback window."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from .._typing import Client
from ..backends import to_host
from ..model.risk_model import RiskModel
from .blocks import Block, RebalanceSchedule
from .breaches import summarize_breaches
from .comparison import Comparison
from .engine import BlockResult, run_walk_forward
from .summary import ReturnsEvaluation, build_comparison

MAX_SPECTRUM_ASSETS = 4000
"""The largest universe whose eigenvalues are computed, since they require the dense matrix."""


class CovarianceEstimator(Protocol):
    """A scikit-learn-style estimator whose `fit` sets `risk_model_` or `covariance_`."""

    def fit(self, returns: pd.DataFrame, /) -> object: ...


type EstimatorsLike = (
    CovarianceEstimator | Sequence[CovarianceEstimator] | Mapping[str, CovarianceEstimator]
)


@dataclass
class RiskEvaluation(ReturnsEvaluation, ABC):
    """An `Evaluation` that fits a risk model per block and simulates a portfolio built from it."""

    @abstractmethod
    def simulate_portfolio(self, risk_model: RiskModel, block: Block) -> BlockResult:
        """Build the portfolio from `risk_model` and compute its daily results over `block`."""

    @abstractmethod
    def count_events(self, block: Block) -> dict[str, int]:
        """Count the data faults in `block`, by description."""

    def compute_rolling_bias(self, daily: pd.DataFrame) -> dict[str, pd.Series]:
        """Return one model's columns of `Comparison.rolling_bias`. By default there are none."""
        return {}

    def evaluate_block(self, estimator: CovarianceEstimator, block: Block) -> BlockResult:
        """Fit and trade. The last block's `plot_data` is the descending correlation eigenvalues."""
        risk_model = fit_risk_model(estimator, block.lookback_returns)
        block_result = self.simulate_portfolio(risk_model, block)
        if block.is_last and len(risk_model.assets) <= MAX_SPECTRUM_ASSETS:
            eigenvalues = np.linalg.eigvalsh(to_host(risk_model.form.build_matrix()))
            return replace(block_result, plot_data=eigenvalues[::-1])
        return block_result

    def compare_estimators(
        self,
        schedule: RebalanceSchedule,
        estimators: EstimatorsLike,
        client: Client | None,
        progress: bool,
    ) -> Comparison:
        """Run the test for each of `estimators` on every block of `schedule`."""
        result = run_walk_forward(schedule, name_estimators(estimators), self, client, progress)
        eigenvalues = {
            name: block_results[-1].plot_data
            for name, block_results in result.block_results.items()
            if block_results[-1].plot_data is not None
        }
        rolling_bias: dict[str, pd.DataFrame] = {}
        for name, daily in result.daily.items():
            for portfolio_type, bias in self.compute_rolling_bias(daily).items():
                rolling_bias.setdefault(portfolio_type, pd.DataFrame())[name] = bias
        return replace(
            build_comparison(result, self),
            eigenvalues=pd.DataFrame(eigenvalues),
            rolling_bias=rolling_bias,
            breaches=summarize_breaches(result.daily),
        )


def name_estimators(estimators: EstimatorsLike) -> dict[str, CovarianceEstimator]:
    """Key the estimators by name. Unless they are in a mapping, the name is the one-line repr."""
    if isinstance(estimators, Mapping):
        pairs = [(str(name), estimator) for name, estimator in estimators.items()]
    else:
        sequence = estimators if isinstance(estimators, Sequence) else [estimators]
        pairs = [(" ".join(repr(estimator).split()), estimator) for estimator in sequence]
    estimators_by_name = dict(pairs)
    has_unique_names = len(estimators_by_name) == len(pairs)
    if not (pairs and has_unique_names and all(hasattr(value, "fit") for _, value in pairs)):
        raise ValueError("models must be one or more covariance estimators, with different names.")
    return estimators_by_name


def fit_risk_model(estimator: CovarianceEstimator, returns: pd.DataFrame) -> RiskModel:
    """Fit a clone of `estimator` to a copy of `returns`, of shape (n_days, n_assets)."""
    from sklearn.base import clone

    fitted_estimator = clone(estimator, safe=False)
    fitted_estimator.fit(returns.copy())
    if hasattr(fitted_estimator, "risk_model_"):
        risk_model: RiskModel = fitted_estimator.risk_model_
        return risk_model
    if not hasattr(fitted_estimator, "covariance_"):
        raise ValueError(f"The fitted {type(estimator).__name__} has no covariance_ attribute.")
    covariance = pd.DataFrame(fitted_estimator.covariance_, returns.columns, returns.columns)
    return RiskModel.from_covariance(covariance)
