"""The `demo` command."""

import re

import numpy as np

from tests.helpers.command_line import run_cli


def test_demo_model_outperforms_baselines(capsys):
    assert run_cli("demo", "--assets", 500) == 0
    scores = re.findall(r"(?m)^[\w ]+ (\d\.\d+) +([\d.]+)%$", capsys.readouterr().out)
    model_scores, sample_scores, diagonal_scores, true_scores = np.array(scores, float)
    assert (true_scores < model_scores).all()
    assert (model_scores < np.minimum(sample_scores, diagonal_scores)).all()


def test_demo_rebalances_and_writes_only_the_requested_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_cli("demo", "--assets", 200, "--days", 63) == 0
    output = capsys.readouterr().out
    before, after = re.search(r"True tracking error +(.*)% before, (.*)% after", output).groups()
    assert float(after) < float(before)
    assert "AdaptiveCovariance" in output
    assert not list(tmp_path.iterdir())
    assert run_cli("demo", "--assets", 2, "--days", 21, "-m", 3, "-o", "report.html") == 0
    assert "MLRiskCovariance" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
