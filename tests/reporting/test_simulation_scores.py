"""The scores of `demo`, against dense covariance matrices."""

import numpy as np
import pytest

from gpu_mlrisk import MLRiskCovariance, simulate_market
from gpu_mlrisk.reporting.simulation_scores import N_SCORED_COLUMNS, score_against_market


def compute_scored_correlations(covariance):
    volatility = np.sqrt(np.diag(covariance))
    return (covariance / np.outer(volatility, volatility))[:, :N_SCORED_COLUMNS]


@pytest.mark.parametrize("n_assets", [30, N_SCORED_COLUMNS + 20])
def test_scores_match_dense_formulas(n_assets):
    market = simulate_market(n_assets, 12, 4)
    model = MLRiskCovariance(4, 3, backend="numpy").fit(market.returns).risk_model_
    scores = score_against_market(market, model, model.solve(np.ones(n_assets)))
    loadings = market.loadings.toarray()
    true_covariance = loadings @ loadings.T + np.diag(market.specific_variance)
    covariances = {
        "model": model.to_dense(),
        "sample": market.returns.cov().to_numpy(),
        "diagonal": np.diag(market.returns.var()),
        "true": true_covariance,
    }
    true_correlations = compute_scored_correlations(true_covariance)
    assert list(scores.index) == list(covariances)
    for name, covariance in covariances.items():
        errors = compute_scored_correlations(covariance) - true_correlations
        weights = np.linalg.pinv(covariance, rcond=1e-10).sum(axis=1)
        weights /= weights.sum()
        assert scores.loc[name].to_dict() == pytest.approx(
            {
                "correlation_error": np.sqrt(np.mean(errors**2)),
                "portfolio_volatility": np.sqrt(252 * weights @ true_covariance @ weights),
            }
        )
