"""The D2D paper's Figures 2 and 3, from the dataset and from a trained IRvS."""

import math
from argparse import ArgumentParser

import numpy as np
from matplotlib.figure import Figure

import rvs_fast
from rvs_fast.filesystem import atomic_path
from rvs_fast.tasks import record, record_two_targets
from rvs_fast.tasks.two_targets import ENV_ID, TARGETS

ETAS = (math.inf, 0.3, 0.03)


def plot_trajectories(axes, data, title):
    """Plot the first 40 episodes of `data`, colored by return."""
    for episode in range(40):
        rows = slice(data.episode_starts[episode], data.episode_ends[episode])
        positions = np.vstack([data.observations[rows], data.final_observations[episode]])
        color = {1: "tab:blue", -1: "tab:orange", 0: "0.6"}[data.episode_returns[episode]]
        axes.plot(*positions.T, color=color, linewidth=0.7, alpha=0.6)
    axes.scatter(*TARGETS.T, marker="*", s=120, color="black", zorder=3)
    axes.set(title=title, xlim=(-0.5, 8), ylim=(-7, 7), xlabel="x", ylabel="y")


def plot_density(axes, angles, returns, weights, title):
    """Plot the weighted histogram of first angles and returns, and print each mode's mass."""
    rewarded_mass = weights[abs(angles - math.pi / 4) < 0.3].sum() / weights.sum()
    penalized_mass = weights[abs(angles + math.pi / 4) < 0.3].sum() / weights.sum()
    bounds = [(-math.pi / 2, math.pi / 2), (-1.1, 1.1)]
    axes.hist2d(angles, returns, 36, bounds, weights=weights, cmap="Blues")
    axes.set(title=f"{title}: {rewarded_mass:.0%} at +π/4", xlabel="First angle", ylabel="Label G")
    print(f"{title}: {rewarded_mass:.1%} within 0.3 of +π/4, {penalized_mass:.1%} of −π/4")


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="docs/images/two-targets.png")
    output_path = parser.parse_args().out
    data = record_two_targets(1000)
    model = rvs_fast.IRvS.from_dataset(data, seed=0)
    rvs_fast.fit(model, data, 3000)

    figure = Figure((13, 6), layout="constrained")
    data_axes, model_axes = figure.subplots(2, 1 + len(ETAS))
    plot_trajectories(data_axes[0], data, "Data: episodes")

    def build_untilted_policy(generator):
        return lambda observations: model.act(
            observations, eta=math.inf, sample=True, seed=generator.integers(2**62)
        )

    plot_trajectories(
        model_axes[0], record(ENV_ID, build_untilted_policy, 40), "IRvS: untilted episodes"
    )
    angles, returns = data.actions[data.episode_starts, 0], data.returns[data.episode_starts]
    scaled_returns = 2 * (returns - data.returns.min()) / np.ptp(data.returns) - 1
    for eta, top_axes, bottom_axes in zip(ETAS, data_axes[1:], model_axes[1:], strict=True):
        plot_density(top_axes, angles, returns, np.exp(scaled_returns / eta), f"Data, η = {eta:g}")
        actions, sampled_returns = model.sample(np.zeros(2), chains=2000, eta=eta, seed=0)
        plot_density(
            bottom_axes,
            actions[:, 0],
            sampled_returns,
            np.ones(len(sampled_returns)),
            f"IRvS, η = {eta:g}",
        )
    with atomic_path(output_path) as temporary_path:
        figure.savefig(temporary_path, dpi=80)


if __name__ == "__main__":
    main()
