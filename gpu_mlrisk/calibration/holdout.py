"""Calibrate the volatility forecast of an optimized portfolio on held-out days.

An optimizer overweights the directions whose risk the model underestimates, so the model's own
forecast for the result is biased low. Repeating the optimization on each fold's model, and
applying its weights to the days that this model was not fitted to, has no such bias.

One extreme return of one asset would dominate that estimate: the fold that has not seen it holds
the asset, while the portfolio under test hardly does. So such a return counts in full only at the
weight of the portfolio under test. The limits are wide enough to leave ordinary fat tails intact.
"""

from collections.abc import Sequence

import numpy as np

from mlrisk_kernels import FloatArray

from ..backends import to_host
from ..model.compression import Compressed
from ..model.risk_model import Fold, RiskModel

BASE_HALF_LIFE_PERIODS = 42
"""The half-life of the days' weights is this plus the horizon. The rescaling follows the assets'
volatilities, but not that of the small factors to which an optimized portfolio is exposed."""
OUTLIER_RETURN = 8.0
"""An asset's return is an outlier above this multiple of its volatility in the fold's model."""
OUTLIER_CONTRIBUTION = 2.0
"""An outlier may contribute at least this multiple of the portfolio's forecast volatility."""


def estimate_holdout_volatility(
    forecast: FloatArray,
    weights: FloatArray,
    folds: Sequence[Fold],
    fold_weights: Sequence[FloatArray],
) -> FloatArray:
    """Compute the root mean square return of each fold's portfolio on that fold's held-out days.

    Parameters
    ----------
    forecast : ndarray of shape (n_portfolios,)
        The full model's volatility per period of `weights`.
    weights : ndarray of shape (n_portfolios, n_assets)
        The result of the optimization for the full model.
    folds : sequence of Fold
        At least one fold. A day's weight does not depend on the size of its fold. If the folds were
        rescaled to a horizon, it decays with the day's age.
    fold_weights : sequence of ndarray of shape (n_portfolios, n_assets)
        The result of the same optimization for each fold's model.

    Returns
    -------
    volatility : ndarray of shape (n_portfolios,)
        The volatility per period, about a mean of 0. All arrays are on the host.
    """
    portfolio_returns = [
        _compute_holdout_returns(forecast, weights, fold, optimized)
        for fold, optimized in zip(folds, fold_weights, strict=True)
    ]
    squares = np.concatenate(portfolio_returns) ** 2
    day_weights = 0.5 ** (np.arange(len(squares))[::-1] / _get_half_life(folds[0].model))
    volatility: FloatArray = np.sqrt(np.average(squares, axis=0, weights=day_weights))
    return volatility


def calibrate_volatility(
    forecast: FloatArray,
    weights: FloatArray,
    folds: Sequence[Fold],
    fold_weights: Sequence[FloatArray],
) -> FloatArray:
    """Raise `forecast` to `estimate_holdout_volatility`, of the same arguments, where it is higher.

    Without folds, `forecast` is returned.
    """
    if not folds:
        return forecast
    return np.maximum(forecast, estimate_holdout_volatility(forecast, weights, folds, fold_weights))


def compute_source_volatility(
    risk: RiskModel, weights: FloatArray, forecast: FloatArray
) -> FloatArray:
    """Return the (C,) volatilities of the (C, N) host `weights` before `risk` was compressed.

    An optimizer exploits the errors of a compression, so its `forecast` under `risk` is too low.
    For a model that is not compressed, `forecast` is returned.
    """
    if not isinstance(form := risk.form, Compressed):
        return forecast
    exposures = form.backend.xp.asarray((weights * risk.volatility.to_numpy()).T.copy())
    variance: FloatArray = (exposures * form.source.multiply_columns(exposures)).sum(axis=0)
    return np.sqrt(np.abs(to_host(variance)))


def _get_half_life(model: RiskModel) -> float:
    """Return the age, in periods, that halves a held-out day's weight. Infinite if not rescaled."""
    horizon = model.metadata.get("parameters", {}).get("horizon") or "inf"
    return BASE_HALF_LIFE_PERIODS + float(horizon)


def _compute_holdout_returns(
    forecast: FloatArray, weights: FloatArray, fold: Fold, fold_weights: FloatArray
) -> FloatArray:
    """Return the (n_days, n_portfolios) absolute returns of `fold_weights`, outliers limited."""
    returns, max_returns = to_host(fold.returns), OUTLIER_RETURN * fold.model.volatility.to_numpy()
    days, assets = np.nonzero((np.abs(returns) > max_returns) & (max_returns > 0))
    outliers = returns[days, assets, None]
    contributions = outliers * fold_weights.T[assets]
    limits = np.maximum(
        np.abs(outliers * weights.T[assets]),
        np.abs(max_returns[assets, None] * fold_weights.T[assets]),
    )
    limits = np.maximum(limits, OUTLIER_CONTRIBUTION * forecast)
    portfolio_returns = returns @ fold_weights.T
    limited_returns = portfolio_returns.copy()
    np.add.at(limited_returns, days, np.clip(contributions, -limits, limits) - contributions)
    # Limiting one leg of a hedged pair would add risk.
    return np.minimum(np.abs(portfolio_returns), np.abs(limited_returns))
