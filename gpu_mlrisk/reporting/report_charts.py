"""Draw the charts of the risk report as inline SVG. The page's stylesheet has the colors."""

import math
from collections.abc import Callable, Sequence

from .report_sections import Section

BAR_WIDTH, BAR_HEIGHT = 96, 12
CHART_WIDTH, CHART_HEIGHT = 560, 250
TOP_MARGIN, BOTTOM_MARGIN = 40, 24
MAX_TICKS_PER_SIDE = 3


def render_bars(values: Sequence[float]) -> list[str]:
    """Return one horizontal bar per value, on a common scale that includes 0."""
    low, high = min([0, *values]), max([0, *values])
    scale = (BAR_WIDTH - 2) / (high - low or 1)
    zero = 1 - low * scale
    return [
        f'<svg width="{BAR_WIDTH}" height="{BAR_HEIGHT}" aria-hidden="true">'
        f'<rect class="{"negative" if value < 0 else "positive"}" height="{BAR_HEIGHT}" rx="1.5" '
        f'x="{zero + min(value, 0) * scale:.1f}" width="{abs(value) * scale:.1f}"/>'
        f'<path class="axis" d="M{zero:.1f} 0v{BAR_HEIGHT}"/></svg>'
        for value in values
    ]


def render_loss_histogram(view: Section, format_amount: Callable[[float], str]) -> str:
    """Plot the distribution of the P&L, with the losses on the left and the tail marked."""
    edges, probabilities = view["losses"]["edges"], view["losses"]["probabilities"]
    if not any(probabilities):
        return "<p>The portfolio has no risk.</p>"
    baseline = CHART_HEIGHT - BOTTOM_MARGIN

    def get_x(loss: float) -> float:
        return float(CHART_WIDTH * (edges[-1] - loss) / (edges[-1] - edges[0]))

    parts = []
    for low, high, probability in zip(edges, edges[1:], probabilities, strict=False):
        height = (baseline - TOP_MARGIN) * probability / max(probabilities)
        kind = "tail" if (low + high) / 2 > view["value_at_risk"] else "body"
        parts.append(
            f'<rect class="{kind}" x="{get_x(high):.1f}" y="{baseline - height:.1f}" '
            f'width="{get_x(low) - get_x(high) - 1:.1f}" height="{height:.1f}"/>'
        )
    step = _choose_tick_step(0.9 * edges[-1])
    tick_count = int(0.9 * edges[-1] / step)
    for index in range(-tick_count, tick_count + 1):
        x = get_x(-index * step)
        parts.append(
            f'<path class="axis" d="M{x:.1f} {baseline}v4"/><text x="{x:.1f}" '
            f'y="{baseline + 18}" text-anchor="middle">{format_amount(index * step)}</text>'
        )
    for label, key, y in (
        ("Expected shortfall", "expected_shortfall", 14),
        ("VaR", "value_at_risk", 32),
    ):
        x = get_x(view[key])
        parts.append(
            f'<path class="marker" d="M{x:.1f} {y - 10}V{baseline}"/><text class="label" '
            f'x="{x + 5:.1f}" y="{y}">{label} {format_amount(view[key])}</text>'
        )
    return (
        f'<svg class="chart" viewBox="0 0 {CHART_WIDTH} {CHART_HEIGHT}" role="img" '
        f'aria-label="Histogram of the profit and loss">{"".join(parts)}'
        f'<path class="axis" d="M0 {baseline}H{CHART_WIDTH}"/></svg>'
    )


def _choose_tick_step(limit: float) -> float:
    """Return the smallest 1, 2 or 5 times a power of 10 that gives few enough ticks."""
    min_step = limit / (MAX_TICKS_PER_SIDE + 1)
    power: float = 10 ** math.floor(math.log10(min_step))
    return next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple > min_step)
