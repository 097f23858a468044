"""`rebalance` against Clarabel, finite differences and single solves."""

import functools

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import (
    AdaptiveCovariance,
    InfeasibleError,
    MLRiskCovariance,
    mean_variance,
    rebalance,
    simulate_market,
)
from gpu_mlrisk.optimization import dual, quadratic, rebalancing
from tests.helpers.oracle import assert_close
from tests.helpers.rebalance_oracle import (
    OBJECTIVE_SCALE,
    build_random_model,
    build_reference_problem,
    draw_options,
)

N_ASSETS = 40
RETURNS = simulate_market(N_ASSETS, 63, 4, seed=5).returns
ASSETS = RETURNS.columns
RNG = np.random.default_rng(1)
ALPHA = RNG.normal(0, 1e-3, N_ASSETS)
HOLDINGS = RNG.dirichlet(np.full(N_ASSETS, 3))
BENCHMARK = np.full(N_ASSETS, 1 / N_ASSETS)
GROUPS = pd.DataFrame({"sector": list("abcd") * 10, "size": RNG.normal(size=N_ASSETS)}, ASSETS)
OPTIONS = {
    "expected_returns": ALPHA,
    "holdings": HOLDINGS,
    "benchmark": BENCHMARK,
    "linear_cost": 2e-4,
    "impact_cost": 1e-3,
    "borrow_cost": 1e-5,
    "max_turnover": 0.8,
    "max_gross": 1.1,
    "max_tracking_error": 0.0025,
    "groups": GROUPS,
    "group_bounds": (-0.02, 0.02),
    "bounds": (-0.02, 0.07),
}
TIGHT_TOLERANCES = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
get_random_model = functools.cache(build_random_model)


@pytest.fixture(scope="module")
def calibrated_risk():
    """With an infinite horizon, the held-out days have equal weights."""
    return AdaptiveCovariance(horizon=np.inf).fit(RETURNS).risk_model_


@pytest.fixture(scope="module")
def risk(calibrated_risk):
    return calibrated_risk.with_folds(())


def assert_matches_clarabel(risk, options):
    reference = build_reference_problem(risk, options)
    solved = reference.solve(**TIGHT_TOLERANCES)
    if "infeasible" in solved.status:
        with pytest.raises(InfeasibleError):
            rebalance(risk, **options)
        return
    expected = solved.value / OBJECTIVE_SCALE
    objective, violation = reference.evaluate(rebalance(risk, **options).weights)
    assert objective >= expected - 1e-6 * abs(expected)
    assert violation <= 1e-9


@pytest.mark.parametrize("seed", range(100))
def test_random_mix_matches_clarabel(seed):
    risk = get_random_model(seed % 12)
    assert_matches_clarabel(risk, draw_options(risk, seed))


def test_zero_risk_aversion_matches_clarabel(risk):
    assert_matches_clarabel(risk, OPTIONS | {"risk_aversion": 0})


def test_switch_to_all_factors_matches_clarabel(risk, monkeypatch):
    monkeypatch.setattr(quadratic, "ITERATIONS_PER_REVIEW", 2)
    assert_matches_clarabel(risk, OPTIONS)


def test_result_describes_its_weights(risk):
    result = rebalance(risk, **OPTIONS, holding_periods=2)
    weights, trades = result.weights, result.trades
    assert_close(trades, weights - HOLDINGS)
    assert 0 < (trades == 0).sum() == (trades.abs() < 1e-7).sum()
    assert result.turnover == pytest.approx(trades.abs().sum())
    assert result.cost == pytest.approx((2e-4 * trades.abs() + 1e-3 * trades.abs() ** 1.5).sum())
    assert result.expected_return == pytest.approx(ALPHA @ weights)
    assert result.volatility == pytest.approx(risk.variance(weights) ** 0.5)
    assert result.tracking_error == pytest.approx(risk.variance(weights - BENCHMARK) ** 0.5)
    values = result.constraints["value"]
    assert_close(values[list("abcd")], (weights - BENCHMARK).groupby(GROUPS["sector"]).sum())
    assert values["size"] == pytest.approx((weights - BENCHMARK) @ GROUPS["size"])


@pytest.mark.parametrize(
    ("name", "limit"),
    [("turnover", 0.5), ("gross", 1.02), ("tracking_error", 0.002), ("volatility", None)],
)
def test_shadow_price_is_derivative_of_objective(risk, name, limit):
    limit = limit or 0.97 * rebalance(risk, **OPTIONS).volatility
    reference = build_reference_problem(risk, OPTIONS)
    results = [rebalance(risk, **OPTIONS | {f"max_{name}": limit * x}) for x in (0.9999, 1, 1.0001)]
    low, _, high = (reference.evaluate(result.weights)[0] for result in results)
    price = results[1].constraints.loc[name, "shadow_price"]
    assert price > 0
    assert price == pytest.approx((high - low) / (2e-4 * limit), rel=1e-2)


def test_shadow_prices_of_bounds_and_groups_are_duals_of_clarabel(risk):
    options = OPTIONS | {"group_bounds": (-0.02, 0.025)}  # Symmetric limits have many duals.
    result, reference = rebalance(risk, **options), build_reference_problem(risk, options)
    reference.solve(**TIGHT_TOLERANCES)
    duals = {name: c.dual_value / OBJECTIVE_SCALE for name, c in reference.constraints.items()}
    assert_close(result.bound_prices, duals["upper"] - duals["lower"], 1e-4)
    prices = result.constraints["shadow_price"][["size", *"abcd"]]
    assert_close(prices, duals["group_upper"] - duals["group_lower"], 1e-4)


def test_defaults_equal_mean_variance(calibrated_risk):
    result = rebalance(calibrated_risk, ALPHA, risk_aversion=9, long_only=True)
    expected = mean_variance(calibrated_risk, ALPHA, 9, long_only=True)
    assert_close(result.weights, expected.weights, 1e-7)
    assert result.volatility == pytest.approx(expected.volatility, rel=1e-3)


def test_limit_applies_to_held_out_tracking_error(calibrated_risk, risk):
    """The oracle repeats the optimization on each fold, at the limit's implied risk aversion."""
    calibrated_risk = risk.with_folds(
        fold._replace(returns=1.4 * fold.returns) for fold in calibrated_risk.folds
    )
    result = rebalance(calibrated_risk, ALPHA, benchmark=BENCHMARK, max_tracking_error=0.003)
    active = result.weights - BENCHMARK
    aversion = ALPHA @ active / risk.variance(active)
    held_out = [
        returns @ mean_variance(model, ALPHA, aversion, budget=0).weights.to_numpy()
        for model, returns in calibrated_risk.folds
    ]
    assert risk.variance(active) ** 0.5 < 0.0027
    assert np.mean(np.concatenate(held_out) ** 2) ** 0.5 == pytest.approx(0.003, rel=0.01)
    assert 0.003 * (1 - 1e-7) < result.tracking_error <= 0.003


@pytest.mark.parametrize("batch_size", [3 * N_ASSETS, 2**20])
def test_batch_matches_single_accounts(risk, monkeypatch, batch_size):
    monkeypatch.setattr(dual, "MIN_COMPACTION_SIZE", 1)
    monkeypatch.setitem(rebalancing.BATCH_SIZE, False, batch_size)
    rng, names = np.random.default_rng(2), list("uvwxyz")
    holdings = pd.DataFrame(rng.dirichlet(np.full(N_ASSETS, 3), 6).T, ASSETS, names)
    limits = {
        "max_turnover": pd.Series([0.4, 0.5, 0.6, np.inf, 0.8, 2], names)[::-1],
        "max_tracking_error": pd.Series([0.003, np.inf, 0.002, 0.001, 0.02, 0.004], names),
    }
    batch = rebalance(risk, **OPTIONS | limits | {"holdings": holdings})
    for name in names:
        options = {key: values[name] for key, values in limits.items()}
        single = rebalance(risk, **OPTIONS | options | {"holdings": holdings[name]})
        assert_close(batch.weights[name], single.weights, 1e-6)
        assert batch.cost[name] == pytest.approx(single.cost)
        assert batch.constraints.loc[(name, "gross"), "upper"] == 1.1


def test_weights_match_numpy_backend(backend, monkeypatch):
    monkeypatch.setattr(dual, "MIN_COMPACTION_SIZE", 1)
    labels = MLRiskCovariance(4, 3).fit(RETURNS).labels_
    options = OPTIONS | {"max_turnover": [0.4, 0.6, 0.8]}
    actual, expected = (
        rebalance(
            MLRiskCovariance(clusterer=labels, backend=name).fit(RETURNS).risk_model_, **options
        )
        for name in (backend, "numpy")
    )
    assert_close(actual.weights, expected.weights, 1e-6)


def test_holding_outside_model_is_sold_within_turnover(risk):
    holdings = pd.concat([pd.Series(0.9 * HOLDINGS, ASSETS), pd.Series({"GONE": 0.1})])
    result = rebalance(risk, ALPHA, holdings=holdings, linear_cost=1e-4, max_turnover=0.25)
    assert list(result.forced_sales) == ["GONE"]
    assert (result.weights["GONE"], result.trades["GONE"]) == (0, -0.1)
    assert result.turnover == pytest.approx(0.25)
    assert result.constraints.loc["turnover", "value"] == pytest.approx(0.25)
    assert result.cost == pytest.approx(0.25e-4)
    with pytest.raises(InfeasibleError, match=r"max_turnover contradicts budget.* is 0\.2\."):
        rebalance(risk, holdings=holdings, max_turnover=0.15)


def test_delisted_holding_is_sold_unless_frozen():
    risk = MLRiskCovariance(4, 3).fit(RETURNS.assign(S00=RETURNS["S00"].iloc[:30])).risk_model_
    options = {"holdings": HOLDINGS, "linear_cost": 1.0}
    assert rebalance(risk, **options).weights["S00"] == 0
    assert not rebalance(risk, **options, frozen=["S00"]).trades.any()


def test_group_bounds_may_name_labels_or_columns(risk):
    bounds = {"sector": -0.03, "a": 0.01}, {("sector", "b"): -0.02, "size": 0}
    table = rebalance(risk, ALPHA, benchmark=BENCHMARK, groups=GROUPS, group_bounds=bounds)
    limits = table.constraints.loc[[*"abcd", "size"]]
    assert limits["lower"].tolist() == pytest.approx([0.01, -0.03, -0.03, -0.03, -np.inf])
    assert limits["upper"].tolist() == pytest.approx([np.inf, -0.02, np.inf, np.inf, 0])
    assert limits["value"].between(limits["lower"] - 1e-9, limits["upper"] + 1e-9).all()
    codes = pd.Series([10, 20] * 20, ASSETS)
    assert list(rebalance(risk, groups=codes).constraints.index) == ["budget", 10, 20]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("turnover", {"holdings": np.zeros(N_ASSETS)}, "budget"),
        ("turnover", {"max_turnover": 0.01}, "bounds"),
        ("gross", {"max_gross": 0.5}, "budget"),
        ("tracking_error", {"max_tracking_error": 1e-4, "max_turnover": 0.2}, "turnover"),
        ("volatility", {"max_volatility": 1e-3, "max_tracking_error": 1e-3}, "tracking_error"),
    ],
)
def test_infeasible_limit_reports_cause_and_nearest_value(risk, name, options, cause):
    options = OPTIONS | options | {"bounds": (-0.02, 0.05)}
    with pytest.raises(InfeasibleError, match=f"max_{name} contradicts") as caught:
        rebalance(risk, **options)
    assert cause in caught.value.conflict.causes
    nearest = caught.value.attainable[name]
    for factor, status in (0.999, "infeasible"), (1.001, "optimal"):
        reference = build_reference_problem(risk, options | {f"max_{name}": factor * nearest})
        assert reference.solve().status.startswith(status)
    weights = rebalance(risk, **options | {f"max_{name}": 1.001 * nearest}).weights
    assert reference.evaluate(weights)[1] <= 1e-9


def test_infeasible_account_is_named(risk):
    holdings = pd.DataFrame({"invested": HOLDINGS, "new": 0.0}, ASSETS)
    with pytest.raises(InfeasibleError, match="Portfolio new: max_turnover"):
        rebalance(risk, holdings=holdings, max_turnover=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"linear_cost": -1}, "linear_cost is negative"),
        ({"linear_cost": {"S00": 1}}, "linear_cost: No value was given for S01"),
        ({"holdings": {"X": 0.5, "Y": 0.5}}, "none of the assets X, Y"),
        ({"holdings": HOLDINGS * np.nan}, "holdings: .* NaN"),
        ({"benchmark": {"X": 1}}, "benchmark: The model has no asset named X"),
        ({"max_turnover": -1}, "max_turnover must be non-negative"),
        ({"max_volatility": 0}, "max_volatility must be positive"),
        ({"max_gross": [1, 2], "max_turnover": [1, 2, 3]}, "one for each of the"),
        ({"risk_aversion": 0}, "positive if there is no risk limit"),
        ({"group_bounds": (0, 1)}, "requires groups"),
        ({"groups": GROUPS, "group_bounds": ({"x": 0}, None)}, "group_bounds names x"),
        ({"frozen": ["X"]}, "frozen: The model has no asset named X"),
    ],
)
def test_invalid_argument_raises_value_error(risk, options, message):
    with pytest.raises(ValueError, match=message):
        rebalance(risk, **options)
