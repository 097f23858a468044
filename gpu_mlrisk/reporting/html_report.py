"""Render the tables of a model comparison as one self-contained HTML page."""

import base64
import html
import io
import math
import re
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

STYLESHEET = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem;
       color: #1c2330; background: white }
div { overflow-x: auto } img { max-width: 100% } h2 { margin-top: 2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #dde1e8 }
tbody th { text-align: left; font-weight: normal; white-space: nowrap }
.caution { background: #fff5dc; border-left: 4px solid #e0a100; padding: .3rem .8rem }
"""
LINE_STYLES = ("-", "--", ":", "-.")
N_COLORS = 10
"""The length of matplotlib's color cycle. The line style changes each time that it repeats."""
N_GRID_COLUMNS = 3
"""The number of columns of subplots, and of legend entries."""
MAX_LABEL_LENGTH = 45
CLUSTER_COUNT_PATTERN = re.compile(r"\b(n_clusters|K)=(\d+)")


def render_page(
    *,
    title: str,
    period: str,
    parameters: Mapping[str, object],
    summary: pd.DataFrame,
    cautions: Sequence[str],
    event_counts: Mapping[str, int],
    returns: pd.DataFrame,
    rolling_bias: Mapping[str, pd.DataFrame],
    eigenvalues: pd.DataFrame,
    eigenvalue_quantiles: pd.DataFrame,
    connectedness: pd.DataFrame,
    additional_tables: Mapping[str, pd.DataFrame],
    decimal_places: int,
) -> str:
    """Return the HTML document. An empty `returns`, `eigenvalues` or `connectedness` is omitted.

    Parameters
    ----------
    title, period : str
        The page heading and the date range. These two are not HTML-escaped.
    parameters : mapping
        The parameters of the test, by name.
    summary : DataFrame of shape (n_models, n_metrics)
        The main table, indexed by model name.
    cautions : sequence of str
        Warnings to show below `summary`.
    event_counts : mapping of str to int
        The counts of data faults, by description.
    returns : DataFrame of shape (n_days, n_models)
        Daily returns, as fractions.
    rolling_bias : mapping of str to DataFrame of shape (n_days, n_models)
        Realized over forecast volatility, by portfolio type.
    eigenvalues : DataFrame of shape (n_assets, n_models)
        Eigenvalues in descending order.
    eigenvalue_quantiles : DataFrame of shape (n_models, n_quantiles)
        The table below the plot of `eigenvalues`.
    connectedness : DataFrame of shape (n_assets, n_assets)
        The matrix of the heat map. The name of its index is the title of the plot.
    additional_tables : mapping of str to DataFrame
        Numeric tables, by heading.
    decimal_places : int
        The precision of `summary` and `additional_tables`.
    """
    caution_html = "".join(f'<p class="caution">{html.escape(text)}</p>' for text in cautions)
    sections = {
        "Results": _render_table(summary, decimal_places) + caution_html,
        "Cumulative P&L": _render_cumulative_returns(returns),
        "Rolling bias: realized over forecast volatility": "".join(
            _render_line_plot(bias, ylabel=f"Bias, {portfolio_type}")
            for portfolio_type, bias in rolling_bias.items()
        ),
        "Connectedness at the end": _render_heat_map(connectedness),
        **{
            heading: _render_table(table, decimal_places)
            for heading, table in additional_tables.items()
        },
        "Against the number of clusters": _render_metrics_by_cluster_count(summary),
        "Eigenvalues of the correlations in the last block": _render_eigenvalues(
            eigenvalues, eigenvalue_quantiles
        ),
        "Faults in the data": _render_table(pd.Series(event_counts).to_frame("count"), 0),
    }
    body = "".join(
        f"<h2>{html.escape(heading)}</h2>{content}"
        for heading, content in sections.items()
        if content
    )
    parameter_text = ", ".join(f"{name} {value}" for name, value in parameters.items())
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{STYLESHEET}</style>'
        f"<h1>{title}</h1><p>{period}. {html.escape(parameter_text)}.</p>{body}</html>"
    )


def _render_table(table: pd.DataFrame, decimal_places: int) -> str:
    format_number = f"{{:,.{decimal_places}f}}".format
    numeric_table = table.rename_axis(index=None, columns=None).astype(float)
    table_html = numeric_table.to_html(border=0, float_format=format_number, na_rep="")
    return f"<div>{table_html}</div>"


def _render_cumulative_returns(returns: pd.DataFrame) -> str:
    if returns.empty:
        return ""
    return _render_line_plot(100 * returns.cumsum(), ylabel="Sum of daily returns, %")


def _render_eigenvalues(eigenvalues: pd.DataFrame, quantiles: pd.DataFrame) -> str:
    if eigenvalues.empty:
        return ""
    eigenvalues_by_rank = eigenvalues.set_axis(range(1, len(eigenvalues) + 1))
    plot = _render_line_plot(eigenvalues_by_rank, xlabel="Rank", ylabel="Eigenvalue", yscale="log")
    return plot + _render_table(quantiles, 3)


def _render_heat_map(matrix: pd.DataFrame) -> str:
    """Plot `matrix` with a zero diagonal, in hierarchical clustering order."""
    if matrix.empty:
        return ""
    off_diagonal = matrix.to_numpy() * (1 - np.eye(len(matrix)))
    order = hierarchy.leaves_list(hierarchy.linkage(off_diagonal, "average", optimal_ordering=True))
    color_limit = np.quantile(np.abs(off_diagonal), 0.99)
    figure = Figure((10, 9), layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(
        off_diagonal[np.ix_(order, order)], "RdBu_r", vmin=-color_limit, vmax=color_limit
    )
    figure.colorbar(image)
    axes.set_title(str(matrix.index.name), parse_math=False)
    labels = list(map(str, matrix.index[order]))
    axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=6, parse_math=False)
    axes.set_yticks(range(len(labels)), labels, fontsize=6, parse_math=False)
    return _render_figure(figure, "Heat map of the connectedness matrix")


def _render_metrics_by_cluster_count(summary: pd.DataFrame) -> str:
    """Plot each metric against K, with one line per family of models that differ only in K."""
    keys_by_model = {
        name: (CLUSTER_COUNT_PATTERN.sub("K", name), int(match[2]))
        for name in summary.index
        if (match := CLUSTER_COUNT_PATTERN.search(name))
    }
    families = {family for family, _ in keys_by_model.values()}
    if len(families) == len(keys_by_model):  # no family has two values of K
        return ""
    family_index = pd.MultiIndex.from_tuples(list(keys_by_model.values()))
    metrics = summary.loc[list(keys_by_model)].set_axis(family_index)
    row_count = math.ceil(metrics.shape[1] / N_GRID_COLUMNS)
    figure = Figure((11, 2.8 * row_count + 0.6), layout="constrained")
    for subplot_index, (metric, values) in enumerate(metrics.items(), 1):
        axes = figure.add_subplot(
            row_count, N_GRID_COLUMNS, subplot_index, title=metric, xlabel="K"
        )
        values_by_family = values.unstack(0)
        _plot_columns(axes, values_by_family, marker="o", markersize=4)
    _add_legend(figure, axes, values_by_family.columns)
    return _render_figure(figure, "Each figure against K")


def _render_line_plot(table: pd.DataFrame, **axes_options: str) -> str:
    """Plot one line per column of `table`. `axes_options` must include "ylabel"."""
    legend_row_count = math.ceil(table.shape[1] / N_GRID_COLUMNS)
    figure = Figure((11, 4 + 0.2 * legend_row_count), layout="constrained")
    axes = figure.add_subplot(**axes_options)
    _plot_columns(axes, table, linewidth=1.1)
    _add_legend(figure, axes, table.columns)
    return _render_figure(figure, f"{axes_options['ylabel']}, by model")


def _plot_columns(axes: Axes, table: pd.DataFrame, **line_options: str | float) -> None:
    for index, (_, column) in enumerate(table.items()):
        line_style = LINE_STYLES[index // N_COLORS % len(LINE_STYLES)]
        (line,) = axes.plot(column.dropna(), color=f"C{index}", linestyle=line_style)
        line.update(line_options)
    axes.grid(alpha=0.3)


def _add_legend(figure: Figure, axes: Axes, model_names: pd.Index) -> None:
    labels = [name[:MAX_LABEL_LENGTH] for name in model_names]
    legend = figure.legend(
        axes.lines, labels, loc="outside lower center", ncols=N_GRID_COLUMNS, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # a "$" in a model name is literal


def _render_figure(figure: Figure, alt_text: str) -> str:
    """Return an `img` element that embeds `figure` as an SVG data URL."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    encoded_svg = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{html.escape(alt_text)}" src="data:image/svg+xml;base64,{encoded_svg}">'
