"""Print a risk report in a terminal."""

from collections.abc import Mapping

from ..reporting.report_page import OPTIMIZATION_NOTE
from ..reporting.report_sections import Section
from ..reporting.report_tables import ReportTables, Table, build_batch_table, describe_tail
from .display import print_summary

MAX_CELL_LENGTH = 60


def print_report(data: Section, input_summary: Mapping[str, str], max_rows: int) -> None:
    """Print the `data` of one report or of a batch. `input_summary` describes the files."""
    if "portfolios" in data:
        for view in "total", "active":
            if data["portfolios"][0][view]:
                _print_table(build_batch_table(data, view))
        return
    tables = ReportTables(data, is_rounded=False)
    print_summary(_summarize_figures(tables, input_summary))
    print(OPTIMIZATION_NOTE)
    for table in (
        tables.build_factor_table(),
        tables.build_asset_table(max_rows),
        *tables.build_group_tables(max_rows, max_rows),
        tables.build_stress_table(),
        tables.build_trade_table(max_rows),
        tables.build_hedge_table(),
        tables.build_proxy_table(),
    ):
        _print_table(table)


def _summarize_figures(tables: ReportTables, input_summary: Mapping[str, str]) -> dict[str, str]:
    data, format_amount = tables.data, tables.format_amount
    holdings, total, active = data["holdings"], data["total"], data["active"]
    summary = {
        "Holdings": (
            f"{holdings['n_positions']:,} assets, net {format_amount(holdings['net_exposure'])}, "
            f"gross {format_amount(holdings['gross_exposure'])}"
        ),
        **input_summary,
        "Horizon": (
            f"{data['settings']['periods']:g} periods, from data up to {data['model']['last_date']}"
        ),
        "Volatility": format_amount(total["volatility"]),
    }
    share = total["systematic_share"]
    for key, part in ("systematic", share), ("specific", 1 - share):
        summary[key.title()] = f"{format_amount(total[key])} ({part:.0%} of the variance)"
    for key in "value_at_risk", "expected_shortfall":
        active_text = f"; active {format_amount(active[key])}" if active else ""
        label = key.replace("_", " ").capitalize()
        summary[label] = f"{format_amount(total[key])} ({describe_tail(data)}){active_text}"
    if not active:
        unit = "" if holdings["net_asset_value"] else " in currency (--nav gives a ratio)"
        return summary | {"Beta to the market": f"{data['beta']:,.2f}{unit}"}
    summary["Tracking error"] = format_amount(active["volatility"])
    if holdings["is_currency"]:
        relative_error = active["volatility"] / holdings["net_asset_value"]
        summary["Tracking error"] += f" ({relative_error:.2%} of the net asset value)"
    return summary | {"Beta": f"{data['beta']:,.2f}"}


def _print_table(table: Table) -> None:
    if not table.rows:
        return
    rows = [table.header, *table.rows]
    widths = [min(max(map(len, column)), MAX_CELL_LENGTH) for column in zip(*rows, strict=True)]
    print(f"\n{table.title}")
    for row in rows:
        cells = (
            cell.ljust(width) if index in table.text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())
