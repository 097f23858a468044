"""The estimator of the paper's model."""

from typing import Literal, Self

from .._typing import AssetNames, BackendName, Client, RandomStateLike, ReturnsLike
from ..backends import is_on_device
from ..fitting.config import ClustererLike, FitConfig, SamplingWeightsLike, TailMethod
from ..model.risk_model import RiskModel
from .base import BaseRiskCovariance, build_fit_context


class MLRiskCovariance(BaseRiskCovariance):
    """Kakushadze and Yu's risk model: the average of factor models on many k-means clusterings.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The number of clusters per sampling (K in the paper), limited to the number of assets.
        "auto" is the square root of the number of assets, from 2 to 100.
    n_samplings : int, default=100
        The number of clusterings that are averaged (M in the paper).
    n_iterations : int, default=1
        Each iteration after the first reclusters, and models the previous iteration's correlations.
    tail : {"erank", "rebonato"} or None, default=None
        The deformation of the smallest eigenvalues. With a tail, the model is a dense matrix.
    weights : str or array-like of shape (n_samplings,), default="equal"
        The weights of the samplings in the average: positive numbers, or one of these rules.

        - "equal": all the same.
        - "distance": the inverse of the within-cluster sum of squares.
        - "specific_variance": the inverse of the total specific variance.
        - "correlation": the mean entry of the sampling's correlation matrix.
    n_consensus : int, default=1
        The number of clustering runs whose majority vote defines one sampling.
    clusterer : "cuml", object with fit_predict, array-like or None, default=None
        None is the built-in batched k-means, and "cuml" is cuML's. An object is cloned and seeded
        for each run, and keeps its own number of clusters if `n_clusters` is "auto". Fixed labels
        of shape (n_samplings, n_assets) or (n_iterations, n_samplings, n_assets) override
        `n_clusters` and `n_samplings`.
    backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
        Where to compute. "auto" selects the fastest available back end for the problem size.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of the clusterings. From a generator or None, an integer seed is drawn and recorded
        in ``risk_model_.metadata``.

    Attributes
    ----------
    labels_ : ndarray of shape (n_iterations, n_samplings, n_assets)
        Each asset's cluster. A NumPy array is read-only.
    weights_ : ndarray of shape (n_samplings,)
        The sampling weights of the last iteration, which sum to 1.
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
    >>> from gpu_mlrisk import MLRiskCovariance, simulate_market
    >>> returns = simulate_market(50, 21).returns
    >>> estimator = MLRiskCovariance(n_clusters=5, n_samplings=4).fit(returns)
    >>> estimator.labels_.shape
    (1, 4, 50)
    >>> estimator.weights_.tolist()
    [0.25, 0.25, 0.25, 0.25]
    >>> estimator.covariance_.shape
    (50, 50)
    """

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        n_samplings: int = 100,
        n_iterations: int = 1,
        tail: TailMethod | None = None,
        weights: SamplingWeightsLike = "equal",
        n_consensus: int = 1,
        clusterer: ClustererLike | None = None,
        backend: BackendName = "auto",
        random_state: RandomStateLike = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_samplings = n_samplings
        self.n_iterations = n_iterations
        self.tail = tail
        self.weights = weights
        self.n_consensus = n_consensus
        self.clusterer = clusterer
        self.backend = backend
        self.random_state = random_state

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
            Returns per period. NaN is a missing value.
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
            If an argument or a parameter is invalid. `previous` and `estimation` require
            ``n_iterations=1``, ``tail=None``, ``clusterer=None``, and `weights` that are "equal",
            "distance" or numbers.
        MemoryError
            If the fit would exceed the free memory.
        BackendUnavailableError
            If a requested back end or library cannot run on this machine.
        """
        config = FitConfig(**self.get_params(deep=False))
        result = self._fit_risk_model(
            X, config, build_fit_context(previous, estimation, cash, client)
        )
        self.labels_ = result.labels
        self.weights_ = result.weights
        if result.labels is not None and not is_on_device(result.labels):
            result.labels.flags.writeable = False  # this can be a view of the model's labels
        return self
