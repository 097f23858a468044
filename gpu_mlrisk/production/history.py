"""A directory with one model file per date, named YYYY-MM-DD.npz."""

from pathlib import Path

import numpy as np
import pandas as pd

from .._typing import BackendName, DateLike, PathLike
from ..model.risk_model import RiskModel

MODEL_FILE_GLOB = "[0-9]" * 4 + "-[0-9][0-9]" * 2 + ".npz"
RECORD_KEY = "history"
"""The metadata entry with a model's `settings`, `input_key` and `every`. Release 0.1 has none."""
MAX_OVERDUE_DAYS = 14
"""A model is stale this long after the next one was due. It exceeds the longest market holidays."""
DAYS_PER_YEAR = 365.25


class DirectoryLockedError(OSError):
    """Another process holds the lock of the history directory."""


class ModelHistory:
    """The directory of daily models that ``gpu-mlrisk build --from`` writes.

    Parameters
    ----------
    folder : str or path-like
        A directory of model files named ``YYYY-MM-DD.npz``. Other files are ignored.

    Attributes
    ----------
    directory : pathlib.Path
        `folder`, with ``~`` expanded.

    Raises
    ------
    FileNotFoundError
        If `folder` is not a directory.

    Examples
    --------
    >>> import tempfile
    >>> from gpu_mlrisk import ModelHistory, StatisticalCovariance, simulate_market
    >>> returns = simulate_market(n_assets=20, n_days=30, n_industries=4).returns
    >>> risk_model = StatisticalCovariance(2).fit(returns).risk_model_
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     risk_model.save(f"{directory}/2024-03-01.npz")
    ...     history = ModelHistory(directory)
    ...     print(history.dates[-1].date(), len(history.on("2024-03-03").assets))
    2024-03-01 20
    """

    def __init__(self, folder: PathLike) -> None:
        self.directory = Path(folder).expanduser()
        if not self.directory.is_dir():
            raise FileNotFoundError(f"No such directory: {self.directory}")

    @property
    def dates(self) -> pd.DatetimeIndex:
        """The dates that have a model file, listed anew on each access.

        Returns
        -------
        DatetimeIndex of shape (n_models,)
            The dates in ascending order.
        """
        names = sorted(path.stem for path in self.directory.glob(MODEL_FILE_GLOB))
        return pd.to_datetime(names, format="%Y-%m-%d", errors="coerce").dropna()

    def on(
        self, date: DateLike, backend: BackendName = "auto", *, max_age_days: float | None = None
    ) -> RiskModel:
        """Load the latest model that is dated `date` or earlier.

        A model uses data up to the close of its date. To trade during a day, pass the day before.

        Parameters
        ----------
        date : str, date or datetime64
            Any date, not necessarily a trading day. A time zone is ignored.
        backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
            The back end of the loaded model.
        max_age_days : float, optional
            The maximum number of calendar days from the model's date to `date`. The default is
            the interval between the history's models plus 14 days. ``math.inf`` is no limit.

        Returns
        -------
        RiskModel
            The model that is current at the close of `date`.

        Raises
        ------
        LookupError
            If no model is dated `date` or earlier, or the latest is older than `max_age_days`.
        ModelFileError
            If the model's file is corrupt or has an unsupported format.
        """
        dates = self.dates
        requested_date = pd.Timestamp(date).tz_localize(None)
        eligible_dates = dates[dates <= requested_date]
        if eligible_dates.empty:
            raise LookupError(f"{self.directory} has no model from {date} or earlier.")
        model_date = eligible_dates[-1]
        model = RiskModel.load(get_model_path(self.directory, model_date), backend)
        if max_age_days is None:
            max_age_days = _estimate_interval_days(model, dates) + MAX_OVERDUE_DAYS
        age_days = (requested_date - model_date).days
        if age_days > max_age_days:
            raise LookupError(
                f"{self.directory} is stale on {requested_date:%Y-%m-%d}: its latest model by "
                f"then, of {model_date:%Y-%m-%d}, is {age_days:,} days old, and max_age_days is "
                f"{max_age_days:.0f}. Build the missing dates, or pass a larger max_age_days."
            )
        return model


def get_model_path(directory: Path, date: pd.Timestamp) -> Path:
    """Return the path of the model of `date`."""
    return directory / f"{date:%Y-%m-%d}.npz"


def _estimate_interval_days(model: RiskModel, dates: pd.DatetimeIndex) -> float:
    """Return the calendar days from `model` to the next one that its history is due to have."""
    period_days = max(1, DAYS_PER_YEAR / model.periods_per_year)
    if record := model.metadata.get(RECORD_KEY):
        return float(record["every"] * period_days)
    return period_days if len(dates) == 1 else float(np.median((dates[1:] - dates[:-1]).days))
