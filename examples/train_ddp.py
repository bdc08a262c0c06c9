"""A custom DistributedDataParallel loop: torchrun --nproc-per-node 2 examples/train_ddp.py

`rvs_fast.fit` does the same automatically when started by torchrun.
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import rvs_fast
from rvs_fast.tasks import record_two_targets


def train(model: torch.nn.Module, data: rvs_fast.Dataset, steps: int) -> None:
    """Train `model` in place for `steps` updates, in the default process group."""
    ddp_model = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    # Batch indices and Langevin noise come from torch's generator, so each rank needs its own seed.
    torch.manual_seed(dist.get_rank())
    for _ in range(steps):
        optimizer.zero_grad()
        ddp_model(*data[torch.randint(len(data), (32,)).numpy()]).backward()
        optimizer.step()
        scheduler.step()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    data = record_two_targets()
    model = rvs_fast.IRvS.from_dataset(data, seed=0)
    train(model, data, steps=600)
    if dist.get_rank() == 0:
        print(rvs_fast.evaluate(model))
    dist.destroy_process_group()
