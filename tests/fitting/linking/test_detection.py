"""Which assets the adaptive model links, and the risk of their spreads."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, MLRiskCovariance, read_returns, simulate_market
from gpu_mlrisk.data.panel import build_fit_panel, build_panel
from gpu_mlrisk.fitting.linking.stage import find_links
from gpu_mlrisk.fitting.preparation import prepare_fit_input
from mlrisk_kernels import load_backend
from tests.helpers.linked_markets import (
    LEVERAGED_LINKS,
    STOCK_LINKS,
    add_linked_assets,
    get_coefficients,
    simulate_linked_market,
)
from tests.helpers.oracle import assert_close
from tests.helpers.paths import INPUTS


def fit_model(returns, **options):
    return AdaptiveCovariance().fit(returns, **options).risk_model_


def find_parents(returns):
    """Return each child's parents, without fitting a model."""
    panel = build_fit_panel(build_panel(returns), ())
    links = find_links(prepare_fit_input(panel, load_backend("numpy")))
    return {panel.assets[link.child]: set(panel.assets[link.parents]) for link in links}


def test_share_class_spread_has_its_sample_volatility():
    model = fit_model(read_returns(INPUTS / "faults" / "share_classes.csv"))
    assert get_coefficients(model) == {"S00B": {"S00": pytest.approx(1)}}
    volatility = model.portfolio_volatility({"S00": 1, "S00B": -1}, 252)
    assert volatility == pytest.approx(0.0176, abs=1e-4)


def test_index_replica_has_no_tracking_error():
    model = fit_model(read_returns(INPUTS / "reports" / "prices_with_index.csv"))
    replica = dict.fromkeys(model.assets.drop("INDEX"), 1 / 8)
    assert model.tracking_error(replica, {"INDEX": 1}, 252) == pytest.approx(2e-4, rel=0.1)


def test_planted_links_have_true_parents_and_spread_risk(backend):
    links = STOCK_LINKS | LEVERAGED_LINKS
    returns, _ = simulate_linked_market(links=links)
    model = AdaptiveCovariance(backend).fit(returns).risk_model_
    coefficients = get_coefficients(model)
    assert set(model.treatment.query("treatment == 'linked'").index) == set(links)
    for name, (expected, volatility) in links.items():
        assert coefficients[name] == pytest.approx(expected, abs=0.02)
        spread = pd.Series(expected | {name: -1})
        floor = 1e-7**0.5 * returns[name].std()
        assert 0.7 < model.portfolio_volatility(spread) / max(volatility, floor) < 1.5
    assert MLRiskCovariance(3, 2).fit(returns).risk_model_.links.empty


@pytest.mark.parametrize("has_drift", [False, True])
def test_fund_among_more_assets_than_days_gets_its_last_weights(has_drift):
    returns = simulate_market(600, 160).returns
    rng = np.random.default_rng(0)
    weights = pd.Series(rng.uniform(1, 2, 20), returns.columns[::30])
    weights /= weights.sum()
    held = returns[weights.index]
    past_weights = 0 * held + weights
    if has_drift:
        past_weights /= (1 + held[::-1]).cumprod()[::-1]
    returns["FUND"] = (past_weights * held).sum(axis=1) / past_weights.sum(axis=1)
    coefficients = get_coefficients(fit_model(returns))
    assert coefficients == {"FUND": pytest.approx(weights.to_dict(), abs=1e-4)}


@pytest.mark.parametrize(("dispersion", "max_ratio"), [(0, 0.01), (1, 0.15)])
def test_index_of_more_constituents_than_days_is_linked(dispersion, max_ratio):
    returns = simulate_market(400, 100).returns
    weights = pd.Series(np.random.default_rng(0).lognormal(0, dispersion, 400), returns.columns)
    weights /= weights.sum()
    model = fit_model(returns.assign(INDEX=returns @ weights))
    assert model.tracking_error(weights, {"INDEX": 1}) < max_ratio * model.volatility["INDEX"]


@pytest.mark.parametrize("is_heavy_tailed", [False, True])
def test_only_planted_pairs_qualify_among_many_assets_and_few_days(is_heavy_tailed):
    returns = simulate_market(100_000 if is_heavy_tailed else 10_000, 21).returns.to_numpy().copy()
    rng = np.random.default_rng(0)
    if is_heavy_tailed:
        returns *= np.sqrt(3 / rng.chisquare(3, returns.shape))
        returns = returns.clip(-0.9, 5)
    returns[:, -50:] = returns[:, :50] * rng.choice([-1, 1], 50) + rng.normal(0, 2e-4, (21, 50))
    n_stocks = returns.shape[1] - 50
    pairs = {frozenset([child, *parents]) for child, parents in find_parents(returns).items()}
    assert pairs == {frozenset([index, n_stocks + index]) for index in range(50)}


def test_shared_extreme_days_do_not_link_assets():
    returns = simulate_market(30, 120).returns
    returns.iloc[[40, 119], :2] = 1.5
    assert not find_parents(returns)


def test_link_must_hold_on_all_days():
    returns, _ = simulate_linked_market()
    returns.iloc[:40, returns.columns.get_loc("X_CLASS")] = returns["S20"].iloc[:40]
    assert "X_CLASS" not in find_parents(returns)


def test_links_survive_missing_days_and_the_longer_history_is_the_parent():
    returns, _ = simulate_linked_market(n_days=250)
    returns = add_linked_assets(returns, {"A_NEW": ({"S10": 1.0}, 3e-4)})
    returns.loc[returns.index[:-25], "A_NEW"] = np.nan
    returns.loc[returns.index[5::17], ["X_FUND", "X_TRACKER"]] = np.nan
    # The return after a missing price spans two days.
    returns.loc[returns.index[8::20], "X_CLASS"] += returns["X_CLASS"].iloc[7::20].to_numpy()
    returns.loc[returns.index[7::20], "X_CLASS"] = np.nan
    model = fit_model(returns)
    expected = {name: set(parents) for name, (parents, _) in STOCK_LINKS.items()}
    parents = {name: set(values) for name, values in get_coefficients(model).items()}
    assert parents == expected | {"A_NEW": {"S10"}}
    assert model.portfolio_volatility({"X_CLASS": 1, "S00": -1}) == pytest.approx(1e-3, rel=0.2)


def test_identical_columns_form_no_cycle():
    returns = simulate_market(5, 60).returns
    returns[["T1", "T2", "T3"]] = np.repeat(returns[["S0"]].to_numpy(), 3, axis=1)
    model = fit_model(returns)
    assert set(model.links["asset"]) == {"T1", "T2", "T3"}
    assert np.linalg.eigvalsh(model.to_dense())[0] > 0
    assert_close(model.matvec(model.solve(np.arange(8.0))), np.arange(8.0), 1e-7)


def test_delisted_cash_and_excluded_assets_are_not_parents():
    returns, _ = simulate_linked_market()
    returns.loc[returns.index[-30:], "S00"] = np.nan
    returns.insert(3, "CASH", 0.0)
    model = fit_model(returns, cash=["CASH"], estimation=returns.columns.drop("S01"))
    coefficients = get_coefficients(model)
    assert set(coefficients) == {"S01", "X_FUND", "X_TRACKER"}
    assert coefficients["S01"] == {"X_COPY": pytest.approx(1)}
    assert model.volatility["CASH"] == 0


def test_links_are_independent_of_column_order():
    returns, _ = simulate_linked_market()
    reordered = fit_model(returns.iloc[:, ::-1]).subset(returns.columns)
    assert_close(reordered.to_dense(), fit_model(returns).to_dense(), 1e-12)


def test_folds_and_their_returns_obey_the_links():
    model = fit_model(simulate_linked_market()[0])
    for name, (coefficients, _) in STOCK_LINKS.items():
        spread = pd.Series(get_coefficients(model)[name] | {name: -1})
        expected = model.portfolio_volatility(spread)
        assert set(coefficients) < set(spread.index)
        realized = ((model.rescaled_returns[spread.index] @ spread) ** 2).mean() ** 0.5
        assert realized == pytest.approx(expected)
        for fold in model.folds:
            assert fold.model.portfolio_volatility(spread) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_exact_combinations_give_a_model_that_solves_and_compresses(seed):
    rng = np.random.default_rng(seed)
    stocks = simulate_market(4 + 7 * seed, 90, 2, seed).returns.to_numpy()
    fund = stocks @ rng.dirichlet(np.ones(stocks.shape[1]))
    returns = np.column_stack([stocks, stocks[:, 0], -stocks[:, -1], stocks.mean(axis=1), fund])
    model = fit_model(returns)
    assert model.links["asset"].nunique() >= 3
    ones = np.ones(returns.shape[1])
    for risk in model, model.compress(6):
        assert_close(risk.matvec(risk.solve(ones)), ones, 1e-7)
