"""The estimator of the principal-components model."""

from typing import Self

from .._typing import AssetNames, BackendName, ReturnsLike
from ..fitting.config import FactorCountRule, StatisticalConfig
from ..fitting.context import FitContext
from .base import BaseRiskCovariance


class StatisticalCovariance(BaseRiskCovariance):
    """The top principal components of the sample correlations, with each asset's own variance.

    Parameters
    ----------
    n_factors : int, "erank" or "balance", default="erank"
        The number of components, at most ``n_days - 2`` and ``n_assets - 1``. 0 gives uncorrelated
        assets. "erank" is the effective rank of the correlations. "balance" is the first local
        minimum of ``abs(sqrt(min(z)) + sqrt(max(z)) - 1)``, where ``z`` is the specific variances.
    backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
        Where to compute. "auto" selects the fastest available back end for the problem size.

    Attributes
    ----------
    n_factors_ : int
        The number of components in the model.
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
    >>> from gpu_mlrisk import StatisticalCovariance, simulate_market
    >>> returns = simulate_market(50, 21).returns
    >>> estimator = StatisticalCovariance(n_factors=3).fit(returns)
    >>> loadings, specific_variance = estimator.risk_model_.factor_form()
    >>> loadings.shape
    (50, 3)
    """

    def __init__(
        self, n_factors: int | FactorCountRule = "erank", backend: BackendName = "auto"
    ) -> None:
        self.n_factors = n_factors
        self.backend = backend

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
        config = StatisticalConfig(self.n_factors, self.backend)
        result = self._fit_risk_model(X, config, FitContext(cash=cash))
        self.n_factors_ = result.risk_model.metadata["n_factors"]
        return self
