"""Tables with one row per trajectory."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rvs_fast import load_dataset


def build_imitation_table(lengths):
    """The columns and nesting of imitation 1.0's `trajectories_to_dict`."""
    return pa.table(
        {
            "obs": [[[i, t + 0.5, -1.0] for t in range(n + 1)] for i, n in enumerate(lengths)],
            "acts": [[[t / 4, -0.5] for t in range(n)] for n in lengths],
            "infos": [["{}"] * n for n in lengths],
            "terminal": [True] * len(lengths),
            "rews": [[i + 1.0] * n for i, n in enumerate(lengths)],
        }
    )


@pytest.mark.parametrize("container", ["arrow", "pandas", "parquet", "csv"])
@pytest.mark.parametrize("lengths", [[4, 4, 4], [4, 1, 3]], ids=str)
@pytest.mark.parametrize("has_rewards", [True, False])
def test_imitation_table_gives_its_trajectories(tmp_path, container, lengths, has_rewards):
    source = table = build_imitation_table(lengths).drop_columns([] if has_rewards else ["rews"])
    if container == "pandas":
        source = table.to_pandas()
    elif container == "parquet":
        pq.write_table(table, source := tmp_path / "table.parquet")
    elif container == "csv":
        pd.DataFrame(table.to_pydict()).to_csv(source := tmp_path / "table.csv")
    data = load_dataset(source, max_episode_steps=4)

    assert data.episode_lengths.tolist() == lengths
    assert data.observations.tolist() == [
        row for rows in table["obs"].to_pylist() for row in rows[:-1]
    ]
    assert data.final_observations.tolist() == [[i, n + 0.5, -1] for i, n in enumerate(lengths)]
    assert data.actions.tolist() == [row for rows in table["acts"].to_pylist() for row in rows]
    assert data.timed_out.tolist() == [length == 4 for length in lengths]
    if has_rewards:
        assert data.episode_returns.tolist() == [n * (i + 1) for i, n in enumerate(lengths)]


def test_imitation_table_with_discrete_actions():
    frame = build_imitation_table([2, 2]).to_pandas().assign(acts=[[0, 2], [1, 1]])
    data = load_dataset(frame)
    assert (data.actions.tolist(), data.num_actions) == ([0, 2, 1, 1], 3)


def test_trajectory_table_with_per_step_flags_and_no_final_observations():
    frame = pd.DataFrame(
        {
            "observations": [np.zeros((3, 2)), np.ones((2, 2))],
            "actions": [[[0.5], [0.25], [0.5]], [[-0.5], [0.5]]],
            "rewards": [[1, 2, 3], [4, 5]],
            "terminated": [[False] * 3, [False, True]],
            "truncated": [[False, False, True], [False] * 2],
        }
    )
    data = load_dataset(frame)
    assert data.observations.tolist() == [[0, 0]] * 3 + [[1, 1]] * 2
    assert data.episode_returns.tolist() == [6, 9]
    assert (data.terminated.tolist(), data.final_observations) == ([False, True], None)

    frame.at[1, "rewards"] = [4, 5, 6]
    with pytest.raises(ValueError, match="Row 1: rewards has 3 rows"):
        load_dataset(frame)


def test_step_table_with_imitations_column_names_is_read_by_step():
    frame = pd.DataFrame(
        {"obs": [[0.5, 1, 2]] * 4, "acts": [[0.5, 1]] * 4, "rews": 1, "terminal": [0, 1, 0, 1]}
    )
    data = load_dataset(frame)
    assert (data.observations.shape, data.episode_lengths.tolist()) == ((4, 3), [2, 2])
