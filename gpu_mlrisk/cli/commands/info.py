"""Describe a saved model."""

import argparse
from pathlib import Path

import pandas as pd

from ...connectedness.network import MODEL_FILE_FORM, Network
from ...model import storage
from ...model.risk_model import RiskModel
from ...model.serialization import FORMS
from ..display import format_asset_count, format_date_range, format_treatment_counts, print_summary

METADATA_LABELS = {
    "estimator": "Estimator",
    "n_clusters": "Clusters",
    "n_factors": "Factors",
    "penalty": "Penalty",
    "compression": "Compression",
    "parameters": "Parameters",
    "backend": "Built on",
    "package_version": "Built by version",
    "input_hash": "Input hash",
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path)


def run_command(options: argparse.Namespace) -> int:
    form = storage.read_model_file(options.model, [*FORMS, MODEL_FILE_FORM]).form
    model = (
        Network.load(options.model)
        if form == MODEL_FILE_FORM
        else RiskModel.load(options.model, "numpy")
    )
    metadata = model.metadata
    summary = {"Assets": format_asset_count(model.assets), "Form": form}
    if metadata.get("first_date"):
        summary["Dates"] = format_date_range(metadata)
    if isinstance(model, RiskModel):
        summary["Periods per year"] = f"{model.periods_per_year:g}"
        volatility = model.volatility[~model.assets.isin(model.cash)]
        summary["Volatility per period"] = _format_range(volatility)
        summary["Annual volatility"] = _format_range(volatility * model.periods_per_year**0.5)
        summary["Special treatment"] = format_treatment_counts(model)
        summary["Delisted"] = format_asset_count(model.delisted)
        summary["Cash"] = format_asset_count(model.cash)
        summary["Last prices"] = f"{model.last_prices.count():,} of the assets"
    for key, label in METADATA_LABELS.items():
        if (value := metadata.get(key)) is not None:
            summary[label] = _format_metadata_value(value)
    print_summary(summary)
    return 0


def _format_range(volatility: pd.Series) -> str:
    if volatility.empty:
        return "none"
    minimum, median, maximum = volatility.quantile([0, 0.5, 1])
    return f"{minimum:.2%} to {maximum:.2%}, median {median:.2%}"


def _format_metadata_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={item}" for key, item in value.items())
    return str(value)
