"""Universe selection, schedule validation and the absence of look-ahead."""

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import LedoitWolf

from gpu_mlrisk import Prices, backtest, evaluate
from gpu_mlrisk.backtesting.blocks import RebalanceSchedule
from tests.helpers.backtests import ESTIMATOR, SCHEDULE, START_ROWS
from tests.helpers.oracle import assert_close


def test_universe_ranks_by_mean_traded_value_over_days_with_volume(price_tables):
    close = price_tables["close"].iloc[:, :4]
    # S00 has the largest mean and the smallest sum, since it has a volume on one day in five.
    volume = [400, 300, 200, 150] / close
    volume.iloc[np.arange(44) % 5 > 0, 0] = np.nan
    blocks = list(RebalanceSchedule.from_prices(Prices(close, volume=volume), 10, 6, 2, None))
    assert [block.start_row for block in blocks] == list(START_ROWS)
    for block in blocks:
        assert list(block.lookback_returns.columns) == ["S00", "S01"]
        assert_close(block.traded_value, [400, 300])


@pytest.mark.parametrize("run_test", [backtest, evaluate])
@pytest.mark.parametrize("row", [17, 20, 23])
def test_returns_do_not_depend_on_later_prices(price_tables, run_test, row):
    price_tables["close"].iloc[row - 1, :4] *= 0.01  # bad ticks only if the price reverts
    original_returns = run_test(Prices(**price_tables), ESTIMATOR, **SCHEDULE).returns
    rng = np.random.default_rng(0)
    for table in price_tables.values():
        table.iloc[row:] *= rng.lognormal(0, 0.1, table.iloc[row:].shape)
        table.iloc[row:, :4] *= 0.01
        table.iloc[row:, 4:9] = np.nan
    modified_returns = run_test(Prices(**price_tables), ESTIMATOR, **SCHEDULE).returns
    day_index = row - START_ROWS[0]
    assert_close(modified_returns.iloc[:day_index], original_returns.iloc[:day_index], 1e-12)
    assert (modified_returns.iloc[day_index] != original_returns.iloc[day_index]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"lookback": 40}, "needs 41 days"), ({"start": "soon"}, "start must be a date")],
)
def test_invalid_schedule_raises_value_error(price_tables, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(Prices(**price_tables), ESTIMATOR, **options)


@pytest.mark.parametrize("row", [16, 17, 20, 40])
@pytest.mark.parametrize("factor", [1 / 2, 1 / 4, 10, 100])
def test_unadjusted_split_changes_neither_the_fit_nor_the_result(price_tables, row, factor):
    close = price_tables["close"] ** 0.5  # halves the volatility
    expected = evaluate(Prices(close), LedoitWolf(), **SCHEDULE)
    close.iloc[row:, 3] *= factor
    result = evaluate(Prices(close), LedoitWolf(), **SCHEDULE)
    assert_close(result.returns, expected.returns)
    assert_close(result.summary, expected.summary)
    assert result.events["asset-days with a split or a unit change removed"] == 1


def test_crash_is_booked_but_its_confirmation_is_not_in_the_lookback(price_tables):
    close = price_tables["close"] ** 0.25
    close.iloc[22:, 3] /= 2
    calm_blocks = list(RebalanceSchedule.from_prices(Prices(close), 10, 6, 30, None))
    close.iloc[23:, 3] *= np.resize([0.85, 1, 0.9, 1.05], 21)
    blocks = list(RebalanceSchedule.from_prices(Prices(close), 10, 6, 30, None))
    assert blocks[2].start_row == 23
    assert blocks[2].lookback_returns.equals(calm_blocks[2].lookback_returns)
    crash = np.log(close).diff().iloc[22, 3]
    assert blocks[1].log_returns[-1, 3] == pytest.approx(crash)
    assert blocks[3].lookback_returns.loc[close.index[22], "S03"] == pytest.approx(crash)
    assert calm_blocks[1].log_returns[-1, 3] == pytest.approx(crash + np.log(2))


def test_halted_asset_and_halved_tick_are_excluded_from_the_universe(price_tables):
    close = price_tables["close"]
    close.iloc[16:23, 3] = close.iloc[15, 3]
    close.iloc[19, 4] /= 2
    block = list(RebalanceSchedule.from_prices(Prices(close), 10, 6, 30, None))[2]
    assert list(close.columns.difference(block.lookback_returns.columns)) == ["S03", "S04"]
    assert block.n_excluded_assets == 1


def test_weekend_rows_of_one_asset_do_not_change_the_result(price_tables):
    close = price_tables["close"].iloc[:, :5]
    with_weekends = close.asfreq("D")
    with_weekends["S00"] = with_weekends["S00"].interpolate()
    result = evaluate(Prices(with_weekends), LedoitWolf(), **SCHEDULE)
    assert_close(result.summary, evaluate(Prices(close), LedoitWolf(), **SCHEDULE).summary)


@pytest.mark.parametrize(("frequency", "periods_per_year"), [("W", 52), ("ME", 12), ("D", 365)])
@pytest.mark.parametrize(
    ("run_test", "metric", "exponent"),
    [(evaluate, "volatility %", 0.5), (backtest, "Sharpe ratio", 0.5), (backtest, "ROC %", 1)],
)
def test_metrics_are_annualized_by_the_frequency_of_the_dates(
    price_tables, frequency, periods_per_year, run_test, metric, exponent
):
    daily_value = run_test(Prices(**price_tables), LedoitWolf(), **SCHEDULE).summary[metric].item()
    for table in price_tables.values():
        table.index = pd.date_range("2020-01-01", periods=44, freq=frequency)
    result = run_test(Prices(**price_tables), LedoitWolf(), **SCHEDULE)
    assert result.settings["periods_per_year"] == periods_per_year
    expected = daily_value * (periods_per_year / 252) ** exponent
    assert result.summary[metric].item() == pytest.approx(expected)
