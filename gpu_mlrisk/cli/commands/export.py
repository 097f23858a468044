"""Write a model as flat files: exposures, factor covariance and specific risk, or a matrix."""

import argparse
from pathlib import Path

import pandas as pd

from ...data.outputs import open_atomic_group
from ...data.table_formats import write_table
from ...model.risk_model import RiskModel
from ...reporting.model_tables import (
    build_covariance_table,
    build_factor_tables,
    build_named_tables,
)
from ..display import print_summary
from ..factor_options import add_factor_options, list_factor_inputs, load_factors, load_history
from ..options import check_output, parse_output_path, parse_positive_float, parse_positive_int
from ..output_kinds import OutputKind

DENSE_KINDS: tuple[OutputKind, ...] = ("covariance",)
FACTOR_KINDS: tuple[OutputKind, ...] = ("exposures", "factor_covariance", "specific_risk")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model file from the build command")
    parser.add_argument(
        "--output", "-o", type=parse_output_path, required=True, metavar="DIRECTORY"
    )
    horizon_group = parser.add_mutually_exclusive_group()
    horizon_group.add_argument(
        "--periods",
        type=parse_positive_float,
        default=1,
        help="the horizon of the variances (default: 1)",
    )
    horizon_group.add_argument(
        "--annualize", action="store_true", help="set --periods to the model's periods per year"
    )
    parser.add_argument(
        "--format", choices=["csv", "parquet", "xlsx"], default="csv", help="default: %(default)s"
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--n-factors",
        type=parse_positive_int,
        metavar="F",
        help="write F statistical factors, which suit an optimizer, instead of named ones",
    )
    group.add_argument(
        "--dense", action="store_true", help="write the exact N x N covariance instead"
    )
    add_factor_options(parser)
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="of the inputs")
    parser.add_argument("--encoding", default="utf-8", help="of the inputs (default: UTF-8)")


def run_command(options: argparse.Namespace) -> int:
    if options.output.exists() and not options.output.is_dir():
        raise ValueError(f"--output must be a directory, and {options.output} is a file.")
    factor_paths = list_factor_inputs(options)
    if factor_paths and (options.dense or options.n_factors):
        raise ValueError("--dense and --n-factors have no named factors, so they take no files.")
    kinds = DENSE_KINDS if options.dense else FACTOR_KINDS
    paths = [options.output / f"{kind}.{options.format}" for kind in kinds]
    for kind, path in zip(kinds, paths, strict=True):
        check_output(path, kind, [options.model, *factor_paths])
    tables, summary = _build_tables(options)
    options.output.mkdir(exist_ok=True)
    with open_atomic_group(paths) as files:
        for table, file, path in zip(tables, files, paths, strict=True):
            write_table(table, file, path)
    print_summary(summary | {"Saved": ", ".join(map(str, paths))})
    return 0


def _build_tables(options: argparse.Namespace) -> tuple[list[pd.DataFrame], dict[str, str]]:
    """Return the tables and the summary. The model is released before the tables are written."""
    model = RiskModel.load(options.model)
    periods = model.periods_per_year if options.annualize else options.periods
    summary = {
        "Units": f"variances over {periods:g} period(s), of {model.periods_per_year:g} a year"
    }
    if options.dense:
        return [build_covariance_table(model, periods)], summary
    if options.n_factors:
        factors = build_factor_tables(model, options.n_factors, periods)
    else:
        named_factors = load_factors(model, options, load_history(options), model.assets)
        factors = build_named_tables(model, named_factors, periods)
        summary["Factors"] = (
            f"{len(named_factors.kinds):,} named ones. For an optimizer, use --n-factors 100."
        )
    summary["Error in a correlation"] = f"{factors.correlation_error:.4f} (root mean square)"
    summary["Excess minimum variance"] = f"{factors.excess_variance:.1%}"
    return [factors.exposures, factors.factor_covariance, factors.specific_risk], summary
