"""Test value-at-risk forecasts by their breaches: the days on which the loss was greater."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy  # loads scipy.special on first use, which shortens the import of this package

from mlrisk_kernels import BoolArray, FloatArray

from ..model.risk_model import RiskModel
from ..optimization.portfolios import Portfolio

LEVEL = 0.99
VALUE_AT_RISK_PREFIX = "loss / VaR, "
SHORTFALL_PREFIX = "loss / ES, "


def compute_loss_ratios(
    risk_model: RiskModel,
    optimized: Portfolio[pd.Series, float],
    portfolios: Mapping[str, FloatArray],
    returns: FloatArray,
) -> dict[str, FloatArray]:
    """Return (n_days,) losses over the one-period value at risk, and over the expected shortfall.

    `returns` has shape (n_days, n_assets). Of each (n_assets, n_portfolios) entry of `portfolios`,
    the first column is tested, because the tests need independent observations. The forecasts for
    `optimized` are scaled to its calibrated volatility.
    """
    names = ["optimised", *portfolios]
    weights = np.column_stack([optimized.weights, *(batch[:, 0] for batch in portfolios.values())])
    distribution = risk_model.loss_distribution(weights)
    losses = -returns @ weights
    losses[:, 0] *= risk_model.portfolio_volatility(weights[:, 0]) / optimized.volatility
    forecasts = {
        VALUE_AT_RISK_PREFIX: distribution.value_at_risk(LEVEL),
        SHORTFALL_PREFIX: distribution.expected_shortfall(LEVEL),
    }
    return {
        prefix + name: ratios
        for prefix, forecast in forecasts.items()
        for name, ratios in zip(names, (losses / np.asarray(forecast)).T, strict=True)
    }


def summarize_breaches(daily_by_model: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return one row per model and portfolio, from the columns of `compute_loss_ratios`."""
    rows = {}
    for model_name, daily in daily_by_model.items():
        for column in daily.columns[daily.columns.str.startswith(VALUE_AT_RISK_PREFIX)]:
            portfolio_name = column.removeprefix(VALUE_AT_RISK_PREFIX)
            is_breach = daily[column].to_numpy() > 1
            rows[f"{model_name}, {portfolio_name}"] = {
                "breaches %": 100 * is_breach.mean(),
                "Kupiec p": compute_kupiec_p_value(is_breach, LEVEL),
                "Christoffersen p": compute_christoffersen_p_value(is_breach),
                "loss / ES": daily[SHORTFALL_PREFIX + portfolio_name][is_breach].mean(),
            }
    return pd.DataFrame.from_dict(rows, "index")


def compute_kupiec_p_value(is_breach: BoolArray, level: float) -> float:
    """Test that the (n_days,) breaches have the probability ``1 - level``, by likelihood ratio."""
    counts = np.bincount(is_breach, minlength=2)
    return _compute_p_value(counts, len(is_breach) * np.array([level, 1 - level]))


def compute_christoffersen_p_value(is_breach: BoolArray) -> float:
    """Test that a breach is independent of one on the previous day, by likelihood ratio."""
    counts = np.bincount(2 * is_breach[:-1] + is_breach[1:], minlength=4).reshape(2, 2)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(len(is_breach) - 1, 1)
    return _compute_p_value(counts, expected)


def _compute_p_value(counts: np.ndarray, expected: FloatArray) -> float:
    """Return the p-value of a G-test with one degree of freedom."""
    statistic = (
        2 * (scipy.special.xlogy(counts, counts) - scipy.special.xlogy(counts, expected)).sum()
    )
    return float(scipy.special.chdtrc(1, max(statistic, 0)))
