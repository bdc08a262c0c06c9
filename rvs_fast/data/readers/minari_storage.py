"""The raw fields of each episode in Minari's three storage formats."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rvs_fast.data.readers.hdf5 import open_hdf5
from rvs_fast.validation import check_installed

_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")


def read_raw_episodes(
    directory: Path, data_format: str, indices: Iterable[int]
) -> Iterator[dict[str, Any]]:
    """Yield each episode's fields: arrays, or dicts of them for a Dict or Tuple space."""
    if data_format == "hdf5":
        with open_hdf5(directory / "main_data.hdf5") as file:
            for index in indices:
                episode = file.open_group(f"episode_{index}")
                yield {name: episode[name] for name in _FIELDS}
    elif data_format in ("arrow", "parquet"):
        for index in indices:
            yield _read_arrow_episode(directory / str(index), data_format)
    else:
        raise ValueError(f"data_format is {data_format!r}. Convert it to hdf5, arrow or parquet.")


def _read_arrow_episode(directory: Path, data_format: str) -> dict[str, Any]:
    check_installed("pyarrow", "arrow")
    import pyarrow as pa

    from rvs_fast.data.readers.parquet import read_parquet_table

    def read_file(path: Path) -> pa.Table:
        if data_format == "parquet":
            return read_parquet_table(path, list(_FIELDS))
        with pa.OSFile(str(path)) as file:
            table = pa.ipc.open_file(file).read_all()
        table.validate()  # Compares declared lengths with the sizes of the buffers.
        return table

    def unpack_column(column: pa.Array) -> Any:
        if pa.types.is_struct(column.type):
            return {field.name: unpack_column(column.field(field.name)) for field in column.type}
        if pa.types.is_fixed_size_list(column.type):
            return unpack_column(column.flatten()).reshape(len(column), -1)
        return np.asarray(column)

    try:
        table = pa.concat_tables(map(read_file, sorted(directory.glob(f"*.{data_format}"))))
        # Every column but the observations is padded with one row.
        rows = {name: slice(None if name == "observations" else -1) for name in _FIELDS}
        return {name: unpack_column(table[name].combine_chunks()[rows[name]]) for name in _FIELDS}
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise ValueError(
            f"Episode {directory.name} is missing, truncated or corrupt. Write or fetch the "
            f"dataset again. ({error})"
        ) from error
