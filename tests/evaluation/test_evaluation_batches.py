"""What `evaluate` passes to the policy."""

import gymnasium as gym
import numpy as np
import pytest

from rvs_fast import evaluate
from tests.support.synthetic_datasets import make_random_dataset, make_small_model


class DivergingCartPole(gym.Wrapper):
    """Its terminal observation is not finite, which is harmless unless it is acted on."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        return observation * (np.nan if terminated else 1), reward, terminated, *rest


@pytest.mark.parametrize(
    ("env", "num_envs", "batch_size"), [("CartPole-v1", 32, 20), (DivergingCartPole, 3, 3)]
)
def test_the_batch_shape_is_fixed_while_episodes_end(env, num_envs, batch_size):
    model, shapes = make_small_model("RCP", make_random_dataset(discrete=True)), set()
    expected, plan = evaluate(model, env, num_envs=1), model.plan
    model.plan = lambda batch: shapes.add(batch.shape) or plan(batch)
    result = evaluate(model, env, num_envs=num_envs)
    assert len(set(result.lengths)) > 1
    assert shapes == {(batch_size, 4)}
    assert result.returns.tolist() == expected.returns.tolist()


@pytest.mark.parametrize(
    ("algorithm", "keyword", "alternative"),
    [("IRvS", "video", "eta"), ("RCP", "best", "target"), ("BC", "n_episodes", "episodes")],
)
def test_an_unknown_keyword_is_named_with_the_valid_ones(algorithm, keyword, alternative):
    with pytest.raises(ValueError, match=f"Unknown keyword '{keyword}'.*Choose.* {alternative}"):
        evaluate(make_small_model(algorithm), "Pendulum-v1", **{keyword: 1})
