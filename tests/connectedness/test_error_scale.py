"""The forecast of the error scale."""

import numpy as np
import pytest

from gpu_mlrisk.connectedness.error_scale import forecast_error_scale


@pytest.mark.parametrize("n_days", [20, 500])
def test_scale_of_stationary_errors_is_their_mean_magnitude(n_days):
    rng = np.random.default_rng(0)
    errors = 0.01 * rng.standard_t(4, (n_days, 400))  # whose mean absolute value is 0.01
    scale = forecast_error_scale(errors, (rng.random(errors.shape) > 0.05) * 1.0)
    assert scale.mean() == pytest.approx(0.01, rel=0.1)


def test_recent_fall_and_quarterly_jumps_raise_scale():
    errors = np.tile(np.resize([0.01, -0.01], 500)[:, None], 4)
    errors[-2, :2] = -0.08, 0.08
    errors[-63::-63, 2] = errors[-40::-63, 3] = -0.08
    after_fall, after_rise, jump_due, jump_not_due = forecast_error_scale(errors, np.ones((500, 4)))
    assert after_fall > 1.2 * after_rise
    assert jump_due > 2 * jump_not_due
