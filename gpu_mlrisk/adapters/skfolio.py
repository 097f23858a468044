"""A covariance estimator and a prior for skfolio."""

import warnings
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from skfolio.moments import BaseCovariance, BaseMu
from skfolio.prior import BasePrior, FactorModel, ReturnDistribution
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter, validate_data

from mlrisk_kernels import BoolArray, FloatArray

from .._typing import ReturnsLike
from ..data.panel import build_panel
from ..estimators.base import BaseRiskCovariance
from ..model.risk_model import RiskModel
from .fitting import clean_table, find_untradable, fit_estimator
from .scenarios import align_with_benchmark, build_scenarios, count_scenarios, get_history


class _RiskAdapter(BaseEstimator):  # type: ignore[misc]
    """The fitting methods of both adapters. A subclass converts the model in `_set_moments`."""

    __metadata_request__fit: ClassVar = {"active_mask": True}
    __metadata_request__partial_fit: ClassVar = {"active_mask": True}

    estimator: BaseRiskCovariance | None
    _returns: pd.DataFrame
    _active_mask: BoolArray

    def fit(
        self, X: ReturnsLike, y: ArrayLike | None = None, *, active_mask: ArrayLike | None = None
    ) -> Self:
        """Clean the returns as `read_returns` does, and fit the risk model.

        An asset that is delisted, or inactive on the last day, gets NaN moments. skfolio's
        optimizers give such an asset a weight of 0.

        Parameters
        ----------
        X : array-like of shape (n_days, n_assets)
            Returns, as fractions. NaN is a missing value.
        y : array-like of shape (n_days,), optional
            The benchmark returns of skfolio's ``max_tracking_error``. Only `RiskPrior` uses them.
        active_mask : array-like of shape (n_days, n_assets), optional
            Whether each asset is in the universe on each day. Inactive returns are ignored.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If `active_mask` does not have the shape of `X`.
        """
        self.__dict__.pop("_returns", None)
        return self.partial_fit(X, y, active_mask=active_mask)

    def partial_fit(
        self, X: ReturnsLike, y: ArrayLike | None = None, *, active_mask: ArrayLike | None = None
    ) -> Self:
        """Append returns to those of the earlier calls, and refit on all of them.

        Parameters
        ----------
        X : array-like of shape (n_new_days, n_assets)
            The new returns, as in `fit`.
        y : array-like of shape (n_days,), optional
            As in `fit`. It is ignored unless it covers the earlier days too.
        active_mask : array-like of shape (n_new_days, n_assets), optional
            As in `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        is_first_call = not hasattr(self, "_returns")
        panel = build_panel(X)
        returns = pd.DataFrame(panel.values, panel.dates, panel.assets, copy=True)
        validate_data(self, returns, reset=is_first_call, skip_check_array=True)
        mask = np.ones(returns.shape, bool) if active_mask is None else np.array(active_mask, bool)
        if mask.shape != returns.shape:
            raise ValueError(f"active_mask must have shape {returns.shape}, not {mask.shape}.")
        if not is_first_call:
            returns = pd.concat([self._returns, returns], ignore_index=panel.dates is None)
            mask = np.vstack([self._active_mask, mask])
        if not returns.index.is_unique:
            returns = returns.reset_index(drop=True)
        self._returns, self._active_mask = returns, mask
        cleaned_returns = clean_table(returns.where(mask), "returns")
        fitted_estimator = fit_estimator(self.estimator, cleaned_returns)
        self.risk_model_ = fitted_estimator.risk_model_
        is_investable = mask[-1] & ~find_untradable(self.risk_model_, cleaned_returns)
        if not is_investable.any():
            raise ValueError(
                "No asset is investable: each is delisted or inactive on the last day."
            )
        location = np.where(is_investable, fitted_estimator.location_, np.nan)
        self._set_moments(cleaned_returns, location, is_investable, y)
        return self

    def _set_moments(
        self, returns: pd.DataFrame, mean: FloatArray, is_investable: BoolArray, y: ArrayLike | None
    ) -> None:
        """Set skfolio's fitted attributes from `risk_model_` and the cleaned `returns`."""
        raise NotImplementedError


def _compute_masked_covariance(risk_model: RiskModel, is_investable: BoolArray) -> FloatArray:
    """Return the dense covariance, with NaN for the assets that are not investable."""
    covariance = risk_model.to_dense()
    covariance[~is_investable] = covariance[:, ~is_investable] = np.nan
    return covariance


class RiskCovariance(_RiskAdapter, BaseCovariance):  # type: ignore[misc]
    """A skfolio covariance estimator that provides the exact dense matrix of a risk model.

    The matrix is positive definite by construction, so skfolio's cubic-time search for the nearest
    positive definite matrix is disabled.

    Parameters
    ----------
    estimator : estimator or None, default=None
        A covariance estimator of this package, which is cloned. None is ``AdaptiveCovariance()``.

    Attributes
    ----------
    covariance_ : ndarray of shape (n_assets, n_assets)
        The covariance of returns per period. NaN for a delisted or inactive asset.
    location_ : ndarray of shape (n_assets,)
        The mean return per period.
    risk_model_ : RiskModel
        The fitted model.

    See Also
    --------
    RiskPrior : Provides the factor form, which is much faster to optimize.

    Examples
    --------
    >>> from gpu_mlrisk import simulate_market
    >>> from gpu_mlrisk.adapters.skfolio import RiskCovariance
    >>> returns = simulate_market(n_assets=20, n_days=30, n_industries=4).returns
    >>> RiskCovariance().fit(returns).covariance_.shape
    (20, 20)
    """

    def __init__(self, estimator: BaseRiskCovariance | None = None) -> None:
        super().__init__(nearest=False)
        self.estimator = estimator

    def _set_moments(
        self, returns: pd.DataFrame, mean: FloatArray, is_investable: BoolArray, y: ArrayLike | None
    ) -> None:
        self.location_ = mean
        self._set_covariance(_compute_masked_covariance(self.risk_model_, is_investable))


class RiskPrior(_RiskAdapter, BasePrior):  # type: ignore[misc]
    """A skfolio prior that provides a risk model compressed to factors plus a diagonal.

    skfolio's solvers are much faster on this form than on a dense matrix.

    Parameters
    ----------
    estimator : estimator or None, default=None
        A covariance estimator of this package, which is cloned. None is ``AdaptiveCovariance()``.
    n_factors : int or None, default=None
        The number of factors. None selects the default of `RiskModel.compress`.
    mu_estimator : skfolio.moments.BaseMu or None, default=None
        The estimator of expected returns, which is cloned. None selects the sample means.

    Attributes
    ----------
    return_distribution_ : skfolio.prior.ReturnDistribution
        The expected returns, the compressed covariance and its factor model and scenarios with that
        covariance, all per period. A delisted or inactive asset has NaN.
    risk_model_ : RiskModel
        The fitted model, before compression.

    Examples
    --------
    >>> from skfolio.optimization import MeanRisk
    >>> from gpu_mlrisk import simulate_market
    >>> from gpu_mlrisk.adapters.skfolio import RiskPrior
    >>> returns = simulate_market(n_assets=20, n_days=30, n_industries=4).returns
    >>> optimizer = MeanRisk(prior_estimator=RiskPrior(n_factors=5)).fit(returns)
    >>> round(float(optimizer.weights_.sum()), 4)
    1.0
    """

    def __init__(
        self,
        estimator: BaseRiskCovariance | None = None,
        n_factors: int | None = None,
        mu_estimator: BaseMu | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_factors = n_factors
        self.mu_estimator = mu_estimator

    def _set_moments(
        self, returns: pd.DataFrame, mean: FloatArray, is_investable: BoolArray, y: ArrayLike | None
    ) -> None:
        expected_returns = np.where(is_investable, self._estimate_mu(returns, mean), np.nan)
        compressed_model = self.risk_model_.with_folds(()).compress(self.n_factors)
        loadings, specific_variance = compressed_model.factor_form()
        factor_model = FactorModel(
            observations=self._returns.index.to_numpy(),
            asset_names=loadings.index.to_numpy(),
            factor_names=loadings.columns.to_numpy(),
            factor_families=None,
            loading_matrix=loadings.to_numpy(),
            exposures=None,
            factor_covariance=np.eye(loadings.shape[1]),
            factor_mu=np.zeros(loadings.shape[1]),
            factor_returns=None,
            idio_covariance=specific_variance.to_numpy(),
            idio_mu=expected_returns,
            idio_returns=None,
            idio_variances=None,
        )
        investable_model = compressed_model.subset(compressed_model.assets[is_investable])
        investable_scenarios = self._build_scenarios(
            investable_model, returns.loc[:, is_investable], expected_returns[is_investable], y
        )
        scenarios = np.full((len(investable_scenarios), len(mean)), np.nan)
        scenarios[:, is_investable] = investable_scenarios
        covariance = _compute_masked_covariance(compressed_model, is_investable)
        self.return_distribution_ = ReturnDistribution(
            expected_returns, covariance, scenarios, None, factor_model
        )

    def _estimate_mu(self, returns: pd.DataFrame, mean: FloatArray) -> FloatArray:
        """Return the expected returns of `mu_estimator`, or else the sample `mean`."""
        if self.mu_estimator is None:
            return mean
        # Some estimators reject NaN, so the mean replaces each value that the cleaning removed.
        returns = returns.reindex(self._returns.index)
        returns = returns.mask(
            returns.isna() & self._returns.notna(), returns.mean().fillna(0), axis=1
        )
        accepts_mask = has_fit_parameter(self.mu_estimator, "active_mask")
        parameters = {"active_mask": self._active_mask} if accepts_mask else {}
        expected_returns: FloatArray = clone(self.mu_estimator).fit(returns, **parameters).mu_
        return expected_returns

    def _build_scenarios(
        self, risk_model: RiskModel, returns: pd.DataFrame, mean: FloatArray, y: ArrayLike | None
    ) -> FloatArray:
        """Return scenarios around `mean`, with one row per day of `y` if it is a benchmark."""
        n_days, n_assets = len(self._returns), returns.shape[1]
        # skfolio accepts a benchmark only beside returns that have no NaN.
        has_benchmark = (
            y is not None and np.size(y) == n_days and not self._returns.isna().any(axis=None)
        )
        if has_benchmark and n_days <= n_assets:
            # The scenarios then outnumber the days, so an optimizer that compares them with y
            # raises ValueError, and any other is unaffected.
            warnings.warn(
                f"y is ignored: {n_days} days are too few to measure the tracking error of "
                f"{n_assets} assets, so max_tracking_error raises ValueError. Instead, give the "
                "optimizer the benchmark's weights as target_weights, with max_standard_deviation.",
                stacklevel=2,
            )
        if y is None or not has_benchmark or n_days <= n_assets:
            history = get_history(self.risk_model_, returns)
            return mean + build_scenarios(risk_model, history, count_scenarios(history))
        history = returns.reindex(self._returns.index).to_numpy()
        scenarios = mean + build_scenarios(risk_model, history, n_days)
        history = np.where(np.isnan(history), scenarios, history)
        return align_with_benchmark(risk_model, scenarios, history, np.ravel(y))
