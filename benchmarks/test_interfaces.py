"""File reading against Polars and Arrow, and skfolio's factor prior against its dense prior."""

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

from gpu_mlrisk import min_variance, read_returns, simulate_market

from .conftest import measure_min_seconds


def pivot_to_wide(table):
    return table.pivot(index="date", columns="ticker")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("layout", ["wide", "long"])
def test_read_returns_has_low_overhead(run_benchmark, record_metric, tmp_path, layout, suffix):
    polars = pytest.importorskip("polars")
    prices = (100 * np.exp(simulate_market(5000, 2500).returns.cumsum() / 2)).round(4)
    path = tmp_path / f"prices.{suffix}"
    table = polars.from_pandas(prices.reset_index())
    table = table.with_columns(polars.col("date").cast(polars.Date))
    if layout == "long":
        table = table.unpivot(index="date", variable_name="ticker", value_name="close")
    getattr(table, f"write_{suffix}")(path)
    del table

    def read_with_polars():
        table = getattr(polars, f"read_{suffix}")(path)
        # Polars' pivot takes minutes on 5,000 columns.
        return pivot_to_wide(table.to_pandas()) if layout == "long" else table

    def read_with_arrow():
        table = pyarrow.csv.read_csv(path).to_pandas() if suffix == "csv" else pd.read_parquet(path)
        return pivot_to_wide(table) if layout == "long" else table

    seconds = run_benchmark(lambda: read_returns(path))
    peer_seconds = {
        "polars": measure_min_seconds(read_with_polars),
        "arrow and pandas": measure_min_seconds(read_with_arrow),
    }
    ratio = seconds / min(peer_seconds.values())
    record_metric("times the fastest bare read", ratio, at_most=1.5, ours=seconds, **peer_seconds)


def test_skfolio_factor_prior_is_faster_than_dense_prior(run_benchmark, record_metric):
    pytest.importorskip("skfolio")
    from skfolio.optimization import MeanRisk
    from skfolio.prior import EmpiricalPrior

    from gpu_mlrisk.adapters.skfolio import RiskCovariance, RiskPrior

    returns = simulate_market(2000, 63).returns
    optimizer = MeanRisk(prior_estimator=RiskPrior())
    seconds = run_benchmark(lambda: optimizer.fit(returns))
    dense_optimizer = MeanRisk(
        prior_estimator=EmpiricalPrior(covariance_estimator=RiskCovariance())
    )
    dense_seconds = measure_min_seconds(lambda: dense_optimizer.fit(returns))
    model = optimizer.prior_estimator_.risk_model_
    optimal_variance = model.variance(min_variance(model, long_only=True).weights)
    excess_variance = model.variance(optimizer.weights_) / optimal_variance - 1
    assert excess_variance < 0.02
    details = {"ours": seconds, "dense": dense_seconds, "excess": excess_variance}
    record_metric("times the dense route", dense_seconds / seconds, at_least=10, **details)
