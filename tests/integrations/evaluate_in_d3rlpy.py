"""Run by the Python of d3rlpy's environment."""

import gymnasium as gym
import numpy as np
from d3rlpy.metrics import EnvironmentEvaluator
from envs import EPISODES, list_cases, prepare_case, stack_frames

from rvs_fast.integrations.d3rlpy import Predictor


class SequentialSeeds(gym.Wrapper):
    """d3rlpy resets without a seed."""

    episode = -1

    def reset(self):
        self.episode += 1
        return self.env.reset(seed=self.episode)


for case in list_cases("number", "tuple"):
    model, make_env, expected = prepare_case(*case)
    evaluator = EnvironmentEvaluator(SequentialSeeds(stack_frames(make_env(), model)), EPISODES)
    np.testing.assert_allclose(evaluator(Predictor(model), None), expected.mean(), err_msg=case)
print("All agree.")
