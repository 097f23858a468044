"""The files that `Comparison.save` writes."""

import json
import os
from html.parser import HTMLParser

import pandas as pd
import pytest

from gpu_mlrisk import Prices, evaluate
from tests.helpers.backtests import ESTIMATOR, SCHEDULE
from tests.helpers.oracle import assert_close


def test_model_names_are_escaped_in_every_format(price_tables, tmp_path):
    names = ["=cmd|x K=2", "<script>$\\frac$ K=3", "_a K=2", "_a K=4"]
    result = evaluate(Prices(**price_tables), dict.fromkeys(names, ESTIMATOR), **SCHEDULE)
    for suffix in "csv", "json", "html":
        result.save(tmp_path / f"result.{suffix}")

    table = pd.read_csv(tmp_path / "result.csv", index_col=0)
    assert list(table.index) == ["'" + names[0], *names[1:]]
    assert_close(table, result.summary)

    assert json.loads((tmp_path / "result.json").read_text())["summary"]["index"] == names

    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "result.html").read_text("utf-8"))
    assert "script" not in dict(tags)
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert [source[:5] for source in sources] == ["data:"] * 5


@pytest.mark.parametrize("suffix", ["csv", "json", "html"])
def test_failed_save_keeps_the_previous_file(price_tables, tmp_path, monkeypatch, suffix):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    result = evaluate(Prices(**price_tables), ESTIMATOR, **SCHEDULE)
    path = tmp_path / f"result.{suffix}"
    path.write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        result.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]
