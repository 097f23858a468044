"""The result of a backtest, and its serialization."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from .._typing import JsonValue, PathLike
from ..data.outputs import open_output
from ..data.readers.asset_tables import write_asset_table

OUTPUT_SUFFIXES = (".csv", ".json", ".html")


@dataclass(frozen=True, repr=False)
class Comparison:
    """The results of several models in one walk-forward test.

    `backtest`, `evaluate`, `rank_events` and `hold_portfolios` return it. Printing it shows the
    summary, the additional tables, the nonzero event counts and the cautions. A table that does
    not apply to the test is empty.

    Attributes
    ----------
    title : str
        The name of the test.
    period : str
        The first and last holding dates, and the number of days.
    settings : dict
        The parameters of the test, by name, and the number of blocks.
    summary : DataFrame of shape (n_models, n_metrics)
        The metrics of each model. The function that ran the test documents the columns.
    events : dict of str to int
        The number of occurrences of each event, such as a missing price or a capped return.
    cautions : list of str
        Warnings that the primary metric depends on a few days or on capped returns.
    returns : DataFrame of shape (n_days, n_models)
        Daily returns, as a fraction of the capital.
    daily, rebalances, weights : dict of str to DataFrame
        For a `backtest` of `expected_returns`, each model's returns, costs and forecasts by day;
        its status, turnover and forced sales by rebalance date; and its weights after each.
    eigenvalues : DataFrame of shape (n_assets, n_models)
        Eigenvalues of each model's correlation matrix in the last block, in descending order.
        Empty for a universe of more than 4,000 assets.
    tables : dict of str to DataFrame
        Additional tables by title, such as the metrics of each sector.
    heat_map : DataFrame of shape (n_sector_assets, n_sector_assets)
        The connectedness matrix of the largest sector in the last block.
    rolling_bias : dict of str to DataFrame of shape (n_days, n_models)
        For the "optimised" and the "equal weight" portfolio of `evaluate`, the root mean square of
        return / forecast volatility over the last 63 days. 1 is unbiased.
    breaches : DataFrame of shape (4 * n_models, 4)
        The tests of the one-day 99% value at risk in `evaluate`, which documents the columns.

    Examples
    --------
    >>> from gpu_mlrisk import StatisticalCovariance, evaluate, simulate_prices
    >>> prices, _ = simulate_prices(n_assets=30, n_days=64, n_industries=4)
    >>> result = evaluate(prices, {"pca": StatisticalCovariance(2)})
    >>> result.period
    '2020-02-03 to 2020-03-31 (42 days)'
    >>> result.returns.shape
    (42, 1)
    """

    # The field names are the keys of the JSON file.
    title: str
    period: str
    settings: dict[str, JsonValue]
    summary: pd.DataFrame
    events: dict[str, int]
    cautions: list[str] = field(default_factory=list)
    returns: pd.DataFrame = field(default_factory=pd.DataFrame)
    daily: dict[str, pd.DataFrame] = field(default_factory=dict, kw_only=True)
    rebalances: dict[str, pd.DataFrame] = field(default_factory=dict, kw_only=True)
    weights: dict[str, pd.DataFrame] = field(default_factory=dict, kw_only=True)
    eigenvalues: pd.DataFrame = field(default_factory=pd.DataFrame)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    heat_map: pd.DataFrame = field(default_factory=pd.DataFrame)
    rolling_bias: dict[str, pd.DataFrame] = field(default_factory=dict)
    breaches: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def eigenvalue_quantiles(self) -> pd.DataFrame:
        """The five-number summary of each model's `eigenvalues`.

        Returns
        -------
        DataFrame of shape (n_models, 5)
            The columns are "minimum", "first quartile", "median", "third quartile" and "maximum".
        """
        labels = ["minimum", "first quartile", "median", "third quartile", "maximum"]
        return self.eigenvalues.quantile([0, 0.25, 0.5, 0.75, 1]).set_axis(labels).T

    def save(self, path: PathLike) -> None:
        """Write the results to a file, in the format that its suffix selects.

        Parameters
        ----------
        path : str or path-like
            The output file, which is replaced atomically. A ``.csv`` file contains `summary`,
            a ``.json`` file every attribute, and an ``.html`` file a self-contained report with
            plots.

        Raises
        ------
        ValueError
            If `path` has any other suffix.
        """
        path = Path(path).expanduser()
        suffix = path.suffix.lower()
        if suffix == ".csv":
            write_asset_table(self.summary, path)
        elif suffix in OUTPUT_SUFFIXES:
            is_json = suffix == ".json"
            text = json.dumps(_convert_to_json(vars(self))) if is_json else self._render_html()
            with open_output(path) as file:
                file.write(text.encode())
        else:
            raise ValueError(f"path must end in one of {OUTPUT_SUFFIXES}, not {path.name!r}.")

    def __repr__(self) -> str:
        event_lines = [f"{count:>9,}  {event}" for event, count in self.events.items() if count]
        paragraphs = [
            f"{self.title}, {self.period}",
            self._format_table(self._displayed_summary),
            *(
                f"{title}\n{self._format_table(table)}"
                for title, table in self._titled_tables.items()
            ),
            "\n".join(event_lines),
            "\n".join(self.cautions),
        ]
        return "\n\n".join(filter(None, paragraphs))

    @property
    def _titled_tables(self) -> dict[str, pd.DataFrame]:
        breaches = {} if self.breaches.empty else {"One-day 99% value at risk": self.breaches}
        return self.tables | breaches

    @property
    def _displayed_summary(self) -> pd.DataFrame:
        """The summary, transposed for a signal backtest, whose metrics do not fit on a line."""
        return self.summary.T if self.rebalances else self.summary

    @property
    def _decimal_places(self) -> int:
        """The display precision. The metrics of the per-sector tests differ in the third place."""
        return 3 if self.tables else 2

    def _format_table(self, table: pd.DataFrame) -> str:
        format_number = f"{{:.{self._decimal_places}f}}".format
        return table.rename_axis(index=None, columns=None).to_string(float_format=format_number)

    def _render_html(self) -> str:
        # Imported lazily: matplotlib is slow to import, and only this format needs it.
        from ..reporting.html_report import render_page

        return render_page(
            title=self.title,
            period=self.period,
            parameters=self.settings,
            summary=self._displayed_summary,
            cautions=self.cautions,
            event_counts=self.events,
            returns=self.returns,
            rolling_bias=self.rolling_bias,
            eigenvalues=self.eigenvalues,
            eigenvalue_quantiles=self.eigenvalue_quantiles,
            connectedness=self.heat_map,
            additional_tables=self._titled_tables,
            decimal_places=self._decimal_places,
        )


def _convert_to_json(value: object) -> JsonValue:
    """Replace DataFrames, at any depth of dicts, and NumPy scalars with built-in types."""
    if isinstance(value, dict):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, pd.DataFrame):
        encoded = value.to_json(orient="split", date_format="iso", double_precision=15)
    else:
        encoded = json.dumps(value, default=float)
    decoded: JsonValue = json.loads(encoded)
    return decoded
