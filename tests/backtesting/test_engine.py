"""The walk-forward loop: parallel execution and error reporting."""

import pytest
from sklearn.covariance import EmpiricalCovariance

from gpu_mlrisk import Prices, backtest, evaluate
from tests.helpers.backtests import ESTIMATOR, SCHEDULE


@pytest.mark.parametrize("run_test", [backtest, evaluate])
def test_dask_result_is_identical_to_local_result(client, price_tables, run_test):
    dask_result = run_test(Prices(**price_tables), ESTIMATOR, **SCHEDULE, client=client)
    local_result = run_test(Prices(**price_tables), ESTIMATOR, **SCHEDULE)
    assert dask_result.summary.equals(local_result.summary)
    assert dask_result.returns.equals(local_result.returns)


def test_fit_error_names_block_date(price_tables):
    with pytest.raises(ValueError, match=r"from 2020-02-03: .* definite"):
        evaluate(Prices(**price_tables), EmpiricalCovariance())
