"""Parquet files, read without trusting the sizes in their footer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rvs_fast.data.readers.dataframe import read_dataframe
from rvs_fast.data.readers.sizes import (
    MAX_COMPRESSION_RATIO,
    MAX_UNSTORED_BYTES,
    validate_declared_size,
)

_MIN_VALUE_BYTES = 4  # Parquet's narrowest physical number type.


def read_parquet(path: Path, **columns: Sequence[str]) -> dict[str, Any]:
    """Read a Parquet file as a table."""
    return read_dataframe(read_parquet_table(path), **columns)


def read_parquet_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Read `columns`, or all columns, of a local file.

    Raises:
        ValueError: If the file is corrupt, or declares more rows than it holds.
    """
    try:
        with pa.OSFile(str(path)) as source:
            file = pq.ParquetFile(source)
            metadata = file.metadata
            row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            value_count = sum(
                max(row_group.num_rows, row_group.column(index).num_values)
                for row_group in row_groups
                for index in range(row_group.num_columns)
            )
            validate_declared_size(
                f"The table, of {metadata.num_rows} rows,",
                value_count * _MIN_VALUE_BYTES,
                source.size() * MAX_COMPRESSION_RATIO + MAX_UNSTORED_BYTES,
            )
            # Batches allocate for the rows that are decoded, not for those that are declared.
            batches = list(file.iter_batches(columns=columns, use_threads=False))
            table = pa.Table.from_batches(batches) if batches else file.schema_arrow.empty_table()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"The Parquet file is truncated or corrupt. Write or fetch it again. ({error})"
        ) from error
    if table.num_rows != metadata.num_rows:
        raise ValueError(
            f"The Parquet file declares {metadata.num_rows} rows, but holds {table.num_rows}. "
            "Write or fetch it again."
        )
    return table
