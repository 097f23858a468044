"""Value at risk and expected shortfall, by filtered historical simulation."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import WeightsLike
from .alignment import LabeledVector, UnlabeledVectors
from .covariance_operator import CovarianceOperator
from .historical_scenarios import HistoricalScenarios
from .loss_distribution import LossDistribution, PortfolioValues, validate_level
from .loss_mixture import LossMixture
from .portfolio_batch import (
    GroupsLike,
    PortfolioBatch,
    align_groups,
    align_portfolio,
    validate_periods,
)
from .term_structure import METADATA_KEY, TermStructure, compute_next_period_weight


class TailAnalytics(CovarianceOperator, ABC):
    """The methods of `RiskModel` that describe the distribution of losses."""

    _metadata: dict[str, Any]

    @property
    @abstractmethod
    def rescaled_returns(self) -> pd.DataFrame:
        """The (n_days, n_assets) scenarios, with NaN for a missing value."""

    def loss_distribution(
        self, weights: WeightsLike, periods: float = 1, benchmark: WeightsLike | None = None
    ) -> LossDistribution:
        """Forecast the distribution of the loss of one portfolio, or of one per column.

        Its mean is 0. Its variance is the model's, converted from the model's horizon to `periods`
        if that is shorter. Its shape mixes the portfolio's losses on `rescaled_returns` with a
        Student t distribution that is fitted to them, and that counts for more the fewer the days
        are. A model without stored days has a Student t distribution with 6 degrees of freedom.

        Parameters
        ----------
        weights : Series, DataFrame, dict or array-like
            Of shape (n_assets,) or (n_assets, n_columns), as fractions or in currency. Labeled
            input is aligned by asset name, and the assets that it omits count as 0.
        periods : float, default=1
            The horizon. The longer it is, the closer to normal the distribution is.
        benchmark : Series, DataFrame, dict or array-like, default=None
            Weights to subtract, for active risk: one portfolio, or one per column of `weights`.

        Returns
        -------
        distribution : LossDistribution
            It gives the value at risk and the expected shortfall at any level, and the density.

        Raises
        ------
        ValueError
            If `weights` or `benchmark` is invalid, as in `variance`, their columns differ, or
            `periods` is not positive and finite.
        """
        batch = PortfolioBatch.from_input(self.assets, weights, benchmark)
        covariances = self._compute_covariances(batch.weights, periods)
        mixture, volatility = self._fit_mixture(batch.weights, covariances, periods)
        return LossDistribution(mixture, volatility * periods**0.5, periods, batch.names)

    @overload
    def value_at_risk(
        self,
        weights: UnlabeledVectors,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> float | pd.Series: ...
    @overload
    def value_at_risk(
        self,
        weights: LabeledVector,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> float: ...
    @overload
    def value_at_risk(
        self,
        weights: pd.DataFrame,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> pd.Series: ...
    def value_at_risk(
        self,
        weights: WeightsLike,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> PortfolioValues:
        """Compute the loss that is exceeded with probability ``1 - level``.

        Parameters
        ----------
        weights : Series, DataFrame, dict or array-like
            Of shape (n_assets,) or (n_assets, n_columns), as fractions or in currency. Labeled
            input is aligned by asset name, and the assets that it omits count as 0.
        level : float, default=0.99
            The confidence level, above 0.5 and below 1.
        periods : float, default=1
            The horizon. The longer it is, the closer to normal the distribution is.
        benchmark : Series, DataFrame, dict or array-like, default=None
            Weights to subtract, for active risk: one portfolio, or one per column of `weights`.

        Returns
        -------
        value_at_risk : float, or Series of shape (n_columns,)
            A positive loss under `loss_distribution`, in the units of `weights`.

        Raises
        ------
        ValueError
            If `level` is out of range, or another argument is invalid, as in `loss_distribution`.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[1e-4, 0.0], [0.0, 4e-4]])
        >>> print(f"{risk.value_at_risk([0.5, 0.5]):.2%}")
        2.87%
        """
        return self.loss_distribution(weights, periods, benchmark).value_at_risk(level)

    @overload
    def expected_shortfall(
        self,
        weights: UnlabeledVectors,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> float | pd.Series: ...
    @overload
    def expected_shortfall(
        self,
        weights: LabeledVector,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> float: ...
    @overload
    def expected_shortfall(
        self,
        weights: pd.DataFrame,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> pd.Series: ...
    def expected_shortfall(
        self,
        weights: WeightsLike,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> PortfolioValues:
        """Compute the mean of the losses beyond the value at risk.

        Parameters
        ----------
        weights : Series, DataFrame, dict or array-like
            Of shape (n_assets,) or (n_assets, n_columns), as fractions or in currency. Labeled
            input is aligned by asset name, and the assets that it omits count as 0.
        level : float, default=0.99
            The confidence level, above 0.5 and below 1.
        periods : float, default=1
            The horizon. The longer it is, the closer to normal the distribution is.
        benchmark : Series, DataFrame, dict or array-like, default=None
            Weights to subtract, for active risk: one portfolio, or one per column of `weights`.

        Returns
        -------
        expected_shortfall : float, or Series of shape (n_columns,)
            A positive loss under `loss_distribution`, in the units of `weights`.

        Raises
        ------
        ValueError
            If `level` is out of range, or another argument is invalid, as in `loss_distribution`.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[1e-4, 0.0], [0.0, 4e-4]])
        >>> print(f"{risk.expected_shortfall([0.5, 0.5]):.2%}")
        3.68%
        """
        return self.loss_distribution(weights, periods, benchmark).expected_shortfall(level)

    def tail_contributions(
        self,
        weights: WeightsLike,
        level: float = 0.99,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
        groups: GroupsLike | None = None,
    ) -> pd.DataFrame:
        """Split the value at risk and the expected shortfall among the holdings.

        A contribution is the weight times the derivative of the figure with respect to it.

        Parameters
        ----------
        weights : Series, dict or array-like of shape (n_assets,)
            Labeled input is aligned by asset name, and the assets that it omits count as 0.
        level : float, default=0.99
            The confidence level, above 0.5 and below 1.
        periods : float, default=1
            The horizon.
        benchmark : Series, dict or array-like of shape (n_assets,), default=None
            Weights to subtract, for active risk.
        groups : Series, dict or iterable of length n_assets, default=None
            The group of each asset, as in `contributions`.

        Returns
        -------
        contributions : pandas.DataFrame
            One row per asset with a nonzero active weight, or per group of such assets, in
            descending order of the last column. The columns are ``weight``, less the benchmark's,
            and ``value_at_risk`` and ``expected_shortfall``, which sum to those figures.

        Raises
        ------
        ValueError
            If `weights` or `benchmark` is not one valid portfolio, or `level`, `periods` or
            `groups` is invalid.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[9.0, 0.0], [0.0, 16.0]])
        >>> risk.tail_contributions([1.0, 1.0]).round(1)
           weight  value_at_risk  expected_shortfall
        1     1.0            8.2                10.5
        0     1.0            4.6                 5.9
        """
        active = align_portfolio(self.assets, weights, benchmark)
        covariances = self._compute_covariances(active[:, None], periods)
        mixture, (volatility,) = self._fit_mixture(active[:, None], covariances, periods)
        quantile = mixture.compute_quantile(validate_level(level))
        figures = np.concatenate([quantile, mixture.compute_shortfall(quantile, level)])
        gradients = np.concatenate(mixture.compute_gradients(quantile, level))
        # A weight changes the volatility, and the shape. The second terms sum to 0.
        marginals = covariances / (volatility or 1) * figures
        marginals -= (gradients @ self._historical_scenarios.returns).T
        terms = periods**0.5 * active[:, None] * marginals
        table = pd.DataFrame(
            {"weight": active, "value_at_risk": terms[:, 0], "expected_shortfall": terms[:, 1]},
            self.assets,
        )
        rows: pd.DataFrame = table[active != 0]
        if groups is not None:
            rows = rows.groupby(align_groups(self.assets, groups)[active != 0], sort=False).sum()
        return rows.sort_values("expected_shortfall", ascending=False, kind="stable")

    @cached_property
    def _historical_scenarios(self) -> HistoricalScenarios:
        return HistoricalScenarios.from_returns(self.rescaled_returns.to_numpy(), self)

    def _compute_covariances(self, columns: FloatArray, periods: float) -> FloatArray:
        """Multiply (N, C) `columns` by the mean covariance of the next `periods` periods."""
        validate_periods(periods)
        covariances, metadata = self.matvec(columns), self._metadata
        if METADATA_KEY not in metadata:
            return covariances
        horizon = float(metadata["parameters"]["horizon"])
        weight = compute_next_period_weight(periods, horizon, metadata["periods_per_year"])
        return TermStructure(**metadata[METADATA_KEY]).adjust_covariances(
            columns, covariances, self.volatility.to_numpy(), weight
        )

    def _fit_mixture(
        self, columns: FloatArray, covariances: FloatArray, periods: float
    ) -> tuple[LossMixture, FloatArray]:
        """Return the shapes and the (C,) volatilities per period of (N, C) portfolios.

        `covariances` is the result of `_compute_covariances`.
        """
        volatility = np.sqrt(np.maximum(np.einsum("nc,nc->c", columns, covariances), 0))
        scenarios = self._historical_scenarios
        with self._backend.limit_blas_threads():
            losses, coverage = scenarios.compute_losses(columns / (volatility + (volatility == 0)))
        return LossMixture(losses, coverage, periods), volatility
