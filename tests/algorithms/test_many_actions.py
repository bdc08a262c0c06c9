"""Discrete action spaces too large for one-hot points."""

import numpy as np
import pytest
from torch.utils.flop_counter import FlopCounterMode

import rvs_fast
from rvs_fast import RBC, RWR, IRvS


def make_lookup_dataset(num_actions, has_rewards=True):
    """Each of 4 observations has a rewarded action, taken in half of its one-step episodes."""
    rng = np.random.default_rng(0)
    states = rng.integers(4, size=2000)
    rewarded = (num_actions - 1 - 17 * np.arange(4))[states]
    actions = np.where(rng.random(2000) < 0.5, rewarded, rng.integers(num_actions, size=2000))
    rewards = (actions == rewarded) * 1.0 if has_rewards else None
    return rvs_fast.Dataset.from_arrays(
        np.eye(4)[states], actions, rewards, np.ones(2000, bool), num_actions=num_actions
    )


@pytest.mark.parametrize(
    ("algorithm", "num_actions", "has_rewards"),
    [(IRvS, 1000, True), (IRvS, 100, False), (RBC, 1000, True)],
)
def test_rewarded_action_is_learned(algorithm, num_actions, has_rewards):
    data = make_lookup_dataset(num_actions, has_rewards)
    model = algorithm.from_dataset(data, seed=0, width=32, encoder=(32,))
    rvs_fast.fit(model, data, 300, batch_size=64, progress=False)
    expected = (num_actions - 1 - 17 * np.arange(4)).tolist()
    assert model.act(np.eye(4)).tolist() == expected
    assert [model.act(observation) for observation in np.eye(4)] == expected


@pytest.mark.parametrize("algorithm", [IRvS, RBC])
def test_arithmetic_is_at_most_linear_in_the_action_count(algorithm):
    def count_flops(num_actions):
        data = make_lookup_dataset(num_actions)
        model = algorithm.from_dataset(data, seed=0, width=16, backend="reference")
        with FlopCounterMode(display=False) as training:
            model(*data[:32]).backward()
        with FlopCounterMode(display=False) as acting:
            model.act(data.observations[0])
        return np.array([training.get_total_flops(), acting.get_total_flops()])

    assert (count_flops(1000) <= 10 * count_flops(100)).all()


def test_action_count_past_the_limit_is_rejected():
    with pytest.raises(ValueError, match="at most 4096"):
        IRvS(obs_dim=3, num_actions=100_001)


def test_explicit_training_steps_override_the_default_epoch_limit():
    data = make_lookup_dataset(100)

    def count_steps(**options):
        model = RWR.from_dataset(data, seed=0, width=8, **options)
        return rvs_fast.fit(model, data, progress=False).steps

    assert count_steps() == 1000
    assert count_steps(training_steps=1200) == 1200
    assert count_steps(training_steps=1200, most_epochs=50) == 1000
