"""The paper's model against the output of its R function, and against a dense oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import MLRiskCovariance, simulate_market
from gpu_mlrisk.fitting import iterations
from tests.helpers import oracle
from tests.helpers.fitted_correlations import compute_correlations
from tests.helpers.oracle import assert_close
from tests.helpers.paths import TESTS

GOLDEN_DIRECTORY = TESTS / "golden"


def build_degenerate_cases():
    """Map each case's name to its returns and its `n_clusters`."""
    rng = np.random.default_rng(3)
    returns = rng.normal(0, 0.02, (8, 12))
    return {
        "duplicates": (np.repeat(returns[:, :4], 3, axis=1), 8),
        "identical": (np.repeat(returns[:, :1], 6, axis=1), 3),
        "anticorrelated": (np.column_stack([returns[:, 0], -returns[:, 0]]), 1),
        "more clusters than assets": (returns, 30),
        "three days": (returns[:3], "auto"),
        "long history": (rng.normal(0, 0.02, (90, 5)), "auto"),
        "two assets": (returns[:, :2], "auto"),
        "one asset": (returns[:, :1], "auto"),
    }


@pytest.mark.parametrize("case", ["singletons", "short_history", "long_history"])
@pytest.mark.parametrize("n_iterations", [1, 2, 3])
@pytest.mark.parametrize("tail", [None, "erank"])
def test_precision_matches_the_golden_values(backend, case, n_iterations, tail):
    with np.load(GOLDEN_DIRECTORY / f"{case}.npz") as golden:
        estimator = MLRiskCovariance(
            clusterer=golden["labels"], n_iterations=n_iterations, tail=tail, backend=backend
        ).fit(golden["returns"])
        expected = golden[f"precision_x{n_iterations}{'_tail' * bool(tail)}"]
    assert_close(estimator.precision_, expected)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"weights": "distance"},
        {"weights": "specific_variance", "n_iterations": 2},
        {"weights": "correlation", "n_iterations": 2},
        {"weights": [1, 2, 5]},
        {"n_consensus": 3},
        {"tail": "erank"},
        {"tail": "rebonato", "n_iterations": 2},
        {"n_clusters": 25},
        {"n_clusters": 1},
    ],
    ids=str,
)
def test_model_matches_the_oracle_on_its_labels(backend, returns, parameters):
    returns = returns.sample(frac=1, axis=1, random_state=0)
    estimator = MLRiskCovariance(n_samplings=3, backend=backend, **parameters).fit(returns)
    expected = oracle.build_covariance(
        returns, estimator.labels_, estimator.weights, estimator.tail
    )
    assert estimator.labels_.shape == (estimator.n_iterations, 3, 40)
    assert_close(estimator.covariance_, expected)
    assert_close(estimator.precision_, np.linalg.inv(expected))
    columns = np.random.default_rng(0).normal(size=(40, 2))
    assert_close(estimator.risk_model_.matvec(columns), expected @ columns)


def test_matrix_free_iterations_match_the_oracle(backend, returns, monkeypatch):
    monkeypatch.setattr(iterations, "MAX_DENSE_ASSETS", 0)
    estimator = MLRiskCovariance(4, 2, n_iterations=3, backend=backend).fit(returns)
    assert_close(estimator.covariance_, oracle.build_covariance(returns, estimator.labels_))


@given(
    n_assets=st.integers(2, 60),
    n_days=st.integers(3, 80),
    n_clusters=st.integers(1, 70) | st.just("auto"),
    n_iterations=st.integers(1, 2),
    seed=st.integers(0, 2**32),
    backend_name=st.sampled_from(["numba", "numpy"]),
)
def test_any_shape_matches_the_oracle(
    n_assets, n_days, n_clusters, n_iterations, seed, backend_name
):
    returns = simulate_market(n_assets, n_days, 3, seed).returns
    estimator = MLRiskCovariance(
        n_clusters, 4, n_iterations, backend=backend_name, random_state=seed
    ).fit(returns)
    assert_close(estimator.covariance_, oracle.build_covariance(returns, estimator.labels_))
    assert np.linalg.eigvalsh(compute_correlations(estimator))[0] > 0.05 - 1e-9


@pytest.mark.parametrize("n_iterations", [1, 2])
@pytest.mark.parametrize("case", list(build_degenerate_cases()))
def test_degenerate_returns_give_a_positive_definite_model(backend, case, n_iterations):
    returns, n_clusters = build_degenerate_cases()[case]
    estimator = MLRiskCovariance(n_clusters, 2, n_iterations, backend=backend).fit(returns)
    covariance = estimator.covariance_
    assert_close(covariance, oracle.build_covariance(returns, estimator.labels_))
    assert np.linalg.eigvalsh(covariance)[0] > 0.049 * returns.var(axis=0, ddof=1).min()
    ones = np.ones(returns.shape[1])
    assert_close(covariance @ estimator.risk_model_.solve(ones), ones)


@pytest.mark.parametrize("weights", ["distance", "specific_variance", "correlation"])
@pytest.mark.parametrize("case", ["more clusters than assets", "anticorrelated", "identical"])
def test_samplings_with_zero_residual_get_equal_weights(case, weights):
    returns, n_clusters = build_degenerate_cases()[case]
    estimator = MLRiskCovariance(n_clusters, 4, weights=weights).fit(returns)
    assert_close(estimator.weights_, np.full(4, 0.25), 1e-3)


@pytest.mark.parametrize("scale", [1e-120, 1e-9, 100, 1e120])
def test_model_is_scale_equivariant(backend, returns, scale):
    unscaled = MLRiskCovariance(4, 2, backend=backend).fit(returns)
    scaled = MLRiskCovariance(4, 2, backend=backend).fit(returns * scale)
    assert_close(scaled.covariance_ / scale**2, unscaled.covariance_)
    ones = np.ones(40)
    assert_close(scaled.risk_model_.solve(ones) * scale**2, unscaled.risk_model_.solve(ones))
