"""Labeled risk analytics of portfolios and assets, computed from matrix-vector products."""

from collections.abc import Hashable
from typing import overload

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import RandomStateLike, WeightsLike
from ..backends import require_memory, to_host
from .alignment import LabeledVector, UnlabeledVectors, Vectors, get_asset_indices
from .ensemble import Ensemble
from .hedging import HedgeAnalytics
from .linked import get_base_form
from .portfolio_batch import GroupsLike, align_groups, align_portfolio, validate_periods
from .stress import StressAnalytics
from .tail_risk import TailAnalytics

SCENARIO_BATCH_SIZE = 256
"""Bounds the scratch memory of `scenarios`. The samples that a seed gives depend on it."""


class RiskAnalytics(StressAnalytics, HedgeAnalytics, TailAnalytics):
    """The reporting methods of `RiskModel`."""

    @overload
    def portfolio_volatility(
        self, weights: UnlabeledVectors, periods: float = 1
    ) -> float | FloatArray: ...
    @overload
    def portfolio_volatility(self, weights: LabeledVector, periods: float = 1) -> float: ...
    @overload
    def portfolio_volatility(self, weights: pd.DataFrame, periods: float = 1) -> pd.Series: ...
    def portfolio_volatility(
        self, weights: Vectors, periods: float = 1
    ) -> float | pd.Series | FloatArray:
        """Compute the volatility of one portfolio, or of one per column.

        Parameters
        ----------
        weights : Series, DataFrame, dict or array-like
            Of shape (n_assets,) or (n_assets, n_columns). Labeled input is aligned by asset name,
            and the assets that it omits count as 0.
        periods : float, default=1
            The horizon, which multiplies the variance. `periods_per_year` annualizes it.

        Returns
        -------
        volatility : float, or Series or ndarray of shape (n_columns,)
            The standard deviation of the return over `periods`.

        Raises
        ------
        ValueError
            If `weights` is invalid, as in `variance`, or `periods` is not positive and finite.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[1e-4, 0.0], [0.0, 4e-4]])
        >>> print(f"{risk.portfolio_volatility([0.5, 0.5], periods=252):.1%}")
        17.7%
        """
        volatility: float | pd.Series | FloatArray
        volatility = (validate_periods(periods) * self.variance(weights)) ** 0.5
        return volatility

    def tracking_error(
        self, weights: WeightsLike, benchmark: WeightsLike, periods: float = 1
    ) -> float:
        """Compute the volatility of the difference between a portfolio and its benchmark.

        Parameters
        ----------
        weights, benchmark : Series, dict or array-like of shape (n_assets,)
            Labeled input is aligned by asset name, and the assets that it omits count as 0.
        periods : float, default=1
            The horizon, which multiplies the variance. `periods_per_year` annualizes it.

        Returns
        -------
        tracking_error : float
            The standard deviation of the active return over `periods`.

        Raises
        ------
        ValueError
            If `weights` or `benchmark` is not one valid portfolio, or `periods` is not positive
            and finite.
        """
        active_weights = align_portfolio(self.assets, weights, benchmark)
        return float(self.portfolio_volatility(active_weights, periods))

    def contributions(
        self,
        weights: WeightsLike,
        groups: GroupsLike | None = None,
        periods: float = 1,
        benchmark: WeightsLike | None = None,
    ) -> pd.DataFrame:
        """Split a portfolio's volatility among its assets, or among groups of them.

        Parameters
        ----------
        weights : Series, dict or array-like of shape (n_assets,)
            Labeled input is aligned by asset name, and the assets that it omits count as 0.
        groups : Series, dict or iterable of length n_assets, default=None
            The group of each asset, such as its sector. Assets with a missing or empty group form
            the group ``"(unclassified)"``.
        periods : float, default=1
            The horizon, which multiplies the variance. `periods_per_year` annualizes it.
        benchmark : Series, dict or array-like of shape (n_assets,), default=None
            Subtracted from `weights`, in the same units, so that the result is of active risk.

        Returns
        -------
        contributions : pandas.DataFrame
            One row per asset with a nonzero weight, or per group of such assets, in descending
            order of contribution. The columns are ``weight``; ``contribution``, which sums to the
            volatility over `periods`; and ``share``, which sums to 1.

        Raises
        ------
        ValueError
            If `weights` is not one valid portfolio, labeled `groups` name none of the assets, or
            `periods` is not positive and finite.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[9.0, 0.0], [0.0, 16.0]])
        >>> risk.contributions([1.0, 1.0], groups=["banks", "energy"])
                weight  contribution  share
        energy     1.0           3.2   0.64
        banks      1.0           1.8   0.36
        """
        aligned_weights = align_portfolio(self.assets, weights, benchmark)
        variance_terms = aligned_weights * self.matvec(aligned_weights)
        variance = variance_terms.sum()
        shares = variance_terms / (variance or 1)
        volatility = (validate_periods(periods) * variance) ** 0.5
        table = pd.DataFrame({"weight": aligned_weights}, self.assets)
        table = table.assign(contribution=shares * volatility, share=shares)
        has_position = aligned_weights != 0
        rows: pd.DataFrame = table[has_position]
        if groups is not None:
            rows = rows.groupby(align_groups(self.assets, groups)[has_position], sort=False).sum()
        return rows.sort_values("contribution", ascending=False, kind="stable")

    def betas(self, benchmark: WeightsLike | None = None) -> pd.Series:
        """Compute each asset's beta to a portfolio.

        Parameters
        ----------
        benchmark : Series, dict or array-like of shape (n_assets,), default=None
            The portfolio's weights; by default all assets but cash at equal weight. Labeled input
            is aligned by asset name, and the assets that it omits count as 0.

        Returns
        -------
        betas : pandas.Series of shape (n_assets,)
            Each asset's covariance with `benchmark`, divided by the variance of `benchmark`.

        Raises
        ------
        ValueError
            If `benchmark` is not one valid portfolio, or has no weight outside cash.
        """
        is_risky = ~self._is_cash
        weights: FloatArray
        if benchmark is None:
            weights = is_risky / max(int(is_risky.sum()), 1)
        else:
            weights = align_portfolio(self.assets, benchmark)
        if not weights[is_risky].any():
            raise ValueError("benchmark must have at least one nonzero weight outside cash.")
        covariances = self.matvec(weights)
        return pd.Series(covariances / (weights @ covariances), self.assets, name="beta")

    def neighbours(self, asset: Hashable, n: int = 10) -> pd.DataFrame:
        """Find the assets that most often share a cluster with `asset`.

        Parameters
        ----------
        asset : hashable
            The name of an asset.
        n : int, default=10
            The maximum number of rows.

        Returns
        -------
        neighbours : pandas.DataFrame of shape (min(n, n_assets - 1), 2)
            The columns are ``together``, the fraction of the samplings in which both assets load
            on the same cluster, and ``correlation``. Rows descend by the first, then the second.

        Raises
        ------
        ValueError
            If `asset` is unknown, or the model does not store clusters.
        """
        form = get_base_form(self.form)
        if not isinstance(form, Ensemble):
            raise ValueError(
                f"neighbours needs a model that stores its clusters, not a {form.kind!r} one. "
                "Tail deformation, compression and principal components store none."
            )
        (index,) = get_asset_indices(self.assets, pd.Index([asset], tupleize_cols=False)).tolist()
        shared_counts: FloatArray | int = 0
        for labels, loadings in zip(form.labels, form.loadings, strict=True):
            shares_cluster = (labels == labels[index]) & (loadings * loadings[index] != 0)
            shared_counts = shared_counts + 1.0 * shares_cluster
        volatility = to_host(self._nonzero_volatility)[:, 0]
        is_selected = np.arange(len(volatility)) == index
        correlation = self.matvec(is_selected / volatility) / volatility
        table = pd.DataFrame(
            {"together": to_host(shared_counts) / len(form.labels), "correlation": correlation},
            self.assets,
        )
        other_assets: pd.DataFrame = table[~is_selected]
        return other_assets.nlargest(n, ["together", "correlation"])

    def scenarios(
        self, n: int, periods: float = 1, random_state: RandomStateLike = 0
    ) -> pd.DataFrame:
        """Draw Gaussian returns with mean 0 and this covariance.

        Parameters
        ----------
        n : int
            The number of scenarios.
        periods : float, default=1
            The horizon, which multiplies the variance. `periods_per_year` annualizes it.
        random_state : int, numpy.random.Generator or None, default=0
            The seed or generator. None seeds from the operating system.

        Returns
        -------
        scenarios : pandas.DataFrame of shape (n, n_assets)
            Returns over `periods`, with one column per asset.

        Raises
        ------
        ValueError
            If `periods` is not positive and finite.
        MemoryError
            If the scenarios do not fit in memory.
        """
        backend = self._backend
        rng = np.random.default_rng(random_state)
        n_bytes = 32 * n * len(self.assets)
        require_memory(backend, n_bytes, f"Drawing {n:,} scenarios", "Reduce n.")

        def draw_normal(*shape: int) -> FloatArray:
            samples: FloatArray = backend.xp.asarray(rng.standard_normal(shape))
            return samples

        with backend.limit_blas_threads():
            batches = [
                to_host(self.form.draw_samples(draw_normal, min(SCENARIO_BATCH_SIZE, n - start)))
                for start in range(0, n, SCENARIO_BATCH_SIZE)
            ]
        scale = self.volatility.to_numpy() * validate_periods(periods) ** 0.5
        return pd.DataFrame(np.hstack(batches).T * scale, columns=self.assets)
