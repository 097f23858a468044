"""The connectedness fit against the paper's training algorithm, and on a large universe."""

import numba
import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import Connectedness, read_returns, simulate_market
from gpu_mlrisk.connectedness.objective import Objective, ParameterLayout
from gpu_mlrisk.connectedness.training_data import TrainingData
from gpu_mlrisk.data.panel import build_panel

from .conftest import measure_min_seconds

PENALTY = 1.0
N_EPOCHS = 100
LEARNING_RATES = 4.8 / 2.0 ** np.arange(12)


@numba.njit(fastmath=True)
def run_sgd_epoch(returns, index_returns, weights, active_returns, factors, learning_rate, days):
    """Apply the published updates in place. They treat the residuals as constants.

    `factors` is the paper's P, with the index in the last row. The paper updates every row of P for
    each stock and day. Batching a day's stocks costs n_assets times less, in the same direction.
    """
    n_assets = len(active_returns)
    decay = 1 - learning_rate * PENALTY / len(index_returns)
    for day in days:
        stock_factors = factors[:-1]
        index_factors = factors[-1].copy()
        residuals = (
            returns[day] - active_returns - index_returns[day] * (stock_factors @ index_factors)
        )
        exposures = residuals @ stock_factors + index_returns[day] * index_factors
        scaled_errors = np.empty(n_assets)
        for k in range(n_assets):
            prediction = (
                active_returns[k]
                + stock_factors[k] @ exposures
                - residuals[k] * (stock_factors[k] @ stock_factors[k])
            )
            scaled_errors[k] = learning_rate * weights[day, k] * (returns[day, k] - prediction)
        projected_errors = scaled_errors @ stock_factors
        for k in range(n_assets):
            # The curvature in active_returns is about 1,000 times that in factors.
            active_returns[k] = decay * active_returns[k] + 1e-3 * scaled_errors[k]
            for column in range(factors.shape[1]):
                factors[k, column] = (
                    factors[k, column] * (decay - 2 * scaled_errors[k] * residuals[k])
                    + scaled_errors[k] * exposures[column]
                    + residuals[k] * projected_errors[column]
                )
        factors[-1] = decay * index_factors + index_returns[day] * projected_errors


def fit_with_sgd(data, initial_learning_rate):
    """Return `theta` after `N_EPOCHS`, starting from the sample covariance's Cholesky factor."""
    factors = np.linalg.cholesky(np.cov(np.column_stack([data.returns, data.index_returns]).T))
    active_returns = np.zeros(len(factors) - 1)
    rng = np.random.default_rng(0)
    for epoch in range(N_EPOCHS):
        run_sgd_epoch(
            data.returns,
            data.index_returns,
            data.sample_weights,
            active_returns,
            factors,
            initial_learning_rate * (1 - epoch / N_EPOCHS),
            rng.permutation(data.n_days),
        )
    return np.column_stack([np.append(active_returns, 0), factors])


@pytest.mark.parametrize("weighting", ["tail", "uniform"])
@pytest.mark.parametrize(
    ("sector", "end_date"), [("Financials", "2006-12-29"), ("Energy", "2009-12-31")]
)
@pytest.mark.filterwarnings("ignore::gpu_mlrisk.BadTickWarning")
def test_fit_reaches_sgd_loss_ten_times_faster(
    run_benchmark, record_metric, real_data, weighting, sector, end_date
):
    data_directory = real_data / "sp500"
    sectors = pd.read_csv(data_directory / "sectors.csv", index_col=0)["sector"]
    returns = read_returns(data_directory / "close.parquet", as_of=end_date)
    returns = returns[sectors.index[sectors == sector]].tail(500).dropna(axis=1)
    index_returns = read_returns(data_directory / "index.parquet")
    data = TrainingData.from_panel(build_panel(returns), index_returns, weighting, on_device=False)
    objective = Objective(ParameterLayout("factored", returns.shape[1] + 1), data, PENALTY)
    with np.errstate(all="ignore"):  # the search includes learning rates that diverge
        losses = {rate: objective(fit_with_sgd(data, rate))[0] for rate in LEARNING_RATES}
    sgd_loss, best_rate = min((loss, rate) for rate, loss in losses.items() if np.isfinite(loss))
    sgd_seconds = measure_min_seconds(lambda: fit_with_sgd(data, best_rate))

    estimator = Connectedness("factored", weighting, penalty=PENALTY, backend="numpy")
    loss_curve = np.array(estimator.fit(returns, index=index_returns).loss_curve_)
    assert loss_curve[-1] <= sgd_loss
    estimator.max_iter = max(1, int(np.argmax(loss_curve <= sgd_loss)))
    fit_seconds = run_benchmark(lambda: estimator.fit(returns, index=index_returns))
    record_metric(
        "speedup",
        sgd_seconds / fit_seconds,
        at_least=10,
        fit_seconds=fit_seconds,
        sgd_seconds=sgd_seconds,
        n_iterations=estimator.max_iter,
        learning_rate=best_rate,
        sgd_loss=sgd_loss,
        final_loss=loss_curve[-1],
    )


@pytest.mark.parametrize("options", [(), ("factored", "tail")], ids=["default", "FAC"])
def test_fit_of_2000_assets_takes_under_a_minute(benchmark, record_metric, options):
    benchmark.pedantic(Connectedness(*options).fit, (simulate_market(2000, 500).returns,))
    record_metric("seconds, with cross-validation", benchmark.stats["min"], at_most=60)
