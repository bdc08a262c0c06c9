"""Read npz files without unpickling, and without trusting their declared sizes."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from rvs_fast.data.readers.sizes import MAX_COMPRESSION_RATIO, validate_declared_size


class Archive:
    """An npz file whose arrays load on request, and never through pickle."""

    def __init__(self, file: Any, file_size: int) -> None:
        self._file = file
        self._file_size = file_size

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise ValueError(f"The array {name} is missing. The file has: {', '.join(self)}.")
        archive = self._file.zip
        member = archive.getinfo(name if name in archive.namelist() else f"{name}.npy")
        corruption_message = f"{name} is corrupt. Save it as one array of numbers."
        try:
            with archive.open(member) as stream:
                shape, dtype = _read_npy_header(stream)
        except ValueError as error:
            raise ValueError(corruption_message) from error
        if dtype.hasobject:
            raise ValueError(
                f"{name} is pickled, and pickles are never loaded. Save it as one array of numbers."
            )
        validate_declared_size(
            f"{name}, of shape {shape},",
            math.prod(shape) * dtype.itemsize,
            min(member.file_size, self._file_size * MAX_COMPRESSION_RATIO),
        )
        try:
            return self._file[name]
        except ValueError as error:
            raise ValueError(corruption_message) from error

    def __contains__(self, name: object) -> bool:
        return name in self._file.files

    def __iter__(self) -> Iterator[str]:
        return iter(self._file.files)

    def get(self, name: str) -> np.ndarray | None:
        """Return the array `name`, or None if it is absent."""
        return self[name] if name in self else None


def _read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    return shape, dtype


@contextmanager
def open_npz(path: Path) -> Iterator[Archive]:
    """Open an npz file. Corruption found inside the block raises a ValueError."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            yield Archive(arrays, path.stat().st_size)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(
            f"The npz file is truncated or corrupt. Write or fetch it again. ({error})"
        ) from error
