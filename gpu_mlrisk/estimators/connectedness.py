"""The estimator of which stocks crash together."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mlrisk_kernels import load_backend

from .._typing import BackendName, PathLike, ReturnsLike
from ..backends import require_memory
from ..connectedness.fitting import NetworkConfig, Penalty, Rank, fit_network
from ..connectedness.network import AssetReturns, Network, RankingRule
from ..connectedness.objective import LinkForm
from ..connectedness.training_data import IndexReturnsLike, Weighting
from ..model.alignment import get_asset_indices
from .base import validate_unlabeled

INDEX_LABEL = "(index)"


class Connectedness(BaseEstimator):  # type: ignore[misc]
    """Predict each stock's return from the index and the other stocks' residuals on the same day.

    This is the model of Ganeshapillai, Guttag and Lo, *Learning Connections in Financial Time
    Series* (2013). The defaults are the values that ranked crashes best. The paper's FAC model is
    ``Connectedness("factored", "tail")``.

    Parameters
    ----------
    form : {"direct", "factored"}, default="direct"
        "direct" fits the links without a constraint. "factored" takes the links and the betas from
        one positive semidefinite matrix ``G = P @ P.T``.
    weighting : {"filtered", "uniform", "tail", "event"} or callable, default="filtered"
        "filtered" rescales the returns to the next day's forecast volatility, with the filter of
        `AdaptiveCovariance`, and weights them equally. The others are the sample weight of an
        unchanged return ``x``: 1, ``exp(-x / 0.05)`` or ``exp(-(x + 0.1) ** 2)``. A callable maps
        an array of returns to finite, non-negative weights of the same shape.
    rank : int or {"auto", "full"}, default="auto"
        The rank of the links. "auto" is full rank up to 300 assets, and 40 beyond.
    penalty : float or "cv", default="cv"
        The ridge penalty, in units where a prediction of 0 gives the median stock a loss of 1.
        "cv" selects it on three folds, each validated on days after its training days.
    max_iter : int, default=300
        The maximum number of L-BFGS iterations.
    backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
        The back end of the fit. Predictions always run on the host.

    Attributes
    ----------
    active_returns_ : pandas.Series of shape (n_assets,)
        The intercept of each stock, as a daily simple return.
    betas_ : pandas.Series of shape (n_assets,)
        The coefficient of each stock on the index return.
    connectedness_ : pandas.DataFrame of shape (n_assets + 1, n_assets + 1)
        The matrix G over the stocks and ``"(index)"``.
    penalty_ : float
        The ridge penalty of the fit.
    loss_curve_ : list of float
        The loss at the start and after each iteration.
    n_iter_ : int
        The number of iterations of the last `fit` or `update`.
    n_features_in_ : int
        The number of assets.
    network_ : Network
        The fitted parameters and the metadata of the fit.

    Examples
    --------
    >>> from gpu_mlrisk import Connectedness, simulate_market
    >>> returns = simulate_market(n_assets=12, n_days=200, n_industries=3).returns
    >>> model = Connectedness(penalty=1.0).fit(returns)
    >>> ranking = model.rank_crashes({"S03": -0.12, "S07": -0.09}, index=-0.02)
    >>> list(ranking.columns)
    ['probability', 'return']
    >>> len(ranking)
    10
    >>> model.connectedness_.shape
    (13, 13)
    """

    def __init__(
        self,
        form: LinkForm = "direct",
        weighting: Weighting = "filtered",
        rank: Rank = "auto",
        penalty: Penalty = "cv",
        max_iter: int = 300,
        backend: BackendName = "auto",
    ) -> None:
        self.form = form
        self.weighting = weighting
        self.rank = rank
        self.penalty = penalty
        self.max_iter = max_iter
        self.backend = backend

    def fit(self, X: ReturnsLike, y: None = None, *, index: IndexReturnsLike | None = None) -> Self:
        """Fit the model to daily returns.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_days, n_assets)
            Simple returns as fractions. Dated rows may be in any order, and undated rows must be
            oldest first. NaN is a missing value. Bad ticks are treated as missing, and the other
            returns are clipped at a magnitude of 0.5.
        y : None
            Ignored. Present for scikit-learn's interface.
        index : Series, DataFrame or array-like of shape (n_days,), optional
            The market index's simple returns. A Series or one-column DataFrame is aligned by date
            if `X` has dates. The stocks' mean return is the default, and replaces NaN values.

        Returns
        -------
        self : Connectedness
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, or if `X` or `index` does not contain simple returns.
        MemoryError
            If the fit needs more memory than the back end has free.
        BackendUnavailableError
            If the requested back end cannot be loaded.
        """
        network = fit_network(validate_unlabeled(X), index, self._build_config(), previous=None)
        return self._set_network(network)

    def update(
        self, X: ReturnsLike, *, index: IndexReturnsLike | None = None, max_iter: int = 10
    ) -> Self:
        """Refit to a new window, warm-started from the current parameters.

        A cross-validated penalty is reused. Assets are matched by name, and may be added or
        removed.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_days, n_assets)
            The simple returns of the whole new window, not only of the new days.
        index : Series, DataFrame or array-like of shape (n_days,), optional
            The market index's simple returns, as in `fit`.
        max_iter : int, default=10
            The maximum number of L-BFGS iterations of this update.

        Returns
        -------
        self : Connectedness
            The updated estimator.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If the estimator has not been fitted or loaded.
        ValueError
            If a parameter is invalid, or if `X` or `index` does not contain simple returns.
        """
        config = replace(self._build_config(), max_iter=max_iter)
        network = fit_network(validate_unlabeled(X), index, config, previous=self._network)
        network.metadata["parameters"]["max_iter"] = int(self.max_iter)
        return self._set_network(network)

    def rank_crashes(
        self, moves: AssetReturns, index: float | None = None, by: RankingRule = "probability"
    ) -> pd.DataFrame:
        """Rank the other stocks by crash risk, given some stocks' returns on the same day.

        Parameters
        ----------
        moves : Series or mapping of asset name to float
            The observed simple returns, as fractions. NaN values are ignored.
        index : float, optional
            The market index's simple return on that day. By default it is estimated from `moves`.
        by : {"probability", "return"}, default="probability"
            The column to sort by. "return" is the paper's rule.

        Returns
        -------
        ranking : pandas.DataFrame of shape (n_unobserved_assets, 2)
            The stocks that are not in `moves`, with the highest crash risk first.
            ``"probability"`` is the probability of a return below -10% on the day after the
            fitted window. ``"return"`` is the predicted simple return.

        Raises
        ------
        ValueError
            If `by` is invalid, `moves` has an unknown asset or a value that is infinite or below
            -1, or the magnitude of `index` exceeds 0.5.
        MemoryError
            If the links have full rank, and four matrices of shape (n_assets, n_assets) exceed the
            free memory. At a lower rank, memory is proportional to ``n_assets * rank``.
        """
        if (self._network.layout.rank or self.n_features_in_) >= self.n_features_in_:
            self._require_dense_memory(n_matrices=4)
        return self._network.rank_crashes(moves, index, by)

    def strongest_links(self, asset: Hashable, n: int = 10) -> pd.Series:
        """Return the stocks with the largest coefficients on the residual of `asset`.

        This allocates no matrix of shape (n_assets, n_assets).

        Parameters
        ----------
        asset : hashable
            The name of an asset in the model.
        n : int, default=10
            The maximum number of stocks to return.

        Returns
        -------
        links : pandas.Series of shape (min(n, n_assets - 1),)
            Each stock's predicted return per unit of the residual of `asset`, in descending order.

        Raises
        ------
        ValueError
            If the model has no such asset.
        """
        network = self._network
        (row,) = get_asset_indices(network.assets, pd.Index([asset], tupleize_cols=False))
        _, _, left_factor, right_factor = network.parameters
        links = left_factor[row] if right_factor is None else right_factor @ left_factor[row]
        return pd.Series(np.delete(links, row), network.assets.delete(row), name="link").nlargest(n)

    @property
    def active_returns_(self) -> pd.Series:
        """The intercept of each stock.

        Returns
        -------
        active_returns : pandas.Series of shape (n_assets,)
            The predicted daily simple return when the index return and all residuals are 0.
        """
        network = self._network
        active_returns = network.parameters.active_returns
        return pd.Series(active_returns.copy(), network.assets, name="active return")

    @property
    def betas_(self) -> pd.Series:
        """The coefficient of each stock on the index return.

        Returns
        -------
        betas : pandas.Series of shape (n_assets,)
            The predicted return per unit of index return.
        """
        network = self._network
        return pd.Series(network.parameters.betas.copy(), network.assets, name="beta")

    @property
    def connectedness_(self) -> pd.DataFrame:
        """The matrix G, in which the residual of a row predicts the return of a column.

        G is not a covariance matrix: it is dimensionless, and predictions do not use its diagonal.

        Returns
        -------
        connectedness : pandas.DataFrame of shape (n_assets + 1, n_assets + 1)
            Labeled by the asset names and then ``"(index)"``, whose row contains the betas.

        Raises
        ------
        MemoryError
            If two matrices of shape (n_assets, n_assets) exceed the free memory.
        """
        self._require_dense_memory(n_matrices=2)
        network = self._network
        if network.layout.form == "factored":
            matrix = network.theta[:, 1:] @ network.theta[:, 1:].T
        else:
            matrix = np.pad(network.layout.compute_links(network.theta), (0, 1))
            matrix[-1, :-1] = self.betas_
        labels = pd.Index([*network.assets, INDEX_LABEL], tupleize_cols=False)
        return pd.DataFrame(matrix, labels, labels)

    def save(self, path: PathLike) -> None:
        """Write the fitted model to a file, atomically.

        Parameters
        ----------
        path : str or path-like
            The ``.npz`` file to create or replace.

        Raises
        ------
        OSError
            If the file cannot be written.
        """
        self._network.save(path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model that `save` wrote.

        The file does not store a callable `weighting`. Set it again before calling `update`.

        Parameters
        ----------
        path : str or path-like
            The model file.

        Returns
        -------
        model : Connectedness
            A fitted estimator with the saved parameters, except that `backend` is "auto".

        Raises
        ------
        ModelFileError
            If the file is corrupt, has another type of model, or has a later format version.
        """
        network = Network.load(path)
        parameters = network.metadata["parameters"] | {"backend": "auto"}
        return cls(**parameters)._set_network(network)

    @property
    def _network(self) -> Network:
        check_is_fitted(self, "network_")
        return self.network_

    def _build_config(self) -> NetworkConfig:
        return NetworkConfig(**self.get_params(deep=False))

    def _set_network(self, network: Network) -> Self:
        """Set the fitted attributes from `network`."""
        self.network_: Network = network
        self.n_features_in_ = len(network.assets)
        self.penalty_: float = network.metadata["penalty"]
        self.loss_curve_: list[float] = network.metadata["losses"]
        self.n_iter_ = len(self.loss_curve_) - 1
        return self

    def _require_dense_memory(self, n_matrices: int) -> None:
        """Raise `MemoryError` unless `n_matrices` of shape (n_assets, n_assets) fit on the host."""
        n_assets = len(self._network.assets)
        require_memory(
            load_backend("numpy"),
            8 * n_matrices * n_assets**2,
            f"The dense link matrix of {n_assets:,} assets",
            "strongest_links does not need that matrix.",
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
