"""The Kupiec and Christoffersen tests, and their table in `evaluate`."""

import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import EmpiricalCovariance

from gpu_mlrisk import evaluate, simulate_prices
from gpu_mlrisk.backtesting.breaches import compute_christoffersen_p_value, compute_kupiec_p_value


@pytest.mark.parametrize("breach_count", [0, 2, 10, 250])
def test_kupiec_is_a_binomial_likelihood_ratio(breach_count):
    best, null = stats.binom.logpmf(breach_count, 250, [breach_count / 250, 0.01])
    p_value = compute_kupiec_p_value(np.arange(250) < breach_count, 0.99)
    assert p_value == pytest.approx(stats.chi2.sf(2 * (best - null), 1))


def test_christoffersen_is_a_g_test_of_the_transitions():
    is_breach = np.isin(np.arange(250), [10, 11, 12, 100, 249])
    expected = stats.chi2_contingency([[242, 3], [2, 2]], False, "log-likelihood").pvalue
    assert compute_christoffersen_p_value(is_breach) == pytest.approx(expected)
    assert expected < 0.01


@pytest.mark.parametrize("is_breach", [[False], [False] * 50, [True] * 50])
def test_constant_series_does_not_reject_independence(is_breach):
    assert compute_christoffersen_p_value(np.array(is_breach)) == pytest.approx(1)


def test_evaluate_counts_the_breaches_of_each_block(tmp_path):
    prices, _ = simulate_prices(n_assets=4, n_days=600, n_industries=2)
    result = evaluate(prices, {"sample": EmpiricalCovariance()}, lookback=10, hold=5)
    losses = -np.log(prices.close).diff().mean(axis=1)
    start = losses.index.get_loc(result.returns.index[0])
    rows = start + np.arange(len(result.returns))
    volatility = losses.rolling(10).std(ddof=0).to_numpy()[rows - (rows - start) % 5 - 1]
    student = stats.t(6, scale=(4 / 6) ** 0.5)
    scores, quantile = losses.to_numpy()[rows] / volatility, student.ppf(0.99)
    row = result.breaches.loc["sample, equal weight"]
    assert row["breaches %"] == pytest.approx(100 * (scores > quantile).mean())
    shortfall = student.expect(lb=quantile, conditional=True)
    assert row["loss / ES"] == pytest.approx(scores[scores > quantile].mean() / shortfall)
    assert result.breaches.loc["sample, optimised", "Kupiec p"] < 0.01
    result.save(tmp_path / "result.html")
    assert "Kupiec p" in repr(result)
    assert "Kupiec p" in (tmp_path / "result.html").read_text()
