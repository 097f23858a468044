"""A command replaces its own earlier output, and neither an input nor a file of another kind."""

import os
import shutil

import numpy as np
import pytest

from gpu_mlrisk.cli.commands import info
from tests.helpers.command_line import run_cli
from tests.helpers.paths import CLEAN_PRICES

EVALUATE = "evaluate data --lookback 10 --hold 10 --model statistical --backend numpy -o"
COMMANDS = {
    "model.npz": "build prices.csv --backend numpy -o",
    "links.npz": "connect prices.csv --penalty 1 --backend numpy -o",
    "weights.csv": "optimize input.npz -o",
    "weights.xlsx": "optimize input.npz -o",
    "weights.parquet": "optimize input.npz -o",
    "result.csv": EVALUATE,
    "result.json": EVALUATE,
    "result.html": EVALUATE,
    "bench.json": "bench --assets 10 -m 2 --backend numpy --json",
}
FOREIGN_FILES = ["prices.csv", "arrays.npz", "notes.txt"]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """A directory with the output of each command, and with files from other programs."""
    directory = tmp_path_factory.mktemp("outputs")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        os.mkdir("data")
        shutil.copy(CLEAN_PRICES, "prices.csv")
        shutil.copy(CLEAN_PRICES, "data/close.csv")
        np.savez("arrays.npz", header=np.zeros(3))
        (directory / "notes.txt").write_text("Notes")
        assert run_cli("build", "prices.csv", "--model", "ml", "-o", "input.npz") == 0
        for name, command in COMMANDS.items():
            assert run_cli(*command.split(), name) == 0
    return directory


@pytest.fixture(autouse=True)
def directory(output_directory, tmp_path, monkeypatch):
    shutil.copytree(output_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", COMMANDS)
def test_command_replaces_its_own_output_or_an_empty_file(directory, name):
    assert run_cli(*COMMANDS[name].split(), name) == 0
    (directory / name).write_bytes(b"")
    assert run_cli(*COMMANDS[name].split(), name) == 0
    assert (directory / name).stat().st_size


def test_build_replaces_the_model_of_another_estimator():
    assert run_cli(*COMMANDS["model.npz"].split(), "input.npz") == 0


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize("name", COMMANDS)
def test_command_refuses_every_other_kind_of_file(directory, capsys, name, create_link):
    other_outputs = [other for other in COMMANDS if COMMANDS[other] != COMMANDS[name]]
    expected_files = read_files(directory)
    link = directory / f"link{os.path.splitext(name)[1]}"
    for target in *other_outputs, *FOREIGN_FILES:
        create_link(target, link)
        assert run_cli(*COMMANDS[name].split(), link) == 1
        assert "would overwrite" in capsys.readouterr().err
        link.unlink()
    assert read_files(directory) == expected_files


def test_export_refuses_a_foreign_file_before_it_writes_any(directory):
    shutil.copy("prices.csv", "specific_risk.csv")
    expected_files = read_files(directory)
    assert run_cli("export", "model.npz", "-o", ".") == 1
    assert read_files(directory) == expected_files


@pytest.mark.parametrize("name", [*COMMANDS, "data"])
def test_failed_write_leaves_every_file_unchanged(directory, monkeypatch, capsys, name):
    def fail_fsync(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    expected_files = read_files(directory)
    assert run_cli(*COMMANDS.get(name, "export model.npz -o").split(), name) == 1
    assert "No space left" in capsys.readouterr().err
    assert read_files(directory) == expected_files


@pytest.mark.parametrize(
    ("error", "message"), [(MemoryError(), "Out of memory"), (OSError(), "OSError")]
)
def test_error_without_a_message_is_described(monkeypatch, capsys, error, message):
    def raise_error(options):
        raise error

    monkeypatch.setattr(info, "run_command", raise_error)
    assert run_cli("info", "model.npz") == 1
    assert capsys.readouterr().err.startswith(f"error: {message}")
