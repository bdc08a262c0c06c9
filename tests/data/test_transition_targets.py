"""Transitions and episodic-memory targets built from a dataset."""

import numpy as np
import pytest

from rvs_fast import Dataset
from rvs_fast.data.episodic_memory import compute_best_returns
from rvs_fast.data.transitions import build_transitions, find_complete_rows


def make_three_episodes(**fields):
    """Three steps each: a termination, a time limit and an unmarked end."""
    steps = np.arange(9.0)
    return Dataset.from_arrays(steps, steps, steps, steps == 2, steps == 5, **fields)


def test_transition_never_crosses_into_the_next_episode():
    data = make_three_episodes(final_observations=[20.0, 50.0, 80.0])
    steps = build_transitions(data)
    assert steps.next_observations[:, 0].tolist() == [1, 2, 20, 4, 5, 50, 7, 8, 80]
    assert np.flatnonzero(steps.terminations).tolist() == [2]
    assert len(find_complete_rows(data)) == 9


def test_without_final_observations_only_a_termination_completes_the_last_step():
    assert find_complete_rows(make_three_episodes()).tolist() == [0, 1, 2, 3, 4, 6, 7]
    assert find_complete_rows(make_three_episodes(), span=2).tolist() == [0, 1, 2, 3, 6]


def test_longer_transition_sums_discounted_rewards_up_to_the_end():
    data = make_three_episodes(final_observations=[20.0, 50.0, 80.0])
    steps, rows = build_transitions(data, span=2, discount=0.5), find_complete_rows(data, span=2)
    assert rows.tolist() == [0, 1, 2, 3, 4, 6, 7]
    assert steps.rewards[rows].tolist() == [0.5, 2, 2, 5, 6.5, 9.5, 11]
    assert steps.next_observations[rows, 0].tolist() == [2, 20, 20, 5, 50, 8, 80]
    assert np.flatnonzero(steps.terminations).tolist() == [1, 2]


@pytest.mark.parametrize("discount", [0, 0.01, 0.9, 0.999])
def test_episodic_memory_matches_its_recursion(discount):
    rng = np.random.default_rng(0)
    ends = np.array([1, 3, 300, 317])
    rewards, next_values = rng.normal(size=317), rng.normal(0, 5, 317)
    expected = np.zeros(317)
    for t in reversed(range(317)):
        later = next_values[t] if t + 1 in ends else max(expected[t + 1], next_values[t])
        expected[t] = rewards[t] + discount * later
    data = Dataset.from_arrays(np.zeros(317), episode_ends=ends)
    assert compute_best_returns(data, rewards, next_values, discount) == pytest.approx(
        expected, abs=1e-4
    )
