"""Format the data of a risk report as tables of text, for the terminal and for the page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .report_sections import Section

PERIOD_NAMES: dict[object, str] = {365: "day", 302: "day", 252: "day", 52: "week", 12: "month"}
"""By periods per year."""
MIN_INTEGER_EXPOSURE = 10_000
"""From this gross exposure, rounded currency amounts have no decimals."""
N_LISTED_LOSSES = 3


@dataclass(frozen=True)
class Table:
    """Formatted cells. `bars` has a signed number per row, and `text_columns` are left-aligned."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    bars: Sequence[float] = ()
    text_columns: Sequence[int] = (0,)


def format_number(value: float | None, specification: str) -> str:
    """Format `value` without a negative zero, and None as an empty text."""
    sign = "+" if specification.startswith("+") else ""
    return "" if value is None else f"{value:{sign}z,{specification.removeprefix('+')}}"


def get_amount_format(holdings: Section, is_rounded: bool = True) -> str:
    """Return the format specification of an amount in the units of `holdings`."""
    if not holdings["is_currency"]:
        return ".2%"
    return ".0f" if is_rounded and holdings["gross_exposure"] >= MIN_INTEGER_EXPOSURE else ".2f"


def describe_horizon(periods: float, data: Section) -> str:
    """Return a text such as "1 day" or "1 year"."""
    periods_per_year = data["model"]["periods_per_year"]
    if periods == periods_per_year:
        return "1 year"
    unit = PERIOD_NAMES.get(periods_per_year, "period")
    return f"{periods:g} {unit}{'' if periods == 1 else 's'}"


def describe_tail(data: Section) -> str:
    settings = data["settings"]
    return f"{100 * settings['level']:g}%, {describe_horizon(settings['horizon'], data)}"


class ReportTables:
    """The tables of a report's `data`: of the active risk if it has a benchmark."""

    def __init__(self, data: Section, is_rounded: bool = True) -> None:
        self.data = data
        self.view: Section = data["active"] or data["total"]
        self.risk_name = "tracking error" if data["active"] else "volatility"
        self.position_name = "active positions" if data["active"] else "positions"
        self._weight_name = "Active" if data["active"] else "Position"
        self._amount_format = get_amount_format(data["holdings"], is_rounded)

    def format_amount(self, value: float | None, sign: str = "") -> str:
        return format_number(value, sign + self._amount_format)

    def build_factor_table(self) -> Table:
        kinds = list(dict.fromkeys(row["kind"] for row in self.view["factors"]))
        rows = sorted(
            self.view["factors"], key=lambda row: (kinds.index(row["kind"]), -row["share"])
        )
        has_styles = "style" in kinds
        exposure_format = self._amount_format if self.data["holdings"]["is_currency"] else ".3f"
        return Table(
            f"Factor contributions to {self.risk_name}",
            ["Factor", *["Tilt"] * has_styles, "Exposure", "Marginal", "Contribution", "Share"],
            [
                [
                    row["factor"],
                    *[format_number(row["weight"], exposure_format)] * has_styles,
                    format_number(row["exposure"], exposure_format),
                    format_number(row["marginal"], ".2%"),
                    *self._format_contribution(row),
                ]
                for row in rows
            ],
            "Tilt is the weighted sum of the given values. "
            * has_styles
            + "Exposure is the beta to the factor, from returns and not from labels. Marginal is "
            "the added risk per unit of it. Each factor is net of the market, and specific risk "
            "is what they all leave.",
            [row["share"] for row in rows],
        )

    def build_group_tables(self, max_rows: int, max_first_rows: int) -> list[Table]:
        """Return a table per level of groups. The first level may have more rows."""
        tables = []
        for index, (level, all_rows) in enumerate(self.view["groups"].items()):
            rows = all_rows[: max_rows if index else max_first_rows]
            cells = [
                [row["group"], self.format_amount(row["weight"]), *self._format_contribution(row)]
                for row in rows
            ]
            tables.append(
                Table(
                    f"Largest contributions by {level}",
                    [level.capitalize(), self._weight_name, "Contribution", "Share"],
                    cells,
                    f"The whole risk of each group's positions, from all factors. "
                    f"{len(rows):,} of {len(all_rows):,} groups.",
                    [row["share"] for row in rows],
                )
            )
        return tables

    def build_asset_table(self, max_rows: int | None) -> Table:
        rows = self.view["assets"][:max_rows]
        return Table(
            "Largest contributions by asset",
            [
                *("Asset", "Group", self._weight_name, "Volatility", "Specific", "Marginal"),
                *("Shortfall", "Contribution", "Share"),
            ],
            [
                [
                    row["asset"],
                    row["group"] or "",
                    self.format_amount(row["weight"]),
                    *(format_number(row[key], ".1%") for key in ("volatility", "specific")),
                    format_number(row["marginal"], ".1%"),
                    self.format_amount(row["expected_shortfall"]),
                    *self._format_contribution(row),
                ]
                for row in rows
            ],
            f"{len(rows):,} of {len(self.view['assets']):,} {self.position_name}, with "
            f"{sum(row['share'] for row in rows):.0%} of the {self.risk_name}. Volatility and "
            "specific risk are the asset's own. Shortfall is its part of the expected shortfall.",
            [row["share"] for row in rows],
            (0, 1),
        )

    def build_stress_table(self) -> Table:
        views = [view for view in (self.data["total"], self.data["active"]) if view]
        rows = []
        for results in zip(*(view["stresses"] for view in views), strict=True):
            largest = results[-1]["largest_losses"][:N_LISTED_LOSSES]
            filled_share = results[0]["filled_share"]
            rows.append(
                [
                    results[0]["name"] + (f" ({filled_share:.0%} filled)" if filled_share else ""),
                    ", ".join(f"{row['asset']} {row['return']:+.0%}" for row in largest),
                    format_number(results[0]["factor_returns"]["market"], "+.1%"),
                    *(self.format_amount(-result["loss"], "+") for result in results),
                ]
            )
        return Table(
            "Stress tests",
            ["Scenario", "Largest losses", "Market", "P&L", "Active P&L"][: 3 + len(views)],
            rows,
            "Assets that are not shocked make their expected moves. In a flat market, a factor "
            "moves against the portfolio by three standard deviations of a month.",
            [-result["loss"] for result in self.view["stresses"]],
            (0, 1),
        )

    def build_hedge_table(self) -> Table:
        rows = []
        for hedge in self.view["hedges"]:
            change = (hedge["after"] - hedge["before"]) / (hedge["before"] or 1)
            outcome = [self.format_amount(hedge["after"]), format_number(change, "+.1%")]
            for index, row in enumerate(hedge["trades"]):
                trade = [row["instrument"], self.format_amount(row["trade"], "+")]
                rows.append(["", *trade, "", ""] if index else [hedge["name"], *trade, *outcome])
        return Table(
            "Hedges",
            ["Hedge", "Instrument", "Trade", f"{self.risk_name.capitalize()} after", "Change"],
            rows,
            f"The trades in each set of instruments that minimize the {self.risk_name}, before "
            "costs.",
            text_columns=(0, 1),
        )

    def build_trade_table(self, max_rows: int) -> Table:
        """Return the largest effects of the proposed trades, or a table without rows."""
        impact = self.view["what_if"] or {"before": 0, "after": 0, "trades": []}
        rows = sorted(impact["trades"], key=lambda row: -abs(row["contribution"]))[:max_rows]
        keys = "trade", "alone", "contribution"
        return Table(
            f"Proposed trades: {self.risk_name} from {self.format_amount(impact['before'])} to "
            f"{self.format_amount(impact['after'])}",
            ["Asset", "Trade", "Change if alone", "Contribution"],
            [[row["instrument"], *(self.format_amount(row[k], "+") for k in keys)] for row in rows],
            f"{len(rows):,} of {len(impact['trades']):,} trades. The contributions of all sum to "
            "the change.",
            [row["contribution"] for row in rows],
        )

    def build_proxy_table(self) -> Table:
        rows = self.data["proxies"]
        return Table(
            "Holdings with a proxy",
            ["Asset", "Position", "Share of gross", "Assumed volatility"],
            [
                [
                    row["asset"],
                    self.format_amount(row["weight"]),
                    *(format_number(row[key], ".1%") for key in ("share", "volatility")),
                ]
                for row in rows
            ],
            "The model lacks these assets. Each has a cautious beta and specific risk instead.",
        )

    def _format_contribution(self, row: Section) -> Iterable[str]:
        return self.format_amount(row["contribution"]), format_number(row["share"], ".1%")


def build_batch_table(data: Section, view: str) -> Table:
    """Return one row per portfolio, for the `view` "total" or "active"."""
    rows = []
    for portfolio in data["portfolios"]:
        figures, amount_format = portfolio[view], get_amount_format(portfolio["holdings"])
        amounts = [figures[key] for key in ("volatility", "value_at_risk", "expected_shortfall")]
        rows.append(
            [
                portfolio["name"],
                max(figures["factors"], key=lambda row: row["share"])["factor"],
                f"{portfolio['holdings']['n_positions']:,}",
                format_number(figures["systematic_share"], ".0%"),
                *(format_number(amount, amount_format) for amount in amounts),
                *(format_number(-row["loss"], "+" + amount_format) for row in figures["stresses"]),
            ]
        )
    return Table(
        f"{view.capitalize()} risk",
        [
            *("Portfolio", "Largest source", "Positions", "Systematic"),
            *("Tracking error" if view == "active" else "Volatility", "VaR", "Shortfall"),
            *(row["name"] for row in data["portfolios"][0][view]["stresses"]),
        ],
        rows,
        f"Volatilities are over {describe_horizon(data['settings']['periods'], data)}. The value "
        f"at risk and the expected shortfall are at {describe_tail(data)}. Stresses show the P&L.",
        text_columns=(0, 1),
    )
