"""Measure the repairs of `read_returns` on adjusted prices, and print Markdown tables.

    python -m benchmarks.repairs FILE... [--list]

The files should contain no split, so each repair in them counts as false. Recall is measured in
random windows of 253 rows, in which 2% of the assets get a fault at a random date.
"""

import argparse
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from gpu_mlrisk import BadTickWarning, read_prices, read_returns
from gpu_mlrisk.data.bad_ticks import find_bad_ticks
from gpu_mlrisk.data.periods import infer_periods_per_year
from gpu_mlrisk.data.splits import CONTEXT_ROWS, MIN_LOG_JUMP, find_scale_changes

FAULTS = {  # The factor, and the number of rows that it lasts, or None for all later rows.
    "3:2 split": (2 / 3, None),
    "2:1 split": (1 / 2, None),
    "3:1 split": (1 / 3, None),
    "4:1 split": (1 / 4, None),
    "7:1 split": (1 / 7, None),
    "1:2 reverse split": (2, None),
    "1:10 reverse split": (10, None),
    "Unit x100, lasting": (100, None),
    "Unit x100 for 8 rows": (100, 8),
    "Halved for 1 row": (1 / 2, 1),
    "Doubled for 1 row": (2, 1),
}
WINDOW_ROWS = 253
MIN_SAMPLE_SIZE = 500
FAULT_FRACTION = 0.02
LAST_ROW_FAULTS = {"Unit x100": 100, "4:1 split": 1 / 4, "2:1 split": 1 / 2}


def count_repairs(close, is_listed):
    """Count the large moves in `close`, and the repairs of the unmodified prices by kind."""
    returns = read_returns(close)
    repairs = returns.attrs["repairs"]
    if is_listed:
        print(*(repair for repair in repairs if repair[2] != "halt"), sep="\n")
    kind_counts = Counter(kind for _, _, kind, _ in repairs)
    log_prices = np.log(close)
    threefold_tick_count = find_bad_ticks(log_prices.to_numpy()).sum()
    return {
        "Asset-years": round(returns.count().sum() / infer_periods_per_year(returns.index)),
        "Log moves beyond 0.3": (log_prices.diff().abs() > MIN_LOG_JUMP).sum().sum(),
        "Splits": kind_counts["split"],
        "Splits, if each move is on the last row": count_last_row_splits(close),
        "Unit changes": kind_counts["unit change"],
        "Bad ticks under threefold": len(returns.attrs["bad_ticks"]) - threefold_tick_count,
        "Halts": kind_counts["halt"],
    }


def count_last_row_splits(close):
    """Count the jumps that are taken for splits without any later row, as in a daily build."""
    returns = close.mask(find_bad_ticks(np.log(close.to_numpy()))).pct_change().to_numpy()
    periods_per_year = infer_periods_per_year(close.index)
    split_count = 0
    for row in range(CONTEXT_ROWS, len(returns)):
        changes = find_scale_changes(returns[row - CONTEXT_ROWS : row + 1], periods_per_year)
        is_lasting = ~np.roll(changes.is_reversed, 1)
        split_count += (is_lasting & (changes.rows == CONTEXT_ROWS)).sum()
    return split_count


def measure_recall(close, factor, length, rows):
    """Return whether each fault, planted at its asset's entry of `rows`, is removed."""
    offsets = np.arange(len(close))[:, None] - rows
    is_faulty = (offsets >= 0) & (offsets < (length or len(close)))
    expected = close.pct_change()
    errors = read_returns(close * np.where(is_faulty, factor, 1)).reindex_like(close) - expected
    is_edge = (offsets == 0) | (offsets == length)
    is_planted = (expected.notna() & (offsets == 0)).any()
    return ~((errors.abs() > 1e-9) & is_edge).any()[is_planted]


def measure_recalls(close):
    """Return each fault's recall in percent, if `FAULT_FRACTION` of the assets have it."""
    rng = np.random.default_rng(0)
    asset_count = close.shape[1]
    cases = [(name, *fault, False) for name, fault in FAULTS.items()]
    cases += [(f"{name}, last row", factor, None, True) for name, factor in LAST_ROW_FAULTS.items()]
    recalls = {}
    for name, factor, length, is_last_row in cases:
        outcomes = []
        while len(outcomes) < MIN_SAMPLE_SIZE:
            stop = rng.integers(min(WINDOW_ROWS, len(close)), len(close) + 1)
            window = close.iloc[:stop].tail(WINDOW_ROWS)
            rows = len(window) - 1 if is_last_row else rng.integers(1, len(window), asset_count)
            rows = np.where(rng.random(asset_count) < FAULT_FRACTION, rows, len(window))
            outcomes.extend(measure_recall(window, factor, length, rows))
        recalls[name] = f"{100 * np.mean(outcomes):.0f}%"
    return recalls


def print_table(title, columns):
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, cells in pd.DataFrame(columns).iterrows():
        print(f"| {name} | {' | '.join(map(str, cells))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="tables of adjusted daily closes")
    parser.add_argument("--list", action="store_true", help="print each split and unit change")
    options = parser.parse_args()
    warnings.simplefilter("ignore", BadTickWarning)
    panels = {}
    for path in options.files:
        close = read_prices(path).close
        panels[path.parent.name] = close
        panels[f"{path.parent.name}, weekly"] = close.resample("W-FRI").last()
        panels[f"{path.parent.name}, monthly"] = close.resample("ME").last()
    counts = {name: count_repairs(close, options.list) for name, close in panels.items()}
    print_table("Unmodified", counts)
    print_table("Recall", {name: measure_recalls(close) for name, close in panels.items()})


if __name__ == "__main__":
    main()
