"""UBER on HalfCheetah: the diversity of its pretrained behaviors, and their benefit online."""

from dataclasses import replace
from itertools import product

import gymnasium as gym
import numpy as np

import rvs_fast
from benchmarks.learning import online_runs, trials

TARGET_SPEED = 3.0


class TargetSpeedReward(gym.Wrapper):
    """A transfer task: the reward is for holding a speed below any in the dataset."""

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        reward = TARGET_SPEED - abs(info["x_velocity"] - TARGET_SPEED)
        return observation, reward, terminated, truncated, info


def main():
    parser = online_runs.build_parser(__doc__, "uber", online_steps=20_000, seeds=2, episodes=10)
    args = parser.parse_args()
    data = rvs_fast.load_dataset(trials.format_local_id("halfcheetah/medium-expert"))
    data = replace(data, rewards=None, returns=None)

    def build_model(seed, **options):
        return rvs_fast.UBER.from_dataset(data, seed=seed, width=online_runs.WIDTH, **options)

    def build_pretrained_model(run_name, **options):
        model = build_model(0, **options)
        online_runs.pretrain(model, data, args, run_name, 0)
        return model

    for name, options in {"behaviours": {}, "beta-0": {"beta": 0.0}}.items():
        model = build_pretrained_model(name, **options)
        scores = [
            rvs_fast.evaluate(model, episodes=3, candidate=index).score
            for index in range(model.config.behaviours)
        ]
        print(f"{name}: std {np.std(scores):.1f} of scores", np.sort(scores).round(), flush=True)

    tasks = {"run": None, "cruise": lambda: TargetSpeedReward(gym.make(data.env_id))}
    for task, env in tasks.items():
        for name, seed in product(("behaviours", "untrained"), range(args.seeds)):
            # All seeds and tasks start from the same pretrained model, as they would in practice.
            model = build_pretrained_model(name) if name == "behaviours" else build_model(seed)
            online_runs.train_online(model, env, args, f"{task}-{name}", seed)
            summary = online_runs.evaluate_uber(model, env, args)
            print(f"{task}, {name}, seed {seed}: {summary}", flush=True)


if __name__ == "__main__":
    main()
