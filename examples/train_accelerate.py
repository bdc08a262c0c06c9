"""Train with Accelerate, in one process or started by `accelerate launch` or torchrun."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

import rvs_fast
from rvs_fast.tasks import record_two_targets


def train(
    accelerator: Accelerator, model: rvs_fast.Policy, data: rvs_fast.Dataset, epochs: int
) -> rvs_fast.Policy:
    """Train `model` on `data` for `epochs` passes, and return it unwrapped."""
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    loader = DataLoader(data, 64, shuffle=True)
    wrapped_model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    set_seed(0, device_specific=True)  # Each rank needs different Langevin noise.
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(wrapped_model(*batch))
            optimizer.step()
        scheduler.step()
    return accelerator.unwrap_model(wrapped_model, keep_fp32_wrapper=False)


if __name__ == "__main__":
    accelerator = Accelerator()
    data = record_two_targets()
    model = train(accelerator, rvs_fast.IRvS.from_dataset(data, seed=0), data, epochs=15)
    accelerator.print(rvs_fast.evaluate(model))
    accelerator.end_training()
