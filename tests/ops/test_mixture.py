import pytest
import torch
from problems import ROW_COUNTS, assert_backends_agree, bind_with_gradient

from rvs_fast.ops import mixture


@ROW_COUNTS
@pytest.mark.parametrize(("components", "dim"), [(1, 1), (5, 6), (3, 28)])
@pytest.mark.slow_when_interpreted("triton-.*many")
def test_log_likelihood_and_gradient_match_the_reference(small_kernels, rows, components, dim):
    parameters, points = torch.randn(components * (1 + 2 * dim), rows).T, torch.randn(dim, rows).T
    assert_backends_agree(
        small_kernels, bind_with_gradient(mixture.compute_log_likelihood, parameters, points), 2e-3
    )


@ROW_COUNTS
@pytest.mark.parametrize(("components", "dim"), [(1, 1), (5, 6), (3, 28)])
def test_mode_selection_matches_the_reference(small_kernels, rows, components, dim):
    parameters = torch.randn(components * (1 + 2 * dim), rows).T
    parameters[:, :components].round_()  # Produces tied logits.
    assert_backends_agree(small_kernels, lambda name: mixture.select_mode(parameters, dim, name))


def test_mode_selection_penalizes_only_the_distant_component(small_kernels):
    logits, means, raw_stds = [0.0, 1.0, 0.5], [0.25, 0.3, -0.3], [-50.0] * 3  # Each std is 0.05.
    parameters = torch.tensor([logits + means + raw_stds])
    centers, log_weights = mixture.select_mode(parameters, 1, small_kernels.backend)
    assert centers.item() == pytest.approx(0.3)
    assert log_weights[0].tolist() == pytest.approx([-1, 0, -0.5 - (6**2 - 2**2)], abs=1e-3)
