"""The scikit-learn covariance interface that the four risk-model estimators share."""

from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from mlrisk_kernels import FloatArray

from .._typing import AssetNames, Client, ReturnsLike
from ..backends import is_on_device, to_host, transfer_array
from ..data.conversion import is_foreign_array, is_table
from ..data.panel import build_panel
from ..fitting.config import ModelConfig
from ..fitting.context import FitContext
from ..fitting.pipeline import fit_model
from ..fitting.preparation import FitResult
from ..model.alignment import get_asset_indices
from ..model.likelihood import compute_distances, compute_gaussian_terms
from ..model.risk_model import RiskModel
from ..validation import format_names, match_names


def validate_unlabeled(returns: ReturnsLike) -> ReturnsLike:
    """Validate plain arrays with scikit-learn, whose estimator checks match its error messages."""
    if is_table(returns) or is_foreign_array(returns) or np.ma.isMaskedArray(returns):
        return returns
    array: FloatArray = check_array(returns, dtype=np.float64, ensure_all_finite=False)
    return array


def _needs_alignment(assets: pd.Index, columns: pd.Index) -> bool:
    """Return whether `columns` are names in another order, rather than `assets` by position.

    A model of an unlabeled array has the assets 0 to N - 1, and takes any other names by position.
    """
    if columns.equals(assets):
        return False
    is_unlabeled = assets.equals(pd.RangeIndex(len(assets)))
    return not is_unlabeled or bool((match_names(assets, columns) >= 0).all())


class BaseRiskCovariance(EmpiricalCovariance):  # type: ignore[misc]
    """The covariance interface of scikit-learn over a `RiskModel`.

    Attributes
    ----------
    risk_model_ : RiskModel
        The fitted model.
    location_ : ndarray of shape (n_assets,)
        Mean return per period.
    n_features_in_ : int
        The number of assets.
    feature_names_in_ : ndarray of shape (n_assets,)
        The asset names. Defined only if they are all strings.
    """

    risk_model_: RiskModel
    location_: FloatArray

    def _fit_risk_model(
        self, returns: ReturnsLike, config: ModelConfig, context: FitContext | None = None
    ) -> FitResult:
        """Run the pipeline, and replace the fitted attributes that all the estimators have."""
        result = fit_model(validate_unlabeled(returns), config, context)
        for stale_attribute in "covariance_", "precision_", "feature_names_in_":
            self.__dict__.pop(stale_attribute, None)
        self.risk_model_ = result.risk_model
        self.location_ = result.mean
        assets = result.risk_model.assets
        self.n_features_in_ = len(assets)
        if assets.inferred_type == "string":
            self.feature_names_in_ = assets.to_numpy(object, copy=True)
        return result

    @cached_property
    def covariance_(self) -> FloatArray:
        """The dense covariance of returns per period, computed on first use.

        Returns
        -------
        ndarray of shape (n_assets, n_assets)
            A CuPy array if the fitted returns were one.

        Raises
        ------
        MemoryError
            If the matrix does not fit in memory.
        """
        check_is_fitted(self, "risk_model_")
        return self.risk_model_.to_dense()

    @cached_property
    def precision_(self) -> FloatArray:
        """The inverse of `covariance_`, computed on first use.

        Returns
        -------
        ndarray of shape (n_assets, n_assets)
            A CuPy array if the fitted returns were one.

        Raises
        ------
        MemoryError
            If the matrix and its factorization do not fit in memory.
        """
        check_is_fitted(self, "risk_model_")
        return self.risk_model_.to_precision()

    def get_precision(self) -> FloatArray:
        """Return the inverse of the covariance.

        Returns
        -------
        ndarray of shape (n_assets, n_assets)
            The cached `precision_`, not a copy.
        """
        return self.precision_

    def mahalanobis(self, X: ReturnsLike) -> FloatArray:
        """Compute each day's squared Mahalanobis distance from `location_`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_days, n_assets)
            Returns per period. Named columns are aligned by name. NaN excludes an asset from that
            day's distance.

        Returns
        -------
        ndarray of shape (n_days,)
            Squared distances, which are 0 for a day with no returns. A CuPy array if `X` is one.

        Raises
        ------
        ValueError
            If the columns of `X` are not the fitted assets.
        """
        deviations = self._compute_deviations(X)
        return compute_distances(self.risk_model_, deviations)

    def score(self, X_test: ReturnsLike, y: None = None) -> float:
        """Compute the mean Gaussian log-likelihood per day.

        This factorizes the dense (n_assets, n_assets) matrix.

        Parameters
        ----------
        X_test : array-like or DataFrame of shape (n_days, n_assets)
            Returns per period. Named columns are aligned by name. NaN excludes an asset from that
            day's likelihood.
        y : None
            Ignored. Present for compatibility with scikit-learn.

        Returns
        -------
        float
            The mean, in nats, over the days that have at least one return. Higher is better.

        Raises
        ------
        ValueError
            If the columns of `X_test` are not the fitted assets, or all its values are NaN.
        """
        deviations = self._compute_deviations(X_test)
        log_determinant = self.risk_model_.log_determinant()
        distances, corrections = compute_gaussian_terms(self.risk_model_, deviations)
        n_observed = to_host((deviations == deviations).sum(axis=1))
        if not n_observed.any():
            raise ValueError("X_test has no returns to score: every value is NaN.")
        deviances = (
            to_host(distances)
            + log_determinant
            + to_host(corrections)
            + n_observed * np.log(2 * np.pi)
        )
        return float(-deviances[n_observed > 0].mean() / 2)

    def _compute_deviations(self, returns: ReturnsLike) -> FloatArray:
        """Return (n_days, n_assets) `returns` minus `location_`, in the fitted asset order."""
        check_is_fitted(self, "risk_model_")
        panel = build_panel(validate_unlabeled(returns))
        assets = self.risk_model_.assets
        values = panel.values
        if is_table(returns) and _needs_alignment(assets, panel.assets):
            asset_indices = get_asset_indices(assets, panel.assets)
            if len(asset_indices) < len(assets):
                raise ValueError(
                    f"X has no column for {format_names(assets.delete(asset_indices))}. "
                    "To exclude an asset, pass a column of NaN."
                )
            values = values[:, np.argsort(asset_indices)]
        if values.shape[1] != len(assets):
            raise ValueError(
                f"X has {values.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(assets)} features as input."
            )
        deviations: FloatArray = values - transfer_array(self.location_, is_on_device(values))
        # Cash has no density, so it counts as unobserved.
        deviations[:, np.flatnonzero(self.risk_model_.volatility == 0)] = np.nan
        return deviations

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def build_fit_context(
    previous: RiskModel | BaseRiskCovariance | None,
    estimation: AssetNames | None,
    cash: AssetNames | None,
    client: Client | None,
) -> FitContext:
    """Convert the keywords of `fit` to a `FitContext`, unwrapping a fitted estimator's model."""
    previous_model = getattr(previous, "risk_model_", previous)
    if not (previous_model is None or isinstance(previous_model, RiskModel)):
        raise ValueError(
            f"previous must be a RiskModel or a fitted estimator, not {type(previous).__name__}."
        )
    return FitContext(client=client, previous=previous_model, estimation=estimation, cash=cash)
