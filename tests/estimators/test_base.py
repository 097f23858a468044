"""The scikit-learn interface that the covariance estimators share."""

import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from gpu_mlrisk import (
    AdaptiveCovariance,
    HeteroticCovariance,
    MLRiskCovariance,
    StatisticalCovariance,
    simulate_market,
)
from tests.helpers.oracle import assert_close


@pytest.mark.parametrize(
    "estimator",
    [
        AdaptiveCovariance(),
        HeteroticCovariance(n_consensus=3),
        MLRiskCovariance(),
        StatisticalCovariance(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_passes_the_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_score_and_mahalanobis_match_scipy_on_the_observed_assets(backend):
    returns = simulate_market(15, 20, 3).returns
    train, test = returns[:14], returns[14:].copy()
    estimator = MLRiskCovariance(3, 2, backend=backend).fit(train)
    test.iloc[1, 4] = test.iloc[2, :9] = test.iloc[3] = np.nan
    log_likelihoods = []
    distances = []
    for deviations in (test - train.mean()).to_numpy():
        is_observed = ~np.isnan(deviations)
        observed = deviations[is_observed]
        covariance = estimator.covariance_[np.ix_(is_observed, is_observed)]
        distances.append(observed @ np.linalg.solve(covariance, observed))
        if is_observed.any():
            log_likelihoods.append(multivariate_normal(cov=covariance).logpdf(observed))
    for test_returns in test, test.iloc[:, ::-1], test.to_numpy():
        assert estimator.score(test_returns) == pytest.approx(np.mean(log_likelihoods))
        assert_close(estimator.mahalanobis(test_returns), distances)
    with pytest.raises(ValueError, match="no column for S00"):
        estimator.score(test.iloc[:, 1:])


@pytest.mark.parametrize(
    "estimator",
    [
        MLRiskCovariance(5, 8),
        StatisticalCovariance(4),
        HeteroticCovariance(n_clusters=(6, 2), n_consensus=1),
    ],
    ids=["ensemble", "low_rank", "heterotic"],
)
def test_mahalanobis_with_scattered_gaps_matches_dense_blocks(backend, estimator):
    returns = simulate_market(420, 12, 5).returns
    estimator = clone(estimator).set_params(backend=backend).fit(returns, cash=["S007"])
    missing_rates = np.array([0, 0.05, 0.5, 0.99, 1])[:, None]
    test = returns[:5].mask(np.random.default_rng(0).random((5, 420)) < missing_rates)
    distances = estimator.mahalanobis(test)
    assert "cholesky_factor" not in vars(estimator.risk_model_.form)
    for distance, deviations in zip(distances, (test - returns.mean()).to_numpy(), strict=True):
        is_used = ~np.isnan(deviations) & (returns.columns != "S007")
        block = estimator.covariance_[np.ix_(is_used, is_used)]
        expected = deviations[is_used] @ np.linalg.solve(block, deviations[is_used])
        assert distance == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("first_label", [0, 10001])
def test_score_aligns_integer_labels(returns, first_label):
    numbered = returns.set_axis(range(first_label, first_label + 40), axis=1)
    estimator = MLRiskCovariance(4, 2).fit(numbered)
    assert estimator.score(numbered.iloc[:, ::-1]) == pytest.approx(estimator.score(numbered))
    with pytest.raises(ValueError, match=f"no column for {first_label}"):
        estimator.score(numbered.iloc[:, 1:])


def test_model_of_an_array_scores_named_columns_by_position(returns):
    estimator = MLRiskCovariance(4, 2).fit(returns.to_numpy())
    assert estimator.score(returns) == estimator.score(returns.to_numpy())


def test_dense_attributes_are_lazy_and_reset_by_a_refit(returns):
    estimator = MLRiskCovariance()
    with pytest.raises(NotFittedError):
        _ = estimator.covariance_
    assert not {"covariance_", "precision_"} & set(vars(estimator.fit(returns)))
    assert estimator.feature_names_in_.tolist() == returns.columns.tolist()
    assert estimator.error_norm(estimator.covariance_) == 0
    assert estimator.get_precision() is estimator.precision_
    estimator.fit(returns.to_numpy()[:, :5])
    assert estimator.covariance_.shape == estimator.precision_.shape == (5, 5)
    assert not hasattr(estimator, "feature_names_in_")


def test_pickle_and_clone_preserve_the_model(backend, returns):
    estimator = MLRiskCovariance(4, 2, backend=backend).fit(returns)
    unpickled = pickle.loads(pickle.dumps(estimator))
    assert unpickled.risk_model_.backend == backend
    assert np.array_equal(unpickled.covariance_, estimator.covariance_)
    assert np.array_equal(clone(estimator).fit(returns).covariance_, estimator.covariance_)


def test_grid_search_selects_the_true_cluster_count_over_singletons():
    search = GridSearchCV(MLRiskCovariance(n_samplings=10), {"n_clusters": [8, 80]}, cv=3)
    assert search.fit(simulate_market(80, 45, 8).returns).best_params_ == {"n_clusters": 8}


def test_input_containers_give_the_same_model(returns):
    returns = returns.astype(np.float32).astype(float)
    returns.iloc[2, 3] = np.nan
    expected = MLRiskCovariance().fit(returns).covariance_
    masked = np.ma.array(returns.fillna(9).to_numpy(), mask=returns.isna().to_numpy())
    frames = [returns.astype(dtype) for dtype in ("float32", "Float64", "float64[pyarrow]", object)]
    for container in *frames, masked, returns.to_numpy().tolist():
        assert np.array_equal(MLRiskCovariance().fit(container).covariance_, expected)


@pytest.mark.parametrize("estimator_type", [AdaptiveCovariance, MLRiskCovariance])
def test_previous_accepts_a_model_or_a_fitted_estimator(returns, estimator_type):
    previous = estimator_type().fit(returns[:-1])
    from_estimator = estimator_type().fit(returns[1:], previous=previous)
    from_model = estimator_type().fit(returns[1:], previous=previous.risk_model_)
    assert from_estimator.risk_model_.metadata["age"] == 1
    assert np.array_equal(from_estimator.covariance_, from_model.covariance_)
    with pytest.raises(ValueError, match="previous must be a RiskModel or a fitted estimator"):
        estimator_type().fit(returns, previous=estimator_type())
