"""The risk report's figures against the formulas on a dense covariance, and its page."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import MLRiskCovariance, RiskModel, build_risk_report
from gpu_mlrisk.reporting.holdings import Holdings
from tests.helpers.paths import ROOT

POSITIONS = pd.Series({"S07": 900.0, "S02": -200.0, "S11": 0.0, "S30": 300.0})
HOLDINGS = Holdings(POSITIONS, "currency", is_currency=True, cash=250, net_asset_value=1250)
PAGE_TAGS = (
    "html meta title style header main footer div section details summary h1 h2 p dl dt dd ul li "
    "table thead tbody tr th td svg rect path text"
)


@pytest.fixture
def model(returns):
    return MLRiskCovariance(4, 3, backend="numpy").fit(returns).risk_model_


def align_to_model(values, model):
    return values.reindex(model.assets, fill_value=0).to_numpy()


def sum_field(records, key):
    return sum(record[key] for record in records)


def list_keys(value):
    if isinstance(value, list):
        return [key for item in value for key in list_keys(item)]
    if isinstance(value, dict):
        nested = [item for key, item in value.items() if key != "factor_returns"]
        return [*value, *list_keys(nested)]
    return []


class PageParser(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_figures_without_benchmark_match_dense_formulas(returns, backend):
    model = MLRiskCovariance(4, 3, backend=backend).fit(returns).risk_model_
    data = build_risk_report(model, HOLDINGS).data
    covariance, total = model.to_dense(), data["total"]
    holdings = align_to_model(POSITIONS, model)
    keys = "n_positions", "net_exposure", "gross_exposure"
    assert [data["holdings"][key] for key in keys] == [3, 1000, 1400]
    volatility = np.sqrt(252 * holdings @ covariance @ holdings)
    assert total["volatility"] == pytest.approx(volatility)
    assert np.hypot(total["systematic"], total["specific"]) == pytest.approx(volatility)
    assert data["beta"] == pytest.approx(holdings @ covariance.mean(1) / covariance.mean() / 1250)
    assert data["active"] is None
    for records in total["factors"], total["assets"], total["groups"]["cluster"]:
        assert sum_field(records, "contribution") == pytest.approx(volatility)
    for key in "value_at_risk", "expected_shortfall":
        assert total[key] == pytest.approx(getattr(model, key)(POSITIONS))
        assert sum_field(total["assets"], key) == pytest.approx(total[key])
    assert 0.98 < sum(total["losses"]["probabilities"]) < 1
    stresses = total["stresses"]
    assert stresses[0]["loss"] == pytest.approx(0.1 * 1250 * data["beta"])
    assert len(stresses) > 2
    assert all(stress["loss"] > 0 for stress in stresses[2:])


def test_benchmark_gives_active_figures(model):
    benchmark = Holdings(pd.Series({"S05": 30.0, "S07": 10.0})).proportions * HOLDINGS.capital
    data = build_risk_report(model, HOLDINGS, benchmark=benchmark, trades={"S07": -100}).data
    covariance = model.to_dense()
    holdings = align_to_model(POSITIONS, model)
    benchmark_weights = align_to_model(pd.Series({"S05": 0.75, "S07": 0.25}), model)
    active_holdings = holdings - 1250 * benchmark_weights
    tracking_error = np.sqrt(252 * active_holdings @ covariance @ active_holdings)
    assert data["active"]["volatility"] == pytest.approx(tracking_error)
    assert data["active"]["what_if"]["before"] == pytest.approx(tracking_error)
    assert data["total"]["what_if"]["before"] == pytest.approx(data["total"]["volatility"])
    benchmark_variance = benchmark_weights @ covariance @ benchmark_weights
    assert data["beta"] == pytest.approx(
        holdings / 1250 @ covariance @ benchmark_weights / benchmark_variance
    )


def test_contributions_are_summed_by_each_level(model):
    classification = pd.DataFrame(
        {"sector": ["banks", "banks", "mines"], "region": ["EU", "US", "US"]}, ["S07", "S02", "S30"]
    )
    factors = model.build_factors(classification)
    total = build_risk_report(model, HOLDINGS, factors=factors, periods=4).data["total"]
    holdings = align_to_model(POSITIONS, model)
    variances = pd.Series(4 * holdings * (model.to_dense() @ holdings), model.assets)
    expected = (variances / np.sqrt(variances.sum()))[classification.index]
    assert list(total["groups"]) == ["sector", "region"]
    by_asset = {row["asset"]: row["contribution"] for row in total["assets"]}
    assert by_asset == pytest.approx(expected.to_dict())
    for level, groups in classification.items():
        by_group = {row["group"]: row["contribution"] for row in total["groups"][level]}
        assert by_group == pytest.approx(expected.groupby(groups).sum().to_dict())


@pytest.mark.parametrize("short_weight", [-1.0, -2.0])
def test_benchmark_with_nonpositive_sum_is_rejected(short_weight):
    with pytest.raises(ValueError, match="must sum to more than 0"):
        _ = Holdings(pd.Series({"S05": 1.0, "S07": short_weight})).proportions


def test_manual_documents_every_key(model):
    weights = {"S01": 0.9, "NEW": 0.1}
    data = build_risk_report(model.add_proxies(weights), weights).data
    manual = (ROOT / "docs/risk-report.md").read_text("utf-8").partition("## JSON")[2]
    assert set(list_keys(data)) - set(re.findall(r"`(\w+)`", manual)) == {"cluster"}


def test_page_keeps_user_text_as_text_and_has_no_external_resource(returns):
    markup = "<b id='x'>A&B</b> \"{0}\" "
    model = MLRiskCovariance(4, 3).fit(returns.add_prefix(markup)).risk_model_
    weights = pd.concat([pd.Series(0.02, model.assets), pd.Series({markup: 0.2})])
    model = model.add_proxies(weights)
    sectors = pd.DataFrame({markup: [markup + group for group in "ab" * 20 + "a"]}, model.assets)
    report = build_risk_report(
        model,
        weights,
        factors=model.build_factors(sectors),
        shocks={markup: {"market": -0.2}},
        trades={markup: -0.1},
        title=markup,
        notices=[markup],
    )
    page = PageParser(report.to_html())
    assert page.tags <= set(PAGE_TAGS.split())
    assert not page.attributes & {"id", "src", "href"}
    assert all(asset in page.text for asset in model.assets)
    assert not re.search(r"url\(|@import|https?:", report.to_html())


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1e6, -1e6], [1.0, 0.0]])
@pytest.mark.parametrize("benchmark_weights", [None, [1.0, 0.0]])
def test_degenerate_portfolios_give_finite_reports(tmp_path, weights, benchmark_weights):
    model = RiskModel.from_covariance([[1e-4, 5e-5], [5e-5, 4e-4]])
    report = build_risk_report(model, weights, benchmark=benchmark_weights)
    report.save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text()) == report.data
    assert not re.search(r"\b(nan|inf|None)\b", report.to_html())
