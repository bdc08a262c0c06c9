"""Evaluate a policy with d3rlpy. See docs/trainers.md for how to install both packages."""

import gymnasium as gym
from d3rlpy.metrics import evaluate_qlearning_with_environment

import rvs_fast
from rvs_fast.integrations.d3rlpy import Predictor
from rvs_fast.tasks import record_two_targets

if __name__ == "__main__":
    data = record_two_targets()
    model = rvs_fast.IRvS.from_dataset(data, seed=0)
    rvs_fast.fit(model, data, steps=400, progress=False)

    mean_return = evaluate_qlearning_with_environment(Predictor(model), gym.make(data.env_id))
    print(f"return {mean_return:.1f}")
