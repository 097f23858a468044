"""Argument types, option groups and option checks that several subcommands share."""

import argparse
import contextlib
import math
import os
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Literal, cast

from mlrisk_kernels import BACKENDS

from .._typing import BackendName
from ..data.outputs import is_stream
from ..data.readers.raw import ReadOptions
from ..data.readers.reader import list_table_files
from ..data.table_formats import validate_table_suffix
from ..fitting.config import TAIL_METHODS, WEIGHT_RULES, FitConfig
from .output_kinds import TABLE_KINDS, OutputKind, has_output_kind

BACKEND_NAMES = cast(tuple[BackendName, ...], BACKENDS)
BACKEND_CHOICES = ("auto", *BACKEND_NAMES)


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def parse_positive_float(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (value := float(text)) < math.inf:
            return value
    raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")


def parse_output_path(text: str) -> Path:
    """Require the parent directory now, so that a command fails before its computation."""
    path = Path(text).expanduser()
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the directory {path.parent} does not exist")
    return path


def parse_report_path(text: str) -> Path:
    path = parse_output_path(text)
    if path.suffix.lower() not in (".html", ".htm", ".json") and not is_stream(path):
        raise argparse.ArgumentTypeError(f"expected a .html or .json file, not {text!r}")
    return path


def _parse_cluster_count(text: str) -> int | Literal["auto"]:
    return "auto" if text == "auto" else parse_positive_int(text)


def _is_input(path: Path, inputs: Iterable[Path | None]) -> bool:
    """Return whether the file at `path` is one of `inputs`, or a table in an input directory."""
    input_paths = [input_path.expanduser() for input_path in inputs if input_path]
    input_paths += [file for input_path in input_paths for file in list_table_files(input_path)]
    return any(input_path.exists() and path.samefile(input_path) for input_path in input_paths)


def check_output(path: Path | None, kind: OutputKind, inputs: Iterable[Path | None] = ()) -> None:
    """Raise ValueError unless a command may write a file of `kind` to `path`.

    An existing file must be empty or of the same `kind`, and must not be one of `inputs` or a
    table in a directory among them. Links are followed. A `path` of None is accepted.
    """
    if path is None:
        return
    path = path.expanduser()
    if kind in TABLE_KINDS:
        validate_table_suffix(path)
    if not path.exists() or is_stream(path):
        return
    if path.is_dir():
        raise ValueError(f"The output {path} is a directory. Give the path of a file.")
    if _is_input(path, inputs):
        raise ValueError(f"This would overwrite the input {path}. Change --output.")
    if not os.access(path, os.W_OK):
        raise ValueError(f"The output {path} is read-only.")
    if path.stat().st_size and not has_output_kind(path, kind):
        raise ValueError(
            f"This would overwrite {path}, which is not a {kind} file from gpu-mlrisk. "
            "Delete it, or choose another output path."
        )


def add_scheduler_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="distribute the work on this Dask cluster"
    )


def add_periods_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--periods",
        type=parse_positive_float,
        help="periods per year (default: the model's); 1 gives the risk per period",
    )


def add_top_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top",
        type=parse_positive_int,
        default=10,
        metavar="N",
        help="rows to show (default: %(default)s)",
    )


def add_read_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the fields of `ReadOptions` that apply to every table, and return their group."""
    group = parser.add_argument_group("input parsing, needed only if an error names the option")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    group.add_argument("--encoding", default="utf-8", help="default: UTF-8")
    group.add_argument("--column", metavar="NAME", help="the value column, if there are several")
    group.add_argument(
        "--table", metavar="NAME", help="a sheet or stacked table, by name or number"
    )
    return group


def add_time_series_read_options(parser: argparse.ArgumentParser) -> None:
    """Add every field of `ReadOptions`, including those for a table with dates."""
    group = add_read_options(parser)
    group.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    group.add_argument(
        "--asset-column", metavar="NAME", help="the column of asset names, in a long table"
    )
    group.add_argument(
        "--duplicates", choices=["first", "last"], help="which of two conflicting rows to keep"
    )
    group.add_argument("--layout", choices=["wide"], help="read every column as an asset")


def get_read_options(options: argparse.Namespace) -> ReadOptions:
    """Return the parsed `ReadOptions`. A field with no option in this command keeps its default."""
    names = [field.name for field in fields(ReadOptions) if field.name in options]
    return ReadOptions(**{name: getattr(options, name) for name in names})


def add_fit_options(parser: argparse.ArgumentParser) -> None:
    """Add one option per field of `FitConfig`, with the field's name and default."""
    group = parser.add_argument_group("model")
    group.add_argument(
        "--n-clusters",
        "-k",
        type=_parse_cluster_count,
        metavar="K",
        help="default: about sqrt(assets)",
    )
    group.add_argument(
        "--n-samplings",
        "-m",
        type=parse_positive_int,
        metavar="M",
        help="clusterings to average (default: %(default)s)",
    )
    group.add_argument(
        "--n-iterations", type=parse_positive_int, metavar="N", help="fit iterations (default: 1)"
    )
    group.add_argument(
        "--tail", choices=TAIL_METHODS, help="deform the smallest eigenvalues; makes a dense model"
    )
    group.add_argument(
        "--weights", choices=WEIGHT_RULES, help="sampling weights (default: %(default)s)"
    )
    group.add_argument(
        "--n-consensus",
        type=parse_positive_int,
        metavar="N",
        help="k-means runs per sampling (default: 1)",
    )
    group.add_argument(
        "--clusterer", choices=["cuml"], help="default: the built-in batched k-means"
    )
    group.add_argument("--backend", choices=BACKEND_CHOICES, help="default: %(default)s")
    group.add_argument(
        "--random-state", "--seed", type=int, metavar="SEED", help="default: %(default)s"
    )
    parser.set_defaults(**vars(FitConfig()))


def get_fit_config(options: argparse.Namespace) -> FitConfig:
    return FitConfig(**{field.name: getattr(options, field.name) for field in fields(FitConfig)})
