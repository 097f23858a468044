"""Run independent jobs in this process or on a Dask cluster, with identical results."""

import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, Self

from mlrisk_kernels import BackendUnavailableError

from ._typing import Client, ReturnsLike


class SupportsFit(Protocol):
    """An estimator that `sklearn.base.clone` can copy, and whose `fit` takes returns."""

    def fit(self, returns: ReturnsLike, /) -> Self: ...


class _Future[Result](Protocol):
    """The part of `distributed.Future` that this module uses."""

    def result(self) -> Result: ...


def map_jobs[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item], client: Client | None
) -> Iterator[Result]:
    """Yield `job(item)` in order, computed on the workers of `client` unless it is None.

    `items` is consumed lazily, two items per worker thread ahead of the results, so memory use
    does not grow with its length.
    """
    if client is None:
        yield from map(job, items)
        return
    max_pending = 2 * count_worker_threads(client)
    # `submit`, not `scatter`: Dask cannot recompute scattered data after a worker failure.
    serialized_job = _submit_serialized(client, bytes, job)
    pending: deque[_Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_submit_serialized(client, _run_serialized_job, item, serialized_job))
            if len(pending) > max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        client.cancel([serialized_job, *pending])


def count_worker_threads(client: Client) -> int:
    """Return the total number of threads on the workers of `client`, at least 1."""
    if not hasattr(client, "nthreads"):
        raise ValueError(f"client must be a distributed.Client or None, not {client!r}.")
    thread_counts: dict[str, int] = client.nthreads()
    return max(1, sum(thread_counts.values()))


def _submit_serialized[Result](
    client: Client, function: Callable[..., Result], value: object, *futures: _Future[bytes]
) -> _Future[Result]:
    """Submit `function(pickled value, *futures)`.

    Dask would traverse a value that is not pickled, and deserialize its arrays as read-only.
    """
    import cloudpickle

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(function, cloudpickle.dumps(value), *futures, pure=False)


def _run_serialized_job(serialized_item: bytes, serialized_job: bytes) -> Any:
    return pickle.loads(serialized_job)(pickle.loads(serialized_item))


def fit_many[Estimator: SupportsFit](
    jobs: Iterable[tuple[Estimator, ReturnsLike]], client: Client | None = None
) -> Iterator[Estimator]:
    """Fit a clone of the estimator of each (estimator, returns) pair.

    Use this for a series of rebalance dates or for a parameter grid.

    Parameters
    ----------
    jobs : iterable of (estimator, array-like of shape (n_days, n_assets))
        Each scikit-learn estimator with the returns to fit it on. The iterable is consumed
        lazily, and the estimators are not modified.
    client : distributed.Client or None, default=None
        The Dask client that runs the fits, each on one worker. With None, they run sequentially
        in this process. The results are identical.

    Returns
    -------
    estimators : iterator of estimator
        The fitted clones, in the order of `jobs`. No fit starts until iteration does, and the
        exception of a failed fit is raised during iteration.

    Raises
    ------
    ValueError
        During iteration, if `client` is neither a ``distributed.Client`` nor None.

    Examples
    --------
    >>> from gpu_mlrisk import MLRiskCovariance, fit_many, simulate_market
    >>> returns = simulate_market(40, 30).returns
    >>> estimator = MLRiskCovariance(n_clusters=4, n_samplings=5, backend="numpy")
    >>> jobs = [(estimator, returns[start : start + 20]) for start in (0, 10)]
    >>> [fitted.covariance_.shape for fitted in fit_many(jobs)]
    [(40, 40), (40, 40)]
    """
    from sklearn.base import clone

    cloned_jobs: Iterator[tuple[Estimator, ReturnsLike]] = (
        (clone(estimator), returns) for estimator, returns in jobs
    )
    return map_jobs(lambda job: job[0].fit(job[1]), cloned_jobs, client)


@contextmanager
def connect_client(address: str | None) -> Iterator[Client | None]:
    """Yield a client of the Dask scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        message = "--scheduler needs Dask: pip install distributed (the 'dask' extra)."
        raise BackendUnavailableError(message) from None
    with distributed.Client(address) as client:
        yield client
