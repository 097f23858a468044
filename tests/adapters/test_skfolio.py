"""The skfolio covariance estimator and prior."""

import numpy as np
import pytest

from gpu_mlrisk import AdaptiveCovariance, min_variance, read_returns, simulate_market
from tests.helpers.oracle import assert_close
from tests.helpers.paths import ROOT

pytest.importorskip("skfolio")

from skfolio import RiskMeasure
from skfolio.moments import EWMu, ShrunkMu
from skfolio.optimization import MeanRisk, ObjectiveFunction
from skfolio.prior import EmpiricalPrior

from gpu_mlrisk.adapters.skfolio import RiskCovariance, RiskPrior


@pytest.fixture(params=["covariance", "prior"])
def optimizer(request):
    if request.param == "prior":
        return MeanRisk(prior_estimator=RiskPrior(n_factors=15))
    return MeanRisk(prior_estimator=EmpiricalPrior(EWMu(min_observations=1), RiskCovariance()))


def test_mean_risk_finds_minimum_variance(optimizer, returns, assert_optimal):
    assert_optimal(optimizer.fit(returns).weights_, 0.01)


def test_walk_forward_refits_on_each_training_window(optimizer, returns):
    from skfolio.model_selection import WalkForward, cross_val_predict

    portfolios = cross_val_predict(optimizer, returns, cv=WalkForward(test_size=20, train_size=30))
    assert len(portfolios) == 3
    risk_model = AdaptiveCovariance().fit(returns[40:70]).risk_model_
    optimal_variance = risk_model.variance(min_variance(risk_model, long_only=True).weights)
    assert risk_model.variance(portfolios[2].weights) < 1.02 * optimal_variance


@pytest.mark.parametrize("encoding", ["missing", "masked", "forward-filled", "array"])
def test_delisted_asset_gets_no_weight(optimizer, delisted_returns, encoding):
    data = {"forward-filled": delisted_returns.fillna(0), "array": delisted_returns.to_numpy()}
    parameters = {"active_mask": delisted_returns.notna()} if encoding == "masked" else {}
    weights = optimizer.fit(data.get(encoding, delisted_returns), **parameters).weights_
    assert weights[7] == 0
    assert weights.sum() == pytest.approx(1)


def test_asset_delisted_before_a_forward_filled_window_gets_no_weight(optimizer, returns):
    assert optimizer.fit(returns.assign(S07=0.0)).weights_[7] == 0


def test_mask_excludes_an_asset_on_its_first_inactive_day(optimizer, returns):
    largest_index = optimizer.fit(returns).weights_.argmax()
    active_mask = np.ones(returns.shape, bool)
    active_mask[-1, largest_index] = False
    assert optimizer.fit(returns, active_mask=active_mask).weights_[largest_index] == 0


def test_mask_of_another_shape_is_rejected(returns):
    with pytest.raises(ValueError, match=r"active_mask must have shape \(90, 60\)"):
        RiskPrior().fit(returns, active_mask=np.ones(60, bool))


def test_partial_fit_equals_fit_on_all_rows(optimizer, delisted_returns):
    for batch in delisted_returns[:50], delisted_returns[50:]:
        optimizer.partial_fit(batch, active_mask=batch.notna())
    online_weights = optimizer.weights_
    optimizer.fit(delisted_returns, active_mask=delisted_returns.notna())
    assert online_weights == pytest.approx(optimizer.weights_, abs=1e-6)


def test_mu_estimator_that_rejects_nan_accepts_cleaned_returns(returns):
    returns.iloc[40:42, 3] = 9, -0.9
    prior = RiskPrior(mu_estimator=ShrunkMu()).fit(returns)
    assert np.abs(prior.return_distribution_.mu).max() < 0.01


@pytest.mark.parametrize(("n_assets", "n_days"), [(200, 21), (10, 300)])
def test_scenarios_have_the_moments_of_the_prior(n_assets, n_days):
    returns = simulate_market(n_assets, n_days, 3).returns
    returns.iloc[:10, 0] = np.nan
    returns.iloc[:, 1] = returns.iloc[:, 2]
    distribution = RiskPrior().fit(returns).return_distribution_
    assert_close(np.cov(distribution.returns.T), distribution.covariance, 1e-6)
    assert_close(distribution.returns.mean(axis=0), distribution.mu, 1e-6)


def test_scenarios_of_a_long_history_keep_its_crash():
    returns = simulate_market(10, 300, 3).returns
    returns.iloc[200] -= 0.1
    scenarios = RiskPrior().fit(returns).return_distribution_.returns
    assert scenarios.shape == returns.shape
    assert scenarios[200].mean() == pytest.approx(returns.iloc[200].mean(), rel=0.3)


def test_scenarios_are_the_rescaled_days():
    returns = simulate_market(10, 400, 3).returns
    returns.iloc[:200] *= 3
    prior = RiskPrior().fit(returns)
    scenarios = prior.return_distribution_.returns.mean(axis=1)
    assert np.corrcoef(scenarios, prior.risk_model_.rescaled_returns.mean(axis=1))[0, 1] > 0.999
    assert scenarios[:200].std() < 2 * scenarios[200:].std()


def test_scenarios_of_a_short_history_have_the_expected_shortfall_of_the_model():
    prior = RiskPrior().fit(simulate_market(200, 21, 3).returns)
    distribution, weights = prior.return_distribution_, np.full(200, 1 / 200)
    losses = np.sort((distribution.mu - distribution.returns) @ weights)
    shortfall = prior.risk_model_.expected_shortfall(weights, level=0.975)
    assert losses[-30:].mean() == pytest.approx(shortfall, rel=0.12)


def test_missing_return_in_a_crash_follows_the_market():
    returns = simulate_market(10, 300, 3).returns
    returns.iloc[200] -= 0.1
    returns.iloc[200, 0] = np.nan
    scenarios = RiskPrior().fit(returns).return_distribution_.returns
    assert scenarios[200, 0] < -0.03


def test_cvar_does_not_favor_a_late_listing():
    returns = read_returns(ROOT / "tests/inputs/reports/prices_late_listing.csv")
    optimizer = MeanRisk(risk_measure=RiskMeasure.CVAR, prior_estimator=RiskPrior()).fit(returns)
    scenarios = optimizer.prior_estimator_.return_distribution_.returns
    assert optimizer.weights_[0] < 0.1
    assert 0.27 < scenarios[:, 0].std() * 252**0.5 < 0.34


@pytest.mark.parametrize("limit", [1e-4, 1e-3])
def test_tracking_error_limit_holds_under_the_model(returns, limit):
    optimizer = MeanRisk(prior_estimator=RiskPrior(), max_tracking_error=limit)
    optimizer.fit(returns, returns.mean(axis=1))
    risk_model = optimizer.prior_estimator_.risk_model_
    tracking_error = risk_model.tracking_error(optimizer.weights_, np.full(60, 1 / 60))
    assert tracking_error == pytest.approx(limit, rel=0.1)


def test_tracking_error_over_few_days_requires_benchmark_weights(returns):
    returns, benchmark = returns[:21], np.full(60, 1 / 60)
    with (
        pytest.warns(UserWarning, match=r"21 days.*60 assets.*target_weights"),
        pytest.raises(ValueError, match=r"broadcast|shape"),
    ):
        MeanRisk(prior_estimator=RiskPrior(), max_tracking_error=1e-4).fit(
            returns, returns @ benchmark
        )
    optimizer = MeanRisk(
        ObjectiveFunction.MAXIMIZE_RETURN,
        prior_estimator=RiskPrior(),
        target_weights=benchmark,
        max_standard_deviation=1e-4,
    ).fit(returns)
    risk_model = optimizer.prior_estimator_.risk_model_
    assert risk_model.tracking_error(optimizer.weights_, benchmark) == pytest.approx(1e-4, rel=0.01)


def test_unused_benchmark_over_few_days_does_not_change_weights(returns):
    returns = returns[:21]
    expected = MeanRisk(prior_estimator=RiskPrior()).fit(returns).weights_
    with pytest.warns(UserWarning, match="y is ignored"):
        optimizer = MeanRisk(prior_estimator=RiskPrior()).fit(returns, returns.mean(axis=1))
    assert optimizer.weights_ == pytest.approx(expected)
