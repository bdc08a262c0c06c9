"""Compares learning on the kernels and the reference: `python -m benchmarks.gpu.learning RECORDS`.

Half of the dataset's episodes follow a high-return policy and half a low-return one. A tilted IRvS
should predict the former's actions on held-out states. Without a GPU, the C++ kernels are checked.
"""

import sys

import numpy as np
import torch

import rvs_fast
from benchmarks import workloads
from benchmarks.gpu.records import append_record

HAS_GPU = torch.cuda.is_available()
STEP_COUNT, SEED_COUNT = (1500, 3) if HAS_GPU else (400, 1)
# Limits on the kernels' error, as multiples of the reference's and of the low-return policy's.
MAX_RATIO_TO_REFERENCE, MAX_RATIO_TO_LOW_RETURN = 1.2, 0.25


def compute_high_return_mask(data):
    """Return which steps belong to an episode with an above-average return."""
    return np.repeat(data.episode_returns > data.episode_returns.mean(), data.episode_lengths)


def measure_action_error(train, held_out, backend, seed):
    """Train IRvS, and return its mean squared action error on held-out high-return steps."""
    model = rvs_fast.IRvS.from_dataset(train, seed=seed, backend=backend)
    model.to("cuda" if HAS_GPU else "cpu")
    rvs_fast.fit(model, train, STEP_COUNT, seed=seed, progress=False)
    mask = compute_high_return_mask(held_out)
    return float(np.square(model.act(held_out.observations[mask]) - held_out.actions[mask]).mean())


def main(records_path):
    """Append the errors to `records_path`, and return the exit status."""
    train, held_out = workloads.get_dataset().split(0.1)
    kernels, reference = (
        [measure_action_error(train, held_out, backend, seed) for seed in range(SEED_COUNT)]
        for backend in ("triton" if HAS_GPU else "cpu", "reference")
    )
    # Each reward is the negated squared error from the high-return policy's action.
    low_return = float(-held_out.rewards[~compute_high_return_mask(held_out)].mean())
    limit = min(MAX_RATIO_TO_REFERENCE * np.mean(reference), MAX_RATIO_TO_LOW_RETURN * low_return)
    passed = bool(np.mean(kernels) <= limit)
    errors = dict(kernels=kernels, reference=reference, low_return=low_return)
    append_record(records_path, "learning", **errors, passed=passed)
    return not passed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
