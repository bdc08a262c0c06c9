"""Read HDF5 without following a link or a storage reference to another file.

This uses h5py's low-level calls, which cost a fraction of the usual ones on many small arrays.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5p, h5s

from rvs_fast.data.readers.sizes import (
    MAX_COMPRESSION_RATIO,
    MAX_UNSTORED_BYTES,
    validate_declared_size,
)


class _SizeValidator:
    """Checks the arrays of one file. HDF5 returns a fill value for storage never written."""

    def __init__(self, file_size: int) -> None:
        self._remaining_fill_bytes = file_size + MAX_UNSTORED_BYTES

    def validate_array(self, handle: h5d.DatasetID, storage: h5p.PropDCID, path: str) -> None:
        shape, item_size = handle.shape or (), handle.dtype.itemsize
        declared_bytes, stored_bytes = math.prod(shape) * item_size, handle.get_storage_size()
        if declared_bytes <= stored_bytes:
            return
        written_bytes = stored_bytes
        if storage.get_layout() == h5d.CHUNKED:
            written_bytes = handle.get_num_chunks() * math.prod(storage.get_chunk()) * item_size
        description = f"{path}, of shape {shape},"
        # A writer may leave flags and sparse rewards at the fill value, but not vectors.
        if math.prod(shape[1:]) > 1:
            validate_declared_size(description, declared_bytes, written_bytes)
        held_bytes = min(declared_bytes, written_bytes, stored_bytes * MAX_COMPRESSION_RATIO)
        if declared_bytes - held_bytes > self._remaining_fill_bytes:
            validate_declared_size(description, declared_bytes, held_bytes)
        self._remaining_fill_bytes -= declared_bytes - held_bytes


class Group:
    """A read-only HDF5 group. A missing, linked or oversized member raises a ValueError."""

    def __init__(self, handle: h5g.GroupID, validator: _SizeValidator, path: str = "") -> None:
        self._handle = handle
        self._validator = validator
        self._path = path

    def __contains__(self, name: str) -> bool:
        return self._handle.links.exists(name.encode())

    def __iter__(self) -> Iterator[str]:
        return iter(h5py.Group(self._handle))

    def get_attribute(self, name: str) -> Any:
        """Return the attribute `name`, or None if it is absent."""
        return h5py.Group(self._handle).attrs.get(name)

    def open_group(self, name: str) -> "Group":
        """Open the subgroup `name` without reading its members."""
        return Group(self._open(name, h5g.GroupID), self._validator, f"{self._path}{name}/")

    def open_lazily(self, name: str) -> Any:
        """Like `self[name]`, but a numeric array is read only when it is sliced."""
        handle = self._open(name, (h5d.DatasetID, h5g.GroupID))
        is_array = isinstance(handle, h5d.DatasetID) and handle.shape
        return h5py.Dataset(handle) if is_array and handle.dtype.kind in "biuf" else self[name]

    def __getitem__(self, name: str) -> Any:
        """Read an array, or a subgroup as a nested dict of arrays."""
        handle = self._open(name, (h5d.DatasetID, h5g.GroupID))
        if isinstance(handle, h5g.GroupID):
            group = Group(handle, self._validator, f"{self._path}{name}/")
            return {child: group[child] for child in group}
        dtype, shape = handle.dtype, handle.shape
        if dtype.kind not in "biuf" or shape is None:
            return np.asarray(h5py.Dataset(handle)[()])
        array = np.empty(shape, dtype)
        handle.read(h5s.ALL, h5s.ALL, array)
        return array

    def get(self, name: str) -> Any:
        """Return `self[name]`, or None if it is absent."""
        return self[name] if name in self else None

    def _open(self, name: str, handle_type: Any) -> Any:
        path = self._path + name
        if "/" in name or name not in self:
            raise ValueError(f"{path} is missing. The file is incomplete: write or fetch it again.")
        if self._handle.links.get_info(name.encode()).type == h5l.TYPE_HARD:
            handle = h5o.open(self._handle, name.encode())
            if not isinstance(handle, handle_type):
                raise ValueError(f"{path} has the wrong HDF5 object type for this format.")
            if not isinstance(handle, h5d.DatasetID):
                return handle
            storage = handle.get_create_plist()
            if storage.get_layout() != h5d.VIRTUAL and not storage.get_external_count():
                self._validator.validate_array(handle, storage, path)
                return handle
        raise ValueError(
            f"{path} points to data elsewhere, and links are not followed. Copy the data in."
        )


@contextmanager
def open_hdf5(path: Path) -> Iterator[Group]:
    """Open the root group of a file. Corruption found inside the block raises a ValueError."""
    try:
        with h5py.File(path, "r") as file:
            yield Group(file["/"].id, _SizeValidator(path.stat().st_size))
    except (FileNotFoundError, PermissionError, BlockingIOError):
        raise
    except (OSError, KeyError, RuntimeError) as error:  # h5py reports corruption as any of these.
        raise ValueError(
            f"The HDF5 file is truncated or corrupt. Write or fetch it again. ({error})"
        ) from error
