"""The `connect` command."""

import shutil

import pytest

from gpu_mlrisk import Connectedness
from gpu_mlrisk.cli.main import main
from tests.helpers.command_line import run_cli
from tests.helpers.paths import CLEAN_PRICES, TESTS


def test_connect_prints_same_ranking_from_prices_and_saved_model(tmp_path, capsys):
    query = ["--moves", "NA=-12%", "0700=-0.05", "--links", "NA", "--top", "3"]
    prices_path = str(TESTS / "inputs/clean_wide.csv")
    model_path = str(tmp_path / "model.npz")

    assert main(["connect", prices_path, "-o", model_path, *query]) == 0
    output = capsys.readouterr().out
    assert main(["connect", model_path, *query]) == 0
    assert capsys.readouterr().out == output

    ranking = Connectedness.load(model_path).rank_crashes({"NA": -0.12, "0700": -0.05})
    assert f"{ranking['probability'].iloc[0]:.2%}" in output
    assert main(["connect", model_path]) == 1  # no query and no --output


@pytest.mark.parametrize(
    "option", ["--as-of=2024-02-01", "--lookback=500", "--penalty=1", "--index=index.csv"]
)
def test_fitting_option_with_saved_model_is_rejected(option, capsys):
    model_path = TESTS / "saved_models/v1_connectedness.npz"
    assert run_cli("connect", model_path, option, "--links", "S00") == 1
    assert f"{option.partition('=')[0]} cannot apply" in capsys.readouterr().err


def test_index_move_accepts_percent(capsys):
    outputs = []
    for move in "-2%", "-0.02", "0":
        assert run_cli("connect", CLEAN_PRICES, "--moves", "NA=-9%", "--index-move", move) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != outputs[2]


def test_output_replaces_neither_input_nor_risk_model(tmp_path):
    prices_path = shutil.copy(CLEAN_PRICES, tmp_path)
    (tmp_path / "link.npz").symlink_to(prices_path)
    shutil.copy(TESTS / "saved_models/v1_dense.npz", tmp_path / "risk.npz")
    for path in tmp_path / "link.npz", tmp_path / "risk.npz":
        content = path.read_bytes()
        assert run_cli("connect", prices_path, "-o", path) == 1
        assert path.read_bytes() == content
