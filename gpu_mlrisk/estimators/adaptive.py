"""The estimator of the adaptive model, which has no parameter to tune."""

from typing import Self

from .._typing import AssetNames, BackendName, Client, RandomStateLike, ReturnsLike
from ..fitting.config import DEFAULT_HORIZON, AdaptiveConfig, HorizonLike
from ..model.risk_model import RiskModel
from .base import BaseRiskCovariance, build_fit_context


class AdaptiveCovariance(BaseRiskCovariance):
    """A forecast of the covariance per period, averaged over the next `horizon` periods.

    The window is rescaled to the forecast volatility, and the model of `MLRiskCovariance` is fitted
    to it. Loadings and volatilities are shrunk toward their cluster means, and the nonlinearly
    shrunk sample correlations are blended in above 21 days. From 42 days, held-out days select the
    strengths and the number of clusters. With at least 8 days, `risk_model_` also contains up to
    four cross-validation folds, on which the optimizers calibrate `Portfolio.volatility`.

    Parameters
    ----------
    backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
        Where to compute. "auto" selects the fastest available back end for the problem size.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of the clusterings. From a generator or None, an integer seed is drawn and recorded
        in ``risk_model_.metadata``.
    horizon : int, inf or None, default=21
        The number of periods (rows) that the forecast covers. 1 suits a daily value at risk, and
        ``float("inf")`` gives the long-run level of the window. None does not rescale the returns,
        so that their order is irrelevant to the volatility.

    Attributes
    ----------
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
    >>> from gpu_mlrisk import AdaptiveCovariance, min_variance, simulate_market
    >>> returns = simulate_market(50, 30).returns
    >>> estimator = AdaptiveCovariance().fit(returns)
    >>> estimator.covariance_.shape
    (50, 50)
    >>> portfolio = min_variance(estimator.risk_model_)
    >>> round(float(portfolio.weights.sum()), 6)
    1.0
    """

    def __init__(
        self,
        backend: BackendName = "auto",
        random_state: RandomStateLike = 0,
        horizon: HorizonLike = DEFAULT_HORIZON,
    ) -> None:
        self.backend = backend
        self.random_state = random_state
        self.horizon = horizon

    def fit(
        self,
        X: ReturnsLike,
        y: None = None,
        *,
        previous: RiskModel | BaseRiskCovariance | None = None,
        estimation: AssetNames | None = None,
        cash: AssetNames | None = None,
        client: Client | None = None,
    ) -> Self:
        """Fit the model to returns.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_days, n_assets)
            Returns per period. NaN is a missing value. Undated rows must be oldest first.
        y : None
            Ignored. Present for compatibility with scikit-learn.
        previous : RiskModel or fitted estimator, optional
            An earlier model of the same estimator and parameters. Its clusters warm-start this fit,
            so that consecutive models differ less. It is ignored if its universe is too different.
        estimation : iterable of asset names, optional
            The assets from which the factors are estimated. The default is all assets.
        cash : iterable of asset names, optional
            The riskless assets. They get a variance of 0, and do not affect the other assets'
            model. The default is the cash assets of `previous`.
        client : distributed.Client, optional
            Distributes the samplings over Dask workers, with identical results.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If an argument or a parameter is invalid.
        MemoryError
            If the fit would exceed the free memory.
        BackendUnavailableError
            If a requested back end or library cannot run on this machine.
        """
        config = AdaptiveConfig(self.backend, self.random_state, self.horizon)
        self._fit_risk_model(X, config, build_fit_context(previous, estimation, cash, client))
        return self
