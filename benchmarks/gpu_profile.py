"""Time each of this package's CUDA kernels within end-to-end jobs, using CUDA events.

    python -m benchmarks.gpu_profile [profile.json]

"other" is the remaining wall time: CuPy's own kernels, cuBLAS, cuSOLVER, and the host.
"""

import json
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from unittest import mock

import cupy

from gpu_mlrisk import AdaptiveCovariance, simulate_market
from mlrisk_kernels.cuda import backend

from .conftest import measure_min_seconds
from .workloads import fit_and_solve


def profile_kernels(job):
    """Return the milliseconds of a warm job, and the launches and milliseconds of each kernel."""
    launch = backend.launch_kernel
    event_pairs = defaultdict(list)

    def launch_between_events(name, *arguments, **macros):
        start_event = cupy.cuda.Event()
        stop_event = cupy.cuda.Event()
        start_event.record()
        launch(name, *arguments, **macros)
        stop_event.record()
        event_pairs[name].append((start_event, stop_event))

    def run_job():
        job()
        cupy.cuda.Device().synchronize()

    run_job()
    total_milliseconds = 1e3 * measure_min_seconds(run_job)
    with mock.patch.object(backend, "launch_kernel", launch_between_events):
        run_job()
    milliseconds = {
        name: sum(cupy.cuda.get_elapsed_time(*pair) for pair in pairs)
        for name, pairs in event_pairs.items()
    }
    kernels = {
        name: {"launches": len(event_pairs[name]), "milliseconds": milliseconds[name]}
        for name in sorted(milliseconds, key=milliseconds.get, reverse=True)
    }
    other_milliseconds = total_milliseconds - sum(milliseconds.values())
    return {"total": total_milliseconds, "other": other_milliseconds, "kernels": kernels}


def generate_jobs():
    for n_assets, n_days in (2000, 21), (5000, 252), (50_000, 252), (10**6, 21):
        returns = cupy.asarray(simulate_market(n_assets, n_days).returns.to_numpy())
        job = partial(fit_and_solve, returns, 50 if n_assets == 2000 else 100, "cuda", cupy)
        yield f"ml fit and solve, {n_assets:,} x {n_days}", job
    for n_assets in 3000, 50_000:
        job = partial(AdaptiveCovariance("cuda").fit, simulate_market(n_assets, 252).returns)
        yield f"adaptive fit, {n_assets:,} x 252", job


def main(output_path=None):
    profiles = {}
    for name, job in generate_jobs():
        profiles[name] = profile = profile_kernels(job)
        totals = f"{name}: {profile['total']:.1f} ms; other {profile['other']:.1f}"
        kernel_times = [
            f"{kernel_name} {statistics['milliseconds']:.1f}"
            for kernel_name, statistics in profile["kernels"].items()
        ]
        print(totals, *kernel_times, sep=", ")
    if output_path:
        Path(output_path).write_text(json.dumps(profiles, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
