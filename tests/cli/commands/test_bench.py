"""The `bench` command."""

import json
import re

from tests.helpers.command_line import run_cli


def test_bench_reports_every_stage(backend, tmp_path, capsys):
    json_path = tmp_path / "results.json"
    options = f"--assets 30 60 --days 8 -m 2 --backend {backend}"
    assert run_cli("bench", *options.split(), "--json", json_path) == 0
    results = json.loads(json_path.read_text())["results"]
    assert [(row["backend"], row["n_assets"]) for row in results] == [(backend, 30), (backend, 60)]
    for result in results:
        stage_seconds = result["stage_seconds"]
        assert list(stage_seconds) == ["prepare", "clusters", "factors", "average", "solve"]
        # A stage that the fit never reports keeps its initial value of 0.
        assert all(seconds > 0 for seconds in stage_seconds.values())
        assert backend == "cuda" or result["peak_bytes"] > 8 * 8 * result["n_assets"]
    assert re.search(rf"{backend} +60 +8 +8 ", capsys.readouterr().out)
