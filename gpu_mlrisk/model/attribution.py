"""Attribute a portfolio's risk to named factors, and to what they leave."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

from .._typing import WeightsLike
from ..backends import to_host
from ..validation import format_names
from .compression import get_source_form
from .consensus import find_consensus_clusters
from .covariance_operator import CovarianceOperator
from .factor_portfolios import (
    MARKET,
    align_table,
    build_group_block,
    build_market_block,
    build_style_block,
    estimate_sensitivities,
)
from .named_factors import SPECIFIC, NamedFactors, estimate_named_factors
from .portfolio_batch import (
    GroupsLike,
    PortfolioBatch,
    align_groups,
    align_portfolio,
    validate_periods,
)

MIN_RELATIVE_VOLATILITY = 0.5
"""Relative to the median. It bounds the regression weight of an asset of low volatility."""


class FactorAnalytics(CovarianceOperator):
    """The methods of `RiskModel` for named factors."""

    def build_factors(
        self,
        sectors: GroupsLike | pd.DataFrame | None = None,
        exposures: pd.DataFrame | dict[Hashable, pd.Series] | None = None,
        *,
        factor_returns: pd.DataFrame | None = None,
        returns: pd.DataFrame | None = None,
        market: WeightsLike | None = None,
    ) -> NamedFactors:
        """Express the model in named factors: the market, sectors or clusters, and styles.

        Each factor is the return of a portfolio, net of the kinds of factor before it. The result
        depends only on the covariance, not on the form in which it is stored.

        Parameters
        ----------
        sectors : Series, dict, DataFrame or iterable of length n_assets, default=None
            The sector of each asset. Of several columns, the one with the fewest groups gives the
            factors. With no `sectors`, `exposures` or `factor_returns`, the groups are the model's
            consensus clusters, each named by its three leading members.
        exposures : DataFrame of shape (n_assets, n_styles) or dict of Series, default=None
            Characteristics in any units, such as size or value. An asset without one takes the
            average of its sector.
        factor_returns : DataFrame of shape (n_days, n_series), default=None
            Returns or changes by date, such as those of an interest rate. The assets' sensitivities
            to them, estimated from `returns`, become further exposures.
        returns : DataFrame of shape (n_days, n_assets), default=None
            The assets' returns by date. Required with `factor_returns`.
        market : Series, dict or array-like of shape (n_assets,), default=None
            Nonnegative weights or capitalizations, which also weight each sector. By default, the
            assets that are neither cash nor delisted have equal weights.

        Returns
        -------
        factors : NamedFactors
            The `factors` argument of `attribute_risk`, `decomposition` and `apply_shocks`.

        Raises
        ------
        ValueError
            If an argument names none of the assets, two factors have one name, the exposures are
            collinear, or `factor_returns` shares too few dates with `returns`.

        Examples
        --------
        >>> from gpu_mlrisk import StatisticalCovariance, simulate_market
        >>> risk = StatisticalCovariance(3).fit(simulate_market(20, 60).returns).risk_model_
        >>> risk.build_factors(sectors=["banks"] * 10 + ["energy"] * 10)
        <NamedFactors: market, banks, energy>
        """
        assets, is_risky = self.assets, ~self._is_cash
        market_weights = self._align_market(market)
        styles = []
        if exposures is not None:
            table = pd.DataFrame(exposures)
            if isinstance(exposures, np.ndarray):
                table.index = assets
            values = align_table(assets, table, "exposures")
            styles.append(pd.DataFrame(values, assets, table.columns))
        if factor_returns is not None:
            if returns is None:
                raise ValueError("factor_returns requires returns, those of the assets by date.")
            series = pd.DataFrame(factor_returns)
            styles.append(estimate_sensitivities(assets, returns, series, market_weights))
        if sectors is not None:
            kind, groups = "sector", _align_sectors(assets, sectors)
        elif styles:
            kind, groups = "", pd.DataFrame(index=assets)
        else:
            kind, groups = "cluster", self._consensus_clusters.to_frame().copy()

        blocks = [build_market_block(market_weights, is_risky)]
        if kind:
            block = build_group_block(kind, groups.iloc[:, 0], market_weights, is_risky)
            blocks += [block] if len(block.names) > 1 else []
        if styles:
            volatility = self.volatility.to_numpy()
            floor = MIN_RELATIVE_VOLATILITY * np.median(volatility[is_risky])
            regression_weights = self._is_tradable / np.maximum(volatility, floor)
            controls = np.hstack([block.characteristics for block in blocks])
            blocks.append(
                build_style_block(pd.concat(styles, axis=1), controls, regression_weights)
            )
        return estimate_named_factors(self, blocks, groups)

    def attribute_risk(
        self,
        weights: WeightsLike,
        factors: NamedFactors | None = None,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> pd.DataFrame:
        """Split the volatility of one portfolio, or of one per column, among named factors.

        Parameters
        ----------
        weights : Series, DataFrame, dict or array-like
            Of shape (n_assets,) or (n_assets, n_portfolios), in fractions or currency. Labeled
            input is aligned by asset name, and the assets that it omits count as 0.
        factors : NamedFactors, default=None
            From this model's `build_factors`. By default, the market and the consensus clusters.
        periods : float, default=1
            The horizon, which multiplies the variance. `periods_per_year` annualizes it.
        benchmark : Series, DataFrame, dict or array-like, default=None
            Subtracted from `weights`, in the same units, so that the result is of active risk.

        Returns
        -------
        attribution : pandas.DataFrame of shape (n_factors + 1, 6)
            One row per factor, then ``specific``. Several portfolios add an outer index level.
            The columns are ``kind``; ``weight``, the net position in the group or the weighted
            sum of the style; ``exposure``, the beta to the factor; ``marginal``, the derivative
            of the volatility by the exposure; ``contribution``, their product, which sums to the
            volatility over `periods`; and ``share``, which sums to 1. ``specific`` has only the
            last two numbers.

        Raises
        ------
        ValueError
            If `weights` or `benchmark` is invalid, `factors` is of another model, or `periods` is
            not positive and finite.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[4.0, 1.0], [1.0, 4.0]])
        >>> risk.attribute_risk([1.0, 0.0])["share"].round(2).to_dict()
        {'market': 0.25, 'specific': 0.75}
        """
        batch = PortfolioBatch.from_input(self.assets, weights, benchmark)
        variances = np.asarray(self.variance(batch.weights))
        factors = self._resolve_factors(factors)
        return attribute_variance(factors, batch, variances, validate_periods(periods))

    def decomposition(
        self,
        weights: WeightsLike,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
        factors: NamedFactors | None = None,
    ) -> pd.DataFrame:
        """Split a portfolio's variance into that of named factors, and the specific remainder.

        Parameters
        ----------
        weights : Series, dict or array-like of shape (n_assets,)
            Labeled input is aligned by asset name, and the assets that it omits count as 0.
        periods : float, default=1
            The horizon, which multiplies the variance. `periods_per_year` annualizes it.
        benchmark : Series, dict or array-like of shape (n_assets,), default=None
            Subtracted from `weights`, in the same units, so that the result is of active risk.
        factors : NamedFactors, default=None
            From this model's `build_factors`. By default, the market and the consensus clusters.

        Returns
        -------
        decomposition : pandas.DataFrame of shape (3, 2)
            The rows are ``systematic``, ``specific`` and ``total``. The columns are ``volatility``
            over `periods`, whose squares add up, and ``share``, the fraction of the variance.

        Raises
        ------
        ValueError
            If `weights` or `benchmark` is not one valid portfolio, `factors` is of another model,
            or `periods` is not positive and finite.
        """
        active_weights = align_portfolio(self.assets, weights, benchmark)
        total = float(self.variance(active_weights))
        specific = total * self.attribute_risk(active_weights, factors)["share"].iloc[-1]
        variances = pd.Series(
            {"systematic": max(total - specific, 0), "specific": specific, "total": total}
        )
        volatilities = (validate_periods(periods) * variances) ** 0.5
        return pd.DataFrame({"volatility": volatilities, "share": variances / (total or 1)})

    @cached_property
    def _is_tradable(self) -> BoolArray:
        """The risky assets other than delisted ones and proxies, or all if that leaves none."""
        estimates = self._estimates
        has_data = to_host((estimates.n_days > 0) | estimates.estimation)
        is_listed: BoolArray = ~self._is_cash & ~estimates.delisted & has_data
        return is_listed if is_listed.any() else ~self._is_cash

    @cached_property
    def _consensus_clusters(self) -> pd.Series:
        # Clustering is discontinuous, so a compressed model takes the clusters of its source.
        source = CovarianceOperator(self.assets, self._estimates, get_source_form(self.form), False)
        with self._backend.limit_blas_threads():
            return find_consensus_clusters(source, self._is_tradable)

    @cached_property
    def _default_factors(self) -> NamedFactors:
        return self.build_factors()

    def _resolve_factors(self, factors: NamedFactors | None) -> NamedFactors:
        if factors is None:
            return self._default_factors
        if not (
            isinstance(factors, NamedFactors)
            and factors.exposures.index.equals(self.assets)
            and np.isclose(
                self.variance(factors.portfolios[MARKET]), factors.market_variance, 1e-9, 0
            )
        ):
            raise ValueError("factors must be the result of this model's build_factors.")
        return factors

    def _align_market(self, market: WeightsLike | None) -> FloatArray:
        weights = 1.0 * self._is_tradable
        if market is not None:
            weights = align_portfolio(self.assets, market) * ~self._is_cash
            if (weights < 0).any() or not weights.any():
                negative_names = format_names(self.assets[weights < 0]) or "none"
                raise ValueError(
                    "market must have a positive weight outside cash, and no negative weight. "
                    f"Negative weights: {negative_names}."
                )
        return weights / float(weights.sum() or 1)


def attribute_variance(
    factors: NamedFactors, batch: PortfolioBatch, variances: FloatArray, periods: float
) -> pd.DataFrame:
    """Return the table of `attribute_risk`, from the (C,) `variances` of the portfolios."""
    exposures = batch.weights.T @ factors.exposures.to_numpy()
    covariances = exposures @ factors.covariance.to_numpy()
    terms = exposures * covariances
    terms = np.column_stack([terms, np.maximum(variances - terms.sum(axis=1), 0)])
    divisors = np.where(variances > 0, variances, np.inf)[:, None]
    scales = np.sqrt(periods / divisors)
    no_value = np.full(len(variances), np.nan)
    columns = {
        "kind": np.tile([*factors.kinds, SPECIFIC], len(variances)),
        "weight": np.column_stack([batch.weights.T @ factors.characteristics.to_numpy(), no_value]),
        "exposure": np.column_stack([exposures, no_value]),
        "marginal": np.column_stack([covariances * scales, no_value]),
        "contribution": terms * scales,
        "share": terms / divisors,
    }
    index = pd.Index([*factors.kinds.index, SPECIFIC], name="factor")
    if batch.names is not None:
        index = pd.MultiIndex.from_product(
            [batch.names.to_flat_index(), index], names=["portfolio", "factor"]
        )
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)


def _align_sectors(assets: pd.Index, sectors: GroupsLike | pd.DataFrame) -> pd.DataFrame:
    """Return one column of labels per level, starting with the coarsest that has two groups."""
    levels = sectors.items() if isinstance(sectors, pd.DataFrame) else [("sector", sectors)]
    table = pd.DataFrame({name: align_groups(assets, level, "sectors") for name, level in levels})
    if table.columns.empty:
        raise ValueError("sectors must have at least one column of labels.")
    group_counts = table.nunique().replace(1, len(assets) + 1)
    return table[group_counts.sort_values(kind="stable").index]
