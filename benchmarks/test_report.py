"""The speed of the risk report, and the accuracy of its specific risk on real prices."""

import copy

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, build_risk_report, read_returns, simulate_market

N_ASSETS = 3000
QUARTER_DAYS = 63
N_DATES = 8


@pytest.fixture(scope="module")
def model():
    return AdaptiveCovariance().fit(simulate_market(N_ASSETS, 252).returns).risk_model_


def test_whole_report(model, run_benchmark, record_metric):
    weights = pd.Series(np.random.default_rng(0).dirichlet(np.ones(N_ASSETS)), model.assets)
    benchmark_weights = pd.Series(1 / N_ASSETS, model.assets)

    def render_report():
        # A copy of the unused model has no cached factors or scenarios.
        report = build_risk_report(copy.copy(model), weights, benchmark=benchmark_weights)
        return report.to_html(), report.to_json()

    record_metric("seconds", run_benchmark(render_report), at_most=1)


def test_thousand_portfolios(model, run_benchmark, record_metric):
    weights = pd.DataFrame(np.random.default_rng(0).normal(size=(N_ASSETS, 1000)), model.assets)

    def compute_figures():
        risk = copy.copy(model)
        risk.portfolio_volatility(weights)
        risk.value_at_risk(weights)
        risk.attribute_risk(weights)

    record_metric("seconds", run_benchmark(compute_figures), at_most=2)


def compute_residual_volatility(returns, sectors):
    """Regress each stock on the equal-weight market and on its equal-weight sector."""
    volatility = pd.Series(0.0, returns.columns)
    for names in sectors.groupby(sectors).groups.values():
        values = returns[names].to_numpy()
        design = np.column_stack([np.ones(len(values)), returns.mean(axis=1), values.mean(axis=1)])
        residuals = values - design @ np.linalg.lstsq(design, values)[0]
        volatility[names] = np.sqrt((residuals**2).sum(axis=0) / (len(values) - 3))
    return volatility


def compute_share_changes(risk, compressed, sectors):
    """Return the change in the specific share, in points, of 60 portfolios after `compress`."""
    rng, shape = np.random.default_rng(0), (len(risk.assets), 60)
    weights = rng.normal(size=shape) * (rng.random(shape) < 30 / shape[0])
    weights[:, :20] = np.abs(weights[:, :20])
    weights[:, -1] = risk.solve(np.ones(shape[0]))
    before, after = (
        model.attribute_risk(weights, model.build_factors(sectors))["share"].xs("specific", level=1)
        for model in (risk, compressed)
    )
    return 100 * (after - before).abs()


@pytest.mark.filterwarnings("ignore::gpu_mlrisk.BadTickWarning")
@pytest.mark.parametrize("panel", ["sp500", "us"])
def test_specific_risk(real_data, panel, record_metric):
    returns = read_returns(real_data / panel / "close.parquet")
    table = pd.read_csv(real_data / panel / "sectors.csv", index_col=0, keep_default_na=False)
    all_sectors = table["sector"][table["sector"] != ""]
    ratios, changes = {"sectors": [], "clusters": []}, {"sectors": [], "clusters": []}
    for end in np.linspace(252, len(returns) - QUARTER_DAYS, N_DATES).astype(int):
        past, future = returns.iloc[end - 252 : end], returns.iloc[end : end + QUARTER_DAYS]
        is_usable = (past.count() > 240) & (future.count() > 60) & (past.std() > 0)
        assets = past.columns[is_usable].intersection(all_sectors.index)
        risk = AdaptiveCovariance().fit(past[assets]).risk_model_
        compressed = risk.with_folds(()).compress()
        realized = compute_residual_volatility(future[assets].fillna(0), all_sectors[assets])
        for name, sectors in ("sectors", all_sectors[assets]), ("clusters", None):
            forecast = risk.build_factors(sectors).specific_variance ** 0.5
            ratios[name].append((realized / forecast).median())
            changes[name].append(compute_share_changes(risk, compressed, sectors))
    for name, values in ratios.items():
        details = {"lowest_date": min(values), "highest_date": max(values)}
        record_metric(f"realized / specific, {name}", np.mean(values), 0.85, 1.15, **details)
    for name, values in changes.items():
        label = f"largest share change, {name}"
        record_metric(label, np.max(values), at_most=3, median=np.median(values))
