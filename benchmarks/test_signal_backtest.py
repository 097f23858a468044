"""A limit on the tracking error holds out of sample, on real prices."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, backtest, read_prices


@pytest.mark.parametrize("long_only", [True, False], ids=["long_only", "long_short"])
@pytest.mark.parametrize("panel", ["sp500", "us"])
def test_tracking_error_limit_holds(benchmark, record_metric, real_data, panel, long_only):
    prices = read_prices(real_data / panel)
    close = prices.close
    signal = np.random.default_rng(0).normal(0, 5e-4, close.shape)
    keywords = {
        "expected_returns": pd.DataFrame(signal, close.index, close.columns),
        "universe": 500,
        "benchmark": "equal",
        "max_tracking_error": 0.04 / 252**0.5,
        "long_only": long_only,
    }
    result = benchmark.pedantic(backtest, (prices, {"adaptive": AdaptiveCovariance()}), keywords)
    print(result)
    summary = result.summary.loc["adaptive"]
    record_metric(
        "tracking error %",
        summary["tracking error %"],
        at_least=3.4,
        at_most=4.6,
        forecast=summary["forecast tracking error %"],
        rebalances=result.settings["blocks"],
        infeasible=(result.rebalances["adaptive"]["status"] != "optimal").sum(),
    )
