import pytest
import torch

from rvs_fast.ops import sample_weights


@pytest.mark.parametrize("rows", [1, 37, 256])
def test_triton_weights_and_resampling_match_the_reference(triton_device, rows):
    with torch.device(triton_device):
        values, means = 2 * torch.rand(2, rows) - 1
        moments = means, means.square() + torch.rand(rows) ** 8
    results = []
    for backend in "triton", "reference":
        torch.manual_seed(1)
        weights = sample_weights.compute_sample_weights(
            values, moments, 5.0, sample_weights.AdvantageWeightConfig(0.2, 2.0, 2.5, 0.02), backend
        )
        results.append((weights, sample_weights.resample(weights, backend)))
    torch.testing.assert_close(*results)
    counts = results[0][1].bincount(minlength=rows)
    assert (counts - rows * weights).abs().max() < 1.001
