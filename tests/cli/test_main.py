"""The argument parser of `gpu-mlrisk`."""

import pytest

from gpu_mlrisk.cli.main import COMMANDS
from tests.helpers.command_line import run_cli


@pytest.mark.parametrize("command", COMMANDS)
def test_help_prints_usage_and_exits_with_zero(command, capsys):
    with pytest.raises(SystemExit) as exit_info:
        run_cli(command, "--help")
    assert exit_info.value.code == 0
    assert f"gpu-mlrisk {command}" in capsys.readouterr().out
