"""Regenerate the paper's tables: eigenvalues, and backtests of every variant and baseline."""

import argparse

from ...backtesting.backtest import backtest
from ..comparison import add_risk_evaluation_options, compare_risk_models
from ..options import parse_positive_int

BASE_CLUSTER_COUNTS = range(10, 151, 10)
VARIANT_CLUSTER_COUNTS = (10, 50, 90, 150)
"""A coarser grid, because `tail` requires a dense eigendecomposition in every block."""


def add_options(parser: argparse.ArgumentParser) -> None:
    add_risk_evaluation_options(parser)
    parser.add_argument(
        "--n-clusters",
        "-k",
        type=parse_positive_int,
        nargs="+",
        metavar="K",
        help="the cluster counts of every variant (default: the paper's 10 to 150)",
    )


def run_command(options: argparse.Namespace) -> int:
    base_counts = ",".join(map(str, options.n_clusters or BASE_CLUSTER_COUNTS))
    variant_counts = ",".join(map(str, options.n_clusters or VARIANT_CLUSTER_COUNTS))
    specs = [
        f"ml:K={base_counts}",
        f"ml:n_iterations=2:K={variant_counts}",
        f"ml:tail=erank,rebonato:K={variant_counts}",
        "ml:M=1:K=40",
        "ml:M=1:n_consensus=100:K=30",
        "statistical:n_factors=erank,balance",
        "clustered",
    ]
    if options.simulated or options.classification:
        specs.append("heterotic")
    spectra = compare_risk_models(options, backtest, specs).eigenvalue_quantiles
    print("\nEigenvalues of the correlations in the last block\n")
    print(spectra.to_string(float_format="{:.3f}".format))
    return 0
