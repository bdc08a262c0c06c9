import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader

from rvs_fast import Dataset
from rvs_fast.data.observations import flatten_observation


def build_arrays(**changes):
    return {
        "observations": np.arange(12.0).reshape(6, 2),
        "actions": np.linspace(-1, 1, 6)[:, None],
        "rewards": np.array([1, 1, 1, 1, 1.5, 1.5]),
        "terminations": np.array([0, 0, 0, 0, 0, 1]),
        "truncations": np.array([0, 0, 0, 1, 0, 0]),
    } | changes


def build_random_dataset(seed):
    rng = np.random.default_rng(seed)
    ends = np.cumsum(rng.integers(1, 9, rng.integers(2, 12)))
    return Dataset.from_arrays(
        np.arange(ends[-1], dtype=np.float32),
        rng.normal(size=(ends[-1], 2)),
        rng.normal(size=ends[-1]),
        rng.random(len(ends)) < 0.5,
        episode_ends=ends,
        final_observations=ends,
    )


def test_from_arrays_splits_and_labels_episodes():
    arrays = build_arrays()
    data = Dataset.from_arrays(**arrays, label="average")
    assert (len(data), data.num_episodes) == (6, 2)
    assert data.episode_ends.tolist() == [4, 6]
    assert data.episode_returns.tolist() == [4, 3]
    assert data.terminated.tolist() == [False, True]
    assert data.timed_out.tolist() == [True, False]
    assert_allclose(data.returns, [1, 1, 1, 1, 0.75, 0.5])
    assert data.returns.dtype == np.float32
    assert np.shares_memory(data.observations, arrays["observations"])


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        torch.tensor,
        lambda a: torch.tensor(a * 1.0, requires_grad=True),
        lambda a: a.astype(">f8"),
    ],
    ids=["lists", "tensors", "tensors with gradients", "big-endian"],
)
def test_other_containers_give_the_same_dataset(convert):
    data = Dataset.from_arrays(**{key: convert(value) for key, value in build_arrays().items()})
    for actual, expected in zip(data[:], Dataset.from_arrays(**build_arrays())[:], strict=True):
        assert_array_equal(torch.as_tensor(actual), expected)


def test_returns_are_summed_in_float64():
    rewards = np.array([2**24, 1, 1], np.float32)
    data = Dataset.from_arrays(np.zeros(3), rewards=rewards, episode_ends=[3])
    assert data.episode_returns.tolist() == [2**24 + 2]


def test_actions_and_rewards_may_be_absent():
    data = Dataset.from_arrays(**build_arrays(actions=None, rewards=None))
    assert (data.actions, data.returns, data.episode_returns) == (None, None, None)
    assert len(data[0]) == 1
    with pytest.raises(ValueError, match="no rewards"):
        data.relabel(label="average")


def test_unrepeated_whole_floats_are_continuous_by_default():
    data = Dataset.from_arrays(np.zeros(2), [[3.0, 20.0], [7.0, 5.0]], episode_ends=[2])
    assert (data.num_actions, data.actions.shape) == (None, (2, 2))
    assert Dataset.from_arrays(np.zeros(2), [0.0, 1.0], episode_ends=[2]).num_actions is None
    data = Dataset.from_arrays(np.zeros(2), [[0.0], [2.0]], episode_ends=[2], discrete=True)
    assert (data.num_actions, data.actions.dtype, data.actions.tolist()) == (3, np.int64, [0, 2])


def test_integer_actions_are_discrete_by_default():
    def load(actions=(0, 2), **options):
        return Dataset.from_arrays(np.zeros(2), np.int32(actions), episode_ends=[2], **options)

    assert (load().num_actions, load(num_actions=5).num_actions) == (3, 5)
    assert load(discrete=False).actions.tolist() == [[0.0], [2.0]]
    data = load([[0, 1], [2, 3]])
    assert data.action_space.decode(data.actions).tolist() == [[0, 1], [2, 3]]


def test_actions_are_not_scaled_or_clipped_to_bounds():
    data = Dataset.from_arrays(
        np.full(3, 5.0), [-1, 1, 1.3], episode_ends=[3], action_bounds=(-1, 1)
    )
    assert data.actions[:, 0].tolist() == [-1, 1, 1.3]
    assert [side.tolist() for side in data.action_bounds] == [[-1], [1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, 1, 1, 1, np.nan, 1]}, r"rewards\[4\] is nan, in episode 1"),
        ({"actions": [0, np.inf, 0, 0, 0, 0.0]}, r"actions\[1\] is inf, in episode 0"),
        ({"observations": np.diag([1, 1, 1e300, 1, 1, 1])}, r"observations\[2, 2\].*float32"),
        ({"actions": np.zeros(5)}, "actions has 5 rows, but observations has 6"),
        ({"truncations": [0, 1]}, "truncations has 2 rows"),
        ({"observations": []}, "observations is empty"),
        ({"observations": [[1, 2], [3]]}, "rows of observations differ"),
        ({"observations": list("abcdef")}, "must hold numbers"),
        ({"observations": {"a": np.zeros(6), "b": np.zeros(5)}}, "differ in their number of rows"),
        ({"rewards": np.ones((6, 2))}, "one value per row"),
        ({"terminations": [0, 0, np.nan, 0, 0, 1]}, r"terminations\[2\] is nan"),
        ({"episode_ends": [4, 5]}, "finish with 6"),
        ({"episode_ends": [4, 6], "split_on": "either"}, "does not apply"),
        ({"split_on": "both"}, "split_on must be"),
        ({"max_episode_steps": 0}, "at least 1"),
        ({"discrete": True}, r"actions\[1\] is -0.6.*discrete=False"),
        ({"actions": [0, 1, 2, 3, 0, 0], "num_actions": 3}, r"actions\[3\] is 3"),
        ({"action_bounds": (1, -1)}, "low <= high"),
        ({"action_bounds": ([0, 0], [1, 1])}, "each one number or 1"),
        (
            {"actions": [0] * 6, "discrete": True, "action_bounds": (0, 1)},
            "needs continuous actions",
        ),
        ({"final_observations": np.zeros((3, 2))}, "one observation per episode"),
        ({"next_observations": np.zeros((6, 3))}, "must match"),
        ({"label": "best"}, "label must be"),
    ],
)
def test_invalid_input_raises_descriptive_error(changes, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_arrays(**build_arrays(**changes))


def test_nan_in_last_row_block_is_located():
    observations = np.zeros((200_000, 3), np.float32)
    observations[199_999, 1] = np.nan
    with pytest.raises(ValueError, match=r"observations\[199999, 1\] is nan, in episode 199"):
        Dataset.from_arrays(observations, max_episode_steps=1000)


def test_relabel_shares_arrays_without_mutation():
    data = Dataset.from_arrays(**build_arrays(), label="average")
    myopic = data.relabel(label="discounted", discount=0)
    assert myopic.observations is data.observations
    assert_allclose(myopic.returns, data.rewards)
    assert data.returns[-1] == 0.5
    assert data.relabel(returns=range(6))[5][2] == 5
    with pytest.raises(ValueError, match="returns has 2 rows"):
        data.relabel(returns=[1, 2])


@pytest.mark.parametrize("seed", range(20))
def test_split_partitions_episodes_and_keeps_labels(seed):
    data = build_random_dataset(seed)
    parts = data.split(0.3, seed)
    rows = [part.observations[:, 0].astype(int) for part in parts]
    assert sorted(np.concatenate(rows)) == list(range(len(data)))
    assert parts[1].num_episodes == max(1, round(0.3 * data.num_episodes))
    assert_array_equal(data.split(0.3, seed)[1].observations, parts[1].observations)
    for part, part_rows in zip(parts, rows, strict=True):
        episodes = np.searchsorted(data.episode_ends, part.final_observations[:, 0])
        assert_array_equal(part.returns, data.returns[part_rows])
        assert_array_equal(part.actions, data.actions[part_rows])
        assert_array_equal(part.episode_returns, data.episode_returns[episodes])
        assert_array_equal(part.endings, data.endings[episodes])


def test_select_accepts_indices_or_mask():
    data = Dataset.from_arrays(**build_arrays())
    assert data.select([1, 0]).episode_lengths.tolist() == [2, 4]
    assert data.select(data.terminated).episode_lengths.tolist() == [2]
    for indices in ([], [2], [False, False]):
        with pytest.raises(ValueError, match="at least one of the 2 episodes"):
            data.select(indices)
    with pytest.raises(ValueError, match="One episode cannot be split"):
        data.select([0]).split(0.5)


@pytest.mark.parametrize("seed", range(10))
def test_history_window_stays_inside_episode(seed):
    data = build_random_dataset(seed)
    expected = [
        [max(start, row - lag) for lag in (2, 1, 0)]
        for start, end in zip(data.episode_starts, data.episode_ends, strict=True)
        for row in range(start, end)
    ]
    assert data.history_rows(np.arange(len(data)), 3).tolist() == expected
    assert [item[0][:, 0].tolist() for item in data.with_history(3)] == expected


@pytest.mark.parametrize("worker_count", [0, 2])
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_data_loader_yields_every_step(worker_count):
    data = pickle.loads(pickle.dumps(build_random_dataset(0)))
    batches = list(DataLoader(data, batch_size=4, num_workers=worker_count))
    for actual, expected in zip(zip(*batches, strict=True), data[:], strict=True):
        assert_array_equal(torch.cat(actual), expected)


def test_importing_the_dataset_loads_no_heavy_library():
    code = "import sys, rvs_fast.data.load; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"torch", "gymnasium", "minari", "h5py", "pandas", "matplotlib"}


class TestStructuredObservations:
    @pytest.fixture
    def data(self):
        parts = {"z": np.arange(6.0), "a": (np.ones((6, 2, 2)), np.full((6, 1), 7))}
        return Dataset.from_arrays(**build_arrays(observations=parts))

    @pytest.mark.parametrize("library", [np, torch])
    def test_parts_are_concatenated_in_layout_order(self, data, library):
        layout = json.loads(json.dumps(data.observation_layout))
        one = flatten_observation({"a": (library.ones((2, 2)), [7]), "z": 3.0, "extra": 0}, layout)
        assert type(one) is type(library.ones(1))
        assert one.tolist() == data.observations[3].tolist() == [3, 1, 1, 1, 1, 7]
        batch = {"a": (library.ones((2, 2, 2)), [[7], [7]]), "z": library.arange(2)}
        assert flatten_observation(batch, layout).tolist() == data.observations[:2].tolist()

    def test_flat_observation_passes_through(self, data):
        assert flatten_observation(data.observations, data.observation_layout) is data.observations

    def test_missing_part_or_wrong_shape_raises(self, data):
        with pytest.raises(ValueError, match="observations/a/0 is missing"):
            flatten_observation({"z": 1.0}, data.observation_layout)
        with pytest.raises(ValueError, match=r"observations/a/0 has shape \(4,\)"):
            flatten_observation({"z": 1.0, "a": (np.ones(4), [7])}, data.observation_layout)
