from dataclasses import replace

import numpy as np
import pytest

from rvs_fast import Dataset, share_data
from tests.support.synthetic_datasets import make_random_dataset


def make_dataset(seed, center=0.0, offset=0.0, **fields):
    """Rewards are near 5 + offset around the origin, and `offset` far from it."""
    rng = np.random.default_rng(seed)
    observations, actions = rng.normal(center, 1, (400, 3)), rng.uniform(-1, 1, (400, 1))
    rewards = offset + (center == 0) * (5 + 0.3 * observations[:, 0] + 0.3 * actions[:, 0])
    return Dataset.from_arrays(observations, actions, rewards, max_episode_steps=20, **fields)


def share_quickly(labeled, others, **settings):
    return share_data(labeled, others, **dict(width=16, members=5, progress=False) | settings)


@pytest.mark.parametrize("offset", [0.0, -20.0])
def test_in_distribution_steps_get_their_reward_and_others_the_floor(offset):
    labeled, near, far = (
        make_dataset(0, 0, offset),
        make_dataset(1, 0, offset),
        make_dataset(2, -10, offset),
    )
    others = [replace(each, rewards=None, returns=None) for each in (near, far)]
    labeled_rewards, on_near, on_far = share_quickly(labeled, others).rewards.reshape(3, -1)
    mean_rewards = share_quickly(labeled, others, method="mean").rewards[800:]
    floor = min(0, labeled.rewards.min())
    assert np.array_equal(labeled_rewards, labeled.rewards)
    assert on_near.mean() <= near.rewards.mean()
    assert on_near == pytest.approx(near.rewards, abs=0.5)
    assert on_far.min() == floor
    assert on_far.mean() < floor + 0.5
    assert mean_rewards.mean() > far.rewards.mean() + 1
    assert on_far.max() < labeled.rewards.mean()


def test_unlabeled_dataset_rewards_are_ignored():
    first, second = (
        share_quickly(make_dataset(0), make_dataset(1, offset=offset), steps=5)
        for offset in (0, 100)
    )
    assert np.array_equal(first.rewards, second.rewards)


def test_baseline_methods():
    labeled, other = make_dataset(0, offset=-9), make_dataset(1)
    assert share_quickly(labeled, other, method="none") is labeled
    assert np.array_equal(share_quickly(labeled, other, method="true").rewards[400:], other.rewards)
    assert set(share_quickly(labeled, other, method="floor").rewards[400:]) == {
        labeled.rewards.min()
    }
    assert set(share_quickly(labeled, other, method="floor", floor=-50).rewards[400:]) == {-50}


def test_episodes_keep_their_boundaries_and_terminations():
    finals = np.ones((10, 3))
    labeled = make_random_dataset(final_observations=finals, env_id="Pendulum-v1")
    other = make_random_dataset(
        terminations=np.arange(200) % 20 == 19, final_observations=2 * finals
    )
    data = share_quickly(labeled, other, method="floor")
    assert data.episode_lengths.tolist() == [20] * 20
    assert data.terminated.tolist() == [False] * 10 + [True] * 10
    assert data.final_observations[:, 0].tolist() == [1] * 10 + [2] * 10
    assert (data.env_id, len(data.returns)) == ("Pendulum-v1", 400)
    assert share_quickly(labeled, make_random_dataset(), method="floor").final_observations is None


def test_unlabeled_dataset_may_have_more_discrete_actions():
    other = make_random_dataset(discrete=True, actions=np.arange(200) % 3, rewards=None)
    assert share_quickly(make_random_dataset(discrete=True), other, steps=5).num_actions == 3


@pytest.mark.parametrize(
    ("labeled", "other", "settings", "message"),
    [
        (
            make_random_dataset(rewards=None),
            make_random_dataset(),
            {},
            "labeled dataset comes first",
        ),
        (make_random_dataset(), make_random_dataset(actions=None), {}, "has no actions"),
        (make_random_dataset(), make_random_dataset(discrete=True), {}, "must be of one task"),
        (
            make_random_dataset(),
            make_random_dataset(rewards=None),
            {"method": "true"},
            "does not apply",
        ),
        (make_random_dataset(), [], {}, "at least one dataset"),
        (make_random_dataset(), "dataset.csv", {}, "Expected a Dataset"),
        (make_random_dataset(), make_random_dataset(), {"method": "uds"}, "method must be one of"),
        (make_random_dataset(), make_random_dataset(), {"pessimism": -1}, "pessimism must be"),
        (make_random_dataset(), make_random_dataset(), {"floor": np.nan}, "floor must be"),
        (make_random_dataset(), make_random_dataset(), {"members": 1}, "at least 2"),
    ],
)
def test_invalid_input_raises(labeled, other, settings, message):
    with pytest.raises(ValueError, match=message):
        share_quickly(labeled, other, **settings)
