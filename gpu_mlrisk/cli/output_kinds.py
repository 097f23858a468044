"""Recognize the files that the commands write, from their first bytes or rows."""

import json
import re
import zipfile
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from ..connectedness.network import MODEL_FILE_FORM
from ..data.readers.containers import read_text
from ..data.readers.raw import ReadOptions
from ..model.storage import FORMAT
from ..reporting.report_page import PAGE_PREFIX

type OutputKind = Literal[
    "model",
    "connectedness",
    "weights",
    "trades",
    "exposures",
    "factor_covariance",
    "specific_risk",
    "covariance",
    "comparison",
    "bench",
    "report",
]

TABLE_SIGNATURES: dict[OutputKind, str] = {
    "weights": r"asset,weight\n",
    "trades": r"[^,\n]+,(.*,)?trade[,\n]",
    "exposures": r"[^,\n]+((,F\d+)+\n|,market[,\n])",
    "factor_covariance": r"factor((,F\d+)+\n|,market[,\n])",
    "specific_risk": r"[^,\n]+,specific_risk\n",
    "covariance": r'[^,\n]+,("[^"]*"|[^,\n]+)(,.*)?\n\1,',  # Rows and columns have the same labels.
}
TABLE_KINDS = tuple(TABLE_SIGNATURES)
SIGNATURES: dict[OutputKind, str] = {
    **TABLE_SIGNATURES,
    "model": rf"{FORMAT}: (?!{MODEL_FILE_FORM}$)",
    "connectedness": rf"{FORMAT}: {MODEL_FILE_FORM}$",
    "comparison": (
        r"model,"
        r'|\{"title": "[^"]*", "period": '
        r'|<!doctype html><html lang="en"><meta charset="utf-8"><title>'
    ),
    "bench": r'\{\s*"machine": \{\s*"gpu_mlrisk"',
    "report": re.escape(PAGE_PREFIX) + r'|\{"schema": "gpu-mlrisk/risk-',
}
"""A regular expression that matches the start of `_read_preview` of each kind of file."""
PREVIEW_BYTES = 2**21
"""Enough for the header row of the widest covariance that fits in memory."""


def has_output_kind(path: Path, kind: OutputKind) -> bool:
    """Return whether the file at `path` is of `kind`. A file that cannot be decoded is of none."""
    try:
        preview = _read_preview(path.resolve())
    except Exception:  # Each decoder has its own exception types for a foreign file.
        return False
    return bool(re.match(SIGNATURES[kind], preview.replace("\r\n", "\n").replace("\t", ",")))


def _read_preview(path: Path) -> str:
    """Return the format and form of a model file, or else the start of the file as CSV or text."""
    with pa.input_stream(path) as stream:
        prefix: bytes = stream.read(PREVIEW_BYTES)
    if prefix.startswith(b"PAR1"):
        from pyarrow import parquet

        first_row: pd.DataFrame = next(parquet.ParquetFile(path).iter_batches(1)).to_pandas()
        return first_row.to_csv()
    if prefix.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            if "header.npy" in archive.namelist():
                header = json.loads(np.lib.format.read_array(archive.open("header.npy")).tobytes())
                return f"{header['format']}: {header['form']}"
        if path.suffix.lower() not in (".xlsx", ".zip"):
            return ""
        # A workbook with several sheets raises, so the sheets that a user added are not lost.
        prefix = bytes(read_text(path, ReadOptions())[0][:PREVIEW_BYTES])
    return prefix.decode("utf-8-sig", "replace")
