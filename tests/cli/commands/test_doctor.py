"""The `doctor` command."""

import re

from mlrisk_kernels.cpu.backend import NumbaBackend
from tests.helpers.command_line import run_cli


def test_doctor_passes_every_backend(cupy, capsys):
    assert run_cli("doctor") == 0
    assert re.findall(r"(?m)^(\w+) +ok", capsys.readouterr().out) == ["cuda", "numba", "numpy"]


def test_doctor_fails_inaccurate_backend(capsys, monkeypatch):
    project_rows = NumbaBackend.project_rows
    monkeypatch.setattr(
        NumbaBackend, "project_rows", lambda *arguments: 0.999 * project_rows(*arguments)
    )
    assert run_cli("doctor") == 1
    assert re.search(r"numba +FAILED", capsys.readouterr().out)
