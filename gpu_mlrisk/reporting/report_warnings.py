"""The coverage of a portfolio by a model, and the reasons to doubt its report."""

import pandas as pd

from ..model.named_factors import NamedFactors
from ..model.portfolio_batch import UNCLASSIFIED
from ..model.risk_model import RiskModel
from ..validation import format_label, format_names
from .report_scenarios import Replays
from .report_sections import Section, build_records

MIN_RELIABLE_PERIODS = 63
RELIABLE_TREATMENTS = ("complete", "cash", "linked")


def describe_proxies(model: RiskModel, weights: pd.Series, periods: float) -> list[Section]:
    """List the held proxies by descending share of the gross exposure."""
    table = pd.DataFrame(
        {
            "weight": weights,
            "share": weights.abs() / (weights.abs().sum() or 1),
            "volatility": model.volatility * periods**0.5,
        }
    )
    table = table[model.assets.isin(model.proxies) & (weights != 0)]
    return build_records(table.sort_values("share", ascending=False, kind="stable"), "asset")


def list_replay_repairs(replays: Replays, held_assets: pd.Index) -> list[str]:
    """Describe the prices of `held_assets` that `read_returns` changed within each replay."""
    held_labels = set(map(format_label, held_assets))
    messages = []
    for name, returns in replays.items():
        dates = set(pd.DatetimeIndex(returns.index).strftime("%Y-%m-%d"))
        bad_ticks = [(asset, date, "bad tick") for asset, date in returns.attrs["bad_ticks"]]
        changes = [
            f"{asset} on {date} ({kind})"
            for asset, date, kind, *_ in (*bad_ticks, *returns.attrs["repairs"])
            if date in dates and format_label(asset) in held_labels
        ]
        if changes:
            messages.append(f"The replay of {name} has corrected prices: {format_names(changes)}.")
    return messages


def list_warnings(model: RiskModel, weights: pd.Series, factors: NamedFactors) -> list[str]:
    """Describe the held assets with weak estimates. `weights` has every asset of `model`."""
    assets = model.assets
    is_proxy, is_delisted = assets.isin(model.proxies), assets.isin(model.delisted)
    treatments = model.treatment["treatment"]
    masks = {"Not in the model, and given a proxy": is_proxy, "Delisted or halted": is_delisted}
    for treatment in sorted(set(treatments) - set(RELIABLE_TREATMENTS)):
        has_treatment = (treatments == treatment).to_numpy() & ~is_proxy & ~is_delisted
        masks[f"Estimated from imperfect data ({treatment})"] = has_treatment
    if (factors.kinds == "sector").any():
        is_unclassified = (factors.groups.iloc[:, 0] == UNCLASSIFIED).to_numpy()
        masks["Not in the classification"] = is_unclassified & ~assets.isin(model.cash) & ~is_proxy
    shares = weights.abs() / (weights.abs().sum() or 1)
    messages = []
    for description, mask in masks.items():
        if len(held := shares[mask & (shares > 0)].sort_values(ascending=False, kind="stable")):
            messages.append(
                f"{description}: {format_names(held.index)}, {held.sum():.1%} of gross exposure."
            )
    if len(unheld := assets[is_proxy & (shares == 0)]):
        messages.append(f"Given a proxy, but not held: {format_names(unheld)}.")
    if 0 < (n_periods := model.metadata["n_days"]) < MIN_RELIABLE_PERIODS:
        messages.append(
            f"The model has only {n_periods} periods of returns, so its specific risk and its "
            "tails are uncertain."
        )
    return messages
