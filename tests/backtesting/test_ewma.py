"""The EWMA baseline against pandas."""

import numpy as np
import pytest

from gpu_mlrisk import simulate_market
from gpu_mlrisk.backtesting.ewma import EWMACovariance
from tests.helpers.oracle import assert_close


def test_unshrunk_covariance_matches_pandas():
    returns = simulate_market(6, 50).returns
    weights = np.arange(6.0) - 2
    covariance = EWMACovariance(half_life=11, shrinkage=0).fit(returns).covariance_
    expected = ((returns @ weights) ** 2).ewm(halflife=11).mean().iloc[-1]
    assert weights @ covariance @ weights == pytest.approx(expected)


def test_shrinkage_gives_full_rank_and_preserves_variances_and_the_mean_correlation():
    returns = simulate_market(40, 10).returns
    unshrunk, shrunk = (EWMACovariance(shrinkage=s).fit(returns).covariance_ for s in (0, 0.1))
    assert np.linalg.matrix_rank(shrunk) == 40
    assert_close(shrunk.diagonal(), unshrunk.diagonal())
    weights = unshrunk.diagonal() ** -0.5
    assert weights @ shrunk @ weights == pytest.approx(weights @ unshrunk @ weights)


@pytest.mark.parametrize("parameters", [{"half_life": 0}, {"shrinkage": 2}])
def test_invalid_parameters_are_rejected(parameters):
    with pytest.raises(ValueError, match="half_life must be positive and shrinkage"):
        EWMACovariance(**parameters).fit(np.eye(3))
