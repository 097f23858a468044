"""The model file: an uncompressed `.npz` with a JSON header. docs/model-file.md defines it."""

import json
import os
import zipfile
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlrisk_kernels import load_backend

from .._typing import PathLike
from ..backends import require_memory
from ..data.outputs import open_atomic
from .migration import migrate_contents

FORMAT = "gpu_mlrisk model"
FORMAT_VERSION = 2
HEADER_ENTRY = "header.npy"
MAX_COMPRESSION_RATIO = 100
"""The limit for an archive that another program has compressed, if it holds over 64 MiB."""
MAX_HEADER_BYTES = 2**28
"""The limit on the decompressed JSON header. The names of a million assets need about 2**24."""


class ModelFileError(ValueError):
    """A file is not a saved model, is damaged, or comes from a later release.

    The message names the path. `RiskModel.load` and `Connectedness.load` raise it.
    """


class LaterFormatError(ModelFileError):
    """The `format_version` of a file is later than the one that this release writes."""


@dataclass(frozen=True)
class Contents:
    """The header values and the named host arrays of a model file.

    Pickled models refer to this class and its fields by name.
    """

    form: str
    assets: pd.Index
    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray]
    folds: Sequence[str] = ()
    """The form of each held-out model."""


def _convert_numpy_scalar(name: object) -> object:
    """Return a NumPy scalar as a Python scalar, for the `default` argument of `json.dumps`."""
    if isinstance(name, np.generic):
        return name.item()
    raise TypeError(f"Only names that are strings, numbers or tuples can be saved, not {name!r}.")


def write_model_file(path: PathLike, contents: Contents) -> None:
    """Write `contents` atomically: to a temporary file in the same directory, then rename."""
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "form": contents.form,
        "folds": list(contents.folds),
        "metadata": contents.metadata,
        "asset_levels": list(contents.assets.names),
        "assets": contents.assets.tolist(),
    }
    header_json = json.dumps(header, default=_convert_numpy_scalar)
    header_bytes = np.frombuffer(header_json.encode(), np.uint8)
    entries: dict[str, Any] = {"header": header_bytes, **contents.arrays}
    with open_atomic(path) as file:
        np.savez(file, **entries)


@contextmanager
def translate_decode_errors(path: PathLike) -> Iterator[None]:
    """Convert any exception from decoding the file at `path` to `ModelFileError`."""
    try:
        yield
    except (ModelFileError, MemoryError):
        raise
    except Exception as error:
        raise ModelFileError(f"{path} is damaged or is not a saved model: {error}") from error


def read_model_file(path: PathLike, forms: Collection[str]) -> Contents:
    """Read the file at `path`, migrated to `FORMAT_VERSION`, or raise `ModelFileError`.

    Its form must be one of `forms`. The header and the sizes are checked before any array is read.
    """
    with Path(path).expanduser().open("rb") as file, translate_decode_errors(path):
        archive = zipfile.ZipFile(file)
        header = _read_header(archive, path, forms)
        n_bytes = sum(entry.file_size for entry in archive.infolist())
        file_size = os.fstat(file.fileno()).st_size
        if n_bytes > max(MAX_COMPRESSION_RATIO * file_size, 2**26):
            raise ValueError(
                f"its {file_size:,} bytes decompress to {n_bytes:,}, above the limit of "
                f"{MAX_COMPRESSION_RATIO} times the file size"
            )
        require_memory(load_backend("numpy"), n_bytes, f"Loading {path}", "Free memory and retry.")
        arrays = {
            name.removesuffix(".npy"): _read_array(archive, name)
            for name in archive.namelist()
            if name != HEADER_ENTRY
        }
        migrate_contents(header["format_version"], header["metadata"], arrays)
        assets = _decode_assets(header["assets"], header["asset_levels"])
        return Contents(header["form"], assets, header["metadata"], arrays, header["folds"])


def read_model_metadata(path: PathLike, forms: Collection[str]) -> dict[str, Any]:
    """Return the metadata that `read_model_file` would, without reading or checking an array."""
    with Path(path).expanduser().open("rb") as file, translate_decode_errors(path):
        header = _read_header(zipfile.ZipFile(file), path, forms)
        metadata: dict[str, Any] = header["metadata"]
        migrate_contents(header["format_version"], metadata, {})
        return metadata


def _read_header(
    archive: zipfile.ZipFile, path: PathLike, forms: Collection[str]
) -> dict[str, Any]:
    """Return the JSON header, after checking its size, format, format version and form."""
    if HEADER_ENTRY not in archive.namelist():
        raise ValueError("it has no header entry")
    if (n_bytes := archive.getinfo(HEADER_ENTRY).file_size) > MAX_HEADER_BYTES:
        raise ValueError(f"its header has {n_bytes:,} bytes, and the limit is {MAX_HEADER_BYTES:,}")
    header: dict[str, Any] = json.loads(_read_array(archive, HEADER_ENTRY).tobytes())
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["format_version"] > FORMAT_VERSION:
        raise LaterFormatError(
            f"{path} has format version {header['format_version']}, and this release reads "
            f"versions up to {FORMAT_VERSION}. Upgrade gpu_mlrisk."
        )
    if header["form"] not in forms:
        raise ModelFileError(
            f"{path} contains a model of the form {header['form']!r}. RiskModel.load opens "
            "covariances, and Connectedness.load opens connectedness models."
        )
    return header


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as entry:
        array = np.lib.format.read_array(entry, allow_pickle=False)
        if entry.read(1):  # the checksum is verified only at the end of an entry
            raise ValueError(f"entry {name} is longer than its header declares")
    return np.ascontiguousarray(array)


def _decode_assets(json_names: Sequence[Hashable], level_names: Sequence[Hashable]) -> pd.Index:
    """Rebuild the asset index from the header, in which JSON has stored tuples as lists."""
    names: list[Any] = [tuple(name) if isinstance(name, list) else name for name in json_names]
    if len(level_names) > 1:
        return pd.MultiIndex.from_tuples(names, names=list(level_names))
    assets: pd.Index = pd.Index(names, name=level_names[0], tupleize_cols=False)
    return assets
