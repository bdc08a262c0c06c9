"""Setup that every training loop shares: argument checks, seeding, modes and the progress bar."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from tqdm.auto import tqdm

from rvs_fast.validation import OptionError, check_count, check_installed, check_optional_counts


@dataclass(frozen=True)
class OutputConfig:
    """The output arguments of `fit` and `fit_online`. Raises ValueError if they conflict."""

    out: str | os.PathLike[str] | None
    resume: bool
    overwrite: bool
    tensorboard: bool
    progress: bool

    def __post_init__(self) -> None:
        if self.out is None and (self.resume or self.overwrite or self.tensorboard):
            raise OptionError(
                "`resume`, `overwrite` and `tensorboard` need an output directory. Pass `out=`."
            )
        if self.resume and self.overwrite:
            raise OptionError("Choose one of `resume=True` and `overwrite=True`.")
        if self.tensorboard:
            check_installed("tensorboard")


def check_settings(
    steps: int | None, batch_size: int, eval_every: int | None, eval_episodes: int, seed: int
) -> None:
    """Raise ValueError unless each count is a positive integer, and `seed` a non-negative one."""
    check_optional_counts(steps=steps, eval_every=eval_every)
    check_count(batch_size, "batch_size")
    check_count(eval_episodes, "eval_episodes")
    check_count(seed, "seed", minimum=0)


def seed_torch(device: torch.device, *keys: int) -> None:
    """Seed the default generators of the CPU and of `device` from a hash of `keys`."""
    key = int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(key)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(key)


@contextmanager
def training_mode(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Enable training and gradients. On exit, restore those modes and torch's generators."""
    was_training = module.training
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        try:
            module.train()
            yield
        finally:
            module.train(was_training)


def open_progress_bar(model: object, initial: int, total: int, is_visible: bool) -> tqdm:
    """Create a progress bar over training steps, titled with the model's class."""
    return tqdm(desc=type(model).__name__, initial=initial, total=total, disable=not is_visible)
