import pytest
import torch

from rvs_fast.ops.adam import ClippedAdam


@pytest.mark.parametrize("use_kernel", [True, False], ids=["kernel", "reference"])
@pytest.mark.parametrize("scale", [1e-4, 10.0], ids=["unclipped", "clipped"])
def test_steps_match_torch(small_kernels, use_kernel, scale):
    # A named back end runs or raises, whereas "auto" would replace a faulty kernel.
    backend = small_kernels.backend if use_kernel else "reference"
    actual = [
        torch.randn(shape, requires_grad=True) for shape in [(), (0,), (7, 5), (70_001,), (3,)]
    ]
    expected = [weights.detach().clone().requires_grad_() for weights in actual]
    optimizer = ClippedAdam([actual[:3], actual[3:]], 1.0, backend)
    optimizer.learning_rates.copy_(torch.tensor([0.01, 0.2]))
    torch_optimizer = torch.optim.Adam(
        [dict(params=expected[:3], lr=0.01), dict(params=expected[3:], lr=0.2)]
    )
    for _ in range(4):
        # The last parameter has no gradient, and must not change.
        for parameter, torch_parameter in zip(actual[:-1], expected[:-1], strict=True):
            parameter.grad = scale * torch.randn_like(parameter)
            torch_parameter.grad = parameter.grad.clone()
        optimizer.step()
        torch.nn.utils.clip_grad_norm_(expected, 1.0)
        torch_optimizer.step()
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-5)
