"""Parse the command line, run a subcommand, and turn failures into one-line messages."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Sequence

from mlrisk_kernels import BackendUnavailableError

from ..data.returns import StaleDataError
from ..optimization.infeasibility import ConvergenceError
from ..production.history import DirectoryLockedError
from ..version import __version__
from .commands import (
    backtest,
    bench,
    build,
    connect,
    demo,
    diff,
    doctor,
    evaluate,
    experiment,
    export,
    info,
    optimize,
    rebalance,
    risk,
    tables,
)

MODEL_COMMANDS = (build, info, diff, risk, optimize, rebalance, export, connect)
EVALUATION_COMMANDS = (backtest, evaluate, tables, experiment, bench, demo, doctor)
COMMANDS = {
    module.__name__.rpartition(".")[2]: module for module in (*MODEL_COMMANDS, *EVALUATION_COMMANDS)
}
"""A command's name is the name of its module, and its help is the module's docstring."""
EXIT_CODES: dict[type[Exception], int] = {StaleDataError: 3, DirectoryLockedError: 4}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpu-mlrisk", description="Equity risk models for far more assets than days."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        # Before Python 3.14, argparse parses -2% as an option, and has no public setting for that.
        subparser._negative_number_matcher = re.compile(r"-\.?\d")
        module.add_options(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit status.

    The status is 0 for success, 1 for a failure, 130 for an interrupt, or one of `EXIT_CODES`.
    A usage error raises `SystemExit` with status 2.
    """
    options = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The locale of a job scheduler may be unable to encode every asset name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            return int(COMMANDS[options.command].run_command(options))
    except (ValueError, OSError, MemoryError, BackendUnavailableError, ConvergenceError) as error:
        print(f"error: {_describe_error(error)}", file=sys.stderr)
        return EXIT_CODES.get(type(error), 1)
    except KeyboardInterrupt:
        return 130


def _describe_error(error: Exception) -> str:
    """Return the message of `error`. A failed allocation, for example, has none of its own."""
    if message := str(error).strip():
        return message
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer assets or days, or free memory and retry."
    return f"{type(error).__name__}, with no message."
