"""Parameter validation, the automatic cluster count, fixed labels and seeds."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import MLRiskCovariance, simulate_market
from tests.helpers import oracle
from tests.helpers.oracle import assert_close


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_clusters": 0},
        {"n_clusters": "many"},
        {"n_samplings": 2.5},
        {"n_iterations": True},
        {"n_consensus": -1},
        {"tail": "eRank"},
        {"weights": "inverse"},
        {"weights": [1, 2]},
        {"weights": [1, 0], "n_samplings": 2},
        {"clusterer": "kmeans"},
        {"clusterer": np.zeros((2, 39))},
        {"clusterer": np.full((2, 40), np.nan)},
        {"n_iterations": 2, "clusterer": np.zeros((2, 40))},
        {"n_consensus": 2, "clusterer": np.zeros((2, 40))},
        {"backend": "gpu"},
        {"random_state": -1},
    ],
    ids=lambda parameters: next(iter(parameters)),
)
def test_invalid_parameter_is_named_in_the_error(returns, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        MLRiskCovariance(**parameters).fit(returns)


def test_cluster_count_above_the_kernel_limit_is_rejected():
    with pytest.raises(ValueError, match="at most 32,767, not 32,768"):
        MLRiskCovariance(32_768, 1).fit(simulate_market(33_000, 5).returns)


@pytest.mark.parametrize(("n_assets", "expected"), [(2, 2), (3, 2), (100, 10), (12_000, 100)])
def test_auto_cluster_count_is_the_clipped_square_root(n_assets, expected):
    estimator = MLRiskCovariance(n_samplings=1).fit(simulate_market(n_assets, 6).returns)
    assert estimator.risk_model_.metadata["n_clusters"] == expected
    assert len(np.unique(estimator.labels_)) == expected


@pytest.mark.parametrize("n_iterations", [1, 2])
def test_fixed_labels_reproduce_a_fit(backend, returns, n_iterations):
    returns = returns.iloc[:, ::-1].copy()
    returns.iloc[:6, 3] = returns.iloc[:, 5] = np.nan
    original = MLRiskCovariance(4, 3, n_iterations, backend=backend).fit(returns)
    replay = MLRiskCovariance(9, 50, n_iterations, clusterer=original.labels_, backend=backend)
    assert np.array_equal(replay.fit(returns).covariance_, original.covariance_)
    assert np.array_equal(replay.labels_, original.labels_)


def test_fixed_labels_accept_any_dtype_and_container(returns):
    codes = np.random.default_rng(0).integers(4, size=(2, 40))
    original_codes = codes.copy()
    expected = oracle.build_covariance(returns, [codes])
    for labels in (
        codes,
        codes * 10**9 - 5,
        np.array([*"abcd"])[codes],
        codes.tolist(),
        pd.DataFrame(codes, columns=returns.columns).iloc[:, ::-1],
    ):
        assert_close(MLRiskCovariance(clusterer=labels).fit(returns).covariance_, expected)
    assert np.array_equal(codes, original_codes)


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0), np.random.default_rng(0)])
def test_drawn_seed_is_recorded_in_the_metadata(returns, random_state):
    estimator = MLRiskCovariance(random_state=random_state).fit(returns)
    seed = estimator.risk_model_.metadata["parameters"]["random_state"]
    replay = MLRiskCovariance(random_state=seed).fit(returns)
    assert np.array_equal(replay.labels_, estimator.labels_)
