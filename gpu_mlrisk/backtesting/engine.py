"""The walk-forward loop: evaluate every model on every block of a schedule."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import Field, dataclass, fields
from functools import partial
from typing import Any, ClassVar, Protocol

import pandas as pd
from tqdm import tqdm

from mlrisk_kernels import FloatArray, load_backend

from .._typing import Client, JsonValue
from ..optimization.infeasibility import ConvergenceError
from ..parallel import map_jobs
from .blocks import Block, RebalanceSchedule


@dataclass(frozen=True)
class BlockResult:
    """The result of one model on one block.

    Attributes
    ----------
    daily : DataFrame
        Result rows, usually one per day. The evaluation defines the columns.
    weights : Series of shape (n_assets,) or None
        The portfolio weights at the start of the block, if the portfolio is held through it.
    final_weights : Series of shape (n_assets,) or None
        The weights to which `weights` drift by the end of the block.
    plot_data : ndarray, DataFrame or None
        Data for a plot in the report, such as eigenvalues or a connectedness matrix.
    """

    daily: pd.DataFrame
    weights: pd.Series | None = None
    final_weights: pd.Series | None = None
    plot_data: FloatArray | pd.DataFrame | None = None


type CompletedBlock = tuple[dict[str, BlockResult], dict[str, int]]
"""Each model's result on a block, and the block's counts of data faults."""


class TitledEvaluation(Protocol):
    """A dataclass whose fields with `repr=True` are reported as parameters."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def title(self) -> str: ...


class Evaluation[Model](TitledEvaluation, Protocol):
    """A test of a `Model` whose blocks are independent."""

    def evaluate_block(self, model: Model, block: Block, /) -> BlockResult:
        """Evaluate `model` on `block`."""

    def count_events(self, block: Block, /) -> dict[str, int]:
        """Count the data faults in `block`, by description."""


@dataclass(frozen=True)
class WalkForwardResult:
    """The results of all models on all blocks.

    Attributes
    ----------
    period : str
        The first and last holding dates, and the number of days.
    settings : dict
        The parameters of the schedule and of the evaluation.
    block_results : dict of str to list of BlockResult
        Each model's results, in block order.
    daily : dict of str to DataFrame
        Each model's `BlockResult.daily` rows, concatenated over the blocks.
    events : dict of str to int
        The counts of data faults, summed over the blocks.
    """

    period: str
    settings: dict[str, JsonValue]
    block_results: dict[str, list[BlockResult]]
    daily: dict[str, pd.DataFrame]
    events: dict[str, int]


def run_walk_forward[Model](
    schedule: RebalanceSchedule,
    models: Mapping[str, Model],
    evaluation: Evaluation[Model],
    client: Client | None,
    progress: bool,
) -> WalkForwardResult:
    """Run `evaluation` for each model and block.

    Blocks are independent, so the workers of a Dask `client` process them in parallel. With
    `progress`, a progress bar is shown if stderr is a terminal.
    """
    completed_blocks = map_jobs(partial(_evaluate_block, models, evaluation), schedule, client)
    return collect_results(schedule, evaluation, completed_blocks, progress)


def collect_results(
    schedule: RebalanceSchedule,
    evaluation: TitledEvaluation,
    completed_blocks: Iterable[CompletedBlock],
    progress: bool,
) -> WalkForwardResult:
    """Consume `completed_blocks`, which has one item per block of `schedule`."""
    completed_blocks = tqdm(
        completed_blocks,
        desc=evaluation.title,
        total=len(schedule.start_rows),
        leave=False,
        disable=None if progress else True,
        unit="block",
    )
    block_results = defaultdict[str, list[BlockResult]](list)
    event_counts = Counter[str]()
    for results_by_model, block_event_counts in completed_blocks:
        for name, block_result in results_by_model.items():
            block_results[name].append(block_result)
        event_counts.update(block_event_counts)
    return WalkForwardResult(
        period=_format_period(schedule),
        settings=_collect_parameters(schedule, evaluation),
        block_results=dict(block_results),
        daily={
            name: pd.concat([block_result.daily for block_result in block_results[name]])
            for name in block_results
        },
        events=dict(event_counts),
    )


@contextmanager
def guard_block(model_name: str, block: Block) -> Iterator[None]:
    """Fix the BLAS thread count, and name the model and the block in an error."""
    try:
        # A fixed BLAS thread count makes local and Dask results bit-identical.
        with load_backend("numpy").limit_blas_threads():
            yield
    except (ValueError, ConvergenceError) as error:
        raise ValueError(f"{model_name}, from {block.dates[0]:%Y-%m-%d}: {error}") from error


def _evaluate_block[Model](
    models: Mapping[str, Model], evaluation: Evaluation[Model], block: Block
) -> CompletedBlock:
    block_results = {}
    for name, model in models.items():
        with guard_block(name, block):
            block_results[name] = evaluation.evaluate_block(model, block)
    event_counts = {"left out of a block for a bad tick in its lookback": block.n_excluded_assets}
    return block_results, event_counts | evaluation.count_events(block)


def _format_period(schedule: RebalanceSchedule) -> str:
    start_rows = schedule.start_rows
    dates = schedule.prices.close.index[start_rows[0] : schedule.get_end_row(start_rows[-1])]
    return f"{dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d} ({len(dates):,} days)"


def _collect_parameters(
    schedule: RebalanceSchedule, evaluation: TitledEvaluation
) -> dict[str, JsonValue]:
    """Return the parameters to report. "universe" is omitted if it cannot exclude any asset."""
    parameters: dict[str, JsonValue] = {
        "lookback": schedule.lookback,
        "hold": schedule.hold,
        "blocks": len(schedule.start_rows),
    }
    prices = schedule.prices
    if prices.volume is not None and schedule.universe_size < prices.close.shape[1]:
        parameters["universe"] = schedule.universe_size
    return parameters | {
        field.name: getattr(evaluation, field.name) for field in fields(evaluation) if field.repr
    }
