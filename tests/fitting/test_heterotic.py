"""The heterotic model against its dense definition."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from gpu_mlrisk import HeteroticCovariance, simulate_market
from tests.helpers.fitted_correlations import compute_correlations
from tests.helpers.oracle import assert_close


def compute_reference_model(correlation, levels):
    """Apply the recursive definition. `levels` label the rows of `correlation`, finest first."""
    if not len(levels):
        return correlation
    groups, first_indices = np.unique(levels[0], return_index=True)
    loadings = np.zeros((len(correlation), len(groups)))
    for column, group in enumerate(groups):
        members = np.flatnonzero(levels[0] == group)
        loadings[members, column] = np.linalg.eigh(correlation[np.ix_(members, members)])[1][:, -1]
    factor_covariance = loadings.T @ correlation @ loadings
    factor_volatility = np.sqrt(factor_covariance.diagonal())
    scale = np.outer(factor_volatility, factor_volatility)
    factor_model = compute_reference_model(factor_covariance / scale, levels[1:, first_indices])
    model = loadings @ (factor_model * scale) @ loadings.T
    np.fill_diagonal(model, 1)
    return model


def assert_matches_reference(estimator, returns, levels):
    is_unfloored = ~estimator.risk_model_.treatment["floored"].to_numpy()
    block = np.ix_(is_unfloored, is_unfloored)
    expected = compute_reference_model(returns.corr().to_numpy(), np.asarray(levels))
    assert_close(compute_correlations(estimator)[block], expected[block])
    assert_close(estimator.covariance_.diagonal(), returns.var())


@pytest.mark.parametrize("market", [False, True])
def test_model_matches_the_dense_definition(backend, returns, market):
    levels = np.arange(40) // np.array([[4], [8], [16]])
    table = pd.DataFrame(levels[[2, 0, 1]].T, returns.columns).astype(str)[::-1]
    estimator = HeteroticCovariance(table, market, backend=backend).fit(returns)
    assert not estimator.risk_model_.treatment["floored"].any()
    assert_matches_reference(estimator, returns, [*levels, np.zeros(40)] if market else levels)


def test_top_level_with_more_groups_than_days_gets_a_market_factor(returns):
    estimator = HeteroticCovariance(np.arange(40) // 3).fit(returns)
    assert_matches_reference(estimator, returns, [np.arange(40) // 3, np.zeros(40)])


def test_incomplete_classification_gives_nested_groups(backend, returns):
    table = pd.DataFrame({"sector": np.arange(40) // 14, "industry": np.arange(40) // 5})
    table = table.astype(object).set_axis(returns.columns)
    table.loc["S00", "industry"] = "singleton"
    table.loc["S01", "industry"] = " "
    table.loc["S02"] = None
    estimator = HeteroticCovariance(table.drop("S39"), backend=backend).fit(returns)
    industry, sector = estimator.labels_
    correlations = compute_correlations(estimator)
    assert (np.bincount(industry)[industry[[0, 1, 2, 39]]] == 1).all()
    assert industry[13] != industry[14]  # an industry that spans two sectors is split
    assert (sector[[0, 1]] == sector[3]).all()
    assert not estimator.risk_model_.treatment["floored"][["S00", "S01", "S02"]].any()
    assert abs(correlations[2, 3:]).max() > 0.1  # an unclassified asset is not uncorrelated
    assert np.linalg.eigvalsh(correlations)[0] > 0.049


def test_singleton_industries_match_the_definition_without_a_floor(returns):
    levels = np.array([np.r_[np.arange(10), 10 + np.arange(30) // 5], np.arange(40) // 20])
    estimator = HeteroticCovariance(levels.T).fit(returns)
    assert not estimator.risk_model_.treatment["floored"].any()
    assert_matches_reference(estimator, returns, levels)


def test_estimated_levels_are_nested_and_recover_the_industries(backend):
    market = simulate_market(90, 250, 6)
    returns = market.returns / market.returns.std() / 50
    estimator = HeteroticCovariance(None, False, (6, 200, 2), 3, backend).fit(returns)
    labels = estimator.labels_
    assert adjusted_rand_score(labels[0], market.industries) > 0.6
    assert (pd.Series(labels[1]).groupby(labels[0]).nunique() == 1).all()
    assert_matches_reference(estimator, returns, labels)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (HeteroticCovariance({"X": "banks"}), "no group for any asset"),
        (HeteroticCovariance([1, 2]), "each of the 40 assets"),
        (HeteroticCovariance(pd.Series([1, 2], ["S00", "S00"])), "Duplicate"),
        (HeteroticCovariance(n_clusters=(5, 0)), "n_clusters must be"),
    ],
)
def test_invalid_parameter_is_rejected(returns, estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(returns)
