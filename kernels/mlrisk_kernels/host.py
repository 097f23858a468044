"""Host resources: free memory and the BLAS thread limit."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that the controller detects it too.
from threadpoolctl import ThreadpoolController

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")

_get_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
_limit_stack = ExitStack()
_reference_count = 0


@functools.cache
def _list_memory_limit_files(root: Path, membership_file: Path) -> list[Path]:
    """Return the v2 and v1 limit files of this process's cgroups and of their ancestors."""
    groups = {Path()}
    with suppress(OSError):  # not Linux
        for line in membership_file.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                group = Path(name.lstrip("/"))
                groups |= {group, *group.parents}
    paths = [root / group / "memory.max" for group in groups]
    paths += [root / "memory" / group / "memory.limit_in_bytes" for group in groups]
    return [path for path in paths if os.path.exists(path)]


def get_free_memory() -> int:
    """Return the available bytes, capped by the cgroup memory limits, which psutil ignores."""
    memory = psutil.virtual_memory()
    limit_bytes = memory.total
    for path in _list_memory_limit_files(CGROUP_DIRECTORY, CGROUP_MEMBERSHIP_FILE):
        with suppress(OSError, ValueError):  # a removed cgroup, or the value "max"
            limit_bytes = min(limit_bytes, int(path.read_bytes()))
    if limit_bytes == memory.total:
        return memory.available
    return max(0, min(memory.available, limit_bytes - int(psutil.Process().memory_info().rss)))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread: its sums depend on the thread count, and idle threads busy-wait.

    The limit is process-wide, so it is reference-counted: the last context to exit removes it.
    """
    global _reference_count
    with _lock:
        if not _reference_count:
            _limit_stack.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _limit_stack.close()
