"""Run the tests, the benchmarks and the kernel profile on this machine's GPU, and record them.

It uses the checkout and no network, and stops within ten minutes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
IMPORT_PATHS = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(IMPORT_PATHS)}
TOTAL_TIMEOUT_SECONDS = 570
MAX_OUTPUT_CHARACTERS = 20_000
HARDWARE_SCRIPT = (
    "from mlrisk_kernels import load_backend; print(load_backend('cuda').describe_hardware())"
)
PYTEST = "-m pytest -q --tb=short -p no:cacheprovider"
BENCHMARK = f"{PYTEST} --benchmark-quiet --benchmark-json={{json}}"
STEPS = {
    "doctor": (90, "-m gpu_mlrisk doctor"),
    "tests": (300, f"{PYTEST} tests -m on_device"),
    "benchmarks": (240, f"{BENCHMARK} benchmarks/test_gpu_speed.py"),
    "profile": (60, "-m benchmarks.gpu_profile {json}"),
    "auto": (200, f"{BENCHMARK} benchmarks/test_auto_backend.py"),
    "limits": (60, f"{BENCHMARK} benchmarks/test_limits.py -k cuda"),
    "stages": (60, "-m gpu_mlrisk bench --backend cuda --json {json} --assets 2000 100000 1000000"),
}
"""Each step's timeout in seconds, and its arguments to Python."""


def run_python(arguments, timeout):
    """Return the exit status, or None after a timeout, and the output."""
    options = {
        "cwd": ROOT,
        "env": ENVIRONMENT,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    try:
        process = subprocess.run([sys.executable, *arguments], timeout=timeout, **options)
    except subprocess.TimeoutExpired as error:
        return None, (error.output or b"").decode(errors="replace")
    return process.returncode, process.stdout.decode(errors="replace")


def read_metrics(path):
    """Return the metrics in a step's JSON file, or None if the step wrote none."""
    if not (path.exists() and path.stat().st_size):
        return None
    record = json.loads(path.read_text())
    if "benchmarks" in record:
        return {entry["name"]: entry["extra_info"] for entry in record["benchmarks"]}
    return record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default="gpu-check.json")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS, help="default: all")
    options = parser.parse_args()
    deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
    status, hardware = run_python(["-c", HARDWARE_SCRIPT], timeout=60)
    if status != 0:
        return f"There is no GPU to check. {hardware.strip().rpartition('\n')[2]}"
    record = {"date": time.strftime("%Y-%m-%d"), "hardware": hardware.strip(), "steps": {}}
    with tempfile.TemporaryDirectory() as directory:
        for name in options.steps:
            step_timeout, template = STEPS[name]
            json_path = Path(directory, f"{name}.json")
            arguments = [argument.format(json=json_path) for argument in template.split()]
            timeout = max(1, min(step_timeout, deadline - time.monotonic()))
            status, output = run_python(arguments, timeout)
            print(f"== {name}: {'timeout' if status is None else status}\n{output}", flush=True)
            record["steps"][name] = {
                "status": status,
                "figures": read_metrics(json_path),
                "output": output[-MAX_OUTPUT_CHARACTERS:],
            }
            options.output.write_text(json.dumps(record, indent=1))
    return int(any(step["status"] != 0 for step in record["steps"].values()))


if __name__ == "__main__":
    sys.exit(main())
