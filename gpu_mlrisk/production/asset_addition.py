"""Add assets to a model without changing the covariances of its existing assets."""

import numpy as np
import pandas as pd

from ..fitting.config import AdaptiveConfig, FitConfig
from ..fitting.context import FitContext
from ..fitting.pipeline import fit_model
from ..model.risk_model import RiskModel
from ..validation import format_names

CONFIG_TYPES: dict[str | None, type[AdaptiveConfig | FitConfig]] = {
    AdaptiveConfig.estimator_name: AdaptiveConfig,
    FitConfig.estimator_name: FitConfig,
}
VOLATILITY_TOLERANCE = 0.01
"""A larger relative change in an existing asset's volatility indicates different returns."""


def add_assets(risk: RiskModel, returns: pd.DataFrame) -> RiskModel:
    """Extend a model to the other columns of `returns`.

    Each new asset is assigned to the model's existing factors, and does not enter the estimation
    universe. The covariances among the existing assets do not change.

    Parameters
    ----------
    risk : RiskModel
        An uncompressed model of `AdaptiveCovariance` or `MLRiskCovariance`, fitted to dated
        returns. Its parameters must support the `previous` argument of `fit`.
    returns : DataFrame of shape (n_days, n_assets)
        Returns per period of the new assets and of all the model's assets, indexed by date. It must
        cover the dates that the model was fitted to. Other dates are ignored.

    Returns
    -------
    RiskModel
        The model of `risk.assets`, followed by the new assets in column order. It keeps the
        `periods_per_year`, `cash` and `last_prices` of `risk`. The last prices of the new assets
        are unknown until `RiskModel.with_last_prices` sets them.

    Raises
    ------
    ValueError
        If `risk` is not such a model, if `returns` lacks one of its assets, or if the volatility of
        one of its assets changes by more than 1%, which indicates different returns.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_mlrisk import MLRiskCovariance, add_assets, simulate_market
    >>> returns = simulate_market(40, 30).returns
    >>> risk = MLRiskCovariance(n_samplings=5).fit(returns.iloc[:, :35]).risk_model_
    >>> extended = add_assets(risk, returns)
    >>> len(extended.assets)
    40
    >>> np.allclose(extended.subset(risk.assets).to_dense(), risk.to_dense())
    True
    """
    metadata = risk.metadata
    config_type = CONFIG_TYPES.get(metadata["estimator"])
    if config_type is None or not metadata["last_date"]:
        raise ValueError("risk must be an adaptive or ml model that was fitted to dated returns.")
    missing_assets = risk.assets.difference(returns.columns)
    if len(missing_assets):
        raise ValueError(
            f"returns must contain the model's assets, but lacks {format_names(missing_assets)}."
        )
    assets = risk.assets.append(returns.columns.difference(risk.assets, sort=False))
    window = returns.sort_index().loc[metadata["first_date"] : metadata["last_date"], assets]
    window = window[window[risk.assets.drop(risk.cash)].notna().any(axis=1)]
    estimation = risk.assets[risk.treatment["estimation"]]
    context = FitContext(previous=risk, estimation=estimation, keep_links=True)
    parameters = metadata["parameters"]
    if config_type is AdaptiveConfig:
        parameters.setdefault("horizon", None)  # A model of format version 1 is not rescaled.
    extended = fit_model(window, config_type(**parameters), context).risk_model
    has_changed = ~np.isclose(
        extended.volatility[: len(risk.assets)], risk.volatility, rtol=VOLATILITY_TOLERANCE, atol=0
    )
    if has_changed.any():
        raise ValueError(
            "These are not the returns that the model was fitted to: the volatilities of "
            f"{format_names(risk.assets[has_changed])} differ by over {VOLATILITY_TOLERANCE:.0%}."
        )
    return extended.with_periods_per_year(risk.periods_per_year).with_last_prices(risk.last_prices)
