"""Minari datasets, read directly because Minari's loader may import what an env spec names."""

import io
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from rvs_fast.data.action_space import ActionSpace
from rvs_fast.data.array_checks import convert_to_flags, warn
from rvs_fast.data.observations import Layout
from rvs_fast.data.readers.hdf5 import open_hdf5
from rvs_fast.data.readers.minari_storage import read_raw_episodes
from rvs_fast.data.readers.stack import (
    EpisodeArrays,
    require_episodes,
    select_layout,
    stack_episodes,
)
from rvs_fast.validation import OptionMessage

# One-hot rows wider than this would dominate the dataset's size, so the value stays a scalar.
_MAX_ONE_HOT_SIZE = 1024
_PASSIVE_WRAPPERS = {"RecordEpisodeStatistics", "PassiveEnvChecker", "OrderEnforcing", "TimeLimit"}
_JSON_KEYS = ("observation_space", "action_space", "env_spec", "eval_env_spec")
_METADATA_KEYS = (
    *_JSON_KEYS,
    "total_episodes",
    "minari_version",
    "dataset_id",
    "ref_min_score",
    "ref_max_score",
)


class DatasetNotFoundError(OptionMessage, FileNotFoundError):
    """A Minari id has no local copy."""


def read_minari_id(dataset_id: str, *, download: bool = False, **options: Any) -> dict[str, Any]:
    """Read a dataset under the Minari root directory, first downloading it if `download` is set."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets"))
    directory = root / dataset_id / "data"
    if not directory.is_dir():
        if not download:
            raise DatasetNotFoundError(
                f"{dataset_id} is not a file, nor a Minari dataset under {root}. Pass "
                "`download=True` to fetch it, or set MINARI_DATASETS_PATH to its root."
            )
        import minari

        try:
            minari.download_dataset(dataset_id)
        except ImportError as error:
            raise ValueError(f'To download, pip install "rvs_fast[download]". ({error})') from error
    return read_minari(directory, **options)


def read_minari(
    source: Any, *, observation_keys: Sequence[str] | None = None, discrete: bool | None = None
) -> dict[str, Any]:
    """Read a `MinariDataset`, which may be a subset, or its `data` directory."""
    directory = source if isinstance(source, Path) else Path(source.storage.data_path)
    metadata = _read_metadata(directory)
    indices = range(metadata["total_episodes"]) if directory is source else source.episode_indices
    require_episodes(len(indices))
    episodes = _iterate_episodes(directory, metadata, indices)
    first = next(episodes)
    layout = select_layout(first.observations, observation_keys)
    layout = _mark_discrete_parts(layout, metadata["observation_space"])
    scores = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    fields = stack_episodes(chain([first], episodes), layout, has_final=None)
    return {
        **fields,
        **_parse_action_space(metadata["action_space"], fields["actions"], discrete),
        **_parse_env_spec(metadata["eval_env_spec"] or metadata["env_spec"]),
        "reference_scores": None if None in scores else scores,
        "name": metadata.get("dataset_id") or directory.parent.name,
    }


def _read_attributes(path: Path) -> dict[str, Any]:
    """Minari 0.4 stores its metadata as attributes of the HDF5 file."""
    attributes = {}
    if path.is_file():
        with open_hdf5(path) as file:
            attributes = {key: file.get_attribute(key) for key in _METADATA_KEYS}
    if attributes.get("total_episodes") is None:
        raise ValueError(f"metadata.json is missing from {path.parent}. Restore that file.")
    # Versions before 0.4 do not record themselves.
    return {"minari_version": "0.3 or earlier"} | {
        key: np.asarray(value).tolist() for key, value in attributes.items() if value is not None
    }


def _read_metadata(directory: Path) -> dict[str, Any]:
    path = directory / "metadata.json"
    attributes = None if path.is_file() else _read_attributes(directory / "main_data.hdf5")
    try:
        metadata = attributes or json.loads(path.read_bytes())
        for key in _JSON_KEYS:
            metadata[key] = json.loads(metadata.get(key) or "{}")
        metadata["total_episodes"] = int(metadata["total_episodes"])
        # Minari 0.4 writes a specifier that includes its own version, such as "~=0.4".
        if attributes and metadata["minari_version"].startswith(tuple("<>=~!")):
            metadata["minari_version"] = "0.4"
        major, minor = re.findall(r"\d+", metadata["minari_version"])[:2]
        version = int(major), int(minor)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{'main_data.hdf5' if attributes else path.name} is corrupt, or not Minari's. Write "
            f"or fetch it again. ({error!r})"
        ) from error
    written_by = f"Minari {metadata['minari_version']} wrote this dataset"
    if version < (0, 4):
        raise ValueError(f"{written_by}, and the oldest supported version is 0.4.")
    if version > (0, 6):
        warn(f"{written_by}. It was read as 0.6, the newest known layout.")
    return metadata


def _iterate_episodes(
    directory: Path, metadata: dict[str, Any], indices: Sequence[int]
) -> Iterator[EpisodeArrays]:
    raw_episodes = read_raw_episodes(directory, metadata.get("data_format", "hdf5"), indices)
    for index, raw in zip(indices, raw_episodes, strict=True):
        name = f"episode {index}"
        if isinstance(raw["actions"], dict):
            raise ValueError("Dict and Tuple actions are not supported. Record them as one Box.")
        terminated, truncated = (
            convert_to_flags(raw[key], f"{name}: {key}")[-1]
            for key in ("terminations", "truncations")
        )
        try:
            observations = _decode_observations(raw["observations"], metadata["observation_space"])
        except (KeyError, IndexError, TypeError, ValueError, OSError) as error:
            raise ValueError(
                f"{name}: the observations do not fit the space in metadata.json. Write or fetch "
                f"the dataset again. ({error!r})"
            ) from error
        yield EpisodeArrays(
            name, observations, raw["actions"], raw["rewards"], terminated, truncated
        )


def _decode_observations(stored: Any, space: dict[str, Any]) -> Any:
    """Give stored values the structure, order and shape that their space declares."""
    kind = space.get("type")
    if kind == "Dict":
        return {
            key: _decode_observations(stored[key], part) for key, part in space["subspaces"].items()
        }
    if kind == "Tuple":
        parts = {key.removeprefix("_index_"): value for key, value in stored.items()}
        return tuple(
            _decode_observations(parts[str(i)], part) for i, part in enumerate(space["subspaces"])
        )
    if kind == "Discrete":
        return stored.reshape(len(stored))
    if kind != "Box":
        return stored
    shape = space["shape"]
    if space["dtype"] == "uint8" and stored.size != len(stored) * math.prod(shape):
        from PIL import Image

        frames = (Image.open(io.BytesIO(bytes(frame)), formats=["JPEG"]) for frame in stored)
        stored = np.stack([np.asarray(frame) for frame in frames])
    return stored.reshape(len(stored), *shape)


def _mark_discrete_parts(layout: Layout | None, space: dict[str, Any]) -> Layout | None:
    if not space:
        return layout
    parts = layout or [{"path": [], "shape": []}]
    for part in parts:
        leaf = space
        for key in part["path"]:
            leaf = leaf["subspaces"][key]
        if leaf["type"] == "Discrete" and leaf["n"] <= _MAX_ONE_HOT_SIZE:
            part |= {"categories": leaf["n"], "start": leaf["start"]}
    return parts if "categories" in parts[0] else layout


def _parse_action_space(
    space: dict[str, Any], actions: np.ndarray, discrete: bool | None
) -> dict[str, Any]:
    """The `from_arrays` options for a serialized space; none if `discrete` contradicts it."""
    kind, size = space.get("type"), math.prod(actions.shape[1:])
    if discrete == (kind == "Box"):
        return {}
    try:
        match kind:
            case "Box":
                bounds = space["low"], space["high"]
                return {
                    "action_space": ActionSpace.box(space["shape"], space["dtype"]),
                    "action_bounds": bounds if np.isfinite(bounds).all() else None,
                }
            case "Discrete":
                return {"action_space": ActionSpace.discrete(space["n"], space["start"])}
            case "MultiDiscrete":
                arguments = space["nvec"], space.get("start", 0), space.get("dtype", "int64")
                return {"action_space": ActionSpace.multi_discrete(*arguments)}
            case "MultiBinary":
                if math.prod(np.ravel(space["n"]).tolist()) != size:
                    raise ValueError(f"Actions have {size} values, not MultiBinary({space['n']}).")
                return {"action_space": ActionSpace.multi_binary(space["n"])}
    except (KeyError, TypeError) as error:
        raise ValueError(f"The metadata's action_space is corrupt. ({error!r})") from error
    return {}


def _parse_env_spec(spec: dict[str, Any]) -> dict[str, Any]:
    """Wrappers are kept as data under `env_kwargs["additional_wrappers"]`, innermost first."""
    env_kwargs = dict(spec.get("kwargs") or {})
    if wrappers := [
        {key: wrapper.get(key) for key in ("name", "entry_point", "kwargs")}
        for wrapper in spec.get("additional_wrappers") or ()
        if wrapper.get("name") not in _PASSIVE_WRAPPERS
    ]:
        env_kwargs["additional_wrappers"] = wrappers
    return {
        # Gymnasium imports the module of a "module:id".
        "env_id": spec.get("id", "").rpartition(":")[2] or None,
        "env_kwargs": env_kwargs,
        "max_episode_steps": spec.get("max_episode_steps"),
    }
