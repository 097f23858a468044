"""Plot the JSON of `gpu-mlrisk bench`: python -m benchmarks.scaling_plot bench.json plot.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd


def main(input_path, output_path):
    record = json.loads(Path(input_path).read_text())
    results = pd.DataFrame(record["results"])
    plt.rcParams["svg.fonttype"] = "none"
    figure, (time_axes, memory_axes) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for (backend, n_days), rows in results.groupby(["backend", "n_days"]):
        label = f"{backend}, {n_days} days"
        time_axes.loglog(rows["n_assets"], rows["seconds"], "o-", label=label)
        memory_axes.loglog(rows["n_assets"], rows["peak_bytes"] / 1e6, "o-", label=label)
    for axes, title in (time_axes, "Fit and one solve (s)"), (memory_axes, "Peak memory (MB)"):
        axes.set(title=title, xlabel="Assets")
        axes.grid(alpha=0.3)
    time_axes.legend()
    metadata = {"Creator": None, "Date": None} if output_path.endswith("svg") else {}
    figure.savefig(output_path, metadata=metadata)


if __name__ == "__main__":
    main(*sys.argv[1:])
