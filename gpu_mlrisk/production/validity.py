"""Decide whether a model that a history already holds is valid for a run's data and settings."""

from enum import Enum, auto
from typing import Any

import pandas as pd

from ..model.risk_model import RiskModel
from ..version import __version__
from .history import RECORD_KEY
from .jobs import Job
from .settings import BuildSettings


class Validity(Enum):
    """The result of comparing a stored model with the job of its date."""

    CURRENT = auto()
    UNVERIFIED = auto()
    """Another release built it from different returns, which its cleaning rules may explain."""
    OUTDATED = auto()


def is_from_this_release(metadata: dict[str, Any]) -> bool:
    """Return whether this release built the model as part of a history."""
    return RECORD_KEY in metadata and metadata["package_version"] == __version__


def has_settings(metadata: dict[str, Any], settings: BuildSettings, data_dates: pd.Index) -> bool:
    """Return whether a history with `settings` built the model, as far as `metadata` records."""
    if RECORD_KEY in metadata:
        return bool(metadata[RECORD_KEY]["settings"] == settings.to_record())
    # Release 0.1 had none of these options, and its models were not rescaled to a horizon.
    later_options = map(settings.to_record().get, ("cash", "periods_per_year", "horizon"))
    if "build_key" not in metadata or any(later_options):
        return False
    config = settings.model_config
    is_window_truncated = pd.Timestamp(metadata["first_date"]) <= data_dates[:2].max()
    return bool(
        metadata["estimator"] == config.estimator_name
        and metadata["parameters"].items() <= config.to_record().items()
        and metadata["n_days"] <= settings.lookback
        and (metadata["n_days"] == settings.lookback or is_window_truncated)
        and not (settings.is_independent and metadata["age"])
    )


def check_validity(model: RiskModel, job: Job, build_key: str) -> Validity:
    """Compare `model`, which has the settings of `job`, with the job's data and `build_key`."""
    metadata = model.metadata
    has_key = metadata["build_key"] == build_key
    if is_from_this_release(metadata):
        has_prices = job.last_prices is None or model.last_prices.equals(job.last_prices)
        return Validity.CURRENT if has_key and has_prices else Validity.OUTDATED
    if has_key:
        return Validity.CURRENT
    # The key is a hash of cleaned returns, so it is comparable between releases only if there was
    # nothing to clean.
    is_cleaned = job.repairs or len(job.excluded) or job.returns.isna().any(axis=None)
    return Validity.UNVERIFIED if is_cleaned and _has_universes(model, job) else Validity.OUTDATED


def _has_universes(model: RiskModel, job: Job) -> bool:
    """Return whether `model` has the assets and estimation universe of `job`, unpriced or not."""
    is_estimation = model.treatment["estimation"].drop(job.excluded, errors="ignore")
    assets = job.returns.columns
    estimation = assets if job.estimation is None else job.estimation
    return set(is_estimation.index) == set(assets) and (
        set(is_estimation.index[is_estimation]) == set(estimation)
    )
