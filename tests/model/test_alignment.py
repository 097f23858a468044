"""The alignment of input vectors with a model's assets."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import MLRiskCovariance, RiskModel
from tests.helpers.oracle import assert_close


@pytest.fixture
def model(returns):
    return MLRiskCovariance(n_samplings=5).fit(returns).risk_model_


def test_labeled_vectors_are_aligned_by_name(model):
    covariance = pd.DataFrame(model.to_dense(), model.assets, model.assets)
    series = pd.Series(np.arange(40.0), model.assets[::-1], name="alpha")
    pd.testing.assert_series_equal(model.matvec(series), (covariance @ series).rename("alpha"))
    assert_close(covariance @ model.solve(series), series[model.assets])
    frame = pd.DataFrame({"a": series, "b": -2 * series})
    pd.testing.assert_frame_equal(model.matvec(frame), covariance @ frame)
    variance = series @ covariance @ series
    assert model.variance(frame).to_dict() == pytest.approx({"a": variance, "b": 4 * variance})
    assert model.variance({"S07": 2}) == pytest.approx(4 * covariance.loc["S07", "S07"])
    assert isinstance(model.variance(list(series)), float)


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        ({"S01": 1, "XYZ": 1}, "no asset named XYZ"),
        ({"S01": 1}, "No value was given for S00, S02"),
        (pd.Series([1, 2], ["S01", "S01"]), "Duplicate.*S01"),
        (np.ones(39), r"shape \(40,\)"),
        (np.ones((2, 40)), "one row per asset"),
        (np.where(np.arange(40) == 3, np.nan, 1), "S03 are NaN"),
    ],
)
def test_invalid_vectors_raise_value_error(model, vector, message):
    with pytest.raises(ValueError, match=message):
        model.solve(vector)


@pytest.mark.parametrize(
    ("assets", "label"),
    [
        (pd.Index([10001, 10002]), "10002"),
        (pd.Index([10001.0, 10002.0]), "10002"),
        (pd.Index(["10001", "10002"]), 10002),
        (pd.Index([7, "7"]), "7"),
        (pd.MultiIndex.from_tuples([("US", 1), ("US", 2)]), "('US', 2)"),
        (pd.MultiIndex.from_tuples([("US", 1), ("US", 2)]), ("US", 2)),
    ],
)
def test_text_labels_match_integer_and_tuple_names(assets, label):
    model = RiskModel.from_covariance(pd.DataFrame(np.diag([1.0, 4.0]), assets, assets))
    assert model.variance({label: 1.0}) == pytest.approx(4)
    groups = model.contributions([1.0, 1.0], {label: "second"})["share"]
    assert groups.to_dict() == pytest.approx({"second": 0.8, "(unclassified)": 0.2})


def test_two_spellings_of_one_name_are_duplicates():
    with pytest.raises(ValueError, match="Duplicate asset names"):
        RiskModel.from_covariance(np.eye(2)).variance({1: 0.5, "1": 0.5})


def test_boolean_frame_is_aligned_as_zeros_and_ones():
    model = RiskModel.from_covariance(np.diag([1.0, 4.0, 9.0]))
    dummies = pd.get_dummies(pd.Series(["a", "b", "a"]))[::-1]
    assert model.variance(dummies).to_dict() == pytest.approx({"a": 10, "b": 4})


def test_groups_that_match_no_asset_are_rejected():
    with pytest.raises(ValueError, match=r"groups names none .* AAA\.L"):
        RiskModel.from_covariance(np.eye(2)).contributions([1.0, 1.0], {"AAA.L": "banks"})
