"""Corrupt reward cells, rare rewards that are real, and what `inspect` reports about outliers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rvs_fast
from rvs_fast import Dataset, load_dataset, return_labels
from rvs_fast.data.outliers import compute_action_range
from rvs_fast.data.summary import collect_data_warnings, summarize
from rvs_fast.data.transitions import build_transitions


def make_arrays():
    """40 episodes of 50 steps. Even episodes take the optimal action, 0.8 · observation[0]."""
    generator = np.random.default_rng(0)
    observations = generator.uniform(-1, 1, (2000, 3))
    errors = generator.normal(0, 0.02, 2000) - 0.8 * (np.arange(2000) // 50 % 2)
    return {
        "observations": observations,
        "actions": (0.8 * observations[:, 0] + errors)[:, None],
        "rewards": -np.abs(errors),
        "terminations": np.zeros(40, bool),
        "episode_ends": np.arange(50, 2001, 50),
    }


@pytest.mark.parametrize(("rows", "value"), [([123], -1e6), ([149, 777], -9999), ([3], -1e30)])
def test_negative_reward_cell_keeps_label_scale(rows, value):
    arrays = make_arrays()
    clean = Dataset.from_arrays(**make_arrays())
    arrays["rewards"][rows] = value
    data = Dataset.from_arrays(**arrays)
    assert np.ptp(data.returns) < 5 * np.ptp(clean.returns)
    assert data.returns[rows].max() < clean.returns.min()
    assert data.rewards[rows[0]] == value
    assert build_transitions(data).rewards.min() > -200
    assert_array_equal(data.relabel().returns, data.returns)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["RWR", "RCP", "RBC", "IRvS"])
@pytest.mark.parametrize("row", [123, 149])
def test_policy_is_accurate_despite_negative_reward_cell(algorithm, row):
    arrays = make_arrays()
    arrays["rewards"][row] = -1e6
    data = Dataset.from_arrays(**arrays)
    model = getattr(rvs_fast, algorithm).from_dataset(data, seed=0)
    rvs_fast.fit(model, data, 300, progress=False)
    observations = data.observations[:200]
    assert np.abs(model.act(observations)[:, 0] - 0.8 * observations[:, 0]).mean() < 0.03


@pytest.mark.parametrize(("row", "value"), [(173, 1e6), (1999, 9999)])
def test_positive_reward_cell_raises(row, value):
    arrays = make_arrays()
    arrays["rewards"][row] = value
    with pytest.raises(
        ValueError, match=rf'row {row}, episode {row // 50}.*reward_outliers="clip"'
    ):
        Dataset.from_arrays(**arrays)
    assert Dataset.from_arrays(**arrays, reward_outliers="keep").returns[row] > 0.9 * value
    assert Dataset.from_arrays(**arrays, reward_outliers="clip").returns.max() < 0


@pytest.mark.parametrize(
    ("dense_scale", "value", "episodes", "is_terminal"),
    [
        pytest.param(0, 1, [7], False, id="one-sparse-success"),
        pytest.param(0, 1e6, [7], True, id="one-large-sparse-success"),
        pytest.param(1e-4, 100, [3, 7, 8], False, id="successes-among-small-costs"),
        pytest.param(1, 1000, [7], True, id="one-terminal-bonus"),
        pytest.param(1, -100, [6], True, id="one-crash"),
        pytest.param(1, -1e5, [2, 6, 8], True, id="large-crashes"),
        pytest.param(1, -500, [2, 6, 8], False, id="collisions"),
    ],
)
def test_real_rare_rewards_are_unchanged(dense_scale, value, episodes, is_terminal):
    arrays = make_arrays()
    arrays["rewards"] *= dense_scale
    arrays["rewards"][arrays["episode_ends"][episodes] - 1] = value
    arrays["terminations"][episodes] = is_terminal
    expected = return_labels(
        arrays["rewards"], arrays["episode_ends"], terminated=arrays["terminations"]
    )
    assert_array_equal(Dataset.from_arrays(**arrays).returns, expected)


def test_single_large_crash_ranks_last():
    arrays = make_arrays()
    arrays["rewards"][149], arrays["terminations"][2] = -1e5, True
    labels = Dataset.from_arrays(**arrays).returns.reshape(40, 50)
    assert labels[2].max() < np.delete(labels, 2, axis=0).min()


def test_corrupt_cell_among_sparse_successes():
    arrays = make_arrays()
    arrays["rewards"] = np.isin(np.arange(2000), [49, 149, 249, 349]) * 1.0
    clean = Dataset.from_arrays(**arrays).returns
    arrays["rewards"][1010] = -1e6
    labels = Dataset.from_arrays(**arrays).returns
    assert_array_equal(labels[:1000], clean[:1000])
    assert np.ptp(labels) < 5 * np.ptp(clean)
    arrays["rewards"][1010] = 1e6
    with pytest.raises(ValueError, match="row 1010"):
        Dataset.from_arrays(**arrays)


@pytest.mark.parametrize(
    ("column", "value"),
    [("obs_1", 1e6), ("obs_2", -9999), ("action", 100), ("action", 1e6), ("reward", -1e6)],
)
def test_summary_names_row_and_column(column, value):
    arrays = make_arrays()
    frame = pd.DataFrame(arrays["observations"]).add_prefix("obs_")
    frame = frame.assign(
        episode=np.arange(2000) // 50, action=arrays["actions"], reward=arrays["rewards"]
    )
    assert "No anomalies found" in summarize(load_dataset(frame))
    frame.loc[1234, column] = value
    summary = " ".join(summarize(load_dataset(frame)).split())
    assert f"row 1234 (episode 24, step 34), column '{column}': {value:g}," in summary


@pytest.mark.parametrize("bounds", [None, (-1.6, 0.85)])
@pytest.mark.parametrize("gap_in_spans", [0.5, 1.2, 2, 3.5, -2])
def test_summary_names_action_cell_that_training_excludes(gap_in_spans, bounds):
    arrays = make_arrays()
    actions = arrays["actions"]
    edge = actions.max() if gap_in_spans > 0 else actions.min()
    actions[1234] = edge + gap_in_spans * np.ptp(actions)
    data = Dataset.from_arrays(**arrays, action_bounds=bounds)
    low, high = compute_action_range(data.actions, data.observations, data.action_bounds)
    is_excluded = not low[0] <= actions[1234, 0] <= high[0]
    assert is_excluded == (abs(gap_in_spans) > 1 or bounds is not None)
    assert ("1234" in " ".join(collect_data_warnings(data))) == is_excluded


def test_summary_names_lone_cell_in_constant_action_column():
    arrays = make_arrays()
    arrays["actions"] = np.column_stack([arrays["actions"], 50.0 * (np.arange(2000) == 1234)])
    (message,) = collect_data_warnings(Dataset.from_arrays(**arrays))
    assert message.startswith("Outlying action in row 1234 (episode 24, step 34), column 1: 50,")


def test_summary_names_outlying_label():
    data = Dataset.from_arrays(**make_arrays())
    data = data.relabel(returns=np.where(np.arange(2000) == 1234, 1e6, data.returns))
    (message,) = collect_data_warnings(data)
    assert message.startswith("Outlying label in row 1234")


def test_summary_names_image_with_outlying_pixel():
    images = np.random.default_rng(0).random((2000, 16, 16), np.float32)
    images[1234, 3, 5] = 1e6
    (message,) = collect_data_warnings(
        Dataset.from_arrays(**make_arrays() | {"observations": images})
    )
    assert "pixel minimum or maximum in row 1234" in message


@pytest.mark.parametrize("image_shape", [(48, 48, 3), (32, 32)])
def test_image_with_other_parts_raises(image_shape):
    parts = {"image": np.zeros((4, *image_shape), np.uint8), "state": np.zeros((4, 39))}
    with pytest.raises(ValueError, match=r"mix an image.*observations/image"):
        Dataset.from_arrays(parts, episode_ends=[4])
    data = Dataset.from_arrays({"image": parts["image"]}, episode_ends=[4])
    assert data.observations.shape == (4, *image_shape)
