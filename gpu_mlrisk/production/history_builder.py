"""Bring a directory of models up to date with the data and the settings of a run."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from .._typing import Client, JsonValue
from ..model.risk_model import RiskModel
from ..model.serialization import FORMS
from ..model.storage import LaterFormatError, ModelFileError, read_model_metadata
from ..parallel import map_jobs
from .history import RECORD_KEY, DirectoryLockedError, ModelHistory, get_model_path
from .jobs import Job, JobFactory, Repair
from .validity import Validity, check_validity, has_settings, is_from_this_release

TEMPORARY_FILE_GLOB = "." + "[0-9a-f]" * 16 + ".tmp"
"""Matches the file that an interrupted `RiskModel.save` leaves behind."""
STAGING_FILE_NAME = f".{'0' * 16}.tmp"
ARCHIVE_DIRECTORY_NAME = "superseded"


@dataclass
class HistoryReport:
    """What a run has done. Every date is a string, YYYY-MM-DD.

    Attributes
    ----------
    built, kept : list of str
        The scheduled dates whose model was fitted, and those whose file was left unchanged.
    replaced : list of str
        The built dates whose previous file, from this release, was overwritten.
    other_release : list of str
        The kept dates that another release built.
    unverified : list of str
        Those of `other_release` whose returns differ from this run's.
    superseded : dict of str to str
        By date, the reason why its previous file was moved to `archive_directory`.
    archive_directory : pathlib.Path or None
    bad_ticks, repairs : set of tuple
        Those of `Job`, over the built dates.
    """

    built: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    other_release: list[str] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    superseded: dict[str, str] = field(default_factory=dict)
    archive_directory: Path | None = None
    bad_ticks: set[tuple[str, str]] = field(default_factory=set)
    repairs: set[Repair] = field(default_factory=set)


@dataclass
class HistoryBuilder:
    """One run of ``build --from``.

    A model stores its settings and a `build_key`, a hash of its returns and of the preceding
    model's key. Files are written atomically, so an interrupted run is resumed by comparing keys.
    Only a model of this release and these settings is overwritten. Any other file that must not be
    served is moved to a new subdirectory of `ARCHIVE_DIRECTORY_NAME`.

    Attributes
    ----------
    job_factory : JobFactory
    directory : pathlib.Path
    trading_days : DatetimeIndex
        The calendar dates of the run, ascending and unique.
    every : int
        The step between the scheduled dates in `trading_days`.
    rebuild : bool
        Whether to fit every scheduled date, even if its model is valid.
    report : HistoryReport
    """

    job_factory: JobFactory
    directory: Path
    trading_days: pd.DatetimeIndex
    every: int
    rebuild: bool
    report: HistoryReport = field(default_factory=HistoryReport)
    _pending_moves: dict[pd.Timestamp, str] = field(default_factory=dict)

    @property
    def scheduled_dates(self) -> pd.DatetimeIndex:
        """The dates that get a model."""
        return self.trading_days[:: self.every]

    def build_models(self, client: Client | None) -> Iterator[pd.Timestamp]:
        """Update the directory and `report`, and yield each scheduled date when it is complete."""
        self.directory.mkdir(exist_ok=True)
        with _lock_directory(self.directory):
            for temporary_path in self.directory.glob(TEMPORARY_FILE_GLOB):
                temporary_path.unlink()
            self._pending_moves = dict(self._find_invalid_files())
            settings = self.job_factory.settings
            if settings.is_independent or not settings.config.supports_warm_start:
                yield from self._build_independent_models(client)
            else:
                yield from self._build_warm_started_models(client)
            self._archive_pending_files()

    def _find_invalid_files(self) -> Iterator[tuple[pd.Timestamp, str]]:
        """Yield the date of each file that does not belong in the history, and the reason."""
        factory, scheduled_dates = self.job_factory, self.scheduled_dates
        data_dates = pd.DatetimeIndex(factory.quotes.table.index)
        calendar_dates = data_dates.normalize().unique()
        for date in ModelHistory(self.directory).dates:
            try:
                metadata = read_model_metadata(get_model_path(self.directory, date), FORMS)
            except LaterFormatError:  # written by a newer release, so it must not be replaced
                raise
            except (FileNotFoundError, ModelFileError):
                yield date, "not a readable risk model"
                continue
            is_in_run = self.trading_days[0] <= date <= self.trading_days[-1]
            # A date before the first row is valid, because a rolling export drops its oldest rows.
            if date > calendar_dates[0] and date not in (
                self.trading_days if is_in_run else calendar_dates
            ):
                yield date, "date not in the data"
            elif not has_settings(metadata, factory.settings, data_dates):
                yield date, "other settings"
            elif is_in_run and date not in scheduled_dates and is_from_this_release(metadata):
                input_key = factory.create_job(date).compute_build_key(None)
                if metadata[RECORD_KEY]["input_key"] != input_key:
                    yield date, "data changed"

    def _build_warm_started_models(self, client: Client | None) -> Iterator[pd.Timestamp]:
        """Process the dates sequentially. `client` parallelizes each fit."""
        previous_model = None
        previous_key = None
        for date in self.scheduled_dates:
            job = self.job_factory.create_job(date)
            model = self._load_valid_model(date, job, previous_key)
            if model is None:
                model = _fit_model(job, self.every, previous_model, previous_key, client)
                self._save_model(date, model)
            metadata = model.metadata
            previous_key = metadata["build_key"]
            # The clusters of another release may differ in number or in meaning.
            previous_model = model if is_from_this_release(metadata) else None
            yield date

    def _build_independent_models(self, client: Client | None) -> Iterator[pd.Timestamp]:
        """Fit each date from a cold start. `client` parallelizes over the dates."""
        dates = self.scheduled_dates

        def create_outdated_job(date: pd.Timestamp) -> Job | None:
            """Return None for a valid model, so that its data is not sent to a worker."""
            job = self.job_factory.create_job(date)
            return job if self._load_valid_model(date, job, None) is None else None

        fit = partial(_fit_independent_model, every=self.every)
        models = map_jobs(fit, map(create_outdated_job, dates), client)
        for date, model in zip(dates, models, strict=True):
            if model is not None:
                self._save_model(date, model)
            yield date

    def _load_valid_model(
        self, date: pd.Timestamp, job: Job, previous_key: str | None
    ) -> RiskModel | None:
        """Return the stored model of `date` and report it as kept, or None if it must be built."""
        report = self.report
        if not self.rebuild and date not in self._pending_moves:
            with contextlib.suppress(FileNotFoundError, ModelFileError):
                model = RiskModel.load(get_model_path(self.directory, date), "numpy")
                validity = check_validity(model, job, job.compute_build_key(previous_key))
                if validity is not Validity.OUTDATED:
                    report.kept.append(f"{date:%Y-%m-%d}")
                    if not is_from_this_release(model.metadata):
                        report.other_release.append(report.kept[-1])
                    if validity is Validity.UNVERIFIED:
                        report.unverified.append(report.kept[-1])
                    return model
        report.bad_ticks.update(job.bad_ticks)
        report.repairs.update(job.repairs)
        return None

    def _save_model(self, date: pd.Timestamp, model: RiskModel) -> None:
        """Write `model`, and then archive the pending files, so that a failed run moves none."""
        path = get_model_path(self.directory, date)
        if date not in self._pending_moves and path.exists():
            if is_from_this_release(read_model_metadata(path, FORMS)):
                self.report.replaced.append(path.stem)
            else:
                self._pending_moves[date] = "other release"
        if self._pending_moves:
            staging_path = self.directory / STAGING_FILE_NAME
            model.save(staging_path)
            self._archive_pending_files()
            staging_path.replace(path)
        else:
            model.save(path)
        self.report.built.append(path.stem)

    def _archive_pending_files(self) -> None:
        report = self.report
        for date, reason in self._pending_moves.items():
            if report.archive_directory is None:
                parent = self.directory / ARCHIVE_DIRECTORY_NAME
                candidates = (parent / str(number) for number in itertools.count(1))
                report.archive_directory = next(path for path in candidates if not path.exists())
                report.archive_directory.mkdir(parents=True)
            path = get_model_path(self.directory, date)
            path.rename(report.archive_directory / path.name)
            report.superseded[path.stem] = reason
        self._pending_moves.clear()


def _fit_model(
    job: Job,
    every: int,
    previous_model: RiskModel | None = None,
    previous_key: str | None = None,
    client: Client | None = None,
) -> RiskModel:
    """Fit `job`, and add the metadata by which a later run validates the model."""
    record: JsonValue = {
        "settings": job.settings.to_record(),
        "input_key": job.compute_build_key(None),
        "every": every,
    }
    return job.fit(previous_model, client=client).copy_with_metadata(
        build_key=job.compute_build_key(previous_key), **{RECORD_KEY: record}
    )


def _fit_independent_model(job: Job | None, every: int) -> RiskModel | None:
    return None if job is None else _fit_model(job, every)


@contextlib.contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Acquire an exclusive lock, which the operating system releases if the process is killed."""
    import filelock  # imported lazily: it loads asyncio, and most commands do not need it

    lock = filelock.FileLock(directory / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise DirectoryLockedError(
            f"Another run holds the lock of {directory}. Try again after it finishes."
        ) from None
    try:
        yield
    finally:
        lock.release()
