"""The crash ranking and the file of a fitted model."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import Connectedness, ModelFileError, RiskModel, simulate_market
from tests.helpers.oracle import assert_close
from tests.helpers.paths import TESTS


def test_rank_crashes_sorts_unobserved_assets_by_crash_risk(returns):
    model = Connectedness().fit(returns)
    ranking = model.rank_crashes({"S00": -0.1, "S01": -0.08})
    assert sorted(ranking.index) == list(returns.columns[2:])
    assert ranking["probability"].is_monotonic_decreasing
    assert model.rank_crashes({"S00": -0.1}, by="return")["return"].is_monotonic_increasing
    zero_return_ranking = model.rank_crashes({"S00": 0, "S01": 0})
    assert (zero_return_ranking["probability"] < ranking["probability"].max()).all()
    assert model.rank_crashes(returns.iloc[-1]).empty


@pytest.mark.parametrize(
    ("moves", "message"), [({"X": -0.1}, "no asset named X"), ({"S00": -12}, "as fractions")]
)
def test_rank_crashes_rejects_invalid_moves(returns, moves, message):
    model = Connectedness(penalty=1).fit(returns)
    with pytest.raises(ValueError, match=message):
        model.rank_crashes(moves)


def test_loaded_model_updates_and_ranks_like_original(returns, tmp_path):
    path = tmp_path / "model.npz"
    original = Connectedness("factored", rank=np.int64(3)).fit(returns[:-1])
    original.save(path)
    loaded = Connectedness.load(path)
    assert loaded.get_params() == original.get_params()
    pd.testing.assert_frame_equal(
        loaded.update(returns).rank_crashes({"S03": -0.1}),
        original.update(returns).rank_crashes({"S03": -0.1}),
    )
    with pytest.raises(ModelFileError, match=r"Connectedness\.load opens"):
        RiskModel.load(path)


@pytest.mark.parametrize(
    ("scale", "message"), [(np.ones(3), "must have shapes"), (np.zeros(12), "must be positive")]
)
def test_load_rejects_invalid_arrays(returns, tmp_path, scale, message):
    network = Connectedness(penalty=1, max_iter=1).fit(returns).network_
    replace(network, scale=scale).save(tmp_path / "model.npz")
    with pytest.raises(ModelFileError, match=message):
        Connectedness.load(tmp_path / "model.npz")


def test_version_1_file_loads_with_recorded_values():
    model = Connectedness.load(TESTS / "saved_models/v1_connectedness.npz")
    expected = json.loads((TESTS / "saved_models/v1_connectedness.json").read_text("utf-8"))
    assert_close(model.connectedness_, expected["connectedness"], 1e-13)
    assert_close(model.active_returns_, expected["active_returns"], 1e-13)
    assert_close(model.network_.scale, expected["scale"], 1e-13)
    assert model.network_.metadata.items() >= expected["metadata"].items()


@pytest.mark.parametrize("move_count", [0, 2, 1400])
def test_low_rank_ranking_allocates_no_dense_matrix(move_count):
    returns = simulate_market(1500, 30).returns
    model = Connectedness(rank=5, penalty=1, max_iter=2).fit(returns)
    tracemalloc.start()
    ranking = model.rank_crashes(returns.iloc[-1, :move_count])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ranking["probability"].between(0, 1).sum() == 1500 - move_count
    assert peak_bytes < 1500**2


@pytest.mark.parametrize(("version", "weighting"), [(1, "tail"), (2, "filtered")])
def test_saved_model_ranks_and_keeps_its_weighting(version, weighting):
    model = Connectedness.load(TESTS / f"saved_models/v{version}_connectedness.npz")
    assert model.weighting == weighting
    ranking = model.rank_crashes({model.network_.assets[0]: -0.1})
    assert ranking["probability"].between(0, 0.5, inclusive="neither").all()
