"""The loss and its gradient against a direct implementation of the definition."""

import numpy as np
import pytest

from gpu_mlrisk.connectedness.objective import Objective, ParameterLayout
from gpu_mlrisk.connectedness.training_data import TrainingData
from gpu_mlrisk.data.panel import build_panel
from tests.helpers.oracle import assert_close

LAYOUTS = [("factored", 2), ("factored", 7), ("direct", 2), ("direct", 5), ("direct", None)]


def compute_reference_loss(layout, theta, data, penalty):
    active_returns = theta[:-1, 0]
    if layout.form == "factored":
        links = theta[:, 1:] @ theta[:, 1:].T
        betas = links[:-1, -1]
        penalized = theta
    else:
        betas = theta[:-1, 1]
        links = theta[:-1, 2:]
        if layout.rank is not None:
            links = links[:, : layout.rank] @ links[:, layout.rank :].T
        penalized = np.delete(theta, 1, axis=1)
    loss = 0
    for day in range(len(data.returns)):
        residuals = data.returns[day] - active_returns - betas * data.index_returns[day]
        observed_indices = np.flatnonzero(data.observed_mask[day])
        for k in observed_indices:
            prediction = sum(links[j, k] * residuals[j] for j in observed_indices if j != k)
            loss += data.sample_weights[day, k] * (residuals[k] - prediction) ** 2
    return loss + penalty * (penalized**2).sum()


@pytest.mark.parametrize(("form", "rank"), LAYOUTS)
def test_loss_and_gradient_match_reference_and_finite_differences(returns, form, rank):
    rng = np.random.default_rng(0)
    layout = ParameterLayout(form, rank)
    window = returns.iloc[:15, :6].mask(rng.random((15, 6)) < 0.15)
    data = TrainingData.from_panel(build_panel(window), None, "tail", on_device=False)
    theta = rng.normal(0, 0.2, (7, layout.count_columns(6)))

    loss, gradient = Objective(layout, data, 0.7)(theta)

    assert loss == pytest.approx(compute_reference_loss(layout, theta, data, 0.7), rel=1e-12)
    finite_differences = []
    for step in 1e-6 * np.eye(theta.size).reshape(-1, *theta.shape):
        forward_loss = compute_reference_loss(layout, theta + step, data, 0.7)
        backward_loss = compute_reference_loss(layout, theta - step, data, 0.7)
        finite_differences.append((forward_loss - backward_loss) / 2e-6)
    assert_close(gradient.ravel(), finite_differences, 1e-7)
