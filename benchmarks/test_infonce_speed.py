"""The InfoNCE loss, forward and backward."""

import numpy as np
import pytest
import torch

from benchmarks.workloads import HeadSpec
from rvs_fast import ops

# (state_count, negative_count, spec)
HEADLINE_CASE = (256, 8, HeadSpec())
WIDE_CASES = [
    (100, 255, HeadSpec()),
    (1, 8, HeadSpec(dim=2, width=64)),
    (4096, 15, HeadSpec(dim=64, trained=False)),
    (256, 8, HeadSpec(width=512, trained=False)),
    (250, 7, HeadSpec(dim=13, width=100, depth=8, trained=False)),
]


def convert_to_numpy(array):
    return np.asarray(array.float() if torch.is_tensor(array) else array, np.float32)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(HEADLINE_CASE, marks=pytest.mark.headline),
        *(pytest.param(case, marks=pytest.mark.wide) for case in WIDE_CASES),
    ],
    ids=str,
)
def test_infonce(run_comparison, build_baselines, case):
    state_count, negative_count, spec = case
    head, context, points = spec.build_inputs(state_count, 1 + negative_count)
    inputs = head, context.requires_grad_(), points[:, 0].contiguous(), points[:, 1:].contiguous()

    def compute_loss_and_gradients():
        loss = ops.infonce(*inputs, backend="cpu")
        return loss.detach(), *torch.autograd.grad(loss, [*head.parameters(), context])

    baselines = build_baselines("build_infonce", *inputs)
    for name, baseline in baselines.items():
        for actual, expected in zip(baseline(), compute_loss_and_gradients(), strict=True):
            error = np.linalg.norm(convert_to_numpy(actual) - expected.numpy()) / expected.norm()
            assert error < (0.25 if "bf16" in name else 0.01), name
    title = f"InfoNCE: {state_count:,} × {negative_count} negatives, {spec}"
    work = state_count * (1 + negative_count), "points"
    run_comparison({title: compute_loss_and_gradients}, baselines, work)
