"""Show which back ends are available, and check each against the NumPy reference."""

import argparse
import importlib.metadata
import platform

from mlrisk_kernels import BackendUnavailableError, load_backend

from ...version import __version__
from ..backend_check import measure_backend_error
from ..display import print_summary
from ..options import BACKEND_NAMES

MAX_RELATIVE_ERROR = 1e-9


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if a back end loads but fails its check."


def run_command(options: argparse.Namespace) -> int:
    summary = {"gpu_mlrisk": __version__, "Python": platform.python_version()}
    all_passed = True
    for name in BACKEND_NAMES:
        try:
            hardware = load_backend(name).describe_hardware()
        except BackendUnavailableError as error:
            summary[name] = f"not available. {error}"
            continue
        try:
            relative_error = measure_backend_error(name)
        except Exception as error:  # A broken driver or compiler can raise any exception.
            passed = False
            details = f"{type(error).__name__}: {error}"
        else:
            passed = relative_error <= MAX_RELATIVE_ERROR
            details = f"differs from numpy by {relative_error:.0e}"
        summary[name] = f"{'ok' if passed else 'FAILED'}. {hardware}; {details}"
        all_passed &= passed
    print_summary(summary | {"cuML": _describe_cuml()})
    return 0 if all_passed else 1


def _describe_cuml() -> str:
    """Return the name and version of each distribution that provides `cuml`."""
    distributions = importlib.metadata.packages_distributions().get("cuml", [])
    versions = [f"{name} {importlib.metadata.version(name)}" for name in distributions]
    return ", ".join(versions) or "not installed (optional)"
