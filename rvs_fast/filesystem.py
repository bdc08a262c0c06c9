"""Atomic file writes, and exclusive locks on directories."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block ends without an error.

    Raises:
        OSError: If the write fails. Its `filename` is `path`, whose content is unchanged.
    """
    target = Path(path)
    # `RunDirectory` deletes the files with this name pattern that a killed process left.
    temporary_path = target.with_name(f".{target.stem}.{uuid.uuid4().hex[:8]}.draft{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        cause = error.strerror or str(error)
        if error.filename not in (None, temporary_path, str(temporary_path)):
            cause += f": {error.filename}"
        raise OSError(error.errno, f"Cannot write the file ({cause})", str(target)) from error
    finally:
        with suppress(OSError):  # Must not hide the error of the write.
            temporary_path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it until the block, or the process, ends.

    Raises:
        ValueError: If another process or thread holds the lock.
    """
    from filelock import FileLock, Timeout

    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(
            f"Another run is writing to {directory}. Choose another directory."
        ) from None
    with lock:
        yield
