"""Measure models per second, time per stage and peak memory on this machine."""

import argparse
import json
import os
import platform
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

from mlrisk_kernels import BackendUnavailableError, load_backend

from ..._typing import BackendName
from ...backends import choose_backend
from ...data.outputs import open_output
from ...version import __version__
from ..display import print_summary
from ..options import (
    BACKEND_NAMES,
    add_fit_options,
    check_output,
    get_fit_config,
    parse_output_path,
    parse_positive_int,
)
from ..throughput import STAGES, Throughput, measure_throughput

MAX_NUMPY_ASSETS = 2000
"""Above this the NumPy back end takes minutes, so it is timed only if it is the sole back end."""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--assets",
        type=parse_positive_int,
        nargs="+",
        default=[500, 2000, 20_000],
        metavar="N",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--days",
        type=parse_positive_int,
        nargs="+",
        default=[21],
        metavar="T",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--seconds",
        type=parse_positive_int,
        default=1,
        help="the time budget of each row (default: %(default)s)",
    )
    parser.add_argument(
        "--json", type=parse_output_path, metavar="FILE", help="also write the results to FILE"
    )
    add_fit_options(parser)
    parser.epilog = "With --backend auto, every available back end is measured."


def run_command(options: argparse.Namespace) -> int:
    check_output(options.json, "bench")
    backends = _describe_backends(options.backend)
    machine = {
        "gpu_mlrisk": __version__,
        "CPU": f"{_get_processor_name()}, {os.cpu_count()} cores",
    }
    machine.update(backends.items())
    print_summary(machine)
    print("\nA fit and one solve, warm. Times are in milliseconds.")
    print(_format_row("back end", "assets", "days", "K", "models/s", "total", *STAGES, "peak MB"))
    config = get_fit_config(options)
    results = []
    for n_days, n_assets, backend_name in product(options.days, options.assets, backends):
        if backend_name == "numpy" and n_assets > MAX_NUMPY_ASSETS and len(backends) > 1:
            continue
        backend_config = replace(config, backend=backend_name)
        result = measure_throughput(backend_config, n_assets, n_days, options.seconds)
        print(_format_result(result), flush=True)
        results.append(result)
    if options.json:
        record = {
            "machine": machine,
            "parameters": config.to_record(),
            "results": [asdict(result) for result in results],
        }
        with open_output(options.json) as file:
            file.write(json.dumps(record, indent=1).encode())
    return 0


def _describe_backends(requested_name: BackendName) -> dict[BackendName, str]:
    """Return the hardware of the requested back end or, for "auto", of every available one."""
    if requested_name != "auto":
        return {requested_name: choose_backend(requested_name).describe_hardware()}
    descriptions: dict[BackendName, str] = {}
    for name in BACKEND_NAMES:
        try:
            descriptions[name] = load_backend(name).describe_hardware()
        except BackendUnavailableError:
            continue
    return descriptions


def _get_processor_name() -> str:
    # On Linux, `platform.processor` returns only the architecture.
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def _format_row(label: str, *cells: object) -> str:
    return f"{label:<8}" + "".join(f"{cell:>10}" for cell in cells)


def _format_result(result: Throughput) -> str:
    durations = (result.seconds, *result.stage_seconds.values())
    return _format_row(
        result.backend,
        f"{result.n_assets:,}",
        result.n_days,
        result.n_clusters,
        f"{result.models_per_second:.3g}",
        *(f"{1e3 * seconds:,.1f}" for seconds in durations),
        f"{result.peak_bytes / 1e6:,.0f}",
    )
