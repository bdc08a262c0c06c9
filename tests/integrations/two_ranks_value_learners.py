"""Run by torchrun: each rank trains the value learners, and saves their weights."""

import os
from importlib.util import find_spec

import torch
from bandit_policies import compute_success_rate, get_bandit_dataset

import rvs_fast

RANK, POLICY_CASE = int(os.environ["RANK"]), ("iql", False)
OPTIONS = {"IQL": {}, "VEM": {"refresh_every": 40}} | (
    {"LPD": {"chunk": 1}} if find_spec("zuko") else {}
)

if __name__ == "__main__":
    data, results = get_bandit_dataset(POLICY_CASE), {}
    for name, options in OPTIONS.items():
        # Ranks that start from different weights must still end with the same.
        model = getattr(rvs_fast, name).from_dataset(data, seed=RANK, width=32, **options)
        rvs_fast.fit(model, data, 300, batch_size=32, learning_rate=1e-2, progress=False)
        results[name] = model.state_dict(), float(compute_success_rate(model, POLICY_CASE))
    labeled = rvs_fast.value_labels(data, steps=20, width=16, progress=False)
    torch.save((results, torch.tensor(labeled.returns)), f"values{RANK}.pt")
