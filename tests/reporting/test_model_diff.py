"""The differences between two models, and the attribution of a change in portfolio risk."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import MLRiskCovariance, compare_models
from gpu_mlrisk.cli.main import main

HOLDINGS = {"S03": 0.6, "S04": 0.4}


@pytest.fixture
def labels(returns):
    return MLRiskCovariance(4, 3).fit(returns).labels_


@pytest.fixture
def old_model(returns, labels):
    return MLRiskCovariance(clusterer=labels).fit(returns).risk_model_


def test_scaled_asset_is_attributed_to_volatilities(returns, labels, old_model):
    scaled_returns = returns.assign(S03=2 * returns["S03"])
    new_model = MLRiskCovariance(clusterer=labels).fit(scaled_returns).risk_model_
    changes = compare_models(old_model, new_model, HOLDINGS)
    assert changes.volatility.index[0] == "S03"
    assert changes.volatility["change"].iloc[0] == pytest.approx(1)
    assert changes.risk["from correlations"] == pytest.approx(0, abs=1e-12)
    expected_change = new_model.variance(HOLDINGS) ** 0.5 - old_model.variance(HOLDINGS) ** 0.5
    assert changes.risk["from volatilities"] == pytest.approx(expected_change)


def test_different_clusters_are_not_attributed_to_volatilities(returns, old_model):
    new_model = MLRiskCovariance(random_state=1).fit(returns).risk_model_
    changes = compare_models(old_model, new_model, HOLDINGS)
    assert changes.risk["from volatilities"] == pytest.approx(0, abs=1e-12)


def test_diff_command_lists_asset_and_treatment_changes(returns, old_model, tmp_path, capsys):
    old_path, new_path, holdings_path = (
        str(tmp_path / name) for name in ("old.npz", "new.npz", "holdings.csv")
    )
    old_model.save(old_path)
    returns.iloc[0, 5] = np.nan
    MLRiskCovariance().fit(returns.rename(columns={"S00": "NEW"})).risk_model_.save(new_path)
    pd.Series(HOLDINGS).to_csv(holdings_path, header=False)

    assert main(["diff", old_path, new_path, holdings_path]) == 0
    pattern = r"(?s)Added +1: NEW\nDropped +1: S00.*from correlations.*S05 +complete +gaps"
    assert re.search(pattern, capsys.readouterr().out)

    assert main(["diff", old_path, new_path, "--json"]) == 0
    treatment_changes = json.loads(capsys.readouterr().out)["treatment"]
    assert treatment_changes == [{"asset": "S05", "old": "complete", "new": "gaps"}]


def test_integer_labels_match_their_text(returns):
    old, new = (
        MLRiskCovariance(4, 3).fit(returns.set_axis(labels, axis=1)).risk_model_
        for labels in (range(100, 140), [str(label) for label in range(100, 140)])
    )
    changes = compare_models(old, new, {"103": 1.0})
    assert changes.added.empty
    assert changes.dropped.empty
    assert not changes.volatility["change"].any()
    assert changes.risk["old"] == changes.risk["new"]
