"""Helpers for the online experiments. Each run has its own directory, and resumes from it."""

from argparse import ArgumentParser
from pathlib import Path

import rvs_fast

WIDTH = 128


def build_parser(description, directory_name, online_steps, seeds, episodes):
    """Return a parser with the common flags. `--out` defaults to `runs/<directory_name>`."""
    parser = ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("runs", directory_name))
    parser.add_argument("--steps", type=int, default=20_000, help="pretraining updates")
    parser.add_argument("--online-steps", type=int, default=online_steps, help="environment steps")
    parser.add_argument("--seeds", type=int, default=seeds, help="number of seeds")
    parser.add_argument("--episodes", type=int, default=episodes, help="evaluation episodes")
    return parser


def pretrain(model, data, args, run_name, seed):
    """Train `model` in place on `data` for `args.steps` updates."""
    rvs_fast.fit(model, data, args.steps, **_build_run_kwargs(args, run_name, seed))


def train_online(model, env, args, run_name, seed, **fit_kwargs):
    """Train `model` in place for `args.online_steps` steps, and return the training history."""
    fit_kwargs |= _build_run_kwargs(args, run_name, seed)
    return rvs_fast.fit_online(model, env, args.online_steps, eval_episodes=5, **fit_kwargs)


def evaluate_uber(model, env, args):
    """Return a line with the scores of UBER's `act` and of its critic-selected actions."""
    results = [
        rvs_fast.evaluate(model, env, episodes=args.episodes, **act_kwargs)
        for act_kwargs in ({}, {"candidate": -1})
    ]
    score, critic_score = (r.mean if r.score is None else r.score for r in results)
    return f"{score:.1f} with leader {int(model.leader)}; critic-selected {critic_score:.1f}"


def _build_run_kwargs(args, run_name, seed):
    return dict(seed=seed, out=args.out / f"{run_name}-{seed}", resume=True, progress=False)
