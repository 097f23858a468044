"""Fits and updates, on markets with known links."""

import numpy as np
import pytest

from gpu_mlrisk import Connectedness, simulate_market
from gpu_mlrisk.calibration.rescaling import rescale_returns
from tests.helpers.oracle import assert_close


def test_unpenalized_direct_form_matches_least_squares(returns):
    index_returns = np.random.default_rng(0).normal(0, 0.005, 200) + returns.mean(axis=1)
    model = Connectedness(weighting="uniform", penalty=0)
    model.fit(returns, index=index_returns[::-1])  # aligned by date
    design = np.column_stack([returns.iloc[:, 1:], index_returns, np.ones(200)])
    expected = np.linalg.lstsq(design, returns.iloc[:, 0])[0][:11]
    assert_close(model.connectedness_["S00"].iloc[1:12], expected, 0.02)


def test_filtered_fit_is_ridge_regression_on_rescaled_days(returns):
    index_returns = np.random.default_rng(0).normal(0, 0.005, 200) + returns.mean(axis=1)
    returns.iloc[-20:, 3] *= 3
    model = Connectedness(penalty=0.5).fit(returns, index=index_returns)

    rescaled = rescale_returns(np.column_stack([returns, index_returns]), np.ones(13, bool))
    regressors = rescaled[:, 1:12]
    design = np.column_stack([regressors, rescaled[:, 12], np.ones(200)])
    penalties = np.diag([*0.5 * (regressors**2).sum(axis=0), 0, 0])
    expected = np.linalg.solve(design.T @ design + penalties, design.T @ rescaled[:, 0])[:11]
    assert_close(model.connectedness_["S00"].iloc[1:12], expected, 0.05)


def find_top_three_pairs(matrix):
    flat_indices = np.argsort(np.triu(matrix + matrix.T, 1), axis=None)[-3:]
    return set(zip(*np.unravel_index(flat_indices, matrix.shape), strict=True))


def test_tail_weighting_recovers_crash_links_that_correlation_misses():
    """Three pairs crash together, and a negative dependence on other days cancels that."""
    rng = np.random.default_rng(1)
    pairs = [(0, 1), (2, 3), (4, 5)]
    residuals = rng.normal(0, 0.02, (1500, 14))
    for j, k in pairs:
        residuals[:, k] = 0.85 * residuals[:, k] - 0.5 * residuals[:, j]
        crash_returns = rng.normal(-0.14, 0.01, (15, 2))
        residuals[rng.choice(1500, 15, replace=False), j : k + 1] = crash_returns
    index_returns = rng.normal(0, 0.01, 1500)
    returns = residuals + index_returns[:, None]

    assert np.abs(np.corrcoef(residuals.T)[[0, 2, 4], [1, 3, 5]]).max() < 0.1
    assert len(find_top_three_pairs(np.corrcoef(returns.T)) & set(pairs)) <= 1
    for form in "factored", "direct":
        model = Connectedness(form, "tail").fit(returns, index=index_returns)
        assert find_top_three_pairs(model.connectedness_.to_numpy()[:-1, :-1]) == set(pairs)
        assert model.strongest_links(2).index[0] == 3
        assert model.rank_crashes({2: -0.15}, index=0).index[0] == 3


@pytest.mark.parametrize(
    "options",
    [("direct", "tail", "full"), ("factored", "tail", 3), ("direct", "filtered")],
    ids=str,
)
def test_fit_and_update_match_numpy_on_every_backend(backend, returns, options):
    def compute_connectedness(backend_name):
        model = Connectedness(*options, penalty=1, max_iter=20, backend=backend_name)
        return model.fit(returns).update(returns[5:], max_iter=3).connectedness_

    assert_close(compute_connectedness(backend), compute_connectedness("numpy"), 1e-5)


def test_factored_matrix_is_semidefinite_and_contains_betas(returns):
    model = Connectedness("factored", lambda values: 1 + (values < 0), rank=4).fit(returns)
    eigenvalues = np.linalg.eigvalsh(model.connectedness_)
    assert eigenvalues[0] > -1e-12
    assert (eigenvalues > 1e-12).sum() <= 4
    assert_close(model.connectedness_["(index)"].drop("(index)"), model.betas_)
    assert model.active_returns_.index.equals(returns.columns)


def test_cross_validation_selects_lower_penalty_for_linked_assets():
    rng = np.random.default_rng(0)
    independent_returns = rng.normal(0, 0.01, (300, 10))
    linked_returns = independent_returns + rng.normal(0, 0.02, (300, 5)).repeat(2, axis=1)
    index_returns = rng.normal(0, 0.01, 300)
    assert Connectedness().fit(independent_returns, index=index_returns).penalty_ >= 3
    assert Connectedness().fit(linked_returns, index=index_returns).penalty_ <= 0.3


@pytest.mark.parametrize("options", [{}, {"form": "factored"}, {"rank": 3}], ids=str)
def test_update_warm_starts_when_assets_are_added_removed_and_reordered(options):
    market_returns = simulate_market(200, 300, 4).returns
    index_returns = market_returns.mean(axis=1)
    returns = market_returns.iloc[:, :30]
    first_window = returns.iloc[:-1, :-1]
    second_window = returns.iloc[1:, :0:-1]
    model = Connectedness(penalty=0.3, **options)

    cold_losses = model.fit(second_window, index=index_returns).loss_curve_
    model.fit(first_window, index=index_returns)
    warm_losses = model.update(second_window, index=index_returns, max_iter=30).loss_curve_

    assert warm_losses[0] - cold_losses[-1] < (cold_losses[0] - cold_losses[-1]) / 2
    assert warm_losses[-1] == pytest.approx(cold_losses[-1], rel=0.01)


@pytest.mark.parametrize("options", [("factored", "tail"), ("direct", "filtered")], ids=str)
def test_fit_is_robust_to_bad_ticks_and_missing_returns(returns, options):
    model = Connectedness(*options, penalty=0.3)
    expected = model.fit(returns).connectedness_.iloc[:-1, :-1]
    corrupted = returns.copy()
    corrupted.iloc[[50, 51], 2] = -0.99, 99
    is_missing = np.random.default_rng(0).random(corrupted.shape) < 0.03
    corrupted = corrupted.mask(is_missing & (corrupted.abs() < 0.9))
    assert_close(model.fit(corrupted).connectedness_.iloc[:-1, :-1], expected, 0.15)

    corrupted["S05"] = np.nan
    corrupted["S06"] = 0.0
    ranking = model.fit(corrupted).rank_crashes({"S00": -0.05})
    assert np.isfinite(ranking).all(axis=None)


@pytest.mark.parametrize(
    ("options", "index_returns", "message"),
    [
        ({"form": "free"}, None, "form must be"),
        ({"weighting": "heavy"}, None, "weighting must be"),
        ({"weighting": lambda values: values}, None, "at least 0"),
        ({"rank": 0}, None, "rank must be"),
        ({"penalty": -1}, None, "penalty must be"),
        ({}, np.zeros(3), "each of the 200 days"),
        ({}, np.full(200, 1400.0), "not its levels"),
    ],
)
def test_fit_rejects_invalid_parameters_and_index(returns, options, index_returns, message):
    with pytest.raises(ValueError, match=message):
        Connectedness(**options).fit(returns, index=index_returns)


@pytest.mark.parametrize("has_labeled_index", [True, False])
def test_fit_does_not_depend_on_order_of_dated_rows(returns, has_labeled_index):
    returns.iloc[-10:, 1] *= 5
    rankings = []
    for rows in returns, returns[::-1], returns.sample(frac=1, random_state=0):
        index_returns = rows.iloc[:, 5:].mean(axis=1)
        index = index_returns.sort_index() if has_labeled_index else index_returns.to_numpy()
        model = Connectedness(penalty=1.0).fit(rows, index=index)
        rankings.append(model.rank_crashes({"S00": -0.12}).sort_index())
    assert np.allclose(rankings[0], rankings[1], rtol=1e-6, atol=0)
    assert np.allclose(rankings[0], rankings[2], rtol=1e-6, atol=0)
