"""The differences between two risk models."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from ..model.alignment import get_asset_indices
from ..model.risk_model import RiskModel
from ..validation import match_names


@dataclass(frozen=True)
class Changes:
    """The differences between two risk models, as `compare_models` returns them.

    Attributes
    ----------
    added : Index
        The assets that only the new model covers.
    dropped : Index
        The assets that only the old model covers.
    volatility : DataFrame of shape (n_common_assets, 3)
        The "old" and "new" volatility over ``periods`` periods, and the relative "change",
        ``new / old - 1``. Sorted by descending absolute change.
    beta : DataFrame of shape (n_common_assets, 3)
        The "old" and "new" beta to the equal-weight portfolio of the common assets, and the
        "change", ``new - old``. Sorted by descending absolute change.
    treatment : DataFrame of shape (n_changed_assets, 2)
        The "old" and "new" treatment of each asset whose treatment changed.
    risk : Series or None
        The "old" and "new" volatility of the holdings over ``periods`` periods, and the
        contributions "from volatilities" and "from correlations", which sum to the difference.
        None if no holdings were passed.
    """

    # The field names are the keys of the output of `gpu-mlrisk diff --json`.
    added: pd.Index
    dropped: pd.Index
    volatility: pd.DataFrame
    beta: pd.DataFrame
    treatment: pd.DataFrame
    risk: pd.Series | None


def compare_models(
    old: RiskModel,
    new: RiskModel,
    holdings: pd.Series | Mapping[Hashable, float] | None = None,
    periods: float | None = 1,
) -> Changes:
    """Report the changes in assets, volatilities, betas and portfolio risk between two models.

    Parameters
    ----------
    old, new : RiskModel
        The models to compare. Assets are matched by name.
    holdings : Series, dict or None, default=None
        Portfolio weights by asset name. Both models must cover each of these assets.
    periods : float or None, default=1
        The horizon of the volatilities, in periods of the models. None annualizes each model by
        its own ``periods_per_year``, which makes models of different frequencies comparable.

    Returns
    -------
    Changes
        The added and dropped assets, tables of the changes per asset and, with `holdings`, the
        attribution of the change in portfolio volatility.

    Raises
    ------
    ValueError
        If the models have no asset in common, or if `holdings` has an asset that either lacks.

    Examples
    --------
    >>> from gpu_mlrisk import StatisticalCovariance, compare_models, simulate_market
    >>> returns = simulate_market(n_assets=20, n_days=30, n_industries=4).returns
    >>> old = StatisticalCovariance(2).fit(returns).risk_model_
    >>> new = StatisticalCovariance(2).fit(returns.assign(S03=2 * returns["S03"])).risk_model_
    >>> changes = compare_models(old, new, {"S03": 0.6, "S04": 0.4}, periods=252)
    >>> changes.volatility["change"].head(1).round(6).to_dict()
    {'S03': 1.0}
    >>> list(changes.risk.index)
    ['old', 'new', 'from volatilities', 'from correlations']
    """
    old_indices = match_names(old.assets, new.assets)
    is_common = old_indices >= 0
    common_assets, old_indices = new.assets[is_common], old_indices[is_common]
    if common_assets.empty:
        raise ValueError("The old and new models have no asset in common.")

    def join_values(old_values: pd.Series, new_values: pd.Series) -> pd.DataFrame:
        return pd.DataFrame(
            {"old": old_values.to_numpy()[old_indices], "new": new_values[is_common]}
        )

    old_periods, new_periods = (
        model.periods_per_year if periods is None else periods for model in (old, new)
    )
    equal_weights = pd.Series(1 / len(common_assets), common_assets)
    volatility = join_values(old.volatility * old_periods**0.5, new.volatility * new_periods**0.5)
    # Cash has a volatility of 0 in both models.
    volatility_change = (volatility["new"] / volatility["old"] - 1).fillna(0)
    beta = join_values(old.betas(equal_weights), new.betas(equal_weights))
    treatment = join_values(old.treatment["treatment"], new.treatment["treatment"])
    attribution = None
    if holdings is not None:
        weights = pd.Series(holdings, dtype=float)
        attribution = _attribute_risk_change(old, new, weights, old_periods, new_periods)
    return Changes(
        added=new.assets.difference(common_assets, sort=False),
        dropped=old.assets.delete(old_indices),
        volatility=_sort_by_change(volatility, volatility_change),
        beta=_sort_by_change(beta, beta["new"] - beta["old"]),
        treatment=treatment[treatment["old"] != treatment["new"]],
        risk=attribution,
    )


def _sort_by_change(table: pd.DataFrame, change: pd.Series) -> pd.DataFrame:
    """Add the column "change", and sort by its descending absolute value."""
    return table.assign(change=change).sort_values("change", key=abs, ascending=False)


def _divide_or_zero(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _attribute_risk_change(
    old: RiskModel, new: RiskModel, weights: pd.Series, old_periods: float, new_periods: float
) -> pd.Series:
    """Split the change in portfolio volatility between asset volatilities and correlations.

    The effect of the volatilities is averaged over the old and the new correlations, so the split
    does not depend on the order of the two changes, and the parts sum to the total.
    """
    old_risk = old.portfolio_volatility(weights, old_periods)
    new_risk = new.portfolio_volatility(weights, new_periods)
    old_volatility, new_volatility = (
        model.volatility.to_numpy()[get_asset_indices(model.assets, weights.index)]
        for model in (old, new)
    )
    new_in_old = weights * _divide_or_zero(new_volatility, old_volatility)
    old_in_new = weights * _divide_or_zero(old_volatility, new_volatility)
    effect_in_old_model = old.portfolio_volatility(new_in_old, new_periods) - old_risk
    effect_in_new_model = new_risk - new.portfolio_volatility(old_in_new, old_periods)
    volatility_effect = (effect_in_old_model + effect_in_new_model) / 2
    return pd.Series(
        {
            "old": old_risk,
            "new": new_risk,
            "from volatilities": volatility_effect,
            "from correlations": new_risk - old_risk - volatility_effect,
        }
    )
