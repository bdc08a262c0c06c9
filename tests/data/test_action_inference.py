"""Readers recover the action space, so that decoded actions belong to it."""

import numpy as np
import pandas as pd
import pytest

from rvs_fast import Dataset, load_dataset
from rvs_fast.data.action_space import MAX_DISCRETE_ACTIONS, ActionSpace


def build_arrays(actions):
    row_count = len(actions)
    return {
        "observations": np.zeros((row_count, 2)),
        "actions": actions,
        "rewards": np.ones(row_count),
        "timeouts": np.arange(row_count) == row_count - 1,
    }


def build_frame(**action_columns):
    return pd.DataFrame({"episode": 0, "obs": 0.5, **action_columns, "reward": 1.0})


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        (np.float32([0, 1, 2] * 4), ActionSpace.discrete(3)),
        (np.float32([0, 1, 2, 6] * 4), ActionSpace.discrete(7)),
        (np.float32(list(range(100)) * 2), ActionSpace.discrete(100)),
        (np.int8([-1, 0, 1]), ActionSpace.discrete(3, start=-1)),
        (np.int64([[0, 3], [2, 1]]), ActionSpace.multi_discrete([3, 4])),
        (np.int64([[-1, 3], [1, 1]]), ActionSpace.multi_discrete([3, 4], [-1, 0])),
        (np.array([[True, False], [False, False]]), ActionSpace.multi_binary(2)),
        (np.int32([[0, 250], [-90, 1]]), ActionSpace.box([2], np.int32)),
        (np.float32([[[0.5, 1], [2, 3]]] * 2), ActionSpace.box([2, 2])),
        (np.float32([[3, 20], [7, 5]]), ActionSpace.box([2])),
        (np.float32([0, 70] * 4), ActionSpace.box([1])),
        (np.float32([[0], [1]] * 4), ActionSpace.discrete(2)),
        (np.float32([[-1], [1]] * 4), ActionSpace.box([1])),
    ],
)
def test_d4rl_file_infers_the_action_space(write_hdf5, actions, expected):
    data = load_dataset(write_hdf5(build_arrays(actions)))
    assert data.action_space == expected
    assert expected.decode(data.actions).ravel().tolist() == actions.ravel().tolist()


def test_from_arrays_reads_float_index_column_as_discrete():
    def build_dataset(**options):
        actions = np.float32([[0], [1], [2]] * 4)
        return Dataset.from_arrays(np.zeros(12), actions, episode_ends=[12], **options)

    data = build_dataset()
    assert (data.num_actions, data.actions.tolist()) == (3, [0, 1, 2] * 4)
    assert build_dataset(discrete=False).action_space == ActionSpace.box([1])
    assert build_dataset(action_bounds=(0, 2)).action_space == ActionSpace.box([1])


def test_options_override_the_inferred_space():
    arrays = build_arrays(np.float32([0, 1, 2] * 4))
    assert load_dataset(arrays, discrete=False).action_space == ActionSpace.box([1])
    assert load_dataset(arrays, action_bounds=(0, 2)).action_space == ActionSpace.box([1])
    assert load_dataset(arrays, num_actions=7).action_space == ActionSpace.discrete(7)


@pytest.mark.parametrize(
    ("actions", "options"), [([0, MAX_DISCRETE_ACTIONS], {}), ([0, 1], {"num_actions": 100001})]
)
def test_too_many_discrete_actions_are_rejected(actions, options):
    with pytest.raises(ValueError, match="at most 4096 discrete actions"):
        Dataset.from_arrays(np.zeros((2, 1)), actions, episode_ends=[2], **options)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"action": [0, 2]}, ActionSpace.discrete(3)),
        ({"action": [-1, 0, 1]}, ActionSpace.discrete(3, start=-1)),
        ({"action": list(range(100)) * 2}, ActionSpace.discrete(100)),
        ({"action_0": [0, 2], "action_1": [1, 0]}, ActionSpace.multi_discrete([3, 2])),
        ({"action": [[0, 1], [2, 0]]}, ActionSpace.multi_discrete([3, 2])),
        ({"action": [[[0.5, 1], [2, 3]]] * 2}, ActionSpace.box([2, 2])),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_table_infers_the_action_space(tmp_path, columns, expected, suffix):
    getattr(build_frame(**columns), f"to_{suffix}")(tmp_path / f"data.{suffix}")
    assert load_dataset(tmp_path / f"data.{suffix}").action_space == expected


def test_table_with_indices_written_as_floats():
    frame = build_frame(action_0=[0.0, 1.0, 2.0] * 4, action_1=[0.0, 1.0] * 6)
    assert load_dataset(frame).action_space == ActionSpace.multi_discrete([3, 2])


@pytest.mark.parametrize("actions", [[0, 70], [-1, 1], [0.0, 70.0], [3.0, 7.0], [-1.0, 0.0, 1.0]])
def test_table_with_ambiguous_whole_numbers_requires_discrete_option(actions):
    frame = build_frame(action=actions)
    with pytest.raises(ValueError, match="discrete=True or discrete=False"):
        load_dataset(frame)
    space = ActionSpace.box([1])
    assert load_dataset(frame, action_space=space).action_space == space
    for discrete in (True, False):
        data = load_dataset(frame, discrete=discrete)
        assert (data.num_actions is not None) == discrete
        assert data.action_space.decode(data.actions).ravel().tolist() == actions
