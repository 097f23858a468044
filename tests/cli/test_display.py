"""Terminal output that the commands share."""

import io
import sys

from gpu_mlrisk.cli import display
from tests.helpers.command_line import run_cli
from tests.helpers.paths import CLEAN_PRICES


def test_progress_bar_appears_on_terminal(tmp_path, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(display, "PROGRESS_DELAY_SECONDS", 0)
    assert run_cli("build", CLEAN_PRICES, "-o", tmp_path / "model.npz") == 0
    assert "Fitting" in terminal.getvalue()
