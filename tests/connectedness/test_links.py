"""Conditional predictions against the Gaussian formulas."""

import numpy as np

from gpu_mlrisk import simulate_market
from gpu_mlrisk.connectedness.links import DenseLinks, LowRankLinks
from tests.helpers.oracle import assert_close


def test_predicted_residuals_match_gaussian_conditional_distribution():
    covariance = simulate_market(6, 40).returns.cov().to_numpy()
    precision = np.linalg.inv(covariance)
    links = np.eye(6) - precision / precision.diagonal()
    residuals = np.linspace(-1, 1, 6)
    residuals[:4] = np.nan

    means, scale_ratios = DenseLinks(links).predict_missing_residuals(residuals[None])

    coefficients = covariance[:4, 4:] @ np.linalg.inv(covariance[4:, 4:])
    assert_close(means[0, :4], coefficients @ residuals[4:])
    expected_variances = (covariance[:4, :4] - coefficients @ covariance[4:, :4]).diagonal()
    assert_close(scale_ratios[0, :4] ** 2 / precision.diagonal()[:4], expected_variances)


def test_low_rank_links_match_dense_links():
    rng = np.random.default_rng(0)
    left_factor = rng.uniform(0, 0.4, (15, 3))
    right_factor = left_factor + rng.normal(0, 0.05, (15, 3))
    matrix = left_factor @ right_factor.T * (1 - np.eye(15))
    matrix *= 0.95 / np.abs(np.linalg.eigvals(matrix)).max()
    residuals = rng.normal(size=(4, 15))
    residuals[rng.permuted(np.tile(np.arange(15) < 9, (4, 1)), axis=1)] = np.nan

    links = LowRankLinks(left_factor, right_factor).limit_spectral_radius()

    assert_close(links.predict_residuals(np.eye(15)), matrix)
    assert_close(links.apply_squared_links(np.eye(15)), matrix**2)
    expected = DenseLinks(matrix).predict_missing_residuals(residuals)
    assert np.allclose(links.predict_missing_residuals(residuals), expected, equal_nan=True)
