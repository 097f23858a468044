"""Value at risk and expected shortfall, against closed forms, quadrature and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from gpu_mlrisk import AdaptiveCovariance, RiskModel, simulate_market
from gpu_mlrisk.model.risk_model import Fold
from tests.helpers.oracle import assert_close
from tests.helpers.paths import ROOT


def build_model(returns, covariance=None):
    """Return a dense model whose stored days are the (n_days, n_assets) `returns`."""
    covariance = pd.DataFrame(returns).cov() if covariance is None else covariance
    model = RiskModel.from_covariance(covariance, backend="numpy")
    return model.with_folds([Fold(model, np.where(np.isnan(returns), -0.0, returns))])


def draw_skewed_returns(shape, seed=0):
    """Return draws with mean 0, variance 1 and a long left tail."""
    return (4 - np.random.default_rng(seed).gamma(4, size=shape)) / 2


@pytest.fixture(scope="module")
def volatile_returns():
    """A year that ends in 10 days of triple volatility."""
    returns = simulate_market(30, 252, 3, seed=2).returns
    returns.iloc[-10:] *= 3
    return returns


@pytest.fixture(scope="module")
def model(volatile_returns):
    return AdaptiveCovariance(backend="numpy").fit(volatile_returns).risk_model_


@pytest.fixture
def portfolios(model):
    weights = np.random.default_rng(0).normal(size=(30, 3)) + np.array([0, 0.4, 5])
    return pd.DataFrame(weights, model.assets, ["neutral", "tilted", "long"])


@pytest.mark.parametrize("level", [0.6, 0.95, 0.99, 0.9999])
def test_model_without_days_is_student_t(level):
    model = RiskModel.from_covariance([[4.0, 1.0], [1.0, 9.0]])
    student = stats.t(6, scale=(11 * 4 / 6) ** 0.5)
    quantile = student.ppf(level)
    shortfall = student.expect(lb=quantile, conditional=True)
    assert model.value_at_risk([1, -1], level) == pytest.approx(quantile, rel=1e-6)
    assert model.expected_shortfall([1, -1], level) == pytest.approx(shortfall, rel=1e-6)


@pytest.mark.parametrize(
    "oracle", [stats.norm(), stats.t(5, scale=0.6**0.5), stats.gamma(4, -2, 0.5)]
)
def test_long_history_gives_the_tail_of_its_distribution(oracle):
    losses = oracle.ppf((np.arange(5000) + 0.5) / 5000)
    model = build_model(0.3 - losses[:, None])
    quantile = oracle.ppf(0.99)
    shortfall = oracle.expect(lb=quantile, conditional=True)
    assert model.value_at_risk([1]) == pytest.approx(quantile, rel=0.03)
    assert model.expected_shortfall([1]) == pytest.approx(shortfall, rel=0.03)


@pytest.mark.parametrize("degrees", [4, 8])
def test_degrees_of_freedom_are_fitted(degrees):
    returns = stats.t(degrees).ppf((np.arange(5000) + 0.5) / 5000)[:, None]
    distribution = build_model(returns).loss_distribution([1])
    assert distribution.degrees_of_freedom == pytest.approx(degrees, rel=0.1)


def test_short_history_has_losses_beyond_its_worst_day():
    returns = np.tile([[0.01], [-0.01]], (10, 1))
    assert 0.023 < build_model(returns).value_at_risk([1]) < 0.028


@pytest.mark.parametrize("periods", [5, 21, 252])
def test_several_periods_match_a_sum_of_independent_days(periods):
    model = build_model(draw_skewed_returns((20000, 1)))
    oracle = stats.gamma(4 * periods, -2 * periods, 0.5)
    assert model.value_at_risk([1], periods=periods) == pytest.approx(oracle.ppf(0.99), rel=0.04)
    assert model.value_at_risk([1], periods=periods) < 0.93 * periods**0.5 * model.value_at_risk(
        [1]
    )


@pytest.mark.parametrize("periods", [0.5, 1, 10])
def test_density_has_the_reported_moments_and_tail(model, portfolios, periods):
    distribution = model.loss_distribution(portfolios["tilted"], periods)
    volatility, quantile = distribution.volatility, distribution.value_at_risk()
    losses = volatility * np.sinh(np.linspace(-6, 6, 601))
    density = distribution.density(losses).to_numpy()
    moments = [integrate.simpson(density * (losses / volatility) ** k, x=losses) for k in range(3)]
    assert moments == pytest.approx([1, 0, 1], abs=1e-3)
    assert distribution.exceedance_probability(quantile) == pytest.approx(0.01)
    tail_loss = integrate.quad(lambda x: x * distribution.density(x), quantile, np.inf)[0]
    assert distribution.expected_shortfall() == pytest.approx(tail_loss / 0.01, rel=1e-5)


@given(
    st.integers(0, 1000),
    st.sampled_from([2, 6, 30, 300]),
    st.floats(0.501, 1 - 1e-9),
    st.floats(0.1, 1000),
)
def test_figures_rise_with_the_level(seed, n_days, level, periods):
    rng = np.random.default_rng(seed)
    returns = rng.standard_t(1.5, (n_days, 3))
    covariance = np.diag(returns.var(axis=0))
    returns[rng.random(returns.shape) < 0.2] = np.nan
    distribution = build_model(returns, covariance).loss_distribution(rng.normal(size=3), periods)
    low, high = level, (1 + level) / 2
    quantile = distribution.value_at_risk(low)
    assert distribution.exceedance_probability(quantile) == pytest.approx(1 - level, rel=1e-6)
    assert quantile < distribution.value_at_risk(high) < distribution.expected_shortfall(high)
    assert quantile < distribution.expected_shortfall(low) < distribution.expected_shortfall(high)


@pytest.mark.parametrize("name", ["neutral", "tilted", "long"])
@pytest.mark.parametrize("periods", [1, 10])
def test_contributions_are_weights_times_derivatives(model, portfolios, name, periods):
    weights = portfolios[name].to_numpy()
    table = model.tail_contributions(weights, 0.975, periods).loc[model.assets]
    steps = 1e-4 * np.diag(weights)
    for figure in "value_at_risk", "expected_shortfall":
        compute = getattr(model, figure)
        above, below = (compute(weights[:, None] + s, 0.975, periods) for s in (steps, -steps))
        assert_close(table[figure].to_numpy(), (above - below).to_numpy() / 2e-4, 1e-5)
        assert table[figure].sum() == pytest.approx(compute(weights, 0.975, periods))


def test_contributions_of_groups_and_active_weights(model, portfolios):
    weights, benchmark = portfolios["long"], portfolios["tilted"]
    groups = pd.Series(np.arange(30) % 3, model.assets)
    table = model.tail_contributions(weights, benchmark=benchmark, groups=groups)
    expected = model.tail_contributions(weights - benchmark).groupby(groups).sum()
    assert_close(table.sort_index().to_numpy(), expected.to_numpy(), 1e-12)
    assert table["expected_shortfall"].is_monotonic_decreasing


def test_batch_equals_single_portfolios(model, portfolios):
    benchmark = {"S01": 1.0}
    batch = model.expected_shortfall(portfolios, benchmark=benchmark)
    for name, weights in portfolios.items():
        active_weights = weights.sub(pd.Series(benchmark), fill_value=0)
        assert batch[name] == pytest.approx(model.expected_shortfall(active_weights))
    assert model.value_at_risk(1e9 * portfolios).tolist() == pytest.approx(
        (1e9 * model.value_at_risk(portfolios)).tolist()
    )
    distribution = model.loss_distribution(portfolios)
    assert distribution.density([0, 1]).columns.equals(portfolios.columns)
    assert_close(distribution.historical_losses.std(ddof=0), distribution.volatility, 1e-12)


def test_subset_and_copies_give_the_same_figures(model, tmp_path):
    weights = {"S01": 0.7, "S05": 0.5, "S20": -0.2}
    model.save(tmp_path / "model.npz")
    copies = model.subset(list(weights)), RiskModel.load(tmp_path / "model.npz")
    for copy in *copies, pickle.loads(pickle.dumps(model)):
        assert copy.value_at_risk(weights) == pytest.approx(model.value_at_risk(weights))


def test_next_period_agrees_with_a_model_of_horizon_one(model, volatile_returns):
    daily_model = AdaptiveCovariance(horizon=1).fit(volatile_returns).risk_model_
    weights = np.full(30, 1 / 30)
    expected = daily_model.portfolio_volatility(weights)
    assert expected > 1.1 * model.portfolio_volatility(weights)
    volatilities = [model.loss_distribution(weights, n).volatility / n**0.5 for n in (1, 5, 21, 63)]
    assert volatilities[0] == pytest.approx(expected, rel=0.03)
    assert volatilities[0] > volatilities[1] > volatilities[2]
    assert volatilities[2:] == pytest.approx([model.portfolio_volatility(weights)] * 2)
    assert daily_model.loss_distribution(weights).volatility == pytest.approx(expected)


def test_late_listing_uses_only_its_own_days():
    returns = draw_skewed_returns((400, 3)) + draw_skewed_returns((400, 1), seed=1)
    covariance = np.cov(returns.T)
    expected = build_model(returns[300:], covariance).expected_shortfall([1, 0, 0])
    returns[:300, 0] = np.nan
    distribution = build_model(returns, covariance).loss_distribution([1, 0, 0])
    assert distribution.expected_shortfall() == pytest.approx(expected)
    assert distribution.n_days == pytest.approx(100)
    assert distribution.historical_losses.isna().sum() == 300


def test_missing_returns_in_a_crash_follow_the_market():
    returns = draw_skewed_returns((250, 50)) + draw_skewed_returns((250, 1), seed=1)
    returns[7] -= 8
    covariance, weights = np.cov(returns.T), np.ones(50)
    expected = build_model(returns, covariance).loss_distribution(weights).historical_losses[7]
    returns[7, :15] = returns[20] = np.nan
    losses = build_model(returns, covariance).loss_distribution(weights).historical_losses
    assert losses[7] == pytest.approx(expected, rel=0.08)
    assert np.isnan(losses[20])


def test_hedge_ignores_the_days_without_one_leg():
    returns = draw_skewed_returns((400, 1)) + 0.05 * draw_skewed_returns((400, 2), seed=1)
    covariance = np.cov(returns.T)
    returns[:100, 1] = np.nan
    assert build_model(returns, covariance).loss_distribution([1, -1]).n_days == 300


def test_days_that_show_no_risk_are_not_used():
    returns = draw_skewed_returns((100, 1)).repeat(2, axis=1)
    covariance = [[1, 0.9], [0.9, 1]]
    expected = RiskModel.from_covariance(covariance).tail_contributions([1, -1])
    assert_close(build_model(returns, covariance).tail_contributions([1, -1]), expected, 1e-12)


def test_cash_has_no_loss(volatile_returns, model):
    returns = volatile_returns.assign(USD=1e-4)
    cash_model = AdaptiveCovariance(backend="numpy").fit(returns, cash=["USD"]).risk_model_
    table = cash_model.tail_contributions({"S01": 0.5, "USD": 0.5})
    expected = model.value_at_risk({"S01": 0.5})
    assert table["value_at_risk"].to_dict() == pytest.approx({"S01": expected, "USD": 0})
    distribution = cash_model.loss_distribution({"USD": 1})
    assert distribution.value_at_risk() == distribution.expected_shortfall() == 0
    assert distribution.exceedance_probability([-1, 0, 1]).tolist() == [1, 0, 0]
    assert not cash_model.tail_contributions({"USD": 1})["expected_shortfall"].any()


def test_every_estimator_has_a_tail(risk):
    weights = np.linspace(-1, 2, len(risk.assets))
    expected = stats.t(6).ppf(0.99) * (4 / 6 * weights @ risk.to_dense() @ weights) ** 0.5
    assert risk.value_at_risk(weights) == pytest.approx(expected)


def test_back_ends_agree(backend):
    returns = simulate_market(12, 30, 2).returns
    returns.iloc[:8, 0] = np.nan
    tables = [
        AdaptiveCovariance(name).fit(returns).risk_model_.tail_contributions(np.ones(12))
        for name in (backend, "numpy")
    ]
    assert_close(*tables, 1e-6)


@pytest.mark.parametrize("name", ["v1_blend", "v1_dense", "v1_ensemble", "v1_low_rank"])
def test_old_files_have_a_tail(name):
    model = RiskModel.load(ROOT / f"tests/saved_models/{name}.npz")
    weights = np.ones(len(model.assets))
    assert 2.3 < model.value_at_risk(weights) / model.portfolio_volatility(weights) < 2.8


@pytest.mark.parametrize("method", ["value_at_risk", "expected_shortfall", "tail_contributions"])
@pytest.mark.parametrize(
    ("name", "value"), [("level", 99), ("level", 0.01), ("level", np.nan), ("periods", 0)]
)
def test_invalid_argument_is_named(model, method, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        getattr(model, method)({"S01": 1}, **{name: value})


def test_spread_of_linked_assets_has_its_own_risk(volatile_returns):
    noise = 1e-3 * np.random.default_rng(0).standard_normal(252)
    returns = volatile_returns.assign(twin=volatile_returns["S01"] + noise)
    model = AdaptiveCovariance(backend="numpy").fit(returns).risk_model_
    weights = {"S01": 1, "twin": -1}
    value_at_risk = model.value_at_risk(weights)
    assert 1.8e-3 < value_at_risk < 2.33e-3 * 3
    assert model.tail_contributions(weights)["value_at_risk"].sum() == pytest.approx(value_at_risk)


def test_proxy_has_a_student_tail_and_changes_no_other_figure(model, portfolios):
    extended = model.add_proxies({"NEW": 1})
    distribution = extended.loss_distribution({"NEW": 1})
    assert distribution.n_days == 0
    assert distribution.value_at_risk() == pytest.approx(2.566 * distribution.volatility, rel=1e-3)
    assert_close(extended.value_at_risk(portfolios), model.value_at_risk(portfolios), 1e-9)
