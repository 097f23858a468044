"""Score a risk model and two baselines against the true covariance of a simulated market."""

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from ..data.simulation import Market
from ..model.risk_model import RiskModel

N_SCORED_COLUMNS = 200
"""The number of correlation columns that are scored, so that no N x N matrix is needed."""
TRADING_DAYS_PER_YEAR = 252


def score_against_market(
    market: Market, model: RiskModel, model_weights: FloatArray
) -> pd.DataFrame:
    """Compare `model` with the sample covariance, its diagonal, and the true covariance.

    Parameters
    ----------
    market : Market
        The simulated market.
    model : RiskModel
        A model fitted to `market.returns`.
    model_weights : ndarray of shape (n_assets,)
        The minimum-variance weights of `model`, at any scale.

    Returns
    -------
    DataFrame of shape (4, 2)
        The rows are "model", "sample", "diagonal" and "true". "correlation_error" is the root
        mean square error of the first `N_SCORED_COLUMNS` correlation columns.
        "portfolio_volatility" is the true annual volatility of the minimum-variance portfolio.
    """
    n_days, n_assets = market.returns.shape
    returns = market.returns.to_numpy()
    identity_columns = np.eye(n_assets, min(N_SCORED_COLUMNS, n_assets))
    volatility = model.volatility.to_numpy()[:, None]
    sample_volatility = returns.std(axis=0, ddof=1)
    unit_returns = (returns - returns.mean(axis=0)) / (sample_volatility * (n_days - 1) ** 0.5)
    true_volatility = market.compute_volatility()[:, None]
    true_correlations = market.matvec(identity_columns / true_volatility) / true_volatility
    correlations_and_weights = {
        "model": (model.matvec(identity_columns / volatility) / volatility, model_weights),
        "sample": (
            unit_returns.T @ (unit_returns @ identity_columns),
            _compute_sample_weights(unit_returns, sample_volatility),
        ),
        "diagonal": (identity_columns, sample_volatility**-2),
        "true": (true_correlations, market.solve(np.ones(n_assets))),
    }
    scores = {
        name: {
            "correlation_error": np.sqrt(np.mean((correlations - true_correlations) ** 2)),
            "portfolio_volatility": _compute_annual_volatility(market, weights),
        }
        for name, (correlations, weights) in correlations_and_weights.items()
    }
    return pd.DataFrame(scores).T


def _compute_sample_weights(unit_returns: FloatArray, volatility: FloatArray) -> FloatArray:
    """Return the (n_assets,) unnormalized minimum-variance weights of the sample covariance.

    That matrix is singular with fewer days than assets, so this uses its pseudoinverse.
    """
    pseudoinverse = np.linalg.pinv(unit_returns * volatility, rcond=1e-10)
    weights: FloatArray = pseudoinverse @ pseudoinverse.sum(axis=0)
    return weights


def _compute_annual_volatility(market: Market, weights: FloatArray) -> float:
    """Return the true annual volatility of (n_assets,) `weights` normalized to a sum of 1."""
    variance = TRADING_DAYS_PER_YEAR * weights @ market.matvec(weights[:, None])[:, 0]
    return float(variance**0.5 / abs(weights.sum()))
