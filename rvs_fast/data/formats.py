"""Detect the format of a source: by its suffix, then by its keys."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from rvs_fast.data.readers.table.columns import COLUMN_OPTIONS
from rvs_fast.validation import check_installed


class Format(NamedTuple):
    """A dataset format.

    Attributes:
        name: Its description in messages.
        reader: "module.function" under `readers`, so that pandas and h5py load only on use.
        options: The format-specific options of `load_dataset` that it takes.
        shared_options: The options of `Dataset.from_arrays` that its reader also receives.
        has_reliable_dtypes: Whether the dtype of the actions shows if they are discrete.
    """

    name: str
    reader: str
    options: tuple[str, ...] = ()
    shared_options: tuple[str, ...] = ()
    has_reliable_dtypes: bool = True

    def read(self, content: Any, **options: Any) -> dict[str, Any]:
        """Read the `content` from `open_source`. Returns the arguments of `Dataset.from_arrays`."""
        module, function = self.reader.split(".")
        reader = getattr(import_module(f"rvs_fast.data.readers.{module}"), function)
        return reader(content, **options)


_KEYS, _COLUMNS = ("observation_keys",), tuple(COLUMN_OPTIONS)
_CSV_OPTIONS = (*_COLUMNS, "separator", "decimal", "encoding")
FORMAT_OPTIONS = (*_KEYS, *_CSV_OPTIONS, "download", "mask")

MINARI_ID = Format("a Minari id", "minari.read_minari_id", (*_KEYS, "download"), ("discrete",))
MINARI = Format("a Minari directory or object", "minari.read_minari", _KEYS, ("discrete",))
D4RL = Format("flat arrays", "d4rl.read_d4rl", shared_options=("max_episode_steps",))
D3RLPY_V1 = Format("a d3rlpy v1 file", "d3rlpy.read_d3rlpy_v1")
D3RLPY_V2 = Format("a d3rlpy v2 file", "d3rlpy.read_d3rlpy_v2", _KEYS, has_reliable_dtypes=False)
ROBOMIMIC = Format("a robomimic file", "robomimic.read_robomimic", (*_KEYS, "mask"))
STABLE_BASELINES = Format("a stable-baselines file", "stable_baselines.read_stable_baselines")
IMITATION = Format("an imitation file", "imitation.read_imitation")
CSV = Format("a CSV file", "csv.read_csv", _CSV_OPTIONS, has_reliable_dtypes=False)
PARQUET = Format("a Parquet file", "parquet.read_parquet", _COLUMNS, has_reliable_dtypes=False)
DATAFRAME = Format("a DataFrame", "dataframe.read_dataframe", _COLUMNS, has_reliable_dtypes=False)

_HDF5_BY_KEY = {
    "episode_terminals": D3RLPY_V1,
    "discrete_action": D3RLPY_V1,
    "num_episodes": D3RLPY_V2,
    "data": ROBOMIMIC,
}
_NPZ_BY_KEY = {"episode_starts": STABLE_BASELINES, "indices": IMITATION}
_SUFFIXES = {
    "hdf5": (".hdf5", ".h5", ".hdf"),
    "npz": (".npz",),
    "csv": (".csv", ".tsv", ".txt"),
    "parquet": (".parquet", ".pq"),
}


@contextmanager
def open_source(source: Any) -> Iterator[tuple[Format, Any]]:
    """Detect the format of `source`, and keep its file open until the block ends.

    Args:
        source: See `load_dataset`.

    Yields:
        The format, and the object that its reader takes.

    Raises:
        FileNotFoundError: If a path does not exist.
        ValueError: If the source is empty, corrupt or of an unsupported format.
    """
    if not isinstance(source, str | os.PathLike):
        yield _detect_object_format(source), source
        return
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if path.name == "main_data.hdf5" and _is_minari_directory(path.parent):
        path = path.parent
    _reject_unsupported_format(path)
    if not path.is_file():
        yield _find_minari(path, os.fspath(source))
    elif path.stat().st_size == 0:
        raise ValueError("The file is empty. Write or fetch it again.")
    elif suffix in _SUFFIXES["hdf5"]:
        from rvs_fast.data.readers.hdf5 import open_hdf5

        with open_hdf5(path) as file:
            yield _detect_by_key(file, _HDF5_BY_KEY), file
    elif suffix in _SUFFIXES["npz"]:
        from rvs_fast.data.readers.npz import open_npz

        with open_npz(path) as arrays:
            yield _detect_by_key(arrays, _NPZ_BY_KEY), arrays
    elif suffix in _SUFFIXES["csv"]:
        yield CSV, path
    elif suffix in _SUFFIXES["parquet"]:
        check_installed("pyarrow", "arrow")
        yield PARQUET, path
    else:
        known = ", ".join(suffixes[0] for suffixes in _SUFFIXES.values())
        raise ValueError(
            f"A file that ends in {suffix!r} cannot be read. Save it as one of {known}, or pass "
            "its arrays to Dataset.from_arrays."
        )


def _detect_by_key(arrays: Any, formats: Mapping[str, Format]) -> Format:
    return next((formats[key] for key in formats if key in arrays), D4RL)


def _detect_object_format(source: Any) -> Format:
    if hasattr(source, "episode_indices") and hasattr(source, "storage"):
        return MINARI
    if isinstance(source, Mapping):
        return D4RL
    if hasattr(source, "columns") and (hasattr(source, "iloc") or hasattr(source, "to_pandas")):
        return DATAFRAME
    raise ValueError(
        "This is not a source. Give a path, a Minari id or dataset, a DataFrame or a dict of "
        "arrays; for separate arrays, use Dataset.from_arrays."
    )


def _reject_unsupported_format(path: Path) -> None:
    is_zarr = path.name.lower().endswith((".zarr", ".zarr.zip")) and path.exists()
    if is_zarr or any((path / name).is_file() for name in (".zgroup", ".zarray", "zarr.json")):
        raise ValueError(
            "This is a zarr store, a format that is not supported. Read its arrays with zarr, "
            "and pass them to Dataset.from_arrays with episode_ends."
        )
    if (path / "meta" / "info.json").is_file():
        raise ValueError(
            "This is a LeRobot dataset, a format that is not supported. Read the Parquet files "
            "in its data directory with pandas, and pass the DataFrame."
        )
    if (path / "dataset_info.json").is_file():
        raise ValueError(
            "This is a Hugging Face datasets directory, a format that is not supported. Pass "
            "datasets.load_from_disk(path).to_pandas() instead."
        )


def _is_minari_directory(directory: Path) -> bool:
    if (directory / "metadata.json").is_file():
        return True
    if not (directory / "main_data.hdf5").is_file():
        return False
    from rvs_fast.data.readers.hdf5 import open_hdf5

    # Minari 0.4 writes no metadata.json.
    with open_hdf5(directory / "main_data.hdf5") as file:
        return "episode_0" in file


def _find_minari(path: Path, source: str) -> tuple[Format, Any]:
    for directory in (path / "data", path):
        if _is_minari_directory(directory):
            return MINARI, directory
    if re.fullmatch(r"[-\w]+(/[-\w]+)*-v\d+", source):
        return MINARI_ID, source
    if path.is_dir():
        raise ValueError(
            "This directory has no data/metadata.json or data/main_data.hdf5, so it is not a "
            "Minari dataset. Give the dataset's own directory, or a file."
        )
    raise FileNotFoundError(
        f"{source} does not exist. Give a file, a Minari directory, or a Minari id such as "
        "D4RL/door/human-v2."
    )
