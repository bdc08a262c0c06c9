"""The offline training loop. It is independent of the algorithm."""

import math
import os
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from rvs_fast.data.dataset import Dataset
from rvs_fast.networks.eval_mode import evaluation_mode
from rvs_fast.ops.gpu import is_gpu
from rvs_fast.ops.tensor_checks import NonFiniteError, check_finite
from rvs_fast.policy import serialization
from rvs_fast.policy.base import Policy
from rvs_fast.policy.fine_tuning import extend_scalers
from rvs_fast.policy.trainable import TrainableModel
from rvs_fast.training import run
from rvs_fast.training.batches import BatchSampler
from rvs_fast.training.distributed import DistributedContext
from rvs_fast.training.evaluators import build_evaluator
from rvs_fast.training.graphed_step import GraphedStep
from rvs_fast.training.history import History
from rvs_fast.training.monitor import Callback, Monitor
from rvs_fast.training.run_config import (
    build_run_config,
    compute_data_checksum,
    describe_environment,
)
from rvs_fast.training.run_directory import list_checkpoints
from rvs_fast.training.step import TrainingStep
from rvs_fast.validation import check_type

if TYPE_CHECKING:
    from rvs_fast.evaluation.environments import Environment

# Steps between logging steps. A run synchronizes with the device, and resumes, only at those.
LOG_EVERY = 100
# The default `held_out` of runs whose checkpoints (formats 1 and 2) do not record it.
_UNRECORDED_HELD_OUT = 0.05


def fit(
    model: Policy,
    data: Dataset,
    steps: int | None = None,
    *,
    seed: int = 0,
    batch_size: int = 256,
    learning_rate: float | None = None,
    env: "Environment | None" = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    held_out: float | None = None,
    callback: Callback | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
    progress: bool = True,
    use_graph: bool = True,
) -> History:
    """Train `model` in place, on its device.

    Args:
        model: The policy to train.
        data: The episodes to train on.
        steps: The number of updates; by default, the algorithm's own.
        seed: Fixes batches and chain noise. torch's global generator is left unchanged.
        batch_size: Rows per update; under `torchrun`, per process.
        learning_rate: The peak rate; by default, the algorithm's own.
        env: A Gymnasium id, or a function that creates an environment, to evaluate in.
        eval_every: Steps between evaluations, rounded up to a logging step. The last step is
            always evaluated. With neither `env` nor `held_out`, the metric is
            `training_action_error`.
        eval_episodes: Episodes per evaluation in `env`.
        held_out: The fraction of episodes to exclude from training and measure `action_error`
            on. By default none, or on resume the fraction that the run was started with.
        callback: Called with the model and the metrics at each logging step, on rank 0. Returning
            True stops the run.
        out: A directory for the latest and best policy, a checkpoint, metrics and a plot.
        resume: Continue the run in `out`, if there is one.
        overwrite: Replace the run in `out` when this one finishes.
        tensorboard: Also write the metrics to `out`/tensorboard.
        progress: Show a progress bar.
        use_graph: False runs every step eagerly, instead of replaying a captured graph.

    Returns:
        The metrics of each logging step.

    Raises:
        ValueError: If an argument is invalid, `out` holds a run that may not be replaced or that
            has other settings, or the loss is not finite.
    """
    learning_rate = model.config.learning_rate if learning_rate is None else learning_rate
    run.check_settings(steps, batch_size, eval_every, eval_episodes, seed)
    check_type(data, Dataset, "load_dataset")
    if not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be positive and finite, not {learning_rate}.")
    output = run.OutputConfig(out, resume, overwrite, tensorboard, progress)
    steps = steps or model.config.compute_step_count(len(data), batch_size)
    extend_scalers(model, data)
    context = DistributedContext(model.device)
    if held_out is None and resume and out is not None:
        held_out = context.run_on_rank_zero(partial(_read_held_out, Path(out), model, data))
    data, held_out_data = data.split(held_out) if held_out else (data, None)
    evaluator = build_evaluator(model, data, held_out_data, env, eval_every, eval_episodes)
    trainer = OfflineTrainer(
        model, data, context, steps, batch_size, learning_rate, seed, use_graph
    )

    def build_config() -> dict[str, Any]:
        settings: dict[str, Any] = dict(steps=steps, seed=seed, batch_size=batch_size)
        settings |= dict(processes=context.world_size, learning_rate=learning_rate)
        settings |= dict(held_out=held_out or 0, eval_env=None, eval_episodes=None)
        if env is not None:
            from rvs_fast.evaluation.environments import build_env_factory

            with closing(build_env_factory(model.task, env)()) as instance:
                settings.update(
                    eval_env=describe_environment(instance), eval_episodes=eval_episodes
                )
        return build_run_config(model, data, **settings)

    with run.training_mode(model, model.device), ExitStack() as stack:
        # Raises for data of the wrong shape before the output directory is modified.
        with torch.no_grad(), evaluation_mode(model):
            model(*trainer.batches.sample())
        monitor = Monitor(model, trainer.step, evaluator, eval_every, callback)
        history, should_stop = monitor.start(stack, context, output, build_config), False
        while history.steps < steps and not should_stop:
            trainer.train_interval(history)
            history.rows[-1], should_stop = context.run_on_rank_zero(monitor.log_metrics)
        context.broadcast_buffers(model)
        context.run_on_rank_zero(monitor.save)
    return history


@dataclass
class OfflineTrainer:
    """The batches and the optimizer of one run on a dataset. The model need not be a policy.

    The attributes are the arguments of `fit`, and the `context` of the run's processes.
    """

    model: TrainableModel
    data: Dataset
    context: DistributedContext
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    use_graph: bool = True

    def __post_init__(self) -> None:
        model = self.model
        parallel = self.context.wrap(model)  # May move the model, so it precedes the sampler.
        self.batches = BatchSampler(model, self.data, self.batch_size)
        is_graphed = self.use_graph and (parallel is None or is_gpu(model.device))
        step_class = GraphedStep if is_graphed else TrainingStep
        self.step = step_class(model, self.batches.sample, self.learning_rate, self.steps, parallel)

    def train(self, progress: bool) -> None:
        """Run every step, with no evaluation or output files, and optionally a progress bar."""
        history, is_visible = History(), progress and self.context.rank == 0
        progress_bar = run.open_progress_bar(self.model, 0, self.steps, is_visible)
        with progress_bar, run.training_mode(self.model, self.model.device):
            while history.steps < self.steps:
                self.train_interval(history)
                progress_bar.update(history.steps - progress_bar.n)
        self.context.broadcast_buffers(self.model)

    def train_interval(self, history: History) -> None:
        """Train up to the next logging step, and append its row to `history`.

        Raises:
            NonFiniteError: If the loss or a weight is not finite. The model is rolled back.
        """
        model, start_time = self.model, time.perf_counter()
        indices = range(history.steps, min(history.steps + LOG_EVERY, self.steps))
        # Reseeding leaves no generator state to save, and none that a callback could change.
        run.seed_torch(model.device, self.seed, self.context.rank, indices.start)
        last_finite_state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        try:
            loss_sum = torch.zeros((), device=model.device)
            for index in indices:
                self.batches.update_fields(index, self.steps)
                loss_sum += self.step(index)
            loss = self.context.compute_mean(loss_sum) / len(indices)
            check_finite(loss=torch.tensor(loss), **dict(model.named_parameters()))
        except NonFiniteError as error:
            model.load_state_dict(last_finite_state)
            raise NonFiniteError(
                f"Training stopped between steps {indices.start} and {indices.stop}, and the model "
                f"was restored to step {indices.start}. {error}"
            ) from error
        history.append(indices.stop, time.perf_counter() - start_time, {"loss": loss})


def _read_held_out(directory: Path, model: Policy, data: Dataset) -> float:
    """Return the `held_out` that the run in `directory` was started with; 0 if there is none."""
    if not (checkpoints := list_checkpoints(directory)):
        return 0
    config = serialization.read_description(checkpoints[0]).get("run", {}).get("identity", {})
    if "held_out" in config or data.num_episodes < 2:
        return config.get("held_out", 0)
    checksum = compute_data_checksum(model, data.split(_UNRECORDED_HELD_OUT)[0])
    return _UNRECORDED_HELD_OUT if config.get("data") == checksum else 0
