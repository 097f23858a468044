"""The optimizers of the allocators."""

import numpy as np
import pytest

from gpu_mlrisk import simulate_market
from gpu_mlrisk.experiments.allocators import QuadraticProgram, build_default_allocators
from tests.helpers.reference_solver import solve_with_clarabel


@pytest.mark.parametrize("rank", [3, 30])
def test_quadratic_program_matches_clarabel(rank):
    rng = np.random.default_rng(rank)
    loadings = rng.normal(1, 1, (25, rank))
    expected_returns = rng.normal(size=25)
    matrix = loadings @ loadings.T
    target_return = np.percentile(expected_returns[:-1], 95)

    weights = QuadraticProgram(matrix, expected_returns, state=None).weights(np.ones(25, bool))

    # The last variable is the slack of the return constraint.
    quadratic_term = np.pad(matrix, (0, 1)) + 1e-9 * np.eye(26)
    constraints = np.array([[*np.ones(25), 0], [*expected_returns, -1]])
    reference_weights = solve_with_clarabel(
        quadratic_term, np.zeros(26), 0, np.inf, constraints, [1, target_return]
    )[:-1]
    reference_variance = reference_weights @ matrix @ reference_weights
    assert weights @ matrix @ weights == pytest.approx(reference_variance, rel=1e-5)
    assert weights @ expected_returns >= target_return - 1e-6
    assert (weights.sum(), weights.min()) == pytest.approx((1, 0))


def test_cvar_weights_have_lower_tail_loss_than_perturbed_weights():
    past_returns = simulate_market(5, 100).returns.to_numpy()
    weights = build_default_allocators()["CVaR"](past_returns, 0, None).weights(np.ones(5, bool))
    perturbed_weights = 0.9 * weights + 0.1 * np.random.default_rng(0).dirichlet(np.ones(5), 200)

    tail_mean = np.sort(past_returns @ weights)[:5].mean()
    perturbed_tail_means = np.sort(perturbed_weights @ past_returns.T)[:, :5].mean(axis=1)
    assert tail_mean >= perturbed_tail_means.max()
