import pytest
import torch
from problems import ROW_COUNTS, assert_backends_agree

from rvs_fast.ops.mean_shift import mean_shift


@ROW_COUNTS
@pytest.mark.parametrize(("count", "dim"), [(1, 1), (32, 6), (5, 28)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.slow_when_interpreted("triton-.*many")
def test_modes_match_the_reference(small_kernels, rows, count, dim, weighted):
    points = 2 * torch.rand(rows, dim, count).mT - 1
    log_weights = torch.randn(rows, count) if weighted else None
    assert_backends_agree(
        small_kernels, lambda backend: mean_shift(points[:, 0], points, log_weights, 0.7, backend)
    )


def test_averages_only_the_mode_of_the_center(small_kernels):
    points = torch.tensor([[[0.7], [0.9], [-0.8], [-0.9]]])
    mode = mean_shift(points[:, 0], points, None, 0.7, small_kernels.backend)
    assert mode.item() == pytest.approx(0.8, abs=1e-3)
