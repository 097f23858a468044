"""Random rebalancing problems, and their solution by Clarabel on the dense covariance."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, MLRiskCovariance, StatisticalCovariance, simulate_market

OBJECTIVE_SCALE = 1e4


def build_random_model(seed):
    """Return a model without folds, of one of three forms, with up to two cash-like assets."""
    rng = np.random.default_rng(seed)
    returns = simulate_market(int(rng.integers(5, 80)), 40, 4, seed).returns
    bills = {
        f"BILL{index}": rng.normal(0, volatility, len(returns))
        for index, volatility in enumerate(rng.choice([0, 1e-7, 2e-6, 1e-4], rng.integers(3)))
    }
    estimator = [MLRiskCovariance(3, 8), StatisticalCovariance(), AdaptiveCovariance()][seed % 3]
    cash = [name for name, values in bills.items() if not values.any()]
    return estimator.fit(returns.assign(**bills), cash=cash).risk_model_.with_folds(())


def draw_options(risk, seed):
    """Return keywords of `rebalance`, each present at random. Some mixes are infeasible."""
    rng = np.random.default_rng(seed)
    n_assets = len(risk.assets)

    def draw_weights():
        weights = rng.exponential(size=n_assets) * (rng.random(n_assets) < 0.8)
        weights[0] += 0.1
        return weights / weights.sum()

    def draw_cost(scale):
        return scale * 10 ** rng.uniform(-1, 1) * rng.uniform(0.5, 1.5, n_assets)

    holdings = draw_weights()
    if rng.random() < 0.3:
        holdings = 1.3 * holdings - 0.3 * draw_weights()
    sectors = rng.choice(list("abcd"), n_assets)
    groups = pd.DataFrame({"sector": sectors, "size": rng.normal(size=n_assets)}, risk.assets)
    candidates = {
        "holdings": (0.9, holdings * rng.choice([1, 1, 0.95])),
        "benchmark": (0.6, draw_weights()),
        "linear_cost": (0.6, draw_cost(5e-4)),
        "impact_cost": (0.5, draw_cost(3e-3)),
        "borrow_cost": (0.4, draw_cost(1e-4)),
        "holding_periods": (0.5, 5),
        "max_turnover": (0.5, rng.uniform(0.1, 1.5)),
        "max_gross": (0.4, rng.uniform(1, 2)),
        "max_tracking_error": (0.4, rng.uniform(0.002, 0.015)),
        "max_volatility": (0.3, rng.uniform(0.006, 0.02)),
        "groups": (0.5, groups),
        "long_only": (0.4, True),
        "neutral": (0.2, rng.normal(size=n_assets)),
        "frozen": (0.2, list(risk.assets[rng.random(n_assets) < 0.1])),
        "budget": (0.3, [None, 0.9, (0.9, 1.0)][rng.integers(3)]),
    }
    options = {name: value for name, (share, value) in candidates.items() if rng.random() < share}
    options["expected_returns"] = rng.normal(0, 10 ** rng.uniform(-4.5, -2.5), n_assets)
    options["risk_aversion"] = 10 ** rng.uniform(-1, 2.5)
    if "groups" in options:
        options["group_bounds"] = -rng.uniform(0, 0.1), rng.uniform(0, 0.1)
    if rng.random() < 0.6 or risk.volatility.min() < 1e-5:
        options["bounds"] = -rng.uniform(0, 5) / n_assets, rng.uniform(2, 10) / n_assets
    return options


@dataclass
class ReferenceProblem:
    """The cvxpy form of a call of `rebalance` whose vectors are in the order of the assets."""

    weights: object
    objective: object
    constraints: dict

    def build_problem(self):
        cvxpy = pytest.importorskip("cvxpy")
        objective = cvxpy.Maximize(OBJECTIVE_SCALE * self.objective)
        return cvxpy.Problem(objective, list(self.constraints.values()))

    def solve(self, **settings):
        """Return the cvxpy problem after solving it."""
        problem = self.build_problem()
        with warnings.catch_warnings(action="ignore"):
            problem.solve("CLARABEL", **settings)
        return problem

    def evaluate(self, weights):
        """Return the objective and the largest constraint violation of `weights`."""
        self.weights.value = np.asarray(weights)
        violations = [np.max(constraint.violation()) for constraint in self.constraints.values()]
        return self.objective.value, max(violations, default=0)


def build_reference_problem(risk, options, factor_form=None):
    """Model the covariance by its dense root, or by `factor_form`, its loadings and diagonal."""
    cp = pytest.importorskip("cvxpy")
    n_assets = len(risk.assets)
    holdings, benchmark = (
        options.get(key, np.zeros(n_assets)) for key in ("holdings", "benchmark")
    )
    if factor_form is None:
        eigenvalues, eigenvectors = np.linalg.eigh(risk.to_dense())
        factor_form = eigenvectors * np.maximum(eigenvalues, 0) ** 0.5, np.zeros(n_assets)
    loadings, specific = map(np.asarray, factor_form)
    weights = cp.Variable(n_assets)
    trades = cp.abs(weights - holdings)

    def stack_risk(vector):
        parts = [loadings.T @ vector] + [cp.multiply(specific**0.5, vector)] * bool(specific.any())
        return 100 * cp.hstack(parts)

    active_risk = stack_risk(weights - benchmark)
    objective = options["expected_returns"] @ weights
    objective -= options.get("risk_aversion", 1) / 2e4 * cp.sum_squares(active_risk)
    periods = options.get("holding_periods", 1)
    costs = {
        "linear_cost": trades / periods,
        "impact_cost": trades**1.5 / periods,
        "borrow_cost": cp.neg(weights),
    }
    for name in costs.keys() & options.keys():
        objective -= cp.sum(cp.multiply(options[name], costs[name]))
    measures = {
        "turnover": cp.sum(trades),
        "gross": cp.norm1(weights),
        "tracking_error": cp.norm(active_risk) / 100,
        "volatility": cp.norm(stack_risk(weights)) / 100,
    }
    constraints = {
        name: measure <= options[f"max_{name}"]
        for name, measure in measures.items()
        if f"max_{name}" in options
    }
    is_frozen = risk.assets.isin(options.get("frozen", ()))
    lower, upper = options.get("bounds", (-np.inf, np.inf))
    lower = max(lower, 0) if options.get("long_only") else lower
    if lower > -np.inf:
        constraints["lower"] = weights >= np.where(is_frozen, holdings, lower)
    if upper < np.inf:
        constraints["upper"] = weights <= np.where(is_frozen, np.add(holdings, 1), upper)
    if is_frozen.any():
        constraints["frozen"] = weights[is_frozen] == holdings[is_frozen]
    if isinstance(budget := options.get("budget", 1), tuple):
        constraints["budget"] = cp.abs(cp.sum(weights) - np.mean(budget)) <= np.ptp(budget) / 2
    elif budget is not None:
        constraints["budget"] = cp.sum(weights) == budget
    if "neutral" in options:
        constraints["neutral"] = options["neutral"] @ weights == 0
    if "groups" in options:
        active = pd.get_dummies(options["groups"]).to_numpy(float).T @ (weights - benchmark)
        constraints["group_lower"] = active >= options["group_bounds"][0]
        constraints["group_upper"] = active <= options["group_bounds"][1]
    return ReferenceProblem(weights, objective, constraints)
