"""`load_dataset` against a plain read of the same files, which are all in the page cache."""

import json
import shutil
from functools import partial
from itertools import pairwise

import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer

from rvs_fast import load_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
OBSERVATION_DIM, ACTION_DIM = 17, 6
STEP_FIELDS = ("observations", "actions", "rewards")


def generate_arrays(step_count):
    """Return D4RL-style arrays. Episodes have 10 to 1,000 steps, and a third are truncated."""
    rng = np.random.default_rng(0)
    lengths = np.minimum(rng.integers(10, 1500, step_count // 10), 1000)
    final_indices = lengths.cumsum() - 1
    flags = np.zeros((2, step_count), bool)
    is_complete = final_indices < step_count
    flags[(lengths == 1000)[is_complete].astype(int), final_indices[is_complete]] = True
    states = rng.random((step_count + 1, OBSERVATION_DIM), np.float32)
    return {
        "observations": states[:-1],
        "next_observations": states[1:],
        "actions": rng.random((step_count, ACTION_DIM), np.float32),
        "rewards": rng.random(step_count, np.float32),
        "terminals": flags[0],
        "timeouts": flags[1],
    }


@pytest.fixture(
    params=[
        ("hdf5", 1000),
        *(
            pytest.param((format_name, 10_000), marks=pytest.mark.wide)
            for format_name in ("hdf5", "arrow")
        ),
    ],
    ids=str,
)
def minari_dataset(request, tmp_path_factory):
    (format_name, episode_count), root, steps = request.param, tmp_path_factory.mktemp("minari"), 20
    arrays = generate_arrays(steps + 1)
    episode = EpisodeBuffer(
        observations=arrays["observations"],
        actions=arrays["actions"][:steps],
        rewards=arrays["rewards"][:steps],
        terminations=np.zeros(steps, bool),
        truncations=np.arange(steps) == steps - 1,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(root))
        spaces = {
            "observation_space": Box(0, 1, (OBSERVATION_DIM,)),
            "action_space": Box(0, 1, (ACTION_DIM,)),
        }
        minari.create_dataset_from_buffers(
            "benchmark-v0", [episode], data_format=format_name, **spaces
        )

    # Copying one episode is much faster than writing every episode through Minari.
    directory = root / "benchmark-v0" / "data"
    if format_name == "hdf5":
        with h5py.File(directory / "main_data.hdf5", "a") as file:
            for index in range(1, episode_count):
                file.copy("episode_0", f"episode_{index}")
    else:
        for index in range(1, episode_count):
            shutil.copytree(directory / "0", directory / str(index))
    metadata = json.loads((directory / "metadata.json").read_text())
    metadata |= {"total_episodes": episode_count, "total_steps": episode_count * steps}
    (directory / "metadata.json").write_text(json.dumps(metadata))
    yield f"Load Minari {format_name}, {episode_count:,} episodes of {steps} steps", directory
    shutil.rmtree(root)


def write_d3rlpy_v1(path, arrays):
    with h5py.File(path, "w") as file:
        file.update({name: arrays[name] for name in (*STEP_FIELDS, "terminals")})
        file["episode_terminals"] = arrays["terminals"] | arrays["timeouts"]


def write_d3rlpy_v2(path, arrays):
    with h5py.File(path, "w") as file:
        for index, episode in enumerate(iterate_episodes(arrays)):
            file.update({f"{name}_{index}": episode[name] for name in STEP_FIELDS})
            file[f"terminated_{index}"] = episode["terminals"][-1]
        file["num_episodes"] = index + 1


def write_robomimic(path, arrays):
    names = {"obs/state": "observations", "dones": "terminals"} | {n: n for n in STEP_FIELDS[1:]}
    with h5py.File(path, "w") as file:
        for index, episode in enumerate(iterate_episodes(arrays)):
            file.update({f"data/demo_{index}/{key}": episode[name] for key, name in names.items()})


def write_stable_baselines(path, arrays):
    starts = np.roll(arrays["terminals"] | arrays["timeouts"], 1) | (
        np.arange(len(arrays["rewards"])) == 0
    )
    fields = {name: arrays[name] for name in STEP_FIELDS[1:]}
    np.savez(path, obs=arrays["observations"], episode_starts=starts, **fields)


def iterate_episodes(arrays):
    ends = np.flatnonzero(arrays["terminals"] | arrays["timeouts"]) + 1
    for start, end in pairwise([0, *ends]):
        yield {name: values[start:end] for name, values in arrays.items()}


def build_dataframe(arrays):
    del arrays["next_observations"]
    columns = [pd.DataFrame(values).add_prefix(f"{name}_") for name, values in arrays.items()]
    frame = pd.concat(columns, axis=1)
    return frame.rename(columns={f"{n}_0": n for n in ("rewards", "terminals", "timeouts")})


def write_d4rl(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def read_with_h5py(path):
    arrays = []
    with h5py.File(path) as file:
        file.visititems(lambda _, v: arrays.append(v[()]) if isinstance(v, h5py.Dataset) else None)
    return arrays


# Format name: (file suffix, writer, plain reader).
FORMATS = {
    "D4RL": (".hdf5", write_d4rl, read_with_h5py),
    "d3rlpy v1": (".h5", write_d3rlpy_v1, read_with_h5py),
    "d3rlpy v2": (".h5", write_d3rlpy_v2, read_with_h5py),
    "robomimic": (".hdf5", write_robomimic, read_with_h5py),
    "stable-baselines": (".npz", write_stable_baselines, lambda path: dict(np.load(path))),
    "CSV": (
        ".csv",
        lambda path, arrays: build_dataframe(arrays).to_csv(path, index=False),
        pd.read_csv,
    ),
    "Parquet": (
        ".parquet",
        lambda path, arrays: build_dataframe(arrays).to_parquet(path),
        pd.read_parquet,
    ),
}


def compare_readers(run_comparison, title, path, plain_read):
    load = partial(load_dataset, path)
    run_comparison(
        {title: load},
        {"plain read": partial(plain_read, path)},
        (len(load()), "steps"),
        repetitions=3,
    )


@pytest.mark.parametrize(
    ("format_name", "steps"),
    [
        ("D4RL", 1_000_000),
        pytest.param("D4RL", 10_000_000, marks=pytest.mark.wide),
        *((format_name, 200_000) for format_name in list(FORMATS)[1:]),
    ],
)
def test_load_file(run_comparison, tmp_path, format_name, steps):
    suffix, write, plain_read = FORMATS[format_name]
    write(path := tmp_path / f"dataset{suffix}", generate_arrays(steps))
    compare_readers(run_comparison, f"Load {format_name}, {steps:,} steps", path, plain_read)
    path.unlink()


def test_load_minari(run_comparison, minari_dataset):
    compare_readers(
        run_comparison,
        *minari_dataset,
        lambda directory: sum(map(len, minari.MinariDataset(directory))),
    )
