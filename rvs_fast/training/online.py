"""The online training loop: act, store, update. It is independent of the algorithm."""

import math
import os
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.replay_buffer import ReplayBuffer
from rvs_fast.evaluation.environments import Environment, build_env_factory
from rvs_fast.evaluation.evaluate import EpisodeRollout
from rvs_fast.ops.tensor_checks import NonFiniteError, check_finite
from rvs_fast.policy.online_policy import OnlinePolicy
from rvs_fast.training import run
from rvs_fast.training.batches import BatchSampler
from rvs_fast.training.distributed import DistributedContext
from rvs_fast.training.evaluators import build_env_evaluator
from rvs_fast.training.graphed_step import GraphedStep
from rvs_fast.training.history import History
from rvs_fast.training.monitor import Callback, Monitor
from rvs_fast.training.run_config import build_run_config, describe_environment
from rvs_fast.training.run_directory import select_by_prefix
from rvs_fast.training.step import TrainingStep

LOG_EVERY = 500


def fit_online(
    model: OnlinePolicy,
    env: Environment | None = None,
    steps: int | None = None,
    *,
    data: Dataset | None = None,
    seed: int = 0,
    batch_size: int = 256,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    callback: Callback | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
    progress: bool = True,
    use_graph: bool = True,
) -> History:
    """Train UBER or MSCP in place, by interacting with an environment.

    A checkpoint includes the replay buffer. One is also written if the run is interrupted or the
    environment raises, so that no collected step is lost.

    Args:
        model: The policy to train.
        env: A Gymnasium id, a function that creates an environment, or None for the dataset's.
        steps: The number of environment steps; by default, the option `online_steps`.
        data: For MSCP, the pretraining dataset, which its updates keep sampling.
        seed: Fixes episodes, exploration and batches. torch's global generator is left unchanged.
        batch_size: Transitions per update.
        eval_every: Steps between evaluations, rounded up to a logging step. The last step is
            always evaluated.
        eval_episodes: Episodes per evaluation.
        callback: Called with the model and the metrics every 500 steps. Returning True stops.
        out: A directory for the latest and best policy, a checkpoint, metrics and a plot.
        resume: Continue the run in `out` from a new episode. `steps` may be larger than before.
        overwrite: Replace the run in `out` when this one finishes.
        tensorboard: Also write the metrics to `out`/tensorboard.
        progress: Show a progress bar.
        use_graph: False runs every update eagerly, instead of replaying a captured graph.

    Returns:
        The metrics of each logging step.

    Raises:
        ValueError: If an argument is invalid, `out` holds a run that may not be replaced or that
            has other settings, or a loss, reward or observation is not finite.
    """
    if not isinstance(model, OnlinePolicy):
        raise ValueError(
            f"{type(model).__name__} does not learn online. To fine-tune it, train "
            "UBER.from_policies([policy])."
        )
    if data is not None and not (model.replays_offline_dataset and isinstance(data, Dataset)):
        raise ValueError("data= takes a Dataset, and only for MSCP.")
    run.check_settings(steps, batch_size, eval_every, eval_episodes, seed)
    output = run.OutputConfig(out, resume, overwrite, tensorboard, progress)
    context, steps = DistributedContext(model.device), steps or model.config.online_steps
    if context.world_size > 1:
        raise ValueError("fit_online runs in one process. Start it without torchrun.")
    evaluator = build_env_evaluator(model, env, eval_episodes, **model.probe_kwargs)

    with run.training_mode(model, model.device), ExitStack() as stack:
        instance = stack.enter_context(closing(build_env_factory(model.task, env)()))
        batches = None if data is None else BatchSampler(model, data, batch_size)
        learner = Learner(model, instance, batches, steps, batch_size, seed, use_graph)
        env_id = env if isinstance(env, str) else None
        settings: dict[str, Any] = dict(online=True, env=env_id, seed=seed, batch_size=batch_size)
        settings |= dict(eval_episodes=eval_episodes, env_spec=describe_environment(instance))
        build_config = partial(build_run_config, model, data, **settings)
        monitor = Monitor(model, learner, evaluator, eval_every, callback)
        history, should_stop = monitor.start(stack, context, output, build_config), False
        while history.steps < steps and not should_stop:
            try:
                learner.run_until(min(steps, (history.steps // LOG_EVERY + 1) * LOG_EVERY))
            except BaseException as error:
                # Environment steps are expensive, so they are saved unless the weights diverged.
                has_new_steps = learner.buffer.added_count > history.steps
                if has_new_steps and not isinstance(error, NonFiniteError):
                    learner.flush_metrics(history)
                    monitor.save(commit=False)
                raise
            learner.flush_metrics(history)
            _, should_stop = monitor.log_metrics()
        monitor.save()
    return history


class Learner:
    """The environment, replay buffer and optimizers of one online run.

    Args:
        model: The policy to train.
        env: The environment to collect steps in.
        offline_batches: Batches of the pretraining dataset, if the updates also use them.
        steps: The run's length, in environment steps.
        batch_size: Transitions per update.
        seed: Fixes episodes, exploration and batches.
        use_graph: False runs every update eagerly.
    """

    def __init__(
        self,
        model: OnlinePolicy,
        env: gym.Env,
        offline_batches: BatchSampler | None,
        steps: int,
        batch_size: int,
        seed: int,
        use_graph: bool = True,
    ) -> None:
        self.model, self.env, self.offline_batches = model, env, offline_batches
        self.steps, self.seed, self.episode_count = steps, seed, 0
        self.episode: EpisodeRollout | None = None
        self.metrics: defaultdict[str, list[float]] = defaultdict(list)
        observation = EpisodeRollout(model, env, seed).observation
        action = model.preprocessor.encode_actions(model.act(observation, **model.probe_kwargs))
        capacity = min(steps, model.config.buffer_size)
        self.buffer = buffer = ReplayBuffer.allocate(capacity, observation, action, model.device)
        self.explorer = model.create_explorer()
        sample_offline = None if offline_batches is None else offline_batches.sample
        self.objectives = model.build_objectives(buffer, sample_offline)

        def sample_batch() -> list[Tensor]:
            return [buffer.sample_indices(batch_size)]

        # A schedule of length 1 keeps the learning rate constant, since the data keeps changing.
        step_class, rate = GraphedStep if use_graph else TrainingStep, model.config.online_rate
        self.updates = [step_class(each, sample_batch, rate, steps=1) for each in self.objectives]

    def run_until(self, end_step: int) -> None:
        """Collect steps, with their updates, until `end_step` have been collected in total."""
        start_step, self._start_time = self.buffer.added_count, time.perf_counter()
        run.seed_torch(self.model.device, self.seed, start_step)
        generator, losses = np.random.default_rng([self.seed, start_step]), []
        warm_up = self.model.config.warm_up
        for step in range(start_step, end_step):
            self._collect_step(generator, is_warming_up=step < warm_up)
            if step >= warm_up:
                if step == warm_up or step % LOG_EVERY == 0:
                    self.model.update_normalization(self.buffer)
                losses += self.run_updates(step)
        if losses:
            self.metrics["loss"] = torch.stack(losses).tolist()
            check_finite(loss=torch.stack(losses), **dict(self.model.named_parameters()))

    def run_updates(self, step: int) -> list[Tensor]:
        """Run the updates that are due at `step`. Returns the first objective's loss, if due."""
        periods = {i: o.period for i, o in enumerate(self.objectives) if step % o.period == 0}
        if periods and self.offline_batches is not None:
            self.offline_batches.update_fields(step // periods[min(periods)], self.steps)
        losses = {i: self.updates[i](step // period) for i, period in periods.items()}
        return [losses[0].clone()] if 0 in losses else []

    def flush_metrics(self, history: History) -> None:
        """Append the means of the metrics since `run_until` began to `history`, and clear them."""
        means = {"loss": math.nan} | {name: fmean(values) for name, values in self.metrics.items()}
        history.append(self.buffer.added_count, time.perf_counter() - self._start_time, means)
        self.metrics.clear()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state of the buffer, the explorer and each optimizer."""
        return {"episodes": torch.tensor(self.episode_count)} | {
            prefix + name: tensor
            for prefix, component in self._get_components().items()
            for name, tensor in component.state_dict().items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Restore `state_dict`. Raises ValueError if it has more steps than this run."""
        if (saved := int(tensors["replay/added"])) > self.steps:
            raise ValueError(f"This run has taken {saved} steps, so it cannot end at {self.steps}.")
        self.episode_count = int(tensors["episodes"])
        for prefix, component in self._get_components().items():
            component.load_state_dict(select_by_prefix(tensors, prefix))

    def _get_components(self) -> dict[str, Any]:
        """The stateful components, by the prefix of their tensors in a checkpoint."""
        updates = {f"update{index}/": update for index, update in enumerate(self.updates)}
        return {"replay/": self.buffer, "explorer/": self.explorer} | updates

    def _collect_step(self, generator: np.random.Generator, is_warming_up: bool) -> None:
        if self.episode is None or self.episode.done:
            seed = int(generator.integers(2**31, 2**32))  # Disjoint from the evaluation seeds.
            self.episode = EpisodeRollout(self.model, self.env, seed)
            self.explorer.begin_episode(self.episode_count, is_warming_up)
            self.episode_count += 1
        episode, observation = self.episode, self.episode.observation.copy()
        action, metrics = self.explorer.act(observation, generator)
        reward, terminated = episode.step(action)
        if not (math.isfinite(reward) and np.isfinite(episode.observation).all()):
            raise ValueError(
                "The environment returned a reward or an observation that is not finite, at step "
                f"{self.buffer.added_count}."
            )
        self.buffer.add(
            episode.done,
            observations=observation,
            actions=self.model.preprocessor.encode_actions(action),
            rewards=reward,
            next_observations=episode.observation.copy(),
            terminations=terminated,
        )
        if episode.done:
            self.explorer.end_episode(episode.episode_return)
            metrics["exploring_return"] = episode.episode_return
        for name, value in metrics.items():
            self.metrics[name].append(value)
