"""Saving and loading."""

import json
import os
import pickle
import sys
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_mlrisk import (
    Connectedness,
    MLRiskCovariance,
    ModelFileError,
    RiskModel,
    __version__,
    min_variance,
)
from gpu_mlrisk.model.risk_model import _unpickle
from gpu_mlrisk.model.serialization import FORMS
from gpu_mlrisk.model.storage import FORMAT_VERSION, read_model_metadata
from tests.helpers.oracle import assert_close
from tests.helpers.paths import TESTS

SAVED_MODELS = TESTS / "saved_models"


@pytest.fixture
def model_path(tmp_path, returns):
    MLRiskCovariance(3, 2).fit(returns).risk_model_.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize("options", [{}, {"n_iterations": 2}, {"tail": "erank"}], ids=str)
def test_save_and_load_preserve_model_and_metadata(
    backend, returns, options, tmp_path, monkeypatch
):
    returns.iloc[:9, 2] = np.nan
    model = MLRiskCovariance(4, 2, backend=backend, **options).fit(returns).risk_model_
    model.save(tmp_path / "any.name")
    assert os.listdir(tmp_path) == ["any.name"]
    covariance = model.to_dense()
    assert np.array_equal(RiskModel.load(tmp_path / "any.name", backend).to_dense(), covariance)

    monkeypatch.setitem(sys.modules, "mlrisk_kernels.cuda.backend", None)
    loaded = RiskModel.load(tmp_path / "any.name")
    assert_close(loaded.to_dense(), covariance, 1e-13)
    pd.testing.assert_frame_equal(loaded.treatment, model.treatment)
    metadata = loaded.metadata
    assert metadata == model.metadata
    assert (metadata["first_date"], metadata["last_date"]) == ("2020-01-02", "2020-01-17")
    assert (metadata["backend"], metadata["package_version"]) == (backend, __version__)
    assert metadata["parameters"].items() >= {"n_clusters": 4, "n_samplings": 2, **options}.items()


@pytest.mark.parametrize(
    "names",
    [
        pd.Index(["NA", "0700", "MÜV2\0"], name="ticker"),
        pd.Index([10107, 5, 2**40]),
        pd.RangeIndex(3),
        pd.Index([7, "7", 7.5]),
        pd.MultiIndex.from_tuples([("US", 2), ("US", 1), ("DE", 1)], names=["country", "id"]),
    ],
    ids=["strings", "integers", "range", "mixed", "multi_index"],
)
def test_save_and_load_preserve_asset_names(returns, names, tmp_path):
    fit = MLRiskCovariance(n_samplings=np.int64(2)).fit(returns.iloc[:, :3].set_axis(names, axis=1))
    fit.risk_model_.save(tmp_path / "model.npz")
    pd.testing.assert_index_equal(
        RiskModel.load(tmp_path / "model.npz").assets, names, exact="equiv"
    )


FIRST_VERSIONS = {
    "ensemble": 1,
    "low_rank": 1,
    "dense": 1,
    "blend": 1,
    "linked": 2,
    "compressed": 2,
}


@pytest.mark.parametrize(
    ("version", "form"),
    [
        (version, form)
        for form, first_version in FIRST_VERSIONS.items()
        for version in range(first_version, FORMAT_VERSION + 1)
    ],
)
def test_saved_models_of_every_format_version_load_unchanged(version, form):
    model = RiskModel.load(SAVED_MODELS / f"v{version}_{form}.npz")
    expected = json.loads((SAVED_MODELS / f"v{version}_{form}.json").read_text("utf-8"))
    assert_close(model.to_dense(), expected["covariance"], 1e-13)
    assert model.metadata.items() >= expected["metadata"].items()
    assert model.treatment.to_dict("split") == expected["treatment"]
    assert model.periods_per_year == expected["metadata"].get("periods_per_year", 252)
    assert model.cash.tolist() == expected.get("cash", [])
    assert model.delisted.tolist() == expected.get("delisted", [])
    assert model.last_prices.dropna().to_dict() == expected.get("last_prices", {})
    risky_model = model.subset(model.assets.drop([*model.cash, *model.delisted]))
    assert min_variance(risky_model).volatility == pytest.approx(expected["forecast"])


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_saved_connectedness_of_every_format_version_loads_unchanged(version):
    path = SAVED_MODELS / f"v{version}_connectedness.npz"
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    assert_close(Connectedness.load(path).connectedness_, expected["connectedness"], 1e-13)


def test_migration_preserves_every_version_1_entry(tmp_path):
    old_path, new_path = SAVED_MODELS / "v1_blend.npz", tmp_path / "model.npz"
    model = RiskModel.load(old_path)
    model.save(new_path)
    with np.load(old_path) as old_arrays, np.load(new_path) as new_arrays:
        assert "fold3.returns" in old_arrays
        for name in set(old_arrays) - {"header"}:
            assert np.array_equal(new_arrays[name], old_arrays[name]), name
    assert RiskModel.load(new_path).metadata == model.metadata
    assert read_model_metadata(old_path, FORMS) == model.metadata


def test_version_1_file_gets_its_period_from_its_dates(tmp_path):
    with np.load(SAVED_MODELS / "v1_low_rank.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    header["metadata"] |= {"first_date": "2020-01-31", "last_date": "2021-12-31", "n_days": 24}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "monthly.npz", **arrays)
    assert RiskModel.load(tmp_path / "monthly.npz").periods_per_year == 12


def test_version_1_pickle_is_migrated():
    model = RiskModel.load(SAVED_MODELS / "v1_blend.npz")
    contents = pickle.loads(pickle.dumps(model._build_contents()))
    del contents.metadata["periods_per_year"]
    with np.load(SAVED_MODELS / "v1_blend.npz") as archive:
        for name in set(contents.arrays) - set(archive):
            del contents.arrays[name]
    restored = _unpickle(contents, "numpy", False)
    assert restored.periods_per_year == 252
    assert restored.folds[0].model.delisted.empty
    assert_close(restored.to_dense(), model.to_dense(), 1e-13)


@pytest.mark.parametrize(
    ("has_header", "message"), [(False, "no header entry"), (True, "100 times the file size")]
)
def test_highly_compressed_archive_is_refused_before_allocation(model_path, has_header, message):
    mode = "a" if has_header else "w"
    with (
        zipfile.ZipFile(model_path, mode, zipfile.ZIP_DEFLATED) as archive,
        archive.open("padding.npy", "w") as entry,
    ):
        np.save(entry, np.zeros(2 * 10**7))
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=message):
            RiskModel.load(model_path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_failed_write_keeps_previous_file(model_path, monkeypatch):
    def raise_disk_full(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    original_bytes = model_path.read_bytes()
    model = RiskModel.load(model_path)
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        model.save(model_path)
    assert model_path.read_bytes() == original_bytes
    assert os.listdir(model_path.parent) == [model_path.name]


def test_save_preserves_symlink_and_permissions(model_path):
    model_path.chmod(0o600)
    (link := model_path.with_name("latest.npz")).symlink_to(model_path)
    RiskModel.load(model_path).save(link)
    assert link.is_symlink()
    assert model_path.stat().st_mode & 0o777 == 0o600


@settings(max_examples=300)
@given(
    relative_offset=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), truncate=st.booleans()
)
def test_corrupted_file_raises_or_loads_unchanged(model_path, relative_offset, bit, truncate):
    data = bytearray(model_path.read_bytes())
    offset = int(relative_offset * len(data))
    data[offset] ^= 1 << bit
    damaged_path = model_path.with_name("damaged.npz")
    damaged_path.write_bytes(data[:offset] if truncate else data)
    try:
        model = RiskModel.load(damaged_path)
    except ModelFileError as error:
        assert "damaged.npz" in str(error)
    else:
        assert np.array_equal(model.to_dense(), RiskModel.load(model_path).to_dense())


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("labels", lambda array: array + 3),
        ("labels", lambda array: array.astype(np.int64)),
        ("loadings", lambda array: array[:, 1:]),
        ("factors", lambda array: array * np.nan),
        ("volatility", lambda array: -array),
        ("treatment", lambda array: array + 50),
        ("volatility", lambda array: 0 * array),
        ("delisted", lambda array: array + 2),
        ("last_price", lambda array: -np.ones_like(array)),
        ("specific", lambda array: array.astype(object)),
        ("header", lambda array: array[:-1]),
    ],
)
def test_load_rejects_invalid_arrays(model_path, name, corrupt):
    with np.load(model_path, allow_pickle=False) as archive:
        arrays = dict(archive)
    np.savez(model_path, **arrays | {name: corrupt(arrays[name])})
    with pytest.raises(ModelFileError, match="damaged"):
        RiskModel.load(model_path)


def test_later_format_version_raises_upgrade_error(model_path, monkeypatch):
    model = RiskModel.load(model_path)
    with monkeypatch.context() as patch:
        patch.setattr("gpu_mlrisk.model.storage.FORMAT_VERSION", FORMAT_VERSION + 1)
        model.save(model_path)
    with pytest.raises(ModelFileError, match="Upgrade"):
        RiskModel.load(model_path)
