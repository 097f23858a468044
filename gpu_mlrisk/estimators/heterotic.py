"""The estimator of the heterotic model, on a supplied or a statistical classification."""

from collections.abc import Sequence
from typing import Self

from .._typing import AssetNames, BackendName, RandomStateLike, ReturnsLike
from ..fitting.config import ClassificationLike, HeteroticConfig
from ..fitting.context import FitContext
from .base import BaseRiskCovariance


class HeteroticCovariance(BaseRiskCovariance):
    """One factor per industry, whose correlations are modeled by the next coarser level in turn.

    Parameters
    ----------
    classification : DataFrame, Series, dict, array-like or None, default=None
        The groups, with one row per asset and one column per level, in any order of levels. A table
        is aligned by asset name, and may have missing values and extra assets. None estimates the
        levels by consensus k-means.
    market : bool, default=False
        Whether to model the top level by one market factor. That factor is always added if the top
        level has at least as many groups as there are days.
    n_clusters : sequence of int, default=(100, 30, 10)
        The number of groups in each level. Used only if `classification` is None.
    n_consensus : int, default=100
        The number of k-means runs whose majority vote defines a level. Used only if
        `classification` is None.
    backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
        Where to compute. "auto" selects the fastest available back end for the problem size.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of the clusterings. From a generator or None, an integer seed is drawn and recorded
        in ``risk_model_.metadata``.

    Attributes
    ----------
    labels_ : ndarray of shape (n_levels, n_assets)
        Each asset's group in each level, finest level first.
    risk_model_ : RiskModel
        The fitted model.
    covariance_ : ndarray of shape (n_assets, n_assets)
        The covariance of returns per period, computed on first use.
    precision_ : ndarray of shape (n_assets, n_assets)
        The inverse of `covariance_`, computed on first use.
    location_ : ndarray of shape (n_assets,)
        Mean return per period.
    n_features_in_ : int
        The number of assets.
    feature_names_in_ : ndarray of shape (n_assets,)
        The asset names. Defined only if they are all strings.

    Notes
    -----
    The fitted numeric arrays are CuPy arrays if the returns were one, and otherwise NumPy arrays.

    Examples
    --------
    >>> import pandas as pd
    >>> from gpu_mlrisk import HeteroticCovariance, simulate_market
    >>> returns = simulate_market(6, 21).returns
    >>> industries = pd.Series(["banks"] * 3 + ["energy"] * 3, index=returns.columns)
    >>> HeteroticCovariance(industries).fit(returns).labels_.tolist()
    [[0, 0, 0, 1, 1, 1]]
    """

    def __init__(
        self,
        classification: ClassificationLike | None = None,
        market: bool = False,
        n_clusters: Sequence[int] = (100, 30, 10),
        n_consensus: int = 100,
        backend: BackendName = "auto",
        random_state: RandomStateLike = 0,
    ) -> None:
        self.classification = classification
        self.market = market
        self.n_clusters = n_clusters
        self.n_consensus = n_consensus
        self.backend = backend
        self.random_state = random_state

    def fit(self, X: ReturnsLike, y: None = None, *, cash: AssetNames | None = None) -> Self:
        """Fit the model to returns.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_days, n_assets)
            Returns per period. NaN is a missing value.
        y : None
            Ignored. Present for compatibility with scikit-learn.
        cash : iterable of asset names, optional
            The riskless assets. They get a variance of 0, and do not affect the other assets'
            model.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If `X` or a parameter is invalid.
        MemoryError
            If the fit would exceed the free memory.
        BackendUnavailableError
            If a requested back end or library cannot run on this machine.
        """
        config = HeteroticConfig(**self.get_params(deep=False))
        result = self._fit_risk_model(X, config, FitContext(cash=cash))
        self.labels_ = result.labels
        return self
