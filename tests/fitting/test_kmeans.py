"""The built-in batched k-means."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpu_mlrisk import MLRiskCovariance
from gpu_mlrisk.fitting import kmeans


@pytest.mark.parametrize("n_consensus", [1, 5])
def test_kmeans_recovers_simulated_industries(backend, n_consensus):
    rng = np.random.default_rng(0)
    industries = np.arange(60) % 5
    returns = 0.01 * (rng.normal(size=(30, 5))[:, industries] + 0.2 * rng.normal(size=(30, 60)))
    estimator = MLRiskCovariance(5, 3, n_consensus=n_consensus, backend=backend).fit(returns)
    assert [adjusted_rand_score(industries, labels) for labels in estimator.labels_[0]] == [1, 1, 1]


def test_subsampled_kmeans_recovers_simulated_industries(backend, monkeypatch):
    monkeypatch.setattr(kmeans, "SEEDING_POINTS", 32)
    monkeypatch.setattr(kmeans, "TRAINING_POINTS", 32)
    rng = np.random.default_rng(0)
    industries = np.repeat(np.arange(3), 600)
    returns = 0.01 * (rng.normal(size=(9, 3))[:, industries] + 0.05 * rng.normal(size=(9, 1800)))
    estimator = MLRiskCovariance(3, 3, backend=backend).fit(returns)
    assert [adjusted_rand_score(industries, labels) for labels in estimator.labels_[0]] == [1, 1, 1]


def test_seeds_samplings_and_iterations_give_distinct_labels(returns):
    labels = [
        MLRiskCovariance(n_samplings=4, n_iterations=2, random_state=seed).fit(returns).labels_
        for seed in (0, 1)
    ]
    assert len(np.unique(np.concatenate(labels).reshape(16, 40), axis=0)) == 16


def test_additional_samplings_do_not_change_the_first_labels(returns):
    three_samplings = MLRiskCovariance(n_samplings=3).fit(returns).labels_
    eight_samplings = MLRiskCovariance(n_samplings=8).fit(returns).labels_
    assert np.array_equal(three_samplings, eight_samplings[:, :3])
