"""Conditional distributions, against SciPy and against simulated frequencies."""

import numpy as np
import pytest
import scipy.stats

from gpu_mlrisk import Connectedness, simulate_market
from gpu_mlrisk.connectedness.links import DenseLinks
from gpu_mlrisk.connectedness.probability import (
    SCALE_PER_MEAN_ERROR,
    estimate_index_move,
    predict_residual_distribution,
)


def test_index_posterior_matches_integration_of_student_densities():
    covariance = simulate_market(6, 40).returns.cov().to_numpy()
    precision = np.linalg.inv(covariance)
    links = DenseLinks(np.eye(6) - precision / precision.diagonal())
    scale = precision.diagonal() ** -0.5 / SCALE_PER_MEAN_ERROR
    betas = np.linspace(0.5, 1.5, 6)
    returns = np.array([-0.05, -0.02, -0.08, np.nan, np.nan, np.nan])

    move = estimate_index_move(links, returns, betas, scale, 0.01 / SCALE_PER_MEAN_ERROR)

    grid = np.linspace(-0.5, 0.5, 9999)
    likelihood = scipy.stats.multivariate_t(shape=covariance[:3, :3], df=3)
    density = likelihood.pdf(returns[:3] - grid[:, None] * betas[:3])
    density *= scipy.stats.t.pdf(grid, 3, scale=0.01)
    mean = np.average(grid, weights=density)
    assert move == pytest.approx((mean, np.average(abs(grid - mean), weights=density)), rel=1e-3)


def test_large_residual_widens_linked_asset_most():
    links = np.zeros((4, 4))
    links[0, 1] = links[1, 0] = 0.4
    residuals = np.array([[-0.01, np.nan, np.nan, 0.01], [-0.05, np.nan, np.nan, 0.01]])
    means, errors = predict_residual_distribution(DenseLinks(links), residuals, np.full(4, 0.01))
    assert means[0, 1:3] == pytest.approx([-0.004, 0], rel=0.02)
    linked_growth, unlinked_growth = errors[1, 1:3] / errors[0, 1:3]
    assert linked_growth > 1.1 * unlinked_growth > 1.1


def test_probabilities_sum_to_simulated_crash_count():
    rng = np.random.default_rng(0)
    index_returns = 0.008 * rng.standard_t(3, 1100)
    residuals = rng.standard_t(3, (1100, 40)) * np.linspace(0.01, 0.03, 40)
    returns = (index_returns[:, None] + residuals).clip(-0.45, 0.45)
    model = Connectedness(penalty=3.0).fit(returns[:500], index=index_returns[:500])
    rankings = (
        model.rank_crashes(dict(enumerate(returns[day, :20])), index_returns[day])
        for day in range(500, 1100)
    )
    expected_count = sum(ranking["probability"].sum() for ranking in rankings)
    assert expected_count == pytest.approx((returns[500:, 20:] < -0.1).sum(), rel=0.35)
