"""`ActionSpace` converts between environment actions and a model's encoding."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rvs_fast.data.action_space import MAX_DISCRETE_ACTIONS, ActionSpace


@pytest.mark.parametrize(
    ("gymnasium_space", "encoded_shape", "num_actions"),
    [
        (spaces.Box(-1, 1, (3,)), (3,), None),
        (spaces.Box(-1, 1, (2, 2)), (4,), None),
        (spaces.Box(-1, 1, ()), (1,), None),
        (spaces.Box(-50, 50, (2,), np.int32), (2,), None),
        (spaces.Discrete(4), (), 4),
        (spaces.Discrete(3, start=-1), (), 3),
        (spaces.MultiDiscrete([3, 4], start=[-1, 5]), (), 12),
        (spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32), (), 120),
        (spaces.MultiDiscrete([11] * 4), (4,), None),
        (spaces.MultiBinary(3), (), 8),
        (spaces.MultiBinary([4, 5]), (20,), None),
    ],
    ids=str,
)
def test_decode_inverts_encode(gymnasium_space, encoded_shape, num_actions):
    gymnasium_space.seed(0)
    actions = np.stack([gymnasium_space.sample() for _ in range(50)])
    space = ActionSpace.from_gymnasium(gymnasium_space)
    encoded = space.encode(actions)

    assert (encoded.shape[1:], space.num_actions) == (encoded_shape, num_actions)
    assert ActionSpace.from_dict(json.loads(json.dumps(asdict(space)))) == space
    for decoded in (space.decode(encoded), space.decode(torch.tensor(encoded)).numpy()):
        np.testing.assert_array_equal(decoded, actions, strict=True)
    assert gymnasium_space.contains(space.decode(encoded[0]))


def test_decode_rounds_and_clips_a_large_multi_discrete_space():
    space = ActionSpace.multi_discrete([20, 20, 20], starts=[0, -5, 1])
    assert space.decode(np.array([3.6, -7.0, 20.9])).tolist() == [4, -5, 20]


def test_encode_names_an_action_outside_the_space():
    with pytest.raises(ValueError, match=r"actions\[1, 0\] is 3.*from 0 to 2"):
        ActionSpace.multi_discrete([3, 4]).encode(np.array([[0, 3], [3, 0]]))


def test_discrete_action_count_is_limited():
    assert ActionSpace.discrete(MAX_DISCRETE_ACTIONS).num_actions == 4096
    with pytest.raises(ValueError, match="100001, but at most 4096"):
        ActionSpace.discrete(100001)
