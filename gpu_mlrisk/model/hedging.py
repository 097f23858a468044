"""The change in volatility from given trades, and the trades that reduce it most."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray, IntArray

from .._typing import AssetNames, WeightsLike
from ..validation import build_name_index, require_count
from .alignment import get_asset_indices
from .attribution import FactorAnalytics
from .covariance_operator import CovarianceOperator
from .factor_portfolios import RANK_TOLERANCE
from .portfolio_batch import PortfolioBatch, align_portfolio, validate_periods

DEFAULT_HEDGE_SIZE = 3
MAX_ENUMERATED_SUBSETS = 20_000
MAX_ENUMERATED_INSTRUMENTS = 200
MAX_EXCHANGE_PASSES = 5


@dataclass(frozen=True, eq=False)
class TradeImpact:
    """The result of `RiskModel.evaluate_trades` and `RiskModel.find_hedge`.

    Attributes
    ----------
    before, after : float
        The volatility over the horizon, or the tracking error, in the units of the weights.
    trades : pandas.DataFrame of shape (n_trades, 3)
        By asset or instrument, starting with the largest reduction. The columns are ``trade``;
        ``alone``, the change in volatility if it is the only trade; and ``contribution``, which
        sums to `change`.
    """

    before: float
    after: float
    trades: pd.DataFrame

    @property
    def change(self) -> float:
        """The change in volatility.

        Returns
        -------
        change : float
            ``after - before``, which is negative for a reduction.
        """
        return self.after - self.before


class HedgeAnalytics(FactorAnalytics):
    """The methods of `RiskModel` for what-if trades and hedges."""

    def evaluate_trades(
        self,
        weights: WeightsLike,
        trades: WeightsLike,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> TradeImpact:
        """Compute the change in a portfolio's volatility from a list of trades, against cash.

        Parameters
        ----------
        weights, trades : Series, dict or array-like of shape (n_assets,)
            The positions and their changes, in the same units. Labeled input is aligned by asset
            name, and the assets that it omits count as 0.
        periods : float, default=1
            The horizon, which multiplies the variance. `periods_per_year` annualizes it.
        benchmark : Series, dict or array-like of shape (n_assets,), default=None
            Subtracted from `weights`, in the same units, so that the result is of active risk.

        Returns
        -------
        impact : TradeImpact
            The volatility before and after, and the effect of each trade.

        Raises
        ------
        ValueError
            If an argument is not one valid portfolio, or `periods` is not positive and finite.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[9.0, 0.0], [0.0, 16.0]])
        >>> risk.evaluate_trades([1.0, 1.0], [0.0, -1.0]).change
        -2.0
        """
        active_weights = align_portfolio(self.assets, weights, benchmark)
        amounts = align_portfolio(self.assets, trades)
        indices = np.flatnonzero(amounts)
        instruments = _Instruments(self, self.assets[indices], indices)
        return _measure_impact(instruments, active_weights, amounts[indices], periods)

    def find_hedge(
        self,
        weights: WeightsLike,
        instruments: AssetNames | pd.DataFrame | None = None,
        max_instruments: int | None = None,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> TradeImpact:
        """Find the trades in given instruments, or in the best few, that minimize the volatility.

        Parameters
        ----------
        weights : Series, dict or array-like of shape (n_assets,)
            Labeled input is aligned by asset name, and the assets that it omits count as 0.
        instruments : collection of hashable, or DataFrame, default=None
            Asset names, or baskets as columns of weights, such as an index future's constituents.
            By default, the listed assets that are not in `weights`, or all if there is none.
        max_instruments : int, default=None
            The most instruments to use: by default all that are given, or 3 if none is. The choice
            is exact among up to 20,000 subsets of up to 200 instruments. Beyond that it is greedy,
            and improved by exchanging one instrument at a time.
        periods : float, default=1
            The horizon, which multiplies the variance. `periods_per_year` annualizes it.
        benchmark : Series, dict or array-like of shape (n_assets,), default=None
            Subtracted from `weights`, in the same units, so that the hedge is of active risk.

        Returns
        -------
        impact : TradeImpact
            The trades, in the units of `weights`, and the volatility before and after.

        Raises
        ------
        ValueError
            If `weights` or `benchmark` is not one valid portfolio, `instruments` is empty or names
            an unknown asset, or `max_instruments` or `periods` is not positive.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[4.0, 2.0], [2.0, 4.0]])
        >>> risk.find_hedge([1.0, 0.0], instruments=[1]).trades["trade"].round(2).to_dict()
        {1: -0.5}
        """
        assets = self.assets
        active_weights = align_portfolio(assets, weights, benchmark)
        indices: IntArray
        if instruments is None:
            is_listed = self._is_tradable
            is_unheld = is_listed & (align_portfolio(assets, weights) == 0)
            indices = np.flatnonzero(is_unheld if is_unheld.any() else is_listed)
            candidates = _Instruments(self, assets[indices], indices)
        elif isinstance(instruments, pd.DataFrame):
            baskets = PortfolioBatch.from_input(assets, instruments).weights
            candidates = _Instruments(self, instruments.columns, baskets)
        else:
            indices = get_asset_indices(assets, build_name_index(instruments))
            candidates = _Instruments(self, assets[indices], indices)
        if instruments is not None and candidates.names.empty:
            raise ValueError("instruments must have at least one asset or basket.")
        if max_instruments is None:
            max_instruments = DEFAULT_HEDGE_SIZE if instruments is None else len(candidates.names)
        require_count("max_instruments", max_instruments)
        covariances = candidates.project(self.matvec(active_weights))
        if max_instruments < len(candidates.names):
            selection = _select_instruments(candidates, covariances, max_instruments)
            candidates, covariances = candidates.select(selection), covariances[selection]
        scales = candidates.inverse_volatility
        correlations = candidates.multiply(np.diag(scales)) * scales[:, None]
        amounts = -scales * np.linalg.lstsq(correlations, covariances * scales, RANK_TOLERANCE)[0]
        return _measure_impact(candidates, active_weights, amounts, periods)


@dataclass(frozen=True)
class _Instruments:
    """K instruments. `definition` is (K,) asset indices, or the (N, K) weights of baskets."""

    model: CovarianceOperator
    names: pd.Index
    definition: np.ndarray

    def select(self, indices: list[int]) -> "_Instruments":
        return _Instruments(self.model, self.names[indices], self.definition[..., indices])

    def expand(self, amounts: FloatArray) -> FloatArray:
        """Convert amounts of the instruments to weights of the assets."""
        if self.definition.ndim == 2:
            return np.asarray(self.definition @ amounts)
        weights = np.zeros((len(self.model.assets), *amounts.shape[1:]))
        weights[self.definition] = amounts
        return weights

    def project(self, values: FloatArray) -> FloatArray:
        """Convert covariances with the assets to covariances with the instruments."""
        is_basket = self.definition.ndim == 2
        return np.asarray(self.definition.T @ values if is_basket else values[self.definition])

    def multiply(self, amounts: FloatArray) -> FloatArray:
        """Multiply `amounts` by the covariance of the instruments."""
        return self.project(self.model.matvec(self.expand(amounts))) if amounts.size else amounts

    @functools.cached_property
    def variances(self) -> FloatArray:
        if self.definition.ndim == 2:
            return np.asarray(self.model.variance(self.definition))
        return self.project(self.model.volatility.to_numpy() ** 2)

    @functools.cached_property
    def inverse_volatility(self) -> FloatArray:
        """0 for a riskless instrument, which hedges nothing."""
        return 1 / np.sqrt(np.where(self.variances > 0, self.variances, np.inf))


def _select_instruments(candidates: _Instruments, covariances: FloatArray, size: int) -> list[int]:
    """Return the indices of the `size` instruments whose hedge removes the most variance."""
    scales, count = candidates.inverse_volatility, len(covariances)
    targets = covariances * scales
    if count <= MAX_ENUMERATED_INSTRUMENTS and math.comb(count, size) <= min(
        MAX_ENUMERATED_SUBSETS, 2**22 // size**2
    ):
        correlations = candidates.multiply(np.diag(scales)) * scales[:, None]
        subsets = np.array(list(itertools.combinations(range(count), size)))
        grams = correlations[subsets[:, :, None], subsets[:, None]] + RANK_TOLERANCE * np.eye(size)
        solutions = np.linalg.solve(grams, targets[subsets][..., None])[..., 0]
        return [int(i) for i in subsets[(solutions * targets[subsets]).sum(axis=1).argmax()]]

    @functools.cache
    def compute_correlations(index: int) -> FloatArray:
        return candidates.multiply(scales * (np.arange(count) == index)) * scales

    selection: list[int] = []
    for _ in range(size):
        selection.append(_find_best_addition(selection, targets, compute_correlations))
    for _ in range(MAX_EXCHANGE_PASSES):
        previous_selection = set(selection)
        for _ in range(size):
            selection.pop(0)
            selection.append(_find_best_addition(selection, targets, compute_correlations))
        if set(selection) == previous_selection:
            break
    return selection


def _find_best_addition(
    selection: list[int], targets: FloatArray, compute_correlations: Callable[[int], FloatArray]
) -> int:
    """Return the instrument that removes the most of the variance that `selection` leaves."""
    columns = np.array([compute_correlations(index) for index in selection])
    columns = columns.reshape(len(selection), len(targets))
    gram = columns[:, selection] + RANK_TOLERANCE * np.eye(len(selection))
    coefficients = np.linalg.solve(gram, columns)
    residual_variances = np.maximum(1 - (columns * coefficients).sum(axis=0), 1e-8)
    gains = (targets - targets[selection] @ coefficients) ** 2 / residual_variances
    gains[selection] = -1
    return int(gains.argmax())


def _measure_impact(
    instruments: _Instruments, weights: FloatArray, amounts: FloatArray, periods: float
) -> TradeImpact:
    portfolios = np.column_stack([weights, weights + instruments.expand(amounts)])
    products = validate_periods(periods) * instruments.model.matvec(portfolios)
    before, after = np.sqrt(np.maximum((portfolios * products).sum(axis=0), 0)).tolist()
    covariances = instruments.project(products)
    variances_alone = before**2 + amounts * (
        2 * covariances[:, 0] + periods * amounts * instruments.variances
    )
    table = pd.DataFrame(
        {
            "trade": amounts,
            "alone": np.sqrt(np.maximum(variances_alone, 0)) - before,
            # after**2 - before**2 is the sum of the numerators.
            "contribution": amounts * covariances.sum(axis=1) / (before + after or 1),
        },
        instruments.names,
    )
    return TradeImpact(before, after, table.sort_values("contribution", kind="stable"))
