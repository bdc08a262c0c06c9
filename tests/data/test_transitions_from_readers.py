"""One dataset in every format must give a value learner the same transitions."""

import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from rvs_fast import load_dataset
from rvs_fast.data.transitions import build_transitions, find_complete_rows

# The first episode terminates after two steps, and the second reaches the time limit of three.
EPISODES = [slice(0, 2), slice(2, 5)]
OBSERVATIONS, NEXT_OBSERVATIONS = (
    np.c_[[0.5, 1.5, 10.5, 11.5, 12.5]],
    np.c_[[1.5, 2.5, 11.5, 12.5, 13.5]],
)
ACTIONS, REWARDS = OBSERVATIONS / 20, np.arange(5.0)
TERMINATED, TIMED_OUT, IS_FIRST = np.arange(5) == 1, np.arange(5) == 4, np.isin(range(5), [0, 2])
FLAT = dict(observations=OBSERVATIONS, actions=ACTIONS, rewards=REWARDS, terminals=TERMINATED)


def append_final_observation(rows):
    return np.concatenate([OBSERVATIONS[rows], NEXT_OBSERVATIONS[rows][-1:]])


@pytest.fixture
def sources(write_hdf5, tmp_path, monkeypatch):
    def write_npz(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    def split_by_episode(name, arrays):
        return {
            name.format(key=key, i=i): values[rows] if np.ndim(values) else values == i
            for i, rows in enumerate(EPISODES)
            for key, values in arrays.items()
        }

    def write_minari():
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
        fields = dict(actions=ACTIONS, rewards=REWARDS, terminations=TERMINATED)
        fields["truncations"] = TIMED_OUT
        buffers = [
            EpisodeBuffer(
                observations=append_final_observation(rows),
                **{k: v[rows] for k, v in fields.items()},
            )
            for rows in EPISODES
        ]
        box = spaces.Box(-20, 20, (1,))
        return minari.create_dataset_from_buffers(
            "test/data-v0", buffers, observation_space=box, action_space=box
        )

    steps = dict(actions=ACTIONS, rewards=REWARDS)
    table = dict(obs=OBSERVATIONS[:, 0], action=ACTIONS[:, 0], reward=REWARDS)
    table |= dict(terminated=TERMINATED, truncated=TIMED_OUT)
    demo = {"obs/x": OBSERVATIONS, **steps, "dones": TERMINATED}
    return {
        "minari": write_minari,
        "d4rl": lambda: write_hdf5(
            FLAT | dict(timeouts=TIMED_OUT, next_observations=NEXT_OBSERVATIONS)
        ),
        "d4rl, no finals": lambda: write_hdf5(FLAT | dict(timeouts=TIMED_OUT)),
        "d3rlpy 1, no finals": lambda: write_hdf5(
            FLAT
            | dict(episode_terminals=TERMINATED | TIMED_OUT, discrete_action=False, version="1.0")
        ),
        "d3rlpy 2, no finals": lambda: write_hdf5(
            split_by_episode("{key}_{i}", dict(observations=OBSERVATIONS, **steps, terminated=0))
            | dict(num_episodes=2, version="2.1")
        ),
        "stable-baselines, no finals": lambda: write_npz(
            obs=OBSERVATIONS, **steps, episode_starts=IS_FIRST, episode_returns=[1, 9]
        ),
        "imitation": lambda: write_npz(
            obs=np.concatenate([append_final_observation(rows) for rows in EPISODES]),
            **dict(acts=ACTIONS, rews=REWARDS, indices=[2], terminal=[True, True]),
        ),
        "robomimic": lambda: write_hdf5(
            split_by_episode("data/demo_{i}/{key}", demo | {"next_obs/x": NEXT_OBSERVATIONS})
        ),
        "robomimic, no finals": lambda: write_hdf5(split_by_episode("data/demo_{i}/{key}", demo)),
        "table": lambda: pd.DataFrame(table | dict(next_obs=NEXT_OBSERVATIONS[:, 0])),
        "table, no finals": lambda: pd.DataFrame(table),
    }


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize(
    "source_name",
    [
        *("minari", "d4rl", "imitation", "robomimic", "table"),
        *(f"{name}, no finals" for name in ("d4rl", "robomimic", "table", "stable-baselines")),
        *("d3rlpy 1, no finals", "d3rlpy 2, no finals"),
    ],
)
def test_only_termination_stops_bootstrapping(sources, source_name):
    data = load_dataset(sources[source_name]())
    steps, rows = build_transitions(data), find_complete_rows(data)
    assert rows.tolist() == list(range(4 if "no finals" in source_name else 5))
    assert steps.terminations.tolist() == TERMINATED.tolist()
    assert steps.rewards.tolist() == REWARDS.tolist()
    nonterminal_rows = rows[~TERMINATED[rows]]
    assert (
        steps.next_observations[nonterminal_rows].tolist()
        == NEXT_OBSERVATIONS[nonterminal_rows].tolist()
    )
