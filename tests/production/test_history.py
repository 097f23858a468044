"""A directory of daily models: incremental builds, recovery from failures, and lookup by date."""

import errno
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from gpu_mlrisk import ModelHistory, RiskModel
from gpu_mlrisk.cli.main import main
from tests.helpers.paths import ROOT

BLOCKING_BUILD_SCRIPT = """
import itertools, os, sys
from gpu_mlrisk.cli.main import main

save_indices = itertools.count()
original_fsync = os.fsync

def block_in_fsync(descriptor):
    if next(save_indices) == int(sys.argv[1]):
        print("blocked", flush=True)
        sys.stdin.read()
    original_fsync(descriptor)

os.fsync = block_in_fsync
sys.exit(main(sys.argv[2:]))
"""
"""Runs the command `argv[2:]`, which saves `argv[1]` models and blocks while it saves the next."""


def read_models(directory):
    """Return the metadata and covariance bytes of each model file, by date."""
    models = {path.stem: RiskModel.load(path) for path in Path(directory).glob("*.npz")}
    return {date: (model.metadata, model.to_dense().tobytes()) for date, model in models.items()}


def kill_build_during_save(command, completed_save_count):
    """Run `command` in a subprocess, and kill it in the save after `completed_save_count`."""
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING_BUILD_SCRIPT, str(completed_save_count), *command],
        env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'kernels'}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        first_line = process.stdout.readline()
        process.kill()
        process.wait()  # before stdin is closed, which would unblock the save
    assert first_line == "blocked\n"


def test_rerun_builds_only_missing_corrupt_or_outdated_models(run_build, prices):
    assert len(run_build("models", "--to 2020-03-20")["built"]) == 41
    assert run_build("models")["built"] == ["2020-03-23", "2020-03-24", "2020-03-25"]
    original_models = read_models("models")
    Path("models/2020-02-03.npz").unlink()
    Path("models/2020-02-10.npz").write_bytes(b"corrupt")
    assert run_build("models")["built"] == ["2020-02-03", "2020-02-10"]
    assert read_models("models") == original_models
    prices.close.loc["2020-03-24", "S05"] *= 1.01
    prices.close.to_csv("data/close.csv")
    assert run_build("models")["built"] == ["2020-03-24", "2020-03-25"]
    assert not run_build("models", "--seed 1")["kept"]


def test_models_do_not_depend_on_later_rows(run_build, prices):
    run_build("full", "--estimation-universe 20")
    for name in "close", "volume":
        getattr(prices, name)[:41].to_csv(f"data/{name}.csv")  # the last row has the bad tick
    run_build("truncated", "--estimation-universe 20")
    truncated_models = read_models("truncated")
    full_models = read_models("full")
    assert len(truncated_models) == 25
    assert truncated_models == {date: full_models[date] for date in truncated_models}


def test_lookup_returns_latest_model_up_to_date(run_build):
    run_build("models", "--every 5")
    history = ModelHistory("models")
    assert len(history.dates) == 9
    assert history.on("2020-02-05").metadata["last_date"] == "2020-01-31"
    assert "S00" not in history.on("2020-01-31").assets
    assert "S01" not in history.on("2020-03-31").assets
    with pytest.raises(LookupError, match="no model from"):
        history.on("2020-01-23")


@pytest.mark.parametrize("extra_options", ["", "--independent"])
def test_dask_build_is_identical_to_local_build(run_build, client, extra_options):
    options = f"--every 9 {extra_options}"
    run_build("local", options)
    run_build("dask", f"{options} --scheduler {client.scheduler.address}")
    assert read_models("local") == read_models("dask")
    assert not run_build("dask", options)["built"]


def test_killed_build_resumes_to_identical_models(run_build, create_build_command):
    dates = run_build("uninterrupted")["built"]
    for completed_save_count, expected_model_count in (3, 3), (9, 12):
        kill_build_during_save(create_build_command("interrupted"), completed_save_count)
        assert sorted(read_models("interrupted")) == dates[:expected_model_count]
        assert len(list(Path("interrupted").glob(".*.tmp"))) == 1
    summary = run_build("interrupted")
    assert (summary["kept"], summary["built"]) == (dates[:12], dates[12:])
    assert read_models("interrupted") == read_models("uninterrupted")
    assert not list(Path("interrupted").glob(".*.tmp"))


def test_full_disk_preserves_existing_models(run_build, create_build_command, monkeypatch, capsys):
    run_build("models", "--every 9")
    original_models = read_models("models")

    def raise_no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_no_space)
    assert main(create_build_command("models", "--every 9 --seed 1")) == 1
    assert "No space left" in capsys.readouterr().err
    assert read_models("models") == original_models


def test_stale_data_exits_with_status_3(create_build_command, capsys):
    assert main(create_build_command("models", "--to 2020-03-26")) == 3
    assert main(["build", "data", "--as-of", "2020-03-26", "-o", "model.npz"]) == 3
    assert not capsys.readouterr().out
    assert not Path("models").exists()


def test_locked_directory_exits_with_status_4(create_build_command, capsys):
    Path("models").mkdir()
    with pytest.importorskip("filelock").FileLock("models/.lock"):
        assert main(create_build_command("models")) == 4
    assert not capsys.readouterr().out
    assert not read_models("models")


@pytest.mark.parametrize(
    ("every", "last_valid_date", "stale_date"),
    [(1, "2020-04-09", "2020-04-10"), (60, "2020-05-01", "2020-05-10")],
)
def test_lookup_rejects_overdue_model(run_build, every, last_valid_date, stale_date):
    last_date = run_build("models", f"--every {every}")["built"][-1]
    history = ModelHistory("models")
    assert history.on(last_valid_date).metadata["last_date"] == last_date
    assert history.on(stale_date, max_age_days=math.inf).metadata["last_date"] == last_date
    with pytest.raises(LookupError, match=f"stale on {stale_date}.* of {last_date}"):
        history.on(stale_date)
    with pytest.raises(LookupError, match="max_age_days is 0"):
        history.on(last_valid_date, max_age_days=0)


@pytest.mark.parametrize(
    "options",
    ["--lookback 9", "--log", "--seed 1", "--periods 260", "--cash S09", "--universe 30"],
)
def test_other_settings_move_every_file_to_archive(run_build, options):
    run_build("models", "--every 7")
    original_models = read_models("models")
    options = f"--from 2020-02-04 --to 2020-03-10 --every 14 {options}"
    summary = run_build("models", options)
    run_build("fresh", options)
    assert read_models("models") == read_models("fresh")
    assert summary["superseded"] == dict.fromkeys(original_models, "other settings")
    assert read_models(summary["archive_directory"]) == original_models


def test_interrupted_change_of_settings_leaves_no_mixture(run_build, create_build_command):
    run_build("models", "--every 9")
    kill_build_during_save(create_build_command("models", "--every 9 --seed 1"), 2)
    models = read_models("models").values()
    assert [metadata["parameters"]["random_state"] for metadata, _ in models] == [1, 1]


@pytest.mark.parametrize("removed_date", ["2020-03-23", "2020-03-25"])
def test_date_that_left_the_data_is_not_served(run_build, prices, removed_date):
    run_build("models", "--from 2020-03-18")
    for name in "close", "volume":
        getattr(prices, name).drop(pd.Timestamp(removed_date)).to_csv(f"data/{name}.csv")
    summary = run_build("models", "--from 2020-03-18")
    assert summary["superseded"] == {removed_date: "date not in the data"}
    assert ModelHistory("models").on(removed_date).metadata["last_date"] < removed_date
    assert Path(f"models/superseded/1/{removed_date}.npz").exists()


def test_narrower_schedule_keeps_valid_models_only(run_build, prices):
    options = "--independent --from 2020-03-16"
    dates = run_build("models", options)["built"]
    summary = run_build("models", "--independent --from 2020-03-18 --to 2020-03-24 --every 2")
    assert not (summary["built"] or summary["superseded"])
    assert sorted(read_models("models")) == dates
    prices.close.loc["2020-03-24", "S05"] *= 1.01
    prices.close.to_csv("data/close.csv")
    summary = run_build("models", f"{options} --every 7")
    assert summary["superseded"] == {"2020-03-24": "data changed"}
    assert summary["replaced"] == ["2020-03-25"]


def test_foreign_files_are_archived_with_warning(run_build, create_build_command, capsys):
    Path("models").mkdir()
    shutil.copy("data/close.csv", "models/2020-01-24.npz")
    Path("models/2020-99-99.npz").write_text("not a date")
    assert main(create_build_command("models", "--every 30")) == 0
    assert "Moved 1 superseded file(s)" in capsys.readouterr().err
    archived_path = Path("models/superseded/1/2020-01-24.npz")
    assert archived_path.read_bytes() == Path("data/close.csv").read_bytes()
    assert Path("models/2020-99-99.npz").exists()


def test_rescaled_prices_update_last_prices(run_build, prices):
    run_build("models", "--from 2020-03-25")
    (prices.close * 2).to_csv("data/close.csv")
    run_build("models", "--from 2020-03-25")
    last_prices = ModelHistory("models").on("2020-03-25").last_prices
    assert last_prices["S05"] == pytest.approx(2 * prices.close["S05"].iloc[-1])


def test_intraday_rows_give_one_model_per_date(run_build, prices):
    times = [
        date + pd.Timedelta(hours=hour)
        for date in pd.bdate_range("2020-01-06", periods=15)
        for hour in range(10, 14)
    ]
    for name in "close", "volume":
        getattr(prices, name).set_axis(times).to_csv(f"data/{name}.csv")
    assert run_build("models", "--from 2020-01-23")["built"] == ["2020-01-23", "2020-01-24"]
    assert not run_build("models", "--from 2020-01-23")["built"]
    assert ModelHistory("models").on("2020-01-23").metadata["last_date"] == "2020-01-23 13:00:00"
