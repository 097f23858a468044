"""Run a kernel that releases the GIL on a thread pool, over slices of an index range.

Python threads replace Numba's `prange`, which takes several times longer to compile, and whose
default threading layers abort the process either after a fork (OpenMP) or on concurrent calls
from two threads (workqueue).
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numba
from threadpoolctl import LibController, ThreadpoolController

MIN_CYCLES_PER_SLICE = 150_000
"""The minimum CPU cycles per slice: approximately the cost of waking a thread."""


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="mlrisk")


if hasattr(os, "register_at_fork"):  # a forked child inherits the pool without its threads
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


@functools.cache
def _find_openmp_runtimes() -> list[LibController]:
    """Start Numba's threading layer, and return the OpenMP runtimes that are then loaded."""
    # Starting the layer overwrites its runtime's limit. The context restores the limit.
    with ThreadpoolController().select(user_api="openmp").limit():
        numba.get_num_threads()
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


def get_thread_count() -> int:
    """Return the lower of Numba's and OpenMP's thread limits for the calling thread.

    `NUMBA_NUM_THREADS` and `OMP_NUM_THREADS` apply to the process. `numba.set_num_threads` and
    `threadpoolctl.threadpool_limits` apply to the thread that called them.
    """
    limits = [runtime.num_threads for runtime in _find_openmp_runtimes()]
    if (outer_limit := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]).isdecimal():
        limits.append(int(outer_limit))
    return max(1, int(min([numba.get_num_threads(), *limits])))


def run_dynamic_schedule(task: Callable[[int], None], items: range, cycles: float) -> None:
    """Call `task(item)` for each of `items`, on the next idle thread. For tasks of unequal cost."""
    queue = iter(items)

    def drain_queue(_start: int, _stop: int) -> None:
        for item in queue:
            task(item)

    run_slices(drain_queue, len(items), cycles)


def run_slices(task: Callable[[int, int], None], size: int, cycles: float) -> None:
    """Call `task(start, stop)` in parallel on slices that partition `range(size)`.

    `cycles` estimates the total cost in CPU cycles, and limits the number of slices.
    """
    n_slices = max(1, min(get_thread_count(), size, int(cycles / MIN_CYCLES_PER_SLICE)))
    bounds = [size * i // n_slices for i in range(n_slices + 1)]
    futures = [
        _get_thread_pool().submit(task, bounds[i], bounds[i + 1]) for i in range(1, n_slices)
    ]
    try:
        task(0, bounds[1])
    finally:
        if futures:
            wait(futures)
    for future in futures:
        future.result()
