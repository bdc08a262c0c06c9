import json
import sys
from itertools import product
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_array_equal

from rvs_fast import load_dataset
from rvs_fast.data.action_space import ActionSpace
from rvs_fast.data.array_checks import DataWarning
from rvs_fast.data.observations import flatten_observation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
parametrize_storage = pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
ID = "test/data-v0"
VECTOR = spaces.Box(-9, 9, (2,))


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def record_dataset(
    lengths=(3, 2),
    storage="hdf5",
    observation_space=VECTOR,
    action_space=VECTOR,
    build_observations=None,
    **options,
):
    """Episode i has reward i at each step, and terminates if i is odd."""
    observation_space.seed(0), action_space.seed(0)
    episodes = []
    for i, length in enumerate(lengths):
        is_last = np.arange(length) == length - 1
        episodes.append(
            EpisodeBuffer(
                observations=(
                    build_observations
                    or (lambda n: np.array([observation_space.sample() for _ in range(n)]))
                )(length + 1),
                actions=np.array([action_space.sample() for _ in range(length)]),
                rewards=np.full(length, float(i)),
                terminations=is_last & (i % 2 == 1),
                truncations=is_last & (i % 2 == 0),
            )
        )
    return minari.create_dataset_from_buffers(
        ID,
        episodes,
        observation_space=observation_space,
        action_space=action_space,
        data_format=storage,
        **options,
    )


def edit_metadata(root, **changes):
    path = root / ID / "data" / "metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(
        json.dumps({key: value for key, value in metadata.items() if value is not None})
    )


@parametrize_storage
def test_arrays_match_minari_loader(root, storage):
    recorded = record_dataset([3, 2] * 6, storage)
    episodes = list(recorded)
    for source in (ID, recorded, root / ID, root / ID / "data"):
        data = load_dataset(source)
        assert_array_equal(
            data.observations, np.concatenate([e.observations[:-1] for e in episodes])
        )
        assert_array_equal(data.final_observations, [e.observations[-1] for e in episodes])
        assert_array_equal(data.actions, np.concatenate([e.actions for e in episodes]))
        assert data.episode_returns.tolist() == [e.rewards.sum() for e in episodes]
        assert data.endings.tolist() == [1, 0] * 6
        assert [side.tolist() for side in data.action_bounds] == [[-9, -9], [9, 9]]
        assert (data.name, data.env_id, data.reference_scores) == (ID, None, None)


@parametrize_storage
def test_subset_gives_only_its_own_episodes(storage):
    subset = record_dataset([2] * 4, storage).filter_episodes(lambda episode: episode.id in (1, 3))
    assert load_dataset(subset).episode_returns.tolist() == [2, 6]


@parametrize_storage
def test_nested_observations_keep_the_spaces_order(storage):
    space = spaces.Dict([("z", VECTOR), ("a", spaces.Tuple([spaces.Discrete(3, start=1), VECTOR]))])

    def build_observations(rows):
        return {
            "z": np.full((rows, 2), 5, np.float32),
            "a": (np.full(rows, 2), np.ones((rows, 2), np.float32)),
        }

    record_dataset(storage=storage, observation_space=space, build_observations=build_observations)
    data = load_dataset(ID)
    assert data.observations[0].tolist() == [5, 5, 0, 1, 0, 1, 1]
    sample = space.sample()
    assert_allclose(
        flatten_observation(sample, data.observation_layout), spaces.flatten(space, sample)
    )
    assert load_dataset(ID, observation_keys=["a/1", "z"]).observations[0].tolist() == [1, 1, 5, 5]


@parametrize_storage
def test_discrete_spaces(storage):
    first = record_dataset(
        storage=storage, observation_space=spaces.Discrete(4), action_space=spaces.Discrete(50)
    )[0]
    data = load_dataset(ID)
    assert (data.num_actions, data.actions[:3].tolist()) == (50, first.actions.tolist())
    assert_array_equal(data.observations[:3], np.eye(4)[first.observations[:3]])
    layout = data.observation_layout
    assert flatten_observation(2, layout).tolist() == [0, 0, 1, 0]
    assert_array_equal(flatten_observation(np.arange(4), layout), np.eye(4))
    assert flatten_observation(data.observations, layout) is data.observations
    with pytest.raises(ValueError, match="from 0 to 3"):
        flatten_observation(4, layout)
    assert load_dataset(ID, discrete=False).actions.shape == (5, 1)


@parametrize_storage
@pytest.mark.parametrize("jpeg", [True, False])
def test_images(storage, jpeg):
    recorded = record_dataset(
        storage=storage,
        observation_space=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        jpeg_encoding=jpeg,
    )
    data = load_dataset(ID)
    assert data.observations.dtype == np.uint8
    assert_array_equal(data.observations[:3], recorded[0].observations[:-1])


def test_infinite_action_bounds_are_dropped():
    record_dataset(action_space=spaces.Box(-np.inf, 1, (2,)))
    assert load_dataset(ID).action_bounds is None


def test_episodes_longer_than_spec_limit_are_not_split(root):
    record_dataset([200, 200])
    edit_metadata(root, env_spec=json.dumps({"id": "Task-v0", "max_episode_steps": 100}))
    data = load_dataset(ID, label="average")
    assert (data.episode_lengths.tolist(), data.max_episode_steps) == ([200, 200], 100)
    assert_allclose(data.returns[200:], 1)


def test_evaluation_spec_and_scores_are_kept(root):
    record_dataset()
    specs = [json.dumps({"id": name, "kwargs": {"size": 3}}) for name in ("Train-v0", "Test-v0")]
    edit_metadata(root, env_spec=specs[0], eval_env_spec=specs[1], ref_min_score=0, ref_max_score=7)
    data = load_dataset(ID)
    assert (data.env_id, data.env_kwargs, data.reference_scores) == ("Test-v0", {"size": 3}, (0, 7))
    assert load_dataset(ID, env_id="Other-v0").env_kwargs == {}


def test_spec_entry_points_are_not_imported(root, monkeypatch):
    record_dataset()
    (root / "planted.py").write_text("")
    monkeypatch.syspath_prepend(root)
    spec = {"id": "planted:Task-v0", "entry_point": "planted:Task"}
    spec["additional_wrappers"] = [{"name": "Stack", "entry_point": "planted:Stack"}]
    edit_metadata(root, env_spec=json.dumps(spec), observation_space=None, action_space=None)
    data = load_dataset(ID)
    assert data.env_kwargs["additional_wrappers"][0]["entry_point"] == "planted:Stack"
    assert (data.observations.shape, data.env_id) == ((5, 2), "Task-v0")
    assert "planted" not in sys.modules


def test_active_wrappers_are_kept_in_order(root):
    record_dataset()
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1", g=5.0))
    env = gym.wrappers.FrameStackObservation(gym.wrappers.ClipAction(env), 2)
    edit_metadata(root, env_spec=env.spec.to_json())
    env_kwargs = load_dataset(ID).env_kwargs
    wrappers = env_kwargs.pop("additional_wrappers")
    assert [wrapper["name"] for wrapper in wrappers] == ["ClipAction", "FrameStackObservation"]
    assert (wrappers[1]["kwargs"]["stack_size"], env_kwargs) == (2, {"g": 5.0})


@parametrize_storage
@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Discrete(4, start=2),
        spaces.MultiDiscrete([3, 4], start=[-1, 5]),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (2, 2)),
    ],
    ids=str,
)
def test_actions_decode_to_the_recorded_space(storage, space):
    recorded = record_dataset(storage=storage, action_space=space)
    data = load_dataset(ID)
    assert data.action_space == ActionSpace.from_gymnasium(space)
    expected = np.concatenate([episode.actions for episode in recorded])
    assert_array_equal(data.action_space.decode(data.actions), expected)


def test_too_many_discrete_actions_need_discrete_false():
    record_dataset(action_space=spaces.Discrete(100001))
    with pytest.raises(ValueError, match=r"at most 4096.*discrete=False"):
        load_dataset(ID)
    assert load_dataset(ID, discrete=False).actions.shape == (5, 1)


@pytest.mark.parametrize(
    ("version", "storage"),
    [("0.4.0", "hdf5"), ("0.4.3", "hdf5"), *product(["0.5.0", "0.5.3"], ["hdf5", "arrow"])],
)
def test_datasets_from_earlier_writers_load(version, storage, monkeypatch):
    directory = Path(__file__).parent / "minari_versions" / version / f"pendulum-{storage}-v0"
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(directory.parent))
    for source in (directory.name, directory, *directory.glob("data/main_data.hdf5")):
        data = load_dataset(source)
        assert (data.observations[:, 0] * 16).tolist() == [0, 3, 6, 0, 3]
        assert (data.final_observations[:, 0] * 16).tolist() == [9, 6]
        assert data.actions[:, 0].tolist() == [-0.5] * 3 + [0.5] * 2
        assert data.episode_returns.tolist() == [3, 4]
        assert data.terminated.tolist() == [False, True]
        assert [side.tolist() for side in data.action_bounds] == [[-2], [2]]
        assert (data.name, data.env_id) == (directory.name, "Pendulum-v1")
        assert (data.max_episode_steps, data.reference_scores) == (200, (-5, 7))


@pytest.mark.parametrize("episode_indices", [[1], [0], [0, 1, 2]], ids=str)
def test_episode_without_a_final_observation_loads(root, episode_indices):
    record_dataset([3, 2, 4])
    complete = load_dataset(ID)
    with h5py.File(root / ID / "data" / "main_data.hdf5", "a") as file:
        for index in episode_indices:
            observations = file[f"episode_{index}/observations"]
            observations.resize(len(observations) - 1, axis=0)
    data = load_dataset(ID)
    assert_array_equal(data.observations, complete.observations)
    assert_array_equal(data.returns, complete.returns)
    has_final = [index not in episode_indices for index in range(3)]
    assert data.has_final_observation.tolist() == has_final
    if any(has_final):
        assert_array_equal(
            data.final_observations[has_final], complete.final_observations[has_final]
        )
    else:
        assert data.final_observations is None


def test_download_requires_option(root, monkeypatch):
    monkeypatch.setattr(minari, "download_dataset", lambda dataset_id: record_dataset())
    with pytest.raises(FileNotFoundError, match="download=True"):
        load_dataset(ID)
    assert len(load_dataset(ID, download=True)) == 5
    monkeypatch.delattr(minari, "download_dataset")
    assert len(load_dataset(ID, download=True)) == 5


@parametrize_storage
def test_missing_or_truncated_episode_raises(root, storage):
    record_dataset(storage=storage)
    edit_metadata(root, total_episodes=3)
    with pytest.raises(ValueError, match=r"pisode.2 is missing"):
        load_dataset(ID)
    edit_metadata(root, total_episodes=2)
    path = next((root / ID).rglob(f"*.{storage}"))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="truncated or corrupt"):
        load_dataset(ID)


def test_invalid_metadata_raises(root):
    record_dataset()
    edit_metadata(root, minari_version="9.0.0")
    with pytest.warns(DataWarning, match="newest known"):
        load_dataset(ID)
    edit_metadata(root, minari_version="0.3.1")
    with pytest.raises(ValueError, match="oldest supported"):
        load_dataset(ID)
    edit_metadata(root, total_episodes=None)
    with pytest.raises(ValueError, match=r"metadata\.json is corrupt"):
        load_dataset(ID)
    (root / ID / "data" / "metadata.json").unlink()
    with pytest.raises(ValueError, match=r"metadata\.json is missing"):
        load_dataset(ID)
