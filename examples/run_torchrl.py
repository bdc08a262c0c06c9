"""Roll out a policy in a TorchRL environment."""

from torchrl.envs import GymEnv

import rvs_fast
from rvs_fast.integrations.torchrl import Actor
from rvs_fast.tasks import record_two_targets

if __name__ == "__main__":
    data = record_two_targets()
    model = rvs_fast.RBC.from_dataset(data, seed=0)
    rvs_fast.fit(model, data, steps=400, progress=False)

    env = GymEnv(data.env_id)
    episode = env.rollout(100, Actor(model, env))
    print(f"return {episode['next', 'reward'].sum():.1f}")
