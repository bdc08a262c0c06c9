"""Evaluate a policy with Stable-Baselines3, which calls the policy's `predict` method."""

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import rvs_fast
from rvs_fast.tasks import record_two_targets

if __name__ == "__main__":
    data = record_two_targets()
    model = rvs_fast.RCP.from_dataset(data, seed=0)
    rvs_fast.fit(model, data, steps=400, progress=False)

    mean_return, _ = evaluate_policy(model, make_vec_env(lambda: gym.make(data.env_id), n_envs=4))
    print(f"return {mean_return:.1f}")
