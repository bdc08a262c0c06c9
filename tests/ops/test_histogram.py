import pytest
import torch
from problems import ROW_COUNTS, assert_backends_agree, bind_with_gradient

from rvs_fast.ops import histogram


@ROW_COUNTS
@pytest.mark.parametrize("bins", [2, 51])
@pytest.mark.slow_when_interpreted("triton-.*many")
def test_statistics_and_gradient_match_the_reference(small_kernels, rows, bins):
    logits, values = 5 * torch.randn(bins, rows).T, torch.linspace(-1, 1, bins)
    assert_backends_agree(
        small_kernels, lambda backend: histogram.compute_moments(logits, values, backend)
    )
    assert_backends_agree(
        small_kernels, lambda backend: histogram.compute_log_mean_exp(logits, values, 2.5, backend)
    )
    for tilt, level, min_probability in (0.0, 0.5, 0.0), (2.5, 0.95, 0.005), (1e6, 0.5, 0.0):
        actual, expected = (
            histogram.compute_quantile(logits, values, tilt, level, backend, min_probability)
            for backend in (small_kernels.backend, "reference")
        )
        assert actual.equal(expected)
    labels = 2.4 * torch.rand(rows) - 1.2
    assert_backends_agree(
        small_kernels, bind_with_gradient(histogram.compute_log_likelihood, logits, values, labels)
    )
