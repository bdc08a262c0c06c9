"""The medium maze: each method's success rate, the fit of LPD's flow, and VEM's value function."""

import copy

import numpy as np
import torch
from matplotlib.figure import Figure

import rvs_fast
from benchmarks.learning import trials
from rvs_fast.data.transitions import build_action_chunks, find_complete_rows
from rvs_fast.experiments.tables import format_markdown_table
from rvs_fast.filesystem import atomic_path
from rvs_fast.networks.mlp import MLP
from rvs_fast.tasks import Maze, record, record_maze

FLOW_STEPS, LPD_STEPS, VALUE_STEPS, POLICY_STEPS = 10_000, 30_000, 10_000, 5000


def build_random_latent_policy(lpd, seed):
    """Return a copy of `lpd` that decodes z ~ N(0, I) instead of its policy's latents."""
    control, rng = copy.deepcopy(lpd), np.random.default_rng(seed)
    control.plan = lambda observations: lpd.decode(
        observations, rng.normal(size=(len(observations), lpd.actor_size))
    )
    return control


def build_flow_inputs(lpd, data):
    """Return standardized states, and scaled action chunks with the flow's training noise."""
    indices = find_complete_rows(data, lpd.config.chunk)
    chunks = torch.tensor(build_action_chunks(data, lpd.config.chunk)[indices])
    chunks = lpd.preprocessor.action_scaler(chunks).flatten(1)
    states = lpd.compute_features(torch.tensor(data.observations[indices]))
    return states, chunks + 0.01 * torch.randn_like(chunks)


def evaluate_gaussian_baseline(training_inputs, held_out_inputs, steps):
    """Fit a conditional diagonal Gaussian, and return its held-out nats per dimension."""
    states, chunks = training_inputs
    network = MLP((states.shape[1], 128, 128, 2 * chunks.shape[1]))
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def compute_log_likelihood(states, chunks):
        means, log_stds = network(states, "auto").chunk(2, dim=1)
        return torch.distributions.Normal(means, log_stds.exp()).log_prob(chunks).mean()

    for indices in torch.randint(len(states), (steps, 256)):
        optimizer.zero_grad()
        (-compute_log_likelihood(states[indices], chunks[indices])).backward()
        optimizer.step()
        scheduler.step()
    return compute_log_likelihood(*held_out_inputs).item()


def report_flow(lpd, data, held_out_data):
    """Print the flow's encode-decode error, and its held-out likelihood against a Gaussian's."""
    torch.manual_seed(0)
    chunks = build_action_chunks(held_out_data, lpd.config.chunk)
    observations = held_out_data.observations
    decoded_chunks = lpd.decode(observations, lpd.encode(observations, chunks))
    print(f"Largest encode-decode error: {abs(decoded_chunks - chunks).max():.1e}")
    states, noisy_chunks = held_out_inputs = build_flow_inputs(lpd, held_out_data)
    flow_nats = lpd.flow.log_likelihood(noisy_chunks, states).mean().item() / lpd.actor_size
    training_inputs = build_flow_inputs(lpd, data)
    gaussian_nats = evaluate_gaussian_baseline(training_inputs, held_out_inputs, FLOW_STEPS)
    print(f"Held-out nats per dimension: flow {flow_nats:.2f}, Gaussian {gaussian_nats:.2f}")


def plot_values(vem, data, path):
    """Plot V over the dataset's states. A grid at zero velocity would be out of distribution."""
    maze, figure = Maze(), Figure((5.6, 4.4), layout="constrained")
    axes = figure.subplots(subplot_kw=dict(facecolor="0.8", xlabel="x", ylabel="y", aspect=1))
    bins = axes.hexbin(*data.observations[:, :2].T, vem.compute_state_values(data), gridsize=45)
    figure.colorbar(bins, label="VEM's mean value")
    trajectory = record(maze.layout.env_id, lambda _: vem.act, 1).observations
    axes.plot(*trajectory[:, :2].T, color="white")
    axes.scatter(*maze.goal, marker="*", s=160, color="red", zorder=3)
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=90)


def main():
    parser = trials.build_parser(__doc__, "maze")
    parser.add_argument("--picture", default="docs/images/maze-values.png", help="the value plot")
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(episodes=50, steps=POLICY_STEPS)
    args = parser.parse_args()
    data, seed = record_maze(seed=args.seed), args.seed
    iql = trials.train_policy("iql", data, args.out, seed, VALUE_STEPS, preset="maze")
    vem = trials.train_policy("vem", data, args.out, seed, VALUE_STEPS)
    lpd = trials.train_policy("lpd", data, args.out, seed, FLOW_STEPS + LPD_STEPS, preset="maze")
    relabeled_data = rvs_fast.value_labels(
        data, seed=seed, out=args.out / f"values-{seed}", resume=True, progress=False
    )
    models = {
        "IRvS, value labels": trials.train_policy(
            "irvs", relabeled_data, args.out / "value", seed, args.steps
        ),
        "IRvS, Monte Carlo labels": trials.train_policy("irvs", data, args.out, seed, args.steps),
        "IQL": iql,
        "VEM": vem,
        "LPD": lpd,
        "LPD, random latents": build_random_latent_policy(lpd, seed),
    }
    rows = []
    for title, model in models.items():
        result = rvs_fast.evaluate(model, episodes=args.episodes)
        is_success = result.returns > -result.lengths  # The reward is 0 at the goal, otherwise -1.
        mean_length = f"{result.lengths[is_success].mean():.0f}" if is_success.any() else ""
        rows.append([title, f"{is_success.mean():.0%}", mean_length])
    print(format_markdown_table(["Method", "Success", "Steps to the goal"], rows), flush=True)
    report_flow(lpd, data, record_maze(steps=20_000, seed=seed + 1000))
    plot_values(vem, data, args.picture)


if __name__ == "__main__":
    main()
