"""A point-mass task, with reward variants on which naive choices of the tilt fail."""

import gymnasium as gym
import numpy as np

from rvs_fast.tasks import record

STEPS = 12
CORNERS = 0.7 * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class ReachEnv(gym.Env):
    """Move a point from near the center to the goal, one of four corners.

    reward: "progress" toward the goal; "success", 1 on arrival; "cost", −1 a step until then; or
        "start", progress plus a bonus about ten times as large that the start state decides.
    `level` is observed. It sets that bonus, and with it which corner is the goal.
    """

    def __init__(self, reward="progress", discrete=False, image=False, levels=(0, 1)):
        self.reward, self.discrete, self.image, self.levels = reward, discrete, image, levels
        self.action_space = gym.spaces.Discrete(4) if discrete else gym.spaces.Box(10, 30, (2,))
        image_space = gym.spaces.Box(0, 255, (1, 16, 16), np.uint8)
        self.observation_space = image_space if image else gym.spaces.Box(-2, 2, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count = self.np_random.uniform(-0.2, 0.2, 2), 0
        self.level = self.np_random.uniform(*self.levels)
        self.goal = int(4 * self.level) if self.reward == "start" else 0
        return self.get_observation(), {}

    def step(self, action):
        before = self.compute_distance()
        move = MOVES[action] if self.discrete else (action - 20) / 10
        self.position, self.step_count = (
            (self.position + 0.2 * move).clip(-1, 1),
            self.step_count + 1,
        )
        arrived, progress = bool(self.compute_distance() < 0.2), before - self.compute_distance()
        rewards = dict(success=arrived, cost=-1, progress=progress, start=progress + self.level)
        terminated = arrived and self.reward in ("success", "cost")
        return (
            self.get_observation(),
            float(rewards[self.reward]),
            terminated,
            self.step_count == STEPS,
            {},
        )

    def compute_distance(self):
        return np.linalg.norm(self.position - CORNERS[self.goal])

    def get_observation(self):
        if not self.image:
            return np.float32([*self.position, self.level])
        offsets = np.linspace(-1, 1, 16) - self.position[:, None]
        return np.uint8(255 * np.outer(*np.exp(-(offsets**2) / 0.03)))[None]


def record_reach(expert_fraction, episodes=600, **variant):
    """`expert_fraction` of the episodes move to the goal, and the rest to an adjacent corner."""
    env = ReachEnv(**variant)

    def create_behavior(generator):
        is_suboptimal = generator.random() >= expert_fraction

        def compute_action(observation):
            offset = (
                CORNERS[(env.goal + is_suboptimal) % 4]
                - env.position
                + generator.normal(0, 0.04, 2)
            )
            return (MOVES @ offset).argmax() if env.discrete else 20 + 10 * (3 * offset).clip(-1, 1)

        return compute_action

    return record(lambda: env, create_behavior, episodes)


def compute_success_rate(model, episodes=30, **variant):
    successes = []
    for seed in range(episodes):
        env, is_done = ReachEnv(**variant), False
        observation, _ = env.reset(seed=seed)
        while not is_done:
            observation, _, terminated, truncated, _ = env.step(model.act(observation))
            is_done = terminated or truncated
        successes.append(env.compute_distance() < 0.3)
    return np.mean(successes)
