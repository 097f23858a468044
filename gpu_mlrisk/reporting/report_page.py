"""Render the data of a risk report as one self-contained HTML page."""

from collections.abc import Iterable
from html import escape

from ..version import __version__
from .report_charts import render_bars, render_loss_histogram
from .report_sections import Section
from .report_tables import (
    ReportTables,
    Table,
    build_batch_table,
    describe_horizon,
    describe_tail,
    format_number,
)

PAGE_PREFIX = '<!doctype html><html lang="en" class="risk-report">'
OPTIMIZATION_NOTE = "These figures are too low for weights that were optimised on this model."
MAX_SECTOR_ROWS = 20
STYLESHEET = """
* { box-sizing: border-box }
body { margin: 0; background: #f3f5f8; color: #1b2433; print-color-adjust: exact;
       font: 13.5px/1.45 system-ui, "Segoe UI", Helvetica, Arial, sans-serif;
       font-variant-numeric: tabular-nums }
header { background: #14263f; color: white } header p { margin: 0; color: #b4c3d9 }
header div, main, footer { max-width: 1360px; margin: auto; padding: 18px 24px }
h1 { margin: 2px 0 4px; font-size: 24px; font-weight: 600; overflow-wrap: anywhere }
h2, summary { margin: 0 0 8px; font-size: 15px; font-weight: 600 }
summary { margin: 0; cursor: pointer }
main, .row, .stack, .figures { display: grid; gap: 14px }
main, .stack { grid-template-columns: minmax(0, 1fr) }
.row { grid-template-columns: repeat(auto-fit, minmax(min(540px, 100%), 1fr)) }
.figures { grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)); margin: 0 }
section, details, .figures div { background: white; border: 1px solid #dfe4ec; border-radius: 6px;
                                 padding: 14px 16px; overflow-x: auto }
dt, dd, .note, footer, thead { color: #5b677a } dd { margin: 0; font-size: 12px }
dd.value { font-size: 24px; font-weight: 600; color: #14263f; white-space: nowrap }
.note { margin: 8px 0 0; font-size: 12px } footer { padding-top: 0; font-size: 12px }
table { width: 100%; border-collapse: collapse }
th, td { padding: 4px 7px; text-align: right; white-space: nowrap;
         border-bottom: 1px solid #edf0f5 }
th { font-size: 12px; font-weight: 500; border-color: #cfd6e1; white-space: normal }
:is(th, td):first-child { padding-left: 0 } tbody tr:hover { background: #f6f8fb }
.text { text-align: left; white-space: normal; overflow-wrap: break-word; max-width: 30em }
.bar { width: 1%; padding-right: 0 } .bar svg { display: block }
.positive { fill: #2f66b3 } .negative { fill: #2a9d8f } .axis { stroke: #8793a5 }
.gains .positive { fill: #2a9d8f } .gains .negative, .tail { fill: #c9403a }
.body { fill: #9db7dc }
.chart { width: 100%; max-height: 300px } .chart text { font-size: 12px; fill: #5b677a }
.chart .label { fill: #a12f2a; font-weight: 600 } .marker { stroke: #c9403a; stroke-dasharray: 3 3 }
.warnings { background: #fff8e6; border-color: #ecd28c; overflow-wrap: anywhere }
.warnings ul { margin: 0; padding-left: 18px }
@media (max-width: 600px) { .bar { display: none } header div, main { padding: 12px } }
@media print { body { background: white; font-size: 11px } section { break-inside: avoid } }
"""


def render_report(data: Section, max_rows: int) -> str:
    """Return the page of a report or of a batch. Every text in `data` is escaped."""
    model = data["model"]
    facts = [f"{model['estimator'] or 'Covariance'} of {model['n_assets']:,} assets"]
    if model["last_date"]:
        facts.insert(0, f"Data to {model['last_date']}")
    if "portfolios" in data:
        views = [view for view in ("total", "active") if data["portfolios"][0][view]]
        tables = (_render_section(build_batch_table(data, view)) for view in views)
        body = _render_warnings(data["warnings"]) + "".join(tables)
    else:
        report_tables = ReportTables(data)
        facts += _list_holdings_facts(report_tables)
        body = _render_portfolio(report_tables, max_rows)
    title = escape(data["title"])
    return (
        f'{PAGE_PREFIX}<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>Risk report: {title}</title><style>{STYLESHEET}</style>"
        f"<header><div><p>Risk report</p><h1>{title}</h1><p>{escape(' · '.join(facts))}</p></div>"
        f"</header><main>{body}</main>"
        f"<footer>{OPTIMIZATION_NOTE} Made by gpu-mlrisk {__version__}.</footer></html>"
    )


def _list_holdings_facts(tables: ReportTables) -> list[str]:
    holdings = tables.data["holdings"]
    facts = [
        f"{holdings['n_positions']:,} positions",
        f"net exposure {tables.format_amount(holdings['net_exposure'])}",
        f"gross {tables.format_amount(holdings['gross_exposure'])}",
    ]
    if holdings["is_currency"] and holdings["net_asset_value"]:
        facts.insert(1, f"net assets {tables.format_amount(holdings['net_asset_value'])}")
    if holdings["cash"]:
        facts.append(f"cash {tables.format_amount(holdings['cash'])}")
    return facts


def _render_portfolio(tables: ReportTables, max_rows: int) -> str:
    data = tables.data
    histogram = (
        f"<section><h2>Distribution of the {'active ' if data['active'] else ''}P&amp;L over "
        f"{describe_horizon(data['settings']['horizon'], data)}</h2>"
        f"{render_loss_histogram(tables.view, tables.format_amount)}</section>"
    )
    groups = [_render_section(t) for t in tables.build_group_tables(max_rows, MAX_SECTOR_ROWS)]
    trade_tables = tables.build_trade_table(max_rows), tables.build_hedge_table()
    trades = "".join(map(_render_section, trade_tables))
    parts = [
        _render_figures(tables),
        _render_warnings(_list_warnings(data)),
        _render_row(_render_section(tables.build_factor_table()), *groups[:1]),
        _render_row(histogram, f'<div class="stack">{trades}</div>'),
        _render_section(tables.build_stress_table(), "gains"),
        _render_section(tables.build_asset_table(max_rows)),
        _render_row(*groups[1:], _render_section(tables.build_proxy_table())),
    ]
    if (count := len(tables.view["assets"])) > max_rows:
        table = tables.build_asset_table(None)
        content = _render_table(table, has_bars=False)
        summary = f"All {count:,} {tables.position_name}"
        parts.append(f"<details><summary>{summary}</summary>{content}</details>")
    return "".join(parts)


def _list_warnings(data: Section) -> list[str]:
    other_lines = data["holdings"]["other_lines"]
    descriptions = {"zero": "Not in the model, with a value of 0", "ignored": "Ignored"}
    return [*data["warnings"]] + [
        f"{description}: {', '.join(other_lines[kind])}."
        for kind, description in descriptions.items()
        if kind in other_lines
    ]


def _render_figures(tables: ReportTables) -> str:
    data, view, format_amount = tables.data, tables.view, tables.format_amount
    total, active, holdings = data["total"], data["active"], data["holdings"]
    horizon = describe_horizon(data["settings"]["periods"], data)

    def describe_figure(label: str, figures: Section, key: str, detail: str) -> tuple[str, ...]:
        details = [detail]
        if holdings["is_currency"] and holdings["net_asset_value"]:
            details.append(f"{figures[key] / holdings['net_asset_value']:.2%} of net assets")
        if active and key != "volatility":
            details.append(f"Active: {format_amount(active[key])}")
        return label, format_amount(figures[key]), *details

    beta_unit = "" if holdings["net_asset_value"] else ", in currency"
    cards = [
        describe_figure("Volatility", total, "volatility", f"Over {horizon}"),
        *(
            [describe_figure("Tracking error", active, "volatility", f"Over {horizon}")]
            if active
            else []
        ),
        describe_figure("Value at risk", total, "value_at_risk", describe_tail(data)),
        describe_figure("Expected shortfall", total, "expected_shortfall", describe_tail(data)),
        (
            "Beta",
            format_number(data["beta"], ".0f" if beta_unit else ".2f"),
            f"To the {'benchmark' if active else 'market'}{beta_unit}",
        ),
        (
            "Systematic share",
            f"{view['systematic_share']:.0%}",
            f"Of the {'active ' if active else ''}variance",
            f"Specific risk: {format_amount(view['specific'])}",
        ),
    ]
    content = "".join(
        f'<div><dt>{label}</dt><dd class="value">{value}</dd>'
        f"{''.join(f'<dd>{detail}</dd>' for detail in details)}</div>"
        for label, value, *details in cards
    )
    return f'<dl class="figures">{content}</dl>'


def _render_warnings(messages: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(message)}</li>" for message in messages)
    return items and f'<section class="warnings"><h2>Data warnings</h2><ul>{items}</ul></section>'


def _render_row(*sections: str) -> str:
    content = "".join(sections)
    return content and f'<div class="row">{content}</div>'


def _render_section(table: Table, css_class: str = "") -> str:
    if not table.rows:
        return ""
    return (
        f'<section class="{css_class}"><h2>{escape(table.title)}</h2>'
        f"{_render_table(table, bool(table.bars))}"
        f'<p class="note">{escape(table.note)}</p></section>'
    )


def _render_table(table: Table, has_bars: bool) -> str:
    classes = [
        ' class="text"' if index in table.text_columns else "" for index in range(len(table.header))
    ]

    def render_cells(tag: str, cells: Iterable[str]) -> str:
        pairs = zip(classes, cells, strict=True)
        return "".join(f"<{tag}{attribute}>{escape(cell)}</{tag}>" for attribute, cell in pairs)

    header = render_cells("th", table.header)
    rows = [render_cells("td", row) for row in table.rows]
    if has_bars:
        header += "<th></th>"
        bars = render_bars(table.bars)
        rows = [f'{row}<td class="bar">{bar}</td>' for row, bar in zip(rows, bars, strict=True)]
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"
