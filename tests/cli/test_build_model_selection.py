"""Which model `gpu-mlrisk build` selects from its options."""

import pytest

from gpu_mlrisk import RiskModel
from gpu_mlrisk.cli.main import main
from tests.helpers.paths import CLEAN_PRICES


def run_build(output_path, options):
    return main(["build", str(CLEAN_PRICES), "-o", str(output_path), *options.split()])


@pytest.mark.parametrize(
    ("options", "expected_estimator"),
    [
        ("--seed 3", "AdaptiveCovariance"),
        ("--model ml", "MLRiskCovariance"),
        ("-k 4", "MLRiskCovariance"),
    ],
)
def test_build_is_adaptive_unless_an_option_selects_ml(tmp_path, options, expected_estimator):
    assert run_build(tmp_path / "model.npz", options) == 0
    assert RiskModel.load(tmp_path / "model.npz").metadata["estimator"] == expected_estimator


def test_adaptive_model_with_ml_option_reports_the_supported_options(tmp_path, capsys):
    assert run_build(tmp_path / "model.npz", "--model adaptive --tail erank") == 1
    error_output = capsys.readouterr().err
    assert "only --backend, --seed and --horizon" in error_output
    assert "--model ml" in error_output
    assert not (tmp_path / "model.npz").exists()
