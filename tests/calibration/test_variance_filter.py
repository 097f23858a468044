"""The blocked variance filter against the recursion, period by period."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk.calibration.variance_filter import Recursion, filter_variance
from mlrisk_kernels import load_backend
from tests.helpers.oracle import assert_close

RECURSIONS = (Recursion(0.2, 0.92), Recursion(0.05, 0.995))


def run_recursion(squares, reaction, persistence, horizon):
    variances = [np.ones(squares.shape[1:])]
    for square in squares:
        variances.append(
            1 - persistence + reaction * square + (persistence - reaction) * variances[-1]
        )
    for _ in range(horizon - 1):
        variances.append(1 - persistence + persistence * variances[-1])
    return np.array(variances[: len(squares)]), np.mean(variances[len(squares) :], axis=0)


@pytest.mark.parametrize("shape", [(3,), (128, 2), (129,), (400, 3)])
@pytest.mark.parametrize("horizon", [1, 21])
def test_filter_matches_the_recursion(backend, shape, horizon):
    loaded_backend = load_backend(backend)
    squares = np.random.default_rng(0).standard_t(4, shape) ** 2
    surprises = loaded_backend.xp.asarray(squares - 1)
    history, forecast, _ = filter_variance(surprises, RECURSIONS, horizon=horizon)
    fast, slow = (run_recursion(squares, *recursion, horizon) for recursion in RECURSIONS)
    assert_close(loaded_backend.to_host(history), (fast[0] + slow[0]) / 2)
    assert float(forecast.sum()) == pytest.approx((fast[1] + slow[1]).sum() / 2)


def test_infinite_horizon_gives_the_long_run_level():
    assert filter_variance(np.full(50, 8.0), RECURSIONS, horizon=np.inf).forecast == 1


@given(periods_per_year=st.floats(1, 1e5), horizon=st.floats(1, 1e4))
def test_variance_stays_positive_at_any_frequency(periods_per_year, horizon):
    history, forecast, _ = filter_variance(
        np.full(300, -1.0), RECURSIONS, periods_per_year, horizon
    )
    assert 0 < history.min() <= history.max() <= 1
    assert 0 < forecast <= 1


def test_half_life_in_years_is_independent_of_the_frequency():
    weekly = RECURSIONS[0].convert_to_period(52)
    assert weekly.persistence**52 == pytest.approx(RECURSIONS[0].persistence ** 252)
    assert RECURSIONS[0].reaction < weekly.reaction < weekly.persistence
