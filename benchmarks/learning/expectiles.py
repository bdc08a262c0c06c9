"""The distance from V* of the expectile operator's fixed point, with and without backup noise."""

from argparse import ArgumentParser

import numpy as np

from rvs_fast.experiments.tables import format_markdown_table

EXPECTILES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
STATE_COUNT, ACTION_COUNT, DISCOUNT, ITERATION_COUNT, NOISE_STD = 30, 3, 0.9, 600, 0.23


def compute_mean_errors(noise_std, mdp_count=100, seed=0):
    """Return the mean of ‖V − V*‖∞ over random deterministic MDPs, for each of `EXPECTILES`."""
    rng = np.random.default_rng(seed)
    shape = (mdp_count, STATE_COUNT, ACTION_COUNT)
    rewards, next_states = rng.random(shape), rng.integers(STATE_COUNT, size=shape)
    expectiles = np.array(EXPECTILES)[:, None, None, None]

    def compute_backups(values):
        return rewards + DISCOUNT * values[..., np.arange(mdp_count)[:, None, None], next_states]

    optimal_values, values = np.zeros(shape[:2]), np.zeros((len(EXPECTILES), *shape[:2]))
    for _ in range(ITERATION_COUNT):
        optimal_values = compute_backups(optimal_values).max(-1)
        errors = compute_backups(values) - values[..., None] + rng.normal(0, noise_std, shape)
        weights = np.where(errors > 0, expectiles, 1 - expectiles)
        values += (weights / np.maximum(expectiles, 1 - expectiles) * errors).mean(-1)
    return np.abs(values - optimal_values).max(-1).mean(-1)


def main():
    ArgumentParser(description=__doc__).parse_args()
    rows = [
        [f"σ = {noise_std}", *(f"{error:.2f}" for error in compute_mean_errors(noise_std))]
        for noise_std in (NOISE_STD, 0)
    ]
    print(format_markdown_table(["τ", *map(str, EXPECTILES)], rows))


if __name__ == "__main__":
    main()
