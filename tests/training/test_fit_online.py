import copy
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

import rvs_fast
from rvs_fast.data.replay_buffer import ReplayBuffer
from rvs_fast.training import online
from tests.support.online_agents import (
    BOTH_AGENTS,
    GOAL,
    PlaneEnv,
    fit_online_quickly,
    get_plane_dataset,
    make_agent,
)
from tests.support.synthetic_datasets import fit_quickly, have_equal_weights, make_small_model


@pytest.fixture(autouse=True)
def _shorten_log_interval(monkeypatch):
    monkeypatch.setattr(online, "LOG_EVERY", 30)


def read_buffer_field(directory, field):
    return load_file(directory / "checkpoint.safetensors")[f"run/replay/{field}"].numpy()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(1, 9), st.integers(1, 12))
def test_future_observations_stay_in_their_episode_after_wraparound(ends, capacity, steps):
    buffer = ReplayBuffer.allocate(capacity, np.zeros(1), np.zeros(1), torch.device("cpu"))
    for time, is_last in enumerate(ends):
        buffer.add(is_last, observations=[time], next_observations=[time + 1])
    rows = buffer.sample_indices(50)
    times = buffer.gather(rows, "observations")[0][:, 0].long().tolist()
    last = [next((t for t in range(time, len(ends)) if ends[t]), len(ends) - 1) for time in times]
    expected = [min(time + steps, end + 1) for time, end in zip(times, last, strict=True)]
    assert buffer.gather_future_observations(rows, torch.tensor(steps))[:, 0].tolist() == expected
    assert min(times) >= len(ends) - capacity


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=30), st.integers(1, 9), st.integers(1, 6))
def test_n_step_returns_stop_at_episode_ends_and_bootstrap_unless_terminated(ends, capacity, steps):
    """An end is 0 for none, 1 for a time limit and 2 for a termination."""
    buffer = ReplayBuffer.allocate(capacity, np.zeros(1), np.zeros(1), torch.device("cpu"))
    for time, end in enumerate(ends):
        step = dict(rewards=time + 1, next_observations=[time + 1], terminations=end == 2)
        buffer.add(end > 0, observations=[time], **step)
    for time in range(max(0, len(ends) - capacity), len(ends)):
        span = range(time, min(time + steps, len(ends)))
        last = next((t for t in span if ends[t]), span[-1])
        n_step_return = sum(0.5 ** (t - time) * (t + 1) for t in range(time, last + 1))
        expected = [n_step_return, last + 1, 0.5 ** (last + 1 - time) * (ends[last] != 2)]
        actual = buffer.compute_n_step_returns(torch.tensor([time % capacity]), steps, 0.5)
        assert [each.item() for each in actual] == pytest.approx(expected)


@BOTH_AGENTS
def test_graph_replay_matches_eager_updates_bit_for_bit(name, captures):
    model, state = make_agent(name), torch.get_rng_state()
    eager, before = copy.deepcopy(model), copy.deepcopy(model)
    eager.register_forward_hook(lambda *_: None)
    for each in model, eager:
        fit_quickly(each, get_plane_dataset(), 10)
        fit_online_quickly(each)
    assert have_equal_weights(model, eager)
    assert len(captures) >= {"uber": 3, "mscp": 2}[name]  # Pretraining, and each kind of update.
    assert not have_equal_weights(model, before)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("name", "frozen"), [("uber", "heads"), ("mscp", "slow"), ("mscp", "fast")]
)
def test_pretrained_networks_stay_frozen(name, frozen):
    model = make_agent(name)
    before = copy.deepcopy(model)
    fit_online_quickly(model)
    assert have_equal_weights(getattr(model, frozen), getattr(before, frozen))


@pytest.mark.parametrize("terminates", [False, True])
def test_buffer_stores_the_environment_transitions(tmp_path, terminates):
    class TerminatingEnv(PlaneEnv):
        def step(self, action):
            *rest, _, done, info = super().step(action)
            return *rest, done and terminates, done and not terminates, info

    fit_online_quickly(make_agent("uber"), env=TerminatingEnv, out=tmp_path)
    before, after = (
        read_buffer_field(tmp_path, "observations"),
        read_buffer_field(tmp_path, "next_observations"),
    )
    np.testing.assert_allclose(
        after, (before + read_buffer_field(tmp_path, "actions") / 20).clip(-1, 1)
    )
    np.testing.assert_allclose(
        read_buffer_field(tmp_path, "rewards"), -np.linalg.norm(after - GOAL, axis=1), 1e-6
    )
    assert (
        read_buffer_field(tmp_path, "terminations").nonzero()[0].tolist() == [29, 59] * terminates
    )


@BOTH_AGENTS
def test_run_stopped_between_episodes_resumes_bit_for_bit(tmp_path, name):
    uninterrupted, stopped, resumed = (make_agent(name, buffer_size=50) for _ in range(3))
    fit_online_quickly(uninterrupted, 120)
    fit_online_quickly(stopped, 120, out=tmp_path, callback=lambda _, row: row["step"] == 60)
    history = fit_online_quickly(resumed, 120, out=tmp_path, resume=True)
    assert have_equal_weights(uninterrupted, resumed)
    assert history.series("loss")[0] == [30, 60, 90, 120]
    assert have_equal_weights(rvs_fast.load_policy(tmp_path), uninterrupted)
    assert (tmp_path / "curve.png").exists()


@BOTH_AGENTS
def test_finished_run_can_be_extended_but_not_shortened(tmp_path, name):
    uninterrupted, first, longer = (
        make_agent(name),
        make_agent(name, online_steps=60),
        make_agent(name),
    )
    fit_online_quickly(uninterrupted, 120)
    fit_online_quickly(first, None, out=tmp_path)
    with pytest.raises(ValueError, match="has taken 60 steps"):
        fit_online_quickly(make_agent(name), 30, out=tmp_path, resume=True)
    fit_online_quickly(longer, 120, out=tmp_path, resume=True)
    assert have_equal_weights(uninterrupted, longer)


@BOTH_AGENTS
def test_format_1_checkpoint_resumes(tmp_path, name):
    saved = Path(__file__).parents[1] / "algorithms/formats/v1" / f"{name}-checkpoint.safetensors"
    shutil.copy(saved, tmp_path / "checkpoint.safetensors")
    model, before = make_agent(name, width=8), load_file(saved)
    assert fit_online_quickly(model, 120, out=tmp_path, resume=True).series("loss")[0] == [
        30,
        60,
        90,
        120,
    ]
    np.testing.assert_array_equal(
        read_buffer_field(tmp_path, "actions")[:60], before["run/replay/actions"]
    )
    after = load_file(tmp_path / "checkpoint.safetensors")
    assert after["run/update0/0/step"] > before["run/update0/0/step"] > 0


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ConnectionError, ValueError])
def test_exception_checkpoints_every_collected_step(tmp_path, error_type):
    class FailingEnv(PlaneEnv):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            if self.step_count == 46 and error_type is not ValueError:
                raise error_type
            observation, reward, *rest = super().step(action)
            return observation, np.nan if self.step_count == 46 else reward, *rest

    with pytest.raises(error_type):
        fit_online_quickly(make_agent("uber"), env=FailingEnv, out=tmp_path)
    saved = read_buffer_field(tmp_path, "observations")
    assert len(saved) == 45
    assert fit_online_quickly(make_agent("uber"), out=tmp_path, resume=True).steps == 60
    np.testing.assert_array_equal(read_buffer_field(tmp_path, "observations")[:45], saved)
    assert read_buffer_field(tmp_path, "remaining_steps")[44] == 1


def test_candidate_selection_frequencies_are_logged():
    row = fit_online_quickly(make_agent("uber")).rows[-1]
    assert sum(row[f"picked_{i}"] for i in range(4)) == pytest.approx(1)


def test_invalid_calls_raise(tmp_path):
    fit_online_quickly(make_agent("uber"), out=tmp_path)
    calls = {
        "from_policies": lambda: fit_online_quickly(make_small_model()),
        "only for MSCP": lambda: fit_online_quickly(make_agent("uber"), data=get_plane_dataset()),
        "named no environment": lambda: fit_online_quickly(make_agent("uber"), env=None),
        "environment's actions": lambda: fit_online_quickly(
            make_agent("uber"), env=lambda: gym.make("Pendulum-v1")
        ),
        "has no goal": lambda: fit_online_quickly(make_agent("mscp", goal=None)),
        "steps must": lambda: fit_online_quickly(make_agent("uber"), 0),
        "already holds": lambda: fit_online_quickly(make_agent("uber"), out=tmp_path),
        "seed=0, not 1": lambda: fit_online_quickly(
            make_agent("uber"), out=tmp_path, resume=True, seed=1
        ),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
