"""Write files atomically: after any failure, each path has its previous content."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from .._typing import PathLike


@contextmanager
def open_atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary binary file, which replaces `path` if the block raises no exception.

    A symbolic link is followed, and an existing file keeps its permissions.

    Raises
    ------
    OSError
        If `path` is not a regular file or cannot be written. The message names `path`.
    """
    with open_atomic_group([path]) as (file,):
        yield file


@contextmanager
def open_atomic_group(paths: Iterable[PathLike]) -> Iterator[list[BinaryIO]]:
    """Apply `open_atomic` to `paths`, and replace none of them until all are on the disk."""
    paths = list(paths)
    target_paths = [Path(path).expanduser().resolve() for path in paths]
    for path, target_path in zip(paths, target_paths, strict=True):
        if target_path.exists() and not target_path.is_file():
            raise OSError(f"Cannot write {path}: it is not a regular file.")
    temporary_paths = {
        target_path: target_path.with_name(f".{secrets.token_hex(8)}.tmp")
        for target_path in target_paths
    }
    if len(temporary_paths) < len(paths):
        raise OSError(f"Cannot write {', '.join(map(str, paths))}: two are the same file.")
    try:
        with ExitStack() as stack:
            files: list[BinaryIO] = []
            for target_path, temporary_path in temporary_paths.items():
                files.append(stack.enter_context(temporary_path.open("xb")))
                if target_path.exists():
                    shutil.copymode(target_path, temporary_path)
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for target_path, temporary_path in temporary_paths.items():
            temporary_path.replace(target_path)
    except OSError as error:
        reason = error.strerror or str(error)
        raise OSError(error.errno, reason, ", ".join(map(str, paths))) from error
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which has no content to preserve."""
    return path.is_char_device() or path.is_fifo()


def open_output(path: PathLike) -> AbstractContextManager[BinaryIO]:
    """Open a device or a pipe, such as /dev/stdout, directly, and a file with `open_atomic`."""
    return Path(path).open("wb") if is_stream(Path(path)) else open_atomic(path)
