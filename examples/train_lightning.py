"""Train with Lightning, by wrapping the policy in a LightningModule that returns its loss."""

import os
from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader

import rvs_fast
from rvs_fast.tasks import record_two_targets


class Learner(lightning.LightningModule):
    """Trains `policy` with Adam and a cosine learning-rate schedule."""

    def __init__(self, policy: rvs_fast.Policy) -> None:
        super().__init__()
        self.policy = policy

    def on_fit_start(self) -> None:
        torch.manual_seed(self.global_rank)  # Each rank needs different Langevin noise.

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.policy(*batch)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("validation_loss", self.policy(*batch), sync_dist=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=5e-3)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def train(
    model: rvs_fast.Policy, data: rvs_fast.Dataset, steps: int, **trainer_kwargs: Any
) -> lightning.Trainer:
    """Train `model` in place for `steps` updates, and return the trainer."""
    training_data, validation_data = data.split(0.05)
    trainer = lightning.Trainer(
        max_steps=steps, logger=False, enable_checkpointing=False, **trainer_kwargs
    )
    trainer.fit(
        Learner(model), DataLoader(training_data, 64, shuffle=True), DataLoader(validation_data, 64)
    )
    return trainer


if __name__ == "__main__":
    data = record_two_targets()
    model = rvs_fast.IRvS.from_dataset(data, seed=0)
    trainer = train(model, data, steps=600, devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if trainer.is_global_zero:
        print(rvs_fast.evaluate(model))
