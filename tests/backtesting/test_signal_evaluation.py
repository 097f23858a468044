"""`backtest` with expected returns, against a ledger in shares whose trades come from Clarabel."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import LedoitWolf

from gpu_mlrisk import AdaptiveCovariance, Prices, backtest, simulate_prices

LOOKBACK, HOLD = 20, 8
TRADE_ROWS = range(LOOKBACK, 60, HOLD)
COSTS = {"linear_cost": 1e-3, "impact_cost": 4e-3, "borrow_cost": 2e-4, "holding_periods": HOLD}


@pytest.fixture
def close():
    return simulate_prices(12, 61, 3)[0].close.copy()


@pytest.fixture
def signal(close):
    values = np.random.default_rng(0).normal(0, 1e-3, close.shape)
    return pd.DataFrame(values, close.index, close.columns)


def run_backtest(close, signal, estimator=None, **options):
    defaults = {"lookback": LOOKBACK, "hold": HOLD, "risk_aversion": 20}
    models = {"model": estimator or LedoitWolf()}
    return backtest(Prices(close), models, expected_returns=signal, **defaults | options)


def run_reference_ledger(close, signal, benchmark_table, max_tracking_error, max_turnover):
    """Return the daily net and benchmark returns, and a row of measures per rebalance."""
    cp = pytest.importorskip("cvxpy")
    marks = close.ffill().to_numpy()
    shares, cash, values = np.zeros(close.shape[1]), 1e6, [1e6]
    benchmark_returns, rebalances = [], []
    for row in TRADE_ROWS:
        window = np.log(close).diff().iloc[row - LOOKBACK + 1 : row + 1]
        is_modeled = window.notna().all().to_numpy()
        root = np.linalg.cholesky(LedoitWolf().fit(window.loc[:, is_modeled]).covariance_)
        benchmark = benchmark_table.iloc[row].to_numpy() * close.iloc[row].notna().to_numpy()
        value = shares @ marks[row] + cash
        weights = cp.Variable(len(shares))
        trades = cp.abs(weights - shares * marks[row] / value)
        active = root.T @ (
            weights[is_modeled] - benchmark[is_modeled] / benchmark[is_modeled].sum()
        )
        cost = COSTS["linear_cost"] * cp.sum(trades) + COSTS["impact_cost"] * cp.sum(trades**1.5)
        objective = signal.iloc[row].to_numpy() @ weights - cp.sum_squares(active) - cost / HOLD
        objective -= COSTS["borrow_cost"] * cp.sum(cp.neg(weights))
        constraints = [cp.sum(weights) == 1, cp.multiply(~is_modeled, weights) == 0]
        constraints.append(100 * cp.norm(active) <= 100 * max_tracking_error)
        if shares.any():
            constraints.append(cp.sum(trades) <= max_turnover)
        cp.Problem(cp.Maximize(1e4 * objective), constraints).solve("CLARABEL")
        rebalances.append((trades.value.sum(), cost.value, np.linalg.norm(active.value)))
        new_shares = weights.value * value / marks[row]
        cash -= (new_shares - shares) @ marks[row] + cost.value * value
        shares, benchmark_shares = new_shares, benchmark / marks[row]
        for previous, current in zip(marks[row : row + HOLD], marks[row + 1 :], strict=False):
            cash -= COSTS["borrow_cost"] * np.maximum(-shares, 0) @ previous
            values.append(shares @ current + cash)
            benchmark_returns.append(benchmark_shares @ current / (benchmark_shares @ previous) - 1)
    return np.diff(values) / values[:-1], np.array(benchmark_returns), np.array(rebalances)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("benchmark_kind", ["equal", "fixed", "dated"])
def test_results_match_reference_ledger(close, signal, benchmark_kind):
    close.iloc[33:, 2] = np.nan  # delisted
    close.iloc[38:40, 5] = np.nan  # suspended, and then outside the universe
    table = pd.DataFrame(np.random.default_rng(1).uniform(1, 3, close.shape), close.index)
    table = table.set_axis(close.columns, axis=1)
    benchmark = table.iloc[::5, ::-1]
    if benchmark_kind == "dated":
        table = benchmark.reindex(close.index, method="ffill")[close.columns]
    elif benchmark_kind == "fixed":
        benchmark = table.iloc[0].copy()
        table.loc[:] = benchmark.to_numpy()
    else:
        benchmark, table = "equal", close.rolling(LOOKBACK + 1).sum().notna().astype(float)
    limits = {"max_tracking_error": 0.008, "max_turnover": 1.6}
    result = run_backtest(close, signal, benchmark=benchmark, risk_aversion=2, **COSTS, **limits)
    net_returns, benchmark_returns, rebalances = run_reference_ledger(
        close, signal, table, **limits
    )

    daily, summary = result.daily["model"], result.summary.loc["model"]
    assert result.returns.index.equals(close.index[LOOKBACK + 1 :])
    np.testing.assert_allclose(result.returns["model"], net_returns, atol=3e-6)
    np.testing.assert_allclose(daily["benchmark_return"], benchmark_returns, atol=1e-12)
    actual = result.rebalances["model"][["turnover", "cost", "tracking_error"]]
    np.testing.assert_allclose(actual, rebalances, rtol=1e-3)
    assert np.isclose(rebalances[:, 0], 1.6).any() and np.isclose(rebalances[:, 2], 0.008).any()
    gross_returns = net_returns + daily["trading_cost"] + daily["borrow_cost"]
    expected = {
        "net return %": 25200 * net_returns.mean(),
        "gross return %": 25200 * gross_returns.mean(),
        "active return %": 25200 * (net_returns - benchmark_returns).mean(),
        "volatility %": 100 * 252**0.5 * gross_returns.std(),
        "tracking error %": 100 * 252**0.5 * (gross_returns - benchmark_returns).std(),
        "forecast tracking error %": 100 * (252 * (rebalances[:, 2] ** 2).mean()) ** 0.5,
        "turnover": rebalances[1:, 0].mean(),
    }
    assert summary[list(expected)].to_dict() == pytest.approx(expected, rel=2e-3)
    assert summary["borrow cost %"] > 0
    assert result.events["forced sales of assets that left the universe"] == 2
    assert result.events["forced sales at an earlier close, as on delisting"] == 1


@pytest.mark.parametrize("row", TRADE_ROWS[1:4])
def test_changing_the_future_changes_no_earlier_result(close, signal, row):
    close.iloc[row - 1 :, 0] /= 2  # Later rows could tell whether this is a split.
    tables = {"benchmark": signal.abs(), "linear_cost": signal.abs()}
    options = {"estimator": AdaptiveCovariance(), "max_tracking_error": 0.004}
    original = run_backtest(close, signal, **tables, **options)
    factors = np.exp(np.random.default_rng(2).normal(0, 0.2, close.shape))
    factors[: row + 1] = 1
    tables = {name: table * factors for name, table in tables.items()}
    changed = run_backtest(close * factors, signal * factors, **tables, **options)
    for name in "weights", "rebalances", "daily":
        before, after = (getattr(result, name)["model"] for result in (original, changed))
        date = close.index[row]
        pd.testing.assert_frame_equal(before[:date], after[:date], check_exact=True)
        assert not before.equals(after)


def test_signal_earns_only_the_returns_after_its_date(close):
    returns = close.pct_change()
    options = {"hold": 1, "budget": 0, "max_gross": 1}
    same_day, next_day, lagged = (
        run_backtest(close, table, signal_lag=lag, **options).returns["model"]
        for table, lag in [(returns, 0), (returns.shift(-1), 0), (returns.shift(-1), 1)]
    )
    assert (next_day > 0).all()
    assert 0.25 < (same_day > 0).mean() < 0.75
    pd.testing.assert_series_equal(lagged, same_day)


@pytest.mark.parametrize(
    ("offset", "delay"), [("0h", 0), ("18h", 1), ("1D", 1)], ids=["close", "evening", "weekend"]
)
def test_rebalances_on_signal_dates(close, signal, offset, delay):
    rows = np.flatnonzero(close.index.day_of_week == 4)[[5, 6, 9]]
    table = signal.iloc[rows].set_axis(close.index[rows] + pd.Timedelta(offset))
    result = run_backtest(close, table.iloc[::-1], on_signal_dates=True)
    assert result.weights["model"].index.equals(close.index[rows + delay])
    assert result.returns.index.equals(close.index[rows[0] + delay + 1 : rows[-1] + delay + 11])


def test_date_only_signal_waits_for_the_last_intraday_row(close, signal):
    times = pd.bdate_range("2024-01-08", periods=15).repeat(4)
    close = close.iloc[:60].set_axis(times + pd.to_timedelta([10, 12, 14, 16] * 15, "h"))
    table = signal.iloc[:2].set_axis(times[[32, 40]])
    result = run_backtest(close, table, on_signal_dates=True)
    assert result.weights["model"].index.equals(close.index[[35, 43]])


def test_period_is_that_of_the_signal(close, signal):
    result = run_backtest(close, signal.iloc[30:42])
    assert result.weights["model"].index.equals(close.index[[30, 38]])
    stale = run_backtest(close, signal.iloc[::15])
    assert stale.rebalances["model"]["signal_age"].tolist() == [5, 13, 6, 14, 7]
    assert "9.0 days old" in stale.cautions[-1]


def test_missing_expected_returns_are_zero_and_counted(close, signal):
    result = run_backtest(close, signal.iloc[:, 2:])
    expected = run_backtest(close, signal * (np.arange(12) >= 2))
    pd.testing.assert_frame_equal(result.returns, expected.returns)
    assert result.events["asset-blocks with no expected return, counted as 0"] == 10


def test_forced_sale_relaxes_the_turnover_limit(close, signal):
    close.iloc[33:, 2] = np.nan
    result = run_backtest(close, signal, bounds=(0.02, None), max_turnover=0.02)
    rebalances = result.rebalances["model"]
    assert rebalances["status"].tolist() == ["optimal", "optimal", "relaxed", "optimal", "optimal"]
    growth = close.ffill().iloc[36] / close.iloc[28]
    drifted = result.weights["model"].iloc[1] * growth
    assert rebalances["turnover"].iloc[0] == pytest.approx(1)
    assert rebalances["turnover"].iloc[2] == pytest.approx(2.02 * drifted.iloc[2] / drifted.sum())
    assert result.events["infeasible rebalances with a relaxed limit"] == 1
    assert "on 1 of 5 dates" in result.cautions[-1]


def test_unattainable_risk_limit_gives_the_least_risk(close, signal):
    result = run_backtest(close, signal, max_volatility=1e-4)
    covariance = LedoitWolf().fit(np.log(close).diff().iloc[1 : LOOKBACK + 1]).covariance_
    least_volatility = np.linalg.inv(covariance).sum() ** -0.5
    first = result.rebalances["model"].iloc[0]
    assert first["status"] == "relaxed"
    assert first["volatility"] == pytest.approx(1.01 * least_volatility, rel=1e-4)


def test_infeasible_date_only_sells_assets_that_left(close, signal):
    close.iloc[33:, 2] = np.nan
    result = run_backtest(close, signal, bounds=(0, 0.085), linear_cost=1e-3)
    rebalances, weights = result.rebalances["model"], result.weights["model"]
    assert rebalances["status"].tolist() == ["optimal"] * 2 + ["skipped"] * 3
    positions = weights.iloc[1] * close.ffill().iloc[36] / close.iloc[28]
    drifted = positions / (positions.sum() - rebalances["cost"].iloc[1])
    np.testing.assert_allclose(weights.iloc[2], drifted * (np.arange(12) != 2), atol=1e-12)
    np.testing.assert_allclose(rebalances["cost"].iloc[2:], [1e-3 * drifted.iloc[2], 0, 0])
    assert result.events["infeasible rebalances skipped"] == 3


def test_options_by_asset_may_name_assets_outside_the_universe(close, signal):
    close.iloc[33:, 2] = np.nan
    first, second, delisted = close.columns[:3]
    result = run_backtest(
        close,
        signal,
        holdings={first: 0.3, delisted: 0.1},
        frozen=[first, delisted],
        bounds=({second: 0.2, delisted: 0.0}, None),
        groups=pd.Series(np.where(close.columns == delisted, "single", "rest"), close.columns),
        group_bounds=(None, {"single": 0.5, "rest": 1.0}),
    )
    weights = result.weights["model"]
    assert (result.rebalances["model"]["status"] == "optimal").all()
    shares = weights[first] * (1 + result.returns["model"]).cumprod() / close[first]
    np.testing.assert_allclose(shares[weights.index[1:]], 0.3 / close[first].iloc[LOOKBACK])
    assert (weights[second] >= 0.2).all() and (weights[delisted].iloc[2:] == 0).all()


def test_min_coverage_keeps_an_asset_with_a_gap_but_not_one_without_a_close(close, signal):
    close.iloc[25, 1] = close.iloc[36:, 2] = np.nan
    result = run_backtest(close, signal, AdaptiveCovariance(), min_coverage=0.8)
    weights = result.weights["model"]
    assert (weights.iloc[:, 1] != 0).all()
    assert (weights.iloc[:, 2] != 0).tolist() == [True, True, False, False, False]


def test_split_does_not_change_the_returns(close, signal):
    expected = run_backtest(close, signal).returns
    close.iloc[31:, 3] /= 10
    pd.testing.assert_frame_equal(run_backtest(close, signal).returns, expected, atol=1e-9)


def test_dask_results_are_identical(close, signal, client):
    options = {"estimator": AdaptiveCovariance(), "max_volatility": 0.02, **COSTS}
    expected = run_backtest(close, signal, **options).returns
    actual = run_backtest(close, signal, client=client, **options).returns
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_reports_have_every_metric(close, signal, tmp_path):
    result = run_backtest(
        close, signal, benchmark="equal", bounds=(0, np.inf), frozen=signal.columns[:1]
    )
    for suffix in "json", "html":
        result.save(tmp_path / f"report.{suffix}")
    content = json.loads((tmp_path / "report.json").read_text())
    assert content["settings"]["bounds"] == [0, None]
    np.testing.assert_allclose(content["weights"]["model"]["data"], result.weights["model"])
    for text in str(result), (tmp_path / "report.html").read_text("utf-8"):
        assert all(metric in text for metric in result.summary.columns)


def test_suspicious_tables_warn(close, signal):
    with pytest.warns(UserWarning, match="without prices, which are ignored: OTHER"):
        run_backtest(close, signal.assign(OTHER=0.0))
    with pytest.warns(UserWarning, match="first of a month"):
        run_backtest(close, signal.resample("MS").mean())


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda table: table.T, {}, "must have a DatetimeIndex"),
        (lambda table: table.to_numpy(), {}, "must be a number, a Series"),
        (lambda table: table.add_prefix("x"), {}, "has no asset of prices"),
        (lambda table: table.iloc[[0, 0]], {}, "duplicate dates"),
        (lambda table: table.iloc[:5], {}, "No rebalance date"),
        (lambda table: table * np.nan, {}, "has no value"),
        (lambda table: table * 1e4, {}, "lost its whole net asset value"),
        (lambda table: None, {}, "is required by risk_aversion"),
        (lambda table: 0, {"on_signal_dates": True}, "requires a dated table"),
        (lambda table: table, {"cost": 5}, "only to the intraday test"),
        (lambda table: table, {"signal_lag": -1}, "signal_lag"),
        (lambda table: table, {"benchmark": "index"}, "weights or 'equal'"),
        (lambda table: table, {"bounds": (0, 0.01)}, "no feasible date"),
        (lambda table: table, {"max_turnover": [0.1, 0.2]}, "one number"),
    ],
)
def test_invalid_input_is_rejected(close, signal, transform, options, message):
    with pytest.raises(ValueError, match=message):
        run_backtest(close, transform(signal), **options)


def test_unknown_keyword_is_rejected(close, signal):
    with pytest.raises(TypeError, match="max_turn"):
        run_backtest(close, signal, max_turn=1)


@pytest.mark.parametrize(
    "assets",
    [pd.Index(range(100, 112)), pd.MultiIndex.from_product([["a", "b"], range(6)])],
    ids=["integers", "tuples"],
)
def test_asset_names_do_not_change_the_returns(close, signal, assets):
    close.iloc[33:, 2] = np.nan
    groups = pd.Series(["x", "y"] * 6, close.columns)
    options = {"benchmark": "equal", "group_bounds": (-0.1, 0.1), **COSTS}
    expected = run_backtest(close, signal, groups=groups, **options)
    close.columns = signal.columns = groups.index = assets
    actual = run_backtest(close, signal, groups=groups, **options)
    pd.testing.assert_frame_equal(actual.returns, expected.returns)
