"""Build a risk model from a file of prices or returns, or one model per date."""

import argparse
import json
import time
import warnings
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from ..._typing import Client
from ...data.readers.reader import open_source
from ...data.returns import VALUE_TYPES, BadTickWarning, Quotes
from ...fitting.adaptive import N_PROGRESS_STEPS
from ...fitting.config import DEFAULT_HORIZON, FitConfig, HorizonLike
from ...fitting.machine_learning import count_progress_steps
from ...model.risk_model import RiskModel
from ...parallel import connect_client
from ...production.history_builder import HistoryBuilder
from ...production.jobs import JobFactory
from ...production.settings import BuildSettings
from ...production.universe import build_universe
from ..build_summary import BuildSummary, summarize_history, summarize_model, warn_about_history
from ..display import print_summary, show_progress_bar
from ..options import (
    add_fit_options,
    add_scheduler_option,
    add_time_series_read_options,
    check_output,
    get_fit_config,
    get_read_options,
    parse_positive_float,
    parse_positive_int,
)


def _parse_horizon(text: str) -> HorizonLike:
    if text == "none":
        return None
    return "inf" if text == "inf" else parse_positive_int(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a wide or long table, or a directory of tables")
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        required=True,
        metavar="MODEL",
        help="the model file or, with --from, a directory",
    )
    parser.add_argument(
        "--values",
        choices=VALUE_TYPES,
        default="prices",
        help="the type of values (default: prices)",
    )
    parser.add_argument(
        "--lookback",
        type=parse_positive_int,
        metavar="DAYS",
        help=f"default: {BuildSettings.lookback}, or every day if there are fewer",
    )
    parser.add_argument(
        "--as-of", "--to", metavar="YYYY-MM-DD", help="the last date to use (default: the file's)"
    )
    parser.add_argument(
        "--log", action="store_true", help="model log returns instead of simple returns"
    )
    parser.add_argument(
        "--horizon",
        type=_parse_horizon,
        default=argparse.SUPPRESS,
        metavar="N|inf|none",
        help=f"periods that the adaptive model's forecast covers (default: {DEFAULT_HORIZON})",
    )
    parser.add_argument(
        "--periods",
        type=parse_positive_float,
        metavar="N",
        help="return periods per year (default: inferred from the dates)",
    )
    parser.add_argument(
        "--cash",
        action="append",
        default=[],
        metavar="ASSET",
        help="a column that is riskless; may be repeated",
    )
    parser.add_argument(
        "--model",
        choices=["adaptive", "ml"],
        help="default: adaptive, or the paper's ml if any of its parameters is changed",
    )
    parser.add_argument(
        "--universe", metavar="N|FILE", help="cover the N most traded assets, or a file's members"
    )
    parser.add_argument(
        "--estimation-universe",
        metavar="N|FILE",
        help="estimate the factors from these assets only",
    )
    parser.add_argument(
        "--previous", type=Path, metavar="MODEL", help="warm-start from this model's clusters"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    group = parser.add_argument_group("a history of models")
    group.add_argument(
        "--from",
        dest="first_date",
        metavar="YYYY-MM-DD",
        help="build one model per date, starting on this date",
    )
    group.add_argument(
        "--every",
        type=parse_positive_int,
        metavar="DAYS",
        help="trading days between models (default: 1)",
    )
    group.add_argument(
        "--independent", action="store_true", help="do not warm-start from the previous model"
    )
    group.add_argument(
        "--rebuild",
        action="store_true",
        help="fit every date again, including those that another release built",
    )
    add_time_series_read_options(parser)
    add_scheduler_option(parser)
    add_fit_options(parser)


def run_command(options: argparse.Namespace) -> int:
    output_path = options.output.expanduser()
    is_adaptive = _is_adaptive(options)
    _validate_options(options, output_path)
    start_time = time.perf_counter()
    job_factory = _create_job_factory(options, is_adaptive)
    build = _build_model_history if options.first_date else _build_single_model
    with connect_client(options.scheduler) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore", BadTickWarning)  # The summary lists them.
        summary = build(options, job_factory, output_path, client)
    seconds = time.perf_counter() - start_time
    if options.json:
        print(json.dumps(summary.json_fields | {"seconds": seconds, "output": str(output_path)}))
    else:
        print_summary(summary.text_fields | {"Time": f"{seconds:.2f} s", "Saved": output_path})
    return 0


def _is_adaptive(options: argparse.Namespace) -> bool:
    """Return False for --model ml, or if a parameter that only that model has is changed."""
    default_config = FitConfig(backend=options.backend, random_state=options.random_state)
    has_ml_parameters = get_fit_config(options) != default_config
    if has_ml_parameters and options.model == "adaptive":
        raise ValueError(
            "The adaptive model takes only --backend, --seed and --horizon. Use --model ml."
        )
    is_adaptive = not has_ml_parameters and options.model != "ml"
    if "horizon" in options and not is_adaptive:
        raise ValueError("--horizon applies only to the adaptive model, not to the paper's.")
    return is_adaptive


def _validate_options(options: argparse.Namespace, output_path: Path) -> None:
    if not output_path.parent.is_dir():
        raise FileNotFoundError(f"The output directory {output_path.parent} does not exist.")
    if options.first_date:
        if options.previous:
            raise ValueError("--previous cannot be combined with --from.")
        if output_path.exists() and not output_path.is_dir():
            raise ValueError(f"With --from, --output is a directory, but {output_path} is a file.")
        return
    if options.every or options.independent or options.rebuild:
        raise ValueError("--every, --independent and --rebuild require --from.")
    universe_specs = (options.universe, options.estimation_universe)
    input_paths = [options.file, *(Path(spec) for spec in universe_specs if spec)]
    check_output(output_path, "model", input_paths)


def _create_job_factory(options: argparse.Namespace, is_adaptive: bool) -> JobFactory:
    """Read the input once. `source` references the whole file, and is released on return."""
    read_options = get_read_options(options)
    source = open_source(options.file, read_options)
    quotes = Quotes.from_source(source, options.values, read_options)
    specs = options.universe, options.estimation_universe
    universe, estimation_universe = (
        None if spec is None else build_universe(spec, source, read_options) for spec in specs
    )
    # The path of a membership table is not a setting, because the file may be moved or renamed.
    labels = [spec if spec is None or spec.isdecimal() else "file" for spec in specs]
    settings = BuildSettings(
        lookback=options.lookback or BuildSettings.lookback,
        use_log_returns=options.log,
        config=get_fit_config(options),
        is_adaptive=is_adaptive,
        horizon=getattr(options, "horizon", DEFAULT_HORIZON),
        cash=tuple(sorted(set(options.cash))),
        periods_per_year=options.periods,
        universe=labels[0],
        estimation_universe=labels[1],
        is_independent=options.independent,
    )
    return JobFactory(quotes, settings, universe, estimation_universe)


def _build_single_model(
    options: argparse.Namespace, job_factory: JobFactory, output_path: Path, client: Client | None
) -> BuildSummary:
    job = job_factory.create_job(options.as_of)
    n_days = len(job.returns)
    if options.lookback and options.lookback > n_days:
        warnings.warn(
            f"--lookback is {options.lookback}, but there are only {n_days} days of returns.",
            stacklevel=1,
        )
    settings = job.settings
    with show_progress_bar(
        N_PROGRESS_STEPS if settings.is_adaptive else count_progress_steps(settings.config)
    ) as progress:
        model = job.fit(
            RiskModel.load(options.previous, "numpy") if options.previous else None,
            progress,
            client,
        )
    model.save(output_path)
    return summarize_model(model, job, job_factory.quotes.truncate_to_date(options.as_of))


def _build_model_history(
    options: argparse.Namespace,
    job_factory: JobFactory,
    output_path: Path,
    client: Client | None,
) -> BuildSummary:
    rows = job_factory.quotes.truncate_to_date(options.as_of).list_trading_days(options.first_date)
    trading_days = pd.DatetimeIndex(rows).normalize().unique()
    builder = HistoryBuilder(
        job_factory, output_path, trading_days, options.every or 1, options.rebuild
    )
    dates = builder.scheduled_dates
    progress = tqdm(desc="Building", total=len(dates), leave=False, disable=None, unit="model")
    try:
        with progress:
            for _ in builder.build_models(client):
                progress.update()
    finally:  # A run that fails must also report the files that it has moved.
        warn_about_history(builder.report)
    return summarize_history(builder.report, dates)
