"""The expected returns and the loss under shocks, or in a past period."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import DateLike, WeightsLike
from ..validation import build_name_index, format_label, format_names, match_names
from .attribution import FactorAnalytics
from .covariance_operator import CovarianceOperator
from .factor_portfolios import MARKET, RANK_TOLERANCE, align_table
from .named_factors import NamedFactors
from .portfolio_batch import PortfolioBatch

ASSET_PREFIX = "asset:"
FACTOR_PREFIX = "factor:"
MIN_CONDITIONING_RETURN = -0.99
"""Bounds the log return of an asset that lost everything, when it predicts the absent ones."""
MIN_SPECIFIC_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class StressResult:
    """The result of `RiskModel.apply_shocks` and `RiskModel.replay_period`.

    Attributes
    ----------
    loss : float, or pandas.Series of shape (n_portfolios,)
        In the units of the weights, and relative to the benchmark if any. A gain is negative.
    contributions : pandas.Series, or pandas.DataFrame with one column per portfolio
        The loss on each asset that has a position, which sums to `loss`. A Series descends.
    returns : pandas.Series of shape (n_assets,)
        The return of every asset in the scenario, which is at least -1.
    filled : pandas.Index
        The assets for which a replay took some or all of the returns from the model.
    """

    loss: float | pd.Series
    contributions: pd.Series | pd.DataFrame
    returns: pd.Series
    filled: pd.Index


class StressAnalytics(FactorAnalytics):
    """The methods of `RiskModel` for stress tests."""

    def apply_shocks(
        self,
        weights: WeightsLike,
        shocks: Mapping[Hashable, float] | Mapping[str, float] | pd.Series,
        factors: NamedFactors | None = None,
        benchmark: WeightsLike | None = None,
    ) -> StressResult:
        """Shock assets, sectors or factors, and compute the expected move of the rest and the loss.

        Parameters
        ----------
        weights : Series, DataFrame, dict or array-like
            Of shape (n_assets,) or (n_assets, n_portfolios), in fractions or currency.
        shocks : dict or Series
            Simultaneous returns, as fractions, by the name of an asset, a factor or a group at any
            level of `factors`. A group's return is its total, not that net of the market. Prefix
            a name that is both an asset and a factor with ``"asset:"`` or ``"factor:"``.
        factors : NamedFactors, default=None
            From this model's `build_factors`. By default, the market and the consensus clusters.
        benchmark : Series, DataFrame, dict or array-like, default=None
            Subtracted from `weights`, in the same units, so that the loss is the active one.

        Returns
        -------
        result : StressResult
            The returns are the conditional means under the model, limited to a total loss.

        Raises
        ------
        ValueError
            If a name is unknown or ambiguous, a shock is not finite or is below -1, or the shocks
            contradict each other.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[4.0, 2.0], [2.0, 4.0]])
        >>> print(f"{risk.apply_shocks([0.0, 1.0], {0: -0.2}).loss:.1%}")
        10.0%
        """
        batch = PortfolioBatch.from_input(self.assets, weights, benchmark)
        shocks = dict(shocks.items())
        values = np.array(list(shocks.values()), float)
        if not shocks or not np.isfinite(values).all():
            raise ValueError(f"shocks must have at least one return, all finite, not {shocks}.")
        factors = self._resolve_factors(factors)
        portfolios = np.column_stack([_find_shocked_portfolio(factors, name) for name in shocks])
        names = pd.Index(list(shocks), tupleize_cols=False)
        if (is_impossible := (values < -1) & (portfolios >= 0).all(axis=0)).any():
            raise ValueError(
                f"The shock to {format_names(names[is_impossible])} is below -100%. Shocks are "
                "fractions: -0.1 is a fall of 10%."
            )
        returns = _condition_on_portfolios(self, portfolios, values, names)
        return _build_result(
            batch, pd.Series(np.maximum(returns, -1), self.assets), self.assets[:0]
        )

    def replay_period(
        self,
        weights: WeightsLike,
        returns: pd.DataFrame,
        start: DateLike | None = None,
        end: DateLike | None = None,
        benchmark: WeightsLike | None = None,
    ) -> StressResult:
        """Compute the loss from holding today's positions through a past period, without trading.

        An asset that is absent from the period takes its conditional mean given the others. One
        that lacks only some dates takes the return of its factors on those dates.

        Parameters
        ----------
        weights : Series, DataFrame, dict or array-like
            Of shape (n_assets,) or (n_assets, n_portfolios), in fractions or currency.
        returns : DataFrame of shape (n_days, n_columns)
            Simple returns by date, as `read_returns` gives. Columns outside the model are ignored.
        start, end : str or date, default=None
            The first and last dates whose returns count. By default, those of `returns`.
        benchmark : Series, DataFrame, dict or array-like, default=None
            Subtracted from `weights`, in the same units, so that the loss is the active one.

        Returns
        -------
        result : StressResult
            The returns are compounded over the period.

        Raises
        ------
        ValueError
            If the period has no return of any of the model's assets, or one is below -1.
        """
        batch = PortfolioBatch.from_input(self.assets, weights, benchmark)
        bounds = [str(date) if isinstance(date, np.datetime64) else date for date in (start, end)]
        window = returns.sort_index().loc[slice(*bounds)]
        values = align_table(self.assets, window.T, "returns")
        values = values[:, ~np.isnan(values[~self._is_cash]).all(axis=0)]
        if not values.size:
            raise ValueError(
                f"returns has no value from {start} to {end} for an asset of the model. Its dates "
                f"run from {returns.index.min()} to {returns.index.max()}."
            )
        if (is_impossible := (values < -1).any(axis=1)).any():
            raise ValueError(
                f"returns must be simple returns as fractions, but those of "
                f"{format_names(self.assets[is_impossible])} are below -1."
            )
        is_missing = np.isnan(values) & ~self._is_cash[:, None]
        is_absent = is_missing.all(axis=1)
        if is_missing[~is_absent].any():
            values = _fill_from_factors(self._default_factors, self.volatility.to_numpy(), values)
        period_returns = np.nanprod(1 + values, axis=1) - 1
        if is_absent.any():
            log_returns = np.log1p(np.maximum(period_returns, MIN_CONDITIONING_RETURN))
            indices = np.flatnonzero(~is_absent)
            form = self.form.select_assets(self._backend.xp.asarray(indices))
            estimates = self._estimates.select_assets(indices)
            observed_model = CovarianceOperator(self.assets[indices], estimates, form, False)
            coefficients = np.zeros(len(self.assets))
            coefficients[indices] = observed_model.solve(log_returns[indices])
            period_returns[is_absent] = np.expm1(self.matvec(coefficients)[is_absent])
        filled = self.assets[is_missing.any(axis=1)]
        return _build_result(batch, pd.Series(period_returns, self.assets), filled)


def _find_shocked_portfolio(factors: NamedFactors, name: Hashable) -> FloatArray:
    """Return the (N,) weights of the asset, factor or group that `name` stands for."""
    assets, text = factors.exposures.index, format_label(name)
    asset_name = text.removeprefix(ASSET_PREFIX) if text.startswith(ASSET_PREFIX) else name
    (index,) = match_names(assets, build_name_index([asset_name]))
    label = text.removeprefix(FACTOR_PREFIX)
    portfolio: FloatArray | None = None
    if label in factors.portfolios:
        portfolio = factors.portfolios[label].to_numpy()
    else:
        for _, groups in factors.groups.items():
            members = [group for group in groups.unique() if format_label(group) == label]
            weights = (factors.portfolios[MARKET] * groups.isin(members)).to_numpy()
            if weights.any():
                portfolio = weights / weights.sum()
                break
    if index >= 0 and portfolio is not None:
        raise ValueError(
            f"The shock to {text} names both an asset and a factor. Use {ASSET_PREFIX}{text} or "
            f"{FACTOR_PREFIX}{text}."
        )
    if index < 0 and portfolio is None:
        raise ValueError(
            f"The shock to {text} names no asset, group or factor. The factors are "
            f"{'; '.join(factors.kinds.index)}."
        )
    return 1.0 * (np.arange(len(assets)) == index) if portfolio is None else portfolio


def _condition_on_portfolios(
    model: CovarianceOperator, portfolios: FloatArray, values: FloatArray, names: pd.Index
) -> FloatArray:
    """Return the (N,) mean returns, given that the (N, K) `portfolios` return `values`."""
    covariances = model.matvec(portfolios)
    gram = portfolios.T @ covariances
    scales = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    inverse = np.linalg.pinv(gram / np.outer(scales, scales), RANK_TOLERANCE, hermitian=True)
    returns: FloatArray = covariances @ (inverse @ (values / scales) / scales)
    if (is_missed := np.abs(returns @ portfolios - values) > 1e-6 * np.abs(values).max()).any():
        raise ValueError(
            f"The shocks to {format_names(names[is_missed])} cannot hold: they move cash, or "
            "contradict each other, as the market and all its sectors can. Remove one."
        )
    return returns


def _fill_from_factors(
    factors: NamedFactors, volatility: FloatArray, returns: FloatArray
) -> FloatArray:
    """Replace each NaN in (N, T) `returns` by the mean given that date's factor returns."""
    eigenvalues, eigenvectors = np.linalg.eigh(factors.covariance)
    loadings = factors.exposures.to_numpy() @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    specific = np.maximum(factors.specific_variance.to_numpy(), MIN_SPECIFIC_SHARE * volatility**2)
    weighted = loadings / np.where(specific > 0, specific, np.inf)[:, None]
    precision = np.eye(len(eigenvalues)) + weighted.T @ loadings
    is_missing = np.isnan(returns)
    filled = np.nan_to_num(returns)
    projections = filled.T @ weighted
    for day in np.flatnonzero(is_missing.any(axis=0)):
        rows = is_missing[:, day]
        means = np.linalg.solve(precision - weighted[rows].T @ loadings[rows], projections[day])
        filled[rows, day] = np.maximum(loadings[rows] @ means, -1)
    return filled


def _build_result(batch: PortfolioBatch, returns: pd.Series, filled: pd.Index) -> StressResult:
    is_held = batch.weights.any(axis=1)
    losses = 0.0 - batch.weights[is_held] * returns.to_numpy()[is_held, None]
    table = pd.DataFrame(losses, returns.index[is_held], batch.names)
    returns = returns.rename("return")
    if batch.names is not None:
        return StressResult(table.sum().rename("loss"), table, returns, filled)
    contributions = table.iloc[:, 0].rename("loss").sort_values(ascending=False, kind="stable")
    return StressResult(float(contributions.sum()), contributions, returns, filled)
