"""A policy is a torch.nn.Module whose forward returns the loss, so any loop can train it."""

import torch
from torch.utils.data import DataLoader, RandomSampler

import rvs_fast
from rvs_fast.tasks import record_two_targets


def train(model: torch.nn.Module, data: rvs_fast.Dataset, steps: int) -> None:
    """Train `model` in place for `steps` updates."""
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in DataLoader(data, 64, sampler=RandomSampler(data, num_samples=64 * steps)):
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()
        scheduler.step()


if __name__ == "__main__":
    torch.manual_seed(0)
    data = record_two_targets()
    model = rvs_fast.IRvS.from_dataset(data)
    train(model, data, steps=600)
    print(rvs_fast.evaluate(model))
