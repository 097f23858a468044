"""Run one stage of a fit over all samplings, in batches that fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, cast

from mlrisk_kernels import Backend, FloatArray, IntArray

from .._typing import Client
from ..parallel import count_worker_threads, map_jobs

type ProgressCallback = Callable[[str, int], object]
"""Receives a stage name and the number of samplings that have just completed that stage.

The number is 0 for a stage that does not run per sampling.
"""


def ignore_progress(stage: str, n_samplings: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def scale_progress(progress: ProgressCallback, n_steps: int, n_reported: int) -> ProgressCallback:
    """Return a callback that converts `n_steps` steps to `n_reported` steps of `progress`."""
    n_completed = 0

    def report_scaled(stage: str, count: int) -> None:
        nonlocal n_completed
        start, n_completed = n_completed, min(n_completed + count, n_steps)
        progress(stage, n_completed * n_reported // n_steps - start * n_reported // n_steps)

    return report_scaled


@dataclass(frozen=True)
class BatchRunner:
    """Runs tasks on slices of `n_samplings` samplings, locally or on the workers of `client`."""

    backend: Backend
    n_samplings: int
    progress: ProgressCallback
    client: Client | None = None

    def map_batches[Outputs: tuple[FloatArray | IntArray, ...]](
        self,
        stage: Literal["clusters", "factors"],
        task: Callable[[slice], Outputs],
        bytes_per_sampling: int | None,
    ) -> Outputs:
        """Call `task` on slices of the samplings, and concatenate each output along axis 0.

        `bytes_per_sampling` is the scratch memory of one sampling. None selects a batch size of 1.
        """
        backend = self.backend  # `run_batch` is pickled, so it must not capture `self.client`
        n_samplings = self.n_samplings
        batch_size = 1 if bytes_per_sampling is None else backend.get_batch_size(bytes_per_sampling)
        if self.client is not None:
            batch_size = min(batch_size, -(-n_samplings // count_worker_threads(self.client)))

        def run_batch(batch: slice) -> Outputs:
            with backend.limit_blas_threads():  # the caller's limit does not reach a worker
                return task(batch)

        batches = [
            slice(start, min(start + batch_size, n_samplings))
            for start in range(0, n_samplings, batch_size)
        ]
        results = map_jobs(run_batch, batches, self.client)
        outputs: tuple[FloatArray | IntArray, ...] = ()
        for batch, batch_outputs in zip(batches, results, strict=True):
            if batch_size >= n_samplings:
                outputs = batch_outputs
            else:
                outputs = outputs or tuple(
                    backend.xp.empty((n_samplings, *batch_output.shape[1:]), batch_output.dtype)
                    for batch_output in batch_outputs
                )
                for output, batch_output in zip(outputs, batch_outputs, strict=True):
                    output[batch] = batch_output
            self.progress(stage, batch.stop - batch.start)
        return cast(Outputs, outputs)
